"""What stands at each position of an arm's stream: which item, and a value from history or a fresh one."""

from __future__ import annotations

import contextlib
import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpe_opt.tables.history import Earlier
from cpe_solvers.arrays import Integers, Vector, joined_ranges
from cpe_solvers.errors import Error

LARGEST_TABLE = 200_000_000  # arms times items; each pair takes four bytes
_STRIDE = 2**40  # arm * _STRIDE + position sorts by arm, then position


def keyed(seed: int, purpose: str) -> int:
    """A seed for our own use. Users seed NumPy with the same small numbers, and must not get our streams."""
    return int.from_bytes(hashlib.sha256(f"cpe-opt {purpose} {seed}".encode()).digest()[:15])


class Pools:
    """Each arm's items."""

    def __init__(self, given: Any, arms: Sequence[Hashable]) -> None:
        self.listed: list[Any] | tuple[list[Any], ...]  # one pool, or one for each arm
        if isinstance(given, Mapping):
            if missing := [arm for arm in arms if arm not in given]:
                raise Error(f"items has no pool for arm {missing[0]!r}")
            self.listed = tuple(_pool(given[arm], f"the items of arm {arm!r}") for arm in arms)
            self.items = list(self.listed)
        else:
            self.listed = _pool(given, "items")
            self.items = [self.listed] * len(arms)
        self.sizes: Integers = np.array([len(pool) for pool in self.items], np.int64)
        if self.sizes.sum() > LARGEST_TABLE:
            raise Error(f"items: {self.sizes.sum():,} pairs of arm and item; the limit is {LARGEST_TABLE:,}")

    def overlap(self) -> tuple[bool, bool]:
        """Whether all arms have the same items, and whether any two arms have one in common."""
        if isinstance(self.listed, list):
            return True, True
        try:
            pools = [set(pool) for pool in self.listed]
        except TypeError:  # items need not be hashable
            pools = [set(map(repr, pool)) for pool in self.listed]
        distinct, sizes = len(set().union(*pools)), np.array([len(pool) for pool in pools])
        same = (sizes == distinct).all() and not np.ptp(self.sizes)
        return bool(same), bool(distinct < sizes.sum())

    def share(self) -> None:
        """Give equal pools one listing, so that an index means the same item for all arms."""
        self.items = self.items[:1] * len(self.items)


class Orders:
    """The order in which each arm visits its pool. Without a seed, that is as it is listed."""

    def __init__(self, sizes: Integers, seed: int | None, shared: bool) -> None:
        self._sizes, self._seed, self._shared = sizes, seed, shared
        self._orders: dict[int, NDArray[np.int32]] = {}

    def __getitem__(self, arm: int) -> NDArray[np.int32]:
        arm = 0 if self._shared else arm
        if arm not in self._orders:
            order = np.arange(self._sizes[arm])
            if self._seed is not None:
                # Stored studies need one order in all of NumPy's releases, which its shuffles do not give.
                stream = np.random.PCG64(np.random.SeedSequence(self._seed, spawn_key=(arm,)))
                order = np.argsort(stream.random_raw(len(order)), kind="stable")
            self._orders[arm] = order.astype(np.int32)
        return self._orders[arm]


class History:
    """Merges earlier values with *fresh* ones, which trials bring.

    Earlier values come first in an arm's stream or, with pools, wherever its order has their items.
    """

    def __init__(self, earlier: Earlier, orders: Orders | None) -> None:
        self.sizes = earlier.sizes
        self.arms = np.arange(len(self.sizes)).repeat(self.sizes)
        self._first = self.sizes.cumsum() - self.sizes
        ranks = joined_ranges(np.zeros_like(self.sizes), self.sizes)
        self.positions, self.values = ranks, earlier.values
        if orders is not None:
            positions = ranks.copy()
            for arm in np.flatnonzero(self.sizes).tolist():
                own = slice(self._first[arm], self._first[arm] + self.sizes[arm])
                places = np.empty_like(orders[arm])
                places[orders[arm]] = np.arange(len(places))
                positions[own] = places[earlier.items[own]]
            order = np.argsort(self.arms * _STRIDE + positions)
            self.positions, self.values = positions[order], earlier.values[order]
        self._places = self.arms * _STRIDE + self.positions
        self._fresh_needed = self._places - ranks

    def fresh_before(self, arms: Integers, positions: Integers) -> Integers:
        """How many fresh values each arm's stream has before a position."""
        if not len(self.values):
            return positions
        earlier: Integers = self._places.searchsorted(arms * _STRIDE + positions) - self._first[arms]
        return positions - earlier

    def position_of(self, arms: Integers | int, fresh: Integers) -> Integers:
        """Where fresh values stand in their streams; so also how far a stream runs without them."""
        earlier: Integers = (
            self._fresh_needed.searchsorted(arms * _STRIDE + fresh, "right") - self._first[arms]
        )
        return fresh + earlier

    def merge(self, arms: Integers, starts: Integers, counts: Integers, fresh: Vector) -> Vector:
        """A stretch of each arm's stream, arm after arm, given the fresh values in those stretches."""
        if not len(self.values):
            return fresh
        keys = arms * _STRIDE + starts
        first, last = self._places.searchsorted(keys), self._places.searchsorted(keys + counts)
        read = joined_ranges(first, last - first)
        places = self.positions[read] + (counts.cumsum() - counts - starts).repeat(last - first)
        merged, is_fresh = np.empty(counts.sum()), np.ones(counts.sum(), bool)
        is_fresh[places] = False
        merged[places], merged[is_fresh] = self.values[read], fresh
        return merged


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
