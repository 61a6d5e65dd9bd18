"""Write a solver back end: HiGHS, as SciPy ships it, for the exact disagreement test.

A back end only translates a model and a status. The values in the run are simulated.
"""

from itertools import product

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

import cpe_opt as cpe
from cpe_solvers.backends.base import Solution, Status


class Highs(cpe.Backend):
    def solve(self, model):
        columns, coefficients, low, high = zip(*model.rows(), strict=True)
        matrix = np.zeros((len(columns), len(model.objective)))
        for row, where, values in zip(matrix, columns, coefficients, strict=True):
            row[where] = values
        found = milp(
            -model.objective,  # the model maximises
            constraints=LinearConstraint(matrix, low, high),
            bounds=Bounds(model.low, model.high),
            integrality=model.whole,
            options={"mip_rel_gap": 0, "node_limit": 10_000},  # a limit on work, not time, so runs repeat
        )
        if found.success:
            return Solution(Status.OPTIMAL, found.x)
        # INFEASIBLE rules sets out, so it must be a proof. SciPy's status 2 also covers a faulty model.
        if "model_status is Infeasible" in found.message:
            return Solution(Status.INFEASIBLE)
        return Solution(Status.STOPPED if found.status == 1 else Status.FAILED)


pairs = list(product("ABCD", "wxyz"))
mean = dict(zip(pairs, np.random.default_rng(1).random(len(pairs)), strict=True))
highs = cpe.Exact(Highs())

result = cpe.explore(
    cpe.Assignment(pairs),
    lambda trial: trial.rng.normal(mean[trial.arm], 0.2),
    goal="max",
    noise=cpe.SubGaussian(0.2),
    delta=0.05,
    tolerance=0.05,
    solver=highs,
    record=True,
    seed=0,
)
print(result)

# Replay the run's queries on several solvers. `wrong_no` counts arms that one of them drops wrongly.
comparison = cpe.compare(result.queries, {"highs": highs, "cpsat": "cpsat", "enumerate": "enumerate"})
print(comparison[["solver_calls", "yes", "no", "unknown", "wrong_no"]])
