"""Algorithm 4 of Cao and Krishnamurthy (2019): a radius for each pair of sets, on a listed family."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Finding, Plan, Task
from cpe_opt.algorithms.published import Published
from cpe_opt.theory.spheres import Listing
from cpe_solvers.arrays import OPEN, Integers, Mask, Vector


class Refined(Published):
    """Strikes out sets one by one. Open arms have been drawn in every round, so they share one count."""

    name = "refined"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._delta = needs.delta(task, self.name)
        self._sigma = float(needs.sigma(task, self.name).max())
        self._listing = Listing.of(task.sets, "algorithm 'refined'")
        self._survivors = np.arange(len(self._listing.sets))
        distance = self._listing.distance
        self._least_distance = distance.min(where=distance > 0, initial=len(self.fixed))

    def plan(self) -> Plan | None:
        return self._until_next_test(np.flatnonzero(self.fixed == OPEN), int(self.tally.counts.max()))

    def judge(self) -> Finding:
        survivors = np.setdiff1d(self._survivors, self._beaten())
        sets = self._listing.sets[survivors]
        leader = sets[self._totals(survivors).argmax()]
        fixed = np.where((sets == leader).all(axis=0), leader, OPEN).astype(np.int8)
        return Finding(leader, fixed, self._most_lost(leader, survivors), notes={"survivors": survivors})

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        self._survivors = finding.notes["survivors"]

    def loss_bound(self, chosen: Mask) -> float:
        return self._most_lost(chosen, self._survivors) if self.round else np.inf

    def _beaten(self) -> Integers:
        """The survivors that trail another by more than their radius."""
        totals = self._totals(self._survivors)
        # No radius is smaller than this, so most pairs need no look.
        least = self._radius(np.asarray(self._least_distance), 0.0)
        ahead, behind = totals > totals.min() + least, totals < totals.max() - least
        radii = self._radii(self._survivors[ahead], self._survivors[behind])
        beaten = (totals[ahead, None] - totals[behind] > radii).any(axis=0)
        return np.compress(beaten, self._survivors[behind])

    def _most_lost(self, chosen: Mask, survivors: Integers) -> float:
        """The best set is one of the survivors, and its lead is within a radius of the estimate."""
        row = np.flatnonzero((self._listing.sets == chosen).all(axis=1))
        gains = self._totals(survivors) - self._totals(row) + self._radii(row, survivors)
        return float(gains.max(initial=0))

    def _radii(self, rows: Integers, columns: Integers) -> Vector:
        pairs = np.ix_(rows, columns)
        return self._radius(self._listing.distance[pairs], self._listing.log_volume[pairs])

    def _radius(self, distance: Integers, log_volume: Vector | float) -> Vector:
        """√((8d/t)(log(π²Kt²/(3δ)) + D))."""
        t = float(self.tally.counts.max())
        log_term = np.log(np.pi**2 * len(self.fixed) * t**2 / (3 * self._delta))
        radius: Vector = self._sigma * np.sqrt(8 / t * distance * (log_term + log_volume))
        return radius

    def _totals(self, rows: Integers) -> Vector:
        return np.where(self.fixed == OPEN, self.tally.means, 0) @ self._listing.sets[rows].T
