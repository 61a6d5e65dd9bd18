"""Counting the matchings of a graph that has at least one."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpe_opt.sets.assignment.bipartite import Bipartite
from cpe_opt.sets.search import counts
from cpe_solvers.arrays import Vector

_TRADING_WORK = 10**10


@dataclass(frozen=True)
class _Component:
    """A connected part of a graph. Each chooses independently of the others."""

    need: tuple[int, ...]  # by row
    unused: tuple[int, ...]  # by row, how many of its edges any matching leaves out
    column_degrees: tuple[int, ...]
    multiplicity: int

    @property
    def spare(self) -> int:
        """How many columns any matching leaves free."""
        return len(self.column_degrees) - sum(self.need)

    @cached_property
    def set_bound(self) -> Vector:
        """The matchings that replace i edges of a given one."""
        slots = sum(self.need)
        bound = counts.log_swap_product(self.need, self.unused)
        if not self.spare:
            others = [degree - 1 for degree in self.column_degrees]
            bound = counts.least(bound, counts.log_swap_product([1] * slots, others))
        if self.multiplicity == 1:
            bound = counts.least(
                bound, counts.log_binomials(slots, slots) + _log_derangements(slots, self.spare)
            )
        return bound

    @property
    def neighbour_bound(self) -> Vector:
        """The same for single alternating cycles and paths, which pass through i distinct rows."""
        rows, parallel = len(self.need), self.multiplicity
        i = np.arange(1, rows + 1)
        # In a complete graph, i rows each drop an edge, and form a ring or a chain to a free column.
        drops = counts.log_product(counts.log_of([1, need]) for need in self.need)[1:]
        orders = np.cumsum(np.log(i)) + np.log(1 / i + self.spare) + i * np.log(parallel)
        orders[0] = counts.log_of([parallel * (1 + self.spare) - 1])[0]
        # Or follow the new edges: each leads to the row that owns its column.
        widest = counts.log_of(sorted(self.unused, reverse=True))
        walks = counts.log_of([sum(self.unused)]) + np.concatenate([[0.0], np.cumsum(widest[:-1])])
        if not self.spare:  # only rings, where the last edge must return, and any row can be the first
            walks[1:] = np.minimum(walks[1:], walks[:-1] + np.log(parallel * max(self.need))) - np.log(i[1:])
        else:
            walks += np.log(max(self.need))
        return counts.least(np.concatenate([[0.0], np.minimum(drops + orders, walks)]), self.set_bound)


def bounds(graph: Bipartite) -> tuple[Vector, Vector]:
    """Counts by distance of the sets and of the neighbours."""
    parts = _components(graph).items()
    sets = counts.log_product(bound for part, times in parts for bound in [part.set_bound] * times)
    neighbours = counts.log_sum(part.neighbour_bound + np.log(times) for part, times in parts)
    # The nearest matchings weigh most in a certificate's charge, so they get a closer look.
    if len(graph.slots) < graph.columns or (graph.parallel > 1).any():
        swaps, most = 1, _single_swaps(graph)
    else:
        swaps, most = 2, _double_swaps(graph)
    for bound in sets, neighbours:
        bound[swaps : swaps + 1] = np.minimum(bound[swaps : swaps + 1], counts.log_of([most]))
    return counts.by_distance(sets), counts.by_distance(neighbours)


def _single_swaps(graph: Bipartite) -> float:
    """Exactly the most ways to replace one edge, by a parallel one or one to a free column."""
    while_free = np.bincount(graph.column, graph.need[graph.row])
    return float(while_free.sum() + _best_total(graph, graph.parallel - 1.0 - while_free[graph.column]))


def _double_swaps(graph: Bipartite) -> float:
    """A bound on the ways for two rows to trade columns, where no column is free and no edge parallel."""
    if graph.rows**2 * graph.columns > _TRADING_WORK:
        return np.inf
    linked = np.zeros((graph.rows, graph.columns), dtype=np.float32)
    linked[graph.row, graph.column] = 1
    can_trade = linked @ linked.T >= 2
    np.fill_diagonal(can_trade, False)
    # A matched edge trades only with rows that could take its column and share a second one with its row.
    takers = ((can_trade * graph.need).astype(np.float32) @ linked)[graph.row, graph.column]
    return _best_total(graph, np.minimum(takers, (graph.degree - graph.need)[graph.row])) // 2


def _best_total(graph: Bipartite, weights: NDArray[Any]) -> float:
    return float(weights[graph.match(weights)].sum())


def _components(graph: Bipartite) -> Counter[_Component]:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    nodes = graph.rows + graph.columns
    links = csr_array((np.ones(len(graph.row)), (graph.row, graph.rows + graph.column)), shape=(nodes, nodes))
    count, labels = connected_components(links, directed=False)
    multiplicity = np.ones(count, dtype=np.int64)
    np.maximum.at(multiplicity, labels[graph.row], graph.parallel)
    rows: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    columns: list[list[int]] = [[] for _ in range(count)]
    for label, need, degree in zip(labels, graph.need.tolist(), graph.degree.tolist(), strict=False):
        rows[label].append((need, degree - need))
    for label, degree in zip(labels[graph.rows :], np.bincount(graph.column).tolist(), strict=True):
        columns[label].append(degree)
    parts: Counter[_Component] = Counter()
    for its_rows, degrees, parallel in zip(rows, columns, multiplicity.tolist(), strict=True):
        needs, unused = zip(*sorted(its_rows), strict=True)
        parts[_Component(needs, unused, tuple(sorted(degrees)), parallel)] += 1
    return parts


def _log_derangements(most: int, spare: int) -> Vector:
    """The ways for i rows to share their own columns and `spare` others so that none keeps its own."""
    ways = [1, spare]
    for i in range(2, most + 1):
        ways.append((i - 1 + spare) * ways[-1] + (i - 1) * ways[-2])
    return counts.log_of(ways)
