"""CLUCB (Chen, Lin, King, Lyu and Chen, 2014): an interval for each arm, and one arm drawn a step."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.base import Finding, Plan
from cpe_opt.algorithms.published import WithRegion, equal_draws
from cpe_solvers.oracle import best_set
from cpe_solvers.version_space import Region

# A step draws this share of the arm's count, which narrows its interval by half a percent.
STEP = 0.01


class CLUCB(WithRegion):
    """Draws the widest arm on which the leader and its best rival differ."""

    name = "clucb"

    def plan(self) -> Plan | None:
        if self.finding is None:
            return self._until_next_test(np.arange(len(self.fixed)), 0)
        widest = self.finding.notes["widest"]
        return equal_draws(widest, max(int(STEP * self.tally.counts[widest[0]]), self.task.min_round, 1))

    def judge(self) -> Finding:
        region = self._region()
        leader = best_set(self.oracle, region.centre, self.fixed).chosen
        rival, gain = self._best_rival(region, leader, self.fixed)
        differing = rival != leader
        # An oracle that bounds its work may leave a gain without naming a rival.
        widths = region.radius * differing if differing.any() else region.radius
        return Finding(leader, self.fixed, gain, notes={"widest": widths.argmax(axis=0, keepdims=True)})

    def _region(self) -> Region:
        """Intervals that hold for all arms and counts at once, by the law of the iterated logarithm."""
        counts, log_term = self.tally.counts, 0.72 * np.log(10.4 * len(self.fixed) / self._delta)
        radius = 1.7 * self._sigma * np.sqrt((np.log(np.log(2 * counts)) + log_term) / counts)
        return Region(self.tally.means, radius)
