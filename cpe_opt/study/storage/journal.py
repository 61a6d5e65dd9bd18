"""Where a study's facts go: into its state, and into its file if it has one."""

from __future__ import annotations

import os
import threading
import uuid
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from cpe_opt.study.facts import Asked, Checked, Fact, Judged, Planned, Restarted, Told
from cpe_opt.study.interrupts import uninterrupted
from cpe_opt.study.state import State
from cpe_opt.study.storage.database import Database
from cpe_opt.study.storage.rows import from_row, to_row
from cpe_solvers.errors import Error

_IN_THE_LEDGER = frozenset({Asked, Told, Planned, Judged, Checked})


class Journal:
    """Guards a state that lives in memory alone. `state` is current only inside `reading` or `writing`."""

    path: Path | None = None

    def __init__(self, state: State, study_id: str | None = None) -> None:
        self.state = state
        self.id = study_id or uuid.uuid4().hex[:12]
        self.lock = threading.RLock()  # against other threads only
        self.reading: AbstractContextManager[Any] = self.lock
        self.writing: AbstractContextManager[Any] = self.lock
        # What the ledger does not hold: each fact, with the trials issued and told before it, and told after.
        self._events: list[tuple[int, int, Fact, int]] = []

    def add(self, fact: Fact) -> None:
        """Apply a fact and keep it."""
        ledger = self.state.ledger
        with uninterrupted():
            before = ledger.asked, len(ledger.told)
            self.state.apply(fact)
            if type(fact) not in _IN_THE_LEDGER and self.path is None:
                self._events.append((*before, fact, len(ledger.told)))

    def current(self) -> State:
        with self.reading:
            return self.state

    def advance(self) -> State:
        """Make the choices that are due. The file is not locked meanwhile; the first one stored counts."""
        with self.lock:
            state = self.current()
            while state.due:
                version, choice = state.version, state.choose()
                with self.writing:
                    if self.state is state and state.version == version and state.due:
                        self.add(choice)
                    state = self.state
            return state

    def facts(self) -> Iterator[Fact]:
        """All that happened in memory, but for the algorithm's choices, which follow from it."""
        state, ledger, issued, told = self.state, self.state.ledger, 0, 0
        last = ledger.asked, len(ledger.told), Restarted(state.rounds.earlier_tolerances), 0
        for issued_before, told_before, fact, told_after in [*self._events, last]:
            if asked := range(issued, issued_before):
                yield Asked([ledger.span(trial) for trial in asked])
            if trials := ledger.told[told:told_before]:
                yield Told({trial: state.corrected.get(trial) or ledger.values(trial) for trial in trials})
            yield fact
            issued, told = issued_before, told_after

    def for_planning(self) -> State:
        """A state that is up to date, with an algorithm that can go on."""
        return self.advance()

    def close(self) -> None:
        """Let go of the file, if there is one."""


class FileJournal(Journal):
    """A state that follows the facts in a file, whichever process wrote them.

    `blank` gives the state after the header. A `state`, if given, has taken in the database's rows.
    """

    path: Path

    def __init__(
        self, database: Database, study_id: str, blank: Callable[[], State], state: State | None
    ) -> None:
        super().__init__(state or blank(), study_id)
        self.path = database.path
        self.reading, self.writing = _Access(self, writes=False), _Access(self, writes=True)
        self._database, self._blank = database, blank
        self._astray = state is None  # the state may differ from what the file holds
        self._kept = False  # in the present transaction
        with _forking:
            _journals.add(self)

    def add(self, fact: Fact) -> None:
        self._kept = True
        super().add(fact)
        self._database.append(to_row(fact))

    def for_planning(self) -> State:
        if not self.current().rounds.retired:
            return self.advance()
        # A twin in memory reads the values again, so that the file keeps its verdict.
        with closing(Database(self.path, create=False)) as database:
            twin = Journal(FileJournal(database, self.id, self._blank, None).current())
        twin.add(Restarted([]))
        return twin.advance()

    def close(self) -> None:
        with self.lock:
            self._database.close()

    def enter(self, writes: bool) -> None:
        self.lock.acquire()
        self._kept = False
        try:
            self._catch_up()  # most of the reading happens before the file is locked
            if writes:
                self._database.begin()
                self._catch_up()
        except BaseException:
            self._abandon()
            self.lock.release()
            raise

    def leave(self, writes: bool, error: BaseException | None) -> None:
        try:
            refused = isinstance(error, Error) and not self._kept  # bad input, and nothing has changed
            if writes and (error is None or refused):
                self._database.commit()
            elif writes:
                self._abandon()
        except BaseException:
            self._abandon()
            raise
        finally:
            self.lock.release()

    def _abandon(self) -> None:
        """Roll back, and trust only the file from here on."""
        self._astray = True
        self._database.close()

    def _catch_up(self) -> None:
        database = self._database
        if self._astray:
            database.rewind()
        rows = database.new_rows()
        if self._astray:
            next(rows)  # the header
            self.state, self._astray = self._blank(), False
        for row in rows:
            try:
                self.state.apply(from_row(row))
            except (LookupError, ValueError, TypeError, zlib.error) as error:
                raise database.error(
                    f"this release cannot follow one of its facts ({row.kind}: {error!r})"
                ) from error


class _Access:
    """A context in which the journal's state is current; for writing, a transaction too."""

    def __init__(self, journal: FileJournal, writes: bool) -> None:
        self._journal, self._writes = journal, writes

    def __enter__(self) -> None:
        self._journal.enter(self._writes)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._journal.leave(self._writes, error)


# An SQLite connection must not cross a fork, nor must a lock that another thread holds during a choice.
_FORK_SECONDS = 5.0  # the longest wait for such a thread, which may itself be waiting for the fork
_journals: weakref.WeakSet[FileJournal] = weakref.WeakSet()
_paused: list[FileJournal] = []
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
