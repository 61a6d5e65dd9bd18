"""The exact oracle of a face without cycles: one pass forward and one back."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from cpe_opt.sets.path.detours import Detours
from cpe_opt.sets.path.network import Network, list_paths
from cpe_solvers.arrays import OPEN, Face, Mask, Vector
from cpe_solvers.family import Margins, Optimum


class AcyclicPaths:
    """The paths of an ordered network."""

    def __init__(self, network: Network, fixed: Face) -> None:
        self.network, self.fixed = network, fixed
        self._tail, self._head = network.tail.tolist(), network.head.tolist()
        self._open = fixed[network.arm] == OPEN

    def search(self, weights: Vector) -> Optimum:
        _, before = self._forward(self._gains(weights).tolist())
        return Optimum(self.network.mask(self._trace(before), len(weights)))

    def margins(self, weights: Vector) -> Margins:
        network, gains = self.network, self._gains(weights)
        listed = gains.tolist()
        reach, before = self._forward(listed)
        arcs = range(len(listed) - 1, -1, -1)
        rest, after = self._sweep(network.target, arcs, self._head[::-1], self._tail[::-1], listed[::-1])
        path = self._trace(before)
        loss = reach[network.target] - (np.array(reach)[network.tail] + gains + np.array(rest)[network.head])
        side = np.searchsorted(network.head[path], np.arange(network.node_count), side="right")
        return Detours(network, path, loss, before, after, side).margins(self.fixed, 0.0)

    def list_sets(self, limit: int) -> Mask | None:
        if self.count() > limit:
            return None
        return list_paths(self.network, self.fixed, limit, steps=limit * self.network.node_count)

    def count(self) -> int:
        ways = [1] + [0] * (self.network.node_count - 1)
        for start, end in zip(self._tail, self._head, strict=True):
            ways[end] += ways[start]
        return ways[-1]

    def largest_total(self, gains: Vector) -> float:
        """The most that a path collects of one gain per arc."""
        return self._forward(gains.tolist())[0][self.network.target]

    def _gains(self, weights: Vector) -> Vector:
        return np.where(self._open, weights[self.network.arm], 0.0)

    def _forward(self, gains: list[float]) -> tuple[list[float], list[int]]:
        return self._sweep(self.network.source, range(len(gains)), self._tail, self._head, gains)

    def _sweep(
        self, origin: int, arcs: Iterable[int], starts: list[int], ends: list[int], gains: list[float]
    ) -> tuple[list[float], list[int]]:
        """For each node, the best total from `origin` and the last arc on the way."""
        best = [-math.inf] * self.network.node_count
        last = [-1] * self.network.node_count
        best[origin] = 0.0
        for arc, start, end, gain in zip(arcs, starts, ends, gains, strict=True):
            total = best[start] + gain
            if total > best[end]:
                best[end] = total
                last[end] = arc
        return best, last

    def _trace(self, before: list[int]) -> list[int]:
        path, node = [], self.network.target
        while node != self.network.source:
            path.append(before[node])
            node = self._tail[before[node]]
        return path[::-1]
