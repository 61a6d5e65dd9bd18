"""The bounds on each column that the rows and the other columns' bounds imply."""

from __future__ import annotations

import numpy as np

from cpe_opt.sets.search.branching import Box
from cpe_solvers.linear import Rows
from cpe_solvers.rounding import relative_error

_ROUNDS = 100


class Propagation:
    """Holds each finite side of a row as an inequality Σ coefficient · x <= side."""

    def __init__(self, rows: Rows) -> None:
        from scipy.sparse import vstack

        sides = np.append(rows.high, -rows.low)
        matrix = vstack([rows.matrix, -rows.matrix], format="csr")[np.isfinite(sides)]
        matrix.eliminate_zeros()
        lengths = np.diff(matrix.indptr)
        self._row = np.repeat(np.arange(len(lengths)), lengths)
        self._column, self._coefficient = matrix.indices, matrix.data
        self._side = sides[np.isfinite(sides)][self._row]
        self._error = relative_error(lengths.max(initial=0))

    def narrow(self, box: Box) -> Box:
        """A box with all points of `box` that meet the rows. If its bounds cross, there are none."""
        low, high = box.low.copy(), box.high.copy()
        row, column, coefficient = self._row, self._column, self._coefficient
        rising = coefficient > 0
        for _ in range(_ROUNDS):
            unbounded = np.isinf([low, high]).sum()
            with np.errstate(over="ignore", invalid="ignore"):
                least = coefficient * np.where(rising, low[column], high[column])
                endless = ~np.isfinite(least)
                least[endless] = 0
                others = np.bincount(row, least)[row] - least
                doubt = self._error * (np.bincount(row, np.abs(least))[row] + np.abs(self._side))
                end = (self._side - others + doubt) / coefficient
            known = (np.bincount(row, endless)[row] == endless) & np.isfinite(end)
            np.minimum.at(high, column[known & rising], end[known & rising])
            np.maximum.at(low, column[known & ~rising], end[known & ~rising])
            if np.isinf([low, high]).sum() == unbounded:
                break
        return Box(low, high)
