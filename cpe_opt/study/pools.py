"""Finite pools of items, and the random order in which each arm visits its pool."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpe_solvers.arrays import Integers
from cpe_solvers.errors import Error

LARGEST_TABLE = 200_000_000  # arms times items; each pair takes four bytes


class Pools:
    """Each arm's items."""

    def __init__(self, given: Any, arms: Sequence[Hashable], seed: int) -> None:
        self.shared = not isinstance(given, Mapping)
        if self.shared:
            self.items = [_pool(given, "items")] * len(arms)
        else:
            if missing := [arm for arm in arms if arm not in given]:
                raise Error(f"items has no pool for arm {missing[0]!r}")
            self.items = [_pool(given[arm], f"the items of arm {arm!r}") for arm in arms]
        self.sizes: Integers = np.array([len(pool) for pool in self.items], np.int64)
        if self.sizes.sum() > LARGEST_TABLE:
            raise Error(f"items: {self.sizes.sum():,} pairs of arm and item; the limit is {LARGEST_TABLE:,}")
        self._seed, self.paired = seed, False
        self._indexes: dict[int, dict[Any, int]] = {}

    def order(self, arm: int) -> NDArray[np.int32]:
        """The indices of an arm's items in the order of its visits."""
        # Stored studies need the same order in every NumPy release: raw streams are stable, shuffles not.
        stream = np.random.PCG64(
            np.random.SeedSequence(self._seed, spawn_key=(2**31 - 5 if self.paired else arm,))
        )
        return np.argsort(stream.random_raw(len(self.items[arm])), kind="stable").astype(np.int32)

    def index(self, arm: int) -> Mapping[Any, int]:
        """Where each item stands in the arm's pool."""
        key = 0 if self.shared else arm
        if key not in self._indexes:
            try:
                self._indexes[key] = {item: i for i, item in enumerate(self.items[arm])}
            except TypeError:
                raise Error("history can only name items that are hashable, such as ids") from None
        return self._indexes[key]


def _pool(given: Any, name: str) -> list[Any]:
    if isinstance(given, str | bytes | Set) or hasattr(given, "columns") or not isinstance(given, Iterable):
        raise Error(f"{name} must be a sequence, such as a list of ids, not a {type(given).__name__}")
    if isinstance(given, range) and len(given) > LARGEST_TABLE:
        raise Error(f"{name} has {len(given):,} items; the limit is {LARGEST_TABLE:,}")
    pool = given.tolist() if isinstance(given, np.ndarray) and given.ndim == 1 else list(given)
    if not pool:
        raise Error(f"{name} must not be empty")
    with contextlib.suppress(TypeError):  # items need not be hashable
        item, times = Counter(pool).most_common(1)[0]
        if times > 1:
            raise Error(f"{name} lists {item!r:.80} {times} times; use ids if they are different items")
    return pool
