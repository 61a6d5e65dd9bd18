"""A family of sets as linear constraints, and rows in the form that solvers can be trusted with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.rounding import EPSILON

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Rows:
    """The constraints `low <= matrix @ x <= high`. A missing side is infinite."""

    matrix: csr_array[np.float64, tuple[int, int]]
    low: Vector
    high: Vector

    def each(self) -> Iterator[tuple[list[int], list[float], float, float]]:
        """Each row's columns, coefficients, low side and high side."""
        columns, values = self.matrix.indices.tolist(), self.matrix.data.tolist()
        spans = pairwise(self.matrix.indptr.tolist())
        for (start, end), low, high in zip(spans, self.low.tolist(), self.high.tolist(), strict=True):
            yield columns[start:end], values[start:end], low, high


@dataclass(frozen=True, slots=True)
class Box:
    """Bounds on the arms and on any further columns."""

    low: Vector
    high: Vector

    def fix(self, columns: int | Integers, values: float | Mask | Vector) -> Box:
        low, high = self.low.copy(), self.high.copy()
        low[columns] = high[columns] = values
        return Box(low, high)

    def on(self, fixed: Face) -> Box:
        """The restriction to a face."""
        arms = np.flatnonzero(fixed != OPEN)
        return self.fix(arms, fixed[arms] > 0)

    def face(self) -> Face:
        """For a box of arms alone."""
        return np.where(self.low < self.high, OPEN, self.low).astype(np.int8)

    def split(self, column: int, value: float) -> tuple[Box, Box]:
        """The whole points on each side of `value`, the nearer side first."""
        cut = min(max(math.floor(value), self.low[column]), self.high[column] - 1)
        below, above = Box(self.low, self.high.copy()), Box(self.low.copy(), self.high)
        below.high[column], above.low[column] = cut, cut + 1
        return (below, above) if value < cut + 0.5 else (above, below)


@dataclass(frozen=True)
class LinearDescription:
    """A family as the first columns of the whole solutions of `rows`.

    The first columns are the arms, in order, and any others are auxiliary. Every column lies in
    `[low, high]`, and unless `continuous`, each set has a solution in which all columns are whole.
    """

    rows: Rows
    low: Vector
    high: Vector
    # Columns that a MIP must keep whole; the others may be relaxed without admitting a new set.
    whole: Mask
    # Given a whole or fractional point, valid rows that it violates. Must cut off every whole non-set.
    lazy_cuts: Callable[[Vector], Rows | None] | None = None
    # No auxiliary columns or lazy cuts, and the rows with 0 <= x <= 1 are exactly the convex hull.
    is_hull: bool = False
    # With known terms: a coefficient per column. A set's known term is the most that its solutions give.
    known: Vector | None = None
    # Some sets have only solutions in which the columns that are not `whole` are fractional.
    continuous: bool = False

    @property
    def box(self) -> Box:
        return Box(self.low, self.high)


def stack_rows(blocks: Sequence[Rows]) -> Rows:
    from scipy.sparse import vstack

    return Rows(
        vstack([block.matrix for block in blocks], format="csr"),
        np.concatenate([block.low for block in blocks]),
        np.concatenate([block.high for block in blocks]),
    )


def rows_at_least(coefficients: Vector, low: Vector) -> Rows:
    """The rows `coefficients @ x >= low`, from a dense matrix."""
    from scipy.sparse import csr_array

    used = coefficients != 0
    starts = np.concatenate([[0], used.sum(axis=1).cumsum()])
    matrix = csr_array((coefficients[used], np.nonzero(used)[1], starts), shape=coefficients.shape)
    return Rows(matrix, low, np.full(len(low), np.inf))


def widened(rows: Rows, width: int) -> Rows:
    """The same rows, with empty columns added up to `width`."""
    from scipy.sparse import csr_array

    entries = rows.matrix.data, rows.matrix.indices, rows.matrix.indptr
    return Rows(csr_array(entries, shape=(len(rows.low), width)), rows.low, rows.high)


def unit_rows(rows: Rows) -> Rows:
    """The same constraints with each row's largest coefficient near 1, so that tolerances suit any unit."""
    return _scaled(rows, 1 - _row_bits(rows))


def loose_rows(rows: Rows) -> Rows:
    """`unit_rows`, with each inequality eased by more than a solver's tolerance could take from it."""
    rows = unit_rows(rows)
    ease = np.where(rows.low < rows.high, 1e-6, 0.0)
    return Rows(rows.matrix, rows.low - ease, rows.high + ease)


def whole_rows(rows: Rows, low: Vector, high: Vector, bits: int) -> Rows:
    """Rows of whole numbers, of at most `bits` bits, that admit each whole point of `rows` in the bounds."""
    sizes = _row_bits(rows)
    exact = (row_sums(rows, rows.matrix.data % 1 != 0) == 0) & (sizes <= bits)
    scaled = _scaled(rows, np.where(exact, 0, bits - sizes))
    matrix = scaled.matrix
    added = np.rint(matrix.data) - matrix.data
    matrix.data = np.rint(matrix.data)

    column_low, column_high = low[matrix.indices], high[matrix.indices]
    least = row_sums(rows, np.minimum(added * column_low, added * column_high))
    most = row_sums(rows, np.maximum(added * column_low, added * column_high))
    reach = row_sums(rows, np.abs(matrix.data) * np.maximum(np.abs(column_low), np.abs(column_high))) + 1
    # A point that meets a row in decimal, as 0.1 + 0.2 <= 0.3 does, may miss it by a little in binary.
    dust = 1e-9 + 8 * EPSILON * reach
    lowest = np.minimum(np.ceil(scaled.low + least - dust), reach)
    highest = np.maximum(np.floor(scaled.high + most + dust), -reach)
    return Rows(
        matrix, np.where(lowest < -reach, -np.inf, lowest), np.where(highest > reach, np.inf, highest)
    )


def row_sums(rows: Rows, values: Vector | Mask) -> Vector:
    """By row, the sum of `values`, which has one for each stored coefficient."""
    return np.bincount(_owners(rows), values, len(rows.low)).astype(np.float64)


def _owners(rows: Rows) -> Integers:
    return np.repeat(np.arange(len(rows.low)), np.diff(rows.matrix.indptr))


def _row_bits(rows: Rows) -> Integers:
    """For each row, the least e with every coefficient below 2^e in magnitude."""
    largest = np.zeros(len(rows.low))
    np.maximum.at(largest, _owners(rows), np.abs(rows.matrix.data))
    return np.frexp(largest)[1].astype(np.int64)


def _scaled(rows: Rows, exponents: Integers) -> Rows:
    """Each row times a power of two, which is exact."""
    matrix = rows.matrix.astype(np.float64)
    matrix.data = np.ldexp(matrix.data, exponents[_owners(rows)])
    return Rows(matrix, np.ldexp(rows.low, exponents), np.ldexp(rows.high, exponents))
