"""Which pending trials a live run is measuring, and which a run was measuring when it died.

A run takes over the trials of one that has died, but must leave the others alone: if two measured the same
trial, the quicker value would count, and quick values may be untypical.

Byte 1 + id of a file beside the study stands for a trial. A lock on that byte dies with its process, while
the mark written there as the measurement begins does not.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from cpe_solvers.errors import Error

_MARKED, _CLEAR = b"\1", b"\0"
# Locks on a file belong to the whole process, so its threads share them: by file and study.
_shared: dict[tuple[Path | None, str], _ProcessLocks] = {}
_mutex = threading.Lock()


def _forget_the_parents() -> None:
    global _mutex
    _mutex = threading.Lock()
    _shared.clear()


if sys.platform != "win32":
    import fcntl

    os.register_at_fork(after_in_child=_forget_the_parents)


class _ProcessLocks:
    def __init__(self, study: Path | None) -> None:
        self.runs = 0
        self.taken: set[int] = set()
        self._path = Path(f"{study}-running")
        self.file = None if study is None or sys.platform == "win32" else _join(self._path)

    def marked(self) -> list[int]:
        marks = b"" if self.file is None else os.pread(self.file, os.fstat(self.file).st_size, 1)
        return np.flatnonzero(np.frombuffer(marks, np.uint8)).tolist()

    def close(self) -> None:
        if self.file is not None:
            if _try_lock(self.file, 0) and not self.marked():  # nobody else is there
                self._path.unlink(missing_ok=True)
            os.close(self.file)


class TrialLocks:
    """One run's locks."""

    def __init__(self, process: _ProcessLocks) -> None:
        self._process, self._file = process, process.file
        self.held: set[int] = set()

    def take(self, ids: Iterable[int], *, marked: bool = False) -> set[int]:
        """Those of the trials that no run holds, which are now this one's."""
        with _mutex:
            free = set(ids) - self._process.taken
            if self._file is not None:
                free = {id for id in free if _lock_trial(self._file, id, marked)}
            self.held |= free
            self._process.taken |= free
        return free

    def take_from_the_dead(self) -> set[int]:
        """The trials that were being measured when their run was killed."""
        return self.take(self._process.marked(), marked=True)

    def mark(self, id: int) -> None:
        """Note that the trial's measurement begins."""
        if self._file is not None:
            try:
                os.pwrite(self._file, _MARKED, 1 + id)
            except OSError as error:
                raise _unwritable(error) from error

    def release(self, ids: Iterable[int], *, keep_marks: bool = False) -> None:
        with _mutex:
            mine = self.held.intersection(ids)
            self.held -= mine
            self._process.taken -= mine
            if self._file is not None:
                for id in mine:
                    if not keep_marks and _is_marked(self._file, id):
                        os.pwrite(self._file, _CLEAR, 1 + id)
                    fcntl.lockf(self._file, fcntl.LOCK_UN, 1, 1 + id)


@contextlib.contextmanager
def trial_locks(study: Path | None, study_id: str) -> Iterator[TrialLocks]:
    key, pid = (study, study_id), os.getpid()
    with _mutex:
        process = _shared[key] = _shared.get(key) or _ProcessLocks(study)
        process.runs += 1
    locks = TrialLocks(process)
    try:
        yield locks
    finally:
        if os.getpid() == pid:  # else a forked child is on its way out
            # What is still marked was begun, and the study could not be told: the next run records it.
            locks.release(locks.held, keep_marks=True)
            with _mutex:
                process.runs -= 1
                if not process.runs:
                    _shared.pop(key).close()


def _join(path: Path) -> int:
    """Open the file and share a lock on byte 0, which keeps the last process to leave from deleting it."""
    try:
        while True:
            file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.lockf(file, fcntl.LOCK_SH, 1, 0)  # waits for a process that is just leaving
            if os.fstat(file).st_nlink:  # else that process has deleted it
                return file
            os.close(file)
    except OSError as error:
        raise _unwritable(error) from error


def _unwritable(error: OSError) -> Error:
    return Error(f"cannot write beside the study file, so it is read-only or full: {error}")


def _lock_trial(file: int, id: int, marked: bool) -> bool:
    if not _try_lock(file, 1 + id):
        return False
    if _is_marked(file, id) == marked:
        return True
    fcntl.lockf(file, fcntl.LOCK_UN, 1, 1 + id)
    return False


def _is_marked(file: int, id: int) -> bool:
    return os.pread(file, 1, 1 + id) == _MARKED


def _try_lock(file: int, byte: int) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True
