"""What the MIP and LP tests share: a model of the version space that gains cuts as they are needed."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from time import perf_counter
from traceback import format_exc

import numpy as np

from cpe_solvers.arrays import IN, OUT, Mask, Vector
from cpe_solvers.backends.base import Backend, Model, Solution, Status
from cpe_solvers.checks import require_amount
from cpe_solvers.errors import Error
from cpe_solvers.family import Family
from cpe_solvers.inquiry import Inquiry, InquirySolver, require_modest_size
from cpe_solvers.linear import LinearDescription, Rows
from cpe_solvers.rows import rows_at_least, widened

# Rivals' rows are dense, so only the latest join the model at any one time.
_RIVALS_AT_ONCE = 32


class BackendSolver(InquirySolver):
    """A test that runs on a back end, for at most `work` solves a query."""

    def __init__(self, backend: Backend, work: float) -> None:
        if not isinstance(backend, Backend):
            raise Error(f"backend must be a Backend, such as CpSat(), Glop() or Pulp(), not {backend!r}")
        require_amount("work", work)
        self.backend, self.work = backend, int(work)

    def check(self, family: Family) -> None:
        require_modest_size(family, "a MIP or LP test")
        _describe(family)
        self.backend.check()


class CuttingModel(ABC):
    """The face's linear description, with one more column, the last, which is maximised."""

    def __init__(
        self, inquiry: Inquiry, backend: Backend, solves: int, *, whole: bool, goal: tuple[float, float]
    ) -> None:
        self.inquiry = inquiry
        self.description = description = _describe(inquiry.oracle.family)
        self.arms = slice(len(inquiry.fixed))
        self.model = Model(
            objective=np.append(np.zeros(len(description.low)), 1.0),
            blocks=[],
            low=np.append(description.low, goal[0]),
            high=np.append(description.high, goal[1]),
            whole=np.append(description.whole, True) & whole,
        )
        self.model.low[self.arms][inquiry.fixed == IN] = 1
        self.model.high[self.arms][inquiry.fixed == OUT] = 0
        self.solves_left = solves
        self.backend = backend.session()
        self._row_count = self._rivals_seen = 0
        self.rival_of_row: dict[int, Mask] = {}
        self.add(description.rows)

    @abstractmethod
    def _condition(self, rows: Rows) -> Rows:
        """The rows as the back end should see them."""

    def add(self, rows: Rows) -> None:
        self.model.blocks.append(widened(self._condition(rows), len(self.model.low)))
        self._row_count += len(rows.low)

    def add_dense(self, on_arms: Vector, on_goal: float, low: Vector) -> None:
        """Add the rows `on_arms @ x + on_goal * goal >= low`."""
        coefficients = np.zeros((len(low), len(self.model.low)))
        coefficients[:, self.arms], coefficients[:, -1] = on_arms, on_goal
        self.add(rows_at_least(coefficients, low))

    def add_rivals(self, on_goal: float) -> bool:
        """Add the constraints of the rivals met since the last call. Were there any?"""
        inquiry, region = self.inquiry, self.inquiry.region
        rivals = list(inquiry.rivals.values())[self._rivals_seen :]
        if not rivals:
            return False
        self._rivals_seen += len(rivals)
        del rivals[1:-_RIVALS_AT_ONCE]
        self.rival_of_row.update(enumerate(rivals, self._row_count))
        stack = np.array(rivals)
        low = stack @ (region.centre - region.radius) + inquiry.floor
        self.add_dense(region.against(stack) / inquiry.scale, on_goal, low / inquiry.scale)
        inquiry.oracle.stats.cuts += len(rivals)
        return True

    def add_lazy_cuts(self, point: Vector) -> bool:
        """Add the family's own rows that a solution breaks. Were there any?"""
        cuts = self.description.lazy_cuts(point[:-1]) if self.description.lazy_cuts else None
        if cuts is None or not len(cuts.low):
            return False
        self.add(cuts)
        self.inquiry.oracle.stats.cuts += len(cuts.low)
        return True

    def solve(self) -> Solution:
        """One solve, if the bound on work allows it. A back end's exception is a failed solve."""
        if self.solves_left <= 0:
            return Solution(Status.STOPPED)
        self.solves_left -= 1
        stats, began = self.inquiry.oracle.stats, perf_counter()
        try:
            solution = self.backend.solve(self.model)
        except Exception:
            # A warning is shown once for each text, however many queries fail in the same way.
            warnings.warn(f"A solver failed, so arms stay open.\n{format_exc()}", stacklevel=1)
            solution, self.solves_left = Solution(Status.FAILED), 0
        stats.solver_calls += 1
        stats.solver_seconds += perf_counter() - began
        return (
            solution
            if solution.point is None or np.isfinite(solution.point).all()
            else Solution(Status.FAILED)
        )


def _describe(family: Family) -> LinearDescription:
    description = family.linear()
    if description is None:
        raise Error(
            f"a MIP or LP test needs a linear description, and this {type(family).__name__} has none; "
            "use solver='auto' or 'ftpl'"
        )
    return description
