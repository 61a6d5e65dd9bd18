"""Ctrl-C and the timeout, let in only where they cannot leave a study half changed."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Self

_handling: ContextVar[Interrupts | None] = ContextVar("handling", default=None)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back until a short change of state is complete."""
    if (run := _handling.get()) is not None and not run.armed:
        # A run's own handler can wait when told to, which is far quicker than swapping it.
        before, run.waiting = run.waiting, True
        try:
            yield
        finally:
            run.waiting = before
        return
    handler = signal.getsignal(signal.SIGINT) if _on_main_thread() else None
    if not callable(handler):
        yield
        return
    arrived: list[int] = []
    try:
        signal.signal(signal.SIGINT, lambda number, frame: arrived.append(number))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for number in arrived:
            handler(number, None)


class Interrupts:
    """Notes a reason to stop. Raises KeyboardInterrupt only while `armed`, or on a second Ctrl-C."""

    def __init__(self, timeout: float | None) -> None:
        self.reason: str | None = "timeout" if timeout == 0 else None
        self.armed = False
        self.waiting = False  # not even a second Ctrl-C may break in, or values would be lost
        self._signals = 0
        self._timer = threading.Timer(min(timeout, threading.TIMEOUT_MAX), self._expire) if timeout else None
        self._usual = signal.getsignal(signal.SIGINT)
        # As in a background job; the timer still needs the signal.
        self._ignored = self._usual is signal.SIG_IGN
        wanted = self._usual is signal.default_int_handler or (self._ignored and self._timer is not None)
        self._handles = wanted and _on_main_thread()
        self._thread = threading.get_ident()

    def __enter__(self) -> Self:
        if self._handles:
            signal.signal(signal.SIGINT, self._on_signal)
            self._token = _handling.set(self)
        if self._timer:
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.armed = False
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._handles:
            _handling.reset(self._token)
            signal.signal(signal.SIGINT, self._usual)

    def note(self, reason: str) -> None:
        self.reason = self.reason or reason

    def _on_signal(self, *_: object) -> None:
        if self._ignored and self.reason != "timeout":
            return
        self.note("interrupted")
        self._signals += 1
        if self.armed or (self._signals > 1 and not self.waiting):
            self.armed = False
            raise KeyboardInterrupt

    def _expire(self) -> None:
        self.note("timeout")
        if self._handles and self.armed and hasattr(signal, "pthread_kill"):
            signal.pthread_kill(self._thread, signal.SIGINT)  # breaks into a measurement that hangs


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
