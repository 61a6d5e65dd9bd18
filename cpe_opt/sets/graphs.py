"""Reading the edges of a graph, and the plumbing that the families on graphs share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cpe_opt.sets.labels import is_missing, read_arms, read_items
from cpe_solvers.arrays import Integers
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Lists: TypeAlias = list[list[tuple[int, int]]]
Pair: TypeAlias = tuple[Hashable, Hashable]
# Pairs, a mapping from label to pair, or a NetworkX graph.
Edges: TypeAlias = Iterable[Any] | Mapping[Any, Any]


def graph_of(edges: Any) -> Any:
    """The NetworkX graph that was given, itself or as `graph.edges`. None for edges of any other kind."""
    if hasattr(edges, "is_multigraph") and hasattr(edges, "edges"):
        return edges
    if not type(edges).__module__.startswith("networkx."):
        return None
    if isinstance(edges, Mapping):
        with suppress(AttributeError, ReferenceError):  # a view may hold its graph only weakly
            return edges._graph  # type: ignore[attr-defined]
    raise Error(f"pass the NetworkX graph or a subgraph itself, not its {type(edges).__name__}")


def read_edges(edges: Any) -> dict[Hashable, Pair]:
    """Each edge's two nodes by its label. An edge of a multigraph is labelled `(u, v, key)`."""
    if (graph := graph_of(edges)) is not None:
        edges = {edge: edge[:2] for edge in graph.edges}
    if isinstance(edges, Mapping):
        return dict(zip(read_arms(edges, "edges"), map(_read_pair, edges.values()), strict=True))
    pairs = [_read_pair(pair) for pair in read_items(edges, "edges")]
    return dict(zip(read_arms(pairs, "edges"), pairs, strict=True))


def _read_pair(pair: Any) -> Pair:
    nodes = [] if isinstance(pair, Mapping) else read_items(pair, "an edge")
    try:
        first, second = nodes
        hash((first, second))
    except (TypeError, ValueError):
        raise Error(f"an edge must be a pair of hashable nodes, not {pair!r}") from None
    if is_missing(first) or is_missing(second):
        raise Error(f"the edge {(first, second)!r} lacks a node")
    return first, second


def refuse_isolated_nodes(graph: Any) -> None:
    """A graph's edges alone would lose these nodes, and so describe another problem."""
    if lonely := [node for node, degree in graph.degree if not degree]:
        raise Error(f"node {lonely[0]!r} has no edge; give it one, or remove it from the graph")


def number_nodes(nodes: Iterable[Hashable]) -> tuple[Integers, list[Hashable]]:
    """A number for each entry, counting distinct nodes as they first appear, and the nodes by number."""
    numbers: dict[Hashable, int] = {}
    entries = [numbers.setdefault(node, len(numbers)) for node in nodes]
    return np.array(entries, dtype=np.int64), list(numbers)


def adjacency(nodes: int, tail: Integers, head: Integers) -> csr_array[np.float64, tuple[int, int]]:
    """The number of arcs from each node to each other, as SciPy's graph routines take it."""
    from scipy.sparse import csr_array

    return csr_array(
        (np.ones(len(tail)), (tail.astype(np.int32), head.astype(np.int32))), shape=(nodes, nodes)
    )


def components(nodes: int, tail: Integers, head: Integers, *, strong: bool = False) -> Integers:
    """Each node's component, numbered from 0. Directions count only if `strong`."""
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(adjacency(nodes, tail, head), connection="strong" if strong else "weak")[1]
    return labels.astype(np.int64)


def breadth_first(
    nodes: int, tail: Integers, head: Integers, start: int, *, directed: bool
) -> tuple[Integers, Integers]:
    """The nodes that `start` reaches, nearest first, and each node's parent, or a negative number."""
    from scipy.sparse.csgraph import breadth_first_order

    order, parent = breadth_first_order(adjacency(nodes, tail, head), start, directed=directed)
    return order.astype(np.int64), parent.astype(np.int64)


def leaving(nodes: int, tail: Integers, head: Integers) -> Lists:
    """For each node, its arcs with their heads, for searches that run in Python."""
    arcs: Lists = [[] for _ in range(nodes)]
    for arc, (start, end) in enumerate(zip(tail.tolist(), head.tolist(), strict=True)):
        arcs[start].append((arc, end))
    return arcs


def incident(nodes: int, first: Integers, second: Integers, names: Integers | None = None) -> Lists:
    """The same for undirected edges, which go by their `names`, or else their numbers."""
    edges: Lists = [[] for _ in range(nodes)]
    listed = range(len(first)) if names is None else names.tolist()
    for name, one, other in zip(listed, first.tolist(), second.tolist(), strict=True):
        edges[one].append((name, other))
        edges[other].append((name, one))
    return edges


def blocks(nodes: int, first: Integers, second: Integers, start: int) -> Integers:
    """A name for each edge's biconnected block, or -1 where `start` does not reach. There are no loops.

    This is Hopcroft and Tarjan's search. NetworkX takes two to three times as long, on every face of a run.
    """
    edges, depth, low = incident(nodes, first, second), [-1] * nodes, [0] * nodes
    depth[start], stack = 0, [(start, iter(edges[start]), 0)]
    # A node belongs to the block of the edge by which the search enters it.
    block = np.full(nodes, -1)
    unplaced: list[int] = []
    while stack:
        node, onward, place = stack[-1]
        for _, other in onward:
            if depth[other] < 0:
                depth[other] = low[other] = len(stack)
                stack.append((other, iter(edges[other]), len(unplaced)))
                unplaced.append(other)
                break
            if depth[other] < low[node]:
                low[node] = depth[other]
        else:
            stack.pop()
            if stack and low[node] >= depth[node] - 1:
                block[unplaced[place:]] = node
                del unplaced[place:]
            elif stack:
                low[stack[-1][0]] = min(low[stack[-1][0]], low[node])
    return block[np.where(np.take(depth, first) > np.take(depth, second), first, second)]
