"""What every value so far says of each arm, whether or not a round has read it."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np

from cpe_opt.algorithms.base import Algorithm
from cpe_opt.evidence.intervals import certain_means, clipped, intervals
from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import ArmNoise, Range
from cpe_opt.study.rounds import Rounds, Values
from cpe_solvers.arrays import Integers, Mask, Vector

_PLAINLY = 3  # standard errors
_LEAST_OWN_SHARE, _MOST_STEPS = 1e-3, 40


@dataclass(frozen=True)
class Estimates:
    """In the algorithm's units: with known amounts added, and negated if the goal is to minimise."""

    means: Vector  # comparable across arms; an arm without values counts as an average one
    everything: Tally
    # Each arm's values up to its first gap. Those past a gap came back sooner, so may not be typical.
    unbroken: Tally
    missing: Integers  # the cells up to that gap that have no value
    noise: ArmNoise | None  # with `Empirical()`, bounded by the working range once there is one
    pool_sizes: Integers | None
    surprised: bool  # a value that no round has read lies beyond the working range

    @classmethod
    def of(cls, rounds: Rounds) -> Estimates:
        rounds.check_intact()
        algorithm, read = rounds.algorithm, rounds.read
        unread = rounds.values_from(read)
        rank = np.arange(len(unread.arms)) - unread.arms.searchsorted(unread.arms)
        follows, present = unread.positions == read[unread.arms] + rank, ~np.isnan(unread.values)
        unbroken = _with_values(algorithm.tally, unread, follows & present)
        everything = _with_values(unbroken, unread, ~follows & present)
        missing = read + np.bincount(unread.arms[follows], minlength=len(read)) - unbroken.counts
        noise, sizes, surprised = algorithm.task.noise, algorithm.task.pool_sizes, False
        if noise is not None and (working := algorithm.working_range()) is not None:
            beyond, widened = unread.beyond(working), Range(working.low.copy(), working.high.copy())
            np.minimum.at(widened.low, beyond.arms, beyond.values)
            np.maximum.at(widened.high, beyond.arms, beyond.values)
            noise, surprised = replace(noise, values=widened), bool(len(beyond.arms))

        typical = present & (follows | ~_selected(unbroken, everything)[unread.arms])
        tally = _with_values(unbroken, unread, ~follows & typical)
        means = tally.means
        if algorithm.task.paired and (missing.any() or np.ptp(tally.counts) or not follows.all()):
            means = _paired_means(algorithm, unread.where(typical))
        means = _filled_in(means, tally.counts > 0, noise.means if noise else None)
        if sizes is not None and noise is not None and noise.values is not None:
            certain = certain_means(everything, noise.values, sizes)
            means = np.where(tally.counts < everything.counts, means.clip(certain.low, certain.high), means)
        return cls(means, everything, unbroken, missing, noise, sizes, surprised)

    def intervals(self, delta: float) -> Range | None:
        noise, sizes = self.noise, self.pool_sizes
        if noise is None or (noise.empirical and noise.values is None):
            return None
        found = intervals(self.unbroken, noise, delta, sizes, self.missing)
        if sizes is None or noise.values is None:
            return found
        return clipped(found, certain_means(self.everything, noise.values, sizes))


def _selected(unbroken: Tally, everything: Tally) -> Mask:
    """The arms whose values past a gap are plainly not typical, as in a cache of successes alone."""
    counts = np.maximum(everything.counts, 1)
    variance = everything.squares / counts * (1 - unbroken.counts / counts)
    selected: Mask = unbroken.counts * (unbroken.means - everything.means) ** 2 > _PLAINLY**2 * variance
    return selected


def _with_values(tally: Tally, values: Values, taken: Mask) -> Tally:
    tally = copy.deepcopy(tally)
    if taken.any():
        tally.add(*np.unique(values.arms[taken], return_counts=True), values.values[taken])
    return tally


def _paired_means(algorithm: Algorithm, unread: Values) -> Vector:
    """Least squares for a mean per arm plus a random effect per replicate, so gaps rest on shared ones.

    All that the algorithm has read counts as one replicate, in which each arm weighs as its values do.
    """
    if not len(unread.arms):
        return algorithm.estimates()
    from scipy.sparse import csr_array, diags_array
    from scipy.sparse.linalg import LinearOperator, cg

    size, fresh = len(algorithm.tally.counts), slice(len(unread.arms))
    arms = np.append(unread.arms, np.arange(size))
    rows = np.append(unread.positions - unread.positions.min() + 1, np.zeros(size, np.int64))
    values = np.append(unread.values, algorithm.estimates())
    weights = np.append(np.ones(len(unread.arms)), algorithm.tally.counts)
    table = csr_array((weights, (rows, arms)))
    of_row, of_arm = np.maximum(table.sum(axis=1), 1), np.maximum(table.sum(axis=0), 1)
    pooled: Vector = np.bincount(arms, weights * values) / of_arm
    residuals = values - pooled[arms]
    sums = np.bincount(rows, weights * residuals)

    def shifts(own_share: float) -> Vector:
        """From the pooled means, if this share of a value's variance is not its replicate's."""
        pull = (1 - own_share) / (own_share + of_row * (1 - own_share))
        normal = LinearOperator(
            (size, size), lambda x: of_arm * x - table.T @ (pull * (table @ x)), dtype=float
        )
        found, _ = cg(
            normal, np.asarray(table.T @ (-pull * sums)), M=diags_array(1 / of_arm), maxiter=_MOST_STEPS
        )
        return np.asarray(found, float)

    freedom = (of_row[1:] - 1).sum()
    if not freedom or not (variance := residuals[fresh].var()):
        return pooled
    left = (residuals - shifts(_LEAST_OWN_SHARE)[arms])[fresh]
    effects = np.bincount(rows[fresh], left) / of_row
    own_variance = ((left - effects[rows[fresh]]) ** 2).sum() / freedom
    shift = shifts(float(np.clip(own_variance / variance, _LEAST_OWN_SHARE, 1)))
    return pooled + shift - float(np.average(shift, weights=of_arm))


def _filled_in(means: Vector, measured: Mask, bounds: Range | None) -> Vector:
    if not measured.any():
        return np.zeros(len(means)) if bounds is None else (bounds.low + bounds.high) / 2
    average = means[measured].mean()
    return np.where(measured, means, average if bounds is None else np.clip(average, bounds.low, bounds.high))
