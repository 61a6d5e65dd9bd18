"""Ctrl-C and the timeout, let in only where they cannot leave a study half changed."""

from __future__ import annotations

import signal
import threading
from typing import Self


class Interrupts:
    """Notes a reason to stop. Raises KeyboardInterrupt only while `armed`, or on a second Ctrl-C."""

    def __init__(self, timeout: float | None) -> None:
        self.reason: str | None = "timeout" if timeout == 0 else None
        self.armed = False
        self._signals = 0
        self._timer = threading.Timer(min(timeout, threading.TIMEOUT_MAX), self._expire) if timeout else None
        on_main = threading.current_thread() is threading.main_thread()
        self._handles = on_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        self._thread = threading.get_ident()

    def __enter__(self) -> Self:
        if self._handles:
            signal.signal(signal.SIGINT, self._on_signal)
        if self._timer:
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.armed = False
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._handles:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def note(self, reason: str) -> None:
        self.reason = self.reason or reason

    def _on_signal(self, *_: object) -> None:
        self.note("interrupted")
        self._signals += 1
        if self.armed or self._signals > 1:
            self.armed = False
            raise KeyboardInterrupt

    def _expire(self) -> None:
        self.note("timeout")
        if self._handles and self.armed and hasattr(signal, "pthread_kill"):
            signal.pthread_kill(self._thread, signal.SIGINT)  # breaks into a measurement that hangs
