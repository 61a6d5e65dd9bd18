"""Keeps copies of a random generator from repeating each other's noise.

A function sent to another process takes a copy of any generator that it holds, and each worker has its own
copy of those in the user's modules. A study would certify one draw as if it were many.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import pickle
import random
import sys
import sysconfig
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

_GENERATORS = np.random.BitGenerator | np.random.RandomState | np.random.SeedSequence | random.Random
_SEALED = (type(functools.cache(id)), GeneratorType)  # they hold state that no pickle shows
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_STANDARD = sysconfig.get_path("stdlib")


def reseed_copies(holder: Any, entropy: list[int] | None = None) -> None:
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


def reseed_modules(also: str | None) -> None:
    """Reseed the global generators, and those in the user's own modules and in the module called `also`."""
    modules = [module for name, module in sys.modules.copy().items() if name == also or _is_users(name)]
    reseed_copies([random.random, np.random.random, *(list(vars(module).values()) for module in modules)])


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
        elif isinstance(part, _SEALED):
            self.dump(gc.get_referents(part))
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
