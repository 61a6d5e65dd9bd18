"""Evidence from values in a known range, drawn afresh or from a finite pool."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.race.evidence import Evidence
from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import Range
from cpe_solvers.arrays import Integers, Vector

# Guesses count this much of a value at the end of the range that would hurt, since it may yet come.
PRIOR_WEIGHT = 0.25
# The most logarithms to hold in memory at once.
CHUNK = 1 << 18


def cushion(stake: Vector, height: Vector, square: Vector) -> Vector:
    """The t that makes the most of `log_payoff`, for heights with this mean and mean square.

    Exact if the values take two levels, one of them 0, which is the worst case. Any t > 0 is valid.
    """
    at_zero = np.maximum(1 - np.divide(height**2, square, out=np.zeros_like(square), where=square > 0), 0)
    level = stake * np.divide(square, height, out=np.zeros_like(square), where=height > 0)
    best: Vector = (1 - level + np.sqrt((1 - level) ** 2 + 4 * at_zero * level)) / 2
    return np.maximum(best, 1e-12)


def log_payoff(cushions: Vector, staked_heights: Vector) -> Vector:
    """g = 1 − t + log(t + θZ) for Z >= 0. Since y·e^(1 − y) <= 1, exp(g − θ·EZ) has mean at most 1."""
    payoff: Vector = 1 - cushions + np.log(cushions + staked_heights)
    return payoff


class BoundedEvidence(Evidence):
    """Bounds each mean from below by the heights above `low`, and from above by the depths below `high`."""

    def __init__(self, tally: Tally, values: Range, pool_sizes: Integers | None) -> None:
        super().__init__(tally)
        self._range = values
        self._pool_sizes = pool_sizes
        # One common range says nothing about which arm is better, so it is not worth consulting.
        self._range_tells = bool(np.ptp(values.low) or np.ptp(values.high) or values.low[0] == values.high[0])

    def score(
        self, arms: Integers, counts: Integers, values: Vector, stakes: Vector
    ) -> tuple[Vector, Vector]:
        low, high = self._range.low[arms], self._range.high[arms]
        starts = counts.cumsum() - counts
        before, seen = self.tally.counts[arms], self._mean_heights(arms)
        heights = np.stack([values - low.repeat(counts), high.repeat(counts) - values])
        sure: Vector = np.zeros((2, len(arms)))
        if self._pool_sizes is not None:
            heights, sure = self._discount_pools(arms, counts, heights, self._pool_sizes[arms])
        per_value = (stakes[:, None] / counts)[:, None, :]
        weight = before + PRIOR_WEIGHT
        squares = (self.tally.squares[arms] + before * seen**2) / weight
        cushions = cushion(per_value * self._unseen(arms), seen * before / weight, squares)
        payoffs = per_value * sure
        step = max(CHUNK // heights.size, 1)
        for first in range(0, len(stakes), step):
            rows = slice(first, first + step)
            staked = per_value[rows].repeat(counts, axis=2) * heights
            payoffs[rows] += np.add.reduceat(
                log_payoff(cushions[rows].repeat(counts, axis=2), staked), starts, 2
            )
        above, below = payoffs[:, 0], payoffs[:, 1]
        penalties = np.maximum(stakes[:, None] * (high - low) - above - below, 0) / 2
        return stakes[:, None] * low + above + penalties, penalties

    def penalty_scale(self, arms: Integers) -> Vector:
        return np.ones(len(arms))

    def variance(self, arms: Integers) -> Vector:
        return self.tally.squares[arms] / np.maximum(self.tally.counts[arms], 1) * self._unseen(arms) ** 2

    def reach(self, arms: Integers) -> Vector:
        return self._mean_heights(arms) * self._unseen(arms)

    def certain_means(self) -> Range | None:
        if self._pool_sizes is None:
            return self._range if self._range_tells else None
        # The means if all unseen items were lowest, or all highest.
        unseen, means = 1 - self.tally.counts / self._pool_sizes, self.tally.means
        return Range(means + unseen * (self._range.low - means), means + unseen * (self._range.high - means))

    def _unseen(self, arms: Integers) -> Vector:
        """The share of each pool that is still to come."""
        if self._pool_sizes is None:
            return np.ones(len(arms))
        return 1 - self.tally.counts[arms] / self._pool_sizes[arms]

    def _mean_heights(self, arms: Integers) -> Vector:
        """The mean so far above `low` and below `high`, as two rows."""
        low, high = self._range.low[arms], self._range.high[arms]
        means = np.where(self.tally.counts[arms] > 0, self.tally.means[arms], (low + high) / 2)
        return np.maximum(np.stack([means - low, high - means]), 0)

    def _discount_pools(
        self, arms: Integers, counts: Integers, heights: Vector, sizes: Integers
    ) -> tuple[Vector, Vector]:
        """Split each Y = f·Z + (earlier heights)/N, whose mean is the pool's, into f·Z and a sure part."""
        starts = counts.cumsum() - counts
        before = self.tally.counts[arms]
        in_round = np.arange(heights.shape[1]) - starts.repeat(counts)
        earlier = before * self._mean_heights(arms)
        later_values = counts.repeat(counts) - 1 - in_round
        sure = (counts * earlier + np.add.reduceat(heights * later_values, starts, axis=1)) / sizes
        return heights * (1 - (before.repeat(counts) + in_round) / sizes.repeat(counts)), sure
