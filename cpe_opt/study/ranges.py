"""Many ranges of integers at once."""

import numpy as np

from cpe_solvers.arrays import Integers


def joined_ranges(starts: Integers, counts: Integers) -> Integers:
    """`range(start, start + count)` for each pair, end to end."""
    return np.arange(counts.sum(), dtype=np.int64) + (starts - (counts.cumsum() - counts)).repeat(counts)
