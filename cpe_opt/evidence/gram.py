"""Paired evidence for families too large to list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.family import Family

# Lets redundant equations be solved. Each is scaled to length 1.
_RIDGE = 1e-10


def projection(family: Family, arms: Integers) -> Callable[[Vector], Vector]:
    """A function that takes from values what cancels between any two sets that differ only on `arms`.

    It takes and returns a column for each of `arms`, and a row for each replicate or a single vector. What it
    subtracts is a combination of the family's equations, so ⟨X, u − v⟩ is kept however inexact the solve is.
    """
    from scipy.sparse import csr_array, diags_array, eye_array, vstack
    from scipy.sparse.linalg import splu

    blocks = [csr_array(np.ones((int(family.common_size() is not None), len(arms))))]
    if (linear := family.linear()) is not None:
        rows = linear.rows
        on_arms_alone = abs(rows.matrix[:, len(family.arms) :]).sum(axis=1) == 0
        blocks.append(rows.matrix[np.flatnonzero((rows.low == rows.high) & on_arms_alone)][:, arms])
    stacked = csr_array(vstack(blocks))
    lengths = np.sqrt(stacked.multiply(stacked).sum(axis=1))
    if not (kept := np.flatnonzero(lengths)).size:
        return lambda values: values
    equations: Any = diags_array(1 / lengths[kept]) @ stacked[kept]
    transposed = equations.T.tocsr()
    normal = equations @ transposed + _RIDGE * eye_array(len(kept))
    solve: Callable[..., Any] = splu(normal.tocsc(), "MMD_AT_PLUS_A").solve

    def residuals(values: Vector) -> Vector:
        for _ in range(2):  # the second pass takes what the ridge left of a large common level
            values = values - (transposed @ solve(equations @ values.T)).T
        return values

    return residuals
