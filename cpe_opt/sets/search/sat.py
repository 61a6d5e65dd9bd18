"""CP-SAT, for its own kinds of constraint, and for whole numbers of any size."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from cpe_opt.sets.search.branching import Box
from cpe_opt.sets.search.highs import Solved
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.linear import Rows
from cpe_solvers.rows import whole_rows
from cpe_solvers.stopping import interruptibly

# Sums must stay below 2^62. Each coefficient of a row gets this many bits, and the whole objective these.
_INFINITY, _ROW_BITS, _OBJECTIVE_BITS = 2**62, 30, 40


@dataclass(frozen=True)
class Rules:
    """A CP-SAT model in its text format, and its variable for each column."""

    text: str
    variables: Integers
    # The program's rows and lazy cuts say it all, so the model is only a quicker way to a proof.
    redundant: bool


def solve_sat(
    rows: Rows,
    rules: Rules | None,
    objective: Vector,
    box: Box,
    cutoff: float,
    hint: Vector | None,
    seconds: float,
) -> Solved:
    """Maximise over whole points, leaving out what cannot beat `cutoff`. The rows are rounded outward."""
    from ortools.sat.python import cp_model

    reach = np.maximum(np.abs(box.low), np.abs(box.high))
    if rules is None and reach.sum() >= _INFINITY >> _ROW_BITS:
        return Solved([], math.inf)
    model = cp_model.CpModel()
    proto, variables = model.proto, np.arange(len(objective)) if rules is None else rules.variables
    if rules is None:
        for low, high in zip(box.low.tolist(), box.high.tolist(), strict=True):
            proto.variables.add().domain.extend((int(low), int(high)))
    else:
        proto.parse_text_format(rules.text)
        for column in np.flatnonzero((box.low == box.high) & (reach <= 1)).tolist():
            _add_row(proto, [int(variables[column])], [1], box.low[column], box.high[column])
    rounded = whole_rows(rows, box.low, box.high, _ROW_BITS)
    columns, values = variables[rounded.matrix.indices].tolist(), list(map(int, rounded.matrix.data))
    for (start, end), low, high in zip(
        pairwise(rounded.matrix.indptr), rounded.low, rounded.high, strict=True
    ):
        _add_row(proto, columns[start:end], values[start:end], low, high)

    objective = objective * (reach > 0)  # or a column that is held at 0 could overflow
    unit = math.ldexp(1.0, math.frexp(np.abs(objective) @ reach)[1] - _OBJECTIVE_BITS)
    whole = np.rint(objective / unit)
    doubt = (np.abs(objective / unit - whole) @ reach + 1) * unit * bool(objective.any())
    used = np.flatnonzero(whole)
    proto.objective.vars.extend(variables[used].tolist())
    proto.objective.coeffs.extend((-whole[used]).astype(np.int64).tolist())
    if len(used) and cutoff > -math.inf:
        cutoff -= 2 * doubt
        proto.objective.domain.extend((-_INFINITY, -math.floor(np.clip(cutoff / unit, -(2**60), 2**60))))
    if hint is not None:
        proto.solution_hint.vars.extend(variables.tolist())
        proto.solution_hint.values.extend(list(map(int, hint)))

    points: list[Vector] = []

    class Collector(cp_model.CpSolverSolutionCallback):  # type: ignore[misc]
        def on_solution_callback(self) -> None:
            points.append(np.array(list(self.response_proto.solution), float)[variables])

    solver = _solver(seconds)
    status = interruptibly(lambda: solver.solve(model, Collector()), solver.stop_search)
    if status == cp_model.INFEASIBLE:
        bound = -math.inf
    elif status in (cp_model.OPTIMAL, cp_model.FEASIBLE):  # after any other, the figures are garbage
        bound = -solver.response_proto.inner_objective_lower_bound * unit if len(used) else 0.0
    else:
        bound = math.inf
    return Solved(points, max(bound, cutoff) + doubt)


def _add_row(proto: Any, variables: list[int], coefficients: list[int], low: float, high: float) -> None:
    row = proto.constraints.add().linear
    row.vars.extend(variables)
    row.coeffs.extend(coefficients)
    if low <= high:  # else the domain is empty
        row.domain.extend((int(max(low, -_INFINITY)), int(min(high, _INFINITY))))


def _solver(seconds: float) -> Any:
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
