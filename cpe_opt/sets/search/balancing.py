"""Duals that price some columns at exactly zero, which floating point can neither reach nor verify."""

from __future__ import annotations

from collections import defaultdict
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from cpe_solvers.arrays import Mask, Vector

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Products of fractions, past which all duals are given up. Zeros balance every column.
MOST_PRODUCTS = 20_000

Equation = dict[int, Fraction]


def balance(by_column: csr_array[np.float64, tuple[int, int]], columns: Mask, duals: Vector) -> Vector:
    """The rounding of an exact y near `duals` with `by_column[columns] @ y == 0`. A dual of 0 stays 0."""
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
