"""Any of the arms."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.labels import read_arms
from cpe_opt.sets.search import constraints, counts
from cpe_solvers.arrays import IN, OPEN, Face, Mask, Vector
from cpe_solvers.family import Margins
from cpe_solvers.linear import LinearDescription


class Subset(DecisionSet):
    """Any of the arms, from none to all. With `plus`, it asks which arms clear a threshold.

    >>> import cpe_opt as cpe
    >>> rates = {"a": 0.95, "b": 0.5, "c": 0.99}
    >>> above = cpe.Subset(rates).plus(-0.8)
    >>> passes = lambda trial: trial.rng.random() < rates[trial.arm]
    >>> settings = dict(noise=cpe.Bounded(0, 1), delta=0.01, tolerance=0.01, seed=0, progress=False)
    >>> sorted(cpe.explore(above, passes, goal="max", **settings).best)
    ['a', 'c']
    """

    def __init__(self, arms: Iterable[Hashable]) -> None:
        self.arms = read_arms(arms)

    def maximize(self, weights: Vector, fixed: Face) -> Mask:
        return np.where(fixed == OPEN, weights > 0, fixed == IN)

    def margins(self, weights: Vector, fixed: Face) -> Margins:
        arms, loss = np.flatnonzero(fixed == OPEN), np.where(fixed == OPEN, np.abs(weights), np.inf)
        return Margins(self.maximize(weights, fixed), 0.0, loss, lambda: (arms, arms))

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        arms = np.flatnonzero(fixed == OPEN)
        if 2 ** len(arms) > limit:
            return None
        sets = np.tile(fixed == IN, (2 ** len(arms), 1))
        sets[:, arms] = np.arange(len(sets))[:, None] >> np.arange(len(arms)) & 1
        return sets

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        return counts.log_of([0, int((fixed == OPEN).sum())])

    def linear(self) -> LinearDescription:
        nothing = np.empty(0, np.int64)
        return constraints.binary(constraints.sums(nothing, nothing, len(self.arms), 0, []), is_hull=True)

    def _recipe(self) -> Recipe:
        return Recipe("Subset", {"arms": list(self.arms)})
