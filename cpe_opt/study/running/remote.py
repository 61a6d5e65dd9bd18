"""Measuring in other processes, where nothing may repeat: neither a generator's noise, nor a trial."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import io
import itertools
import os
import pickle
import random
import sys
import sysconfig
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from cpe_opt.study.interrupts import Interrupts
from cpe_opt.study.running.calls import Failure, Outcome, WorkerDiedError, call
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error

_THIS_IMPORT = uuid.uuid4().hex
_COUNT_SECONDS = 1.0  # between counts of a cluster's workers
_GENERATORS = np.random.BitGenerator | np.random.RandomState | np.random.SeedSequence | random.Random
_CACHED_FUNCTION = type(functools.cache(id))
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_STANDARD = sysconfig.get_path("stdlib")


def check_executor(executor: Executor, measure: Callable[[Trial], Any]) -> None:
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


@dataclass(frozen=True)
class RemoteCall:
    """What is sent to an executor that may copy it to other processes."""

    measure: Callable[[Trial], Any]
    home: tuple[str, int] = field(default_factory=lambda: (_THIS_IMPORT, os.getpid()))
    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # or Dask would reuse an earlier run's values

    def __call__(self, trial: Trial) -> Outcome:
        away = self.home != (_THIS_IMPORT, os.getpid())
        # A worker may make generators as it goes, so look now and then: at calls 1, 2, 4 and so on.
        if away and next(_calls(self.run)).bit_count() == 1:
            _reseed_modules(also=getattr(self.measure, "__module__", None))
        _reseed(self.measure, [trial.seed, trial.id])
        with Interrupts():  # Ctrl-C reaches a pool's workers too, and their trials may finish
            value, had_children = call(self.measure, trial, None)
        if away and isinstance(value, Failure):  # not every exception survives pickling, and no traceback
            value = value._replace(error=RuntimeError("".join(traceback.format_exception(value.error))))
        return Outcome(value, had_children)


@functools.lru_cache(maxsize=64)
def _calls(run: str) -> Iterator[int]:
    return itertools.count(1)


class Dask:
    """Dask would quietly rerun a dead worker's tasks, so each notes with the scheduler that it began."""

    def __init__(self, executor: Any, measure: Callable[[Trial], Any]) -> None:
        # Dask's executor has no public way to give its client, or the keywords that it submits with.
        self._client, self._keywords, self._job = executor._client, executor._kwargs, RemoteCall(measure)
        self._size, self._next_count = 1, 0.0

    def size(self) -> int:
        """Workers come and go. With none, one waiting task tells an adaptive cluster to grow."""
        if time.monotonic() > self._next_count:
            self._size = max(1, sum(self._client.nthreads().values()))
            self._next_count = time.monotonic() + _COUNT_SECONDS
        return self._size

    def start(self, trial: Trial) -> Future[Outcome]:
        """Not by the executor, whose future never ends if a task fails after its first result was lost."""
        import asyncio

        name = f"cpe-opt-{uuid.uuid4().hex}"
        task = self._client.submit(_at_most_once, name, self._job, trial, **self._keywords)
        return asyncio.run_coroutine_threadsafe(self._outcome(task, name), self._client.loop.asyncio_loop)

    async def _outcome(self, task: Any, name: str) -> Outcome:
        try:
            return Outcome(*await task)
        except (KeyboardInterrupt, SystemExit) as error:  # they would end the client's loop
            return Outcome(Failure.of(error), had_children=False)
        finally:
            task.release()
            self._client.loop.add_callback(self._client.scheduler.event_clear, name=name)


def _at_most_once(name: str, job: RemoteCall, trial: Trial) -> Outcome:
    begun = importlib.import_module("distributed").Event(name)
    if begun.is_set():
        raise WorkerDiedError
    begun.set()
    return job(trial)


# A function that is sent to another process takes a copy of any generator that it holds, and each worker has
# its own copy of those in the user's modules. A study would certify one draw as if it were many.


def _reseed(holder: Any, entropy: list[int] | None = None) -> None:
    """Give a stream of its own to each generator that a pickle of `holder` would contain."""
    found = _Finder().search(holder)
    for generator, seeds in zip(found, np.random.SeedSequence(entropy).spawn(len(found)), strict=True):
        if isinstance(generator, random.Random):
            generator.seed(seeds.generate_state(4).tobytes())
        elif isinstance(generator, np.random.SeedSequence):  # or each copy would spawn the same children
            np.random.SeedSequence.__init__(generator, seeds.entropy, spawn_key=seeds.spawn_key)
        elif isinstance(generator, np.random.RandomState):
            name = generator.get_state(legacy=False)["bit_generator"]
            generator.set_state(getattr(np.random, name)(seeds).state)
        else:
            generator.state = type(generator)(seeds).state


def _reseed_modules(also: str | None) -> None:
    """Reseed the global generators, and those in the user's own modules and in the module called `also`."""
    modules = [module for name, module in sys.modules.copy().items() if name == also or _is_users(name)]
    _reseed([random.random, np.random.random, *(list(vars(module).values()) for module in modules)])


class _Finder(pickle.Pickler):
    """Pickle walks the containers and sees each object once. Nothing that it writes is used."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO(), protocol=5, buffer_callback=lambda buffer: None)
        self._found: list[Any] = []
        self._unopened: list[Any] = []

    def search(self, holder: Any) -> list[Any]:
        self.dump(holder)
        while self._unopened:
            with contextlib.suppress(Exception):  # such as a lock, which cannot be pickled
                self._open(self._unopened.pop())
        return self._found

    def reducer_override(self, part: Any) -> Any:
        if part is tuple:
            return NotImplemented
        self._unopened.append(part)
        return tuple, ()

    def _open(self, part: Any) -> None:
        if isinstance(part, _GENERATORS):
            self._found.append(part)
        if isinstance(part, FunctionType):
            sent_along = "__spec__" not in part.__globals__  # as Dask sends a script's functions
            self.dump([part.__defaults__, part.__kwdefaults__, vars(part), sent_along and part.__globals__])
            self.dump([cell.cell_contents for cell in part.__closure__ or ()])
        elif isinstance(part, type):
            self.dump(_is_users(part.__module__) and [part.__bases__, dict(vars(part))])
        elif isinstance(part, _CACHED_FUNCTION | GeneratorType):
            self.dump(gc.get_referents(part))  # no other call shows what a cache or a paused loop holds
        elif not isinstance(part, ModuleType):
            self.dump([type(part), attributes := getattr(part, "__dict__", None)])
            if not (attributes and _file_of(type(part).__module__).startswith(_INSTALLED)):
                recipe = part.__reduce_ex__(5)  # a library's own could copy a whole model
                self.dump([recipe[:3], *(list(items or ()) for items in recipe[3:5])])


def _is_users(module: str) -> bool:
    file = _file_of(module)
    return module == "__main__" or (bool(file) and not file.startswith((*_INSTALLED, _STANDARD)))


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
