"""Listing the whole solutions of linear constraints, one column at a time."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Mask
from cpe_solvers.linear import LinearDescription

# Give up past this many partial solutions for each one allowed, or this many numbers held at once.
PARTIALS_PER_SET, MOST_NUMBERS = 4, 4_000_000


def list_solutions(description: LinearDescription, fixed: Face, limit: int) -> Mask | None:
    """The sets of a face. None if there are more than `limit`, or if that is not quickly ruled out."""
    arms = len(fixed)
    low, high = description.low.copy(), description.high.copy()
    low[:arms][fixed != OPEN] = high[:arms][fixed != OPEN] = fixed[fixed != OPEN]
    rows, free = description.rows, np.flatnonzero(low < high)
    if len(free) * len(rows.low) > MOST_NUMBERS:
        return None
    start, matrix, spans = np.asarray(rows.matrix @ low), rows.matrix[:, free].toarray(), (high - low)[free]
    least, most = np.minimum(matrix, 0) * spans, np.maximum(matrix, 0) * spans
    if (start + least.sum(axis=1) > rows.high).any() or (start + most.sum(axis=1) < rows.low).any():
        return np.empty((0, arms), bool)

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
    origin = np.arange(len(totals))
    for column, values, parents in reversed(steps):
        if column < arms:
            sets[:, column] = values[origin]
        origin = parents[origin]
    if (free >= arms).any():
        sets = np.unique(sets, axis=0)
    return sets if len(sets) <= limit else None
