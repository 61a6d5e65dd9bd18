"""A run from its start to its result: its options, its progress line, and how it ends."""

from __future__ import annotations

import contextlib
import contextvars
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from cpe_opt.study.interrupts import Interrupts
from cpe_opt.study.results.result import Result
from cpe_opt.study.running.dispatcher import Dispatcher, Runnable, log
from cpe_opt.study.running.locks import trial_locks
from cpe_opt.study.running.remote import check_executor
from cpe_opt.study.running.workers import Inline, Workers, workers_for
from cpe_opt.study.settings import real_number, whole_number
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error
from cpe_solvers.stopping import Stopped, watched

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# Given a function that makes the study, the timeout and Ctrl-C cover its first solves too.
StudyOrMaker: TypeAlias = Runnable | Callable[[], Runnable]

_MOST_JOBS = 100_000
_LAST_SOLVE_SECONDS = 0.25
_REFRESH_SECONDS = 0.1
_LONG_SOLVE_SECONDS = 1.0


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
            check_executor(self.executor, self.measure)
        if self.n_jobs is not None:
            wanted = os.cpu_count() or 1 if self.n_jobs == -1 else self.n_jobs
            self.n_jobs = whole_number(wanted, "n_jobs", least=1, most=_MOST_JOBS)
        if self.timeout is not None:
            self.timeout = None if self.timeout == math.inf else real_number(self.timeout, "timeout", least=0)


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
    def __init__(self, options: Options, loop: AbstractEventLoop | None) -> None:
        self._options, self._loop = options, loop
        self.interrupts = Interrupts(options.timeout, _say_waiting)
        self._show: Callable[..., None] = lambda solving=False: None
        self._solves_end: float | None = None

    def to_the_end(self, given: StudyOrMaker) -> Result:
        options, self._thread = self._options, threading.get_ident()
        with self.interrupts, watched(self._watch), contextlib.ExitStack() as cleanup:
            try:
                study = given() if callable(given) else given
            except Stopped:
                if self.interrupts.reason == "interrupted":
                    raise KeyboardInterrupt from None
                raise Error("the time ran out before any feasible set was found") from None
            cleanup.callback(study.close)
            locks = cleanup.enter_context(trial_locks(study.path, study.id))
            self._show = cleanup.enter_context(display(study, options.progress))
            trials = Dispatcher(study, self.interrupts, locks, options.callback, options.shielded)
            workers = workers_for(
                trials, options.measure, options.n_jobs, options.executor, self._loop, cleanup
            )
            self._measure_all(trials, workers)
            self._solves_end = None
            return trials.result()

    def _watch(self) -> None:
        """Called during solves. After a stop, those under way get a moment more, and then the result's do."""
        if self.interrupts.armed or threading.get_ident() != self._thread:
            return  # a solve of the user's own, inside `measure`
        self._show(solving=True)
        if self.interrupts.reason:
            self._solves_end = self._solves_end or time.monotonic() + _LAST_SOLVE_SECONDS
            if time.monotonic() > self._solves_end:
                raise Stopped

    def _measure_all(self, trials: Dispatcher, workers: Inline | Workers) -> None:
        interrupts, process = self.interrupts, os.getpid()
        try:
            trials.resume()
            workers.run(self._show)
        except KeyboardInterrupt:
            interrupts.abandon()
        except Exception as error:  # of an oracle, the callback or the file: the values must survive it
            trials.abort(error)
            with contextlib.suppress(Exception, KeyboardInterrupt):
                workers.run(self._show)  # until the running trials have finished
        finally:
            interrupts.armed, interrupts.waiting = False, True
            if os.getpid() == process:  # else a child that `measure` forked is on its way out
                try:
                    workers.wind_up()
                    cause = "the time ran out" if interrupts.reason == "timeout" else "the run was stopped"
                    trials.abandon(trials.begun, cause)
                except Exception as error:
                    trials.abort(error)


def _say_waiting() -> None:
    log.warning("Stopping once the running trials have finished. Ctrl-C abandons them.")


@contextlib.contextmanager
def display(study: Runnable, wanted: bool | None) -> Iterator[Callable[..., None]]:
    """Yields a function that brings the line up to date. In the middle of a solve, give it `solving=True`."""
    if not (sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted):
        yield lambda solving=False: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # What `measure` prints must stay on standard output.
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        counts, counted_at = _describe(study), time.monotonic()
        task = progress.add_task(counts, total=None)

        def show(solving: bool = False) -> None:
            nonlocal counts, counted_at
            age = time.monotonic() - counted_at
            if solving and age > _LONG_SOLVE_SECONDS:  # the study is busy, and must not be read
                progress.update(task, description=f"{counts} · solving for {age:.0f} s")
            elif not solving and age > _REFRESH_SECONDS:
                counts, counted_at = _describe(study), time.monotonic()
                progress.update(task, description=counts)

        yield show
        progress.update(task, description=_describe(study), total=1, completed=1)


def _describe(study: Runnable) -> str:
    now, settings = study.progress, study.settings
    budget = "" if settings.budget is None else f" of {settings.budget:,}"
    parts = [f"{now.samples:,}{budget} samples", f"round {now.rounds:,}"]
    if settings.delta is not None:
        parts.append(f"{now.open_arms:,} of {len(study.sets.arms):,} arms open")
    if now.max_loss is not None and math.isfinite(now.max_loss):
        parts.append(f"loss ≤ {now.max_loss:.3g} (aim {settings.tolerance:g})")
    return " · ".join(parts)
