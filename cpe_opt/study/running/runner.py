"""Asks, measures and tells until a study is done."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from cpe_opt.study.errors import ClosedTrialError, RunError, TrialError
from cpe_opt.study.interrupts import Interrupts
from cpe_opt.study.result import Result
from cpe_opt.study.running.claims import Claims, claiming
from cpe_opt.study.running.display import display
from cpe_opt.study.running.workers import Failure, Workers, check_sendable
from cpe_opt.study.settings import real_number, whole_number
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    from cpe_opt.study.study import Study

MOST_JOBS = 100_000
_ASKED_AT_ONCE = 128  # in memory and without workers, where asking for one at a time would be the main cost
_POLL_SECONDS = 0.05
_ORPHAN_SECONDS = 1.0  # between looks for the trials of a run that has died


@dataclass
class Options:
    """The keywords of `explore` that are not a study's."""

    measure: Callable[[Trial], Any]
    n_jobs: int | None
    executor: Executor | None
    timeout: float | None
    callback: Callable[[Result], Any] | None
    progress: bool | None

    def __post_init__(self) -> None:
        if not callable(self.measure):
            raise Error(f"measure must be a function of a trial, not {self.measure!r:.80}")
        if self.callback is not None and not callable(self.callback):
            raise Error(f"callback must be a function of a result, not {self.callback!r:.80}")
        if self.executor is not None and not isinstance(self.executor, Executor):
            hint = "; for Dask, give client.get_executor()"
            raise Error(f"executor must be a concurrent.futures.Executor, not {type(self.executor)}{hint}")
        if self.executor is not None:
            check_sendable(self.measure, self.executor)
        if self.n_jobs is not None:
            wanted = os.cpu_count() or 1 if self.n_jobs == -1 else self.n_jobs
            self.n_jobs = whole_number(wanted, "n_jobs", least=1, most=MOST_JOBS)
        if self.timeout not in (None, math.inf):
            self.timeout = real_number(self.timeout, "timeout", least=0)


def run(study: Study, options: Options) -> Result:
    with (
        closing(study),
        Interrupts(options.timeout) as interrupts,
        claiming(study.path, study.id) as claims,
        display(study, options.progress) as show,
    ):
        return _Run(study, options, interrupts, claims, show).to_the_end()


class _Run:
    def __init__(
        self, study: Study, options: Options, interrupts: Interrupts, claims: Claims, show: Callable[[], None]
    ) -> None:
        self._study, self._options, self._interrupts = study, options, interrupts
        self._claims, self._show = claims, show
        self._orphans: deque[Trial] = deque()
        self._ready: list[Trial] = []  # claimed already, and next to be measured
        self._next_look = -math.inf
        self._rounds_reported = study.progress.rounds
        self._error: BaseException | None = None  # of `measure` or the executor
        self._fault: Exception | None = None  # makes the run raise
        self._stop: str | None = None  # lets running trials finish, unlike an interrupt
        self._message = ""

    def to_the_end(self) -> Result:
        options = self._options
        try:
            self._study.update()  # running again lifts a stop for a failure
            if options.executor is None and options.n_jobs in (None, 1):
                self._run_inline()
            else:
                workers = Workers(options.measure, options.n_jobs, options.executor, self._interrupts)
                with closing(workers):
                    self._run_in(workers)
        except KeyboardInterrupt:
            self._interrupts.armed = False
            self._interrupts.note("interrupted")
        except Exception as error:  # of an oracle, the callback or the file: the values must survive it
            self._abort(error, f"{error}" if isinstance(error, Error) else Failure.of(error).reason)
        self._interrupts.waiting = True
        result = self._study.result()
        reason = result.stop_reason or self._stop or self._interrupts.reason
        raised = self._error if reason == "failure" else None
        result = replace(result, stop_reason=reason, message=result.message or self._message, error=raised)
        if self._fault is not None:
            stopped = RunError(self._message)
            stopped.result = result
            raise stopped from self._fault.__cause__ if isinstance(self._fault, Error) else self._fault
        return result

    def _run_inline(self) -> None:
        measure, tell, interrupts = self._options.measure, self._study.tell, self._interrupts
        stored = self._study.path is not None
        while self._goes_on():
            trials = self._next_trials(1 if stored else _ASKED_AT_ONCE)
            if not trials:
                time.sleep(_POLL_SECONDS)  # another run holds what the round still needs
            for trial in trials:
                interrupts.armed = True
                if interrupts.reason:
                    break
                try:
                    value = measure(trial)
                except Exception as error:
                    interrupts.armed = False
                    self._fail(trial, Failure.of(error))
                    if not self._goes_on():
                        break
                    continue
                if not interrupts.armed:  # `measure` swallowed the interrupt, so its value was cut short
                    break
                interrupts.armed = False
                try:
                    if stored:
                        self._tell_all([(trial.id, value)], free=1)
                    else:
                        tell(trial.id, value)
                except Error as error:
                    self._refuse(error)
                    break
                self._show()
            interrupts.armed = False
            self._claims.release([trial.id for trial in trials])

    def _run_in(self, workers: Workers) -> None:
        while (asking := self._goes_on()) or (workers.running and not self._interrupts.reason):
            while (
                asking
                and not self._stop
                and (trials := self._next_trials(workers.size - len(workers.running)))
            ):
                self._submit(workers, trials)
            self._take_in(workers, _POLL_SECONDS)
        self._take_in(workers, 0)

    def _submit(self, workers: Workers, trials: list[Trial]) -> None:
        for trial in trials:
            try:
                workers.submit(trial)
            except Exception as error:
                self._executor_failed(trial, error)
                return

    def _take_in(self, workers: Workers, patience: float) -> None:
        finished, measured = workers.collect(patience), []
        for trial, future in finished:
            error = CancelledError() if future.cancelled() else future.exception()
            if isinstance(error, KeyboardInterrupt):
                self._interrupts.note("interrupted")
            elif error is not None:
                self._executor_failed(trial, error)
            elif isinstance(outcome := future.result(), Failure):
                self._fail(trial, outcome)
            else:
                measured.append((trial.id, outcome))
        if measured:
            self._tell_all(measured, free=workers.size - len(workers.running))
        self._claims.release([trial.id for trial, _ in finished])
        self._show()

    def _tell_all(self, measured: list[tuple[int, Any]], free: int) -> None:
        """Tell values and, in the same write, ask for trials for the `free` workers."""
        asks = not (self._stop or self._interrupts.reason or self._ready or self._orphans or self._look_due())
        try:
            self._ready += self._claims.take(self._study.exchange(measured, free if asks else 0)[1])
        except TrialError:  # keep the values that are fine
            for trial, value in measured:
                try:
                    self._study.tell(trial, value)
                except Error as error:
                    self._refuse(error)

    def _goes_on(self) -> bool:
        study, callback = self._study, self._options.callback
        if (
            callback is not None
            and not self._stop
            and (rounds := study.progress.rounds) > self._rounds_reported
        ):
            self._rounds_reported = rounds
            self._stop = "callback" if callback(study.result()) else None
        return not (self._stop or self._interrupts.reason or study.done)

    def _next_trials(self, most: int) -> list[Trial]:
        """Pending trials that nobody is measuring, or else new ones."""
        study, claims = self._study, self._claims
        if self._ready:
            ready, self._ready = self._ready, []
            return ready
        if not self._orphans and self._look_due():
            self._next_look = time.monotonic() + _ORPHAN_SECONDS
            self._orphans.extend(trial for trial in study.pending if trial.id not in claims.held)
        while self._orphans and most:
            for trial in claims.take([self._orphans.popleft()]):
                if study.is_pending(trial.id):
                    return [trial]
                claims.release([trial.id])
        return claims.take(study.ask(most)) if most else []

    def _look_due(self) -> bool:
        return time.monotonic() > self._next_look

    def _fail(self, trial: Trial, failure: Failure) -> None:
        # Ctrl-C also reaches the programs that `measure` started; that is no failure of the arm.
        if not self._interrupts.reason and self._study.is_pending(trial.id):
            self._error = failure.error
            self._study.fail(trial.id, failure.reason)

    def _refuse(self, error: Error) -> None:
        if not isinstance(error, ClosedTrialError):  # else someone told it meanwhile, and that value stands
            self._abort(error, str(error))

    def _abort(self, error: Exception, message: str) -> None:
        if self._fault is None:
            self._fault, self._stop, self._message = error, "failure", message

    def _executor_failed(self, trial: Trial, error: BaseException) -> None:
        if self._stop != "failure" and not self._interrupts.reason:
            self._stop, self._error = "failure", error
            self._message = (
                f"The executor failed on trial {trial.id} of arm {trial.arm!r}: {Failure.of(error).reason}"
            )
