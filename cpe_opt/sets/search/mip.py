"""The solvers behind a program.

HiGHS solves LPs from the last basis, and MIPs whose numbers are of like size. CP-SAT takes its own kinds of
constraint, and whole numbers of any size.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.backends.cpsat import INFINITY, add_row, repeatable_solver
from cpe_solvers.linear import Box, Rows, whole_rows
from cpe_solvers.stopping import checkpoint, interruptibly

# Most LPs end within this many steps times coefficients. That takes milliseconds, and needs no watching.
_BRIEF = 2e7
# The largest coefficient of the objective. HiGHS's tolerances are absolute, and this makes them small.
_OBJECTIVE_BITS = 12
# More than those tolerances can hide: in a bound, and for each column, for each unit of its range.
_GAP, _PRICE = 1e-5, 2e-7
# The hint is a good set, so the time for heuristics, restarts and strong branching is mostly lost.
_WITH_HINT = {
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pscost_minreliable": 0,
}
# CP-SAT's sums must stay below 2^62. A coefficient gets this many bits, and the whole objective these.
_ROW_BITS, _TOTAL_BITS = 30, 40


@dataclass(frozen=True, slots=True)
class Solved:
    """What a MIP solver found, unchecked, and the total that it proved no point to exceed."""

    points: list[Vector]
    ceiling: float


class LinearProgram:
    """One set of rows, under changing objectives and bounds."""

    def __init__(self, rows: Rows) -> None:
        width = rows.matrix.shape[1]
        self._columns = np.arange(width, dtype=np.int32)
        self._objective, self._scale = np.zeros(width), 1.0
        self._box = Box(np.zeros(width), np.ones(width))
        self._highs = _load(rows, self._objective, self._box, np.zeros(width, bool))
        self._brief, self._long = int(_BRIEF / (rows.matrix.nnz + 2000)), 10_000 + 20 * sum(rows.matrix.shape)
        _set(self._highs, simplex_strategy=0, simplex_iteration_limit=self._brief)

    def add(self, rows: Rows) -> None:
        matrix = rows.matrix
        self._highs.addRows(
            len(rows.low), rows.low, rows.high, matrix.nnz, matrix.indptr, matrix.indices, matrix.data
        )

    def solve(self, objective: Vector, box: Box) -> tuple[Vector, Vector] | None:
        """The best point and its duals. None for any other outcome."""
        highs, columns = self._highs, self._columns
        if objective is not self._objective:
            self._objective, self._scale = objective, _scale(objective)
            highs.changeColsCost(len(columns), columns, -objective * self._scale)
        changed = columns[(box.low != self._box.low) | (box.high != self._box.high)]
        highs.changeColsBounds(len(changed), changed, box.low[changed], box.high[changed])
        self._box = box
        checkpoint()
        highs.run()
        if highs.getModelStatus().name == "kIterationLimit":
            _set(highs, simplex_iteration_limit=self._long)
            try:
                _run(highs)
            finally:
                _set(highs, simplex_iteration_limit=self._brief)
        if highs.getModelStatus().name != "kOptimal":
            return None
        solution = highs.getSolution()
        return np.array(solution.col_value), np.array(solution.row_dual) / -self._scale

    def ray(self) -> Vector | None:
        """If the last solve found no point, duals that may prove that there is none."""
        if self._highs.getModelStatus().name != "kInfeasible":
            return None
        _, exists, ray = self._highs.getDualRay()
        return -np.array(ray) if exists else None

    @property
    def unbounded(self) -> bool:
        return "Unbounded" in self._highs.getModelStatus().name


def solve_mip(
    rows: Rows, objective: Vector, box: Box, whole: Mask, cutoff: float, hint: Vector | None, nodes: int
) -> Solved:
    """Maximise, leaving out what cannot beat `cutoff`. Only for rows whose numbers are of like size."""
    scale = _scale(objective)
    doubt = (_GAP + _PRICE * np.minimum(box.high - box.low, 1e4).sum()) / scale
    cutoff -= 2 * doubt
    highs = _load(rows, -objective * scale, box, whole)
    _set(highs, mip_rel_gap=0.0, mip_max_nodes=nodes, mip_detect_symmetry=False, mip_allow_restart=False)
    _set(highs, objective_bound=-cutoff * scale)
    if hint is not None:
        _set(highs, **_WITH_HINT)
        highs.setSolution(len(hint), np.arange(len(hint), dtype=np.int32), hint)
    points: list[Vector] = []
    highs.cbMipSolution.subscribe(lambda event: points.append(np.array(event.data_out.mip_solution)))
    _run(highs)
    status, info = highs.getModelStatus().name, highs.getInfo()
    if highs.getSolution().value_valid:
        points.append(np.array(highs.getSolution().col_value))
    if status in ("kInfeasible", "kObjectiveBound"):
        bound = -math.inf
    elif status in ("kOptimal", "kSolutionLimit") and info.valid:  # the latter is the limit on nodes
        bound = -info.mip_dual_bound / scale
    else:
        bound = math.inf
    # Below the cutoff it calls any point optimal.
    return Solved(points, max(bound, cutoff) + doubt)


def _scale(objective: Vector) -> float:
    return math.ldexp(1.0, _OBJECTIVE_BITS - math.frexp(np.abs(objective).max())[1])


def _load(rows: Rows, costs: Vector, box: Box, whole: Mask) -> Any:
    import highspy

    highs, matrix = highspy.Highs(), rows.matrix
    # Presolve would discard the basis, and it is where wrong proofs have been reported.
    _set(highs, output_flag=False, presolve="off")
    form = int(highspy.MatrixFormat.kRowwise), int(highspy.ObjSense.kMinimize), 0.0
    numbers = costs, box.low, box.high, rows.low, rows.high, matrix.indptr, matrix.indices, matrix.data
    highs.passModel(len(costs), len(rows.low), matrix.nnz, *form, *numbers, whole.astype(np.int32))
    return highs


def _set(highs: Any, **options: object) -> None:
    for name, value in options.items():
        highs.setOptionValue(name, value)


def _run(highs: Any) -> None:
    # HiGHS reads its time limit in every loop, which is more often than it calls back.
    try:
        interruptibly(highs.run, lambda: _set(highs, time_limit=0.0))
    finally:
        _set(highs, time_limit=math.inf)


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
    if rules is None and reach.sum() >= INFINITY >> _ROW_BITS:
        return Solved([], math.inf)
    model = cp_model.CpModel()
    proto, variables = model.proto, np.arange(len(objective)) if rules is None else rules.variables
    if rules is None:
        for low, high in zip(box.low.tolist(), box.high.tolist(), strict=True):
            proto.variables.add().domain.extend((int(low), int(high)))
    else:
        proto.parse_text_format(rules.text)
        for column in np.flatnonzero((box.low == box.high) & (reach <= 1)).tolist():
            add_row(proto, [int(variables[column])], [1], box.low[column], box.high[column])
    rounded = whole_rows(rows, box.low, box.high, _ROW_BITS)
    for columns, values, low, high in rounded.each():
        add_row(proto, variables[columns].tolist(), values, low, high)

    objective = objective * (reach > 0)  # or a column that is held at 0 could overflow
    unit = math.ldexp(1.0, math.frexp(np.abs(objective) @ reach)[1] - _TOTAL_BITS)
    whole = np.rint(objective / unit)
    doubt = (np.abs(objective / unit - whole) @ reach + 1) * unit * bool(objective.any())
    used = np.flatnonzero(whole)
    proto.objective.vars.extend(variables[used].tolist())
    proto.objective.coeffs.extend((-whole[used]).astype(np.int64).tolist())
    if len(used) and cutoff > -math.inf:
        cutoff -= 2 * doubt
        proto.objective.domain.extend((-INFINITY, -math.floor(np.clip(cutoff / unit, -(2**60), 2**60))))
    if hint is not None:
        proto.solution_hint.vars.extend(variables.tolist())
        proto.solution_hint.values.extend(list(map(int, hint)))

    points: list[Vector] = []

    class Collector(cp_model.CpSolverSolutionCallback):  # type: ignore[misc]
        def on_solution_callback(self) -> None:
            points.append(np.array(list(self.response_proto.solution), float)[variables])

    solver = repeatable_solver(seconds)
    status = interruptibly(lambda: solver.solve(model, Collector()), solver.stop_search)
    if status == cp_model.INFEASIBLE:
        bound = -math.inf
    elif status in (cp_model.OPTIMAL, cp_model.FEASIBLE):  # after any other, the figures are garbage
        bound = -solver.response_proto.inner_objective_lower_bound * unit if len(used) else 0.0
    else:
        bound = math.inf
    return Solved(points, max(bound, cutoff) + doubt)
