"""How the race looks at the plain estimates. It steers the run, and settles arms that have no challenger."""

from __future__ import annotations

import numpy as np

from cpe_opt.theory.optima import challengers
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.oracle import Oracle
from cpe_solvers.region import Region


class Outlook:
    """The leader and each open arm's challenger. Vectors hold one entry for each of `arms`."""

    def __init__(self, oracle: Oracle, means: Vector, fixed: Face) -> None:
        margins = challengers(oracle, np.where(fixed == OPEN, means, 0.0), fixed)
        contested = np.isfinite(margins.loss)
        self.leader: Mask = margins.chosen
        self._signs = np.where(self.leader, -1.0, 1.0)
        self.excess = margins.excess
        # An arm without a challenger is the same in every set, whatever the means.
        self.fixed: Face = np.where(contested, OPEN, self.leader).astype(np.int8)
        self.arms: Integers = np.flatnonzero(contested)
        self.leading: Mask = self.leader[self.arms]
        self.means: Vector = means[self.arms]
        self.gaps: Vector = np.maximum(margins.loss[self.arms], 0)
        owners, members = margins.differences()
        kept = contested[owners] & contested[members]
        place = contested.cumsum() - 1
        self._owners, self._members = place[owners[kept]], place[members[kept]]

    def over_challengers(self, values: Vector) -> Vector:
        """For each arm, the sum of `values` over the arms on which its challenger differs from the leader."""
        return np.bincount(self._owners, values[self._members], len(self.arms)).astype(float, copy=False)

    def challenger_gains(self, region: Region) -> Vector:
        """For each arm, the most by which a region lets its challenger beat the leader."""
        gains = region.radius + self._signs * region.centre
        return self.over_challengers(gains[self.arms]) + region.slack

    def load(self, importance: Vector) -> Vector:
        """For each arm, the summed importance of the challengers that differ from the leader on it."""
        return np.bincount(self._members, importance[self._owners], len(self.arms)).astype(float, copy=False)

    def widen(self, values: Vector | Mask) -> Vector:
        """A vector over all arms, with 0 for the settled ones."""
        wide = np.zeros(len(self.leader))
        wide[self.arms] = values
        return wide
