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


def common_part(weights: Vector) -> float:
    """The amount nearest to 0 in the range of these weights.

    Where all sets have one size, taking it off every weight changes no comparison. It makes no weight
    larger, and spares the rounding that a common offset would bring.
    """
    if not len(weights):
        return 0.0
    least = float(weights[weights.argmin()])  # quicker than min() on few weights
    return least if least > 0 else min(float(weights[weights.argmax()]), 0.0)
