"""The screen: one rival's constraint alone, for all arms at once."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Mask, Vector
from cpe_solvers.family import Margins


def rounding_allowance(weights: Vector, fixed: Face) -> float:
    """More than floating point can lose in a total of these weights. Anything closer is a tie."""
    return 1e-14 * float(np.abs(weights[fixed == OPEN]).sum())


def best_gains(margins: Margins, weights: Vector, rival: Mask) -> Vector:
    """For each arm, an upper bound on ⟨weights, v − rival⟩ over the sets v that differ from `rival` on it."""
    lead = float(weights[margins.chosen & ~rival].sum() - weights[rival & ~margins.chosen].sum())
    return np.where(margins.chosen == rival, lead - margins.loss, lead + margins.excess)
