"""Margins of a path, from what each arc off it would cost."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_opt.sets.path.network import Network
from cpe_solvers.arrays import OPEN, Face, Integers, Vector
from cpe_solvers.family import Margins

# Challengers are traced, closest first, until they hold this many arms in all.
MOST_DIFFERENCES = 30_000


@dataclass(frozen=True)
class Detours:
    """A path and, for every arc, the best known way to include that arc instead."""

    network: Network
    path: list[int]
    # For each arc, a lower bound on what a path that uses it loses against `path`.
    loss: Vector
    # For each node, its arc on a best way from the source, and on a best way to the target.
    before: list[int]
    after: list[int]
    # For each node, a position on the path. The path's own nodes must have their own.
    side: Integers

    def margins(self, fixed: Face, excess: float) -> Margins:
        network = self.network
        chosen = network.mask(self.path, len(fixed))
        others = np.flatnonzero(~chosen[network.arm] & np.isfinite(self.loss))
        others = others[np.argsort(self.loss[others])]

        # The challenger of each arm, as a position in `others`. Every path without the i-th arc has
        # another that leads from a side of at most i to a side above i.
        rank = np.full(len(fixed), len(others))
        np.minimum.at(rank, network.arm[others], np.arange(len(others)))
        starts, ends = self.side[network.tail[others]], self.side[network.head[others]]
        rank[network.arm[self.path]] = _first_covering(starts, ends, len(self.path))
        rank[fixed != OPEN] = len(others)
        loss = np.maximum(np.append(self.loss[others], np.inf)[rank], -excess)
        return Margins(chosen, excess, loss, lambda: self._differences(others, rank))

    def _differences(self, others: Integers, rank: Integers) -> tuple[Integers, Integers]:
        network = self.network
        tail, head, arm = network.tail.tolist(), network.head.tolist(), network.arm.tolist()
        position = {network.source: 0} | {head[arc]: i + 1 for i, arc in enumerate(self.path)}
        path_arms = [arm[arc] for arc in self.path]
        owners = np.argsort(rank)[: np.count_nonzero(rank < len(others))]
        sizes: list[int] = []
        differing: list[int] = []
        for owner, arc in zip(owners.tolist(), others[rank[owners]].tolist(), strict=True):
            arms = {owner}
            if len(differing) < MOST_DIFFERENCES:
                arms.add(arm[arc])
                start, end = tail[arc], head[arc]
                while start not in position:
                    arms.add(arm[self.before[start]])
                    start = tail[self.before[start]]
                while end not in position:
                    arms.add(arm[self.after[end]])
                    end = head[self.after[end]]
                first, last = sorted((position[start], position[end]))
                arms.update(path_arms[first:last])
            sizes.append(len(arms))
            differing += arms
        return np.repeat(owners, sizes), np.array(differing, np.int64)


def _first_covering(starts: Integers, ends: Integers, size: int) -> Integers:
    """For each position below `size`, the first interval [start, end) that holds it, or their number."""
    intervals = np.flatnonzero(starts < ends)
    # Each interval is two overlapping ones whose length is a power of two, and those halve level by level.
    levels = np.frexp(ends[intervals] - starts[intervals])[1].astype(np.int64) - 1
    first = np.full((levels.max(initial=0) + 1, size), len(starts))
    np.minimum.at(first, (levels, starts[intervals]), intervals)
    np.minimum.at(first, (levels, ends[intervals] - (1 << levels)), intervals)
    for level in range(len(first) - 1, 0, -1):
        half, wide, narrow = 1 << (level - 1), first[level], first[level - 1]
        np.minimum(narrow, wide, out=narrow)
        np.minimum(narrow[half:], wide[:-half], out=narrow[half:])
    return np.array(first[0])
