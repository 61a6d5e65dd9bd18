"""Earlier observations, and their places in the arms' streams of values."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpe_opt.study.pools import Pools
from cpe_opt.study.ranges import joined_ranges
from cpe_opt.study.values import Checker
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error

LARGEST_COUNTED = 100_000_000
_STRIDE = 2**40  # arm * _STRIDE + position sorts by arm, then position


@dataclass(frozen=True)
class Earlier:
    """Earlier observations, arm after arm."""

    sizes: Integers
    values: Vector
    items: Integers  # each value's index in its arm's pool; empty without pools


class History:
    """Merges earlier values with *fresh* ones, which trials bring.

    Earlier values come first in an arm's stream or, with pools, wherever its random order has their items.
    """

    def __init__(self, earlier: Earlier, pools: Pools | None) -> None:
        self.sizes = earlier.sizes
        self.arms = np.arange(len(self.sizes)).repeat(self.sizes)
        self._first = self.sizes.cumsum() - self.sizes
        ranks = joined_ranges(np.zeros_like(self.sizes), self.sizes)
        positions = ranks.copy()
        if pools is not None:
            for arm in np.flatnonzero(self.sizes).tolist():
                positions[self.of(arm)] = np.argsort(pools.order(arm))[earlier.items[self.of(arm)]]
        order = np.lexsort((positions, self.arms))
        self.positions, self.values = positions[order], earlier.values[order]
        self.items = earlier.items if pools is None else earlier.items[order]
        self._places = self.arms * _STRIDE + self.positions
        self._fresh_needed = self._places - ranks

    def of(self, arm: int) -> slice:
        """Where an arm's earlier values lie in `values`, `positions` and `items`."""
        return slice(self._first[arm], self._first[arm] + self.sizes[arm])

    def fresh_before(self, arms: Integers, positions: Integers) -> Integers:
        """How many fresh values each arm's stream has before a position."""
        if not len(self.values):
            return positions
        earlier: Integers = self._places.searchsorted(arms * _STRIDE + positions) - self._first[arms]
        return positions - earlier

    def reach(self, fresh: Integers) -> Integers:
        """How far each arm's stream runs without a gap, given its first `fresh` fresh values."""
        keys = np.arange(len(fresh)) * _STRIDE + fresh
        earlier: Integers = self._fresh_needed.searchsorted(keys, side="right") - self._first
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


def read_history(
    given: Any, arms: Sequence[Hashable], checker: Checker, pools: Pools | None, seed: int
) -> Earlier:
    """Check the `history` setting. Arms and items that the study no longer has are left out."""
    sizes, values, items = np.zeros(len(arms), np.int64), [np.empty(0)], [np.empty(0, np.int64)]
    if hasattr(given, "columns"):
        by_arm = _from_table(given, named=pools is not None, seed=seed)
    elif given is None or isinstance(given, Mapping):
        by_arm = given or {}
    else:
        raise Error(f"history must map arms to values, or be a DataFrame, not a {type(given).__name__}")
    known = [(index, arm) for index, arm in enumerate(arms) if arm in by_arm] if by_arm else []
    if by_arm and not known:
        raise Error(f"history has none of the study's arms: it has {next(iter(by_arm))!r}, not {arms[0]!r}")
    if strangers := len(by_arm) - len(known):
        example = next(iter(by_arm.keys() - set(arms)))
        message = "The history of %d arm(s) that the study does not have is left out, such as %r."
        logging.getLogger("cpe_opt").warning(message, strangers, example)
    for index, arm in known:
        seen = by_arm[arm]
        try:
            if pools is not None:
                seen, places = _in_pool(seen, pools.index(index), arm)
                items.append(places)
            values.append(checker.array(index, seen))
        except Error as error:
            raise Error(f"history: {error}") from None
        sizes[index] = len(values[-1])
    return Earlier(sizes, np.concatenate(values), np.concatenate(items))


def _in_pool(seen: Any, index: Mapping[Any, int], arm: Hashable) -> tuple[list[Any], Integers]:
    if not hasattr(seen, "items"):
        raise Error(f"with items, arm {arm!r} needs a mapping from item to value")
    scores = {index[item]: value for item, value in seen.items() if item in index}
    if len(seen) and not scores:
        raise Error(f"no item of arm {arm!r} is in its pool, such as {next(iter(seen.keys()))!r}")
    return list(scores.values()), np.array(list(scores), np.int64)


def _from_table(table: Any, named: bool, seed: int) -> Mapping[Any, Any]:
    for column in ("arm", "value", "item") if named else ("arm", "value"):
        if column not in table.columns:
            raise Error(f"history needs a column called {column!r}; it has {list(table.columns)}")
    if table["arm"].isna().any():
        raise Error(f"history has no arm in row {table['arm'].isna().idxmax()!r}")
    if "early" in table.columns and not named and (early := table["early"].isin([True])).any():
        # They overtook trials that never came back, so lateness would decide which values count.
        message = "The history's %d early value(s) are left out: an earlier trial of their arm has no value."
        logging.getLogger("cpe_opt").warning(message, early.sum())
        table = table[~early]
    if "count" in table.columns:
        table = _shuffled(table, seed)
    by_arm: dict[Any, Any] = {}
    arms, values = table["arm"].tolist(), table["value"].tolist()
    if not named:
        for arm, value in zip(arms, values, strict=True):
            by_arm.setdefault(arm, []).append(value)
        return by_arm
    for arm, item, value in zip(arms, table["item"].tolist(), values, strict=True):
        first = by_arm.setdefault(arm, {}).setdefault(item, value)
        if first is not value and first != value:
            raise Error(f"history: arm {arm!r} has two values for item {item!r}: {first!r} and {value!r}")
    return by_arm


def _shuffled(table: Any, seed: int) -> Any:
    """One row per value. Counts have no order, and a sorted one would void the certificate."""
    counts = table["count"].to_numpy()
    if counts.dtype.kind not in "iuf" or not ((counts >= 0) & (counts == np.floor(counts))).all():
        raise Error("history: each count must be a whole number, 0 or more")
    if counts.sum(dtype=float) > LARGEST_COUNTED:
        raise Error(f"history: the counts add up to more than the limit of {LARGEST_COUNTED:,}")
    rows = np.arange(len(table)).repeat(counts.astype(np.int64))
    return table.iloc[np.random.default_rng(seed).permutation(rows)]
