"""Keeps copies of a random generator from repeating each other's noise.

A function sent to another process takes a copy of any generator that it holds. Every trial, or every worker,
would then draw the same numbers, and a study would certify that one draw as if it were many.
"""

from __future__ import annotations

import functools
import gc
import os
import random
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

Generator: TypeAlias = np.random.BitGenerator | np.random.RandomState | np.random.SeedSequence | random.Random
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_LEAVES = frozenset({str, bytes, int, float, bool, type(None), CodeType})


def find_generators(function: Any) -> list[Generator]:
    """Those that `function` can reach through its data, and through the globals of code outside libraries."""
    found: list[Generator] = []
    stack, seen = [function], {id(function): function}
    while stack:
        holder = stack.pop()
        if isinstance(holder, Generator):
            found.append(holder)
        for part in _parts(holder, is_root=holder is function):
            if type(part) not in _LEAVES and id(part) not in seen:
                seen[id(part)] = part
                stack.append(part)
    return found


def reseed(generators: list[Generator], seed: int) -> None:
    """Give each generator a stream of its own, which is not that of `trial.rng` either."""
    for generator, sequence in zip(
        generators, np.random.SeedSequence(seed).spawn(len(generators)), strict=True
    ):
        if isinstance(generator, random.Random):
            generator.seed(sequence.generate_state(4).tobytes())
        elif isinstance(generator, np.random.SeedSequence):  # or each copy would spawn the same children
            np.random.SeedSequence.__init__(generator, sequence.entropy, spawn_key=sequence.spawn_key)
        elif isinstance(generator, np.random.RandomState):
            name = generator.get_state(legacy=False)["bit_generator"]
            generator.set_state(getattr(np.random, name)(sequence).state)
        else:
            generator.state = type(generator)(sequence).state


@functools.cache
def reseed_globals(process: int) -> None:
    """Once in each worker process, since a fork or a seed set on import gives them all the same state."""
    np.random.seed()  # noqa: NPY002
    random.seed(os.urandom(16))


def _parts(holder: Any, is_root: bool) -> Iterator[Any]:
    if isinstance(holder, FunctionType):
        yield from (holder.__closure__, holder.__defaults__, holder.__kwdefaults__, vars(holder))
        if is_root or not _in_library(holder.__module__):
            yield from _named(holder.__globals__, list(dict.fromkeys(_names(holder.__code__))))
    elif isinstance(holder, np.random.BitGenerator):
        yield holder.seed_seq
    elif isinstance(holder, Generator):
        return
    elif isinstance(holder, np.ndarray):
        if holder.dtype == object:
            yield from holder.flat
    elif isinstance(holder, type):
        if not _in_library(holder.__module__):
            yield from (*vars(holder).values(), *holder.__bases__)
    elif isinstance(holder, ModuleType):
        if not _in_library(holder.__name__):
            yield from (value for name, value in list(vars(holder).items()) if not name.startswith("__"))
    else:
        yield from gc.get_referents(holder)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _named(namespace: dict[str, Any], names: list[str]) -> Iterator[Any]:
    """What code that uses these names can get from a namespace, directly or from a module in it."""
    for value in (namespace[name] for name in names if name in namespace):
        yield value
        if isinstance(value, ModuleType):
            yield from (
                part for name in names if isinstance(part := vars(value).get(name), np.random.Generator)
            )


def _in_library(module: str | None) -> bool:
    if str(module).partition(".")[0] in sys.stdlib_module_names - {"__main__"}:
        return True
    file = getattr(sys.modules.get(str(module)), "__file__", None)
    return module != "__main__" and str(file).startswith(_LIBRARIES)
