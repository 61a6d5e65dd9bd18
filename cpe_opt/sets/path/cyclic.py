"""The oracle of a face with cycles, where the best simple path is hard to find in general."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from cpe_opt.sets import graphs
from cpe_opt.sets.path.bounded import PathSearch, Roads
from cpe_opt.sets.path.network import LARGEST_COUNT, LONGEST_WALK, MOST_PRODUCTS, Network, list_paths
from cpe_opt.sets.search import counts
from cpe_opt.sets.search.faces import Restriction, SetTable
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.family import Margins, Optimum

# A face with c independent cycles has at most 2^c paths. With few it is always listed, and with some more
# it is listed if nothing else is exact.
FEW_CYCLES, SOME_CYCLES = 10, 26
MOST_LISTED, LISTING_STEPS = 20_000, 300_000


class CyclicPaths(Restriction):
    """The simple paths of a network. `solve` is a slow but sure `search`, for when no path turns up."""

    def __init__(
        self, network: Network, fixed: Face, solve: Callable[[Vector, Face], Optimum | None]
    ) -> None:
        self.network, self.fixed, self._solve = network, fixed, solve
        self._roads = Roads(network, fixed)
        self._cycles = len(self._roads.edges) - network.node_count + 1

    def search(self, weights: Vector) -> Optimum | None:
        found = self._search(PathSearch(self._roads, weights))
        if isinstance(found, SetTable):
            return found.search(weights)
        return None if found is None else Optimum(self.network.mask(found[0], len(weights)), found[1])

    def margins(self, weights: Vector) -> Margins | None:
        if self._cycles <= FEW_CYCLES and self._table:
            return self._table.margins(weights)
        search = PathSearch(self._roads, weights)
        found = self._search(search)
        if isinstance(found, SetTable):
            return found.margins(weights)
        return None if found is None else search.detours(found[0]).margins(self.fixed, found[1])

    def list_sets(self, limit: int) -> Mask | None:
        return list_paths(self.network, self.fixed, limit, steps=5_000 + 40 * limit)

    def log_set_bound(self) -> Vector:
        return _log_set_bound(self.network, self.fixed)

    @cached_property
    def _table(self) -> SetTable | None:
        if self._cycles > SOME_CYCLES:
            return None
        sets = list_paths(self.network, self.fixed, MOST_LISTED, LISTING_STEPS)
        return None if sets is None else SetTable(sets)

    def _search(self, search: PathSearch) -> tuple[list[int], float] | SetTable | None:
        """A path's arcs and its excess, or the table to ask instead. None if there is no path."""
        path, floor = search.run()
        if floor == math.inf:
            return None
        excess = math.inf if path is None else max(search.length(path) - floor, 0.0)
        if excess > 0 and self._table:
            return self._table
        if path is not None:
            return path, excess
        best = self._solve(search.weights, self.fixed)
        return None if best is None else (self._arcs_of(best.chosen), best.excess)

    def _arcs_of(self, chosen: Mask) -> list[int]:
        network, unused = self.network, chosen.copy()
        path, node = [], network.source
        while node != network.target:
            arc, node = next(step for step in network.leaving[node] if unused[network.arm[step[0]]])
            unused[network.arm[arc]] = False
            path.append(arc)
        return path


def _log_set_bound(network: Network, fixed: Face) -> Vector:
    """Another path differs by disjoint cycles of open edges, directions aside, each with one on this path."""
    nodes = network.node_count
    edges = np.sort(np.unique(network.arm, return_index=True)[1])
    log_total = min((len(edges) - nodes + 1) * math.log(2), np.log(np.bincount(network.tail).clip(1)).sum())
    edges = edges[fixed[network.arm[edges]] == OPEN]
    if not len(edges):
        return counts.log_of([0])
    tail, head = network.tail[edges], network.head[edges]
    if network.directed:
        # Take opposite arcs as one edge. Paths stay distinct, and distances fall by 2 for each edge reversed.
        pair = tail * nodes + head
        repeat = np.arange(len(pair)) - np.searchsorted(pair, pair)
        tail, head, _ = np.unique([np.minimum(tail, head), np.maximum(tail, head), repeat], axis=1)

    pieces = np.full(min(len(edges), 2 * nodes - 2) + 1, -np.inf)
    cycles = _log_cycles(nodes, tail, head)[: len(pieces)]
    pieces[: len(cycles)] = cycles
    sets = counts.log_collections(pieces)
    if len(tail) < len(edges):
        for parity in 0, 1:
            sets[parity::2] = np.logaddexp.accumulate(sets[parity::2])
    return np.minimum(sets, log_total)


def _log_cycles(nodes: int, tail: Integers, head: Integers) -> Vector:
    """By length, the cycles of an undirected graph that have an edge on any one path."""
    from scipy.sparse import diags_array, eye_array

    # A cycle through an edge is a walk between its ends that never turns straight back.
    step = graphs.adjacency(nodes, np.append(tail, head), np.append(head, tail))
    degree: Vector = step.sum(axis=1)
    earlier, walks, turns = eye_array(nodes, format="csr"), step, degree
    cycles, products = [0.0, 0.0], 0.0
    while True:
        through = np.sort(walks[tail, head] - (len(cycles) == 2))
        cycles.append(min(through[1 - nodes :].sum(), through.sum() / len(cycles)))
        products += degree[walks.indices].sum()
        if len(cycles) > min(nodes, LONGEST_WALK) or products > MOST_PRODUCTS:
            break
        if walks.sum(axis=1).max() * degree.max() > LARGEST_COUNT:
            break
        earlier, walks, turns = walks, (walks @ step - earlier @ diags_array(turns)).tocsr(), degree - 1
    start, growth = counts.log_of([walks.data.max(initial=0) * degree.max(), degree.max() - 1])
    longer = math.log(nodes - 1) + start + np.cumsum([0.0, *[growth] * nodes])[: nodes + 1 - len(cycles)]
    return np.append(counts.log_of(cycles), longer)
