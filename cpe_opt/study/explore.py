"""From a decision set and a function that measures an arm to a result."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.result import Result
from cpe_opt.study.running.runner import Options, run
from cpe_opt.study.study import Study
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error


def explore(
    sets: DecisionSet,
    measure: Callable[[Trial], Any],
    *,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    timeout: float | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Result:
    """Find the best set by calling `measure(trial)`, which returns the trial's value or its `n` values.

    Ctrl-C, the timeout and an exception in `measure` all return a result, and `result.study.run(measure)`
    goes on from there. Any other fault, such as a bad value, raises a `RunError`, which has the result.

    Args:
        n_jobs: how many trials run at once: in threads, or in `executor`. -1 is one per core.
        executor: any `concurrent.futures.Executor`, such as a process pool or Dask's.
        timeout: the most seconds for the whole run.
        callback: gets the result after each round, and stops the run by returning True.
        progress: whether to show progress on standard error; by default, if that is a terminal.
        settings: the keywords of `Study`.
    """
    if unknown := settings.keys() - inspect.signature(Study).parameters.keys():
        raise Error(f"there is no setting called {min(unknown)!r}")
    options = Options(measure, n_jobs, executor, timeout, callback, progress)  # checked before a file is made
    result = run(Study(sets, **settings), options)
    if result.stop_reason in ("failure", "halted"):  # a caller that reads only `best` must still notice
        logging.getLogger("cpe_opt").warning(
            "The study stopped early. %s", result.message, exc_info=result.error
        )
    return result
