"""Averages over real and made-up values, as in the paper's Algorithms 1 and 3."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.base import Plan
from cpe_opt.noise import Range
from cpe_solvers.arrays import IN, Face, Vector


class Blend:
    """Every arm has `length` values. An arm that is not drawn gets an end of the means' range instead."""

    def __init__(self, ends: Range) -> None:
        self._ends = ends
        self.length = 0
        self.means: Vector = np.zeros(len(ends.low))

    def add(self, plan: Plan, values: Vector, decided: Face) -> None:
        """Add a round of equal draws. Other arms get the top if decided in, and else the bottom."""
        draws = int(plan.counts[0])
        latest = np.where(decided == IN, self._ends.high, self._ends.low)
        latest[plan.arms] = values.reshape(-1, draws).mean(axis=1)
        self.length += draws
        self.means = self.means + (latest - self.means) * (draws / self.length)
