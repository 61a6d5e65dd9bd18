"""A file's first row: the problem and its settings."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpe_opt.noise import Bounded, Empirical, Noise, Normal, SubGaussian
from cpe_opt.sets import rebuild
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.history import Earlier
from cpe_opt.study.problem import Problem
from cpe_opt.study.settings import ADJUSTABLE
from cpe_opt.study.storage.database import Row
from cpe_opt.study.storage.labels import OpaqueError, decode, encode
from cpe_opt.study.storage.rows import arrays_of, with_arrays
from cpe_solvers.arrays import Mask, Vector, whole_face
from cpe_solvers.errors import Error

_PROBES = 4
_NOISES = {kind.__name__: kind for kind in (Bounded, SubGaussian, Normal, Empirical)}


@dataclass(frozen=True)
class Header:
    id: str
    # These three are in the form that `encode` gives.
    arms: list[Any]
    sets: dict[str, Any]
    settings: dict[str, Any]
    earlier: Earlier
    only: Mask | None  # the feasible set, if there is just one

    @classmethod
    def of(cls, study_id: str, problem: Problem, only: Mask | None) -> Header:
        _require_distinguishable(problem.arms, "arms")
        if (pools := problem.pools) is not None:
            for pool in pools.items[:1] if pools.shared else pools.items:
                _require_distinguishable(pool, "items")
        arms = encode(list(problem.arms))
        return cls(
            study_id, arms, _describe_sets(problem.sets), _describe_settings(problem), problem.earlier, only
        )

    @classmethod
    def from_row(cls, row: Row) -> Header:
        head = json.loads(row.head)
        arrays = dict(arrays_of(head, row.body))
        only = arrays.pop("only", None)
        return cls(head["id"], head["arms"], head["sets"], head["settings"], Earlier(**arrays), only)

    def to_row(self) -> Row:
        head = {"id": self.id, "arms": self.arms, "sets": self.sets, "settings": self.settings}
        return with_arrays(
            "study", head, vars(self.earlier) | ({} if self.only is None else {"only": self.only})
        )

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
            kind, *numbers = stored["noise"]
            stored["noise"] = _NOISES[kind](*numbers)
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
            for name, value in keywords.items():
                _require_equal(f"{kind}'s {name}", value, given_keywords.get(name))
            return
        optima = zip(stored.get("optima", ()), given.get("optima", ()), strict=False)
        if stored.keys() != given.keys() or any(None not in pair and pair[0] != pair[1] for pair in optima):
            raise Error("the stored study has the same arms, but other feasible sets")

    def require_same_settings(self, problem: Problem) -> None:
        for name, value in _describe_settings(problem).items():
            if name not in (*ADJUSTABLE, "solver"):
                _require_equal(name, self.settings.get(name, value), value)
        if not all(map(np.array_equal, vars(self.earlier).values(), vars(problem.earlier).values())):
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
    return {"class": type(sets).__name__, "optima": proven}


def _describe_settings(problem: Problem) -> dict[str, Any]:
    settings, pools = problem.first_settings, problem.pools
    described = vars(settings) | {
        "noise": _describe_noise(settings.noise, problem),
        "price": None if problem.price is None else _shortest(problem.price),
        # A solver object is not stored: any sound test can go on with the study.
        "solver": settings.solver if isinstance(settings.solver, str) else None,
        "items": None if pools is None else pools.items[0] if pools.shared else tuple(pools.items),
    }
    return {name: encode(value) for name, value in described.items()}


def _describe_noise(noise: Noise | None, problem: Problem) -> list[Any] | None:
    if (per_arm := problem.noise) is None:
        return None
    numbers: list[Any] = []
    within = per_arm.means and [_shortest(per_arm.means.low), _shortest(per_arm.means.high)]
    if per_arm.values is not None and within:
        numbers = within if within[0] != within[1] else [per_arm.values.low, per_arm.values.high]
    elif per_arm.sigma is not None:
        numbers = [_shortest(per_arm.sigma), within]
    return [type(noise).__name__, *numbers]


def _shortest(numbers: Vector) -> Any:
    return float(numbers[0]) if (numbers == numbers[0]).all() else numbers.tolist()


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
