"""One whole block out of several that share no arm."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from cpe_opt.sets.base import Recipe, StructuredSet
from cpe_opt.sets.labels import read_arms, read_items, read_members
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import Restriction
from cpe_solvers.arrays import IN, OUT, Face, Integers, Mask, Vector, joined_ranges
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription, Rows

# `differences` pairs each arm with two whole blocks. Past this many pairs it thins them out.
_MOST_PAIRS = 4_000_000


class OneBlock(StructuredSet):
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

    def log_set_counts(self, fixed: Face) -> Vector:
        return sets.log_set_bound() if (sets := self._on(fixed)) else counts.log_of([0])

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

    def _restrict(self, fixed: Face) -> _Candidates | None:
        inside = np.bincount(self._block[fixed == IN], minlength=len(self.blocks))
        outside = np.bincount(self._block[fixed == OUT], minlength=len(self.blocks))
        blocks = np.flatnonzero((inside == inside.sum()) & (outside == 0))
        return _Candidates(blocks, self._block, self._starts, self._sizes) if len(blocks) else None


@dataclass(frozen=True)
class _Candidates(Restriction):
    blocks: Integers  # those that the face allows
    block: Integers  # of each arm
    starts: Integers  # of every block
    sizes: Integers

    def search(self, weights: Vector) -> Optimum:
        return Optimum(self.margins(weights).chosen)

    def margins(self, weights: Vector) -> Margins:
        totals = np.bincount(self.block, weights)[self.blocks] if len(self.blocks) > 1 else np.zeros(1)
        best = self.blocks[totals.argmax()]
        loss = np.full(len(self.sizes), np.inf)
        loss[self.blocks] = totals.max() - totals
        loss[best] = np.inf
        challenger = np.arange(len(self.sizes))
        challenger[best] = loss.argmin()
        loss[best] = loss.min()

        def differences() -> tuple[Integers, Integers]:
            arms = np.flatnonzero(np.isfinite(loss)[self.block])
            owners = np.tile(arms, 2)
            blocks = np.concatenate([challenger[self.block[arms]], np.full(len(arms), best)])
            taken = np.minimum(self.sizes[blocks], 1 + _MOST_PAIRS // (1 + len(owners)))
            # Each arm starts at its own place in the block, so thinning treats all arms alike.
            places = joined_ranges(owners - self.starts[self.block[owners]], taken)
            blocks = blocks.repeat(taken)
            return owners.repeat(taken), self.starts[blocks] + places % self.sizes[blocks]

        return Margins(self.block == best, 0.0, loss[self.block], differences)

    def list_sets(self, limit: int) -> Mask | None:
        return self.blocks[:, None] == self.block if len(self.blocks) <= limit else None

    def log_set_bound(self) -> Vector:
        sizes, repeats = np.unique(self.sizes[self.blocks], return_counts=True)
        most = np.zeros(2 * sizes.max() + 1, dtype=np.int64)
        np.maximum.at(most, np.add.outer(sizes, sizes), repeats - np.eye(len(sizes), dtype=np.int64))
        return counts.log_of(most)
