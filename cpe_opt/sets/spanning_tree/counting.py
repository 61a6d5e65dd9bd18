"""Counting and listing the spanning trees of a connected graph."""

from __future__ import annotations

from collections import Counter

import numpy as np

from cpe_opt.sets.search import counts
from cpe_opt.sets.spanning_tree.graph import Contraction
from cpe_solvers.arrays import Mask, Vector


def bounds(graph: Contraction) -> tuple[Vector, Vector]:
    """Counts by distance of the sets and of the neighbours."""
    blocks = _block_sizes(graph)
    # A tree that replaces i edges is told by i distinct single swaps (Brualdi's exchange theorem).
    sets = counts.log_product(
        counts.least(counts.log_swaps(inside, outside), counts.log_binomials(swaps, min(inside, swaps)))
        for inside, outside, swaps in blocks
    )
    return counts.by_distance(sets), counts.log_of([0, 0, sum(swaps for _, _, swaps in blocks)])


def _block_sizes(graph: Contraction) -> list[tuple[int, int, int]]:
    """For each block: its edges inside any tree, those outside, and a bound on its single swaps."""
    sizes = []
    for block in _blocks(graph):
        nodes = len({node for pair in block for node in pair})
        parallel = np.array(sorted(Counter(block).values(), reverse=True))
        # An edge outside swaps with each edge on its path. No tree has longer paths than a line, which has
        # t pairs of nodes at distance nodes − t. The tree's own edges count 1 each, and are taken off.
        t = np.arange(1, min(nodes, int((2 * len(parallel)) ** 0.5) + 2))
        spans = np.repeat(nodes - t, t)[: len(parallel)]
        inside, outside = nodes - 1, len(block) - nodes + 1
        sizes.append((inside, outside, min(int(parallel @ spans) - inside, inside * outside)))
    return sizes


def _blocks(graph: Contraction) -> list[list[tuple[int, int]]]:
    """The edges of each biconnected component. A tree chooses in each independently."""
    incident = _incident(graph)
    depth, low = [0] + [-1] * (graph.nodes - 1), [0] * graph.nodes
    blocks: list[list[tuple[int, int]]] = []
    unassigned: list[tuple[int, int]] = []
    stack = [(0, iter(incident[0]), 0)]
    while stack:
        node, onward, mark = stack[-1]
        for other, _ in onward:
            if depth[other] < 0:
                depth[other] = low[other] = len(stack)
                stack.append((other, iter(incident[other]), len(unassigned)))
                break
            if depth[other] < depth[node]:  # includes the edge to the parent
                low[node] = min(low[node], depth[other])
                unassigned.append((node, other))
        else:
            stack.pop()
            if stack and low[node] >= depth[node] - 1:
                blocks.append(unassigned[mark:])
                del unassigned[mark:]
            elif stack:
                low[stack[-1][0]] = min(low[stack[-1][0]], low[node])
    return blocks


def list_trees(graph: Contraction, limit: int) -> Mask | None:
    """Each node but the root picks the edge to its parent. Going farthest first leaves no dead end."""
    incident = _incident(graph)
    order, reached = [0], {0}
    for node in order:
        fresh = {other for other, _ in incident[node]} - reached
        order += sorted(fresh)
        reached |= fresh
    trees = graph.certain[None].copy()
    top = np.arange(graph.nodes, dtype=np.int32)[None]  # where each node's chain of parents ends so far
    for node in order[:0:-1]:
        others, edges = np.array(incident[node]).T
        partial, choice = (top[:, others] != node).nonzero()
        if len(partial) > limit:
            return None
        top = np.where(top[partial] == node, top[partial, others[choice], None], top[partial])
        trees = trees[partial]
        trees[np.arange(len(trees)), graph.arms[edges[choice]]] = True
    return trees


def _incident(graph: Contraction) -> list[list[tuple[int, int]]]:
    """For each node, the other end and the number of each of its edges."""
    incident: list[list[tuple[int, int]]] = [[] for _ in range(graph.nodes)]
    for edge, (first, second) in enumerate(zip(*graph.ends.tolist(), strict=True)):
        incident[first].append((second, edge))
        incident[second].append((first, edge))
    return incident
