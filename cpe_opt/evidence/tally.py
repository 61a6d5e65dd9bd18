"""Running counts, means and spreads for each arm."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Integers, Vector


class Tally:
    """Moments merged batch by batch (Chan, Golub and LeVeque), so a large offset costs no precision."""

    def __init__(self, arm_count: int) -> None:
        self.counts: Integers = np.zeros(arm_count, dtype=np.int64)
        self.means: Vector = np.zeros(arm_count)  # 0 for an arm without values
        self.squares: Vector = np.zeros(arm_count)  # Σ (X − mean)²

    def add(self, arms: Integers, counts: Integers, values: Vector) -> None:
        """Add `counts[i] >= 1` consecutive values to each distinct arm `arms[i]`. NaN is skipped."""
        starts = counts.cumsum() - counts
        if (missing := np.isnan(values)).any():
            counts = counts - np.add.reduceat(missing, starts)
            if not missing.all():
                self.add(arms[counts > 0], counts[counts > 0], values[~missing])
            return
        # Measured from each batch's first value, equal values give a spread of exactly 0.
        offsets = values - values[starts].repeat(counts)
        mean_offsets = np.add.reduceat(offsets, starts) / counts
        squares = np.add.reduceat((offsets - mean_offsets.repeat(counts)) ** 2, starts)
        before = self.counts[arms]
        shift = values[starts] + mean_offsets - self.means[arms]
        share = counts / (before + counts)
        self.squares[arms] += squares + shift**2 * before * share
        self.means[arms] += shift * share
        self.counts[arms] += counts

    def estimates(self) -> Vector:
        """The means, where an arm without values counts as an average one."""
        if (seen := self.counts > 0).all():
            return self.means.copy()
        return np.where(seen, self.means, self.means[seen].mean() if seen.any() else 0.0)
