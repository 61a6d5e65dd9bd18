"""Any solver that PuLP 3 or 4 can drive, for LPs and MIPs. CBC by default."""

from __future__ import annotations

import copy
import re
import warnings
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from cpe_solvers.backends import Backend, Model, Solution, Status
from cpe_solvers.errors import Error
from cpe_solvers.stopping import interruptibly

_CBC_NODES = 2_000
# PuLP's status codes. Only PuLP 4 has those below -3.
_OPTIMAL, _NOT_SOLVED, _INFEASIBLE, _WITHIN_GAP = 1, 0, -1, -7
_LIMITS = range(-11, -3)
_CBC = {"COIN_CMD", "PULP_CBC_CMD"}
# The solvers whose own status PuLP passes on. With others it can call any solution optimal, even at a limit.
_TRUSTED = _CBC | {"HiGHS", "HiGHS_CMD", "GUROBI", "SCIP_PY"}
_TRUSTED_SINCE_4 = {"SCIP_CMD", "GLPK_CMD"}


class Pulp(Backend):
    """Wraps a PuLP solver, such as `pulp.HiGHS(msg=False)`. Its own options bound each solve."""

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
        if not _trusted(self.solver):
            warnings.warn(
                f"PuLP does not tell whether {self.solver.name} proved an optimum or stopped at a limit, so "
                f"its word alone settles no arm. It does for {', '.join(sorted(_TRUSTED - _CBC))} and CBC.",
                stacklevel=1,
            )

    def solve(self, model: Model) -> Solution:
        problem, variables, owners = _translate(model)
        began = perf_counter()
        outcome = _run(problem, self.solver)
        # At its time limit CBC may claim anything, "infeasible" and "optimal" included.
        if self.solver.timeLimit is not None and perf_counter() - began >= self.solver.timeLimit:
            return Solution(Status.STOPPED)
        if (status := _status(outcome, problem, self.solver)) is not Status.OPTIMAL:
            return Solution(status)
        if not _trusted(self.solver):
            status = Status.STOPPED  # its point and duals still serve, as the oracle checks them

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
    return pulp.COIN_CMD(path=path, msg=False, options=["preprocess off"], maxNodes=_CBC_NODES)


def _trusted(solver: Any) -> bool:
    import pulp

    return solver.name in _TRUSTED or (solver.name in _TRUSTED_SINCE_4 and hasattr(pulp, "LpSolveStatus"))


def _run(problem: Any, solver: Any) -> Any:
    """PuLP keeps no handle on a solver's process, so we know it by the folder that holds its files."""
    if not hasattr(solver, "tmpDir"):  # it runs in this process, and stops only at its own limits
        return problem.solve(solver)
    # PuLP splits a command line at spaces.
    parent = Path() if re.search(r"\s", solver.tmpDir) else Path(solver.tmpDir)
    with TemporaryDirectory(dir=parent) as folder:
        solver, name = copy.copy(solver), Path(folder).name
        solver.tmpDir = str(parent / name)
        return interruptibly(lambda: problem.solve(solver), lambda: _kill_children(name))


def _kill_children(mark: str) -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # it may have just ended
            if any(mark in argument for argument in child.cmdline()):
                child.kill()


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


def _status(outcome: Any, problem: Any, solver: Any) -> Status:
    if isinstance(outcome, int):  # PuLP 3, where a stop with a solution reads as optimal but for `sol_status`
        code = _NOT_SOLVED if outcome == _OPTIMAL and problem.sol_status != _OPTIMAL else outcome
    else:
        code = int(outcome.status)
    # CBC reports even its default gap as met. One below 1 cannot hide a goal of 1 behind a goal of 0.
    if code == _OPTIMAL or (code == _WITHIN_GAP and solver.name in _CBC):
        options = vars(solver) | solver.optionsDict
        loose = max(options.get("gapAbs") or 0, options.get("gapRel") or 0) >= 1
        return Status.STOPPED if loose else Status.OPTIMAL
    if code == _NOT_SOLVED or code in _LIMITS:
        return Status.STOPPED
    return Status.INFEASIBLE if code == _INFEASIBLE else Status.FAILED
