"""What never changes in a study, as arrays in arm order."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.noise import per_arm
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.ledger import VALUE, Span
from cpe_opt.study.settings import Settings
from cpe_opt.study.streams import History, Orders, Pools, keyed
from cpe_opt.study.trial import Seeder, Trial
from cpe_opt.study.values import Checker
from cpe_opt.tables.history import Earlier, read_history
from cpe_solvers.arrays import Integers, Mask, Vector, whole_face
from cpe_solvers.errors import Error

MOST_ARMS = 2_000_000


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
    common_seeds: bool  # a pool that is paired by default keeps distinct seeds
    format: int = 2
    feasible: Mask | None = None  # some set, for an answer when there is no time to solve


class Problem:
    """The sets, the prices, the pools and the history, checked against each other."""

    def __init__(self, sets: DecisionSet, settings: Settings, pools: Pools | None, origin: Origin) -> None:
        self.sets, self.first_settings, self.pools, self.origin = sets, settings, pools, origin
        self.arms = arms = tuple(sets.arms)
        self.price = None if settings.price is None else per_arm(settings.price, arms, "price")
        if self.price is not None and self.price.min() < 0:
            cheapest = arms[self.price.argmin()]
            raise Error(f"price must be 0 or more, not {self.price.min():g} for arm {cheapest!r}")
        earlier, self.orders = origin.earlier, None
        if pools is not None:
            if settings.paired:
                pools.share()
            seed = settings.seed if origin.format == 1 else keyed(settings.seed, "order")
            self.orders = Orders(pools.sizes, None if earlier.is_log else seed, bool(settings.paired))
        self.history = History(earlier, self.orders)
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
        feasible = _some_set(sets)
        return cls(sets, settings, pools, Origin(earlier, _only_set(sets), common_seeds, feasible=feasible))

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
                trial.items = self.items_at(arm, trial._replicates if earlier else slice(start, end))
        return trials

    def items_at(self, arm: int, positions: Sequence[int] | Integers | slice) -> list[Any]:
        if self.pools is None or self.orders is None:
            raise ValueError("the study has no items")
        pool = self.pools.items[arm]
        return [pool[index] for index in self.orders[arm][positions].tolist()]

    def as_rewards(self, arms: Integers, counts: Integers | int, values: Vector) -> Vector:
        """Values as algorithms see them: with the known amounts, and negated if the goal is to minimise."""
        if self.sets.amounts is not None:
            values = values + self.sets.amounts[arms].repeat(counts)
        return values if self.first_settings.sign > 0 else -values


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


def _some_set(sets: DecisionSet) -> Mask:
    size = len(sets.arms)
    if (found := sets.search(np.zeros(size), whole_face(size))) is None:
        raise Error("no set is feasible, so there is nothing to choose")
    return found.chosen.copy()


def _only_set(sets: DecisionSet) -> Mask | None:
    """The feasible set, if there is provably just one."""
    listed = sets.list_sets(whole_face(len(sets.arms)), 1)
    return None if listed is None or not len(listed) else np.asarray(listed[0])
