"""Ctrl-C and the timeout, let in only where they cannot leave a study half changed."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps handlers in enums, at ten times the cost
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

GRACE_SECONDS = 10.0  # the least that running trials get after the timeout
_SILENT_SECONDS = 1.0  # a shorter wait for them needs no word
_handling: ContextVar[Interrupts | None] = ContextVar("handling", default=None)


class uninterrupted:
    """Holds Ctrl-C back until a short change of state is complete. Every ask and tell pays for this."""

    _run: Interrupts | None = None
    _handler: Callable[[int, None], object] | None = None
    _presses = 0

    def __enter__(self) -> None:
        if (run := _handling.get()) is not None and not run.armed:
            # A run's own handler stays, since it must know when Ctrl-C came. It can wait when told to.
            self._run, self._waited, run.waiting = run, run.waiting, True
        elif _on_main_thread() and callable(handler := _signal.getsignal(_signal.SIGINT)):
            self._handler = handler
            _signal.signal(_signal.SIGINT, self._note)

    def __exit__(self, *_: object) -> None:
        if self._run is not None:
            self._run.waiting = self._waited
        elif self._handler is not None:
            _signal.signal(_signal.SIGINT, self._handler)
            for _press in range(self._presses):
                self._handler(signal.SIGINT, None)

    def _note(self, *_: object) -> None:
        self._presses += 1


class Interrupts:
    """Stops a run in two steps: `reason` is set and running trials may finish; then they are `abandoned`.

    The second step comes with another Ctrl-C, or when the timeout has passed once more. Only that step raises
    KeyboardInterrupt.
    """

    def __init__(self, timeout: float | None = None, on_wait: Callable[[], object] = lambda: None) -> None:
        self.reason: str | None = "timeout" if timeout == 0 else None
        self.abandoned = False
        self.pressed_at = math.inf  # when the first Ctrl-C came, by the monotonic clock
        self.armed = False  # the run's own thread is inside `measure`
        self.waiting = False  # not even a second Ctrl-C may break in, or values would be lost
        self.least_grace = GRACE_SECONDS
        self._timeout, self._on_wait = timeout, on_wait
        self._over = threading.Event()
        self._clock = threading.Thread(target=self._keep_time, daemon=True) if timeout else None
        self._handles = False

    def __enter__(self) -> Self:
        self.usual_handler = signal.getsignal(signal.SIGINT)
        # As in a background job; the clock still needs the signal.
        self._ignored = self.usual_handler is signal.SIG_IGN
        wanted = self.usual_handler is signal.default_int_handler or (
            self._ignored and self._clock is not None
        )
        self._handles = wanted and _on_main_thread()
        if self._handles:
            signal.signal(signal.SIGINT, self._on_signal)
            self._token = _handling.set(self)
        if self._clock:
            self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.armed, self.waiting = False, True
        if self._clock:
            self._over.set()
            self._clock.join()
        if self._handles:
            _handling.reset(self._token)
            signal.signal(signal.SIGINT, self.usual_handler)

    def interrupt(self) -> None:
        """The first step, for Ctrl-C."""
        self.reason, self.pressed_at = self.reason or "interrupted", min(self.pressed_at, time.monotonic())

    def abandon(self) -> None:
        """The second step."""
        self.reason, self.abandoned = self.reason or "interrupted", True

    def _on_signal(self, *_: object) -> None:
        if self._ignored and not self.abandoned:
            return
        if not self.reason:
            self.interrupt()
            self._on_wait()
            return
        self.interrupt()
        self.abandon()
        if not self.waiting:
            self.armed = False
            raise KeyboardInterrupt

    def _keep_time(self) -> None:
        seconds = min(self._timeout or 0, threading.TIMEOUT_MAX)
        if self._over.wait(seconds):
            return
        self.reason = self.reason or "timeout"
        if not self._over.wait(_SILENT_SECONDS):
            self._on_wait()
        if self._over.wait(max(seconds, self.least_grace) - _SILENT_SECONDS):
            return
        self.abandon()
        if self._handles and self.armed and hasattr(signal, "pthread_kill"):
            # Breaks into a measurement that hangs.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _leave_the_parents_run() -> None:
    """A forked child answers Ctrl-C as it would outside a run."""
    if isinstance(run := getattr(signal.getsignal(signal.SIGINT), "__self__", None), Interrupts):
        signal.signal(signal.SIGINT, run.usual_handler)
        _handling.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_parents_run)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
