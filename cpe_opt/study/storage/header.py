"""A file's first row: the problem and its settings."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpe_opt.noise import per_arm
from cpe_opt.sets import rebuild
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.problem import Origin, Problem
from cpe_opt.study.settings import ADJUSTABLE, Settings, plain_noise, shortest
from cpe_opt.study.storage.database import Row
from cpe_opt.study.storage.labels import OpaqueError, decode, decode_noise, encode, encode_noise
from cpe_opt.study.storage.rows import arrays_of, with_arrays
from cpe_opt.study.streams import Pools
from cpe_opt.tables.history import Earlier
from cpe_solvers.arrays import whole_face
from cpe_solvers.errors import Error

_PROBES = 4
_ARRAYS = ("sizes", "values", "items")
_ADDED_IN_FORMAT_2 = {"paired": False, "population": False, "arm_columns": None}


@dataclass(frozen=True)
class Header:
    id: str
    # These three are in the form that `encode` gives.
    arms: list[Any]
    sets: dict[str, Any]
    settings: dict[str, Any]
    origin: Origin

    @classmethod
    def of(cls, study_id: str, problem: Problem) -> Header:
        _require_distinguishable(problem.arms, "arms")
        if (pools := problem.pools) is not None:
            for pool in [pools.listed] if isinstance(pools.listed, list) else pools.listed:
                _require_distinguishable(pool, "items")
        settings = _describe_settings(problem.first_settings, problem.arms)
        return cls(
            study_id, encode(list(problem.arms)), _describe_sets(problem.sets), settings, problem.origin
        )

    @classmethod
    def from_row(cls, row: Row) -> Header:
        head = json.loads(row.head)
        arrays: dict[str, Any] = dict(arrays_of(head, row.body))
        only, feasible = arrays.pop("only", None), arrays.pop("feasible", None)
        earlier = Earlier(**arrays, **head.get("history", {}))
        origin = Origin(earlier, only, head.get("common_seeds", False), head.get("format", 1), feasible)
        return cls(head["id"], head["arms"], head["sets"], _ADDED_IN_FORMAT_2 | head["settings"], origin)

    def to_row(self) -> Row:
        origin, history = self.origin, dict(vars(self.origin.earlier))
        arrays = {name: history.pop(name) for name in _ARRAYS}
        head: dict[str, Any] = {
            "id": self.id,
            "arms": self.arms,
            "sets": self.sets,
            "settings": self.settings,
        }
        head |= {"format": origin.format, "common_seeds": origin.common_seeds, "history": history}
        arrays |= {"only": origin.only, "feasible": origin.feasible}
        return with_arrays("study", head, {name: each for name, each in arrays.items() if each is not None})

    def build_sets(self) -> DecisionSet:
        advice = "give them again, as in Study.open(path, sets=...)"
        if "recipe" not in self.sets:
            raise Error(f"the study's decision sets ({self.sets['class']}) hold your own code; {advice}")
        try:
            return rebuild(decode(self.sets))
        except OpaqueError as error:
            raise Error(
                f"the study's decision sets hold your own objects, such as {error}; {advice}"
            ) from None

    def keywords(self, arms: tuple[Any, ...], given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that were given, and the stored ones for the rest."""
        try:
            stored = {name: decode(value) for name, value in self.settings.items() if name not in given}
        except OpaqueError as error:
            advice = "resume it with Study(sets, items=..., storage=...)"
            raise Error(f"the study's items hold your own objects, such as {error}; {advice}") from None
        if stored.get("noise") is not None:
            stored["noise"] = decode_noise(stored["noise"])
        if isinstance(stored.get("items"), tuple):
            stored["items"] = dict(zip(arms, stored["items"], strict=True))
        return stored | dict(given)

    def require_same_sets(self, sets: DecisionSet) -> None:
        arms = encode(list(sets.arms))
        if arms != self.arms:
            advice = "To change the arms, give the old observations() to a new study as history"
            raise Error(f"the stored study has other arms: {_arm_difference(self.arms, arms)}. {advice}")
        stored, given = self.sets, _describe_sets(sets)
        if "recipe" in stored and "recipe" in given:
            (kind, keywords), (given_kind, given_keywords) = stored["recipe"], given["recipe"]
            _require_equal("decision set", kind, given_kind)
            for name in keywords | given_keywords:
                _require_equal(f"{kind}'s {name}", keywords.get(name), given_keywords.get(name))
            return
        _require_equal("amounts", stored.get("amounts"), given.get("amounts"))
        optima = zip(stored.get("optima", ()), given.get("optima", ()), strict=False)
        if stored.keys() != given.keys() or any(None not in pair and pair[0] != pair[1] for pair in optima):
            raise Error("the stored study has the same arms, but other feasible sets")

    def require_same_settings(self, settings: Settings, arms: tuple[Any, ...]) -> None:
        """But for those that may change."""
        for name, value in _describe_settings(settings, arms).items():
            if name not in (*ADJUSTABLE, "solver", "noise"):
                _require_equal(name, self.settings[name], value)

    def require_same_history(self, given: Earlier) -> None:
        """In any order, since the stored one counts, and releases shuffle differently."""
        stored = self.origin.earlier
        if not np.array_equal(stored.sizes, given.sizes) or not all(
            np.array_equal(np.sort(old), np.sort(new), equal_nan=True)
            for old, new in zip(stored.streams, given.streams, strict=True)
        ):
            raise Error("the stored study began with another history; leave history out to resume it")


def _require_distinguishable(labels: Sequence[Any], name: str) -> None:
    """Objects are known by their repr alone. If two share one, a resumed study could mix up their values."""
    described = Counter(json.dumps(label) for label in map(encode, labels) if isinstance(label, dict | list))
    for text, times in described.items():
        if times > 1 and '{"opaque": ' in text:
            label = decode(json.loads(text), describe=True)
            advice = f"use names or ids as {name}, or give each its own repr"
            raise Error(
                f"a stored study cannot tell apart {times} {name} that print as {label!s:.80}; {advice}"
            )


def _describe_sets(sets: DecisionSet) -> dict[str, Any]:
    """The recipe or, for the user's own code, its best sets for a few fixed weights."""
    if (recipe := sets.recipe()) is not None:
        return dict(encode(recipe))
    size = len(sets.arms)
    probes = np.random.PCG64(0).random_raw((_PROBES, size)) / 2**63 - 1
    optima = [sets.search(weights, whole_face(size)) for weights in probes]
    proven = [
        None if best is None or best.excess else np.packbits(best.chosen).tobytes().hex() for best in optima
    ]
    amounts = {} if sets.amounts is None else {"amounts": sets.amounts.tolist()}
    return {"class": type(sets).__name__, "optima": proven, **amounts}


def _describe_settings(settings: Settings, arms: tuple[Any, ...]) -> dict[str, Any]:
    described = vars(settings) | {
        "noise": settings.noise and encode_noise(plain_noise(settings.noise, arms)),
        "price": None if settings.price is None else shortest(per_arm(settings.price, arms, "price")),
        # A solver object is not stored: any sound test can go on with the study.
        "solver": settings.solver if isinstance(settings.solver, str) else None,
        "items": None if settings.items is None else Pools(settings.items, arms).listed,
    }
    return {name: encode(value) for name, value in described.items()}


def _arm_difference(stored: list[Any], given: list[Any]) -> str:
    for these, those, fault in ((given, stored, "is new"), (stored, given, "is missing")):
        known = set(map(json.dumps, those))
        for arm in these:
            if json.dumps(arm) not in known:
                return f"{decode(arm, describe=True)!r} {fault}"
    return "they are the same, but in another order"


def _require_equal(name: str, stored: Any, given: Any) -> None:
    if stored == given:
        return
    if isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given) > 5:
        place = next(i for i, pair in enumerate(zip(stored, given, strict=True)) if pair[0] != pair[1])
        name, stored, given = f"{name}[{place}]", stored[place], given[place]
    old, new = decode(stored, describe=True), decode(given, describe=True)
    raise Error(f"the stored study has {name} = {old!r:.200}, not {new!r:.200}")
