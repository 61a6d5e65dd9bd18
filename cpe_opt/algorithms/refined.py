"""Algorithm 4 of Cao and Krishnamurthy (2019): a radius for each pair of sets, on a listed family."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.algorithms.steps import draws_until_next_test, equal_draws
from cpe_opt.theory.spheres import Listing
from cpe_solvers.arrays import OPEN, Integers, Mask, Vector


class Refined(Algorithm):
    """Strikes out sets one by one. Open arms have been drawn in every round, so they share one count."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        needs.own_schedule(task, "refined")
        self._delta = needs.delta(task, "refined")
        self._sigma = float(needs.sigma(task, "refined").max())
        self._listing = Listing.of(task.sets, "algorithm 'refined'")
        self._survivors = np.arange(len(self._listing.sets))

    def plan(self) -> Plan | None:
        arms = np.flatnonzero(self.fixed == OPEN)
        if not arms.size:
            return None
        drawn = int(self.tally.counts.max())
        return equal_draws(arms, draws_until_next_test(drawn, len(arms), self.task.min_round))

    def judge(self) -> Finding:
        lead, radius = self._compare(self._survivors)
        survivors = self._survivors[(lead <= radius).all(axis=0)]
        sets = self._listing.sets[survivors]
        leader = int(self._totals(survivors).argmax())
        fixed = np.where((sets == sets[0]).all(axis=0), sets[0], OPEN).astype(np.int8)
        bounds = (lead + radius)[:, self._survivors == survivors[leader]]
        loss = float(bounds[np.isin(self._survivors, survivors)].max())
        return Finding(sets[leader], fixed, loss, notes={"survivors": survivors})

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        self._survivors = finding.notes["survivors"]

    def loss_bound(self, chosen: Mask) -> float:
        if self.round == 0:
            return np.inf
        lead, radius = self._compare(np.flatnonzero((self._listing.sets == chosen).all(axis=1)))
        return max(float((lead + radius).max()), 0.0)

    def _compare(self, others: Integers) -> tuple[Vector, Vector]:
        """⟨μ̂, u − v⟩ and its radius, with a row for each survivor u and a column for each v of `others`."""
        t = float(self.tally.counts.max())
        pairs = np.ix_(self._survivors, others)
        log_term = np.log(np.pi**2 * len(self.fixed) * t**2 / (3 * self._delta))
        width = self._listing.distance[pairs] * (log_term + self._listing.log_volume[pairs])
        lead = self._totals(self._survivors)[:, None] - self._totals(others)
        return lead, self._sigma * np.sqrt(8 / t * width)

    def _totals(self, rows: Integers) -> Vector:
        return self._listing.sets[rows] @ np.where(self.fixed == OPEN, self.tally.means, 0)
