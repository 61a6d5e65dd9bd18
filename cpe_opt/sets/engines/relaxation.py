"""LP relaxations whose bounds rest on our own arithmetic.

GLOP only proposes duals. On rows of very uneven numbers it even calls feasible LPs infeasible, so that too
is believed only with duals that prove it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cpe_opt.sets.engines.balancing import balance
from cpe_opt.sets.engines.branching import Box
from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.backends.base import Backend, Model, Status
from cpe_solvers.backends.glop import Glop
from cpe_solvers.linear import Rows, stack_rows
from cpe_solvers.rounding import EPSILON, relative_error

CUT_ROUNDS = 50
# What a column may add to a bound through its implied ends. Past this, its price is made exactly zero.
_SPILL = 1e-9


@dataclass(frozen=True, slots=True)
class Bound:
    """No point of the box that meets the rows has an objective above `value`."""

    value: float
    # How much lower the bound is with each column at its low end, and at its high end.
    at_low: Vector
    at_high: Vector


class Relaxation:
    """Maximises one objective over many boxes. It starts cold, so that no answer depends on earlier ones.

    `implied` holds every point that meets the rows. Columns that a box leaves unbounded have no objective.
    """

    def __init__(
        self, objective: Vector, rows: Rows, implied: Box, separate: Callable[[Vector], Rows | None] | None
    ) -> None:
        self._implied = np.array([implied.low, implied.high])
        self._model = Model(objective, [rows], objective, objective, np.zeros(len(objective), bool))
        self._separate, self._solver = separate, Glop().session()
        self._use(rows)

    def solve(self, box: Box) -> tuple[Bound, Vector | None] | None:
        """A bound, and the best point unless the solver failed. None if the box is proven empty."""
        model = self._model
        model.low, model.high = box.low, box.high
        solution = self._solver.solve(model)
        for _ in range(CUT_ROUNDS):
            if not self._separate or solution.point is None or not (cuts := self._separate(solution.point)):
                break
            model.blocks.append(cuts)
            self._use(stack_rows([self._rows, cuts]))
            solution = self._solver.solve(model)
        if solution.status is not Status.OPTIMAL and self._is_empty(box):
            return None
        return self._bound(model.objective, box, solution.duals), solution.point

    def _use(self, rows: Rows) -> None:
        self._rows, self._transposed = rows, rows.matrix.T
        self._magnitudes = abs(self._transposed)
        self._elastic: tuple[Backend, Model] | None = None

    def _is_empty(self, box: Box) -> bool:
        """Whether the duals of the least total violation bound the objective 0 below itself."""
        from scipy.sparse import eye_array, hstack

        rows, width = self._rows, len(box.low)
        if self._elastic is None:
            unit = eye_array(len(rows.low))
            stretched = Rows(hstack([rows.matrix, unit, -unit], format="csr"), rows.low, rows.high)
            costs = np.repeat([0.0, -1.0], [width, 2 * len(rows.low)])
            low, high = np.zeros(len(costs)), np.full(len(costs), np.inf)
            self._elastic = Glop().session(), Model(costs, [stretched], low, high, np.zeros(len(costs), bool))
        solver, model = self._elastic
        model.low[:width], model.high[:width] = box.low, box.high
        return self._bound(np.zeros(width), box, solver.solve(model).duals).value < 0

    def _bound(self, objective: Vector, box: Box, duals: Vector | None) -> Bound:
        """The Lagrangian bound, rounded up. Any duals give a true one."""
        duals, sides = self._usable(np.zeros(len(self._rows.low)) if duals is None else duals)
        ends = np.array([box.low, box.high])
        if (unbounded := np.isinf(ends)).any():
            ends[unbounded] = self._implied[unbounded]
            duals, balanced = self._repair(duals, ends, unbounded)
            duals, sides = self._usable(duals)
            # No price leads towards an infinite end now, so the other end is the better, if there is one.
            ends = np.where(np.isinf(ends), ends[::-1], ends)
            ends[np.isinf(ends) | balanced] = 0
        prices = objective - self._transposed @ duals
        doubt = 4 * EPSILON * (self._magnitudes @ np.abs(duals))
        terms = prices * ends + doubt * np.abs(ends)
        best = terms.max(axis=0)
        value = duals @ sides + 4 * EPSILON * (np.abs(duals) @ np.abs(sides)) + best.sum()
        return Bound(float(value), *(best - terms))

    def _usable(self, duals: Vector) -> tuple[Vector, Vector]:
        """The duals whose sign belongs to a finite side of their row, and those sides."""
        sides = np.where(duals > 0, self._rows.high, self._rows.low)
        finite = np.isfinite(sides)
        return duals * finite, np.where(finite, sides, 0.0)

    def _repair(self, duals: Vector, ends: Vector, unbounded: Mask) -> tuple[Vector, Mask]:
        """Nearby duals under which no column gains by going far, and the columns that they price at 0."""
        harmless = _SPILL / np.maximum(np.abs(ends), _SPILL)
        balanced = np.zeros(ends.shape[1], bool)
        while True:  # each pass balances another column or drops another dual
            usable = self._usable(duals)[0]
            prices = -(self._transposed @ usable)
            doubt = relative_error(len(usable)) * (self._magnitudes @ np.abs(usable))
            gaining = (unbounded & (np.array([-prices, prices]) + doubt > harmless)).any(axis=0)
            if not (gaining & ~balanced).any() and (usable == duals).all():
                return duals, balanced
            balanced |= gaining
            duals = balance(self._transposed.tocsr(), balanced, usable)
