"""An append-only table of rows in an SQLite file, which takes turns with other processes."""

from __future__ import annotations

import os
import sqlite3
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from cpe_solvers.errors import Error

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"CPEO")
_SCHEMA = """CREATE TABLE facts (
    seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, head TEXT NOT NULL, body BLOB NOT NULL,
    checksum INTEGER NOT NULL
)"""
_IDENTITY = """SELECT application_id, user_version, page_count
    FROM pragma_application_id, pragma_user_version, pragma_page_count"""
# A long file is read in pages, which keeps memory small and lets writers in between.
_PAGE = "SELECT kind, head, body, checksum FROM facts WHERE seq > ? ORDER BY seq LIMIT ?"
_FIRST_PAGE_ROWS, _PAGE_ROWS, _PAGE_BYTES = 64, 2**14, 2**24
_NOT_A_STUDY = "it is not a cpe-opt study"
_LOCK_WAIT_SECONDS = 300
# SQLite's own waiting looks so seldom that one busy writer starves all others. So those who wait look
# often, and a writer that has had the file for a whole turn pauses for long enough to be noticed.
_LOOK_SECONDS, _TURN_SECONDS, _PAUSE_SECONDS = 0.001, 0.03, 0.0015
_CAUSES = {
    "FULL": "the disk is full; nothing that was stored is lost",
    "IOERR": "the disk is full or failing; nothing that was stored is lost",
    "READONLY": "the file or its folder is read-only, or the file was moved; nothing that was stored is lost",
    "CANTOPEN": "it cannot be opened or created; its folder may be missing or read-only",
    "BUSY": f"another program has kept it locked for {_LOCK_WAIT_SECONDS} seconds",
    "NOTADB": _NOT_A_STUDY,
    "CORRUPT": "the file is corrupt",
}


class Row(NamedTuple):
    kind: str
    head: str  # JSON
    body: bytes = b""


class Database:
    """Reads each row once and in order, and appends rows inside a transaction.

    It opens the file on first use, and again after `close` or a fork. It uses SQLite's rollback journal
    which, unlike a write-ahead log, leaves every commit in the one file.
    """

    def __init__(self, path: Path, create: bool) -> None:
        self.path, self._mode = path, "rwc" if create else "rw"
        self._connection: _Connection | None = None
        self._let_go: Callable[[], object] = lambda: None
        self._turn_began = self._last_commit = 0.0
        self.rewind()
        # Merely opening another program's database may recover or checkpoint it. So peek first, without
        # locking or repairing anything; that may fail during a write.
        with suppress(sqlite3.Error), closing(self._connect("ro&immutable=1")) as peek:
            self._require_ours(*peek.execute(_IDENTITY).fetchone())
        self._require_ours(*self.execute(_IDENTITY)[0])

    def rewind(self) -> None:
        self._seq = self._checksum = 0

    def is_empty(self) -> bool:
        return not self.execute("SELECT 1 FROM sqlite_master")

    def new_rows(self) -> Iterator[Row]:
        limit = _FIRST_PAGE_ROWS
        while True:
            page, size = self.execute(_PAGE, self._seq, limit), 1
            for kind, head, body, checksum in page:
                row = Row(kind, head, body)
                well_typed = type(kind) is type(head) is str and type(body) is bytes
                if not well_typed or self._count(row) != checksum:
                    raise self.error(f"the file is corrupt near fact {self._seq}")
                size += len(head) + len(body)
                yield row
            if len(page) < limit:
                return
            limit = max(1, min(_PAGE_ROWS, 4 * limit, limit * _PAGE_BYTES // size))

    def append(self, row: Row) -> None:
        """Add a row after the last one; all rows must have been read in this transaction."""
        if self._seq == 0:
            self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self.execute(_SCHEMA)
        if self._seq == 0 or self._is_older:  # an older release must not go on with what this one adds
            self.execute(f"PRAGMA user_version = {FORMAT}")
        checksum = self._count(row)
        self.execute("INSERT INTO facts VALUES (?, ?, ?, ?, ?)", self._seq, *row, checksum)

    def begin(self) -> None:
        now = time.monotonic()
        if now > self._last_commit + _PAUSE_SECONDS:
            self._turn_began = now
        elif now > self._turn_began + _TURN_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            self._turn_began = time.monotonic()
        if not (connection := self._opened()).writes:
            # Keeping the journal file between commits spares the file system much slower work.
            for pragma in ("journal_mode = PERSIST", "synchronous = FULL", "fullfsync = ON"):
                self.execute(f"PRAGMA {pragma}")
            connection.writes = True
        self.execute("BEGIN IMMEDIATE")

    def commit(self) -> None:
        self.execute("COMMIT")
        self._last_commit = time.monotonic()

    def close(self) -> None:
        """Also drops an unfinished transaction."""
        self._connection = None
        self._let_go()

    def execute(self, statement: str, *parameters: Any) -> list[Any]:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                return self._opened().execute(statement, parameters).fetchall()
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").split("_")[1]
                if code != "BUSY" or time.monotonic() > deadline:
                    raise self.error(f"{_CAUSES.get(code, 'SQLite refused')} ({error})") from error
            time.sleep(_LOOK_SECONDS)

    def error(self, cause: str) -> Error:
        return Error(f"cannot use the study file {self.path}: {cause}")

    def _opened(self) -> _Connection:
        if self._connection is None or self._connection.process != os.getpid():
            connection, self._mode = self._connect(self._mode), "rw"
            connection.process = os.getpid()
            self._let_go = weakref.finalize(self, connection.let_go)  # also if the study is just dropped
            self._connection = connection
        return self._connection

    def _connect(self, mode: str) -> _Connection:
        uri = f"{self.path.as_uri()}?mode={mode}"
        return sqlite3.connect(
            uri, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection, uri=True
        )

    def _count(self, row: Row) -> int:
        """Move past a row. Each checksum covers all rows so far, so a lost row is noticed too."""
        self._seq += 1
        self._checksum = zlib.crc32(row.body, zlib.crc32((row.kind + row.head).encode(), self._checksum))
        return self._checksum

    def _require_ours(self, application_id: int, version: int, pages: int) -> None:
        if application_id != APPLICATION_ID and pages:
            raise self.error(_NOT_A_STUDY)
        self._is_older = version < FORMAT
        if version > FORMAT:
            raise self.error(
                f"it has format {version}, and this release reads up to {FORMAT}; upgrade cpe-opt"
            )


class _Connection(sqlite3.Connection):
    """One process's connection."""

    process: int
    writes = False

    def let_go(self) -> None:
        if self.process != os.getpid():  # closing it would roll back what the parent process is writing
            _inherited.append(self)
            return
        with closing(self), suppress(sqlite3.Error):
            if self.writes:
                self.rollback()
                self.execute("PRAGMA journal_mode = DELETE")  # leaves a journal that is in use


_inherited: list[_Connection] = []
