"""Simple paths between two nodes of a graph."""

from __future__ import annotations

from collections.abc import Hashable
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.graphs import Edges, graph_of, number_nodes, read_edges
from cpe_opt.sets.labels import check_size
from cpe_opt.sets.path import counting, flows
from cpe_opt.sets.path.acyclic import AcyclicPaths
from cpe_opt.sets.path.cyclic import CyclicPaths
from cpe_opt.sets.path.network import Network, restrict
from cpe_opt.sets.search.branching import decides, is_exact
from cpe_opt.sets.search.faces import per_face
from cpe_opt.sets.search.program import Program
from cpe_solvers.arrays import Face, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription

MAX_EDGES = 200_000


class Path(DecisionSet):
    """A path from `source` to `target` that visits no node twice. The graph may have cycles.

    >>> import cpe_opt as cpe
    >>> minutes = {("home", "park"): 4, ("park", "work"): 3, ("home", "work"): 9}
    >>> routes = cpe.Path(list(minutes), "home", "work")
    >>> cpe.explore(routes, lambda trial: minutes[trial.arm], goal="min", budget=100).best
    (('home', 'park'), ('park', 'work'))
    """

    def __init__(self, edges: Edges, source: Hashable, target: Hashable, directed: bool = True) -> None:
        if not isinstance(directed, bool | np.bool_):
            raise Error(f"directed must be True or False, not {directed!r}")
        if directed and (graph := graph_of(edges)) is not None and not graph.is_directed():
            raise Error("this graph is undirected, so pass directed=False")
        self.edges = read_edges(edges)
        check_size(len(self.edges), MAX_EDGES, "edges")
        self.arms = tuple(self.edges)
        self.source, self.target, self.directed = source, target, bool(directed)
        self._whole = self._read_network()
        if (paths := self._paths(whole_face(len(self.arms)))) is None:
            advice = " along the edges' directions" if directed else ""
            raise Error(f"there is no path from {source!r} to {target!r}{advice}")
        self._all_paths, self._thorough = paths, False

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        best = self._quick_search(weights, fixed)
        if best is None or is_exact(best, weights, fixed):
            return None if best is None else best.chosen
        return self._program.maximize(weights, fixed)

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        best = self._quick_search(weights, fixed)
        if self._thorough and best and not is_exact(best, weights, fixed):
            return self._program.search(weights, fixed, best.chosen)
        return best

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        paths = self._paths(fixed)
        margins = None if paths is None else paths.margins(weights)
        if self._thorough and margins and not is_exact(margins, weights, fixed):
            return self._program.margins(weights, fixed, margins.chosen)
        return margins

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        best = self._quick_search(weights, fixed)
        if best is None or is_exact(best, weights, fixed) or decides(best, weights, fixed, floor):
            return best
        return self._program.refute(weights, fixed, floor, best.chosen)

    def thorough(self) -> Self:
        """A twin that turns to linear programs wherever shortest walks leave an excess.

        That is about a hundred times slower, but needed if the means themselves reward going round cycles.
        """
        if isinstance(self._all_paths, AcyclicPaths):
            return self
        twin = copy(self)
        twin._thorough, twin._program = True, self._program
        return twin

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        paths = self._paths(fixed)
        return np.empty((0, len(fixed)), bool) if paths is None else paths.list_sets(limit)

    def common_size(self) -> int | None:
        return self._common_size

    def linear(self) -> LinearDescription:
        return flows.describe(self._all_paths.network, len(self.arms))

    def _recipe(self) -> Recipe:
        keywords = {"source": self.source, "target": self.target, "directed": self.directed}
        return Recipe("Path", {"edges": self.edges, **keywords})

    def _describe(self) -> str:
        kind = "directed" if self.directed else "undirected"
        return f"Path(from {self.source!r} to {self.target!r}, over {len(self.arms):,} {kind} edges)"

    def _log_set_bound(self, fixed: Face) -> Vector | None:
        paths = self._paths(fixed)
        if isinstance(paths, AcyclicPaths):
            return counting.log_acyclic_sets(paths)
        return None if paths is None else counting.log_cyclic_sets(paths.network, fixed)

    def _log_neighbour_bound(self, fixed: Face) -> Vector | None:
        paths = self._paths(fixed)
        return counting.log_detours(paths) if isinstance(paths, AcyclicPaths) else None

    def _read_network(self) -> Network:
        ends, nodes = number_nodes(chain.from_iterable(self.edges.values()))
        for name, node in (("source", self.source), ("target", self.target)):
            if not isinstance(node, Hashable) or node not in nodes:
                raise Error(f"the {name} {node!r} is not a node of any edge")
        source, target = nodes.index(self.source), nodes.index(self.target)
        if source == target:
            raise Error(f"source and target are both {self.source!r}, but a path needs two different ends")
        tail, head, arm = ends[::2], ends[1::2], np.arange(len(self.arms))
        if not self.directed:
            tail, head, arm = np.append(tail, head), np.append(head, tail), np.tile(arm, 2)
        network = Network(len(nodes), source, target, tail, head, arm, self.directed)
        return network.keep((tail != head) & (head != source) & (tail != target))

    @per_face
    def _paths(self, fixed: Face) -> AcyclicPaths | CyclicPaths | None:
        network = restrict(self._whole, fixed)
        if network is None:
            return None
        if network.ordered:
            return AcyclicPaths(network, fixed.copy())
        return CyclicPaths(network, fixed.copy(), self._search_program)

    def _quick_search(self, weights: Vector, fixed: Face) -> Optimum | None:
        paths = self._paths(fixed)
        return None if paths is None else paths.search(weights)

    def _search_program(self, weights: Vector, fixed: Face) -> Optimum | None:
        return self._program.search(weights, fixed)

    @cached_property
    def _program(self) -> Program:
        return Program(self.linear(), len(self.arms))

    @cached_property
    def _common_size(self) -> int | None:
        if not isinstance(paths := self._all_paths, AcyclicPaths):
            return None
        ones = np.ones(len(paths.network.arm))
        longest = paths.largest_total(ones)
        return round(longest) if longest == -paths.largest_total(-ones) else None
