"""The chance that a challenger is better than the leader, and what one more draw takes off it."""

from __future__ import annotations

import numpy as np

from cpe_opt.evidence.tally import Tally
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.family import Margins

# Challengers further behind than this many standard errors are all alike.
_HOPELESS = 1e3
_TINY = 1e-300


class Risk:
    """Σ exp(−z²/2) over the arms' challengers, where z is the leader's lead in standard errors.

    Each lead is first widened by the finest gap that the spending so far could resolve. Otherwise a pair that
    looks tied takes every draw, although no affordable number would separate a pair as close as it looks.
    """

    def __init__(self, tally: Tally, surprise: float, margins: Margins, pool_sizes: Integers | None) -> None:
        self._owners, self._members = margins.differences()
        typical = _typical_variance(tally)
        self._variances = _relative_variances(tally, typical, surprise)
        # A mean of n out of N items has the variance σ²(1/n − 1/N).
        self._whole = 0.0 if pool_sizes is None else 1 / pool_sizes
        counts = tally.counts.astype(float)
        typical_count = float(counts @ counts / counts.sum())  # of the arm that a random draw went to
        finest = np.sqrt(self._variance_of_leads(typical_count))
        self._leads = margins.loss.clip(0) / np.sqrt(typical) + finest

    def log_worth(self, counts: Vector) -> Vector:
        """The log of the fall in risk for one more draw of each arm, up to a constant."""
        variance = self._variance_of_leads(counts) + _TINY
        error = np.sqrt(variance)
        z = np.minimum(self._leads, _HOPELESS * error) / error
        own = -(z**2) / 2 - np.log(variance)
        top = own.max()
        total = np.bincount(self._members, np.exp(own - top)[self._owners], len(counts))
        # Where the sum underflows, the arm's own challenger stands for it.
        pressure = np.where(total > _TINY, np.log(total + _TINY) + top, own)
        return np.asarray(pressure + np.log(self._variances / counts**2))

    def _variance_of_leads(self, counts: Vector | float) -> Vector:
        of_means = self._variances * np.maximum(1 / counts - self._whole, 0)
        return np.asarray(np.bincount(self._owners, of_means[self._members], len(of_means)), dtype=float)


def _relative_variances(tally: Tally, typical: float, surprise: float) -> Vector:
    """Each arm's variance over the typical one, drawn towards 1.

    A run of equal values proves little where other arms show rare jumps. So each arm is given imaginary
    values of the typical variance, whose squares add up to that of the largest deviation seen in any arm.
    """
    imaginary = max(surprise**2 / typical, 1)
    return (tally.squares / typical + imaginary) / (np.maximum(tally.counts - 1, 0) + imaginary)


def _typical_variance(tally: Tally) -> float:
    """The mean variance within arms; until one shows a spread, that between arms."""
    if tally.squares.any():
        repeated = tally.counts > 1
        return float((tally.squares[repeated] / (tally.counts[repeated] - 1)).mean()) + _TINY
    return float(tally.means[tally.counts > 0].var()) + _TINY
