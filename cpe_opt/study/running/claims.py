"""Which pending trials a live run is measuring.

A run takes over the trials of one that has died, but must leave the others alone: if two measured the same
trial, the quicker value would count, and quick values may be untypical.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error

_lock = threading.Lock()
# Locks on a file belong to the whole process, so its threads share them: by process, file and study.
_boards: dict[tuple[int, Path | None, str], _Board] = {}


class _Board:
    """This process's claims: each a lock on byte 1 + id of an empty file, which dies with the process."""

    def __init__(self, path: Path | None) -> None:
        self.runs = 0
        self.taken: set[int] = set()
        self._path = None if path is None or sys.platform == "win32" else Path(f"{path}-claims")
        self.file = None if self._path is None else _join(self._path)

    def close(self) -> None:
        if self.file is not None and self._path is not None:
            if _set_lock(self.file, "LOCK_EX", 0):  # nobody else is there
                self._path.unlink(missing_ok=True)
            os.close(self.file)


class Claims:
    """One run's claims."""

    def __init__(self, board: _Board) -> None:
        self._board = board
        self.held: set[int] = set()

    def take(self, trials: Iterable[Trial]) -> list[Trial]:
        """Those of the trials that nobody is measuring, which are now this run's."""
        board = self._board
        with _lock:
            free = [trial for trial in trials if trial.id not in board.taken]
            if board.file is not None:
                free = [trial for trial in free if _set_lock(board.file, "LOCK_EX", 1 + trial.id)]
            self.held.update(ids := [trial.id for trial in free])
            board.taken.update(ids)
        return free

    def release(self, ids: list[int]) -> None:
        board = self._board
        with _lock:
            self.held.difference_update(ids)
            board.taken.difference_update(ids)
            if board.file is not None:
                for trial in ids:
                    _set_lock(board.file, "LOCK_UN", 1 + trial)


@contextlib.contextmanager
def claiming(path: Path | None, study_id: str) -> Iterator[Claims]:
    key = (os.getpid(), path, study_id)
    with _lock:
        board = _boards[key] = _boards.get(key) or _Board(path)
        board.runs += 1
    claims = Claims(board)
    try:
        yield claims
    finally:
        claims.release(list(claims.held))
        with _lock:
            board.runs -= 1
            if not board.runs:
                _boards.pop(key).close()


def _join(path: Path) -> int:
    """Open the file and share a lock on byte 0, which keeps the last process to leave from deleting it."""
    try:
        while True:
            file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            if _set_lock(file, "LOCK_SH", 0) and os.fstat(file).st_nlink:
                return file
            os.close(file)
    except OSError as error:
        raise Error(f"cannot write beside the study file, so it is read-only or full: {error}") from error


def _set_lock(file: int, kind: str, byte: int) -> bool:
    import fcntl

    try:
        fcntl.lockf(file, getattr(fcntl, kind) | (0 if kind == "LOCK_UN" else fcntl.LOCK_NB), 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True
