import itertools

import networkx as nx
import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.sets.path import acyclic, bounded, cyclic
from cpe_solvers.arrays import whole_face
from tests.sets import brute_force as brute

KINDS = ["acyclic", "directed", "undirected"]


def random_graphs(kind, count, seed=0):
    """Multigraphs with loops and dead ends, each with its paths."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    while count:
        nodes = int(rng.integers(3, 10))
        pairs = rng.integers(nodes, size=(rng.integers(nodes, (2 if kind == "undirected" else 3) * nodes), 2))
        edges = dict(enumerate(map(tuple, (np.sort(pairs) if kind == "acyclic" else pairs).tolist())))
        if family := brute.simple_paths(edges, 0, nodes - 1, kind != "undirected"):
            count -= 1
            yield cpe.Path(edges, 0, nodes - 1, directed=kind != "undirected"), family, rng


@pytest.mark.parametrize("kind", KINDS)
def test_small_graphs_are_exact(kind):
    for sets, family, rng in random_graphs(kind, 30):
        brute.fuzz(sets, family, rng, 6, tight=kind == "acyclic")


@pytest.mark.parametrize("kind", KINDS[1:])
def test_bounds_hold_without_listing(kind, any_work):
    for sets, family, rng in random_graphs(kind, 25):
        brute.fuzz(sets, family, rng, 6)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_thorough_twin_is_exact_where_walks_are_not(kind, little_work, replace):
    replace(bounded, MOST_NEGATIVE=-1)
    loose = 0
    for sets, family, rng in random_graphs(kind, 25):
        weights, face = rng.random(len(sets.arms)), whole_face(len(sets.arms))
        brute.check_oracle(sets.thorough(), brute.as_matrix(sets, family), weights, face)
        assert sets.thorough().search(weights, face).excess < 1e-12
        loose += sets.search(weights, face).excess > 0
        brute.fuzz(sets, family, rng, 6)
    assert loose


def test_margins_are_exact_for_undirected_lengths(no_listing):
    for sets, family, rng in random_graphs("undirected", 80):
        lengths = rng.exponential(size=len(sets.arms)).round(rng.choice([0, 8]))
        matrix, face = brute.as_matrix(sets, family), whole_face(len(lengths))
        brute.check_oracle(sets, matrix, -lengths, face, tight=lengths.all())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("longest_walk", [1, 2, 32])
def test_structural_counts_are_never_too_low(kind, longest_walk, replace):
    replace(acyclic, LONGEST_WALK=longest_walk)
    replace(cyclic, LONGEST_WALK=longest_walk)
    for sets, family, rng in random_graphs(kind, 25):
        matrix = brute.as_matrix(sets, family)
        for face in whole_face(len(sets.arms)), brute.random_face(rng, matrix):
            if len(members := brute.on_face(matrix, face)):
                brute.check_counts(brute.unlisted(sets).log_set_counts(face), members)


def test_counts_of_a_layered_net_start_at_its_shortest_detours():
    stages = [["s"], *[[(layer, 0), (layer, 1)] for layer in range(40)], ["t"]]
    edges = [edge for pair in itertools.pairwise(stages) for edge in itertools.product(*pair)]
    sets = cpe.Path(edges, "s", "t")
    assert sets.common_size() == 41
    assert np.exp(sets.log_neighbour_counts(whole_face(len(edges)))[:6]) == pytest.approx([0, 0, 0, 0, 40, 0])


def test_large_grid_with_negative_and_required_edges():
    graph, rng = nx.grid_2d_graph(30, 30), np.random.default_rng(0)
    sets = cpe.Path(graph, (0, 0), (29, 29), directed=False)
    lengths, face = rng.uniform(1, 5, len(sets.arms)), whole_face(len(sets.arms))
    nx.set_edge_attributes(graph, dict(zip(sets.arms, lengths, strict=True)), "length")
    shortest = nx.dijkstra_path_length(graph, (0, 0), (29, 29), "length")
    assert lengths @ sets.maximize(-lengths, face) == pytest.approx(shortest)

    face[[400, 900]] = 1
    chosen = sets.search(2 - lengths, face).chosen
    used = nx.Graph(list(itertools.compress(sets.arms, chosen)))
    assert chosen[[400, 900]].all()
    assert nx.shortest_path_length(used, (0, 0), (29, 29)) == chosen.sum()


def test_longest_path_beyond_listing():
    sets = cpe.Path(nx.grid_2d_graph(7, 7), (0, 0), (6, 6), directed=False)
    assert sets.maximize(np.ones(84), whole_face(84)).sum() == 48  # it can visit every node


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([("a", "b"), ("c", "b")], "a", "c"), "no path from 'a' to 'c'"),
        (([("a", "b"), ("c", "d")], "a", "d", False), "no path"),
        (([("a", "b")], "a", "z"), "target 'z' is not a node"),
        (([("a", "b")], ["a"], "b"), "source"),
        (([("a", "b")], "a", "a"), "two different ends"),
        (([("a", "b")], "a", "b", "no"), "True or False"),
        ((nx.path_graph(3), 0, 2), "directed=False"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(cpe.Error, match=cause):
        cpe.Path(*arguments)


def test_long_detours_are_counted_where_many_ways_merge():
    """From a straight road of 33 edges, 1,024 detours of 33 edges meet only at the target."""
    road = itertools.pairwise(["s", *range(32), "t"])
    approach = itertools.pairwise(["s", *(("approach", i) for i in range(21)), ("fan", 1)])
    fan = [(("fan", node // 2), ("fan", node)) for node in range(2, 2048)]
    sets = cpe.Path([*road, *approach, *fan, *((("fan", leaf), "t") for leaf in range(1024, 2048))], "s", "t")
    assert np.exp(sets.log_set_counts(whole_face(len(sets.arms)))[66]) == pytest.approx(1024)
