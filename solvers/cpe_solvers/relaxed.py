"""The relaxation: an LP with cutting planes, whose every NO the oracle checks."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Vector
from cpe_solvers.backends.base import Backend, Status
from cpe_solvers.cutting import BackendSolver, CuttingModel
from cpe_solvers.errors import Error
from cpe_solvers.inquiry import Inquiry
from cpe_solvers.linear import Rows
from cpe_solvers.rows import unit_rows
from cpe_solvers.screen import screen_arm, screened
from cpe_solvers.witnesses import RESOLUTION, seek_witness, shortfall

# With no duals to check, an LP's own optimum must clear zero by this much, in the inquiry's unit.
_UNCHECKED_MARGIN = 1e-4


class Relaxed(BackendSolver):
    """YES means a point of the linear description. `work` is the most LP solves for one query."""

    def __init__(self, backend: Backend, work: float = 5_000) -> None:
        super().__init__(backend, work)
        if not backend.solves_lp:
            raise Error(f"{type(backend).__name__} solves no LPs; use it with Exact")

    def pursue(self, inquiry: Inquiry) -> None:
        program = None
        for arm in inquiry.pending_arms():
            seek_witness(inquiry, arm)
            if inquiry.pending[arm]:
                program = program or _Lp(inquiry, self.backend, self.work)
                program.ask(arm)


class _Lp(CuttingModel):
    """The goal is the least room that the point has in any rival's constraint. Below 0 means NO."""

    def __init__(self, inquiry: Inquiry, backend: Backend, solves: int) -> None:
        # Bounds that no point reaches, so that the rivals' rows carry the whole dual weight.
        reach = 2.0 * len(inquiry.fixed) - inquiry.floor / inquiry.scale + 1
        super().__init__(inquiry, backend, solves, whole=False, goal=(-reach, reach))

    def _condition(self, rows: Rows) -> Rows:
        return unit_rows(rows)  # leaves rivals' rows, whose largest coefficient is the goal's, as they are

    def ask(self, arm: int) -> None:
        model = self.model
        bounds = model.low[arm], model.high[arm]
        model.low[arm] = model.high[arm] = not self.inquiry.leader[arm]
        self.add_rivals(on_goal=-1)
        while self.inquiry.pending[arm] and self._step(arm):
            pass
        model.low[arm], model.high[arm] = bounds

    def _step(self, arm: int) -> bool:
        """Solve once, and answer or cut. Is another solve worth while?"""
        inquiry, solution = self.inquiry, self.solve()
        if solution.status is not Status.OPTIMAL or solution.point is None:
            return False
        room = solution.point[-1]
        if room < 0 and solution.duals is not None:
            self._check_proof(arm, solution.duals)
        elif room < -_UNCHECKED_MARGIN:
            inquiry.rule_out(arm)
        if not inquiry.pending[arm]:
            return False
        if self.add_lazy_cuts(solution.point):
            return True
        point = solution.point[self.arms].clip(0, 1)
        missing = shortfall(inquiry, point)
        if missing is not None and missing <= RESOLUTION * inquiry.scale:
            inquiry.confirm(np.abs(point - inquiry.leader) >= 1 - RESOLUTION)
        return self.add_rivals(on_goal=-1)

    def _check_proof(self, arm: int, duals: Vector) -> None:
        """The duals mix the rivals into one constraint that no challenger should meet. Let the oracle say."""
        shares = np.abs(duals[list(self.rival_of_row)])
        if not 0 < shares.sum() < np.inf:
            return
        mixture = shares / shares.sum() @ np.array(list(self.rival_of_row.values()))
        if self.description.is_hull:  # the oracle's answer for the other arms is then the LP's own
            self.inquiry.rule_out(screened(self.inquiry, mixture))
        else:
            screen_arm(self.inquiry, arm, mixture)
