"""A connection to an SQLite file that takes turns with other processes, and explains its errors."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
import weakref
from pathlib import Path
from typing import Any

from cpe_solvers.errors import Error

NOT_A_STUDY = "it is not a cpe-opt study"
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
    "NOTADB": NOT_A_STUDY,
    "CORRUPT": "the file is corrupt",
}


class Connection:
    """Opens the file on first use, and again after `close` or a fork.

    It uses SQLite's rollback journal which, unlike a write-ahead log, leaves every commit in the one file.
    """

    def __init__(self, path: Path, create: bool) -> None:
        self.path = path
        self._mode = "rwc" if create else "rw"
        self._open: _Open | None = None
        self._turn_began = self._last_commit = 0.0

    def execute(self, statement: str, *parameters: Any) -> list[Any]:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                return self._opened().native.execute(statement, parameters).fetchall()
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").split("_")[1]
                if code != "BUSY" or time.monotonic() > deadline:
                    raise self.error(f"{_CAUSES.get(code, 'SQLite refused')} ({error})") from error
            time.sleep(_LOOK_SECONDS)

    def peek(self, statement: str) -> list[Any]:
        """Read without locking or repairing anything. No rows if that fails, as it may during a write."""
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(self._connect("ro&immutable=1")) as native,
        ):
            return native.execute(statement).fetchall()
        return []

    def begin(self) -> None:
        now = time.monotonic()
        if now > self._last_commit + _PAUSE_SECONDS:
            self._turn_began = now
        elif now > self._turn_began + _TURN_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            self._turn_began = time.monotonic()
        if not (self._open and self._open.writes and self._open.process == os.getpid()):
            # Keeping the journal file between commits spares the file system much slower work.
            self.execute("PRAGMA journal_mode = PERSIST")
            self.execute("PRAGMA synchronous = FULL")
            self.execute("PRAGMA fullfsync = ON")
            self._opened().tidy_on_close()
        self.execute("BEGIN IMMEDIATE")

    def commit(self) -> None:
        self.execute("COMMIT")
        self._last_commit = time.monotonic()

    def close(self) -> None:
        """Also drops an unfinished transaction."""
        if self._open is not None:
            self._open.close()
            self._open = None

    def error(self, cause: str) -> Error:
        return Error(f"cannot use the study file {self.path}: {cause}")

    def _opened(self) -> _Open:
        if self._open is None or self._open.process != os.getpid():
            self._open, self._mode = _Open(self._connect(self._mode)), "rw"
        return self._open

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode={mode}"
        return sqlite3.connect(uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True)


class _Open:
    """One process's handle, which closes when it is dropped or the program ends."""

    def __init__(self, native: sqlite3.Connection) -> None:
        self.native, self.process, self.writes = native, os.getpid(), False
        self._on_close = contextlib.ExitStack()
        self._on_close.callback(native.close)
        self.close = weakref.finalize(self, _close, self._on_close, self.process)

    def tidy_on_close(self) -> None:
        self.writes = True
        self._on_close.callback(_remove_journal, self.native)


_inherited: list[contextlib.ExitStack] = []


def _close(steps: contextlib.ExitStack, process: int) -> None:
    if process == os.getpid():
        steps.close()
    else:  # closing the parent's connection would roll back what the parent is writing
        _inherited.append(steps)


def _remove_journal(native: sqlite3.Connection) -> None:
    with contextlib.suppress(sqlite3.Error):
        native.rollback()
        native.execute("PRAGMA journal_mode = DELETE")  # leaves a journal that is in use
