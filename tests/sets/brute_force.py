"""Families listed without the library, and a check of a set's bounded oracle against such a list."""

import itertools

import networkx as nx
import numpy as np

from cpe_solvers.arrays import OPEN


def simple_paths(edges, source, target, directed):
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from([source, target])
    graph.add_edges_from((*pair, label, {}) for label, pair in edges.items())
    return [frozenset(edge[2] for edge in path) for path in nx.all_simple_edge_paths(graph, source, target)]


def subsets(arms, allowed):
    every = (frozenset(s) for size in range(len(arms) + 1) for s in itertools.combinations(arms, size))
    return [s for s in every if allowed(s)]


def unlisted(sets):
    """The same sets, answering as if there were too many to list."""
    sets.list_sets = lambda fixed, limit: None
    return sets


def as_matrix(sets, family):
    return np.array([[arm in members for arm in sets.arms] for members in family], bool)


def on_face(matrix, fixed):
    return matrix[((matrix == (fixed == 1)) | (fixed == OPEN)).all(axis=1)]


def random_face(rng, matrix):
    """Mostly a face around one of the sets, sometimes an arbitrary and often empty one."""
    width = matrix.shape[1]
    values = matrix[rng.integers(len(matrix))] if rng.random() < 0.8 else rng.random(width) < 0.4
    return np.where(rng.random(width) < rng.choice([0, 0.1, 0.25, 0.5]), values, OPEN).astype(np.int8)


def random_weights(rng, width):
    weights = rng.normal(rng.choice([-2.5, -1, 0, 1]), 1, width)
    return (weights.round() if rng.random() < 0.3 else weights) * rng.choice([1e-9, 1, 1, 1e9])


def check_oracle(sets, matrix, weights, fixed, *, tight=False):
    """Every bound holds. If `tight`, every bound is met too."""
    members = on_face(matrix, fixed)
    found, margins = sets.search(weights, fixed), sets.margins(weights, fixed)
    if not len(members):
        assert found is None
        assert margins is None
        return
    totals, dust = members @ weights, 1e-10 * np.abs(weights).sum()
    for answer in found, margins:
        assert (members == answer.chosen).all(axis=1).any()
        assert 0 <= answer.excess <= (dust if tight else np.inf)
        assert answer.chosen @ weights + answer.excess >= totals.max() - dust
    challengers = np.where(members != margins.chosen, totals[:, None], -np.inf).max(axis=0)
    loss = margins.chosen @ weights - challengers
    assert (margins.loss <= loss + dust).all()
    assert (margins.loss >= -margins.excess - dust).all()
    assert np.isinf(margins.loss[fixed != OPEN]).all()
    if tight:
        assert (margins.loss >= loss - dust).all()
    owners, others = margins.differences()
    assert sorted(owners[owners == others]) == np.flatnonzero(np.isfinite(margins.loss)).tolist()


def check_maximize(sets, matrix, weights, fixed):
    members, chosen = on_face(matrix, fixed), sets.maximize(weights, fixed)
    if not len(members):
        assert chosen is None
        return
    assert (members == chosen).all(axis=1).any()
    assert chosen @ weights >= (members @ weights).max() - 1e-10 * np.abs(weights).sum()


def check_counts(log_counts, members):
    """No set has more others at any distance than the counts allow."""
    distances = (members[:, None] != members).sum(axis=2)
    allowed = np.zeros(members.shape[1] + 1)
    allowed[: len(log_counts)] = np.exp(np.minimum(log_counts, 50))[: len(allowed)]
    for row in distances:
        assert (np.bincount(row, minlength=len(allowed))[1:] <= allowed[1:] * (1 + 1e-9)).all()


def fuzz(sets, family, rng, trials, *, tight=False):
    matrix = as_matrix(sets, family)
    for _ in range(trials):
        weights, fixed = random_weights(rng, len(sets.arms)), random_face(rng, matrix)
        check_oracle(sets, matrix, weights, fixed, tight=tight)
        check_maximize(sets, matrix, weights, fixed)
