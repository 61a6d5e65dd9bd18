"""Asks, measures and tells until a study is done, one trial at a time or many at once."""

from __future__ import annotations

import contextlib
import contextvars
import math
import os
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cpe_opt.study.interrupts import Interrupts
from cpe_opt.study.results.result import Result
from cpe_opt.study.running.calls import Failure, Outcome, children_ended, wait_for
from cpe_opt.study.running.dispatcher import Dispatcher, log
from cpe_opt.study.running.display import display
from cpe_opt.study.running.interface import Options, Runnable
from cpe_opt.study.running.locks import trial_locks
from cpe_opt.study.running.workers import Workers, workers_for
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error
from cpe_solvers.stopping import Stopped, watched

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# Given a function that makes the study, the timeout and Ctrl-C cover its first solves too.
StudyOrMaker: TypeAlias = Runnable | Callable[[], Runnable]

# The nine pauses between a trial's ten attempts outlast a rate limit that counts by the minute.
_FIRST_PAUSE_SECONDS, _PAUSE_GROWTH = 0.01, 3
_ASKED_AT_ONCE = 128  # in memory and without workers, where asking for one at a time would be the main cost
_CAN_WAIT = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_, np.ndarray})
_MOMENT_SECONDS = 0.001
_POLL_SECONDS = 0.05
_LAST_SOLVE_SECONDS = 0.25


def run(study: StudyOrMaker, options: Options) -> Result:
    return _Run(options, None).to_the_end(study)


async def run_async(study: StudyOrMaker, options: Options) -> Result:
    """`run` in a thread, so that solves and writes do not hold up the event loop on which `measure` runs."""
    import asyncio

    this, ending = _Run(options, asyncio.get_running_loop()), Future[Result]()

    def work() -> None:
        try:
            ending.set_result(this.to_the_end(study))
        except KeyboardInterrupt:  # before there was a study
            ending.cancel()
        except BaseException as error:
            ending.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    ended = asyncio.wrap_future(ending)
    try:
        return await asyncio.shield(ended)
    except asyncio.CancelledError as cancelled:
        this.interrupts.interrupt()  # `asyncio.run` turns Ctrl-C into a cancellation
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([ended], timeout=this.interrupts.least_grace)
        this.interrupts.abandon()
        vars(cancelled)["result"] = await asyncio.shield(ended)
        raise


class _Run:
    _trials: Dispatcher

    def __init__(self, options: Options, loop: AbstractEventLoop | None) -> None:
        self._options, self._loop = options, loop
        self.interrupts = Interrupts(options.timeout, _say_waiting)
        self._show: Callable[..., None] = lambda solving=False: None
        self._paused: dict[Trial, float] = {}  # retries, and when each may begin
        self._alone: Trial | None = None  # a suspect, beside which nothing may run
        self._solves_end: float | None = None

    def to_the_end(self, given: StudyOrMaker) -> Result:
        self._thread, self._process = threading.get_ident(), os.getpid()
        with self.interrupts, watched(self._watch), contextlib.ExitStack() as cleanup:
            try:
                study = given() if callable(given) else given
            except Stopped:
                if self.interrupts.reason == "interrupted":
                    raise KeyboardInterrupt from None
                raise Error("the time ran out before any feasible set was found") from None
            cleanup.callback(study.close)
            locks = cleanup.enter_context(trial_locks(study.path, study.id))
            self._show = cleanup.enter_context(display(study, self._options.progress))
            self._trials = Dispatcher(study, self._options, self.interrupts, locks)
            self._measure_all(workers_for(self._options, self._loop, cleanup))
            self._solves_end = None
            return self._trials.result()

    def _watch(self) -> None:
        """Called during solves. After a stop, those under way get a moment more, and then the result's do."""
        if self.interrupts.armed or threading.get_ident() != self._thread:
            return  # a solve of the user's own, inside `measure`
        self._show(solving=True)
        if self.interrupts.reason:
            self._solves_end = self._solves_end or time.monotonic() + _LAST_SOLVE_SECONDS
            if time.monotonic() > self._solves_end:
                raise Stopped

    def _measure_all(self, workers: Workers | None) -> None:
        try:
            self._trials.resume()
            if workers is None:
                self._run_inline()
            else:
                self._run_in(workers)
        except KeyboardInterrupt:
            self.interrupts.abandon()
        except Exception as error:  # of an oracle, the callback or the file: the values must survive it
            self._trials.abort(error)
            if workers is not None:
                with contextlib.suppress(Exception, KeyboardInterrupt):
                    self._run_in(workers)
        finally:
            self.interrupts.armed, self.interrupts.waiting = False, True
            if os.getpid() == self._process:  # else a child that `measure` forked is on its way out
                self._wind_up(workers)

    def _wind_up(self, workers: Workers | None) -> None:
        try:
            if workers is not None:
                self._take_in(workers, 0)
            cause = "the time ran out" if self.interrupts.reason == "timeout" else "the run was stopped"
            self._trials.abandon(self._trials.begun, cause)
        except Exception as error:
            self._trials.abort(error)
        finally:
            if workers is not None:
                workers.cancel()

    # One trial at a time, in this thread.

    def _run_inline(self) -> None:
        trials, stored = self._trials, self._trials.study.path is not None
        while trials.goes_on():
            if not trials.refill(1 if stored else _ASKED_AT_ONCE):
                time.sleep(_POLL_SECONDS)  # another run holds what the round still needs
                continue
            measured: list[tuple[Trial, Any]] = []
            try:
                doubtful = self._measure_for_a_moment(measured, stored)
            finally:
                if measured:
                    trials.tell(measured, free=int(stored))
            if doubtful is not None:
                trial, outcome = doubtful
                if trials.has_value(trial, outcome, time.monotonic()):
                    trials.tell([(trial, outcome.value)], free=0)
                elif trials.ready and trials.goes_on():
                    trials.ready.extendleft(trials.ask(1))  # its retry, before the rest fail too
            self._show()

    def _measure_for_a_moment(
        self, measured: list[tuple[Trial, Any]], stored: bool
    ) -> tuple[Trial, Outcome] | None:
        """Quick trials are told together, or telling would be their main cost.

        Returns the last one instead of adding it to `measured`, if it failed or ended after a stop.
        """
        trials, interrupts, measure = self._trials, self.interrupts, self._options.measure
        ready, begin, clock = trials.ready, trials.begin if stored else trials.begun.add, time.monotonic
        children, until = children_ended(), clock() + (0 if stored else _MOMENT_SECONDS)
        while ready and not interrupts.reason:
            trial = ready.popleft()
            if trial.attempt and not self._sleep_until(_end_of_pause(trial)):
                break
            begin(trial.id)
            interrupts.armed = True
            try:
                value = measure(trial)
                if hasattr(value, "__await__"):
                    value = wait_for(value, None)
            except Exception as error:
                value = Failure.of(error)
            if not interrupts.armed:  # `measure` swallowed the second Ctrl-C, so its value was cut short
                break
            interrupts.armed = False
            if (kind := type(value)) is Failure or interrupts.reason:
                return trial, Outcome(value, children_ended() != children)
            # `measure` may fill the same array or list again, so only numbers and copies can wait.
            measured.append((trial, value.copy() if kind is np.ndarray else value))
            if kind not in _CAN_WAIT or clock() >= until:
                break
        return None

    def _sleep_until(self, moment: float) -> bool:
        while not self.interrupts.reason and (left := moment - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
        return not self.interrupts.reason

    # Many at once.

    def _run_in(self, workers: Workers) -> None:
        while not self.interrupts.abandoned and ((goes_on := self._trials.goes_on()) or workers.running):
            if goes_on:
                self._occupy(workers)
            pause = min(self._paused.values(), default=math.inf) - time.monotonic()
            self._take_in(workers, pause if 0 < pause < _POLL_SECONDS else _POLL_SECONDS)

    def _occupy(self, workers: Workers) -> None:
        """Begin trials until the workers are busy."""
        trials = self._trials
        while trials.refill(self._free(workers)):
            trial = trials.ready.popleft()
            if trial.attempt:
                self._paused[trial] = _end_of_pause(trial)  # it keeps its place, which lightens the load
            else:
                self._submit(workers, trial)
        if trials.suspects:  # one at a time, so that a second death is charged to the right trial
            if not workers.running:
                self._alone = trials.suspects.popleft()
                self._submit(workers, self._alone)
        elif self._alone is None:
            now = time.monotonic()
            for trial in [trial for trial, end in self._paused.items() if end <= now]:
                del self._paused[trial]
                self._submit(workers, trial)

    def _free(self, workers: Workers) -> int:
        if self._trials.stopping or self._trials.suspects or self._alone is not None:
            return 0
        return max(0, workers.size() - len(workers.running) - len(self._paused))

    def _submit(self, workers: Workers, trial: Trial) -> None:
        if not self._trials.stopping:
            self._trials.begin(trial.id)
            try:
                workers.submit(trial)
            except Exception as error:
                self._trials.executor_failed(trial, error)

    def _take_in(self, workers: Workers, patience: float) -> None:
        measured = []
        for trial, future, ended_at in workers.collect(patience):
            if trial is self._alone:
                self._alone = None
            if (error := CancelledError() if future.cancelled() else future.exception()) is not None:
                self._trials.lose(trial, error)
            elif self._trials.has_value(trial, future.result(), ended_at):
                measured.append((trial, future.result().value))
        if measured:
            self._trials.tell(measured, self._free(workers))
        self._show()


def _say_waiting() -> None:
    log.warning("Stopping once the running trials have finished. Ctrl-C abandons them.")


def _end_of_pause(retry: Trial) -> float:
    """Uneven, so that trials that failed together do not come back together."""
    seconds: float = _FIRST_PAUSE_SECONDS * _PAUSE_GROWTH ** (retry.attempt - 1)
    return time.monotonic() + seconds * random.SystemRandom().uniform(0.75, 1.25)
