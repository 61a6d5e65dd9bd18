"""Non-interactive sampling: every arm gets the same number of draws."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.algorithms.published import Published, WithRegion, equal_draws
from cpe_solvers.oracle import best_set
from cpe_solvers.version_space import Region


class Uniform(WithRegion):
    """Draws until the normalised regret inequality certifies."""

    name = "uniform"

    @classmethod
    def for_task(cls, task: Task) -> Algorithm:
        return EvenSplit(task) if task.delta is None else cls(task)

    def plan(self) -> Plan | None:
        return self._until_next_test(np.arange(len(self.fixed)), int(self.tally.counts[0]))

    def judge(self) -> Finding:
        leader = best_set(self.oracle, self.tally.means, self.fixed).chosen
        return Finding(leader, self.fixed, self.loss_bound(leader))

    def _region(self) -> Region:
        # The draws at each test are fixed in advance, and these shares sum to delta.
        share = self._delta / (self.round * (self.round + 1))
        radius = self._sigma.max() * self._geometry.regret_radius(self.tally.counts[0], share)
        return Region(self.tally.means, np.full(len(self.fixed), radius))


class EvenSplit(Published):
    """Without delta, it splits the budget."""

    name = "uniform"

    def __init__(self, task: Task) -> None:
        super().__init__(task, may_pair=True)
        needs.budget(task, self.name, least=len(self.fixed))

    def plan(self) -> Plan | None:
        draws = (self.task.budget or 0) // len(self.fixed) - int(self.tally.counts[0])
        return equal_draws(np.arange(len(self.fixed)), draws) if draws > 0 else None

    def judge(self) -> Finding:
        return Finding(best_set(self.oracle, self.tally.means, self.fixed).chosen, self.fixed)
