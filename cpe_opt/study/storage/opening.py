"""Starting a study, saving it, or taking up a stored one; and the first row, which says what it is about."""

from __future__ import annotations

import json
import os
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cpe_opt.noise import per_arm, plain_noise, shortest
from cpe_opt.sets import rebuild
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import Fact, Recording, Updated
from cpe_opt.study.problem import Origin, Pools, Problem, check_sets, read_earlier
from cpe_opt.study.settings import ADJUSTABLE, Settings
from cpe_opt.study.state import State
from cpe_opt.study.storage import rows
from cpe_opt.study.storage.database import Database, Row
from cpe_opt.study.storage.journal import Journal
from cpe_opt.study.storage.rows import decode, encode
from cpe_opt.tables.history import Earlier
from cpe_opt.tables.log import read_items
from cpe_solvers.arrays import whole_face
from cpe_solvers.errors import Error
from cpe_solvers.stopping import Stopped

_PROBES = 4
_ADDED_IN_FORMAT_2 = {"paired": False, "population": False, "arm_columns": None}
_MAY_CHANGE = (*ADJUSTABLE, "noise")  # the stored facts began under the stored ones


def start(sets: DecisionSet, given: Mapping[str, Any], history: Any, storage: Any, record: bool) -> Journal:
    """A new study, or the one that `storage` already holds. `given` has the settings that the user named."""
    check_sets(sets)
    if "goal" not in given:
        raise Error('goal is required: "max" or "min"')
    if "items" in given:
        given = {**given, "items": read_items(given["items"], sets.arms)}
    if storage is not None and _path(storage).exists():
        with closing(Database(_path(storage), create=False)) as database:
            if not database.is_empty():
                return _resume(database, sets, given, history, record)

    problem = Problem.new(sets, Settings(**{"seed": secrets.randbits(48), **given}), history)
    journal = Journal(state := State(problem, [] if record else None), secrets.token_hex(6))
    _check_solver(state)
    if storage is None:
        return journal
    first: list[Fact] = []
    with suppress(Stopped):  # settings whose first round must be refused leave no file
        while state.due and not (state.rounds.current or state.rounds.finished):
            first.append(state.choose())
            state.apply(first[-1])
    if _create(_path(storage), journal, first, in_step=True):
        return journal
    return start(sets, given, history, storage, record)  # another process was quicker


def save(journal: Journal, storage: Any) -> None:
    """Move all that a journal has in memory to a new file."""
    if journal.path is not None:
        raise Error(f"the study is already stored in {journal.path}")
    if not _create(_path(storage), journal, journal.facts(), in_step=False):
        raise Error(f"{_path(storage)} already holds a study; give a new path")


def open_stored(storage: Any, sets: DecisionSet | None) -> Journal:
    """A stored study as it is. Writes nothing."""
    if sets is not None:
        check_sets(sets)
    if not _path(storage).exists():
        raise Error(f"there is no study file at {_path(storage)}")
    with closing(Database(_path(storage), create=False)) as database:
        return _resume(database, sets, {}, None, record=False)


def _create(path: Path, journal: Journal, facts: Iterable[Fact], in_step: bool) -> bool:
    """Write the journal's file in one transaction, unless it holds a study already."""
    header = _header(journal.id, journal.state.problem)
    with closing(Database(path, create=True)) as database:
        database.begin()
        if not database.is_empty():
            return False
        for row in chain([header], map(rows.to_row, facts)):
            database.append(row)
        database.commit()
        journal.attach(database, in_step=in_step)
    return True


def _resume(
    database: Database, sets: DecisionSet | None, given: Mapping[str, Any], history: Any, record: bool
) -> Journal:
    if database.is_empty() or (header := next(database.new_rows(), None)) is None:
        raise database.error("it holds no study")
    head = json.loads(header.head)
    problem = _stored_problem(head, _origin(head, header.body, database), sets, given)
    journal = Journal(State(problem, [] if record else None), head["id"])
    journal.attach(database, in_step=True)
    state = journal.current()
    if "noise" in given:
        _require_stated(state, replace(state.settings, noise=given["noise"]))
    if history is not None:
        named = replace(state.settings, paired=given.get("paired", state.settings.paired or None))
        _require_same_history(
            problem.origin.earlier, read_earlier(history, problem.arms, named, problem.pools)
        )
    if given:
        _check_solver(state)
    # Only limits that differ from what the constructor got last time, so that a rerun undoes no `update`.
    limits = {name: given[name] for name in ADJUSTABLE if name in given}
    wanted = vars(replace(state.settings, **limits))
    if changes := {name: wanted[name] for name in limits if wanted[name] != state.declared[name]}:
        with journal.writing():
            journal.state.check(replace(journal.state.settings, **changes))
            journal.add(Updated(changes, declared=True))
    return journal


def _check_solver(state: State) -> None:
    task = state.rounds.task
    if task.solver is not None:
        task.solver.check(task.sets)


def _path(storage: Any) -> Path:
    if (
        not isinstance(storage, str | os.PathLike)
        or os.fspath(storage) in ("", ":memory:")
        or "://" in str(storage)
    ):
        raise Error(f"storage must be the path of a file, such as 'study.db', not {storage!r}")
    return Path(storage).expanduser().resolve()


# Writing the first row.


def _header(study_id: str, problem: Problem) -> Row:
    _require_distinguishable(problem.arms, "arms")
    if (pools := problem.pools) is not None:
        for pool in [pools.listed] if isinstance(pools.listed, list) else pools.listed:
            _require_distinguishable(pool, "items")
    origin, history = problem.origin, dict(vars(problem.origin.earlier))
    arrays = {name: history.pop(name) for name in ("sizes", "values", "items")}
    arrays |= {"only": origin.only, "feasible": origin.feasible}
    head = {
        "id": study_id,
        "arms": encode(list(problem.arms)),
        "sets": _describe_sets(problem.sets),
        "settings": _describe_settings(problem.first_settings, problem.arms, pools),
        "format": origin.format,
        "common_seeds": origin.common_seeds,
        "history": history,
    }
    return rows.with_arrays("study", head, {name: each for name, each in arrays.items() if each is not None})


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


def _describe_settings(settings: Settings, arms: tuple[Any, ...], pools: Pools | None) -> dict[str, Any]:
    described = vars(settings) | {
        "noise": settings.noise and rows.encode_noise(plain_noise(settings.noise, arms)),
        "price": None if settings.price is None else shortest(per_arm(settings.price, arms, "price")),
        # A solver object is not stored: any sound test can go on with the study.
        "solver": settings.solver if isinstance(settings.solver, str) else None,
        "items": pools and pools.listed,
    }
    return {name: encode(value) for name, value in described.items()}


# Reading the first row, and refusing what differs from it.


def _origin(head: Mapping[str, Any], body: bytes, database: Database) -> Origin:
    arrays, recording = rows.arrays_of(head, body), None
    only, feasible = arrays.pop("only", None), arrays.pop("feasible", None)
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'replay'"):
        recording = Recording(*database.execute("SELECT name, size, checksum FROM replay")[0])
    earlier = Earlier(**arrays, **head.get("history", {}))
    return Origin(earlier, only, feasible, head.get("common_seeds", False), head.get("format", 1), recording)


def _stored_problem(
    head: Mapping[str, Any], origin: Origin, sets: DecisionSet | None, given: Mapping[str, Any]
) -> Problem:
    """With the user's own objects wherever they were given again."""
    if sets is None:
        sets = _rebuilt(head["sets"])
    else:
        _require_same_arms(head["arms"], encode(list(sets.arms)))
        _require_same_sets(head["sets"], _describe_sets(sets))
    arms, stored = tuple(sets.arms), _ADDED_IN_FORMAT_2 | head["settings"]
    fixed = {name: value for name, value in given.items() if name not in _MAY_CHANGE}
    try:
        keywords = {name: decode(value) for name, value in stored.items() if name not in fixed}
    except rows.OpaqueError as error:
        advice = "resume it with Study(sets, items=..., storage=...)"
        raise Error(f"the study's items hold your own objects, such as {error}; {advice}") from None
    if keywords["noise"] is not None:
        keywords["noise"] = rows.decode_noise(keywords["noise"])
    if isinstance(keywords.get("items"), tuple):
        keywords["items"] = dict(zip(arms, keywords["items"], strict=True))
    settings = Settings(**keywords, **fixed)
    pools = None if settings.items is None else Pools(settings.items, arms)
    for name, value in _describe_settings(settings, arms, pools).items() if fixed else ():
        if name in fixed and name != "solver":
            _require_equal(name, stored[name], value)
    return Problem(sets, settings, pools, origin)


def _rebuilt(described: dict[str, Any]) -> DecisionSet:
    advice = "give them again, as in Study.open(path, sets=...)"
    if "recipe" not in described:
        raise Error(f"the study's decision sets ({described['class']}) hold your own code; {advice}")
    try:
        return rebuild(decode(described))
    except rows.OpaqueError as error:
        raise Error(f"the study's decision sets hold your own objects, such as {error}; {advice}") from None


def _require_same_arms(stored: list[Any], given: list[Any]) -> None:
    if stored == given:
        return
    fault = "they are the same, but in another order"
    for these, those, how in ((stored, given, "is missing"), (given, stored, "is new")):
        known = set(map(json.dumps, those))
        for arm in [arm for arm in these if json.dumps(arm) not in known][:1]:
            fault = f"{decode(arm, describe=True)!r} {how}"
    advice = "To change the arms, give the old observations() to a new study as history"
    raise Error(f"the stored study has other arms: {fault}. {advice}")


def _require_same_sets(stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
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


def _require_same_history(stored: Earlier, given: Earlier) -> None:
    """In any order, since the stored one counts, and releases shuffle differently."""
    if not np.array_equal(stored.sizes, given.sizes) or not all(
        np.array_equal(np.sort(old), np.sort(new), equal_nan=True)
        for old, new in zip(stored.streams, given.streams, strict=True)
    ):
        raise Error("the stored study began with another history; leave history out to resume it")


def _require_stated(state: State, given: Settings) -> None:
    """Any model that the study has had will do, so that a script need not change after an `update`."""
    arms = state.problem.arms
    *stated, noise = (each and plain_noise(each, arms) for each in (*state.noises, given.noise))
    if noise not in stated:
        raise Error(
            f"the stored study has noise = {stated[-1]!r:.200}, not {noise!r:.200}. "
            "To state it anew, call Study.open(path).update(noise=...) once"
        )


def _require_equal(name: str, stored: Any, given: Any) -> None:
    if stored == given:
        return
    if isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given) > 5:
        place = next(i for i, pair in enumerate(zip(stored, given, strict=True)) if pair[0] != pair[1])
        name, stored, given = f"{name}[{place}]", stored[place], given[place]
    old, new = decode(stored, describe=True), decode(given, describe=True)
    raise Error(f"the stored study has {name} = {old!r:.200}, not {new!r:.200}")
