"""OR-Tools CP-SAT, for MIPs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cpe_solvers.backends import Backend, Model, Solution, Status
from cpe_solvers.errors import require_amount, require_ortools
from cpe_solvers.stopping import interruptibly

INFINITY = 2**62


@dataclass(frozen=True)
class CpSat(Backend):
    """`effort` bounds each solve, in CP-SAT's deterministic seconds."""

    effort: float = 1.0

    solves_lp = False
    bits = 30

    def __post_init__(self) -> None:
        require_amount("effort", self.effort)

    def check(self) -> None:
        require_ortools("sat.python.cp_model")

    def solve(self, model: Model) -> Solution:
        from ortools.sat.python import cp_model

        native = cp_model.CpModel()
        proto = native.proto
        for low, high in zip(model.low.tolist(), model.high.tolist(), strict=True):
            proto.variables.add().domain.extend((int(low), int(high)))
        for columns, values, low, high in model.rows():
            add_row(proto, columns, values, low, high)
        used = np.flatnonzero(model.objective)
        proto.objective.vars.extend(used.tolist())
        proto.objective.coeffs.extend((-model.objective[used]).astype(np.int64).tolist())

        solver = repeatable_solver(self.effort)
        if len(used) == 1:  # a question of feasibility, where its own cuts only double the time
            solver.parameters.cut_level = 0
        solver.parameters.add_lp_constraints_lazily = False
        status = interruptibly(lambda: solver.solve(native), solver.stop_search)

        if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):  # after any other, the values are garbage
            point = np.array(list(solver.response_proto.solution), dtype=np.float64)
            return Solution(Status.OPTIMAL if status == cp_model.OPTIMAL else Status.STOPPED, point)
        others = {cp_model.INFEASIBLE: Status.INFEASIBLE, cp_model.UNKNOWN: Status.STOPPED}
        return Solution(others.get(status, Status.FAILED))


def add_row(proto: Any, variables: list[int], coefficients: list[float], low: float, high: float) -> None:
    """A row of whole numbers. CP-SAT silently truncates any that are not Python's own."""
    row = proto.constraints.add().linear
    row.vars.extend(variables)
    row.coeffs.extend(list(map(int, coefficients)))
    if low <= high:  # else the domain is empty
        row.domain.extend((int(max(low, -INFINITY)), int(min(high, INFINITY))))


def repeatable_solver(seconds: float) -> Any:
    """A solver that stops after these deterministic seconds, and whose proofs can be believed."""
    from ortools.sat.python import cp_model

    solver = cp_model.CpSolver()
    parameters = solver.parameters
    parameters.max_deterministic_time = seconds
    parameters.num_workers = 1  # more are not repeatable
    parameters.catch_sigint_signal = False  # or a later Ctrl-C kills the process outright
    parameters.absolute_gap_limit = 0
    # Presolve has given wrong proofs, and all three cost more than they save on small models.
    parameters.cp_model_presolve = False
    parameters.cp_model_probing_level = 0
    parameters.symmetry_level = 0
    parameters.linearization_level = 2
    return solver
