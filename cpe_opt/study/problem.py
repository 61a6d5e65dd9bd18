"""What never changes in a study, as arrays in arm order."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.noise import per_arm
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.history import Earlier, History, read_history
from cpe_opt.study.pools import Pools
from cpe_opt.study.settings import Settings
from cpe_opt.study.trial import Trial, retry_slot, seed_keys
from cpe_opt.study.values import VALUE, Checker
from cpe_solvers.arrays import Mask, whole_face
from cpe_solvers.errors import Error

MOST_ARMS = 2_000_000


def check_sets(sets: Any) -> None:
    if not isinstance(sets, DecisionSet):
        raise Error(f"sets must be a decision set, such as TopK(arms, k), not a {type(sets).__name__}")
    if not 0 < len(sets.arms) <= MOST_ARMS:
        raise Error(f"a study takes 1 to {MOST_ARMS:,} arms, not {len(sets.arms):,}")


class Problem:
    """The sets, the noise, the prices, the pools and the history, checked against each other."""

    def __init__(self, sets: DecisionSet, settings: Settings, history: Any) -> None:
        self.sets = sets
        self.arms = arms = tuple(sets.arms)
        self.first_settings = settings
        self.noise = None if settings.noise is None else settings.noise.for_arms(arms)
        self.price = None if settings.price is None else per_arm(settings.price, arms, "price")
        if self.price is not None and self.price.min() < 0:
            raise Error(
                f"price must be 0 or more, not {self.price.min():g} for arm {arms[self.price.argmin()]!r}"
            )
        self.checker = Checker(arms, self.noise)
        self.pools = None if settings.items is None else Pools(settings.items, arms, settings.seed)
        self.paired = bool(settings.paired)
        if self.pools is not None:
            if settings.paired is None and self.pools.shared:
                self.paired = settings.population or ALGORITHMS[settings.algorithm].pairs_by_default(sets)
            self.pools.paired = self.paired
        if not isinstance(history, Earlier):
            history = read_history(history, arms, self.checker, self.pools, settings.seed)
        self.earlier = history
        self.history = History(history, self.pools)
        # A study that inherits another's observations must not repeat its seeds, even under the same seed.
        inherited = len(history.values) << 32 | zlib.crc32(history.values.astype(VALUE))
        self._keys = seed_keys(settings.seed, len(arms), inherited)
        self._fresh_orders: dict[int, NDArray[np.int32]] = {}

    def trial(self, trial_id: int, arm: int, position: int, n: int, attempt: int) -> Trial:
        slot = position * len(self.arms) + arm
        if self.first_settings.paired and n == 1:
            slot = position * len(self.arms)
        elif attempt:
            slot = retry_slot(slot, attempt)
        items = None if self.pools is None else self.fresh_items(self.pools, arm, position, n)
        return Trial(trial_id, self.arms[arm], n, position, slot, self._keys, items)

    def fresh_items(self, pools: Pools, arm: int, position: int, n: int) -> list[Any]:
        """A stretch of the arm's random order, without the items that history has scored."""
        if arm not in self._fresh_orders:
            self._fresh_orders[arm] = np.delete(
                pools.order(arm), self.history.positions[self.history.of(arm)]
            )
        pool = pools.items[arm]
        return [pool[index] for index in self._fresh_orders[arm][position : position + n].tolist()]

    def only_set(self) -> Mask | None:
        """The feasible set, if there is provably just one. Raises if there is none."""
        face = whole_face(len(self.arms))
        first = self.sets.search(np.zeros(len(face)), face)
        if first is None:
            raise Error("no set is feasible, so there is nothing to choose")
        farthest = self.sets.search(np.where(first.chosen, -1.0, 1.0), face)
        alone = farthest is not None and farthest.excess < 1 and (farthest.chosen == first.chosen).all()
        return first.chosen if alone else None
