"""Sets too large to enumerate, against small faces and against one oracle call for each arm."""

from functools import partial

import networkx as nx
import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.sets import assignment
from cpe_solvers.arrays import OPEN, whole_face
from tests.sets.structured_cases import grid, sparse_pairs

LARGE = {
    "top-k": partial(cpe.TopK, range(3000), 100),
    "per-group": partial(cpe.PerGroup, {group: range(4 * group, 4 * group + 4) for group in range(300)}, 2),
    "dense assignment": partial(cpe.Assignment, grid(40, 40)),
    "capacities": partial(cpe.Assignment, grid(6, 48), 8),
    "sparse assignment": lambda: cpe.Assignment(dict(enumerate(sparse_pairs(200, 210, 500, seed=0)))),
    "tree": lambda: cpe.SpanningTree(nx.grid_2d_graph(8, 90)),
    "biclique": partial(cpe.Biclique, range(12), range(15), (3, 4)),
}


@pytest.mark.parametrize("name", LARGE)
def test_small_faces_agree_with_enumeration(name):
    cpe.testing.check_set(LARGE[name](), faces=1)


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("offset", [0, 1e6])
def test_margins_agree_with_the_oracle(name, offset):
    sets, rng = LARGE[name](), np.random.default_rng(0)
    weights = offset + rng.normal(size=len(sets.arms)).round(1)
    margins = sets.margins(weights, whole_face(len(weights)))
    for arm in [*rng.choice(len(weights), 15), *rng.choice(np.flatnonzero(margins.chosen), 15)]:
        fixed = whole_face(len(weights))
        fixed[arm] = not margins.chosen[arm]
        rival = sets.maximize(weights, fixed)
        true = np.inf if rival is None else (weights - offset) @ (1.0 * margins.chosen - rival)
        assert margins.loss[arm] == pytest.approx(true, abs=1e-6)


def test_the_best_tree_agrees_with_networkx():
    graph = nx.connected_watts_strogatz_graph(500, 6, 0.3, seed=0)
    weights = np.random.default_rng(0).normal(size=graph.number_of_edges())
    nx.set_edge_attributes(graph, dict(zip(graph.edges, weights, strict=True)), "weight")
    chosen = cpe.SpanningTree(graph).maximize(weights, whole_face(len(weights)))
    assert weights @ chosen == pytest.approx(nx.maximum_spanning_tree(graph).size("weight"))


def test_far_challengers_are_reported_in_part():
    sets, weights = cpe.Assignment(grid(145, 145)), np.random.default_rng(0).normal(size=145**2)
    margins = sets.margins(weights, whole_face(len(weights)))
    owners, others = margins.differences()
    assert sorted(owners[owners == others]) == list(range(len(weights)))
    drops = np.bincount(owners, np.where(margins.chosen, weights, -weights)[others])
    whole = np.isclose(drops, margins.loss)
    assert whole[margins.chosen].all()
    assert margins.loss[whole & ~margins.chosen].max() <= margins.loss[~whole].min() < np.inf


def test_a_long_ring_has_two_matchings():
    sets = cpe.Assignment([(node, (node + step) % 300) for node in range(300) for step in (0, 1)])
    assert sets.list_sets(whole_face(600), 2).sum(axis=0).tolist() == [1] * 600


def test_matchings_are_listed_through_the_oracle_after_too_many_dead_ends(replace):
    replace(assignment, _STEPS_PER_SLOT=0)
    assert len(np.unique(cpe.Assignment(grid(4, 4)).list_sets(np.full(16, OPEN, np.int8), 24), axis=0)) == 24
