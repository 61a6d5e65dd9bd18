"""Bounds on the paths at each distance from any one path.

Two paths differ by edge-disjoint *pieces*: detours in a network without cycles, and cycles otherwise.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from cpe_opt.sets.path.acyclic import AcyclicPaths
from cpe_opt.sets.path.network import Network
from cpe_opt.sets.search import counts
from cpe_solvers.arrays import OPEN, Face, Integers, Vector

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    Matrix = csr_array[np.float64, tuple[int, int]]

# Walks are counted exactly up to this length, while that takes no more than this many products, and while
# floating point holds the numbers exactly. Longer ones are bounded from those.
LONGEST_WALK, MOST_PRODUCTS, LARGEST_COUNT = 32, 500_000, 2.0**50
_EXACT_TERMS = 64


def log_detours(paths: AcyclicPaths) -> Vector:
    """By distance, the paths that leave a given path once and join it again: its neighbours."""
    network = paths.network
    ones = np.ones(len(network.arm))
    longest, shortest = round(paths.largest_total(ones)), -round(paths.largest_total(-ones))
    forks = np.bincount(network.tail, minlength=network.node_count) > 1
    most_forks = round(paths.largest_total(forks[network.tail].astype(float)))
    if not most_forks:
        return counts.log_of([0])

    # walks[q - 1][i, j] counts the ways of q arcs from fork i to node j.
    step = _adjacency(network.node_count, network.tail, network.head)
    walks = [step[np.flatnonzero(forks)]]
    products = 0.0
    while len(walks) < min(longest, LONGEST_WALK) and walks[-1].data.max(initial=0) < LARGEST_COUNT:
        if (products := products + np.diff(step.indptr)[walks[-1].indices].sum()) > MOST_PRODUCTS:
            break
        walks.append(walks[-1] @ step)
    short = np.sort(_short_detours(walks), axis=0)[-most_forks:].sum(axis=0)

    # A longer way is a counted one and then more arcs, each one of those that enter a node. It is also some
    # arcs, each one of those that leave a node, and then a counted way from the next fork, of any length.
    known, (entering, leaving) = len(walks), (math.log(step.sum(axis=axis).max()) for axis in (0, 1))
    ways = counts.log_of([0, *(walk.data.max(initial=0) for walk in walks)])
    more = np.arange(1, longest - known + 1)
    ways = np.append(ways, np.minimum(ways[-1] + entering * more, ways.max() + leaving * more))
    long = np.full(2 * longest + 1, -np.inf)
    if shortest == longest:  # then a detour is as long as the stretch that it replaces
        long[2 * known + 2 :: 2] = ways[known + 1 :]
    elif known < longest:
        # At distance d, the detour has at most d − 1 arcs. If it has at most `known`, the stretch has more.
        distance = np.arange(known + 2, len(long))
        short_ways = np.logaddexp.accumulate(ways)[np.minimum(distance - known - 1, known)]
        long_ways = np.logaddexp.accumulate(ways[known + 1 :])[np.minimum(distance - 1, longest) - known - 1]
        long[distance] = np.logaddexp(short_ways, long_ways)
    detours = counts.log_sum([counts.log_of(short), long + math.log(most_forks)])
    return np.minimum(detours, math.log(paths.count() - 1))


def _short_detours(walks: list[Matrix]) -> Vector:
    """For each fork and distance, a bound on the detours that start there, among those in `walks`."""
    forks, nodes = walks[0].shape
    entries = [walk.tocoo() for walk in walks]
    keys = np.concatenate([entry.row.astype(np.int64) * nodes + entry.col for entry in entries])
    lengths = np.repeat(np.arange(len(walks)), [entry.nnz for entry in entries])
    ways = np.concatenate([entry.data for entry in entries])
    pairs, pair = np.unique(keys, return_inverse=True)
    detours = np.zeros((forks, 2 * len(walks) + 1))
    for stretch in range(len(walks)):
        # The path reaches one node after this many arcs; it may be any that some such walk reaches.
        reached = np.zeros(len(pairs), bool)
        reached[pair[lengths == stretch]] = True
        same = np.flatnonzero(reached[pair])
        most = np.zeros((forks, len(walks)))
        np.maximum.at(most, (keys[same] // nodes, lengths[same]), ways[same] - (lengths[same] == stretch))
        detours[:, stretch + 2 : stretch + 2 + len(walks)] += most
    return detours


def log_acyclic_sets(paths: AcyclicPaths) -> Vector:
    others = paths.count() - 1
    return np.minimum(_log_collections(log_detours(paths)), math.log(others) if others else -np.inf)


def log_cyclic_sets(network: Network, fixed: Face) -> Vector:
    """Each piece is a cycle of open edges, directions aside, with at least one edge on the given path."""
    nodes = network.node_count
    edges = np.sort(np.unique(network.arm, return_index=True)[1])
    log_total = min((len(edges) - nodes + 1) * math.log(2), np.log(np.bincount(network.tail).clip(1)).sum())
    edges = edges[fixed[network.arm[edges]] == OPEN]
    if not len(edges):
        return counts.log_of([0])
    tail, head = network.tail[edges], network.head[edges]
    if network.directed:
        # Take opposite arcs as one edge. Paths stay distinct, and distances fall by 2 for each edge reversed.
        pair = tail * nodes + head
        repeat = np.arange(len(pair)) - np.searchsorted(pair, pair)
        tail, head, _ = np.unique([np.minimum(tail, head), np.maximum(tail, head), repeat], axis=1)

    pieces = np.full(min(len(edges), 2 * nodes - 2) + 1, -np.inf)
    cycles = _log_cycles(nodes, tail, head)[: len(pieces)]
    pieces[: len(cycles)] = cycles
    sets = _log_collections(pieces)
    if len(tail) < len(edges):
        for parity in 0, 1:
            sets[parity::2] = np.logaddexp.accumulate(sets[parity::2])
    return np.minimum(sets, log_total)


def _log_cycles(nodes: int, tail: Integers, head: Integers) -> Vector:
    """By length, the cycles of an undirected graph that have an edge on any one path."""
    from scipy.sparse import diags_array, eye_array

    # A cycle through an edge is a walk between its ends that never turns straight back.
    step = _adjacency(nodes, np.append(tail, head), np.append(head, tail))
    degree: Vector = step.sum(axis=1)
    earlier, walks, turns = eye_array(nodes, format="csr"), step, degree
    cycles, products = [0.0, 0.0], 0.0
    while True:
        through = np.sort(walks[tail, head] - (len(cycles) == 2))
        cycles.append(min(through[1 - nodes :].sum(), through.sum() / len(cycles)))
        products += degree[walks.indices].sum()
        if len(cycles) > min(nodes, LONGEST_WALK) or products > MOST_PRODUCTS:
            break
        if walks.sum(axis=1).max() * degree.max() > LARGEST_COUNT:
            break
        earlier, walks, turns = walks, (walks @ step - earlier @ diags_array(turns)).tocsr(), degree - 1
    start, growth = counts.log_of([walks.data.max(initial=0) * degree.max(), degree.max() - 1])
    longer = math.log(nodes - 1) + start + np.cumsum([0.0, *[growth] * nodes])[: nodes + 1 - len(cycles)]
    return np.append(counts.log_of(cycles), longer)


def _adjacency(nodes: int, tail: Integers, head: Integers) -> Matrix:
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(tail)), (tail, head)), shape=(nodes, nodes))


def _log_collections(pieces: Vector) -> Vector:
    """From counts of pieces P(x) by size, those of their collections by total size: at most exp(P(x))."""
    sizes = np.arange(len(pieces))
    total = np.zeros(len(pieces))
    marked = pieces + counts.log_of(sizes)
    for size in range(1, min(len(pieces), _EXACT_TERMS)):  # from the derivative of exp(P)
        total[size] = np.logaddexp.reduce(marked[1 : size + 1] + total[size - 1 :: -1]) - math.log(size)
    if len(pieces) > _EXACT_TERMS:
        # For every x > 0, the coefficient of x^i is at most exp(P(x)) / x^i.
        bounds = np.full(len(pieces), np.inf)
        for log_x in -np.append(0, np.geomspace(0.02, 16, 40)):
            value = math.exp(min(np.logaddexp.reduce(pieces + sizes * log_x), 700))
            bounds = np.minimum(bounds, value - sizes * log_x)
        total[_EXACT_TERMS:] = bounds[_EXACT_TERMS:]
    total[0] = -np.inf
    return total
