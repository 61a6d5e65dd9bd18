"""Counting and listing the matchings of a market that has at least one."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from math import lgamma, log

import numpy as np

from cpe_opt.sets import counts
from cpe_opt.sets.assignment.market import Market
from cpe_solvers.arrays import Mask, Vector


class DeadEnds(Exception):
    """Too many partial matchings led nowhere."""


@dataclass(frozen=True)
class _Component:
    """A connected part of a market. Each chooses independently of the others."""

    need: tuple[int, ...]  # by row
    unused: tuple[int, ...]  # by row, how many of its edges any matching leaves out
    column_degrees: tuple[int, ...]
    multiplicity: int

    @property
    def spare(self) -> int:
        """How many columns any matching leaves free."""
        return len(self.column_degrees) - sum(self.need)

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
        return counts.least(np.concatenate([[0.0], np.minimum(drops + orders, walks)]), self.set_bound())


def set_bound(market: Market) -> Vector:
    parts = _components(market).items()
    return counts.by_distance(
        counts.log_product(b for part, times in parts for b in [part.set_bound()] * times)
    )


def neighbour_bound(market: Market) -> Vector:
    parts = _components(market).items()
    return counts.by_distance(counts.log_sum(part.neighbour_bound() + np.log(times) for part, times in parts))


def _components(market: Market) -> Counter[_Component]:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    nodes = market.rows + market.columns
    graph = csr_array(
        (np.ones(len(market.row)), (market.row, market.rows + market.column)), shape=(nodes, nodes)
    )
    count, labels = connected_components(graph, directed=False)
    multiplicity = np.ones(count, dtype=np.int64)
    np.maximum.at(multiplicity, labels[graph.tocoo().row], graph.data.astype(np.int64))
    rows: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    columns: list[list[int]] = [[] for _ in range(count)]
    for label, need, degree in zip(labels, market.need.tolist(), market.degree.tolist(), strict=False):
        rows[label].append((need, degree - need))
    for label, degree in zip(labels[market.rows :], np.bincount(market.column).tolist(), strict=True):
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


def plainly_exceeds(market: Market, limit: int) -> bool:
    """By Ostrand's lower bound: in order of degree, each slot has a choice for each column not yet used."""
    distinct = np.bincount(np.unique(market.cell) // max(market.columns, 1), minlength=market.rows)
    choices = np.maximum(np.sort(distinct[market.slots]) - np.arange(len(market.slots)), 1)
    orders_within_rows = sum(lgamma(need + 1) for need in market.need.tolist())
    return limit < 1 or bool(np.log(choices).sum() - orders_within_rows > log(limit + 0.5))


def list_matchings(market: Market, limit: int) -> Mask | None:
    """Fills the slots one by one, for a batch of partial matchings at a time."""
    # Rows that share columns come close together, so that a dead end shows early.
    order = _breadth_first(market)
    edges_of = np.split(np.argsort(market.row, kind="stable"), np.cumsum(market.degree)[:-1])
    slots = [(edges_of[row], later) for row in order for later in reversed(range(market.need[row]))]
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
        if (work := work + 1) > 64 * len(slots):
            raise DeadEnds
        edges, later = slots[filled]
        edges = edges[: len(edges) - later]  # a row takes its edges in order, and must leave enough
        used = np.zeros((len(partial), market.columns), dtype=bool)
        used[np.arange(len(partial))[:, None], market.column[partial]] = True
        allowed = ~used[:, market.column[edges]]
        if filled and slots[filled - 1][1]:
            allowed &= edges > partial[:, -1:]
        parent, choice = allowed.nonzero()
        longer = np.column_stack([partial[parent], edges[choice]])
        stack += [longer[start : start + limit + 1] for start in range(0, len(longer), limit + 1)]
    matched = np.zeros((found, len(market.arms)), dtype=bool)
    np.put_along_axis(matched, np.concatenate(finished), True, axis=1)
    return market.complete(matched)


def _breadth_first(market: Market) -> list[int]:
    columns_of: list[list[int]] = [[] for _ in range(market.rows)]
    rows_of: list[list[int]] = [[] for _ in range(market.columns)]
    for row, column in zip(market.row.tolist(), market.column.tolist(), strict=True):
        columns_of[row].append(column)
        rows_of[column].append(row)
    order: dict[int, None] = {}
    for start in np.argsort(market.degree).tolist():
        queue = [start]
        for row in queue:
            if row not in order:
                order[row] = None
                queue += [other for column in columns_of[row] for other in rows_of[column]]
    return list(order)
