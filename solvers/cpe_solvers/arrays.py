"""Names for the arrays that pass between layers. Unless stated, each has one entry per arm."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]  # a set of arms, or one such set per row
Integers: TypeAlias = NDArray[np.int64]
Face: TypeAlias = NDArray[np.int8]  # OPEN, OUT or IN for each arm

OPEN, OUT, IN = -1, 0, 1


def whole_face(arm_count: int) -> Face:
    """The face that fixes no arm."""
    return np.full(arm_count, OPEN, dtype=np.int8)


def lead(weights: Vector, chosen: Mask, rival: Mask) -> float:
    """⟨w, chosen − rival⟩, summed over the differing arms alone, so that shared ones cost no precision."""
    return float(weights[chosen & ~rival].sum() - weights[rival & ~chosen].sum())


def joined_ranges(starts: Integers, counts: Integers) -> Integers:
    """`range(start, start + count)` for each pair, end to end."""
    shifts: Integers = (starts - (counts.cumsum() - counts)).repeat(counts)
    return np.arange(len(shifts)) + shifts
