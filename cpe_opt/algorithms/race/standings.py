"""How the race looks at the estimates. It steers the run, and settles arms that have no challenger."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector, face_around
from cpe_solvers.oracle import Oracle, challengers

_DENSE_ARMS = 256


class Standings:
    """The leader and each open arm's challenger. Vectors hold one entry for each of `arms`."""

    def __init__(self, oracle: Oracle, means: Vector, fixed: Face) -> None:
        margins = challengers(oracle, np.where(is_open := fixed == OPEN, means, 0.0), fixed)
        contested = np.isfinite(margins.loss)
        self.leader: Mask = margins.chosen
        self.known = oracle.family.known(self.leader)
        self.arms: Integers = contested.nonzero()[0]
        # An arm without a challenger is the same in every set, whatever the means. If there is none such,
        # this is the very same face.
        self.fixed = fixed
        self.leading: Mask = self.leader[self.arms]
        self.signs: Vector = 1.0 - 2.0 * self.leading  # how a challenger changes each arm
        self.means: Vector = means[self.arms]
        gaps = margins.loss[self.arms]
        if margins.found_loss is not None and np.isfinite(found := margins.found_loss[self.arms]).any():
            gaps = np.where(np.isfinite(found), found, np.maximum(gaps, np.median(found[np.isfinite(found)])))
        self.gaps: Vector = np.maximum(gaps, 0)
        owners, members = margins.differences()
        if len(self.arms) < np.count_nonzero(is_open):
            self.fixed, kept = face_around(self.leader, contested), contested[owners] & contested[members]
            owners, members = owners[kept], members[kept]
        if len(self.arms) < len(fixed):
            place = contested.cumsum() - 1
            owners, members = place[owners], place[members]
        self._owners, self._members = owners, members
        # What the means do not explain of each gap: known terms, or arms that the oracle did not name.
        self.known_leads: Vector = -self.gaps - self.over_challengers(self.signs * self.means)

    def over_challengers(self, values: Vector) -> Vector:
        """For each arm, the sum of `values` over the arms on which its challenger differs from the leader."""
        if values.ndim == 1:
            return np.bincount(self._owners, values[self._members], len(self.arms)).astype(float, copy=False)
        sums: Vector = values @ self._incidence
        return sums

    def load(self, importance: Vector) -> Vector:
        """For each arm, the summed importance of the challengers that differ from the leader on it."""
        return np.bincount(self._members, importance[self._owners], len(self.arms)).astype(float, copy=False)

    def differing(self, place: int) -> Integers:
        """The places of the arms on which one challenger differs from the leader."""
        return np.asarray(self._members[self._owners == place])

    def challenger(self, place: int) -> Mask:
        """Where the oracle names only some of the arms on which it differs, this is no feasible set."""
        chosen = self.leader.copy()
        chosen[self.arms[self.differing(place)]] ^= True
        return chosen

    def closest(self, most: int) -> list[Mask]:
        return [self.challenger(place) for place in np.argsort(self.gaps, kind="stable")[:most].tolist()]

    def widen(self, values: Vector | Mask) -> Vector:
        """A vector over all arms, with 0 for the settled ones."""
        wide = np.zeros(len(self.leader))
        wide[self.arms] = values
        return wide

    @cached_property
    def distances(self) -> Vector:
        return np.maximum(np.bincount(self._owners, minlength=len(self.arms)), 1.0)

    @cached_property
    def _incidence(self) -> Vector:
        size = len(self.arms)
        if size <= _DENSE_ARMS:
            matrix = np.zeros((size, size))
            matrix[self._members, self._owners] = 1
            return matrix
        from scipy.sparse import csc_array

        entries = np.ones(len(self._owners)), (self._members, self._owners)
        return csc_array(entries, shape=(size, size))  # type: ignore[return-value]
