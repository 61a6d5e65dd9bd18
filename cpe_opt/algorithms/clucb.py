"""CLUCB (Chen, Lin, King, Lyu and Chen, 2014): an interval for each arm, and one arm drawn a step."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Finding, Plan, Task
from cpe_opt.algorithms.steps import Published, best_rival, draws_until_next_test, equal_draws
from cpe_solvers.arrays import Mask
from cpe_solvers.oracle import best_set
from cpe_solvers.version_space import Region

# A step draws this share of the arm's count, which narrows its interval by half a percent.
STEP = 0.01


class CLUCB(Published):
    """Draws the widest arm on which the leader and its best rival differ."""

    name = "clucb"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._log_term = 0.72 * np.log(10.4 * len(task.sets.arms) / needs.delta(task, self.name))
        self._sigma = needs.sigma(task, self.name)

    def plan(self) -> Plan:
        if self.finding is None:
            arms = np.arange(len(self.fixed))
            return equal_draws(arms, draws_until_next_test(0, len(arms), self.task.min_round))
        widest = self.finding.notes["widest"]
        return equal_draws(widest, max(int(STEP * self.tally.counts[widest[0]]), self.task.min_round, 1))

    def judge(self) -> Finding:
        region = self._region()
        leader = best_set(self.oracle, region.centre, self.fixed).chosen
        rival, gain = best_rival(self.oracle, region, leader, self.fixed)
        differing = rival != leader
        # An oracle that bounds its work may leave a gain without naming a rival.
        widths = region.radius * differing if differing.any() else region.radius
        return Finding(leader, self.fixed, gain, notes={"widest": widths.argmax(axis=0, keepdims=True)})

    def loss_bound(self, chosen: Mask) -> float:
        return best_rival(self.oracle, self._region(), chosen, self.fixed)[1] if self.round else np.inf

    def _region(self) -> Region:
        """Intervals that hold for all arms and counts at once, by the law of the iterated logarithm."""
        counts = self.tally.counts
        radius = 1.7 * self._sigma * np.sqrt((np.log(np.log(2 * counts)) + self._log_term) / counts)
        return Region(self.tally.means, radius)
