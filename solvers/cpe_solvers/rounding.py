"""How close two totals must be to count as tied."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Vector

EPSILON = float(np.finfo(np.float64).eps)


def relative_error(terms: int) -> float:
    """What a few running sums of this many terms can lose, as a share of the terms' magnitudes."""
    return (32 + terms) * EPSILON


def rounding_allowance(weights: Vector, fixed: Face, size: int | None = None) -> float:
    """More than floating point can lose in a total of these weights. Anything closer is a tie.

    `size` is the most arms in a set, if known. It makes the allowance smaller where sets are small.
    """
    magnitudes = np.abs(weights[fixed == OPEN])
    return relative_error(min(len(magnitudes), size or len(magnitudes))) * float(magnitudes.sum())
