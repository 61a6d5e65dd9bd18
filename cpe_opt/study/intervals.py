"""Intervals for single arms, to show beside the estimates. The certificate does not use them.

Each of the K arms gets δ/(K·n·(n + 1)) at n values, so all intervals hold together, at all times.
"""

from __future__ import annotations

import numpy as np

from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import ArmNoise, Range
from cpe_solvers.arrays import Integers, Vector


def intervals(tally: Tally, noise: ArmNoise, delta: float, pool_sizes: Integers | None) -> Range:
    n = np.maximum(tally.counts, 1).astype(float)
    chance = delta / (len(n) * n * (n + 1))
    variance = tally.squares / np.maximum(n - 1, 1)
    if noise.sigma is None:
        radius = _student(variance, n, chance)
    elif noise.values is None or pool_sizes is not None:
        radius = _hoeffding(noise.sigma, n, chance)
    else:
        width = noise.values.high - noise.values.low
        radius = np.minimum(
            _hoeffding(noise.sigma, n, chance / 2), _bernstein(variance, width, n, chance / 2)
        )
    radius = np.where(tally.counts > 0, radius, np.inf)
    low, high = tally.means - radius, tally.means + radius
    if noise.means is None:
        return Range(low, high)
    least, most = noise.means.low, noise.means.high
    if pool_sizes is not None and noise.values is not None:  # the unseen items all low, or all high
        seen = tally.counts / pool_sizes
        least, most = seen * tally.means + (1 - seen) * least, seen * tally.means + (1 - seen) * most
    return Range(low.clip(least, most), high.clip(least, most))


def _hoeffding(sigma: Vector, n: Vector, chance: Vector) -> Vector:
    """For sub-Gaussian values; within a range it also holds without replacement."""
    radius: Vector = sigma * np.sqrt(2 * np.log(2 / chance) / n)
    return radius


def _bernstein(variance: Vector, width: Vector, n: Vector, chance: Vector) -> Vector:
    """The empirical Bernstein bound, on both sides."""
    level = np.log(4 / chance)
    radius = np.sqrt(2 * variance * level / n) + 7 * width * level / (3 * np.maximum(n - 1, 1))
    return np.where(n > 1, radius, np.inf)


def _student(variance: Vector, n: Vector, chance: Vector) -> Vector:
    from scipy.special import stdtrit

    quantile = np.abs(stdtrit(np.maximum(n - 1, 1), chance / 2))
    return np.where(variance > 0, quantile * np.sqrt(variance / n), np.inf)
