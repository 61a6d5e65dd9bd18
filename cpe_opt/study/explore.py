"""From a decision set and a function that measures an arm to a result."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from cpe_opt.noise import Noise, PerArm
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.results.result import Result
from cpe_opt.study.running.runner import Options, run, run_async
from cpe_opt.study.study import Study
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error
from cpe_solvers.solver import Solver

if TYPE_CHECKING:
    from cpe_opt.study.study import TableLike


class StudyKeywords(TypedDict, total=False):
    """The keywords of `Study`, which describes them."""

    goal: str | None
    noise: Noise | None
    delta: float | None
    tolerance: float | None
    budget: float | None
    max_cost: float | None
    price: PerArm | None
    algorithm: str | None
    solver: str | Solver | None
    items: Sequence[Any] | Mapping[Any, Sequence[Any]] | TableLike | None
    history: Mapping[Any, Any] | TableLike | None
    paired: bool | None
    population: bool | None
    batched: bool | int | None
    min_round: int | None
    rounds: int | None
    on_failure: str | float | None
    seed: int | None
    storage: str | os.PathLike[str] | None
    record: bool
    arm_columns: Mapping[str, Sequence[str]] | None


def explore(
    sets: DecisionSet,
    measure: Callable[[Trial], Any],
    *,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    timeout: float | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool | None = None,
    **settings: Unpack[StudyKeywords],
) -> Result:
    """Find the best set by calling `measure(trial)`, which returns the trial's value or its `n` values.

    >>> import cpe_opt as cpe
    >>> rates = {"a": 0.9, "b": 0.7, "c": 0.2}
    >>> result = cpe.explore(
    ...     cpe.TopK(list(rates), 2),
    ...     lambda trial: trial.rng.random() < rates[trial.arm],
    ...     goal="max", noise=cpe.Bounded(0, 1), delta=0.05, tolerance=0.02, seed=0,
    ... )
    >>> result.best, result.certified
    (('a', 'b'), True)

    Ctrl-C, the timeout and an exception in `measure` all return a result, and `result.study.run(measure)`
    goes on from there. Any other fault, such as a bad value, raises a `RunError`, which has the result.

    Args:
        measure: a function or a coroutine function.
        n_jobs: how many trials run at once: as coroutines, in threads, or in `executor`. -1 is one per core.
        executor: any `concurrent.futures.Executor`, such as a process pool or Dask's.
        timeout: seconds after which no trial begins. Those running get as long again, and at least 10 s.
        callback: gets the result after each round, and stops the run by returning True.
        progress: whether to show progress on standard error; by default, if that is a terminal.
        settings: the keywords of `Study`, such as `goal`, `noise`, `delta`, `tolerance` and `budget`.
    """
    options = Options(measure, n_jobs, executor, timeout, callback, progress)  # checked before a file is made
    return _noticed(run(_study_maker(sets, settings), options))


async def explore_async(
    sets: DecisionSet,
    measure: Callable[[Trial], Any],
    *,
    n_jobs: int | None = None,
    timeout: float | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool | None = None,
    **settings: Unpack[StudyKeywords],
) -> Result:
    """`explore`, with `n_jobs` calls of `measure` in flight on the running event loop.

    >>> import asyncio
    >>> import cpe_opt as cpe
    >>> async def measure(trial):
    ...     await asyncio.sleep(0)
    ...     return trial.rng.normal(trial.arm)
    >>> asyncio.run(cpe.explore_async(cpe.TopK([0, 5], 1), measure, goal="max", budget=40, n_jobs=20)).best
    (5,)

    If it is cancelled, running trials get 10 s to finish, and the `CancelledError` has the `result`.
    """
    options = Options(measure, n_jobs, None, timeout, callback, progress)
    return _noticed(await run_async(_study_maker(sets, settings), options))


def _study_maker(sets: DecisionSet, settings: StudyKeywords) -> Callable[[], Study]:
    if unknown := settings.keys() - StudyKeywords.__optional_keys__:
        raise Error(f"there is no setting called {min(unknown)!r}")
    return partial(Study, sets, **settings)


def _noticed(result: Result) -> Result:
    """A caller that reads only `best` must still notice that the study stopped early."""
    if result.stop_reason in ("failure", "halted"):
        logging.getLogger("cpe_opt").warning(
            "The study stopped early. %s", result.message, exc_info=result.error
        )
    return result
