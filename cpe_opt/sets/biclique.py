"""Some rows and some columns of a grid, with all the cells where they cross."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from itertools import chain, combinations, product
from math import comb
from typing import Any

import numpy as np

from cpe_opt.sets.base import Recipe, StructuredSet
from cpe_opt.sets.graphs import Pair, read_edges
from cpe_opt.sets.labels import MAX_ARMS, check_size, read_arms, read_count, read_items
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import Restriction
from cpe_solvers.arrays import IN, OPEN, OUT, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription, Rows

MAX_WORK = 20_000_000


class Biclique(StructuredSet):
    """The cells of any `shape[0]` rows and `shape[1]` columns.

    Arms are `(row, column)`, unless `labels` maps a name to each such pair.
    """

    def __init__(
        self,
        rows: Iterable[Hashable],
        columns: Iterable[Hashable],
        shape: tuple[int, int],
        labels: Mapping[Any, Pair] | None = None,
    ) -> None:
        self.rows, self.columns = read_arms(rows, "rows"), read_arms(columns, "columns")
        if len(sides := read_items(shape, "shape")) != 2:
            raise Error(f"shape must be a number of rows and a number of columns, not {shape!r}")
        self.shape = height, width = read_count(sides[0], "shape[0]"), read_count(sides[1], "shape[1]")
        size = len(self.rows), len(self.columns)
        if height > size[0] or width > size[1]:
            raise Error(f"a block of {height} x {width} does not fit in a grid of {size[0]} x {size[1]}")
        check_size(size[0] * size[1], MAX_ARMS, "cells")
        check_size(size[0] * size[1] * height * width, MAX_WORK, "pairs (grid cells × block cells)")
        self._named = labels is not None
        self.cells: Mapping[Any, Pair] = (
            read_edges(labels) if self._named else {c: c for c in product(self.rows, self.columns)}
        )
        self.arms = tuple(self.cells)
        self._grid = self._place_arms().reshape(size)
        # The problem is NP-hard. It is solved by trying all choices on the side that has fewer.
        if comb(size[1], width) < comb(size[0], height):
            self._grid, height, width = self._grid.T, width, height
        self._height, self._width = height, width
        if comb(len(self._grid), height) > (most := MAX_WORK // sum(size)):
            raise Error(
                f"this biclique is too large: its rows or its columns must allow at most {most:,} choices"
            )
        picks = subsets(len(self._grid), height)
        self._row_choices = np.zeros((len(picks), len(self._grid)), dtype=bool)
        np.put_along_axis(self._row_choices, picks, True, axis=1)

    def common_size(self) -> int:
        return self._height * self._width

    def linear(self) -> LinearDescription:
        """With a column for each line of the grid: a chosen line has its share of cells, any other none."""
        from scipy.sparse import csr_array, eye_array

        cells, lines = len(self.arms), sum(self._grid.shape)
        row, column = np.indices(self._grid.shape).reshape(2, -1)
        arms = np.tile(self._grid.ravel(), 2)
        pairs, line = np.arange(2 * cells), np.concatenate([row, len(self._grid) + column])
        cell_of = csr_array((np.ones(2 * cells), (pairs, arms)))
        line_of = csr_array((np.ones(2 * cells), (pairs, line)))
        share = np.repeat([self._width, self._height], self._grid.shape)
        is_row = np.arange(lines)[None] < len(self._grid)
        matrix = constraints.blocks(
            [[cell_of, -line_of], [line_of.T @ cell_of, -eye_array(lines) * share], [None, 1.0 * is_row]],
        )
        high = np.append(np.zeros(2 * cells + lines), self._height)
        return constraints.binary(
            Rows(matrix, np.append(np.full(2 * cells, -np.inf), high[2 * cells :]), high)
        )

    def _recipe(self) -> Recipe:
        keywords = {"rows": list(self.rows), "columns": list(self.columns), "shape": self.shape}
        return Recipe("Biclique", {**keywords, "labels": self.cells if self._named else None})

    def _describe(self) -> str:
        return f"Biclique({self.shape[0]} x {self.shape[1]} of {len(self.rows):,} x {len(self.columns):,})"

    def _place_arms(self) -> Integers:
        """The arm of each cell, row after row."""
        arm_at = {cell: arm for arm, cell in enumerate(self.cells.values())}
        try:
            places = [arm_at[cell] for cell in product(self.rows, self.columns)]
        except KeyError as missing:
            raise Error(f"no arm is given for the cell {missing}") from None
        if len(places) < len(self.arms):
            extra = self.arms[min(set(range(len(self.arms))) - set(places))]
            raise Error(f"arm {extra!r} shares the cell {self.cells[extra]!r}, or lies outside the grid")
        return np.array(places)

    def _restrict(self, fixed: Face) -> Blocks | None:
        blocks = Blocks(self._grid, self._row_choices, self._width, fixed)
        return blocks if len(blocks.choices) else None


def subsets(size: int, count: int) -> Integers:
    """All choices of `count` numbers below `size`, one per row."""
    numbers = np.fromiter(chain.from_iterable(combinations(range(size), count)), np.int64)
    return numbers.reshape(comb(size, count), count)


class Blocks(Restriction):
    """The blocks of a face. `grid` holds the arm at each row and column."""

    def __init__(self, grid: Integers, row_choices: Mask, width: int, fixed: Face) -> None:
        self.grid = grid
        states = fixed[grid]
        self._open = states == OPEN
        self.needed_rows, self.needed_columns = (states == IN).any(axis=1), (states == IN).any(axis=0)
        self.free_width = width - int(self.needed_columns.sum())
        choices = row_choices[row_choices[:, self.needed_rows].all(axis=1)]
        barred = choices.astype(np.float32) @ (states == OUT).astype(np.float32) > 0
        optional = ~barred & ~self.needed_columns
        viable = ~barred[:, self.needed_columns].any(axis=1) & (optional.sum(axis=1) >= self.free_width)
        viable &= self.free_width >= 0
        self.choices, self.optional = choices[viable], optional[viable]
        self._matrix = self.choices.astype(np.float64)

    @cached_property
    def count(self) -> int:
        options, repeats = np.unique(self.optional.sum(axis=1), return_counts=True)
        return sum(comb(n, self.free_width) * int(times) for n, times in zip(options, repeats, strict=True))

    def list_sets(self, limit: int) -> Mask | None:
        if self.count > limit:
            return None
        blocks = []
        for rows, optional in zip(self.choices, self.optional, strict=True):
            picks = optional.nonzero()[0][subsets(int(optional.sum()), self.free_width)]
            columns = np.tile(self.needed_columns, (len(picks), 1))
            np.put_along_axis(columns, picks, True, axis=1)
            blocks.append(self._cells(rows, columns))
        return np.concatenate(blocks)

    def log_set_bound(self) -> Vector:
        """Sums, over i and j, the blocks that replace i rows and j columns of a given one."""
        height, width = int(self.choices[0].sum()), self.free_width + int(self.needed_columns.sum())
        by_rows = counts.log_swaps(
            height - int(self.choices.all(axis=0).sum()), int(self.choices.any(axis=0).sum()) - height
        )
        by_columns = counts.log_swaps(self.free_width, int(self.optional.any(axis=0).sum()) - self.free_width)
        kept = np.outer(height - np.arange(len(by_rows)), width - np.arange(len(by_columns)))
        total = np.full(height * width + 1, -np.inf)
        np.logaddexp.at(total, height * width - kept, by_rows[:, None] + by_columns)
        return counts.by_distance(total)

    def search(self, weights: Vector) -> Optimum:
        scores, _, totals = self._score(weights)
        best = totals.argmax()
        return Optimum(self._cells(self.choices[best], self._best_columns(scores[best])))

    def margins(self, weights: Vector) -> Margins:
        scores, ranked, totals = self._score(weights)
        best, free = totals.argmax(), self.free_width
        rows, columns = self.choices[best], self._best_columns(scores[best])
        worst_in = ranked[:, -free, None] if free else np.inf
        best_out = ranked[:, -free - 1, None] if free < len(columns) else -np.inf

        # For each choice of rows, the loss with a column forced in, and with one of the leader's forced out.
        shortfall = totals[best] - totals
        forced_in = np.maximum(worst_in - scores, 0.0)
        forced_in[:, self.needed_columns] = 0.0
        forced_in += shortfall[:, None]
        forced_out = np.zeros((len(scores), int(columns.sum())))
        np.subtract(scores[:, columns], best_out, out=forced_out, where=self.optional[:, columns])
        forced_out = np.maximum(forced_out, 0.0) + shortfall[:, None]
        forced_out[:, self.needed_columns[columns]] = np.inf

        # A cell enters with its row and its column.
        loss = np.full(self.grid.shape, np.inf)
        rival = np.zeros(self.grid.shape, dtype=np.int64)
        every_column = np.arange(len(columns))
        for row, holding in self._choices_with_row:
            rival[row] = holding[forced_in[holding].argmin(axis=0)]
            loss[row] = forced_in[rival[row], every_column]
        # It leaves with either.
        without_row = np.where(self.choices[:, rows], np.inf, shortfall[:, None])
        by_row, by_column = without_row.min(axis=0)[:, None], forced_out.min(axis=0)
        block = np.ix_(rows, columns)
        loss[block] = np.minimum(by_row, by_column)
        rival[block] = np.where(
            by_row < by_column, without_row.argmin(axis=0)[:, None], forced_out.argmin(axis=0)
        )

        chosen, arm_loss = self._cells(rows, columns), np.empty(self.grid.size)
        arm_loss[self.grid] = loss
        return Margins(chosen, 0.0, arm_loss, lambda: self._differences(scores, rows, columns, loss, rival))

    def _differences(
        self, scores: Vector, rows: Mask, columns: Mask, loss: Vector, rival: Integers
    ) -> tuple[Integers, Integers]:
        """`rival` is the choice of rows of each cell's challenger."""
        row, column = np.isfinite(loss).nonzero()
        choices, which = np.unique(rival[row, column], return_inverse=True)
        width = int(columns.sum())
        costs = np.where(self.needed_columns, -np.inf, -scores[choices])
        merit = np.argsort(costs, axis=1)[which, : width + 1]
        its_rows = self.choices[choices].nonzero()[1].reshape(len(choices), int(rows.sum()))[which]
        its_columns, leaves = merit[:, :width], rows[row] & columns[column]
        here = its_columns == column[:, None]
        must_drop = leaves & (its_rows == row[:, None]).any(axis=1)
        its_columns = np.where(here & must_drop[:, None], merit[:, -1:], its_columns)
        its_columns[:, -1] = np.where(~leaves & ~here.any(axis=1), column, its_columns[:, -1])

        new, i, j = (~(rows[its_rows][:, :, None] & columns[its_columns][:, None, :])).nonzero()
        added = self.grid[its_rows[new, i], its_columns[new, j]]
        kept_rows = self.choices[:, rows][choices][which]
        kept_columns = np.zeros((len(row), width + 1), dtype=bool)  # with a last place for new columns
        np.put_along_axis(kept_columns, np.where(columns, columns.cumsum() - 1, width)[its_columns], True, 1)
        old, i, j = (~(kept_rows[:, :, None] & kept_columns[:, None, :-1])).nonzero()
        dropped = self.grid[np.ix_(rows, columns)][i, j]
        return self.grid[row, column][np.concatenate([new, old])], np.concatenate([added, dropped])

    @cached_property
    def _choices_with_row(self) -> list[tuple[int, Integers]]:
        return [(row, holds.nonzero()[0]) for row, holds in enumerate(self.choices.T) if holds.any()]

    def _score(self, weights: Vector) -> tuple[Vector, Vector, Vector]:
        """For each choice of rows: its optional columns' sums, the same sorted, and its best total."""
        sums = self._matrix @ np.where(self._open, weights[self.grid], 0.0)
        scores = np.where(self.optional, sums, -np.inf)
        ranked = np.sort(scores, axis=1)
        best_optional = ranked[:, ranked.shape[1] - self.free_width :].sum(axis=1)
        return scores, ranked, sums @ self.needed_columns + best_optional

    def _best_columns(self, scores: Vector) -> Mask:
        columns: Mask = self.needed_columns.copy()
        columns[np.argsort(-scores)[: self.free_width]] = True
        return columns

    def _cells(self, rows: Mask, columns: Mask) -> Mask:
        """The set for these rows and columns; or one for each row of `columns`."""
        chosen = np.empty((*columns.shape[:-1], self.grid.size), dtype=bool)
        chosen[..., self.grid] = rows[:, None] & columns[..., None, :]
        return chosen
