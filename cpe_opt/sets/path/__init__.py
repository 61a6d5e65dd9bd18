"""Simple paths between two nodes of a graph."""

from __future__ import annotations

from collections.abc import Hashable
from copy import copy
from functools import cached_property, partial
from itertools import chain
from typing import Self

import numpy as np

from cpe_opt.sets.base import Recipe, StructuredSet
from cpe_opt.sets.graphs import Edges, graph_of, number_nodes, read_edges
from cpe_opt.sets.labels import check_size
from cpe_opt.sets.path.acyclic import AcyclicPaths
from cpe_opt.sets.path.cyclic import CyclicPaths
from cpe_opt.sets.path.network import Network, restrict
from cpe_opt.sets.search import constraints
from cpe_opt.sets.search.branching import decides, is_exact
from cpe_opt.sets.search.program import Program
from cpe_solvers.arrays import Face, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription, Rows, rows_at_least, stack_rows

MAX_EDGES = 200_000
_LEAST_FLOW, _LEAST_VIOLATION, _MOST_CUTS = 1e-6, 1e-3, 50


class Path(StructuredSet):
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
        if not isinstance(paths := self._on(whole_face(len(self.arms))), AcyclicPaths | CyclicPaths):
            advice = " along the edges' directions" if directed else ""
            raise Error(f"there is no path from {source!r} to {target!r}{advice}")
        self._all_paths, self._thorough = paths, False

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        best = super().search(weights, fixed)
        if best is None or is_exact(best, weights, fixed):
            return None if best is None else best.chosen
        return self._program.maximize(weights, fixed)

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        best = super().search(weights, fixed)
        if self._thorough and best and not is_exact(best, weights, fixed):
            return self._program.search(weights, fixed, best.chosen)
        return best

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        margins = super().margins(weights, fixed)
        if self._thorough and margins and not is_exact(margins, weights, fixed):
            return self._program.margins(weights, fixed, margins.chosen)
        return margins

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        best = super().search(weights, fixed)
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

    def common_size(self) -> int | None:
        return self._common_size

    def linear(self) -> LinearDescription:
        return _describe_flows(self._all_paths.network, len(self.arms))

    def _recipe(self) -> Recipe:
        keywords = {"source": self.source, "target": self.target, "directed": self.directed}
        return Recipe("Path", {"edges": self.edges, **keywords})

    def _describe(self) -> str:
        kind = "directed" if self.directed else "undirected"
        return f"Path(from {self.source!r} to {self.target!r}, over {len(self.arms):,} {kind} edges)"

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

    def _restrict(self, fixed: Face) -> AcyclicPaths | CyclicPaths | None:
        network = restrict(self._whole, fixed)
        if network is None:
            return None
        if network.ordered:
            return AcyclicPaths(network, fixed.copy())
        return CyclicPaths(network, fixed.copy(), self._search_program)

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


def _describe_flows(network: Network, arm_count: int) -> LinearDescription:
    """One unit of flow, and with cycles also cuts against detached loops.

    An undirected network gets a further column for each arc, which sum to their edges' columns.
    """
    from scipy.sparse import csr_array

    arcs, nodes = np.arange(len(network.arm)), network.node_count
    column = network.arm if network.directed else arm_count + arcs
    width = arm_count if network.directed else arm_count + len(arcs)

    supply = np.zeros(nodes)
    supply[[network.source, network.target]] = 1, -1
    entries = np.repeat([1.0, -1.0], len(arcs)), (np.append(network.tail, network.head), np.tile(column, 2))
    blocks = [Rows(csr_array(entries, shape=(nodes, width)), supply, supply)]
    if not network.directed:
        arms = np.arange(arm_count)
        entries = (
            np.repeat([1.0, -1.0], [len(arcs), arm_count]),
            (np.append(network.arm, arms), np.append(column, arms)),
        )
        blocks.append(
            Rows(csr_array(entries, shape=(arm_count, width)), np.zeros(arm_count), np.zeros(arm_count))
        )
    elif len(useless := np.setdiff1d(np.arange(arm_count), network.arm)):
        blocks.append(constraints.sums(np.zeros_like(useless), useless, width, 0, [0]))
    if network.ordered:
        return constraints.binary(stack_rows(blocks), is_hull=True)

    blocks.append(constraints.sums(network.head, column, width, -np.inf, np.ones(nodes)))
    cuts = partial(_loop_cuts, network, arm_count)
    return LinearDescription(stack_rows(blocks), np.zeros(width), np.ones(width), np.ones(width, bool), cuts)


def _loop_cuts(network: Network, arm_count: int, point: Vector) -> Rows | None:
    """A path enters a group of nodes without the source at least as often as it enters any one of them."""
    column = network.arm if network.directed else arm_count + np.arange(len(network.arm))
    flow, nodes = point[column], network.node_count
    entered = np.bincount(network.head, flow, nodes)
    used = (flow > _LEAST_FLOW) & (network.tail != network.source)
    ends = np.sort([network.tail[used], network.head[used]], axis=0)
    links, link = np.unique(ends[0] * nodes + ends[1], return_inverse=True)
    strength = np.bincount(link, flow[used])

    # Try every group that forms as nodes are joined along the strongest links first. A whole loop is one.
    first, second = np.divmod(links, nodes)
    group = np.arange(nodes)
    cuts: list[Vector] = []
    for index in np.argsort(-strength, kind="stable").tolist():
        kept, absorbed = group[first[index]], group[second[index]]
        if kept == absorbed:
            continue
        group[group == absorbed] = kept
        inside = group == kept
        entries = entered * inside
        busiest = entries.argmax()
        if entries.sum() - strength @ (inside[first] & inside[second]) < entries[busiest] - _LEAST_VIOLATION:
            terms = (inside[network.head] & ~inside[network.tail]) * 1.0 - (network.head == busiest)
            cuts.append(np.bincount(column, terms, len(point)).astype(float))
            if len(cuts) == _MOST_CUTS:
                break
    return rows_at_least(np.array(cuts), np.zeros(len(cuts))) if cuts else None
