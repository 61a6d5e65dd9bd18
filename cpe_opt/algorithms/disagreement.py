"""Algorithm 1 of Cao and Krishnamurthy (2019): draw the arms on which the version space disagrees."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Finding, Plan, Task
from cpe_opt.algorithms.steps import Blend, Published, best_rival, draws_until_next_test, equal_draws
from cpe_opt.theory.spheres import Geometry, geometry
from cpe_solvers.arrays import OPEN, Mask, Vector, whole_face
from cpe_solvers.solver import Query, Verdict
from cpe_solvers.version_space import Region


class Disagreement(Published):
    """Each test is over the whole family, so an arm may leave the disagreement and come back."""

    name = "disagreement"
    tests_disagreement = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._delta = needs.delta(task, self.name)
        self._sigma = float(needs.sigma(task, self.name).max())
        self._blend = Blend(needs.means_range(task, self.name))

    def plan(self) -> Plan | None:
        arms = np.flatnonzero(self.fixed == OPEN)
        if not arms.size:
            return None
        draws = draws_until_next_test(self._blend.length, len(arms), self.task.min_round)
        return equal_draws(arms, draws, {"agreed": self.fixed})

    def absorb(self, plan: Plan, values: Vector) -> None:
        super().absorb(plan, values)
        self._blend.add(plan, values, plan.notes["agreed"])

    def judge(self) -> Finding:
        region = self._region()
        decision = self._decide(Query(region, whole_face(len(self.fixed))))
        agreed = np.where(decision.verdicts == Verdict.NO, decision.leader, OPEN).astype(np.int8)
        return Finding(decision.leader, agreed, best_rival(self.oracle, region, decision.leader, agreed)[1])

    def loss_bound(self, chosen: Mask) -> float:
        # Made-up values side with the best set, so they can only overstate its lead.
        return best_rival(self.oracle, self._region(), chosen, self.fixed)[1] if self.round else np.inf

    def _region(self) -> Region:
        return Region(self._blend.means, np.full(len(self.fixed), self._radius(self._blend.length)))

    def _radius(self, t: int) -> float:
        """Δ_t, without the paper's cap at 1, which noise can exceed."""
        shape = self._geometry
        log_term = np.log(shape.arm_count * np.pi**2 * t**2 / self._delta)
        return self._sigma * float(np.sqrt(8 / t * (shape.phi + log_term / shape.psi)))

    @cached_property
    def _geometry(self) -> Geometry:
        return geometry(self.task.sets)
