"""OR-Tools GLOP, for LPs. A session starts each solve from the last basis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cpe_solvers.arrays import Vector
from cpe_solvers.backends import Backend, Model, Solution, Status
from cpe_solvers.errors import require_amount, require_ortools
from cpe_solvers.stopping import interruptibly


@dataclass(frozen=True)
class Glop(Backend):
    """`iterations` bounds each solve."""

    iterations: int = 100_000

    solves_mip = False

    def __post_init__(self) -> None:
        require_amount("iterations", self.iterations)

    def check(self) -> None:
        require_ortools("linear_solver.pywraplp")

    def session(self) -> Backend:
        return _Session(int(self.iterations))

    def solve(self, model: Model) -> Solution:
        return self.session().solve(model)


class _Session(Backend):
    def __init__(self, iterations: int) -> None:
        from ortools.linear_solver import linear_solver_pb2, pywraplp

        self._messages = linear_solver_pb2
        self._solver = pywraplp.Solver.CreateSolver("GLOP")
        # Presolve would discard the basis, and report an unbounded model as infeasible.
        self._parameters = (
            f"use_preprocessing:false use_dual_simplex:true max_number_of_iterations:{iterations}"
        )
        self._columns: list[Any] = []
        self._blocks, self._numbers = 0, np.empty((0, 3))

    def solve(self, model: Model) -> Solution:
        if self._columns:
            self._update(model)
        elif not self._load(model):
            return Solution(Status.FAILED)
        self._blocks, self._numbers = len(model.blocks), _column_numbers(model)

        solver = self._solver
        status = interruptibly(solver.Solve, solver.InterruptSolve)
        if status != solver.OPTIMAL:
            stopped = dict.fromkeys((solver.FEASIBLE, solver.NOT_SOLVED), Status.STOPPED)
            return Solution({solver.INFEASIBLE: Status.INFEASIBLE, **stopped}.get(status, Status.FAILED))
        # Read it all now: once the model changes, every value reads as 0.
        response = self._messages.MPSolutionResponse()
        solver.FillSolutionResponseProto(response)
        return Solution(Status.OPTIMAL, np.array(response.variable_value), np.array(response.dual_value))

    def _load(self, model: Model) -> bool:
        proto = self._messages.MPModelProto(maximize=True)
        for low, high, worth in _column_numbers(model).tolist():
            proto.variable.add(lower_bound=low, upper_bound=high, objective_coefficient=worth)
        for columns, values, low, high in model.rows():
            proto.constraint.add(var_index=columns, coefficient=values, lower_bound=low, upper_bound=high)
        complaint = self._solver.LoadModelFromProto(proto)
        self._solver.SetSolverSpecificParametersAsString(self._parameters)
        self._columns = self._solver.variables()
        return not complaint

    def _update(self, model: Model) -> None:
        numbers, objective = _column_numbers(model), self._solver.Objective()
        changed = np.flatnonzero((numbers != self._numbers).any(axis=1))
        for column, (low, high, worth) in zip(changed.tolist(), numbers[changed].tolist(), strict=True):
            self._columns[column].SetBounds(low, high)
            objective.SetCoefficient(self._columns[column], worth)
        for columns, values, low, high in model.rows(self._blocks):
            row = self._solver.RowConstraint(low, high, "")
            for column, value in zip(columns, values, strict=True):
                row.SetCoefficient(self._columns[column], value)


def _column_numbers(model: Model) -> Vector:
    return np.column_stack([model.low, model.high, model.objective])
