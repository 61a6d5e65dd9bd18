"""What a program's rows tell without a solver: implied bounds, feasible moves, and a small face's sets."""

from __future__ import annotations

import numpy as np

from cpe_opt.sets.search.faces import SetTable
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector, joined_ranges
from cpe_solvers.linear import Box, LinearDescription, Rows
from cpe_solvers.rounding import relative_error

_ROUNDS = 100
_MOST_PAIRS = 250_000
# Listing gives up past this many partial solutions for each one allowed, or this many numbers held at once.
PARTIALS_PER_SET, MOST_NUMBERS = 4, 4_000_000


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
        one = np.repeat(leaving, partners)
        other = entering[joined_ranges((per_row.cumsum() - per_row)[row[leaving]], partners)]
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


def list_solutions(description: LinearDescription, fixed: Face, limit: int) -> SetTable | None:
    """The sets of a face. None if there are more than `limit`, or if that is not quickly ruled out."""
    arms, box = len(fixed), description.box.on(fixed)
    low, high = box.low, box.high
    rows, free = description.rows, np.flatnonzero(low < high)
    if len(free) * len(rows.low) > MOST_NUMBERS:
        return None
    start, matrix, spans = np.asarray(rows.matrix @ low), rows.matrix[:, free].toarray(), (high - low)[free]
    least, most = np.minimum(matrix, 0) * spans, np.maximum(matrix, 0) * spans
    if (start + least.sum(axis=1) > rows.high).any() or (start + most.sum(axis=1) < rows.low).any():
        return SetTable(np.empty((0, arms), bool))

    # Take the columns row by row, so that rows are completed early and prune.
    order = np.argsort((matrix != 0).argmax(axis=0), kind="stable") if matrix.size else np.arange(len(free))
    totals = start[None]
    steps = []
    for place, column in enumerate(order.tolist()):
        choices = int(spans[column]) + 1
        if len(totals) > PARTIALS_PER_SET * max(limit, 1024) or totals.size * choices > MOST_NUMBERS:
            return None
        touched = np.flatnonzero(matrix[:, column])
        later = np.ix_(touched, order[place + 1 :])
        tried = totals[:, touched] + np.multiply.outer(np.arange(choices), matrix[touched, column])[:, None]
        room = rows.high[touched] - least[later].sum(axis=1)
        need = rows.low[touched] - most[later].sum(axis=1)
        values, parents = np.nonzero(((need <= tried) & (tried <= room)).all(axis=2))
        totals = totals[parents]
        totals[:, touched] = tried[values, parents]
        steps.append((free[column], values, parents))

    sets = np.tile(low[:arms] > 0, (len(totals), 1))
    costs = np.zeros(len(low)) if description.known is None else description.known
    origin, known = np.arange(len(totals)), np.full(len(totals), costs @ low)
    for column, values, parents in reversed(steps):
        if column < arms:
            sets[:, column] = values[origin]
        else:
            known += costs[column] * values[origin]
        origin = parents[origin]
    if (free >= arms).any():
        order = np.argsort(-known, kind="stable")
        best = order[np.unique(np.packbits(sets[order], axis=1), axis=0, return_index=True)[1]]
        sets, known = sets[best], known[best]
    return SetTable(sets, known) if len(sets) <= limit else None
