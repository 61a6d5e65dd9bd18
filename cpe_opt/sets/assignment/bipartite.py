"""What is left of an assignment problem on a face."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cpe_solvers.arrays import Integers, Mask, Vector

_PLAIN_COLUMNS = 32


class Bipartite:
    """The edges that can still be chosen. Row r needs `need[r] >= 1` columns; a column serves at most one.

    Edges, rows and columns are numbered afresh. `arms` says which arm each edge is.
    """

    def __init__(
        self, certain: Mask, arms: Integers, row: Integers, column: Integers, need: Integers
    ) -> None:
        self.certain, self.arms = certain, arms
        self.row, rows_left = _renumber(row, len(need))
        self.column, columns_left = _renumber(column, 0)
        self.need = need[rows_left]
        self.rows, self.columns = len(self.need), int(columns_left.sum())
        self.degree = np.bincount(self.row, minlength=self.rows)
        self.slots = np.repeat(np.arange(self.rows), self.need)  # each row, once for each partner
        self.cell = self.row * self.columns + self.column

    @cached_property
    def parallel(self) -> Integers:
        """For each edge, how many edges join its row and column."""
        return np.bincount(self.cell).take(self.cell)

    def match(self, weights: Vector) -> Mask | None:
        """The edges of the best matching, given a weight for each edge."""
        import scipy.optimize

        if len(self.slots) > self.columns:
            return None
        costs = np.full(self.rows * self.columns, np.inf)
        edge_costs = -weights
        np.minimum.at(costs, self.cell, edge_costs)
        table = costs.reshape(self.rows, self.columns)
        if len(self.slots) == self.columns > _PLAIN_COLUMNS:
            # Every column is used, so this only gives the solver a head start.
            table = table - table.min(axis=0)
        if len(self.slots) > self.rows:
            table = table[self.slots]
        try:
            _, columns = scipy.optimize.linear_sum_assignment(table)
        except ValueError as error:
            if "infeasible" in str(error):  # a NaN raises the same class, and must not pass for an empty face
                return None
            raise
        owner = np.full(self.columns, -1)
        owner[columns] = self.slots
        matched: Mask = owner[self.column] == self.row
        if np.count_nonzero(matched) > len(columns):  # keep one best edge out of parallel ones
            best = np.flatnonzero(matched & (edge_costs == costs[self.cell]))
            matched[:] = False
            matched[best[np.unique(self.cell[best], return_index=True)[1]]] = True
        return matched

    def complete(self, matched: Mask) -> Mask:
        """The whole set that a matching stands for."""
        chosen = self.certain.copy()
        chosen[self.arms] = matched
        return chosen


def _renumber(nodes: Integers, at_least: int) -> tuple[Integers, Mask]:
    present = np.bincount(nodes, minlength=at_least) > 0
    return (np.cumsum(present) - 1)[nodes], present
