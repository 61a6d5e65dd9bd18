"""The relaxation: an LP with cutting planes, whose every NO the oracle checks."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Vector
from cpe_solvers.backends.base import Backend, Status
from cpe_solvers.cutting import BackendSolver, CuttingModel
from cpe_solvers.errors import Error
from cpe_solvers.feasibility import RESOLUTION, Feasibility, mixture
from cpe_solvers.linear import Rows
from cpe_solvers.rows import rows_at_least, unit_rows

# With no duals to check, an LP's own optimum must clear zero by this much of the largest weight.
_UNCHECKED_MARGIN = 1e-4


class Relaxed(BackendSolver):
    """YES means a point of the linear description. `work` is the most LP solves for one query."""

    def __init__(self, backend: Backend, work: float = 5_000) -> None:
        super().__init__(backend, work)
        if not backend.solves_lp:
            raise Error(f"{type(backend).__name__} solves no LPs; use it with Exact")

    def pursue(self, problem: Feasibility) -> None:
        for arm in problem.pending_arms():
            problem.seek_witness(arm)
        if problem.pending.any():
            program = _Lp(problem, self.backend, self.work, whole=False)
            for arm in problem.pending_arms():
                program.ask(arm)


class _Lp(CuttingModel):
    """The goal is the least room that the point has in any cut. Below 0 means NO."""

    def _condition(self, rows: Rows) -> Rows:
        return unit_rows(rows)

    def _cut_rows(self, coefficients: Vector, at_leader: Vector, slacks: Vector) -> Rows:
        model, low = self.model, at_leader - slacks
        # Bounds on the goal that no point reaches, so that the cuts carry the whole dual weight.
        reach = np.abs(coefficients) @ np.maximum(np.abs(model.low), np.abs(model.high))
        model.low[-1] = min(model.low[-1], (-reach - low).min() - 1)
        model.high[-1] = max(model.high[-1], (reach - low).min() + 1)
        coefficients[:, -1] = -1
        return rows_at_least(coefficients, low)

    def ask(self, arm: int) -> None:
        model = self.model
        self.add_recent_cuts()
        bounds = model.low[arm], model.high[arm]
        model.low[arm] = model.high[arm] = not self.problem.leader[arm]
        while self.problem.pending[arm] and self._step(arm):
            pass
        model.low[arm], model.high[arm] = bounds

    def _step(self, arm: int) -> bool:
        """Solve once, and answer or cut. Is another solve worth while?"""
        problem, solution = self.problem, self.solve()
        proven = solution.status is Status.OPTIMAL
        if solution.point is None or not (proven or solution.duals is not None):
            return False
        room = solution.point[-1]
        if room < 0 and solution.duals is not None:
            self._check_proof(arm, solution.duals)
        elif room < -_UNCHECKED_MARGIN:
            problem.rule_out(arm)
        if not problem.pending[arm]:
            return False
        if self.add_lazy_cuts(solution.point):
            return True
        point = solution.point[self.arms].clip(0, 1)
        worst = problem.separate(point, float(self.known @ solution.point))
        if worst is not None and worst[0] <= RESOLUTION * problem.scale:
            problem.confirm(np.abs(point - problem.leader) >= 1 - RESOLUTION)
        return self.add_recent_cuts()

    def _check_proof(self, arm: int, duals: Vector) -> None:
        """The duals mix the cuts into one that no challenger should meet. Let the oracle say."""
        shares = np.abs(duals[list(self.cut_of_row)])
        if not 0 < shares.sum() < np.inf:
            return
        cut = mixture(list(self.cut_of_row.values()), shares)
        if self.description.is_hull:  # the oracle's answer for the other arms is then the LP's own
            self.problem.rule_out(self.problem.screened(cut))
        else:
            self.problem.screen_arm(arm, cut, prove=True)
