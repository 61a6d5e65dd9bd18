"""Where a study's facts go: into its state, and into its file if it has one."""

from __future__ import annotations

import os
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from cpe_opt.study.facts import Asked, Checked, Fact, Judged, Planned, Restarted, Told
from cpe_opt.study.interrupts import uninterrupted
from cpe_opt.study.state import State
from cpe_opt.study.storage.database import Database
from cpe_opt.study.storage.rows import from_row, to_row
from cpe_solvers.errors import Error

# In memory, these are not kept: the ledger holds the first two, and the algorithm's choices follow from it.
_IMPLIED = frozenset({Asked, Told, Planned, Judged, Checked})


class Journal:
    """A state that follows its facts, whichever process wrote them.

    To read it, hold `lock` and call `current`. To change it, call `add` inside `writing`.
    """

    def __init__(self, state: State, study_id: str) -> None:
        self.state, self.id = state, study_id
        self.path: Path | None = None
        self.lock = threading.RLock()  # against other threads only
        self._file: Database | None = None
        self._astray = False  # the state may differ from what the file holds
        self._added = False  # in the present transaction
        # Without a file: each other fact, with the trials asked for and told before it, and told after.
        self._events: list[tuple[int, int, Fact, int]] = []

    def add(self, fact: Fact) -> None:
        """Apply a fact and keep it."""
        ledger, self._added = self.state.ledger, True
        with uninterrupted():
            asked, told = ledger.asked, len(ledger.told)
            self.state.apply(fact)
            if type(fact) not in _IMPLIED and self._file is None:
                self._events.append((asked, told, fact, len(ledger.told)))
        if self._file is not None:
            self._file.append(to_row(fact))

    def current(self) -> State:
        if self._file is not None:
            with self.lock:
                self._catch_up(self._file)
        return self.state

    def writing(self) -> AbstractContextManager[Any]:
        """A context in which `state` is current, and nobody else adds a fact."""
        return self.lock if self._file is None else self._transaction(self._file)

    def advance(self) -> State:
        """Make the choices that are due. The file is not locked meanwhile; the first one stored counts."""
        with self.lock:
            while (state := self.current()).due:
                version, choice = state.version, state.choose()
                with self.writing():
                    if self.state is state and state.version == version and state.due:
                        self.add(choice)
            return state

    def for_planning(self) -> State:
        """A state with an algorithm that can go on."""
        if not self.current().rounds.retired:
            return self.advance()
        # A twin in memory takes the state and reads the values again, so that the file keeps its verdict.
        twin, self._astray = Journal(self.state, self.id), True
        twin.add(Restarted([]))
        return twin.advance()

    def facts(self) -> Iterator[Fact]:
        """All that has happened in memory, but for the algorithm's choices."""
        state, ledger, asked, told = self.state, self.state.ledger, 0, 0
        last = ledger.asked, len(ledger.told), Restarted(state.rounds.earlier_tolerances), 0
        for asked_before, told_before, fact, told_after in [*self._events, last]:
            if asked < asked_before:
                yield Asked([ledger.span(trial) for trial in range(asked, asked_before)])
            if trials := ledger.told[told:told_before]:
                yield Told({trial: state.corrected.get(trial) or ledger.values(trial) for trial in trials})
            yield fact
            asked, told = asked_before, told_after

    def attach(self, file: Database, *, in_step: bool) -> None:
        """Follow this file from now on. A state that is not `in_step` with it starts afresh."""
        self._astray, self._file, self.path, self._events = not in_step, file, file.path, []
        with _forking:
            _journals.add(self)

    def close(self) -> None:
        with self.lock:
            if self._file is not None:
                self._file.close()

    @contextmanager
    def _transaction(self, file: Database) -> Iterator[None]:
        with self.lock:
            self._catch_up(file)  # most of the reading happens before the file is locked
            self._added = False
            try:
                file.begin()
                self._catch_up(file)
                yield
                file.commit()
            except BaseException as error:
                self._astray |= self._added or not isinstance(error, Error)  # bad input changes nothing
                file.close()  # rolls back
                raise

    def _catch_up(self, file: Database) -> None:
        if self._astray:
            file.rewind()
            self.state = State(self.state.problem, self.state.queries)
        self._astray = True  # until every row is taken in
        for row in file.new_rows():
            try:
                if row.kind != "study":
                    self.state.apply(from_row(row))
            except (LookupError, ValueError, TypeError, zlib.error) as error:
                fault = f"this release cannot follow one of its facts ({row.kind}: {error!r})"
                raise file.error(fault) from error
        self._astray = False


# An SQLite connection must not cross a fork, nor must a lock that another thread holds during a choice.
_FORK_SECONDS = 5.0  # the longest wait for such a thread, which may itself be waiting for the fork
_journals: weakref.WeakSet[Journal] = weakref.WeakSet()
_paused: list[Journal] = []
_forking = threading.RLock()


def _before_fork() -> None:
    _forking.acquire()
    for journal in list(_journals):
        if journal.lock.acquire(timeout=_FORK_SECONDS):
            _paused.append(journal)
            journal.close()


def _after_fork() -> None:
    while _paused:
        _paused.pop().lock.release()
    _forking.release()


def _after_fork_in_child() -> None:
    for journal in set(_journals).difference(_paused):
        journal.lock, journal._astray = threading.RLock(), True
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
