"""The sets that searches have met, which answer later questions for the price of a matrix product."""

from __future__ import annotations

from collections import deque

import numpy as np

from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.rounding import relative_error

_MOST_NUMBERS, _CEILINGS_KEPT = 400_000, 8


class Pool:
    """A *point* is a set's 0s and 1s, followed by values of any further variables that make it feasible.

    Weights are 0 on fixed arms. When the pool is full, the point that has gone longest unused makes room.
    """

    def __init__(self, arm_count: int, width: int) -> None:
        self._arm_count, self._capacity = arm_count, max(_MOST_NUMBERS // width, 32)
        self.points: Vector = np.zeros((16, width))
        self.known: Vector = np.zeros(16)
        self._used: Integers = np.zeros(16, np.int64)
        self._row_of: dict[bytes, int] = {}
        self._ceilings: deque[tuple[Vector, Face, float]] = deque(maxlen=_CEILINGS_KEPT)
        # The weights that have been steered by so far, and when each arm's challenger was last sought.
        self.clock, self.probed = 0, np.zeros(arm_count, np.int64)
        self._steered = np.full(arm_count, np.nan)

    def advance(self, weights: Vector, fixed: Face) -> bool:
        """Move the clock on, unless the open arms' weights are as last time, but for a common part."""
        change, self._steered = (weights - self._steered)[fixed == OPEN], weights
        is_new = len(change) > 0 and not np.ptp(change) <= relative_error(0) * np.abs(weights).max()
        self.clock += is_new
        return is_new

    def add(self, point: Vector, known: float) -> None:
        key = self._key(point)
        if (row := self._row_of.get(key)) is None:
            row = self._row_of[key] = self._free_row()
        elif known <= self.known[row]:
            return
        self.points[row], self.known[row], self._used[row] = point, known, self.clock

    def best(self, weights: Vector, fixed: Face) -> tuple[Vector, float] | None:
        """The face's best point, and its known term."""
        totals = self._totals(weights, fixed)
        if totals.max(initial=-np.inf) == -np.inf:
            return None
        row = totals.argmax()
        self._used[row] = self.clock
        return self.points[row].copy(), float(self.known[row])

    def challengers(self, weights: Vector, fixed: Face, chosen: Mask) -> tuple[Vector, Mask, Integers]:
        """By arm, the best total among the sets that differ from `chosen` there, or −inf.

        Also a table of the arms on which those sets differ, and each arm's row in it.
        """
        totals = self._totals(weights, fixed)
        order = np.argsort(-totals, kind="stable")[: max(np.count_nonzero(totals > -np.inf), 1)]
        differs = (self.points[order, : self._arm_count] > 0.5) != chosen
        first = differs.argmax(axis=0)
        self._used[order[first]] = self.clock
        return np.where(differs[first, np.arange(len(chosen))], totals[order[first]], -np.inf), differs, first

    def remember(self, weights: Vector, fixed: Face, ceiling: float) -> None:
        """No set of this face has a total above `ceiling`."""
        if np.isfinite(ceiling):
            self._ceilings.append((weights, fixed.copy(), ceiling))

    def ceiling(self, weights: Vector, fixed: Face) -> float:
        """An earlier ceiling, raised by all that the change of weights can add."""
        least = np.inf
        for earlier, face, ceiling in self._ceilings:
            if ((face == OPEN) | (face == fixed)).all():
                change = weights - earlier
                gain = change[fixed == OPEN].clip(min=0).sum() + change[fixed == IN].sum()
                doubt = relative_error(len(change)) * (np.abs(change).sum() + abs(ceiling))
                least = min(least, ceiling + gain + doubt)
        return float(least)

    def _totals(self, weights: Vector, fixed: Face) -> Vector:
        count = len(self._row_of)
        sets, signs = self.points[:count, : self._arm_count], np.array([-1.0, 1.0, 0.0])[fixed]
        on_face = sets @ signs == np.count_nonzero(fixed == IN)
        return np.where(on_face, sets @ weights + self.known[:count], -np.inf)

    def _key(self, point: Vector) -> bytes:
        return np.packbits(point[: self._arm_count] > 0.5).tobytes()

    def _free_row(self) -> int:
        count = len(self._row_of)
        if count >= self._capacity:
            return self._row_of.pop(self._key(self.points[self._used[:count].argmin()]))
        if count == len(self.known):
            self.points = np.concatenate([self.points, np.zeros_like(self.points)])
            self.known, self._used = np.resize(self.known, 2 * count), np.resize(self._used, 2 * count)
        return count
