"""A family given as a list."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import chain

import numpy as np

from cpe_opt.sets.base import Recipe, StructuredSet
from cpe_opt.sets.labels import check_size, each_item, read_members
from cpe_opt.sets.search import constraints
from cpe_opt.sets.search.faces import SetTable
from cpe_solvers.arrays import Face, on_face
from cpe_solvers.errors import Error
from cpe_solvers.linear import LinearDescription, Rows

MAX_CELLS, MAX_SETS = 20_000_000, 1_000_000


class Explicit(StructuredSet):
    """One of the listed sets. They may overlap and differ in size, and a repeated set counts once.

    >>> import cpe_opt as cpe
    >>> score = {"a": 3, "b": 1, "c": 5}
    >>> offers = cpe.Explicit([["a", "b"], ["c"]])
    >>> cpe.explore(offers, lambda trial: score[trial.arm], goal="max", budget=100).best
    ('c',)
    """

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

    def _restrict(self, fixed: Face) -> SetTable:
        return SetTable(self._sets[on_face(self._sets, fixed)])
