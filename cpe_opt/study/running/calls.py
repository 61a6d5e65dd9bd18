"""One call of the user's function, wherever it runs, and how it came out."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_LOOP_THREAD = "cpe-opt-loop"
_loop_mutex = threading.Lock()


class TrialTimeoutError(Error):
    """The measurement passed a limit on its time, which says something about its value."""


class CannotMeasureError(Error):
    """The measurement could not begin, which is no fault of the arm's."""


class WorkerDiedError(Exception):
    """The trial was on a worker that died, and the cluster goes on."""


class Failure(NamedTuple):
    """`measure` raised."""

    reason: str
    error: BaseException
    timed_out: bool

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        # By name, since subprocess and each HTTP client have a class of their own.
        timed_out = any("Timeout" in kind.__name__ for kind in type(error).__mro__)
        reason = f"{error}" if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        return cls(reason.removesuffix(": "), error, timed_out)


class Outcome(NamedTuple):
    """Anything that a future raises instead of giving this is the executor's fault, not the arm's."""

    value: Any  # or a Failure
    had_children: bool  # a child process ended meanwhile, so Ctrl-C may have cut the measurement short


def children_ended() -> object:
    """Something that changes whenever a child process has ended; or always, where that cannot be told."""
    if sys.platform == "win32":
        return object()
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN)


def is_coroutine_function(measure: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(measure) or inspect.iscoroutinefunction(type(measure).__call__)


def start_on_loop(begin: Callable[[], Awaitable[Any]], loop: AbstractEventLoop | None) -> Future[Outcome]:
    """Await on an event loop that runs in another thread; by default, on our own."""
    import asyncio

    async def call() -> Outcome:
        before = children_ended()
        try:
            value = await begin()
        except (Exception, KeyboardInterrupt, SystemExit) as error:  # the last two would end the loop
            value = Failure.of(error)
        return Outcome(value, children_ended() != before)

    caller = threading.current_thread()
    with _loop_mutex:
        loop = loop or _own_loop(os.getpid(), caller if caller.name == _LOOP_THREAD else None)
    return asyncio.run_coroutine_threadsafe(call(), loop)


def _wait_for(value: Awaitable[Any], loop: AbstractEventLoop | None) -> Any:
    """The value of what `lambda trial: coroutine(trial.arm)` returns, or a Failure."""
    running = start_on_loop(lambda: value, loop)
    try:
        return running.result().value
    finally:
        running.cancel()


@functools.cache
def _own_loop(process: int, blocked: threading.Thread | None) -> AbstractEventLoop:
    """One for all runs, since an async client stays tied to the loop on which it was first used.

    Only a run inside another's coroutine needs a second, as it blocks the first.
    """
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_LOOP_THREAD, daemon=True).start()
    return loop


def value_or_failure(measure: Callable[[Trial], Any], trial: Trial, loop: AbstractEventLoop | None) -> Any:
    try:
        value = measure(trial)
        return _wait_for(value, loop) if hasattr(value, "__await__") else value
    except Exception as error:
        return Failure.of(error)


def call(measure: Callable[[Trial], Any], trial: Trial, loop: AbstractEventLoop | None) -> Outcome:
    before = children_ended()
    value = value_or_failure(measure, trial, loop)
    return Outcome(value, children_ended() != before)
