"""Bounds on ‖factor @ x‖², where x is the difference of two sets of a face."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Vector
from cpe_solvers.oracle import Oracle
from cpe_solvers.rounding import relative_error


def dominating_diagonal(oracle: Oracle, factor: Vector, fixed: Face) -> Vector:
    """Numbers d with ‖factor @ x‖² <= Σ d_a·|x_a| for every such x. Those of fixed arms are 0."""
    is_open, size = fixed == OPEN, oracle.family.common_size()
    diagonal = np.zeros(len(fixed))
    if not is_open.any() or not len(factor):
        return diagonal
    columns, dust = projected(oracle, factor, fixed)
    squares = np.einsum("ij,ij->j", columns, columns)
    units = columns / np.sqrt(np.where(squares > 0, squares, 1.0))
    gram = units @ units.T if len(units) < units.shape[1] else units.T @ units
    # By Cauchy and Schwarz, the number of arms on which two sets differ is a bound too.
    stretch = min(float(np.linalg.eigvalsh(gram)[-1]), np.inf if size is None else 2.0 * size)
    diagonal[is_open] = (1 + 1e-6) * stretch * squares + dust
    return diagonal


def projected(oracle: Oracle, factor: Vector, fixed: Face) -> tuple[Vector, float]:
    """The open arms' columns P, less the part that cancels between any two sets, and the cost of rounding.

    With that cost c, ‖factor @ x‖² <= (1 + 1e-7)·‖P @ x‖² + c·Σ|x_a|.
    """
    is_open = fixed == OPEN
    columns, equations = factor[:, is_open], oracle.equations[:, is_open]
    equations = equations[equations.any(axis=1)]
    magnitudes = np.abs(columns)
    if len(equations):
        # Any multiples will do, as equations @ x = 0. The ridge only keeps dependent equations solvable.
        normal = equations @ equations.T
        normal += 1e-9 * np.diag(normal.diagonal())
        multiples = np.linalg.solve(normal, equations @ columns.T).T
        columns = columns - multiples @ equations
        magnitudes += np.abs(multiples) @ np.abs(equations)
    # (a + b)² <= (1 + t)·a² + (1 + 1/t)·b², with b the error in P @ x and t = 1e-7.
    error = relative_error(len(equations)) ** 2 * float(np.einsum("ij,ij->", magnitudes, magnitudes))
    return columns, 2e7 * error
