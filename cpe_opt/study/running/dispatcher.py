"""A run's dealings with its study: which trials to measure next, and what became of each.

Whatever becomes of a measurement that has begun, the study is told: a value, a failure, or that it was
abandoned. Otherwise running again would replace the slow or unlucky trials, and keep the others.
"""

from __future__ import annotations

import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from cpe_opt.noise import LARGEST_VALUE
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import FailureKind
from cpe_opt.study.interrupts import Interrupts
from cpe_opt.study.results.result import Result, RunError
from cpe_opt.study.running.calls import (
    CannotMeasureError,
    Failure,
    Outcome,
    TrialTimeoutError,
    WorkerDiedError,
)
from cpe_opt.study.running.locks import TrialLocks
from cpe_opt.study.settings import Settings
from cpe_opt.study.trial import Trial
from cpe_opt.study.values import RefusedValueError, TrialError
from cpe_solvers.errors import Error
from cpe_solvers.stopping import Stopped

log = logging.getLogger("cpe_opt")

_ORPHAN_SECONDS = 1.0  # between looks for the trials of a run that has died
_SIGNAL_LAG_SECONDS = 0.1  # a child program may die of Ctrl-C this long before Python hears of it
# The nine pauses between a trial's ten attempts outlast a rate limit that counts by the minute.
_FIRST_PAUSE_SECONDS, _PAUSE_GROWTH = 0.01, 3
_WORKER_DIED = "its worker died"


class Runnable(Protocol):
    """What a run needs of a `Study`."""

    @property
    def id(self) -> str: ...
    @property
    def path(self) -> Path | None: ...
    @property
    def sets(self) -> DecisionSet: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def done(self) -> bool: ...
    @property
    def progress(self) -> Any: ...
    @property
    def waiting(self) -> list[Trial]: ...
    @property
    def abandoned(self) -> Mapping[int, str]: ...
    def is_pending(self, id: int) -> bool: ...
    def ask(self, n: int) -> list[Trial]: ...
    def exchange(self, pairs: list[tuple[int, Any]], n: int) -> tuple[int, list[Trial]]: ...
    def fail(self, id: int, reason: str, kind: FailureKind) -> None: ...
    def abandon(self, ids: Iterable[int], reason: str) -> None: ...
    def update(self) -> None: ...
    def result(self) -> Result: ...
    def close(self) -> None: ...


class Dispatcher:
    """Any call to the study may solve, and so be `Stopped`; by then the study has what it was told."""

    def __init__(
        self,
        study: Runnable,
        interrupts: Interrupts,
        locks: TrialLocks,
        callback: Callable[[Result], Any] | None,
        shielded: bool,
    ) -> None:
        self.study, self.interrupts, self._locks = study, interrupts, locks
        self._callback, self._shielded = callback, shielded
        self.ready: deque[Trial] = deque()  # locked, and next to be measured
        self.suspect: Trial | None = None  # locked, and was running when a worker died
        self.begun: set[int] = set()  # the study has yet to hear what became of them
        self._orphans: deque[Trial] = deque()  # pending, and perhaps held by another run
        self._next_look = -math.inf
        self._pause_ends: dict[int, float] = {}
        self._rounds_reported = study.progress.rounds
        self._stop: str | None = None  # a reason to stop that did not come from outside
        self._message = ""
        self._error: BaseException | None = None  # of `measure` or the executor
        self._fault: Exception | None = None  # makes the run raise

    def resume(self) -> None:
        """Running again lifts a stop for an error in `measure`, which may have been mended."""
        with suppress(Stopped):
            if self.study.done:
                self.study.update()
                if not self.study.done:
                    log.warning("Measuring again what failed, as if that had nothing to do with its value.")

    @property
    def stopping(self) -> bool:
        return bool(self._stop or self.interrupts.reason)

    def goes_on(self) -> bool:
        """Whether more trials may begin. Calls the callback, if a round has ended."""
        study, callback = self.study, self._callback
        if callback and not self.stopping and (rounds := study.progress.rounds) > self._rounds_reported:
            self._rounds_reported = rounds
            self._stop = "callback" if callback(study.result()) else None
        with suppress(Stopped):
            return not (self.stopping or study.done)
        return False

    def result(self) -> Result:
        result = self.study.result()
        reason = result.stop_reason or self._stop or self.interrupts.reason
        raised = self._error if reason == "failure" else None
        result = replace(result, stop_reason=reason, message=result.message or self._message, error=raised)
        if self._fault is not None:
            stopped = RunError(self._message)
            stopped.result = result
            raise stopped from self._fault.__cause__ if isinstance(self._fault, Error) else self._fault
        return result

    # What to measure next.

    def refill(self, most: int) -> bool:
        """Make some trials ready: pending ones that nobody is measuring, or else new ones."""
        if most and not self.ready:
            self._take_over_an_orphan()
        if most and not self.ready:
            self.ready += self.ask(most)
        return bool(most and self.ready)

    def ask(self, most: int) -> list[Trial]:
        with suppress(Stopped):
            return self._lock(self.study.ask(most))
        return []

    def pause(self, trial: Trial) -> float:
        """The seconds for which a retry has yet to wait."""
        if not trial.attempt:
            return 0
        if trial.id not in self._pause_ends:
            seconds = _FIRST_PAUSE_SECONDS * _PAUSE_GROWTH ** (trial.attempt - 1)
            jitter = random.SystemRandom().uniform(0.75, 1.25)  # or trials that fail together return together
            self._pause_ends[trial.id] = time.monotonic() + seconds * jitter
        return self._pause_ends[trial.id] - time.monotonic()

    def begin(self, id: int) -> None:
        self._locks.mark(id)
        self.begun.add(id)

    def _take_over_an_orphan(self) -> None:
        study, locks = self.study, self._locks
        if not self._orphans and time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + _ORPHAN_SECONDS
            self.abandon(locks.take_from_the_dead(), "its run was killed")
            self._orphans.extend(trial for trial in study.waiting if trial.id not in locks.held)
        while self._orphans and not self.ready:
            for trial in self._lock([self._orphans.popleft()]):
                if study.is_pending(trial.id) and self.goes_on():
                    self.ready.append(trial)
                    self.suspect = trial if study.abandoned.get(trial.id) == _WORKER_DIED else None
                else:
                    locks.release([trial.id])

    def _lock(self, trials: list[Trial]) -> list[Trial]:
        mine = self._locks.take([trial.id for trial in trials])
        return trials if len(mine) == len(trials) else [trial for trial in trials if trial.id in mine]

    # What became of a trial.

    def has_value(self, trial: Trial, outcome: Outcome, ended_at: float) -> bool:
        """If not, the study is told what happened instead."""
        failure = outcome.value if type(outcome.value) is Failure else None
        # Ctrl-C also reaches the programs that `measure` started. One that it ended fails, or looks fast.
        exposed = ended_at > self.interrupts.pressed_at - _SIGNAL_LAG_SECONDS and not self._shielded
        if failure and isinstance(failure.error, CannotMeasureError):
            self.abort(failure.error)
            self.settle([trial.id])
        elif failure and not isinstance(failure.error, Exception):
            self.lose(trial, failure.error)
        elif exposed and (failure or outcome.had_children):
            self.abandon([trial.id], "Ctrl-C may have cut it short")
        elif failure:
            self._error = failure.error
            kind: FailureKind = "lost" if failure.timed_out else "error"
            self._fail(trial, failure.reason, "timeout" if type(failure.error) is TrialTimeoutError else kind)
        else:
            return True
        return False

    def tell(self, measured: list[tuple[Trial, Any]], free: int) -> None:
        """Tell values and, in the same write, ask for trials for the `free` workers."""
        others_first = self.ready or self._orphans or time.monotonic() > self._next_look
        pairs = [(trial.id, value) for trial, value in measured]
        try:
            if trials := self.study.exchange(pairs, 0 if self.stopping or others_first else free)[1]:
                self.ready += self._lock(trials)
        except Stopped:
            pass
        except TrialError as error:
            if len(measured) == 1 or isinstance(error, RefusedValueError):
                self._refuse(*measured[0], error)
            else:  # keep the values that are fine
                for pair in measured:
                    self.tell([pair], 0)
        self.settle([id for id, _ in pairs])

    def _refuse(self, trial: Trial, value: Any, error: Error) -> None:
        """The study raised on being told a value."""
        if isinstance(error, RefusedValueError):  # it has kept the value, and halted
            self.abort(error)
        elif not self.study.is_pending(trial.id):
            pass  # someone told it meanwhile, and that value stands
        elif _is_not_finite(value):
            self._fail(trial, str(error), "lost")
            if not self.stopping and not self.goes_on():
                self.abort(error)
        else:  # a mistake in `measure`, for which no number should stand in
            self.abort(error)
            if self.study.settings.on_failure == "stop":
                self._fail(trial, str(error), "error")
            else:
                self.abandon([trial.id], str(error))

    def lose(self, trial: Trial, error: BaseException) -> None:
        """The executor raised this in place of an outcome."""
        reason = Failure.of(error).reason
        survived = isinstance(error, WorkerDiedError) or type(error).__name__ == "KilledWorker"
        if isinstance(error, KeyboardInterrupt) or self.interrupts.reason == "interrupted":
            self.interrupts.interrupt()
            self.abandon([trial.id], "Ctrl-C cut it short")
        elif survived or isinstance(error, BrokenExecutor):
            self.abandon([trial.id], _WORKER_DIED)
            self._next_look = -math.inf
        elif isinstance(error, CancelledError | SystemExit):
            self.abandon([trial.id], reason)
        if not survived:
            self.executor_failed(trial, error)

    def executor_failed(self, trial: Trial, error: BaseException) -> None:
        self.settle([trial.id])
        if self._stop != "failure" and not self.interrupts.reason:
            self._stop, self._error = "failure", error
            self._message = (
                f"The executor failed on trial {trial.id} of arm {trial.arm!r}: {Failure.of(error).reason}"
            )

    def abandon(self, ids: Iterable[int], reason: str) -> None:
        if ids := sorted(ids):
            with suppress(Stopped):
                self.study.abandon(ids, reason)
            self.settle(ids)

    def settle(self, ids: Iterable[int]) -> None:
        """The study knows all that there is to know of these trials."""
        self.begun.difference_update(ids := list(ids))
        self._locks.release(ids)

    def abort(self, error: Exception) -> None:
        """Stop the run, and have it raise."""
        if self._fault is None:
            self._fault, self._stop, self._message = error, "failure", Failure.of(error).reason

    def _fail(self, trial: Trial, reason: str, kind: FailureKind) -> None:
        with suppress(Stopped):
            if self.study.is_pending(trial.id):
                self.study.fail(trial.id, reason, kind)
        self.settle([trial.id])


def _is_not_finite(value: Any) -> bool:
    """Such a value is how the measurement came out, whereas None or text is a mistake in `measure`."""
    try:
        return value is not None and not (np.abs(np.asarray(value, float)) <= LARGEST_VALUE).all()
    except OverflowError:
        return True
    except (TypeError, ValueError):
        return False
