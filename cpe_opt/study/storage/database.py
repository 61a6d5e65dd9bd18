"""An append-only table of rows in an SQLite file."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cpe_solvers.errors import Error

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"CPEO")
_LOCK_WAIT_SECONDS = 120
_ROWS_AT_ONCE = 256  # so that a long read does not keep writers waiting
_SCHEMA = """CREATE TABLE facts (
    seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, head TEXT NOT NULL, body BLOB NOT NULL,
    checksum INTEGER NOT NULL
)"""
_IDENTITY = """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version"""
_CAUSES = {
    "FULL": "the disk is full; nothing that was stored is lost",
    "IOERR": "the disk is full or failing; nothing that was stored is lost",
    "READONLY": "the file or its folder is read-only, or the file was moved; nothing that was stored is lost",
    "CANTOPEN": "it cannot be opened or created; check the folder and its permissions",
    "BUSY": f"another program has kept it locked for {_LOCK_WAIT_SECONDS} seconds",
    "NOTADB": "it is not a cpe-opt study",
    "CORRUPT": "the file is corrupt",
}


class Row(NamedTuple):
    kind: str
    head: str  # JSON
    body: bytes = b""


class Database:
    """Reads each row once and in order, and appends rows inside a transaction.

    SQLite's rollback journal, unlike a write-ahead log, leaves every committed row in the one file.
    """

    def __init__(self, path: Path, create: bool) -> None:
        self.path = path
        self._mode = "rwc" if create else "rw"
        self._open: tuple[int, sqlite3.Connection] | None = None
        self.rewind()
        self._check_identity()

    def rewind(self) -> None:
        self._seq = self._checksum = 0

    def is_empty(self) -> bool:
        return not self._execute("SELECT 1 FROM sqlite_master")

    def new_rows(self) -> Iterator[Row]:
        query = (
            f"SELECT kind, head, body, checksum FROM facts WHERE seq > ? ORDER BY seq LIMIT {_ROWS_AT_ONCE}"
        )
        while True:
            page = self._execute(query, self._seq)
            for kind, head, body, checksum in page:
                row = Row(kind, head, body)
                if not (
                    type(kind) is type(head) is str and type(body) is bytes and self._count(row) == checksum
                ):
                    raise self.error(f"the file is corrupt near fact {self._seq}")
                yield row
            if len(page) < _ROWS_AT_ONCE:
                return

    def begin(self) -> None:
        self._execute("BEGIN IMMEDIATE")

    def append(self, row: Row) -> None:
        """Add a row after the last one; all rows must have been read in this transaction."""
        if self._seq == 0:
            self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._execute(f"PRAGMA user_version = {FORMAT}")
            self._execute(_SCHEMA)
        checksum = self._count(row)
        self._execute("INSERT INTO facts VALUES (?, ?, ?, ?, ?)", self._seq, *row, checksum)

    def commit(self) -> None:
        self._execute("COMMIT")

    def close(self) -> None:
        """Drop any unfinished transaction. The next use opens the file again."""
        if self._open is not None:
            self._open[1].close()
            self._open = None

    def error(self, cause: str) -> Error:
        return Error(f"cannot use the study file {self.path}: {cause}")

    def _count(self, row: Row) -> int:
        """Move past a row. Each checksum covers all rows so far, so a lost row is noticed too."""
        self._seq += 1
        self._checksum = zlib.crc32(row.body, zlib.crc32((row.kind + row.head).encode(), self._checksum))
        return self._checksum

    def _check_identity(self) -> None:
        # Merely opening another program's database may recover or checkpoint it, so look before that.
        # This look takes no lock: it can fail while a study is being written, which proves nothing.
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(self._connect("immutable=1&mode=ro")) as look,
        ):
            self._require_ours(*look.execute(_IDENTITY).fetchone())
        self._require_ours(*self._execute(_IDENTITY)[0])

    def _require_ours(self, application_id: int, version: int, tables: int) -> None:
        if application_id != APPLICATION_ID and (application_id or version or tables):
            raise self.error(_CAUSES["NOTADB"])
        if version > FORMAT:
            raise self.error(
                f"it has format {version}, and this release reads up to {FORMAT}; upgrade cpe-opt"
            )

    def _connect(self, options: str) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?{options}"
        return sqlite3.connect(
            uri, _LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )

    def _execute(self, statement: str, *parameters: Any) -> list[Any]:
        try:
            if self._open is None or self._open[0] != os.getpid():  # a connection must not cross a fork
                connection = self._connect(f"mode={self._mode}")
                weakref.finalize(self, connection.close)
                # EXTRA also syncs the removal of the journal, which is the moment of the commit.
                connection.execute("PRAGMA synchronous = EXTRA")
                self._open, self._mode = (os.getpid(), connection), "rw"
            return self._open[1].execute(statement, parameters).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").split("_")[1]
            raise self.error(f"{_CAUSES.get(code, 'SQLite refused')} ({error})") from error
