"""Algorithm 3 of Cao and Krishnamurthy (2019): successive accepts and rejects with normalised gaps."""

from __future__ import annotations

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Plan, Task
from cpe_opt.algorithms.published import Blend, Phased
from cpe_opt.theory.gaps import widest_gap
from cpe_solvers.arrays import OPEN, Face, Mask, Vector, whole_face
from cpe_solvers.oracle import best_set


class AcceptReject(Phased):
    """Decided arms are never fixed for the oracle. Made-up values steer it instead."""

    name = "accept-reject"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._blend = Blend(needs.means_range(task, self.name))

    def absorb(self, plan: Plan, values: Vector) -> None:
        super().absorb(plan, values)
        self._blend.add(plan, values, self.decided)

    def _clearest(self, decided: Face) -> tuple[int, Mask]:
        leader = best_set(self.oracle, self._blend.means, whole_face(len(decided))).chosen
        return widest_gap(self.oracle, self._blend.means, leader, among=decided == OPEN), leader

    def _answer(self, decided: Face, leader: Mask) -> Mask:
        """The accepted arms once all are decided, provided that they form a feasible set."""
        accepted = None if OPEN in decided else self.oracle.search(self._blend.means, decided)
        return leader if accepted is None else accepted.chosen
