"""The oracle of a face whose sets are all listed, and listing the solutions of linear constraints."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription

# Give up past this many partial solutions for each one allowed, or this many numbers held at once.
PARTIALS_PER_SET, MOST_NUMBERS = 4, 4_000_000


class SetTable:
    """Exact answers by matrix products. `sets` has one set per row, and `known` their known terms."""

    def __init__(self, sets: Mask, known: Vector | float = 0.0) -> None:
        self.sets, self.known = sets, known
        self._arms = np.flatnonzero(sets.any(axis=0) & ~sets.all(axis=0))
        self._members = np.ascontiguousarray(sets[:, self._arms].T)
        self._matrix = self._members.astype(float)

    def search(self, weights: Vector) -> Optimum | None:
        if not len(self.sets):
            return None
        return Optimum(self.sets[np.argmax(weights[self._arms] @ self._matrix + self.known)].copy())

    def margins(self, weights: Vector) -> Margins | None:
        if not len(self.sets):
            return None
        totals = weights[self._arms] @ self._matrix + self.known
        best = np.argmax(totals)
        differs = self._members != self._members[:, [best]]
        challengers = np.where(differs, totals, -np.inf).argmax(axis=1)
        loss = np.full(len(weights), np.inf)
        loss[self._arms] = totals[best] - totals[challengers]

        def differences() -> tuple[Integers, Integers]:
            others, owners = np.nonzero(differs[:, challengers])
            return self._arms[owners], self._arms[others]

        return Margins(self.sets[best].copy(), 0.0, loss, differences)


def list_solutions(description: LinearDescription, fixed: Face, limit: int) -> SetTable | None:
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
