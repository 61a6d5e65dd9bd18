"""A family given as a list."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import chain

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.labels import check_size, each_item, read_members
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import SetTable, per_face
from cpe_solvers.arrays import OPEN, Face, Mask, Vector, on_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins
from cpe_solvers.linear import LinearDescription, Rows

MAX_CELLS, MAX_SETS = 20_000_000, 1_000_000
# Counting compares all pairs of sets, arm by arm.
_COUNTING_WORK = 2e10
_COUNTED_SETS = 10_000


class Explicit(DecisionSet):
    """One of the listed sets. They may overlap and differ in size, and a repeated set counts once."""

    def __init__(self, sets: Iterable[Iterable[Hashable]]) -> None:
        distinct: dict[frozenset[Hashable], tuple[Hashable, ...]] = {}
        seen: set[Hashable] = set()
        # The size is checked as the sets come, since an iterator may have no end.
        for given in each_item(sets.values() if isinstance(sets, Mapping) else sets, "sets", MAX_SETS):
            arms = read_members(given, "arms of a set", may_be_empty=True)
            distinct[frozenset(arms)] = arms
            seen.update(arms)
            check_size(len(distinct) * len(seen), MAX_CELLS, "cells (sets × arms)")
        self.sets = tuple(distinct.values())
        self.arms = tuple(dict.fromkeys(chain.from_iterable(self.sets)))
        if not self.arms:
            raise Error("sets must list at least one set that has an arm")
        index = {arm: number for number, arm in enumerate(self.arms)}
        self._sets = np.zeros((len(self.sets), len(self.arms)), dtype=bool)
        for row, arms in zip(self._sets, self.sets, strict=True):
            row[[index[arm] for arm in arms]] = True
        sizes = set(map(len, self.sets))
        self._common_size = sizes.pop() if len(sizes) == 1 else None

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        best = self._table(fixed).search(weights)
        return None if best is None else best.chosen

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        return self._table(fixed).margins(weights)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        sets = self._table(fixed).sets
        return sets.copy() if len(sets) <= limit else None

    def common_size(self) -> int | None:
        return self._common_size

    def linear(self) -> LinearDescription:
        """The arms are a mixture of the sets, with a column for each set's share."""
        from scipy.sparse import csr_array, eye_array

        members, total = csr_array(self._sets.T, dtype=np.float64), np.ones((1, len(self.sets)))
        matrix = constraints.blocks([[-eye_array(len(self.arms)), members], [None, total]])
        sides = np.append(np.zeros(len(self.arms)), 1.0)
        return constraints.binary(Rows(matrix, sides, sides))

    def _recipe(self) -> Recipe:
        return Recipe("Explicit", {"sets": [list(arms) for arms in self.sets]})

    def _describe(self) -> str:
        return f"Explicit({len(self.sets):,} sets of {len(self.arms):,} arms)"

    def _log_set_bound(self, fixed: Face) -> Vector:
        sets, open_arms = self._table(fixed).sets, int((fixed == OPEN).sum())
        if len(sets) <= _COUNTED_SETS and len(sets) ** 2 * open_arms <= _COUNTING_WORK:
            return counts.count_listed(sets)
        farthest = 2 * sets[:, fixed == OPEN].sum(axis=1).max()
        return np.full(farthest + 1, np.log(len(sets) - 1))

    @per_face
    def _table(self, fixed: Face) -> SetTable:
        return SetTable(self._sets[on_face(self._sets, fixed)])
