"""The exact test: a MIP with cutting planes."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.backends.base import Backend, Status
from cpe_solvers.cutting import BackendSolver, CuttingModel
from cpe_solvers.errors import Error
from cpe_solvers.exchanges import dooming_arms
from cpe_solvers.inquiry import Inquiry
from cpe_solvers.linear import Rows
from cpe_solvers.rows import whole_rows
from cpe_solvers.screen import screened
from cpe_solvers.witnesses import seek_witness, try_witness

_WHOLE_TOLERANCE = 1e-4


class Exact(BackendSolver):
    """YES means a set in the version space. `work` is the most MIP solves for one query.

    Local search finds most witnesses. Then one MIP asks for a set that flips any of the remaining arms.
    """

    def __init__(self, backend: Backend, work: float = 200) -> None:
        super().__init__(backend, work)
        if not backend.solves_mip:
            raise Error(f"{type(backend).__name__} solves no MIPs; use it with Relaxed")

    def pursue(self, inquiry: Inquiry) -> None:
        for arm in inquiry.pending_arms():
            seek_witness(inquiry, arm)
        reserve = self.work // 10
        if inquiry.pending.any():
            _Mip(inquiry, self.backend, self.work - reserve).ask(inquiry.open)
        # If that was too hard, ask about the easy arms alone rather than answer for none.
        if inquiry.pending.any() and (easy := inquiry.pending & screened(inquiry)).any():
            _Mip(inquiry, self.backend, reserve).ask(easy)


class _Mip(CuttingModel):
    """The goal is 1 if the set flips an arm in question, and else 0.

    The version space is never empty, so "infeasible" can only be the solver's mistake, and is not believed.
    """

    def __init__(self, inquiry: Inquiry, backend: Backend, solves: int) -> None:
        super().__init__(inquiry, backend, solves, whole=True, goal=(0, 1))

    def _condition(self, rows: Rows) -> Rows:
        return whole_rows(rows, self.model.low, self.model.high, self.backend.bits)

    def ask(self, arms: Mask) -> None:
        inquiry, asked = self.inquiry, 0
        self.add_rivals(on_goal=0)
        while remaining := int((arms & inquiry.pending).sum()):
            if remaining != asked:
                self._require_change(inquiry.leader, arms & inquiry.pending)
                asked = remaining
            solution = self.solve()
            point = None if solution.point is None else self._rounded(solution.point)
            if point is None or (point[-1] == 0 and solution.status is not Status.OPTIMAL):
                return
            if point[-1] == 0:
                inquiry.rule_out(arms)
            elif not (self.add_lazy_cuts(point) or self._examine(point[self.arms] > 0)):
                return

    def _examine(self, candidate: Mask) -> bool:
        """Make the candidate a witness, or cut it off. False if the oracle cannot tell which is right."""
        inquiry = self.inquiry
        # Rows were rounded outward, so the candidate may be no set, or break a constraint that the model has.
        if inquiry.oracle.search(inquiry.region.centre, candidate.astype(np.int8)) is not None:
            missing = try_witness(inquiry, candidate)
            if missing is None:
                return False
            if missing > 0 and self.description.is_hull:
                for group in dooming_arms(inquiry, self.description.rows, candidate):
                    self._require_change(candidate, group)
                    inquiry.oracle.stats.cuts += 1
            if self.add_rivals(on_goal=0) or missing == 0:
                return True
        self._require_change(candidate, inquiry.open)
        return True

    def _require_change(self, chosen: Mask, arms: Mask) -> None:
        """The goal is at most the number of these arms on which the solution differs from `chosen`."""
        signs = np.where(chosen, -1.0, 1.0) * arms
        self.add_dense(signs[None], -1, np.array([signs @ chosen]))

    def _rounded(self, point: Vector) -> Vector | None:
        """The point with its whole columns made exactly so. None if it is not a solution of the model."""
        model = self.model
        rounded = np.where(model.whole, np.rint(point), point)
        sound = (
            (np.abs(rounded - point) <= _WHOLE_TOLERANCE)
            & (rounded > model.low - 1)
            & (rounded < model.high + 1)
        )
        return rounded if sound.all() else None
