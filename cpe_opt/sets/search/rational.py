"""Exact arithmetic, for what floating point cannot decide about rows of very uneven numbers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from operator import mul
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.linear import Box, Rows
from cpe_solvers.stopping import checkpoint

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The most free columns times the rows that hold them. Such an LP takes some tens of milliseconds.
MOST_CELLS = 1_000
# Products of fractions, past which `balance` gives up all duals. Zeros balance every column.
MOST_PRODUCTS = 20_000

Exact = int | Fraction
Equation = dict[int, Fraction]


class Unbounded(Error):
    def __str__(self) -> str:
        return "the known terms can be made as good as one likes: bound their variables"


def is_small(rows: Rows, free: Mask) -> bool:
    """Whether `maximize` is quick in a box that leaves these columns free."""
    return bool(free.sum() * (free.sum() + np.count_nonzero(abs(rows.matrix) @ free)) <= MOST_CELLS)


def maximize(rows: Rows, objective: Vector, box: Box) -> tuple[float, Vector] | None:
    """An LP's maximum, rounded down, and about where it is. None if the box has no feasible point."""
    free = np.flatnonzero(box.low < box.high).tolist()
    place = {column: index for index, column in enumerate(free)}
    point = np.where(box.low < box.high, 0.0, box.low)
    fixed = {column: _exact(point[column]) for column in np.flatnonzero(point).tolist()}

    def parts(columns: Iterable[int], values: Iterable[float]) -> tuple[list[Exact], Exact]:
        """The coefficients of the free columns, and the total of the others."""
        terms: list[Exact] = [0] * len(free)
        rest: Exact = 0
        for column, value in zip(columns, values, strict=True):
            if column in place:
                terms[place[column]] = _exact(value)
            elif column in fixed:
                rest += _exact(value) * fixed[column]
        return terms, rest

    table = []
    for columns, values, low, high in [*rows.each(), *(([c], [1.0], box.low[c], box.high[c]) for c in free)]:
        terms, rest = parts(columns, values)
        if any(terms):
            sides = [(sign, side) for sign, side in [(1, high), (-1, low)] if math.isfinite(side)]
            table += [_whole([*terms, _exact(side) - rest], sign) for sign, side in sides]
        elif not low <= rest <= high:
            return None
    costs, rest = parts(range(len(objective)), objective.tolist())
    if (solution := _simplex(np.array([*table, _whole([*costs, 0], -1)], object))) is None:
        return None
    point[free] = solution
    nearest = float(best := rest + sum(map(mul, costs, solution)))
    return nearest if nearest <= best else math.nextafter(nearest, -math.inf), point


def _exact(value: float) -> Exact:
    return int(value) if value.is_integer() else Fraction(value)  # integers are far quicker


def _whole(row: list[Exact], sign: int) -> list[int]:
    """The least multiple of the row, with this sign, that has no fractions."""
    scale = sign * math.lcm(*(value.denominator for value in row))
    return [value.numerator * scale // value.denominator for value in row]


def _simplex(given: NDArray[Any]) -> Any:
    """The x that maximises c·x subject to Ax <= b, from the rows (A, b) and a last one (−c, 0).

    Each x is the difference of two variables >= 0. The table holds whole numbers over one denominator, and
    the least index always goes first, so that it cannot cycle.
    """
    count, table = given.shape[1] - 1, np.hstack([-given[:, :-1], given])
    outside, inside, denominator = np.arange(2 * count), 2 * count + np.arange(len(table) - 1), 1
    while True:
        checkpoint()
        if len(broken := np.flatnonzero(table[:-1, -1] < 0)):
            row = broken[inside[broken].argmin()]
            if not len(helping := np.flatnonzero(table[row, :-1] < 0)):
                return None
            column = helping[outside[helping].argmin()]
        elif len(gaining := np.flatnonzero(table[-1, :-1] < 0)):
            column = gaining[outside[gaining].argmin()]
            if not len(blocking := np.flatnonzero(table[:-1, column] > 0)):
                raise Unbounded
            row = min((Fraction(table[i, -1], table[i, column]), inside[i], i) for i in blocking)[2]
        else:
            values = np.zeros(len(outside) + len(inside), object)
            values[inside] = table[:-1, -1]
            return (values[count : 2 * count] - values[:count]) * Fraction(1, denominator)
        pivot, its_row, its_column = table[row, column], table[row], table[:, column]
        table = (table * pivot - np.outer(its_column, its_row)) // denominator
        table[row], table[:, column] = its_row, -its_column
        table[row, column] = denominator
        table, denominator = table if pivot > 0 else -table, abs(pivot)
        inside[row], outside[column] = outside[column], inside[row]


def balance(by_column: csr_array[np.float64, tuple[int, int]], columns: Mask, duals: Vector) -> Vector:
    """The rounding of an exact y near `duals` with `by_column[columns] @ y == 0`. A dual of 0 stays 0.

    Floating point can neither reach nor verify a price of exactly zero, which an unbounded column needs.
    """
    equations: dict[int, Equation] = defaultdict(dict)
    holders: dict[int, set[int]] = defaultdict(set)  # by dual, the equations that may have it
    owners = np.repeat(np.arange(len(columns)), np.diff(by_column.indptr))
    used = columns[owners] & (duals[by_column.indices] != 0) & (by_column.data != 0)
    entries = (part[used].tolist() for part in (owners, by_column.indices, by_column.data))
    for column, row, value in zip(*entries, strict=True):
        equations[column][row] = Fraction(value)
        holders[row].add(column)

    # Gaussian elimination. Each equation is solved for its largest term, whose dual then changes least.
    solved: list[tuple[int, Equation]] = []
    products = 0
    for column in sorted(equations, key=lambda column: len(equations[column])):
        if not (equation := equations.pop(column)):
            continue
        _, pivot = max((abs(value * duals[row]), row) for row, value in equation.items())
        scale = -equation.pop(pivot)
        shares = {row: value / scale for row, value in equation.items()}
        solved.append((pivot, shares))
        for other in holders[pivot]:
            if factor := equations.get(other, {}).pop(pivot, None):
                _add(equations[other], factor, shares)
                for row in shares:
                    holders[row].add(other)
                if (products := products + len(shares)) > MOST_PRODUCTS:
                    return np.zeros(len(duals))

    exact = {row: Fraction(duals[row]) for row in holders}
    balanced = duals.copy()
    for pivot, shares in reversed(solved):
        balanced[pivot] = exact[pivot] = sum((s * exact[row] for row, s in shares.items()), Fraction())
    return balanced


def _add(equation: Equation, factor: Fraction, terms: Equation) -> None:
    for row, value in terms.items():
        if total := equation.pop(row, 0) + factor * value:
            equation[row] = total
