"""Reading the edges of a graph, and the plumbing that the families on graphs share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from cpe_opt.sets.labels import is_missing, read_arms, read_items
from cpe_solvers.arrays import Integers
from cpe_solvers.errors import Error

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


def refuse_isolated_nodes(graph: Any) -> None:
    """A graph's edges alone would lose these nodes, and so describe another problem."""
    if lonely := [node for node, degree in graph.degree if not degree]:
        raise Error(f"node {lonely[0]!r} has no edge; give it one, or remove it from the graph")


def number_nodes(nodes: Iterable[Hashable]) -> tuple[Integers, list[Hashable]]:
    """A number for each entry, counting distinct nodes as they first appear, and the nodes by number."""
    numbers: dict[Hashable, int] = {}
    entries = [numbers.setdefault(node, len(numbers)) for node in nodes]
    return np.array(entries, dtype=np.int64), list(numbers)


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
