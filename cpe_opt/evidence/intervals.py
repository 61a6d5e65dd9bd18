"""A confidence sequence for each arm's mean, to show beside its estimate. No certificate uses them.

Each of the K arms gets δ/K, and each bound is Ville's inequality on that arm's own stream. So all hold
together and at all times, however arms depend on each other within a replicate. They need only a tally.
"""

from __future__ import annotations

import math

import numpy as np

from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import ArmNoise, Range
from cpe_solvers.arrays import Integers, Vector

# The j-th bet stakes _BOLDEST/_RATIO^j of its wealth, and gets _BETS/((j + _BETS)(j + _BETS + 1)) of the
# chance of error. Those shares sum to 1, with half on the first _BETS.
_BOLDEST, _RATIO, _BETS = 0.95, 1.5, 8


def intervals(
    tally: Tally,
    noise: ArmNoise,
    delta: float,
    pool_sizes: Integers | None = None,
    missing: Integers | int = 0,
) -> Range:
    """From a tally of the start of each arm's stream. `missing` counts the cells of it that have no value."""
    level = math.log(len(tally.counts)) - math.log(delta)
    if noise.values is not None:
        return _within_range(tally, noise.values, level, pool_sizes, missing)
    n = np.maximum(tally.counts, 1).astype(float)
    radius = _student(tally.squares, n, level) if noise.sigma is None else noise.sigma * _gauss(n, level) / n
    radius = np.where((tally.counts > 0) & (missing == 0), radius, np.inf)
    found = Range(tally.means - radius, tally.means + radius)
    return found if noise.means is None else clipped(found, noise.means)


def certain_means(tally: Tally, values: Range, pool_sizes: Integers) -> Range:
    """A pool's mean if its other items are all low, or all high. The tally may hold any of its items."""
    seen = tally.counts / pool_sizes
    return Range(*(seen * tally.means + (1 - seen) * end for end in (values.low, values.high)))


def clipped(inner: Range, outer: Range) -> Range:
    return Range(inner.low.clip(outer.low, outer.high), inner.high.clip(outer.low, outer.high))


def _gauss(time: Vector, level: float) -> Vector:
    """Robbins' normal mixture: |S| stays below this, for a sub-Gaussian martingale of variance `time`."""
    return np.sqrt((time + 1) * (np.log1p(time) + 2 * level))


def _student(squares: Vector, n: Vector, level: float) -> Vector:
    """The radius from Lai's scale-free mixture. With S = Σ(X − m) and V = Σ(X − m)², its wealth is

    (1 − S²/((n + 1)·V))^(−n/2) / √(n + 1).
    """
    reach = -np.expm1(-(2 * level + np.log1p(n)) / n) * (n + 1)  # the S²/V at which the wealth suffices
    bounded = (reach < n) & (squares > 0)
    return np.where(bounded, np.sqrt(reach * squares / (n * np.where(bounded, n - reach, 1))), np.inf)


def _within_range(
    tally: Tally, values: Range, level: float, pool_sizes: Integers | None, missing: Integers | int
) -> Range:
    width = values.high - values.low
    unit = np.where(width > 0, width, 1)
    variance = tally.squares / np.maximum(tally.counts, 1) / unit**2
    above, below = (
        _least_mean(tally.counts, (room / unit).clip(0, 1), variance, missing, level, pool_sizes)
        for room in (tally.means - values.low, values.high - tally.means)
    )
    found = Range(values.low + width * above, values.high - width * below)
    return found if pool_sizes is None else clipped(found, certain_means(tally, values, pool_sizes))


def _least_mean(
    counts: Integers,
    mean: Vector,
    variance: Vector,
    missing: Integers | int,
    level: float,
    pool_sizes: Integers | None,
) -> Vector:
    """A lower bound for values in [0, 1]. Missing ones count as 0, which can only lower the mean."""
    n = np.maximum(counts + missing, 1)
    if pool_sizes is None:
        return _betting(n, counts, mean, variance, level + math.log(2), np.ones(len(n)))
    # Half of the chance goes to Serfling's martingale N·(S − n·m)/(N − n), which narrows as the pool runs
    # out. Its i-th step has a range of N/(N − i). For a whole pool, `certain_means` overrules both.
    left = np.maximum(pool_sizes - n, 1)
    growth = np.maximum(pool_sizes / left, 1)
    time = pool_sizes.astype(float) ** 2 * n / ((left - 0.5) * (pool_sizes - 0.5))  # ≥ Σ (N/(N − i))²
    serfling = (counts * mean - _gauss(time, level + math.log(2)) / (2 * growth)) / n
    betting = _betting(n, counts, mean, variance, level + math.log(4), growth)
    return np.where(serfling > betting, serfling, betting)


def _betting(
    n: Integers, counts: Integers, mean: Vector, variance: Vector, level: float, growth: Vector
) -> Vector:
    """The largest mean m that one of the wealths Π(1 − λ + λ·X/m) rules out, with all below it.

    The logarithm has a positive third derivative. So of all values with this mean and variance, the wealth
    is least for those that are 0 or one other number, as coin flips are, and there m has a closed form.

    In a pool, where the items left have the mean m_i, the i-th factor is (1 + θ(X − m))·exp(−θ(m_i − m))
    with θ = λ·N/((N − i)·m). Their product is at least the wealth above at the stake λ·N/(N − n).
    """
    least = np.zeros(len(n))
    live = np.flatnonzero((counts > 0) & (mean > 1e-100))
    n, counts, mean, variance, growth = n[live], counts[live], mean[live], variance[live], growth[live]
    height = mean + variance / mean
    hits = counts * mean / height
    zeros = n - counts + counts * variance / (mean * height)
    first = np.ceil(np.log(growth) / math.log(_RATIO))  # bolder bets could have lost more than they had
    for step in range(1 + int(math.log(n.max(initial=1), _RATIO))):  # a stake below 1/n wins nothing
        bet = first + step
        stake = _BOLDEST * growth / _RATIO**bet
        needed = level + np.log((bet + _BETS) * (bet + _BETS + 1) / _BETS) - zeros * np.log1p(-stake)
        ruled_out = stake * height / (np.expm1(np.minimum(needed / hits, 700)) + stake)
        least[live] = np.maximum(least[live], ruled_out)
    return least
