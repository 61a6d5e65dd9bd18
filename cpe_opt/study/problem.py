"""What never changes in a study: its arms, prices, items and history, and so what each trial is for."""

from __future__ import annotations

import hashlib
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.noise import per_arm
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import Recording
from cpe_opt.study.ledger import VALUE, Span
from cpe_opt.study.settings import Settings
from cpe_opt.study.trial import Seeder, Trial
from cpe_opt.study.values import Checker
from cpe_opt.tables.history import Earlier, read_history
from cpe_solvers.arrays import Integers, Mask, Vector, joined_ranges, whole_face
from cpe_solvers.errors import Error

MOST_ARMS = 2_000_000
LARGEST_TABLE = 200_000_000  # arms times items; each pair takes four bytes
STRIDE = 2**40  # arm * STRIDE + position sorts by arm, then position


def keyed(seed: int, purpose: str) -> int:
    """A seed for our own use. Users seed NumPy with the same small numbers, and must not get our streams."""
    return int.from_bytes(hashlib.sha256(f"cpe-opt {purpose} {seed}".encode()).digest()[:15])


def check_sets(sets: Any) -> None:
    if not isinstance(sets, DecisionSet):
        raise Error(f"sets must be a decision set, such as TopK(arms, k), not a {type(sets).__name__}")
    if not 0 < len(sets.arms) <= MOST_ARMS:
        raise Error(f"a study takes 1 to {MOST_ARMS:,} arms, not {len(sets.arms):,}")


@dataclass(frozen=True)
class Origin:
    """What was worked out once, when the study began."""

    earlier: Earlier
    only: Mask | None  # the feasible set, if there is just one
    feasible: Mask | None  # some set, for an answer when there is no time to solve; format 1 has none
    common_seeds: bool  # a pool that is paired by default keeps distinct seeds
    format: int = 2
    recording: Recording | None = None  # of a replay in format 1, where that was no fact


class Problem:
    """The sets, the prices, the pools and the history, checked against each other."""

    def __init__(self, sets: DecisionSet, settings: Settings, pools: Pools | None, origin: Origin) -> None:
        self.sets, self.first_settings, self.pools, self.origin = sets, settings, pools, origin
        self.arms = arms = tuple(sets.arms)
        self.price = None if settings.price is None else per_arm(settings.price, arms, "price")
        if self.price is not None and self.price.min() < 0:
            cheapest = arms[self.price.argmin()]
            raise Error(f"price must be 0 or more, not {self.price.min():g} for arm {cheapest!r}")
        earlier = origin.earlier
        if pools is not None:
            if settings.paired:
                pools.share()
            if not earlier.is_log:
                pools.seed = settings.seed if origin.format == 1 else keyed(settings.seed, "order")
        self.history = History(earlier, pools)
        self.missing = int(np.isnan(earlier.values).sum())
        # The most fresh values that each arm can give.
        self.stock: Integers | None = None if pools is None else pools.sizes - earlier.sizes
        self._earlier_sizes: list[int] = earlier.sizes.tolist()
        # A study that inherits another's observations must not repeat its seeds, even under the same seed.
        salt = len(earlier.values) << 32 | zlib.crc32(earlier.values.astype(VALUE).data)
        self._seeder = Seeder.of(settings.seed, len(arms), salt, origin.common_seeds)

    @classmethod
    def new(cls, sets: DecisionSet, settings: Settings, history: Any) -> Problem:
        arms, asked = tuple(sets.arms), settings.paired
        pools = None if settings.items is None else Pools(settings.items, arms)
        if pools is not None:
            settings = replace(settings, paired=_pairs_pools(sets, settings, pools))
            if settings.paired:
                pools.share()
        earlier = read_earlier(history, arms, settings, pools)
        settings = replace(settings, paired=bool(settings.paired or earlier.paired))
        common_seeds = bool(settings.paired if pools is None else asked)
        face = whole_face(len(arms))
        if (found := sets.search(np.zeros(len(arms)), face)) is None:
            raise Error("no set is feasible, so there is nothing to choose")
        feasible, listed = found.chosen.copy(), sets.list_sets(face, 1)
        only = None if listed is None or not len(listed) else np.asarray(listed[0])
        return cls(sets, settings, pools, Origin(earlier, only, feasible, common_seeds))

    def trials(self, spans: Iterable[tuple[int, Span]], attempts: Mapping[int, int]) -> list[Trial]:
        """What users see of these ids and spans."""
        arms, seeder = self.arms, self._seeder
        trials = [Trial(id, arms[arm], n, position, arm, seeder) for id, (arm, position, n) in spans]
        for trial in trials if attempts or seeder.common or self.pools is not None else ():
            arm, start, end = trial._arm_index, trial.position, trial.position + trial.n
            trial.attempt, earlier = attempts.get(trial.id, 0), self._earlier_sizes[arm]
            trial._replicates = range(earlier + start, earlier + end)
            if self.pools is not None:
                if earlier:
                    trial._replicates = self.history.position_of(arm, np.arange(start, end)).tolist()
                trial.items = self.pools.at(arm, trial._replicates if earlier else slice(start, end))
        return trials

    def as_rewards(self, arms: Integers, counts: Integers | int, values: Vector) -> Vector:
        """Values as algorithms see them: with the known amounts, and negated if the goal is to minimise."""
        if self.sets.amounts is not None:
            values = values + self.sets.amounts[arms].repeat(counts)
        return values if self.first_settings.sign > 0 else -values


class Pools:
    """Each arm's items, and the order in which it visits them."""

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
        self.seed: int | None = None  # without one, the order is as listed
        self._shared = False
        self._orders: dict[int, NDArray[np.int32]] = {}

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
        """Give equal pools one listing and one order, so that a position means the same item for all arms."""
        self.items, self._shared = self.items[:1] * len(self.items), True

    def at(self, arm: int, positions: Sequence[int] | Integers | slice) -> list[Any]:
        pool = self.items[arm]
        return [pool[index] for index in self.order(arm)[positions].tolist()]

    def order(self, arm: int) -> NDArray[np.int32]:
        arm = 0 if self._shared else arm
        if arm not in self._orders:
            order = np.arange(self.sizes[arm])
            if self.seed is not None:
                # Stored studies need one order in all of NumPy's releases, which its shuffles do not give.
                stream = np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=(arm,)))
                order = np.argsort(stream.random_raw(len(order)), kind="stable")
            self._orders[arm] = order.astype(np.int32)
        return self._orders[arm]


class History:
    """Merges earlier values with *fresh* ones, which trials bring.

    Earlier values come first in an arm's stream or, with pools, wherever its order has their items.
    """

    def __init__(self, earlier: Earlier, pools: Pools | None) -> None:
        self.sizes = earlier.sizes
        self.arms = np.arange(len(self.sizes)).repeat(self.sizes)
        self._first = self.sizes.cumsum() - self.sizes
        ranks = joined_ranges(np.zeros_like(self.sizes), self.sizes)
        self.positions, self.values = ranks, earlier.values
        if pools is not None:
            positions = ranks.copy()
            for arm in np.flatnonzero(self.sizes).tolist():
                own = slice(self._first[arm], self._first[arm] + self.sizes[arm])
                places = np.empty_like(pools.order(arm))
                places[pools.order(arm)] = np.arange(len(places))
                positions[own] = places[earlier.items[own]]
            order = np.argsort(self.arms * STRIDE + positions)
            self.positions, self.values = positions[order], earlier.values[order]
        self._places = self.arms * STRIDE + self.positions
        self._fresh_needed = self._places - ranks

    def fresh_before(self, arms: Integers, positions: Integers) -> Integers:
        """How many fresh values each arm's stream has before a position."""
        if not len(self.values):
            return positions
        earlier: Integers = self._places.searchsorted(arms * STRIDE + positions) - self._first[arms]
        return positions - earlier

    def position_of(self, arms: Integers | int, fresh: Integers) -> Integers:
        """Where fresh values stand in their streams; so also how far a stream runs without them."""
        earlier: Integers = (
            self._fresh_needed.searchsorted(arms * STRIDE + fresh, "right") - self._first[arms]
        )
        return fresh + earlier

    def merge(self, arms: Integers, starts: Integers, counts: Integers, fresh: Vector) -> Vector:
        """A stretch of each arm's stream, arm after arm, given the fresh values in those stretches."""
        if not len(self.values):
            return fresh
        keys = arms * STRIDE + starts
        first, last = self._places.searchsorted(keys), self._places.searchsorted(keys + counts)
        read = joined_ranges(first, last - first)
        places = self.positions[read] + (counts.cumsum() - counts - starts).repeat(last - first)
        merged, is_fresh = np.empty(counts.sum()), np.ones(counts.sum(), bool)
        is_fresh[places] = False
        merged[places], merged[is_fresh] = self.values[read], fresh
        return merged


def read_earlier(history: Any, arms: tuple[Any, ...], settings: Settings, pools: Pools | None) -> Earlier:
    check, seed = Checker(arms, settings.noise).array, keyed(settings.seed, "history")
    items = None if pools is None else pools.items
    return read_history(history, arms, pools=items, paired=settings.paired, seed=seed, check=check)


def _pairs_pools(sets: DecisionSet, settings: Settings, pools: Pools) -> bool:
    """Whether all arms visit their items in one order."""
    same, overlapping = pools.overlap()
    # Items that stand for a population are random, so the values of two arms on one of them are dependent.
    needed = settings.population and overlapping and settings.delta is not None
    if settings.paired is False:
        if needed:
            raise Error(
                "arms that share items from a population depend on each other, so a certificate needs them "
                "paired: leave paired out, or give each arm items of its own"
            )
        return False
    if same:
        return settings.paired or needed or ALGORITHMS[settings.algorithm].pairs_by_default(sets)
    if settings.paired:
        raise Error("paired needs the same items for all arms, but their pools differ")
    if overlapping:
        raise Error(
            "the arms' pools overlap but differ, which is ambiguous. To compare all arms on the same items, "
            "give one list of items. To judge each arm by its own pool, give paired=False (--unpaired)"
        )
    return False


def _pool(given: Any, name: str) -> list[Any]:
    if isinstance(given, str | bytes | Set) or hasattr(given, "columns") or not isinstance(given, Iterable):
        raise Error(f"{name} must be a sequence, such as a list of ids, not a {type(given).__name__}")
    if isinstance(given, range) and len(given) > LARGEST_TABLE:
        raise Error(f"{name} has {len(given):,} items; the limit is {LARGEST_TABLE:,}")
    pool = given.tolist() if isinstance(given, np.ndarray) and given.ndim == 1 else list(given)
    if not pool:
        raise Error(f"{name} must not be empty")
    with suppress(TypeError):  # items need not be hashable
        item, times = Counter(pool).most_common(1)[0]
        if times > 1:
            raise Error(f"{name} lists {item!r:.80} {times} times; use ids if they are different items")
    return pool
