"""Paths as linear constraints: one unit of flow, and with cycles also cuts against detached loops."""

from __future__ import annotations

from functools import partial

import numpy as np

from cpe_opt.sets.path.network import Network
from cpe_opt.sets.search import constraints
from cpe_solvers.arrays import Vector
from cpe_solvers.linear import LinearDescription, Rows, rows_at_least, stack_rows

_LEAST_FLOW, _LEAST_VIOLATION, _MOST_CUTS = 1e-6, 1e-3, 50


def describe(network: Network, arm_count: int) -> LinearDescription:
    """An undirected network gets a further column for each arc, which sum to their edges' columns."""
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
