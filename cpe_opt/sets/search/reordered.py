"""A family seen with its arms in another order."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import Face, Integers, Mask, Vector
from cpe_solvers.family import Margins
from cpe_solvers.linear import LinearDescription


class Reordered(DecisionSet):
    """`inner`, whose arms are the numbers from 0 in some order, with those arms in ascending order."""

    def __init__(self, inner: DecisionSet) -> None:
        self.arms, self.is_matroid, self._inner = range(len(inner.arms)), inner.is_matroid, inner
        self._arm_at = np.array(inner.arms, np.int64)
        self._place = np.argsort(self._arm_at)

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        chosen = self._inner.maximize(weights[self._arm_at], fixed[self._arm_at])
        return None if chosen is None else chosen[self._place]

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        inner = self._inner.margins(weights[self._arm_at], fixed[self._arm_at])
        if inner is None:
            return None

        def differences() -> tuple[Integers, Integers]:
            owners, others = inner.differences()
            return self._arm_at[owners], self._arm_at[others]

        return Margins(inner.chosen[self._place], inner.excess, inner.loss[self._place], differences)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        sets = self._inner.list_sets(fixed[self._arm_at], limit)
        return None if sets is None else sets[:, self._place]

    def log_set_counts(self, fixed: Face) -> Vector:
        return self._inner.log_set_counts(fixed[self._arm_at])

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        return self._inner.log_neighbour_counts(fixed[self._arm_at])

    def common_size(self) -> int | None:
        return self._inner.common_size()

    def quota_groups(self) -> Integers | None:
        groups = self._inner.quota_groups()
        return None if groups is None else groups[self._place]

    def linear(self) -> LinearDescription | None:
        """For an inner description with a binary column per arm and nothing else."""
        inner = self._inner.linear()
        return inner and replace(inner, rows=replace(inner.rows, matrix=inner.rows.matrix[:, self._place]))
