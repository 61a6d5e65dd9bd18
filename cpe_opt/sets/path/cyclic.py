"""The oracle of a face with cycles, where the best simple path is hard to find in general."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

from cpe_opt.sets.path.bounded import PathSearch
from cpe_opt.sets.path.network import Network, list_paths
from cpe_opt.sets.path.shortest import Roads
from cpe_opt.sets.search.faces import SetTable
from cpe_solvers.arrays import Face, Mask, Vector
from cpe_solvers.family import Margins, Optimum

# A face with c independent cycles has at most 2^c paths. With few it is always listed, and with some more
# it is listed if nothing else is exact.
FEW_CYCLES, SOME_CYCLES = 10, 26
MOST_LISTED, LISTING_STEPS = 20_000, 300_000


class CyclicPaths:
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
