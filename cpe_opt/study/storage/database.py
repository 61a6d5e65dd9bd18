"""An append-only table of rows in an SQLite file."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cpe_opt.study.storage.connection import NOT_A_STUDY, Connection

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


class Row(NamedTuple):
    kind: str
    head: str  # JSON
    body: bytes = b""


class Database(Connection):
    """Reads each row once and in order, and appends rows inside a transaction."""

    def __init__(self, path: Path, create: bool) -> None:
        super().__init__(path, create)
        self.rewind()
        self._is_older = False
        # Merely opening another program's database may recover or checkpoint it, so peek first.
        for read in (self.peek, self.execute):
            for identity in read(_IDENTITY):
                self._require_ours(*identity)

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

    def _count(self, row: Row) -> int:
        """Move past a row. Each checksum covers all rows so far, so a lost row is noticed too."""
        self._seq += 1
        self._checksum = zlib.crc32(row.body, zlib.crc32((row.kind + row.head).encode(), self._checksum))
        return self._checksum

    def _require_ours(self, application_id: int, version: int, pages: int) -> None:
        if application_id != APPLICATION_ID and pages:
            raise self.error(NOT_A_STUDY)
        self._is_older = version < FORMAT
        if version > FORMAT:
            raise self.error(
                f"it has format {version}, and this release reads up to {FORMAT}; upgrade cpe-opt"
            )
