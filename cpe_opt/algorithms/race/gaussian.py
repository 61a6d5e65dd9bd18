"""Evidence from Gaussian and sub-Gaussian values."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.race.evidence import Evidence
from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import LARGEST_VALUE
from cpe_solvers.arrays import Integers, Vector

# Parameters of the supermartingales that bound a variance: small ones serve many values, large ones few.
TILTS = 2.0 ** np.arange(-12, 20)

# An arm's first values are kept to look for repeats; this few distinct ones are no Gaussian's.
KEPT_VALUES = 24
FEW_VALUES = 5


def _gaussian_score(counts: Integers, values: Vector, stakes: Vector) -> tuple[Vector, Vector]:
    """S, and Λ for unit variance."""
    means = np.add.reduceat(values, counts.cumsum() - counts) / counts
    return stakes[:, None] * means, stakes[:, None] ** 2 / (2 * counts)


class SubGaussianEvidence(Evidence):
    def __init__(self, tally: Tally, sigma: Vector) -> None:
        super().__init__(tally)
        self._variance = sigma**2

    def score(
        self, arms: Integers, counts: Integers, values: Vector, stakes: Vector
    ) -> tuple[Vector, Vector]:
        return _gaussian_score(counts, values, stakes)

    def penalty_scale(self, arms: Integers) -> Vector:
        return self._variance[arms]

    variance = penalty_scale


def chi_square_floor(degrees: Integers, risk: float) -> Vector:
    """A curve that a running sum of squared standard Gaussians ever falls below with chance at most `risk`.

    For each tilt λ, exp(−λ ΣZ²)(1 + 2λ)^(k/2) is a martingale; apply Ville's inequality to each.
    """
    distinct, index = np.unique(degrees, return_inverse=True)
    floors = (distinct[:, None] * np.log1p(2 * TILTS) / 2 - np.log(len(TILTS) / risk)) / TILTS
    highest: Vector = floors.max(axis=1, initial=0.0)
    return highest[index]


class NormalEvidence(Evidence):
    """Gaussian values of unknown variance, bounded at all times and for all arms."""

    delta_share = 0.2
    warm_up = 4

    def __init__(self, tally: Tally, delta: float) -> None:
        super().__init__(tally)
        arm_count = len(tally.counts)
        self._risk = self.delta_share * delta / arm_count
        self._first = np.full((arm_count, KEPT_VALUES), np.nan)
        self._distinct = np.zeros(arm_count, dtype=np.int64)
        self._cubes = np.zeros(arm_count)  # Σ (X − first value)³

    def score(
        self, arms: Integers, counts: Integers, values: Vector, stakes: Vector
    ) -> tuple[Vector, Vector]:
        self._watch_shape(arms, counts, values)
        return _gaussian_score(counts, values, stakes)

    def penalty_scale(self, arms: Integers) -> Vector:
        counts = self.tally.counts[arms]
        floor = chi_square_floor(counts - 1, self._risk)
        # Repeats put the model in doubt until `objection` can tell.
        trusted = (floor > 0) & ((self._distinct[arms] == counts) | (self._distinct[arms] > FEW_VALUES))
        trusted &= self.tally.squares[arms] > 1 / LARGEST_VALUE**2  # smaller squares lose their digits
        bound = np.full(len(arms), np.inf)
        bound[trusted] = self.tally.squares[arms][trusted] / floor[trusted]
        return bound

    def variance(self, arms: Integers) -> Vector:
        degrees = np.maximum(self.tally.counts[arms] - 1, 0)
        pooled = self.tally.squares[arms].sum() / max(degrees.sum(), 1)
        estimate = (self.tally.squares[arms] + pooled) / (degrees + 1)
        # What the bound will still add to it when today's stakes come to be judged.
        later = 3 * degrees + KEPT_VALUES
        inflated: Vector = estimate * later / np.maximum(chi_square_floor(later, self._risk), 1)
        return inflated

    def objection(self, arms: Integers) -> tuple[int, str] | None:
        arms = arms[self.tally.counts[arms] >= KEPT_VALUES]
        for arm in arms[self._distinct[arms] <= FEW_VALUES][:1]:
            return int(arm), f"its first {KEPT_VALUES} values take only {self._distinct[arm]} distinct ones"
        counts = self.tally.counts[arms]
        offset, variance = self.tally.means[arms] - self._first[arms, 0], self.tally.squares[arms] / counts
        third = self._cubes[arms] / counts - 3 * offset * variance - offset**3
        skew = third / np.maximum(variance, 1 / LARGEST_VALUE**2) ** 1.5
        # A Gaussian sample's skewness has a standard error of about √(6/n).
        for place in np.flatnonzero(np.abs(skew) > 1 + 5 * np.sqrt(6 / counts))[:1]:
            return int(arms[place]), f"its values are grossly skewed (skewness {abs(skew[place]):.1f})"
        return None

    def _watch_shape(self, arms: Integers, counts: Integers, values: Vector) -> None:
        starts = counts.cumsum() - counts
        before = self.tally.counts[arms]
        if (young := arms[before < KEPT_VALUES]).size:
            positions = np.arange(len(values)) + (before - starts).repeat(counts)
            kept = positions < KEPT_VALUES
            self._first[arms.repeat(counts)[kept], positions[kept]] = values[kept]
            self._distinct[young] = 1 + (np.diff(np.sort(self._first[young])) > 0).sum(axis=1)
        self._cubes[arms] += np.add.reduceat((values - self._first[arms, 0].repeat(counts)) ** 3, starts)
