"""Listing the matchings of a graph that has at least one."""

from __future__ import annotations

from math import lgamma

import numpy as np

from cpe_opt.sets.assignment.bipartite import Bipartite
from cpe_solvers.arrays import Mask

_STEPS_PER_SLOT = 64


class DeadEnds(Exception):
    """Too many partial matchings led nowhere."""


def log_fewest(graph: Bipartite) -> float:
    """By Ostrand's lower bound: in order of degree, each slot has a choice for each column not yet used."""
    distinct = np.bincount(graph.row, 1 / graph.parallel).round()
    choices = np.maximum(np.sort(distinct[graph.slots]) - np.arange(len(graph.slots)), 1)
    orders_within_rows = sum(lgamma(need + 1) for need in graph.need.tolist())
    return float(np.log(choices).sum()) - orders_within_rows


def list_matchings(graph: Bipartite, limit: int) -> Mask | None:
    """Fills the slots one by one, for a batch of partial matchings at a time."""
    # Rows that share columns come close together, so that a dead end shows early.
    order = _breadth_first(graph)
    edges_of = np.split(np.argsort(graph.row, kind="stable"), np.cumsum(graph.degree)[:-1])
    slots = [(edges_of[row], later) for row in order for later in reversed(range(graph.need[row]))]
    finished, found, work = [], 0, 0
    stack = [np.empty((1, 0), dtype=np.int64)]
    while stack:
        partial = stack.pop()
        filled = partial.shape[1]
        if filled == len(slots):
            finished.append(partial)
            if (found := found + len(partial)) > limit:
                return None
            continue
        if (work := work + 1) > _STEPS_PER_SLOT * len(slots):
            raise DeadEnds
        edges, later = slots[filled]
        edges = edges[: len(edges) - later]  # a row takes its edges in order, and must leave enough
        used = np.zeros((len(partial), graph.columns), dtype=bool)
        used[np.arange(len(partial))[:, None], graph.column[partial]] = True
        allowed = ~used[:, graph.column[edges]]
        if filled and slots[filled - 1][1]:
            allowed &= edges > partial[:, -1:]
        parent, choice = allowed.nonzero()
        longer = np.column_stack([partial[parent], edges[choice]])
        stack += [longer[start : start + limit + 1] for start in range(0, len(longer), limit + 1)]
    sets = np.tile(graph.certain, (found, 1))
    np.put_along_axis(sets, graph.arms[np.concatenate(finished)], True, axis=1)
    return sets


def _breadth_first(graph: Bipartite) -> list[int]:
    columns_of: list[list[int]] = [[] for _ in range(graph.rows)]
    rows_of: list[list[int]] = [[] for _ in range(graph.columns)]
    for row, column in zip(graph.row.tolist(), graph.column.tolist(), strict=True):
        columns_of[row].append(column)
        rows_of[column].append(row)
    order: dict[int, None] = {}
    for start in np.argsort(graph.degree).tolist():
        queue = [start]
        for row in queue:
            if row not in order:
                order[row] = None
                queue += [other for column in columns_of[row] for other in rows_of[column]]
    return list(order)
