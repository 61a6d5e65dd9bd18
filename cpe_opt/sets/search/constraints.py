"""Writing linear descriptions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cpe_solvers.arrays import Integers
from cpe_solvers.linear import LinearDescription, Rows, row_sums

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A point must break a lazy cut by this much, which is above the solvers' own tolerances.
VIOLATION = 1e-4
DIGITS = 1e-12


def sums(row: Integers, column: Integers, width: int, low: ArrayLike, high: ArrayLike) -> Rows:
    """Bounds on sums of columns: `column[i]` is a term of `row[i]`. There is a row for each of `high`."""
    from scipy.sparse import csr_array

    high = np.array(high, dtype=np.float64)
    matrix = csr_array((np.ones(len(row)), (row, column)), shape=(len(high), width))
    return Rows(matrix, np.full(len(high), low, dtype=np.float64), high)


def caps(groups: list[tuple[Integers, int]], width: int) -> Rows | None:
    """For each group of columns, the most that they may add up to. None if there is no group."""
    if not groups:
        return None
    columns, high = zip(*groups, strict=True)
    row = np.repeat(np.arange(len(groups)), list(map(len, columns)))
    return sums(row, np.concatenate(columns), width, -np.inf, high)


def blocks(grid: list[list[Any]]) -> csr_array[np.float64, tuple[int, int]]:
    """A matrix from rows of sparse or dense blocks, with None for zeros."""
    from scipy.sparse import block_array

    return block_array(grid, format="csr", dtype=np.float64)


def binary(rows: Rows, *, is_hull: bool = False) -> LinearDescription:
    """The description in which every column is 0 or 1."""
    width = rows.matrix.shape[1]
    return LinearDescription(
        rows, np.zeros(width), np.ones(width), np.ones(width, dtype=bool), is_hull=is_hull
    )


def forgiving(rows: Rows) -> Rows:
    """Each side moved out by what twelve digits leave in doubt, so that 0.1 + 0.2 <= 0.3 holds.

    Rows of whole numbers stay exact.
    """
    data = rows.matrix.data
    fractions = row_sums(rows, data != np.rint(data))
    # A total near a side is made of terms no larger than that side plus whatever cancels.
    cancelling = np.minimum(row_sums(rows, data.clip(min=0)), -row_sums(rows, data.clip(max=0)))
    low, high = (
        side
        + outward * np.where((fractions > 0) | (side != np.rint(side)), np.abs(side) + cancelling, 0) * DIGITS
        for side, outward in ((rows.low, -1), (rows.high, 1))
    )
    return Rows(rows.matrix, low, high)
