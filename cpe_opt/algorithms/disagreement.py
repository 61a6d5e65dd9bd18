"""Algorithm 1 of Cao and Krishnamurthy (2019): draw the arms on which the version space disagrees."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Finding, Plan, Task
from cpe_opt.algorithms.published import Blend, WithRegion
from cpe_solvers.arrays import OPEN, Vector, whole_face
from cpe_solvers.solver import Query, Verdict
from cpe_solvers.version_space import Region


class Disagreement(WithRegion):
    """Each test is over the whole family, so an arm may leave the disagreement and come back."""

    name = "disagreement"
    tests_disagreement = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._blend = Blend(needs.means_range(task, self.name))

    def plan(self) -> Plan | None:
        return self._until_next_test(
            np.flatnonzero(self.fixed == OPEN), self._blend.length, {"agreed": self.fixed}
        )

    def absorb(self, plan: Plan, values: Vector) -> None:
        super().absorb(plan, values)
        self._blend.add(plan, values, plan.notes["agreed"])

    def judge(self) -> Finding:
        region = self._region()
        decision = self._decide(Query(region, whole_face(len(self.fixed))))
        agreed = np.where(decision.verdicts == Verdict.NO, decision.leader, OPEN).astype(np.int8)
        return Finding(decision.leader, agreed, self._best_rival(region, decision.leader, agreed)[1])

    def _region(self) -> Region:
        """Made-up values side with the best set, so they can only overstate its lead."""
        return Region(self._blend.means, np.full(len(self.fixed), self._radius(self._blend.length)))

    def _radius(self, t: int) -> float:
        """Δ_t, without the paper's cap at 1, which noise can exceed."""
        shape = self._geometry
        log_term = np.log(shape.arm_count * np.pi**2 * t**2 / self._delta)
        return float(self._sigma.max() * np.sqrt(8 / t * (shape.phi + log_term / shape.psi)))
