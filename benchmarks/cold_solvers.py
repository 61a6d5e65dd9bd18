"""The baseline for the named solvers: one cold SciPy solve for each arm of an assignment.

The assignment polytope is {x >= 0: Ax = 1}, so duality turns all rivals' constraints into one block:
Aᵀy >= m − r + 2r∘x and Σy <= ⟨m + r, x⟩, with y free.
"""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, linprog, milp

from cpe_opt import Verdict


def cold_verdicts(centre, radius, *, whole):
    """`centre` and `radius` are square tables. Uses `milp` if `whole`, and else `linprog`."""
    size, arms = len(centre), centre.size
    leader = np.eye(size)[linear_sum_assignment(centre, maximize=True)[1]].ravel()
    centre, radius = centre.ravel(), radius.ravel()
    degrees = np.vstack([np.kron(np.eye(size), np.ones(size)), np.kron(np.ones(size), np.eye(size))])
    equal, ones = np.hstack([degrees, np.zeros((2 * size, 2 * size))]), np.ones(2 * size)
    below = np.vstack([np.hstack([2 * np.diag(radius), -degrees.T]), np.append(-centre - radius, ones)])
    ceiling, nothing = np.append(radius - centre, 0), np.zeros(arms + 2 * size)

    verdicts = []
    for arm in range(arms):
        bounds = np.repeat([[0, 1], [-np.inf, np.inf]], [arms, 2 * size], axis=0)
        bounds[arm] = 1 - leader[arm]
        if whole:
            rows = [LinearConstraint(equal, 1, 1), LinearConstraint(below, ub=ceiling)]
            integrality = np.arange(len(nothing)) < arms
            solved = milp(nothing, constraints=rows, integrality=integrality, bounds=Bounds(*bounds.T))
        else:
            solved = linprog(nothing, below, ceiling, equal, ones, bounds)
        verdicts.append({0: Verdict.YES, 2: Verdict.NO}.get(solved.status, Verdict.UNKNOWN))
    return verdicts
