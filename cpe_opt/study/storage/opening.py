"""Starting a study, saving it, or taking up a stored one."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import Fact, Recording, Updated
from cpe_opt.study.problem import Problem, check_sets, read_earlier
from cpe_opt.study.settings import ADJUSTABLE, Settings, plain_noise
from cpe_opt.study.state import State
from cpe_opt.study.storage.database import Database
from cpe_opt.study.storage.header import Header
from cpe_opt.study.storage.journal import FileJournal, Journal
from cpe_opt.study.storage.rows import to_row
from cpe_opt.study.streams import Pools
from cpe_opt.tables.log import read_items
from cpe_solvers.errors import Error
from cpe_solvers.stopping import Stopped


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
    journal = Journal(state := State(problem, record))
    _check_solver(state)
    if storage is None:
        return journal
    first: list[Fact] = []
    with suppress(Stopped):  # settings whose first round must be refused leave no file
        while state.due and not (state.rounds.current or state.rounds.finished):
            first.append(state.choose())
            state.apply(first[-1])
    # If that fails, another process was quicker.
    return _create(_path(storage), journal, first, state) or start(sets, given, history, storage, record)


def save(journal: Journal, storage: Any) -> Journal:
    """The journal of a new file that holds all that this one has in memory."""
    if journal.path is not None:
        raise Error(f"the study is already stored in {journal.path}")
    if (stored := _create(_path(storage), journal, journal.facts(), None)) is None:
        raise Error(f"{_path(storage)} already holds a study; give a new path")
    return stored


def open_stored(storage: Any, sets: DecisionSet | None) -> Journal:
    """A stored study as it is. Writes nothing."""
    if sets is not None:
        check_sets(sets)
    if not _path(storage).exists():
        raise Error(f"there is no study file at {_path(storage)}")
    with closing(Database(_path(storage), create=False)) as database:
        return _resume(database, sets, {}, None, record=False)


def _create(path: Path, journal: Journal, facts: Iterable[Fact], state: State | None) -> Journal | None:
    """Write a file in one transaction. `state` has taken in the facts; without one, they are read."""
    problem, record = journal.state.problem, journal.state.rounds.task.queries is not None
    header, blank = Header.of(journal.id, problem).to_row(), partial(State, problem, record)
    with closing(Database(path, create=True)) as database:
        database.begin()
        if not database.is_empty():
            return None
        for row in chain([header], map(to_row, facts)):
            database.append(row)
        database.commit()
        return FileJournal(database, journal.id, blank, state)


def _resume(
    database: Database, sets: DecisionSet | None, given: Mapping[str, Any], history: Any, record: bool
) -> Journal:
    if database.is_empty() or (first := next(database.new_rows(), None)) is None:
        raise database.error("it holds no study")
    header = Header.from_row(first)
    if sets is None:
        sets = header.build_sets()
    else:
        header.require_same_sets(sets)
    # The stored facts began under the stored limits and noise; new ones apply from now on.
    arms, fixed = (
        tuple(sets.arms),
        {name: given[name] for name in given if name not in (*ADJUSTABLE, "noise")},
    )
    settings = Settings(**header.keywords(arms, fixed))
    if given:
        header.require_same_settings(settings, arms)
    pools = None if settings.items is None else Pools(settings.items, arms)
    problem = Problem(sets, settings, pools, header.origin)
    blank = partial(State, problem, record, _recording_in_format_1(database))
    journal = FileJournal(database, header.id, blank, blank())
    state = journal.current()
    if "noise" in given:
        _require_stated(state, replace(state.settings, noise=given["noise"]))
    if history is not None:
        named = replace(state.settings, paired=given.get("paired", settings.paired or None))
        header.require_same_history(read_earlier(history, arms, named, pools))
    if given:
        _check_solver(state)
    if changes := _changed_limits(state, given):
        with journal.writing:
            journal.state.check(replace(journal.state.settings, **changes))
            journal.add(Updated(changes, declared=True))
    return journal


def _require_stated(state: State, given: Settings) -> None:
    """Any model that the study has had will do, so that a script need not change after an `update`."""
    arms = state.problem.arms
    *stated, noise = (each and plain_noise(each, arms) for each in (*state.noises, given.noise))
    if noise not in stated:
        raise Error(
            f"the stored study has noise = {stated[-1]!r:.200}, not {noise!r:.200}. "
            "To state it anew, call Study.open(path).update(noise=...) once"
        )


def _changed_limits(state: State, given: Mapping[str, Any]) -> dict[str, Any]:
    """The limits that differ from those that the constructor got last time, so a rerun undoes no `update`."""
    named = {name: given[name] for name in ADJUSTABLE if name in given}
    wanted = replace(state.settings, **named)
    return {name: getattr(wanted, name) for name in named if getattr(wanted, name) != state.declared[name]}


def _recording_in_format_1(database: Database) -> Recording | None:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'replay'"):
        return None
    return Recording(*database.execute("SELECT name, size, checksum FROM replay")[0])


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
