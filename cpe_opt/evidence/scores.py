"""For each noise model, the e-process of one arm: what a stake on its values earns.

Everything has two *sides*. Side 0 bounds an arm's mean m = μ from below, and side 1 does so for m = −μ.
With a stake θ ≥ 0 on each of n values, chosen beforehand, their score G makes exp(G − nθ·m) an e-value.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import LARGEST_VALUE, ArmNoise, Range
from cpe_solvers.arrays import Integers, Vector

SIGNS = np.array([[1.0], [-1.0]])  # of the two sides
# Parameters of the supermartingales that bound a variance: small ones serve many values, large ones few.
TILTS = 2.0 ** np.arange(-12, 20)
_LOGS_AT_ONCE = 1 << 17


class Scores(ABC):
    """Scores come in *parts* that add up over rounds, in arrays of part × side × stake × arm."""

    parts = 1

    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    @abstractmethod
    def score(self, arms: Integers, counts: Integers, values: Vector, stakes: Vector) -> Vector:
        """The parts for one round, which the tally does not hold yet. `stakes` are for each value."""

    def total(self, parts: Vector, arms: Integers) -> Vector:
        """The scores that these parts amount to, as of now."""
        return np.asarray(parts[0])

    @abstractmethod
    def certain(self) -> Vector:
        """Bounds on each side of each mean that cannot fail; −inf where there is none."""

    @abstractmethod
    def variance(self, arms: Integers) -> Vector:
        """A guess of the variance that one more value adds. Only steers."""

    def reach(self, arms: Integers) -> Vector | None:
        """On each side, how far a value can fall short of the mean, if that limits stakes. Only steers."""
        return None


def scores_for(noise: ArmNoise, tally: Tally, pool_sizes: Integers | None, variance_delta: float) -> Scores:
    if noise.values is not None:
        return BoundedScores(tally, noise.values, pool_sizes)
    return (
        NormalScores(tally, variance_delta) if noise.sigma is None else SubGaussianScores(tally, noise.sigma)
    )


class SubGaussianScores(Scores):
    """G = Σ (±θX − θ²σ²/2), by the definition of sub-Gaussian."""

    def __init__(self, tally: Tally, sigma: Vector) -> None:
        super().__init__(tally)
        self._variance = sigma**2
        self._exact = np.flatnonzero(sigma == 0)

    def score(self, arms: Integers, counts: Integers, values: Vector, stakes: Vector) -> Vector:
        penalties = stakes * (counts * self._variance[arms] / 2)
        return (stakes * (_signed_sums(counts, values) - penalties))[None]

    def certain(self) -> Vector:
        bounds = np.full((2, len(self._variance)), -np.inf)
        known = self._exact[self.tally.counts[self._exact] > 0]
        bounds[:, known] = SIGNS * self.tally.means[known]
        return bounds

    def variance(self, arms: Integers) -> Vector:
        return self._variance[arms]


class NormalScores(Scores):
    """The same, with a bound on σ² that holds for all arms and times but for the chance `delta`.

    The penalty for unit variance is a part of its own, so that the latest bound serves for all rounds.
    """

    parts = 2

    def __init__(self, tally: Tally, delta: float) -> None:
        super().__init__(tally)
        self._log_risk = float(np.log(delta / len(tally.counts)))

    def score(self, arms: Integers, counts: Integers, values: Vector, stakes: Vector) -> Vector:
        sums = stakes * _signed_sums(counts, values)
        return np.stack([sums, np.broadcast_to(stakes**2 * (counts / 2), sums.shape)])

    def total(self, parts: Vector, arms: Integers) -> Vector:
        bound = variance_bound(self.tally.squares[arms], self.tally.counts[arms], self._log_risk)
        sums, penalties = parts
        return np.asarray(sums - np.multiply(bound, penalties, out=np.zeros_like(sums), where=penalties > 0))

    def certain(self) -> Vector:
        return np.full((2, len(self.tally.counts)), -np.inf)

    def variance(self, arms: Integers) -> Vector:
        degrees = np.maximum(self.tally.counts - 1, 0)
        pooled = self.tally.squares.sum() / max(degrees.sum(), 1)
        estimate = (self.tally.squares[arms] + pooled) / (degrees[arms] + 1)
        # What the bound will still add to it when today's stakes come to be judged.
        later = 3 * degrees[arms] + 24
        inflated: Vector = estimate * later / np.maximum(chi_square_floor(later, self._log_risk), 1)
        return inflated


class BoundedScores(Scores):
    """G = Σ (θ·end + g), where Z is a value's height above its side's end of the range.

    The payoff is g = 1 − t + log(t + θZ), for any t > 0. As y·e^(1 − y) <= 1, exp(g − θ·EZ) is an e-value.
    """

    def __init__(self, tally: Tally, values: Range, pool_sizes: Integers | None) -> None:
        super().__init__(tally)
        self._ends = np.stack([values.low, -values.high])
        self._pool_sizes = pool_sizes

    def score(self, arms: Integers, counts: Integers, values: Vector, stakes: Vector) -> Vector:
        ends, starts = self._ends[:, arms], counts.cumsum() - counts
        before, seen = self.tally.counts[arms], self._mean_heights(arms)
        heights, sure = SIGNS * values - ends.repeat(counts, axis=1), counts * ends
        if self._pool_sizes is not None:
            # Y = f·Z + (earlier heights)/N has the pool's mean. Only f·Z is at risk.
            sizes = self._pool_sizes[arms]
            in_round = np.arange(len(values)) - starts.repeat(counts)
            later = counts.repeat(counts) - 1 - in_round
            sure += (counts * before * seen + np.add.reduceat(heights * later, starts, axis=1)) / sizes
            heights *= 1 - (before.repeat(counts) + in_round) / sizes.repeat(counts)
        weight = before + 0.25  # a value at the end of the range may yet come
        squares = (self.tally.squares[arms] + before * seen**2) / weight
        cushions = cushion(stakes * self._unseen(arms), (seen * before / weight)[:, None], squares[:, None])
        stakes = np.broadcast_to(stakes, cushions.shape)
        scores: Vector = stakes * sure[:, None] + counts * (1 - cushions)
        step = max(_LOGS_AT_ONCE // heights.size, 1)
        for first in range(0, stakes.shape[1], step):
            rows = np.s_[:, first : first + step]
            payoffs = stakes[rows].repeat(counts, axis=2)
            payoffs *= heights[:, None]
            payoffs += cushions[rows].repeat(counts, axis=2)
            scores[rows] += np.add.reduceat(np.log(payoffs, out=payoffs), starts, axis=2)
        return scores[None]

    def certain(self) -> Vector:
        if self._pool_sizes is None:
            return self._ends
        means = SIGNS * self.tally.means  # as if all unseen items were at the end of the range
        bounds: Vector = means + (1 - self.tally.counts / self._pool_sizes) * (self._ends - means)
        return bounds

    def variance(self, arms: Integers) -> Vector:
        return self.tally.squares[arms] / np.maximum(self.tally.counts[arms], 1) * self._unseen(arms) ** 2

    def reach(self, arms: Integers) -> Vector:
        return self._mean_heights(arms) * self._unseen(arms)

    def _unseen(self, arms: Integers) -> Vector | float:
        return 1.0 if self._pool_sizes is None else 1 - self.tally.counts[arms] / self._pool_sizes[arms]

    def _mean_heights(self, arms: Integers) -> Vector:
        ends = self._ends[:, arms]
        means = np.where(self.tally.counts[arms] > 0, self.tally.means[arms], (ends[0] - ends[1]) / 2)
        return np.asarray(np.maximum(SIGNS * means - ends, 0))


def cushion(stake: Vector, height: Vector, square: Vector) -> Vector:
    """The t that makes the most of the payoff, for heights with this mean and mean square.

    Exact if the values take two levels, one of them 0, which is the worst case. Any t > 0 is valid.
    """
    level = np.divide(square, height, out=np.zeros_like(square), where=height > 0)
    at_zero = np.maximum(1 - np.divide(height, level, out=np.zeros_like(level), where=level > 0), 0)
    staked = stake * level
    half = (1 - staked) / 2
    best: Vector = half + np.sqrt(half * half + at_zero * staked)
    return np.maximum(best, 1e-12, out=best)


def chi_square_floor(degrees: Integers, log_risk: float) -> Vector:
    """A curve that a running sum of squared standard Gaussians ever falls below with at most this chance.

    For each tilt λ, exp(−λ ΣZ²)(1 + 2λ)^(k/2) is a martingale; apply Ville's inequality to each.
    """
    distinct, index = np.unique(degrees, return_inverse=True)
    floors = (distinct[:, None] * np.log1p(2 * TILTS) / 2 - np.log(len(TILTS)) + log_risk) / TILTS
    highest: Vector = floors.max(axis=1, initial=0.0)
    return highest[index]


def variance_bound(squares: Vector, counts: Integers, log_risk: float) -> Vector:
    """An upper confidence sequence for a Gaussian's variance, from Σ (X − mean)² over `counts` values."""
    floor = chi_square_floor(counts - 1, log_risk)
    # Smaller squares have lost their digits, and equal values are no Gaussian's.
    usable = (floor > 0) & (squares > 1 / LARGEST_VALUE**2)
    bound: Vector = np.divide(squares, floor, out=np.full(usable.shape, np.inf), where=usable)
    return bound


def _signed_sums(counts: Integers, values: Vector) -> Vector:
    sums: Vector = SIGNS * np.add.reduceat(values, counts.cumsum() - counts)
    return sums[:, None]
