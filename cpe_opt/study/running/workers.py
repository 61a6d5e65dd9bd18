"""Many trials at once: in threads, on an event loop, in an executor or on a Dask cluster."""

from __future__ import annotations

import contextlib
import importlib
import os
import queue
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cpe_opt.study.running.calls import Outcome, RemoteCall, call, is_coroutine_function, start_on_loop
from cpe_opt.study.running.interface import Options
from cpe_opt.study.trial import Trial

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_COUNT_SECONDS = 1.0  # between counts of a cluster's workers


class WorkerDiedError(Exception):
    """The trial was running on a worker that died, and the cluster goes on."""


class Finished(NamedTuple):
    trial: Trial
    future: Future[Outcome]
    at: float  # by the monotonic clock


class Workers:
    """Keeps up to `size` trials running."""

    def __init__(self, start: Callable[[Trial], Future[Outcome]], size: Callable[[], int]) -> None:
        self._start, self.size = start, size
        self.running: dict[Future[Outcome], Trial] = {}
        self._finished: queue.SimpleQueue[tuple[Future[Outcome], float]] = queue.SimpleQueue()

    def submit(self, trial: Trial) -> None:
        future = self._start(trial)
        self.running[future] = trial
        future.add_done_callback(lambda done: self._finished.put((done, time.monotonic())))

    def collect(self, patience: float) -> list[Finished]:
        """The trials that have finished, after waiting up to `patience` seconds for the first."""
        finished = []
        with contextlib.suppress(queue.Empty):
            finished.append(self._finished.get(timeout=patience))
            while True:
                finished.append(self._finished.get_nowait())
        return [Finished(self.running.pop(future), future, at) for future, at in finished]

    def cancel(self) -> None:
        for future in self.running:
            future.cancel()


def workers_for(
    options: Options, loop: AbstractEventLoop | None, cleanup: contextlib.ExitStack
) -> Workers | None:
    """None if the trials are best measured one by one in the run's own thread."""
    measure, executor, n_jobs = options.measure, options.executor, options.n_jobs
    if executor is None:
        if is_coroutine_function(measure):
            return Workers(lambda trial: start_on_loop(partial(measure, trial), loop), lambda: n_jobs or 1)
        if n_jobs in (None, 1) and loop is None:
            return None
        executor = ThreadPoolExecutor(n_jobs or 1, thread_name_prefix="cpe-opt")
        cleanup.callback(executor.shutdown, wait=False)
    # `Executor` has no public way to tell its size, nor Dask's to give its client.
    if (client := getattr(executor, "_client", None)) is not None:
        cluster = _Dask(client, executor.submit, RemoteCall(measure))
        return Workers(cluster.start, lambda: n_jobs or cluster.size())
    size = n_jobs or getattr(executor, "_max_workers", os.cpu_count() or 1)
    copies = not isinstance(executor, ThreadPoolExecutor) or "Interpreter" in type(executor).__name__
    job: Callable[[Trial], Outcome] = RemoteCall(measure) if copies else partial(call, measure, loop=loop)
    return Workers(lambda trial: executor.submit(job, trial), lambda: size)


class _Dask:
    """Dask would quietly rerun a dead worker's tasks, so each notes with the scheduler that it began."""

    def __init__(self, client: Any, submit: Callable[..., Future[Outcome]], job: RemoteCall) -> None:
        self._client, self._submit, self._job = client, submit, job
        self._size, self._next_count = 1, 0.0

    def size(self) -> int:
        """Workers come and go. With none, one waiting task tells an adaptive cluster to grow."""
        if time.monotonic() > self._next_count:
            self._size = max(1, sum(self._client.nthreads().values()))
            self._next_count = time.monotonic() + _COUNT_SECONDS
        return self._size

    def start(self, trial: Trial) -> Future[Outcome]:
        name = f"cpe-opt-{uuid.uuid4().hex}"
        future = self._submit(_at_most_once, name, self._job, trial)
        forget = partial(self._client.scheduler.event_clear, name=name)
        future.add_done_callback(lambda _: self._client.loop.add_callback(forget))
        return future


def _at_most_once(name: str, job: RemoteCall, trial: Trial) -> Outcome:
    begun = importlib.import_module("distributed").Event(name)
    if begun.is_set():
        raise WorkerDiedError
    begun.set()
    return job(trial)
