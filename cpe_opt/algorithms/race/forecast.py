"""How noisy each open arm is likely to be. Like the outlook, it only steers the run."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.race.evidence import Evidence
from cpe_opt.algorithms.race.outlook import Outlook
from cpe_solvers.arrays import Integers, Vector

# A value at the end of the range may yet come, so the variance counts this much of one.
UNSEEN_EXTREME = 0.25
# In standard errors: the gaps that may be noise, those that may settle soon, and those that do.
DOUBT, RIPE, VERDICT = 0.75, 2.5, 4.0


class Forecast:
    """Vectors hold one entry for each open arm."""

    def __init__(self, outlook: Outlook, evidence: Evidence, pool_sizes: Integers | None) -> None:
        arms = outlook.arms
        self.seen: Integers = evidence.tally.counts[arms]
        self.left: Vector = np.full(len(arms), np.inf)
        counts = np.maximum(self.seen, 1.0)
        # Variances of pools carry the square of the unseen share; a mean's error carries it once.
        worth = counts
        if pool_sizes is not None:
            self.left = (pool_sizes[arms] - self.seen).astype(float)
            worth = counts * np.maximum(self.left, 1) / pool_sizes[arms]

        # The leader's arms need bounds from below, the others from above, and contested arms both.
        below, above = evidence.reach(arms)
        spread, reach = evidence.variance(arms), np.where(outlook.leading, below, above)
        if below.any() or above.any():
            errors = (spread + UNSEEN_EXTREME * reach**2 / counts) / worth
            contested = outlook.gaps <= RIPE * np.sqrt(outlook.over_challengers(errors))
            reach = np.where(contested, np.maximum(below, above), reach)
        self.reach: Vector = reach

        variance = spread + UNSEEN_EXTREME * reach**2 / counts
        self.variance: Vector = np.maximum(variance, 1e-12 * variance.max() or 1.0)
        # The squared standard error of each mean, and of each gap to a challenger.
        self.errors: Vector = self.variance / worth
        self.gap_errors: Vector = outlook.over_challengers(self.errors)
        # The same, widened by what the range adds to a radius; for the gaps, no longer squared.
        self.uncertainty: Vector = self.errors + (reach / worth) ** 2
        self.gap_uncertainty: Vector = np.sqrt(outlook.over_challengers(self.uncertainty))
