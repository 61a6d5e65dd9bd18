"""The exact test: a MIP with cutting planes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.backends.base import Backend, Status
from cpe_solvers.cutting import BackendSolver, CuttingModel, describe
from cpe_solvers.errors import Error
from cpe_solvers.family import Family
from cpe_solvers.feasibility import Feasibility, RegionFeasibility
from cpe_solvers.linear import Rows
from cpe_solvers.oracle import Oracle
from cpe_solvers.rows import loose_rows, rows_at_least, whole_rows

_WHOLE_TOLERANCE = 1e-4


class Exact(BackendSolver):
    """YES means a set in the version space. `work` is the most MIP solves for one query.

    Local search finds most witnesses. Then one MIP asks for a set that flips any of the remaining arms.

    >>> import cpe_opt as cpe
    >>> solver = cpe.Exact(cpe.CpSat(effort=0.1), work=50)
    >>> cpe.disagreement(cpe.TopK(["a", "b", "c"], 1), [1.0, 0.9, 0.0], 0.1, solver=solver)["c"].name
    'NO'
    """

    def __init__(self, backend: Backend, work: float = 200) -> None:
        super().__init__(backend, work)
        if not backend.solves_mip:
            raise Error(f"{type(backend).__name__} solves no MIPs; use it with Relaxed")

    def check(self, family: Family) -> None:
        super().check(family)
        if describe(Oracle(family)).continuous and not self.backend.solves_lp:
            raise Error(
                f"{type(self.backend).__name__} takes no continuous variables, and this program has some; "
                "use solver='auto' or 'cbc'"
            )

    def pursue(self, problem: Feasibility) -> None:
        for arm in problem.pending_arms():
            problem.seek_witness(arm)
        reserve = self.work // 10
        if problem.pending.any():
            _Mip(problem, self.backend, self.work - reserve).ask(problem.open)
        # If that was too hard, ask about the easy arms alone rather than answer for none.
        if problem.pending.any() and (easy := problem.pending & problem.screened(*problem.first_cuts)).any():
            _Mip(problem, self.backend, reserve).ask(easy)


class _Mip(CuttingModel):
    """The goal is 1 if the set flips an arm in question, and else 0.

    The leader is a solution with a goal of 0, so "infeasible" is the solver's mistake, and is not believed.
    """

    def __init__(self, problem: Feasibility, backend: Backend, solves: int) -> None:
        super().__init__(problem, backend, solves, whole=True)

    def _condition(self, rows: Rows) -> Rows:
        if self.description.continuous:
            return loose_rows(rows)
        return whole_rows(rows, self.model.low, self.model.high, self.backend.bits)

    def _cut_rows(self, coefficients: Vector, at_leader: Vector, slacks: Vector) -> Rows:
        coefficients[:, -1] = np.minimum(slacks, 0)  # what the leader lacks is owed only at a goal of 1
        return self._condition(rows_at_least(coefficients, at_leader - np.maximum(slacks, 0)))

    def ask(self, arms: Mask) -> None:
        problem, asked = self.problem, 0
        self.add_recent_cuts()
        while remaining := int((arms & problem.pending).sum()):
            if remaining != asked:
                self._require_change(problem.leader, arms & problem.pending)
                asked = remaining
            solution = self.solve()
            point = None if solution.point is None else self._rounded(solution.point)
            if point is None or (point[-1] == 0 and solution.status is not Status.OPTIMAL):
                return
            if point[-1] == 0:
                problem.rule_out(arms)
            elif not (self.add_lazy_cuts(point) or self._examine(point[self.arms] > 0)):
                return

    def _examine(self, candidate: Mask) -> bool:
        """Make the candidate a witness, or cut it off. False if the oracle cannot tell which is right."""
        problem = self.problem
        # Rows were rounded outward, so the candidate may be no set, or break a cut that the model has.
        if (found := problem.oracle.search(np.zeros(len(candidate)), candidate.astype(np.int8))) is not None:
            shortfall = problem.try_witness(candidate)
            if shortfall is None or 0 < shortfall <= found.excess:  # its known term may be that much higher
                return False
            if shortfall > 0 and self.description.is_hull and isinstance(problem, RegionFeasibility):
                for group in exchange_cuts(problem, self.description.rows, candidate):
                    self._require_change(candidate, group)
                    problem.oracle.stats.cuts += 1
            if self.add_recent_cuts() or shortfall == 0:
                return True
        self._require_change(candidate, problem.open)
        return True

    def _require_change(self, chosen: Mask, arms: Mask) -> None:
        """The goal is at most the number of these arms on which the solution differs from `chosen`."""
        row = np.zeros((1, len(self.model.low)))
        row[0, self.arms], row[0, -1] = np.where(chosen, -1.0, 1.0) * arms, -1
        self.add(rows_at_least(row, row[:, self.arms] @ chosen))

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


def exchange_cuts(problem: RegionFeasibility, rows: Rows, refuted: Mask) -> Iterator[Mask]:
    """Groups of arms, such that no set of the version space agrees with `refuted` on a whole group.

    The `rows` alone must say what a set is. `refuted` differs from its strongest rival by exchanges that
    share no row, such as alternating cycles. Any set that agrees with it on an exchange, and on each row
    that the exchange pushes towards a limit, can make the same exchange, and gains as much by it.
    """
    weights, touches = problem.region.favouring(refuted), abs(rows.matrix)
    step = problem.search(weights).chosen.astype(np.float64) - refuted
    left = step != 0
    while left.any():
        exchange = np.arange(len(left)) == left.argmax()
        while (linked := left & ~exchange & (touches @ exchange @ touches > 0)).any():
            exchange |= linked
        left &= ~exchange
        if weights @ (step * exchange) > -problem.floor:
            push = rows.matrix @ (step * exchange)
            at_risk = ((push > 0) & (rows.high < np.inf)) | ((push < 0) & (rows.low > -np.inf))
            yield exchange | (at_risk @ touches > 0)
