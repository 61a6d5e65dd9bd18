"""Where a run's trials are measured: one by one in its own thread, or many at once."""

from __future__ import annotations

import contextlib
import os
import queue
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cpe_opt.study.running.calls import (
    Failure,
    Outcome,
    call,
    children_ended,
    is_coroutine_function,
    start_on_loop,
    value_or_failure,
)
from cpe_opt.study.running.dispatcher import Dispatcher
from cpe_opt.study.running.remote import Dask, RemoteCall
from cpe_opt.study.trial import Trial

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_ASKED_AT_ONCE = 128  # in memory and without workers, where asking for one at a time would be the main cost
_CAN_WAIT = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_, np.ndarray})
_MOMENT_SECONDS = 0.001
# An idle run looks up this often. Nothing could wake it when another process that shares its file moves on.
_IDLE_SECONDS = 0.05


def workers_for(
    trials: Dispatcher,
    measure: Callable[[Trial], Any],
    n_jobs: int | None,
    executor: Executor | None,
    loop: AbstractEventLoop | None,
    cleanup: contextlib.ExitStack,
) -> Inline | Workers:
    if executor is None:
        size = n_jobs or 1
        if is_coroutine_function(measure):
            return Workers(trials, lambda trial: start_on_loop(partial(measure, trial), loop), lambda: size)
        if size == 1 and loop is None:
            return Inline(trials, measure)
        executor = ThreadPoolExecutor(size, thread_name_prefix="cpe-opt")
        cleanup.callback(executor.shutdown, wait=False)
    if any(kind.__module__ == "distributed.cfexecutor" for kind in type(executor).__mro__):
        cluster = Dask(executor, measure)
        return Workers(trials, cluster.start, lambda: n_jobs or cluster.size())
    size = n_jobs or getattr(executor, "_max_workers", os.cpu_count() or 1)  # it has no public way to tell
    copies = not isinstance(executor, ThreadPoolExecutor) or "Interpreter" in type(executor).__name__
    job: Callable[[Trial], Outcome] = RemoteCall(measure) if copies else partial(call, measure, loop=loop)
    return Workers(trials, lambda trial: executor.submit(job, trial), lambda: size)


class Inline:
    """Measures one trial at a time, in this thread."""

    def __init__(self, trials: Dispatcher, measure: Callable[[Trial], Any]) -> None:
        self._trials, self._measure, self._stored = trials, measure, trials.study.path is not None

    def run(self, show: Callable[[], None]) -> None:
        trials, stored = self._trials, self._stored
        while trials.goes_on():
            # With none ready, another run holds what the round still needs.
            pause = (
                trials.pause(trials.ready[0])
                if trials.refill(1 if stored else _ASKED_AT_ONCE)
                else _IDLE_SECONDS
            )
            if pause > 0:
                time.sleep(min(pause, _IDLE_SECONDS))
                continue
            measured: list[tuple[Trial, Any]] = []
            try:
                doubtful = self._measure_for_a_moment(measured)
            finally:
                if measured:
                    trials.tell(measured, free=int(stored))
            if doubtful is not None:
                trial, outcome = doubtful
                if trials.has_value(trial, outcome, time.monotonic()):
                    trials.tell([(trial, outcome.value)], free=0)
                elif trials.ready and trials.goes_on():
                    trials.ready.extendleft(trials.ask(1))  # its retry, before the rest fail too
            show()

    def wind_up(self) -> None:
        """Nothing is left running."""

    def _measure_for_a_moment(self, measured: list[tuple[Trial, Any]]) -> tuple[Trial, Outcome] | None:
        """Quick trials are told together, or telling would be their main cost.

        Returns the last one instead of adding it to `measured`, if it failed or ended after a stop.
        """
        trials, measure, stored = self._trials, self._measure, self._stored
        ready, interrupts, clock = trials.ready, trials.interrupts, time.monotonic
        begin = trials.begin if stored else trials.begun.add
        children, until = children_ended(), clock() + (0 if stored else _MOMENT_SECONDS)
        while not interrupts.reason:
            trial = ready.popleft()
            begin(trial.id)
            interrupts.armed = True
            value = value_or_failure(measure, trial, None)
            if not interrupts.armed:  # `measure` swallowed the second Ctrl-C, so its value was cut short
                break
            interrupts.armed = False
            if (kind := type(value)) is Failure or interrupts.reason:
                return trial, Outcome(value, children_ended() != children)
            # `measure` may fill the same array or list again, so only numbers and copies can wait.
            measured.append((trial, value.copy() if kind is np.ndarray else value))
            if kind not in _CAN_WAIT or not ready or ready[0].attempt or clock() >= until:
                break
        return None


class Workers:
    """Keeps up to `size()` trials running: in threads, on an event loop, in an executor or on a cluster."""

    def __init__(
        self, trials: Dispatcher, start: Callable[[Trial], Future[Outcome]], size: Callable[[], int]
    ) -> None:
        self._trials, self._start, self._size = trials, start, size
        self._held: list[Trial] = []  # each keeps its place while it pauses, which lightens the load
        self._running: dict[Future[Outcome], Trial] = {}
        self._finished: queue.SimpleQueue[tuple[Future[Outcome], float]] = queue.SimpleQueue()

    def run(self, show: Callable[[], None]) -> None:
        trials = self._trials
        while not trials.interrupts.abandoned and ((goes_on := trials.goes_on()) or self._running):
            if goes_on:
                self._occupy()
            pause = min(map(trials.pause, self._held), default=0)
            self._take_in(pause if 0 < pause < _IDLE_SECONDS else _IDLE_SECONDS)
            show()

    def wind_up(self) -> None:
        """Take what has finished, and cancel the rest."""
        try:
            self._take_in(0)
        finally:
            for future in self._running:
                future.cancel()

    def _free(self) -> int:
        if self._trials.stopping or self._trials.suspect is not None:
            return 0
        return max(0, self._size() - len(self._running) - len(self._held))

    def _occupy(self) -> None:
        """Begin trials until the workers are busy."""
        trials = self._trials
        while trials.refill(self._free()):
            self._begin_or_hold(trials.ready.popleft())
        held, self._held = self._held, []
        for trial in held:
            self._begin_or_hold(trial)

    def _begin_or_hold(self, trial: Trial) -> None:
        trials = self._trials
        # A suspect runs alone, so that a second death is charged to the right trial.
        has_room = trials.suspect is None or (trial is trials.suspect and not self._running)
        if trials.stopping or not has_room or trials.pause(trial) > 0:
            self._held.append(trial)
            return
        trials.begin(trial.id)
        try:
            future = self._start(trial)
        except Exception as error:
            trials.executor_failed(trial, error)
        else:
            self._running[future] = trial
            future.add_done_callback(lambda done: self._finished.put((done, time.monotonic())))

    def _take_in(self, patience: float) -> None:
        """Tell what has finished, after waiting up to `patience` seconds for the first."""
        trials, finished, measured = self._trials, [], []
        with contextlib.suppress(queue.Empty):
            finished.append(self._finished.get(timeout=patience))
            while True:
                finished.append(self._finished.get_nowait())
        for trial, future, ended_at in [(self._running.pop(future), future, at) for future, at in finished]:
            if trial is trials.suspect:
                trials.suspect = None
            if (error := CancelledError() if future.cancelled() else future.exception()) is not None:
                trials.lose(trial, error)
            elif trials.has_value(trial, future.result(), ended_at):
                measured.append((trial, future.result().value))
        if measured:
            trials.tell(measured, self._free())
