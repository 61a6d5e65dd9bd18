"""The exact oracle of bicliques: try every choice of rows, and take the best columns for each."""

from __future__ import annotations

from functools import cached_property
from itertools import chain, combinations
from math import comb

import numpy as np

from cpe_solvers.arrays import IN, OPEN, OUT, Face, Integers, Mask, Vector
from cpe_solvers.family import Margins


def subsets(size: int, count: int) -> Integers:
    """All choices of `count` numbers below `size`, one per row."""
    numbers = np.fromiter(chain.from_iterable(combinations(range(size), count)), np.int64)
    return numbers.reshape(comb(size, count), count)


class Blocks:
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

    def listed(self) -> Mask:
        blocks = []
        for rows, optional in zip(self.choices, self.optional, strict=True):
            picks = optional.nonzero()[0][subsets(int(optional.sum()), self.free_width)]
            columns = np.tile(self.needed_columns, (len(picks), 1))
            np.put_along_axis(columns, picks, True, axis=1)
            blocks.append(self._cells(rows, columns))
        return np.concatenate([np.empty((0, self.grid.size), dtype=bool), *blocks])

    def maximize(self, weights: Vector) -> Mask:
        scores, _, totals = self._score(weights)
        best = totals.argmax()
        return self._cells(self.choices[best], self._best_columns(scores[best]))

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
        merit = np.argsort(np.where(self.needed_columns, -np.inf, -scores[choices]), axis=1)[:, : width + 1][
            which
        ]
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
