"""One whole block out of several that share no arm."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.labels import read_arms, read_items, read_members
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import per_face
from cpe_solvers.arrays import IN, OUT, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins
from cpe_solvers.linear import LinearDescription, Rows

# `differences` pairs each arm with two whole blocks. Past this many pairs it thins them out.
_MOST_PAIRS = 4_000_000


class OneBlock(DecisionSet):
    """All arms of one block. `blocks` is a collection of blocks, or a mapping from name to block."""

    def __init__(self, blocks: Iterable[Iterable[Hashable]] | Mapping[Any, Iterable[Hashable]]) -> None:
        listed = read_items(blocks.values() if isinstance(blocks, Mapping) else blocks, "blocks")
        if not listed:
            raise Error("blocks must not be empty")
        self.blocks = tuple(read_members(block, "arms of a block") for block in listed)
        self.arms = read_arms(chain.from_iterable(self.blocks), "blocks' arms (use Explicit for overlaps)")
        self._sizes = np.array([len(block) for block in self.blocks])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._block = np.repeat(np.arange(len(self.blocks)), self._sizes)
        self.is_matroid = len(self.arms) == len(self.blocks)

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        margins = self.margins(weights, fixed)
        return None if margins is None else margins.chosen

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        if not len(candidates := self._candidates(fixed)):
            return None
        totals = np.bincount(self._block, weights)[candidates] if len(candidates) > 1 else np.zeros(1)
        best = candidates[totals.argmax()]
        loss = np.full(len(self.blocks), np.inf)
        loss[candidates] = totals.max() - totals
        loss[best] = np.inf
        challenger = np.arange(len(self.blocks))
        challenger[best] = loss.argmin()
        loss[best] = loss.min()

        def differences() -> tuple[Integers, Integers]:
            arms = np.flatnonzero(np.isfinite(loss)[self._block])
            owners = np.tile(arms, 2)
            blocks = np.concatenate([challenger[self._block[arms]], np.full(len(arms), best)])
            sizes = self._sizes[blocks]
            taken = np.minimum(sizes, 1 + _MOST_PAIRS // (1 + len(owners)))
            pair = np.repeat(np.arange(len(owners)), taken)
            # Each arm starts at its own place in the block, so thinning treats all arms alike.
            steps = np.arange(len(pair)) - (np.cumsum(taken) - taken)[pair]
            places = (owners - self._starts[self._block[owners]])[pair] + steps
            return owners[pair], self._starts[blocks[pair]] + places % sizes[pair]

        return Margins(self._block == best, 0.0, loss[self._block], differences)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        candidates = self._candidates(fixed)
        return candidates[:, None] == self._block if len(candidates) <= limit else None

    def log_set_counts(self, fixed: Face) -> Vector:
        sizes, repeats = np.unique(self._sizes[self._candidates(fixed)], return_counts=True)
        most = np.zeros(2 * sizes.max(initial=0) + 1, dtype=np.int64)
        np.maximum.at(most, np.add.outer(sizes, sizes), repeats - np.eye(len(sizes), dtype=np.int64))
        return counts.log_of(most)

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        return self.log_set_counts(fixed)  # the polytope is a simplex

    def common_size(self) -> int | None:
        return int(self._sizes[0]) if (self._sizes == self._sizes[0]).all() else None

    def linear(self) -> LinearDescription:
        """Each arm equals the first of its block, and the first arms add up to 1."""
        from scipy.sparse import eye_array, vstack

        width = len(self.arms)
        identity = eye_array(width, format="csr")
        later = np.setdiff1d(np.arange(width), self._starts)
        one = constraints.sums(np.zeros_like(self._starts), self._starts, width, 1, [1])
        matrix = vstack([one.matrix, identity[later] - identity[self._starts[self._block[later]]]], "csr")
        sides = np.append(1.0, np.zeros(len(later)))
        return constraints.binary(Rows(matrix, sides, sides), is_hull=True)

    def _recipe(self) -> Recipe:
        return Recipe("OneBlock", {"blocks": [list(block) for block in self.blocks]})

    def _describe(self) -> str:
        return f"OneBlock({len(self.blocks):,} blocks, {len(self.arms):,} arms)"

    @per_face
    def _candidates(self, fixed: Face) -> Integers:
        inside = np.bincount(self._block[fixed == IN], minlength=len(self.blocks))
        outside = np.bincount(self._block[fixed == OUT], minlength=len(self.blocks))
        return np.flatnonzero((inside == inside.sum()) & (outside == 0))
