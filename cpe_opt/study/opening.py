"""Starting a study, or taking up a stored one."""

from __future__ import annotations

import os
import secrets
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import Updated
from cpe_opt.study.journal import Journal
from cpe_opt.study.problem import Problem, check_sets
from cpe_opt.study.settings import ADJUSTABLE, Settings
from cpe_opt.study.state import State
from cpe_opt.study.storage.database import Database
from cpe_opt.study.storage.file_journal import FileJournal
from cpe_opt.study.storage.header import Header
from cpe_solvers.errors import Error


def start(sets: DecisionSet, given: Mapping[str, Any], history: Any, storage: Any, record: bool) -> Journal:
    """A new study, or the one that `storage` already holds. `given` has the settings that the user named."""
    check_sets(sets)
    if "goal" not in given:
        raise Error('goal is required: "max" or "min"')
    if storage is not None and _path(storage).exists():
        with closing(Database(_path(storage), create=False)) as database:
            if not database.is_empty():
                return _resume(database, sets, given, history, record)

    problem = Problem(sets, Settings(**{"seed": secrets.randbits(48), **given}), history)
    blank = partial(State, problem, only := problem.only_set(), record)
    journal = Journal(blank())
    _check_solver(journal)
    if storage is None:
        return journal
    header = Header.of(journal.id, problem, only).to_row()
    with closing(Database(_path(storage), create=True)) as database:
        database.begin()
        if database.is_empty():
            database.append(header)
            database.commit()
            return FileJournal(database, journal.id, journal.state, blank)
    return start(sets, given, history, storage, record)  # another process was quicker


def open_stored(storage: Any, sets: DecisionSet | None) -> Journal:
    """A stored study as it is. Writes nothing."""
    if sets is not None:
        check_sets(sets)
    if not _path(storage).exists():
        raise Error(f"there is no study file at {_path(storage)}")
    with closing(Database(_path(storage), create=False)) as database:
        return _resume(database, sets, {}, None, record=False)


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
    # The stored facts began under the stored limits; new ones apply from now on.
    fixed = {name: value for name, value in given.items() if name not in ADJUSTABLE}
    settings = Settings(**header.keywords(tuple(sets.arms), fixed))
    problem = Problem(sets, settings, header.earlier if history is None else history)
    if given:
        header.require_same_settings(problem)
    blank = partial(State, problem, header.only, record)
    journal = FileJournal(database, header.id, blank(), blank)
    with journal.reading:
        changes = _changed_limits(journal.state, given)
    if given:
        _check_solver(journal)
    if changes:
        with journal.writing:
            journal.state.check(replace(journal.state.settings, **changes))
            journal.add(Updated(changes, declared=True))
    return journal


def _changed_limits(state: State, given: Mapping[str, Any]) -> dict[str, Any]:
    """The limits that differ from those that the constructor got last time, so a rerun undoes no `update`."""
    named = {name: given[name] for name in ADJUSTABLE if name in given}
    wanted = replace(state.settings, **named)
    return {name: getattr(wanted, name) for name in named if getattr(wanted, name) != state.declared[name]}


def _check_solver(journal: Journal) -> None:
    task = journal.state.rounds.task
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
