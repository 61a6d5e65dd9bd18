"""The exact oracle of a face without cycles: one pass forward and one back."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from cpe_opt.sets import graphs
from cpe_opt.sets.path.detours import Detours
from cpe_opt.sets.path.network import LARGEST_COUNT, LONGEST_WALK, MOST_PRODUCTS, Network, list_paths
from cpe_opt.sets.search import counts
from cpe_opt.sets.search.faces import Restriction
from cpe_solvers.arrays import OPEN, Face, Mask, Vector
from cpe_solvers.family import Margins, Optimum

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class AcyclicPaths(Restriction):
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

    def log_set_bound(self) -> Vector:
        """Two paths differ by detours that share no arc."""
        others = counts.log_of([self.count() - 1])
        return np.minimum(counts.log_collections(np.minimum(_log_detours(self), others)), others)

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


def _log_detours(paths: AcyclicPaths) -> Vector:
    """By distance, the paths that leave a given path once and join it again."""
    network = paths.network
    ones = np.ones(len(network.arm))
    longest, shortest = round(paths.largest_total(ones)), -round(paths.largest_total(-ones))
    forks = np.bincount(network.tail, minlength=network.node_count) > 1
    most_forks = round(paths.largest_total(forks[network.tail].astype(float)))
    if not most_forks:
        return counts.log_of([0])

    # walks[q - 1][i, j] counts the ways of q arcs from fork i to node j.
    step = graphs.adjacency(network.node_count, network.tail, network.head)
    walks = [step[np.flatnonzero(forks)]]
    products = 0.0
    while len(walks) < min(longest, LONGEST_WALK) and walks[-1].data.max(initial=0) < LARGEST_COUNT:
        if (products := products + np.diff(step.indptr)[walks[-1].indices].sum()) > MOST_PRODUCTS:
            break
        walks.append(walks[-1] @ step)
    short = np.sort(_short_detours(walks), axis=0)[-most_forks:].sum(axis=0)

    # A longer way is a counted one and then more arcs, each one of those that enter a node. It is also some
    # arcs, each one of those that leave a node, and then a counted way from the next fork, of any length.
    known, (entering, leaving) = len(walks), (math.log(step.sum(axis=axis).max()) for axis in (0, 1))
    ways = counts.log_of([0, *(walk.data.max(initial=0) for walk in walks)])
    more = np.arange(1, longest - known + 1)
    ways = np.append(ways, np.minimum(ways[-1] + entering * more, ways.max() + leaving * more))
    long = np.full(2 * longest + 1, -np.inf)
    if shortest == longest:  # then a detour is as long as the stretch that it replaces
        long[2 * known + 2 :: 2] = ways[known + 1 :]
    elif known < longest:
        # At distance d, the detour has at most d − 1 arcs. If it has at most `known`, the stretch has more.
        distance = np.arange(known + 2, len(long))
        short_ways = np.logaddexp.accumulate(ways)[np.minimum(distance - known - 1, known)]
        long_ways = np.logaddexp.accumulate(ways[known + 1 :])[np.minimum(distance - 1, longest) - known - 1]
        long[distance] = np.logaddexp(short_ways, long_ways)
    detours: Vector = long + math.log(most_forks)
    detours[: len(short)] = np.logaddexp(detours[: len(short)], counts.log_of(short))
    return detours


def _short_detours(walks: list[csr_array[np.float64, tuple[int, int]]]) -> Vector:
    """For each fork and distance, a bound on the detours that start there, among those in `walks`."""
    forks, nodes = walks[0].shape
    entries = [walk.tocoo() for walk in walks]
    keys = np.concatenate([entry.row.astype(np.int64) * nodes + entry.col for entry in entries])
    lengths = np.repeat(np.arange(len(walks)), [entry.nnz for entry in entries])
    ways = np.concatenate([entry.data for entry in entries])
    pairs, pair = np.unique(keys, return_inverse=True)
    detours = np.zeros((forks, 2 * len(walks) + 1))
    for stretch in range(len(walks)):
        # The path reaches one node after this many arcs; it may be any that some such walk reaches.
        reached = np.zeros(len(pairs), bool)
        reached[pair[lengths == stretch]] = True
        same = np.flatnonzero(reached[pair])
        most = np.zeros((forks, len(walks)))
        np.maximum.at(most, (keys[same] // nodes, lengths[same]), ways[same] - (lengths[same] == stretch))
        detours[:, stretch + 2 : stretch + 2 + len(walks)] += most
    return detours
