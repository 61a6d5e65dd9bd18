"""A run's dealings with its study: which trials to measure next, and what became of each.

Whatever becomes of a measurement that has begun, the study is told: a value, a failure, or that it was
abandoned. Otherwise running again would replace the slow or unlucky trials, and keep the others.
"""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cpe_opt.noise import LARGEST_VALUE
from cpe_opt.study.facts import FailureKind
from cpe_opt.study.interrupts import Interrupts
from cpe_opt.study.results.result import Result, RunError
from cpe_opt.study.running.calls import CannotMeasureError, Failure, Outcome, TrialTimeoutError
from cpe_opt.study.running.interface import Options, Runnable
from cpe_opt.study.running.locks import TrialLocks
from cpe_opt.study.running.workers import WorkerDiedError
from cpe_opt.study.trial import Trial
from cpe_opt.study.values import RefusedValueError, TrialError
from cpe_solvers.errors import Error
from cpe_solvers.stopping import Stopped

log = logging.getLogger("cpe_opt")

_ORPHAN_SECONDS = 1.0  # between looks for the trials of a run that has died
_SIGNAL_LAG_SECONDS = 0.1  # a child program may die of Ctrl-C this long before Python hears of it
_WORKER_DIED = "its worker died"


class Dispatcher:
    """Any call to the study may solve, and so be `Stopped`; by then the study has what it was told."""

    def __init__(self, study: Runnable, options: Options, interrupts: Interrupts, locks: TrialLocks) -> None:
        self.study, self._options, self._interrupts, self._locks = study, options, interrupts, locks
        self.ready: deque[Trial] = deque()  # locked, and next to be measured
        self.suspects: deque[Trial] = deque()  # locked, and were running when a worker died
        self.begun: set[int] = set()  # the study has yet to hear what became of them
        self._orphans: deque[Trial] = deque()  # pending, and perhaps held by another run
        self._next_look = -math.inf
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
        return bool(self._stop or self._interrupts.reason)

    def goes_on(self) -> bool:
        """Whether more trials may begin. Calls the callback, if a round has ended."""
        study, callback = self.study, self._options.callback
        if callback and not self.stopping and (rounds := study.progress.rounds) > self._rounds_reported:
            self._rounds_reported = rounds
            self._stop = "callback" if callback(study.result()) else None
        with suppress(Stopped):
            return not (self.stopping or study.done)
        return False

    def result(self) -> Result:
        result = self.study.result()
        reason = result.stop_reason or self._stop or self._interrupts.reason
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
        if most and not (self.ready or self.suspects):
            self.ready += self.ask(most)
        return bool(most and self.ready)

    def ask(self, most: int) -> list[Trial]:
        with suppress(Stopped):
            return self._lock(self.study.ask(most))
        return []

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
                if not (study.is_pending(trial.id) and self.goes_on()):
                    locks.release([trial.id])
                elif self._options.executor is not None and study.abandoned.get(trial.id) == _WORKER_DIED:
                    self.suspects.append(trial)
                else:
                    self.ready.append(trial)

    def _lock(self, trials: list[Trial]) -> list[Trial]:
        mine = self._locks.take([trial.id for trial in trials])
        return trials if len(mine) == len(trials) else [trial for trial in trials if trial.id in mine]

    # What became of a trial.

    def has_value(self, trial: Trial, outcome: Outcome, ended_at: float) -> bool:
        """If not, the study is told what happened instead."""
        failure = outcome.value if type(outcome.value) is Failure else None
        # Ctrl-C also reaches the programs that `measure` started. One that it ended fails, or looks fast.
        exposed = ended_at > self._interrupts.pressed_at - _SIGNAL_LAG_SECONDS and not self._options.shielded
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
        if isinstance(error, KeyboardInterrupt) or self._interrupts.reason == "interrupted":
            self._interrupts.interrupt()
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
        if self._stop != "failure" and not self._interrupts.reason:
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
