"""What a run needs of a study, and what it is given by its caller."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import FailureKind
from cpe_opt.study.results.result import Result
from cpe_opt.study.settings import Settings, real_number, whole_number
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error

MOST_JOBS = 100_000


class Runnable(Protocol):
    """See `Study`."""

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
    def tell(self, id: int, value: Any) -> None: ...
    def exchange(self, pairs: list[tuple[int, Any]], n: int) -> tuple[int, list[Trial]]: ...
    def fail(self, id: int, reason: str, kind: FailureKind) -> None: ...
    def abandon(self, ids: Iterable[int], reason: str) -> None: ...
    def update(self) -> None: ...
    def result(self) -> Result: ...
    def close(self) -> None: ...


@dataclass
class Options:
    """The keywords of `explore` that are not a study's."""

    measure: Callable[[Trial], Any]
    n_jobs: int | None = None
    executor: Executor | None = None
    timeout: float | None = None
    callback: Callable[[Result], Any] | None = None
    progress: bool | None = None
    shielded: bool = False  # Ctrl-C does not reach the programs that `measure` starts

    def __post_init__(self) -> None:
        if not callable(self.measure):
            raise Error(f"measure must be a function of a trial, not {self.measure!r:.80}")
        if self.callback is not None and not callable(self.callback):
            raise Error(f"callback must be a function of a result, not {self.callback!r:.80}")
        if self.executor is not None:
            _check_executor(self.executor, self.measure)
        if self.n_jobs is not None:
            wanted = os.cpu_count() or 1 if self.n_jobs == -1 else self.n_jobs
            self.n_jobs = whole_number(wanted, "n_jobs", least=1, most=MOST_JOBS)
        if self.timeout is not None:
            self.timeout = None if self.timeout == math.inf else real_number(self.timeout, "timeout", least=0)


def _check_executor(executor: Executor, measure: Callable[[Trial], Any]) -> None:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing.reduction import ForkingPickler

    if not isinstance(executor, Executor):
        hint = "; for Dask, give client.get_executor()"
        raise Error(f"executor must be a concurrent.futures.Executor, not {type(executor)}{hint}")
    if type(executor) is ProcessPoolExecutor:
        try:
            ForkingPickler.dumps(measure)
        except Exception as error:
            advice = "define it at the top level of a module, or use n_jobs alone for threads"
            raise Error(f"a process pool cannot pickle measure ({error}); {advice}") from error
