"""LP relaxations whose bounds rest on our own arithmetic.

HiGHS only proposes duals. On rows of very uneven numbers an LP solver can call a feasible program infeasible,
so that too is believed only with duals that prove it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cpe_opt.sets.search.constraints import VIOLATION, sums
from cpe_opt.sets.search.mip import LinearProgram
from cpe_opt.sets.search.rational import balance
from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.linear import Box, Rows, stack_rows
from cpe_solvers.rounding import EPSILON, relative_error

CUT_ROUNDS = 50
# A column above this is nearly taken. The search for conflicts gets a few tries, and more for each cut.
_NEARLY, _FIRST_TRIES, _TRIES_PER_CUT = 0.6, 10, 5
# What a column may add to a bound through its implied ends, as a share of the largest weight.
# Past this, its price is made exactly zero.
_SPILL = 1e-9
# Duals are shrunk by this share, so that a column with a known cost is priced safely below zero.
_SHRINK = 2.0**-36
# Below this many cells, a dense matrix multiplies faster.
_DENSE = 60_000
if TYPE_CHECKING:
    pass


class Relaxation:
    """Maximises many objectives over many boxes. `implied` holds every point that meets the rows."""

    def __init__(
        self, rows: Rows, implied: Box, arm_count: int, separate: Callable[[Vector], Rows | None] | None
    ) -> None:
        self._implied, self._separate = np.array([implied.low, implied.high]), separate
        # Callers allow for the rounding in the sums of the arms' weights, but not in those of known terms.
        self._known_error = relative_error(len(implied.low)) * (np.arange(len(implied.low)) >= arm_count)
        self._use(rows)
        self._box, self._binary = implied, np.zeros(len(implied.low), bool)
        self._tries = self._room = 0

    def cut_conflicts(self, box: Box, whole: Mask) -> None:
        """From now on, look for combinatorial Benders cuts, for as long as that pays. They hold on `box`.

        Each says that some 0/1 columns cannot all be 1. That repairs what big-M rows allow, such as a tour's
        short cycles, which would keep the LP far from every set.
        """
        self._box, self._binary = box, whole & (box.low == 0) & (box.high == 1)
        self._tries, self._room = _FIRST_TRIES, int(self._binary.sum())

    def solve(self, objective: Vector, box: Box) -> tuple[float, Vector, Vector | None] | None:
        """A bound; the same with each column at its low and at its high end; and the best point, if found.

        None if the box is proven empty.
        """
        solved = self._solver.solve(objective, box)
        for _ in range(CUT_ROUNDS):
            if solved is None:
                break
            if not (
                cuts := self._separate(solved[0]) if self._separate else self._conflict(objective, solved[0])
            ):
                break
            self._add(cuts)
            solved = self._solver.solve(objective, box)
        if solved is not None:
            return *self.bound(objective, box, solved[1]), solved[0]
        if self._is_empty(box):
            return None
        return *self.bound(objective, box, np.zeros(len(self.rows.low))), None

    @property
    def unbounded(self) -> bool:
        return self._solver.unbounded

    def bound(self, objective: Vector, box: Box, duals: Vector) -> tuple[float, Vector]:
        """The Lagrangian bound, rounded up, and the same at each column's ends. Any duals give a true one."""
        ends = np.array([box.low, box.high])
        if (unbounded := np.isinf(ends)).any():
            ends[unbounded] = self._implied[unbounded]
            duals, balanced, endless = self._repair(objective, duals, ends, unbounded)
            if endless:
                return np.inf, np.full(ends.shape, np.inf)
            # No price leads towards an infinite end now, so the other end is the better, if there is one.
            ends = np.where(np.isinf(ends), ends[::-1], ends)
            ends[np.isinf(ends) | balanced] = 0
        duals, sides = self._usable(duals)
        sizes = np.abs(duals)
        doubt = 4 * EPSILON * (self._magnitudes @ sizes) + self._known_error * np.abs(objective)
        terms = (objective - self._transposed @ duals) * ends + doubt * np.abs(ends)
        best = terms.max(axis=0)
        value = float(duals @ sides + 4 * EPSILON * (sizes @ np.abs(sides)) + best.sum())
        return value, value - (best - terms)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_solver"}

    @cached_property
    def _solver(self) -> LinearProgram:
        return LinearProgram(self.rows)

    def _add(self, cuts: Rows) -> None:
        self._solver.add(cuts)
        self._use(stack_rows([self.rows, cuts]))

    def _use(self, rows: Rows) -> None:
        self.rows, self._by_column = rows, rows.matrix.T
        small = rows.matrix.shape[0] * rows.matrix.shape[1] < _DENSE
        self._transposed = self._by_column.toarray() if small else self._by_column
        self._magnitudes = abs(self._transposed)

    def _conflict(self, objective: Vector, point: Vector) -> Rows | None:
        """A row that cuts off an LP's point, if the 0/1 columns that it nearly takes cannot all be taken."""
        if min(self._tries, self._room) <= 0:
            return None
        taken = np.flatnonzero(self._binary & (point > _NEARLY))
        if not (point[taken] < 1 - VIOLATION).any():
            return None
        self._tries -= 1
        if self._solver.solve(objective, self._box.fix(taken, 1)) or (ray := self._solver.ray()) is None:
            return None
        value, by_column = self.bound(np.zeros(len(point)), self._box, ray)
        # Taking a column lowers the bound on the objective 0. The fewest that take it below 0 conflict.
        drops = value - by_column[1, taken]
        order = np.argsort(-drops, kind="stable")
        enough = np.cumsum(drops[order]) * (1 - _SPILL) > value + _SPILL * np.abs(ray).sum()
        conflict = taken[order[: enough.argmax() + 1]]
        if not enough.any() or (1 - point[conflict]).sum() > 1 - VIOLATION:
            return None
        self._tries, self._room = self._tries + _TRIES_PER_CUT, self._room - 1
        return sums(np.zeros_like(conflict), conflict, len(point), -np.inf, [len(conflict) - 1])

    def _is_empty(self, box: Box) -> bool:
        """Whether some duals bound the objective 0 below itself."""
        ray = self._solver.ray()
        return ray is not None and self.bound(np.zeros(len(box.low)), box, ray)[0] < 0

    def _usable(self, duals: Vector) -> tuple[Vector, Vector]:
        """The duals whose sign belongs to a finite side of their row, and those sides."""
        sides = np.where(duals > 0, self.rows.high, self.rows.low)
        finite = np.isfinite(sides)
        return duals * finite, np.where(finite, sides, 0.0)

    def _repair(
        self, objective: Vector, duals: Vector, ends: Vector, unbounded: Mask
    ) -> tuple[Vector, Mask, bool]:
        """Nearby duals under which no column gains by going far, and the columns that they price at 0.

        Also whether that failed: a column with a known term still gains without end.
        """
        costly = objective != 0
        if (costly & np.isinf(ends).any(axis=0)).any():
            duals = duals * (1 - _SHRINK)
        harmless = _SPILL * np.abs(objective).max() / np.maximum(np.abs(ends), _SPILL)
        balanced = np.zeros(ends.shape[1], bool)
        while True:  # each pass balances another column or drops another dual
            usable = self._usable(duals)[0]
            prices = objective - self._transposed @ usable
            doubt = relative_error(len(usable)) * (self._magnitudes @ np.abs(usable))
            gaining = unbounded & (np.array([-prices, prices]) + doubt > harmless)
            free = gaining.any(axis=0) & ~costly
            if not (free & ~balanced).any() and (usable == duals).all():
                return duals, balanced, bool((gaining & np.isinf(ends) & costly).any())
            balanced |= free
            duals = balance(self._by_column.tocsr(), balanced, usable)
