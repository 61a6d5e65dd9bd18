"""A block of a grid: some rows, some columns, and all the cells where they cross."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import product
from math import comb
from typing import Any

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.biclique.blocks import Blocks, subsets
from cpe_opt.sets.biclique.counting import block_bound
from cpe_opt.sets.edges import Pair, read_edges
from cpe_opt.sets.labels import MAX_ARMS, check_size, read_arms, read_count, read_items
from cpe_opt.sets.search import constraints
from cpe_opt.sets.search.faces import per_face
from cpe_solvers.arrays import Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins
from cpe_solvers.linear import LinearDescription, Rows

MAX_WORK = 20_000_000


class Biclique(DecisionSet):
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

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        return None if (blocks := self._blocks(fixed)) is None else blocks.maximize(weights)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        return None if (blocks := self._blocks(fixed)) is None else blocks.margins(weights)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        if (blocks := self._blocks(fixed)) is None:
            return np.empty((0, len(fixed)), dtype=bool)
        return blocks.listed() if blocks.count <= limit else None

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

    def _log_set_bound(self, fixed: Face) -> Vector | None:
        return None if (blocks := self._blocks(fixed)) is None else block_bound(blocks, neighbours=False)

    def _log_neighbour_bound(self, fixed: Face) -> Vector | None:
        return None if (blocks := self._blocks(fixed)) is None else block_bound(blocks, neighbours=True)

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

    @per_face
    def _blocks(self, fixed: Face) -> Blocks | None:
        blocks = Blocks(self._grid, self._row_choices, self._width, fixed)
        return blocks if len(blocks.choices) else None
