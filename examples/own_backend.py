"""Write a solver back end: HiGHS, as SciPy ships it, for the exact disagreement test.

A back end only translates a model and a status. The values in the run are simulated.
"""

from itertools import product

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

import cpe_opt as cpe
from cpe_solvers.linear import stack_rows


class Highs(cpe.Backend):
    def solve(self, model):
        rows = stack_rows(model.blocks)
        found = milp(
            -model.objective,  # the model maximises
            constraints=LinearConstraint(rows.matrix, rows.low, rows.high),
            bounds=Bounds(model.low, model.high),
            integrality=model.whole,
            options={"mip_rel_gap": 0, "node_limit": 10_000},  # a limit on work, not time, so runs repeat
        )
        if found.success:  # only this status can rule an arm out, so the optimum must be proven
            return cpe.Solution(cpe.Status.OPTIMAL, found.x)
        return cpe.Solution(cpe.Status.STOPPED if found.status == 1 else cpe.Status.FAILED)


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
