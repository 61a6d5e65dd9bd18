"""Local search in a program: flipping one arm, or swapping two, while all other variables stay."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.linear import Rows

_MOST_PAIRS = 250_000


class Moves:
    """The moves on a face that keep `point` within the rows. They do not depend on the weights."""

    def __init__(self, rows: Rows, point: Vector, fixed: Face) -> None:
        matrix, count = rows.matrix, len(fixed)
        self._chosen = chosen = point[:count] > 0.5
        is_open = np.append(fixed == OPEN, np.zeros(len(point) - count, bool))
        kept = is_open[matrix.indices]
        row, arm = np.repeat(np.arange(len(rows.low)), np.diff(matrix.indptr))[kept], matrix.indices[kept]
        change, totals = np.where(chosen[arm], -1, 1) * matrix.data[kept], np.asarray(matrix @ point)
        least, most = (rows.low - totals)[row], (rows.high - totals)[row]
        breaks = ((change < least) | (change > most)).astype(float)
        broken = np.bincount(arm, breaks, count)
        self._alone: Mask = is_open[:count] & (broken == 0)

        # A swap breaks the rows that its two flips break, except in the rows that they share.
        inside, outside = (np.flatnonzero(is_open[:count] & side) for side in (chosen, ~chosen))
        leaving, entering = np.flatnonzero(chosen[arm]), np.flatnonzero(~chosen[arm])
        per_row = np.bincount(row[entering], minlength=len(totals))
        partners = per_row[row[leaving]]
        self._swaps: tuple[Integers, Integers] = inside[:0], outside[:0]
        if max(len(inside) * len(outside), partners.sum()) > _MOST_PAIRS:
            return
        offsets = (per_row.cumsum() - per_row)[row[leaving]] - (partners.cumsum() - partners)
        one = np.repeat(leaving, partners)
        other = entering[np.arange(len(one)) + np.repeat(offsets, partners)]
        both = change[one] + change[other]
        mended = breaks[one] + breaks[other] - ((both < least[one]) | (both > most[one]))
        place = np.zeros(count, np.int64)
        place[inside], place[outside] = np.arange(len(inside)) * len(outside), np.arange(len(outside))
        left = np.add.outer(broken[inside], broken[outside])
        left = left - np.bincount(place[arm[one]] + place[arm[other]], mended, left.size).reshape(left.shape)
        first, second = np.nonzero(left == 0)
        self._swaps = inside[first], outside[second]

    def best(self, weights: Vector) -> tuple[Vector, Integers]:
        """By arm, the best gain of a move that flips it, or −inf; and that move's other arm, or itself."""
        gains = np.where(self._chosen, -weights, weights)
        best, partner = np.where(self._alone, gains, -np.inf), np.arange(len(gains))
        arms, others = np.concatenate(self._swaps), np.concatenate(self._swaps[::-1])
        together = gains[arms] + gains[others]
        np.maximum.at(best, arms, together)
        top = together == best[arms]
        partner[arms[top]] = others[top]
        return best, partner
