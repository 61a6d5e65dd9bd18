"""Many ranges of integers at once."""

import numpy as np

from cpe_solvers.arrays import Integers


def joined_ranges(starts: Integers, counts: Integers) -> Integers:
    """`range(start, start + count)` for each pair, end to end."""
    shifts: Integers = (starts - (counts.cumsum() - counts)).repeat(counts)
    return np.arange(len(shifts)) + shifts
