"""A family of sets as linear constraints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cpe_solvers.arrays import Mask, Vector

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Rows:
    """The constraints `low <= matrix @ x <= high`. A missing side is infinite."""

    matrix: csr_array[np.float64, tuple[int, int]]
    low: Vector
    high: Vector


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


def stack_rows(blocks: Sequence[Rows]) -> Rows:
    from scipy.sparse import vstack

    return Rows(
        vstack([block.matrix for block in blocks], format="csr"),
        np.concatenate([block.low for block in blocks]),
        np.concatenate([block.high for block in blocks]),
    )
