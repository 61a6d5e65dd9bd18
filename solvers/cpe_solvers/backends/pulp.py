"""Any solver that PuLP 3 or 4 can drive, for LPs and MIPs. CBC by default."""

from __future__ import annotations

import os
import re
from functools import cached_property
from importlib.util import find_spec
from math import inf
from time import perf_counter
from typing import Any

import numpy as np

from cpe_solvers.backends.base import Backend, Model, Solution, Status
from cpe_solvers.errors import Error

_CBC_NODES = 2_000
# PuLP's status codes. Only PuLP 4 has those below -3.
_OPTIMAL, _NOT_SOLVED, _INFEASIBLE, _WITHIN_GAP = 1, 0, -1, -7
_LIMITS = range(-11, -3)


class Pulp(Backend):
    """Wraps a PuLP solver, such as `pulp.GUROBI_CMD(msg=False)`. Its own options bound each solve."""

    def __init__(self, solver: Any = None) -> None:
        self._given = solver

    @cached_property
    def solver(self) -> Any:
        """Made on first use, so that reading a study does not load PuLP."""
        return _cbc() if self._given is None else self._given

    def check(self) -> None:
        if not hasattr(self.solver, "available"):
            raise Error(f"Pulp takes a PuLP solver, such as pulp.COIN_CMD(), not {self.solver!r}")
        if not self.solver.available():
            advice = (
                "; install the cbc extra, or run: pip install 'pulp[cbc]'"
                if self.solver.name == "COIN_CMD"
                else ""
            )
            raise Error(f"PuLP cannot find the solver {self.solver.name}{advice}")

    def solve(self, model: Model) -> Solution:
        problem, variables, owners = _translate(model)
        began = perf_counter()
        outcome = problem.solve(self.solver)
        # At its time limit CBC may claim anything, "infeasible" and "optimal" included.
        if self.solver.timeLimit is not None and perf_counter() - began >= self.solver.timeLimit:
            return Solution(Status.STOPPED)
        if (status := _status(outcome, problem, self.solver.optionsDict)) is not Status.OPTIMAL:
            return Solution(status)

        values = np.array([variable.value() for variable in variables], dtype=np.float64)
        point = np.where(np.isnan(values), model.low, values)  # a variable in no row has no value
        if model.whole.any():
            return Solution(status, point)
        prices = np.array([constraint.pi for constraint in problem.constraints()], dtype=np.float64)
        duals = np.bincount(owners, prices, sum(len(block.low) for block in model.blocks))
        return Solution(status, point, None if np.isnan(prices).any() else duals.astype(np.float64))


def _cbc() -> Any:
    import pulp

    path = None  # a `cbc` on PATH
    if find_spec("cbcbox"):
        import cbcbox

        path = cbcbox.cbc_bin_path()
    # With its preprocessing, CBC has called feasible models infeasible (coin-or/pulp#662).
    solver = pulp.COIN_CMD(path=path, msg=False, options=["preprocess off"], maxNodes=_CBC_NODES)
    if re.search(r"\s", solver.tmpDir):  # PuLP splits CBC's command line at spaces
        solver.tmpDir = os.curdir
    return solver


def _translate(model: Model) -> tuple[Any, list[Any], list[int]]:
    """The PuLP problem, its variables, and for each of its one-sided constraints the model's row."""
    import pulp

    problem = pulp.LpProblem("disagreement", pulp.LpMinimize)
    bounds = zip(model.low.tolist(), model.high.tolist(), model.whole.tolist(), strict=True)
    variables = [
        problem.add_variable(f"x{column}", low, high, pulp.LpInteger if whole else pulp.LpContinuous)
        for column, (low, high, whole) in enumerate(bounds)
    ]

    def total(columns: list[int], values: list[float]) -> Any:
        return pulp.lpSum(value * variables[column] for column, value in zip(columns, values, strict=True))

    used = np.flatnonzero(model.objective)
    problem += total(used.tolist(), (-model.objective[used]).tolist())
    owners = []
    for row, (columns, values, low, high) in enumerate(model.rows()):
        terms = total(columns or [0], values or [0.0])
        if low == high:
            sides = [terms == low]
        else:
            sides = ([terms >= low] if low > -inf else []) + ([terms <= high] if high < inf else [])
        for side in sides:
            problem += side
            owners.append(row)
    return problem, variables, owners


def _status(outcome: Any, problem: Any, options: dict[str, Any]) -> Status:
    if isinstance(outcome, int):  # PuLP 3, where a stop with a solution reads as optimal but for `sol_status`
        code = _NOT_SOLVED if outcome == _OPTIMAL and problem.sol_status != _OPTIMAL else outcome
    else:
        code = int(outcome.status)
    if code in (_OPTIMAL, _WITHIN_GAP):
        # CBC reports even its default gap as met. One below 1 cannot hide a goal of 1 behind a goal of 0.
        loose = max(options.get("gapAbs") or 0, options.get("gapRel") or 0) >= 1
        return Status.STOPPED if loose else Status.OPTIMAL
    if code == _NOT_SOLVED or code in _LIMITS:
        return Status.STOPPED
    return Status.INFEASIBLE if code == _INFEASIBLE else Status.FAILED
