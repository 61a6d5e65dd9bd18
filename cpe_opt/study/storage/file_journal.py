"""A state that follows the facts in a file, whichever process wrote them."""

from __future__ import annotations

import zlib
from collections.abc import Callable

from cpe_opt.study.facts import Fact
from cpe_opt.study.journal import Journal
from cpe_opt.study.state import State
from cpe_opt.study.storage.database import Database
from cpe_opt.study.storage.rows import from_row, to_row
from cpe_solvers.errors import Error


class FileJournal(Journal):
    """The database must stand just past its header; `blank` gives the state before any later fact."""

    def __init__(self, database: Database, study_id: str, state: State, blank: Callable[[], State]) -> None:
        super().__init__(state, study_id)
        self.path = database.path
        self.reading, self.writing = _Access(self, writes=False), _Access(self, writes=True)
        self._database, self._blank = database, blank
        self._astray = False  # the state may hold something that the file does not
        self._kept = False  # in the present transaction

    def keep(self, fact: Fact) -> None:
        self._kept = True
        self._database.append(to_row(fact))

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
