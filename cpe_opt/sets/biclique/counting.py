"""Counting the blocks of a face."""

from __future__ import annotations

from math import comb

import numpy as np

from cpe_opt.sets.biclique.blocks import Blocks
from cpe_opt.sets.search import counts
from cpe_solvers.arrays import Vector


def block_bound(blocks: Blocks, *, neighbours: bool) -> Vector:
    """Sums, over i and j, the blocks that replace i rows and j columns of a given one."""
    height, free_width = int(blocks.choices[0].sum()), blocks.free_width
    width = free_width + int(blocks.needed_columns.sum())
    free_height = height - int(blocks.choices.all(axis=0).sum())
    spare_rows = int(blocks.choices.any(axis=0).sum()) - height
    spare_columns = int(blocks.optional.any(axis=0).sum()) - free_width
    options, repeats = np.unique(blocks.optional.sum(axis=1), return_counts=True)

    total = [0] * (height * width + 1)
    for j in range(min(free_width, spare_columns) + 1):
        ways = [_column_swaps(n, free_width, spare_columns, j) for n in options.tolist()]
        order = sorted(range(len(ways)), key=ways.__getitem__, reverse=True)
        for i in range(min(free_height, spare_rows) + 1):
            if neighbours and min(i, j) == 0 and max(i, j) > 1:
                continue  # changing only rows, or only columns, is top-k, whose neighbours are single swaps
            # At worst, the choices of rows at this distance are those with the most columns to offer.
            row_swaps = min(comb(free_height, i) * comb(spare_rows, i), len(blocks.choices))
            taken = np.diff(np.minimum(repeats[order].cumsum(), row_swaps), prepend=0).tolist()
            found = sum(ways[kind] * times for kind, times in zip(order, taken, strict=True))
            total[height * width - (height - i) * (width - j)] += found
    return counts.by_distance(counts.log_of(total))


def _column_swaps(options: int, free: int, spare: int, j: int) -> int:
    """The most ways to pick `free` of `options` columns so that j are new, whichever of them are old."""
    old_counts = range(max(options - spare, free - j), min(free, options - j) + 1)
    return max((comb(old, free - j) * comb(options - old, j) for old in old_counts), default=0)
