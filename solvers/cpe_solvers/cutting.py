"""What the MIP and LP tests share: a model of the version space that gains cuts as they are needed."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from time import perf_counter
from traceback import format_exc

import numpy as np

from cpe_solvers.arrays import IN, OUT, Vector
from cpe_solvers.backends.base import Backend, Model, Solution, Status
from cpe_solvers.errors import Error, require_amount
from cpe_solvers.family import Family
from cpe_solvers.feasibility import Feasibility, FeasibilitySolver, require_modest_size
from cpe_solvers.linear import LinearDescription, Rows
from cpe_solvers.oracle import Oracle
from cpe_solvers.rounding import relative_error
from cpe_solvers.rows import widened
from cpe_solvers.version_space import Constraint


class BackendSolver(FeasibilitySolver):
    """A test that runs on a back end, for at most `work` solves a query."""

    def __init__(self, backend: Backend, work: float) -> None:
        if not isinstance(backend, Backend):
            raise Error(f"backend must be a Backend, such as CpSat(), Glop() or Pulp(), not {backend!r}")
        require_amount("work", work)
        self.backend, self.work = backend, int(work)

    def check(self, family: Family) -> None:
        require_modest_size(family, "a MIP or LP test")
        describe(Oracle(family))
        self.backend.check()


class CuttingModel(ABC):
    """The face's linear description, with one more column, the last, which is maximised."""

    def __init__(self, problem: Feasibility, backend: Backend, solves: int, *, whole: bool) -> None:
        self.problem = problem
        self.description = description = describe(problem.oracle)
        self.arms = slice(len(problem.fixed))
        self.model = Model(
            objective=np.append(np.zeros(len(description.low)), 1.0),
            blocks=[],
            low=np.append(description.low, 0.0),
            high=np.append(description.high, 1.0),
            whole=np.append(description.whole, True) & whole,
        )
        self.model.low[self.arms][problem.fixed == IN] = 1
        self.model.high[self.arms][problem.fixed == OUT] = 0
        has_known = problem.oracle.family.has_known and description.known is not None
        self.known = np.zeros(len(self.model.low))
        if has_known:
            self.known[:-1] = description.known
        self.solves_left = solves
        self.backend = backend.session()
        self.cut_of_row: dict[int, Constraint] = {}
        self._cuts_seen: set[bytes] = set()
        self._row_count = 0
        self.add(self._condition(description.rows))
        self._add_cuts(list(problem.first_cuts))

    @abstractmethod
    def _condition(self, rows: Rows) -> Rows:
        """The family's rows as the back end should see them."""

    @abstractmethod
    def _cut_rows(self, coefficients: Vector, at_leader: Vector, slacks: Vector) -> Rows:
        """The cuts `coefficients @ x - at_leader + slacks >= 0`, with the goal's column filled in."""

    def add(self, rows: Rows) -> None:
        self.model.blocks.append(widened(rows, len(self.model.low)))
        self._row_count += len(rows.low)

    def add_recent_cuts(self) -> bool:
        """Add the cuts that points have broken since the last call. Were any of them new?"""
        recent = self.problem.recent_cuts
        if cuts := [cut for key, cut in recent.items() if key not in self._cuts_seen]:
            self._cuts_seen.update(recent)
            self._add_cuts(cuts)
        return bool(cuts)

    def add_lazy_cuts(self, point: Vector) -> bool:
        """Add the family's own rows that a solution breaks. Were there any?"""
        cuts = self.description.lazy_cuts(point[:-1]) if self.description.lazy_cuts else None
        if cuts is None or not len(cuts.low):
            return False
        self.add(self._condition(cuts))
        self.problem.oracle.stats.cuts += len(cuts.low)
        return True

    def solve(self) -> Solution:
        """One solve, if the bound on work allows it. A back end's exception is a failed solve."""
        if self.solves_left <= 0:
            return Solution(Status.STOPPED)
        self.solves_left -= 1
        stats, began = self.problem.oracle.stats, perf_counter()
        try:
            solution = self.backend.solve(self.model)
        except Exception:
            # A warning is shown once for each text, however many queries fail in the same way.
            warnings.warn(f"A solver failed, so it settled no arm.\n{format_exc()}", stacklevel=1)
            solution, self.solves_left = Solution(Status.FAILED), 0
        stats.solver_calls += 1
        stats.solver_seconds += perf_counter() - began
        return (
            solution
            if solution.point is None or np.isfinite(solution.point).all()
            else Solution(Status.FAILED)
        )

    def _add_cuts(self, cuts: list[Constraint]) -> None:
        problem, weights = self.problem, np.array([cut.weights for cut in cuts])
        coefficients = np.tile(self.known, (len(cuts), 1))
        coefficients[:, self.arms] += weights
        leader_known = problem.oracle.family.known(problem.leader)
        reach = np.abs(coefficients) @ np.maximum(np.abs(self.model.low), np.abs(self.model.high))
        allowance = relative_error(len(self.known)) * (
            reach + np.abs(weights).sum(axis=1) + abs(leader_known)
        )
        at_leader = weights @ problem.leader + leader_known - allowance
        slacks, unit = np.array([cut.slack for cut in cuts]), max(problem.scale, np.abs(self.known).max())
        self.cut_of_row.update(enumerate(cuts, self._row_count))
        self.add(self._cut_rows(coefficients / unit, at_leader / unit, slacks / unit))
        problem.oracle.stats.cuts += len(cuts)


def describe(oracle: Oracle) -> LinearDescription:
    description = oracle.linear
    if description is None or (oracle.family.has_known and description.known is None):
        raise Error(
            f"a MIP or LP test needs a linear description, and this {type(oracle.family).__name__} has none; "
            "use solver='auto' or 'ftpl'"
        )
    return description
