"""The oracle of a face whose sets are all listed."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.family import Margins, Optimum


class SetTable:
    """Exact answers by matrix products. `sets` has one set per row."""

    def __init__(self, sets: Mask) -> None:
        self.sets = sets
        self._arms = np.flatnonzero(sets.any(axis=0) & ~sets.all(axis=0))
        self._members = np.ascontiguousarray(sets[:, self._arms].T)
        self._matrix = self._members.astype(float)

    def search(self, weights: Vector) -> Optimum | None:
        if not len(self.sets):
            return None
        return Optimum(self.sets[np.argmax(weights[self._arms] @ self._matrix)].copy())

    def margins(self, weights: Vector) -> Margins | None:
        if not len(self.sets):
            return None
        totals = weights[self._arms] @ self._matrix
        best = np.argmax(totals)
        differs = self._members != self._members[:, [best]]
        challengers = np.where(differs, totals, -np.inf).argmax(axis=1)
        loss = np.full(len(weights), np.inf)
        loss[self._arms] = totals[best] - totals[challengers]

        def differences() -> tuple[Integers, Integers]:
            others, owners = np.nonzero(differs[:, challengers])
            return self._arms[owners], self._arms[others]

        return Margins(self.sets[best].copy(), 0.0, loss, differences)
