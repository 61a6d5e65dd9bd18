"""The oracle of a linear description: branch and bound on GLOP's relaxations, with CP-SAT for hard cases."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from cpe_opt.sets.engines.branching import Box, Relaxed, Search, require_exact
from cpe_opt.sets.engines.enumeration import list_solutions
from cpe_opt.sets.engines.propagation import Propagation
from cpe_opt.sets.engines.relaxation import Relaxation
from cpe_opt.sets.engines.table import SetTable
from cpe_opt.sets.faces import per_face
from cpe_solvers.arrays import Face, Mask, Vector
from cpe_solvers.backends.base import Model, Status
from cpe_solvers.backends.cpsat import CpSat
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription, Rows
from cpe_solvers.rows import row_sums, unit_rows, whole_rows

MOST_LISTED = 4_096
# Nodes before CP-SAT is asked, its deterministic seconds, and nodes after it. `maximize` gets more of those.
FIRST_NODES, EFFORT, LAST_NODES, THOROUGH = 60, 0.5, 500, 40
# The share of its terms by which a row with a continuous column may be missed.
_DUST = 1e-9
_SCALING_ROUNDS = 20


class Program:
    """Unlike a family's own description, this one may have columns that are fractional or unbounded."""

    def __init__(self, description: LinearDescription, arm_count: int, *, all_whole: bool = True) -> None:
        if not all_whole:
            description = _in_even_units(description)
        self.description, self.arm_count, self.all_whole = description, arm_count, all_whole
        self.rows = unit_rows(description.rows)
        self.whole = description.whole | all_whole
        self._magnitudes = abs(self.rows.matrix)
        self._inexact = self._magnitudes @ ~self.whole > 0
        # Its rows alone say which whole points in a finite box are sets.
        finite = np.isfinite(description.low).all() and np.isfinite(description.high).all()
        self.is_plain = bool(all_whole and finite and description.lazy_cuts is None)
        self.box = Box(description.low, description.high)
        self.implied = self.box if finite else self._propagation.narrow(self.box)

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        return require_exact(self.search(weights, fixed, effort=THOROUGH), weights, fixed)

    def search(
        self, weights: Vector, fixed: Face, *, start: Mask | None = None, effort: int = 1
    ) -> Optimum | None:
        """`start` is a set of the face that is already known."""
        search = _LinearSearch(self, weights, fixed, start)
        search.run(1)
        if not search.finished and (table := self._table(fixed)):
            return table.search(weights)
        search.solve(effort)
        return search.optimum()

    def margins(self, weights: Vector, fixed: Face, *, start: Mask | None = None) -> Margins | None:
        if table := self._table(fixed):
            return table.margins(weights)
        search = _LinearSearch(self, weights, fixed, start)
        search.solve(1)
        return search.margins()

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        """None if the sets are too many, or not quickly listed."""
        if limit > MOST_LISTED:
            return list_solutions(self.description, fixed, limit) if self.is_plain else None
        table = self._table(fixed)
        return table.sets.copy() if table and len(table.sets) <= limit else None

    def admits(self, point: Vector) -> bool:
        totals, separate = np.asarray(self.rows.matrix @ point), self.description.lazy_cuts
        leeway = self._inexact * _DUST * (self._magnitudes @ np.abs(point) + 1e-6)
        within = (self.rows.low - leeway <= totals) & (totals <= self.rows.high + leeway)
        return bool(within.all()) and (separate is None or separate(point) is None)

    def refutes(self, point: Vector) -> bool:
        """Whether the rows, one at a time, leave the continuous columns no values beside these whole ones."""
        if self.all_whole:
            return False
        left = self._propagation.narrow(self.box.fix(np.flatnonzero(self.whole), point[self.whole]))
        return bool((left.low > left.high).any())

    @cached_property
    def _propagation(self) -> Propagation:
        return Propagation(self.rows)

    @cached_property
    def rounded_rows(self) -> Rows:
        return whole_rows(self.description.rows, self.description.low, self.description.high, CpSat.bits)

    @per_face
    def _table(self, fixed: Face) -> SetTable | None:
        sets = list_solutions(self.description, fixed, MOST_LISTED) if self.is_plain else None
        return None if sets is None else SetTable(sets)


def _in_even_units(description: LinearDescription) -> LinearDescription:
    """Each continuous column in the power of two that evens out its rows, for the LP solver's tolerances."""
    rows, width = description.rows, len(description.low)
    matrix, lengths = rows.matrix.copy(), np.diff(rows.matrix.indptr)
    bits, column = np.frexp(matrix.data)[1], matrix.indices
    entries, shift = np.bincount(column, minlength=width).clip(1), np.zeros(width)
    for _ in range(_SCALING_ROUNDS):
        usual = np.repeat(row_sums(rows, bits + shift[column]) / lengths.clip(1), lengths)
        shift = np.where(description.whole, 0.0, np.bincount(column, usual - bits, width) / entries)
    unit = np.ldexp(1.0, shift.round().astype(int))
    matrix.data *= unit[column]
    low, high = description.low / unit, description.high / unit
    return replace(description, rows=replace(rows, matrix=matrix), low=low, high=high)


class _LinearSearch(Search):
    def __init__(self, program: Program, weights: Vector, fixed: Face, start: Mask | None) -> None:
        description = program.description
        super().__init__(weights, fixed, program.box)
        self._program = program
        self._scale = math.ldexp(1.0, math.frexp(np.abs(self.weights).max())[1])
        self._objective = np.zeros(len(description.low))
        self._objective[: len(weights)] = self.weights / self._scale
        self._relaxation = Relaxation(self._objective, program.rows, program.implied, description.lazy_cuts)
        if start is not None:
            self.offer(start)

    def solve(self, effort: int) -> None:
        if self._program.is_plain:
            self.run(FIRST_NODES)
            if not self.finished and self._ask_cpsat(effort * EFFORT):
                return
        self.run(effort * LAST_NODES)

    def relax(self, box: Box) -> Relaxed | None:
        program, arms = self._program, len(self.weights)
        if (solved := self._relaxation.solve(box)) is None:
            return None
        dual, best = solved
        bound = dual.value * self._scale
        point = np.clip(np.zeros(len(box.low)) if best is None else best, box.low, box.high)
        rounded = np.where(program.whole, np.rint(point), point)
        free = program.whole & (box.low < box.high)
        doubt = np.where(free, np.abs(point - rounded), -1)
        column = int(np.argmax(doubt))

        found = None
        if doubt[column] < 1e-6 and not program.refutes(rounded):
            if program.admits(rounded):
                found = rounded[:arms] > 0.5
            elif not free.any() and not program.all_whole:  # only the LP can judge the continuous columns
                if best is None:
                    raise Error("the LP solver failed on these constraints; check the sizes of their numbers")
                found = rounded[:arms] > 0.5
        if found is not None and not free[:arms].any():
            bound = float(self.weights @ found)

        def bounds_by_arm() -> tuple[Vector, Vector]:
            without, within = (dual.value - drop[:arms] for drop in (dual.at_low, dual.at_high))
            return without * self._scale, within * self._scale

        return Relaxed(bound, found, box.split(column, point[column]) if free.any() else (), bounds_by_arm)

    def _ask_cpsat(self, effort: float) -> bool:
        """Tighten the ceiling. Return whether CP-SAT gave a set, so that a further search is not worth it."""
        # As fine as keeps every total exact. The rounding then costs less than floating point does.
        unit = math.ldexp(1.0, math.frexp(np.abs(self._objective).sum())[1] - 52)
        objective = np.ceil(self._objective / unit)
        model = Model(
            objective, [self._program.rounded_rows], self.box.low, self.box.high, self._program.whole
        )
        solution = CpSat(effort).solve(model)
        if solution.status is Status.INFEASIBLE and self.best is None:
            self.ceiling = -math.inf
            return True
        if solution.point is None or solution.bound is None:
            return False
        self.ceiling = min(self.ceiling, solution.bound * unit * self._scale)
        if not self._program.admits(solution.point):  # its rows are rounded outward
            return False
        self.offer(solution.point[: len(self.weights)] > 0.5)
        return True
