"""OR-Tools CP-SAT, for MIPs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_solvers.backends import Backend, Model, Solution, Status
from cpe_solvers.errors import require_amount, require_ortools
from cpe_solvers.stopping import interruptibly

_INFINITY = 2**62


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
            row = proto.constraints.add().linear
            row.vars.extend(columns)
            row.coeffs.extend(list(map(int, values)))
            row.domain.extend((int(max(low, -_INFINITY)), int(min(high, _INFINITY))))
        used = np.flatnonzero(model.objective)
        proto.objective.vars.extend(used.tolist())
        proto.objective.coeffs.extend((-model.objective[used]).astype(np.int64).tolist())

        solver = cp_model.CpSolver()
        parameters = solver.parameters
        parameters.max_deterministic_time = self.effort
        parameters.num_workers = 1  # more are not repeatable
        parameters.catch_sigint_signal = False  # or a later Ctrl-C kills the process outright
        # Presolve has given wrong proofs, and all three cost more than they save on small models.
        parameters.cp_model_presolve = False
        parameters.cp_model_probing_level = 0
        parameters.symmetry_level = 0
        parameters.linearization_level = 2
        if len(used) == 1:  # a question of feasibility, where its own cuts only double the time
            parameters.cut_level = 0
        parameters.add_lp_constraints_lazily = False
        status = interruptibly(lambda: solver.solve(native), solver.stop_search)

        if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):  # after any other, the values are garbage
            return Solution(
                Status.OPTIMAL if status == cp_model.OPTIMAL else Status.STOPPED,
                np.array(list(solver.response_proto.solution), dtype=np.float64),
                bound=-float(solver.response_proto.inner_objective_lower_bound),
            )
        others = {cp_model.INFEASIBLE: Status.INFEASIBLE, cp_model.UNKNOWN: Status.STOPPED}
        return Solution(others.get(status, Status.FAILED))
