"""Measuring trials in an executor."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import queue
import traceback
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from cpe_opt.study.interrupts import Interrupts
from cpe_opt.study.running.generators import find_generators, reseed, reseed_globals
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error

_THIS_IMPORT = uuid.uuid4().hex


@dataclass(frozen=True)
class Failure:
    """`measure` raised. Anything that a future raises instead is the executor's fault, not the arm's."""

    reason: str
    error: BaseException

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        return cls(f"{type(error).__name__}: {error}".removesuffix(": "), error)


@dataclass(frozen=True)
class _Job:
    """What a worker calls."""

    measure: Callable[[Trial], Any]
    holds_generators: bool
    home: tuple[str, int] = field(default_factory=lambda: (_THIS_IMPORT, os.getpid()))
    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # or Dask would reuse an earlier run's values

    def __call__(self, trial: Trial) -> Any:
        away = self.home != (_THIS_IMPORT, os.getpid())
        if away:
            reseed_globals(os.getpid())
        # A worker may also make generators of its own, so look now and then: at calls 1, 2, 4 and so on.
        if self.holds_generators or (away and next(_calls(self.run)).bit_count() == 1):
            reseed(find_generators(self.measure), trial.seed)
        try:
            return self.measure(trial)
        except Exception as error:
            failure = Failure.of(error)
            # Not every exception survives pickling, and no traceback does.
            return Failure(failure.reason, RuntimeError(traceback.format_exc())) if away else failure


@functools.lru_cache(maxsize=64)
def _calls(run: str) -> Iterator[int]:
    return itertools.count(1)


class Workers:
    """Keeps up to `size` trials running."""

    def __init__(
        self,
        measure: Callable[[Trial], Any],
        size: int | None,
        executor: Executor | None,
        interrupts: Interrupts,
    ) -> None:
        self._interrupts = interrupts
        self.size = size or _capacity(executor)
        self.running: dict[Future[Any], Trial] = {}
        self._owned = executor is None
        self._executor = executor or ThreadPoolExecutor(self.size, thread_name_prefix="cpe-opt")
        copies = type(self._executor) is not ThreadPoolExecutor
        self._job = _Job(measure, holds_generators=copies and bool(find_generators(measure)))
        self._finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def submit(self, trial: Trial) -> None:
        future = self._executor.submit(self._job, trial)
        self.running[future] = trial
        future.add_done_callback(self._on_done)

    def collect(self, patience: float) -> list[tuple[Trial, Future[Any]]]:
        """The trials that have finished, after waiting up to `patience` seconds for the first."""
        finished, before = [], self._interrupted()
        with contextlib.suppress(queue.Empty):
            finished.append(self._finished.get(timeout=patience))
            while True:
                finished.append(self._finished.get_nowait())
        if self._interrupted() and not before:  # Python may hear of a signal only once the wait is over
            return []
        return [(self.running.pop(future), future) for future in finished]

    def close(self) -> None:
        for future in self.running:
            future.cancel()
        if self._owned:
            self._executor.shutdown(wait=not self.running)

    def _on_done(self, future: Future[Any]) -> None:
        # Ctrl-C also reaches the programs that `measure` started, and one that it cut short looks fast.
        if not self._interrupted():
            self._finished.put(future)

    def _interrupted(self) -> bool:
        return self._interrupts.reason == "interrupted"


def check_sendable(measure: Callable[[Trial], Any], executor: Executor) -> None:
    """Raise if a standard process pool could not send `measure` to its workers."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing.reduction import ForkingPickler

    if type(executor) is ProcessPoolExecutor:
        try:
            ForkingPickler.dumps(measure)
        except Exception as error:
            advice = "define it at the top level of a module, or use n_jobs alone for threads"
            raise Error(f"a process pool cannot pickle measure ({error}); {advice}") from error


def _capacity(executor: Any) -> int:
    """`Executor` has no public way to tell its size; these serve the standard pools and Dask's."""
    if hasattr(executor, "_client"):
        return max(1, sum(executor._client.nthreads().values()))
    return int(getattr(executor, "_max_workers", os.cpu_count() or 1))
