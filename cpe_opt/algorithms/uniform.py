"""Non-interactive sampling: every arm gets the same number of draws."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Finding, Plan, Task
from cpe_opt.algorithms.steps import Published, best_rival, draws_until_next_test, equal_draws
from cpe_opt.theory.spheres import Geometry, geometry
from cpe_solvers.arrays import Mask
from cpe_solvers.oracle import best_set
from cpe_solvers.version_space import Region


class Uniform(Published):
    """With delta, draws until the normalised regret inequality certifies; else splits the budget evenly."""

    name = "uniform"

    def __init__(self, task: Task) -> None:
        super().__init__(task, may_pair=task.delta is None)
        self._arms = np.arange(len(task.sets.arms))
        if task.delta is None:
            needs.budget(task, self.name, least=len(self._arms))
        else:
            self._sigma = float(needs.sigma(task, self.name).max())

    def plan(self) -> Plan | None:
        drawn = int(self.tally.counts[0])
        if self.task.delta is None:
            draws = (self.task.budget or 0) // len(self._arms) - drawn
        else:
            draws = draws_until_next_test(drawn, len(self._arms), self.task.min_round)
        return equal_draws(self._arms, draws) if draws > 0 else None

    def judge(self) -> Finding:
        leader = best_set(self.oracle, self.tally.means, self.fixed).chosen
        return Finding(leader, self.fixed, self.loss_bound(leader))

    def loss_bound(self, chosen: Mask) -> float | None:
        if self.task.delta is None or self.round == 0:
            return super().loss_bound(chosen)
        # The draws at each test are fixed in advance, and these shares sum to delta.
        share = self.task.delta / (self.round * (self.round + 1))
        radius = self._sigma * self._geometry.regret_radius(self.tally.counts[0], share)
        region = Region(self.tally.means, np.full(len(self._arms), radius))
        return best_rival(self.oracle, region, chosen, self.fixed)[1]

    @cached_property
    def _geometry(self) -> Geometry:
        return geometry(self.task.sets)
