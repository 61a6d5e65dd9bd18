"""Lets a time limit or Ctrl-C act in the middle of a solve. A solve that is stopped answers nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.1
_watcher: ContextVar[Callable[[], None]] = ContextVar("watcher", default=lambda: None)


class Stopped(BaseException):
    """Raised by a watcher. Not an `Exception`, so that nothing takes it for a solver's failure."""


@contextmanager
def watched(watcher: Callable[[], None]) -> Iterator[None]:
    """Have long work call `watcher` several times a second. It may show progress, or raise `Stopped`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def checkpoint() -> None:
    """For loops in Python to call between their steps."""
    _watcher.get()()


def interruptibly(solve: Callable[[], T], cancel: Callable[[], object]) -> T:
    """Run a native solve that releases the GIL, and `cancel` it if the watcher or Ctrl-C asks."""
    checkpoint()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(solve)
        try:
            while wait([running], POLL_SECONDS).not_done:
                checkpoint()
        finally:
            while not running.done():  # a solver that has not begun yet ignores the first request
                cancel()
                wait([running], POLL_SECONDS)
        checkpoint()  # Ctrl-C reaches a solver's process too, which may then claim anything
        return running.result()
