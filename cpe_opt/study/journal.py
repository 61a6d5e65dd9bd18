"""Where a study's facts go."""

from __future__ import annotations

import threading
import uuid
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from cpe_opt.study.facts import Fact
from cpe_opt.study.interrupts import uninterrupted
from cpe_opt.study.state import State


class Journal:
    """Guards a state that lives in memory alone. `state` is current only inside `reading` or `writing`."""

    path: Path | None = None

    def __init__(self, state: State, study_id: str | None = None) -> None:
        self.state = state
        self.id = study_id or uuid.uuid4().hex[:12]
        self.lock = threading.RLock()  # against other threads only
        self.reading: AbstractContextManager[Any] = self.lock
        self.writing: AbstractContextManager[Any] = self.lock

    def add(self, fact: Fact) -> None:
        """Apply a fact and keep it."""
        with uninterrupted():
            self.state.apply(fact)
        self.keep(fact)

    def keep(self, fact: Fact) -> None:
        """Keep a fact that the state has already taken in."""

    def close(self) -> None:
        """Let go of the file, if there is one."""
