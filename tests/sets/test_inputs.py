"""What the sets accept, and how they refuse the rest."""

import itertools
import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from cpe_opt.sets import Recipe, rebuild
from tests.sets.structured_cases import grid


def is_matching(cells):
    return len({row for row, _ in cells}) == len({column for _, column in cells}) == len(cells)


SQUARE, WITH_A_LONE_NODE = nx.cycle_graph(4), nx.Graph({0: [1], 3: []})
REFUSED = {
    "too many cells": lambda: cpe.Explicit([number] for number in itertools.count()),
    "too many arms: the limit": lambda: cpe.Subset(itertools.count()),
    "must be within": lambda: cpe.TopK(range(2), 1).limit({0: 10**400, 1: 1}, at_most=3),
    "collection such as a list": lambda: cpe.TopK("abc", 1),
    "'a' appears more than once": lambda: cpe.TopK(["a", "b", "a"], 1),
    "must be hashable": lambda: cpe.TopK([[1], [2]], 1),
    "NaN": lambda: cpe.TopK([1.0, float("nan")], 1),
    "arms must not be empty": lambda: cpe.TopK([], 1),
    "4 arms out of 3": lambda: cpe.TopK(range(3), 4),
    "whole number of at least 1, not 1.5": lambda: cpe.TopK(range(3), 1.5),
    "whole number of at least 1, not 0": lambda: cpe.TopK(range(3), 0),
    "limit is 1,000,000": lambda: cpe.TopK(range(10**12), 1),
    "mapping from group to arms": lambda: cpe.PerGroup([[1, 2], [3]]),
    "2 appears more than once": lambda: cpe.PerGroup({"x": [1, 2], "y": [2, 3]}),
    "out of the 1 in group 'y'": lambda: cpe.PerGroup({"x": [1, 2], "y": [3]}, 2),
    "no number for group 'y'": lambda: cpe.PerGroup({"x": [1, 2], "y": [3]}, {"x": 1}),
    "'z', which is not a group": lambda: cpe.PerGroup({"x": [1, 2]}, {"x": 1, "z": 1}),
    "pair of hashable nodes": lambda: cpe.Assignment([(1, 2, 0.5)]),
    "an edge must be a collection": lambda: cpe.Assignment(["ab"]),
    r"\(1, 2\) appears more than once": lambda: cpe.Assignment([(1, 2), (1, 2)]),
    "need 4 partners": lambda: cpe.Assignment([(0, 0), (0, 1), (1, 1), (1, 2)], capacity=2),
    "cannot give the whole": lambda: cpe.Assignment([(0, 0), (1, 0), (2, 1), (2, 2)]),
    "limit is 25,000,000": lambda: cpe.Assignment([(n, n) for n in range(5001)]),
    "not bipartite": lambda: cpe.Assignment(nx.cycle_graph(3)),
    "sides are ambiguous": lambda: cpe.Assignment(nx.Graph([(0, 1), (2, 3)])),
    "from 'a' to 'c'": lambda: cpe.SpanningTree([("a", "b"), ("c", "d")]),
    "node 2 has no edge": lambda: cpe.SpanningTree(nx.Graph({0: [1], 2: []})),
    "does not fit": lambda: cpe.Biclique(range(2), range(2), (3, 1)),
    "a number of rows and a number of columns": lambda: cpe.Biclique(range(2), range(2), (1, 1, 1)),
    "biclique is too large": lambda: cpe.Biclique(range(100), range(100), (10, 10)),
    r"no arm is given for the cell \(0, 1\)": lambda: cpe.Biclique([0], [0, 1], (1, 1), {"a": (0, 0)}),
    "'a' shares the cell": lambda: cpe.Biclique([0], [0], (1, 1), {"a": (0, 0), "b": (0, 0)}),
    "use Explicit": lambda: cpe.OneBlock([[1, 2], [2, 3]]),
    "blocks must not be empty": lambda: cpe.OneBlock([]),
    "at least one set": lambda: cpe.Explicit([]),
    "arms of a set must be a collection": lambda: cpe.Explicit(["ab", "cd"]),
    "arms of a set must be listed": lambda: cpe.Explicit([{"a": 1, "b": 0}, {"a": 0, "b": 1}]),
    "arms of a block must be listed": lambda: cpe.OneBlock([{"a": 1}, {"b": 0}]),
    "not a table": lambda: cpe.TopK(pd.DataFrame({"name": ["a", "b"], "price": [1, 2]}), 1),
    "arms is NaN": lambda: cpe.TopK(["a", pd.NA], 1),
    r"\(2.0, nan\) lacks a node": lambda: cpe.SpanningTree(np.array([[1, 2], [2, np.nan]])),
    r"None\) lacks a node": lambda: cpe.Assignment([("a", "x"), ("b", None)]),
    "nodes, not {'x'": lambda: cpe.Assignment({"a": {"x": 1, "y": 2}}),
    "pass directed=False": lambda: cpe.Path(SQUARE.edges, 0, 2),
    "node 3 has no edge": lambda: cpe.SpanningTree(WITH_A_LONE_NODE.edges),
    "not its EdgeDataView": lambda: cpe.Path(nx.cycle_graph(4).edges([0, 1]), 0, 2),
    "more than one entry for 'a'": lambda: cpe.TopK(["a", "b"], 1).limit(
        pd.Series([9, 1, 1], index=list("aba")), at_most=2
    ),
    "must be a function": lambda: cpe.Matroid(range(3), None),
    "accept the empty set": lambda: cpe.Matroid(range(3), lambda chosen: len(chosen) == 2),
    "not a matroid": lambda: cpe.Matroid(range(1, 7), lambda chosen: sum(chosen) <= 6),
    "depending on their order": lambda: cpe.Matroid(grid(4, 4), is_matching),
    "no decision set called 'Error'": lambda: rebuild(Recipe("Error", {})),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_with_its_cause(message):
    with pytest.raises(cpe.Error, match=message):
        REFUSED[message]()


def test_a_nan_weight_is_not_taken_for_an_empty_face():
    with pytest.raises(ValueError, match="invalid"), np.errstate(invalid="ignore"):
        cpe.Assignment(grid(2, 2)).maximize(np.full(4, np.nan), np.full(4, -1, np.int8))


def test_numpy_labels_become_plain_ones():
    assert repr(cpe.TopK(np.arange(2), 1).arms) == "(0, 1)"
    assert repr(cpe.SpanningTree(np.array([["a", "b"]])).arms) == "(('a', 'b'),)"


def test_graphs_and_their_edge_views_give_their_edges():
    ring = nx.cycle_graph(3)
    assert cpe.SpanningTree(ring).arms == cpe.SpanningTree(ring.edges).arms == ((0, 1), (0, 2), (1, 2))
    doubled = nx.MultiGraph([("a", "b"), ("a", "b")])
    expected = {("a", "b", 0): ("a", "b"), ("a", "b", 1): ("a", "b")}
    assert cpe.SpanningTree(doubled).edges == cpe.SpanningTree(doubled.edges).edges == expected


def test_an_undirected_graph_is_split_into_its_sides():
    graph = nx.Graph([("a", "x"), ("b", "x"), ("b", "y")])
    assert set(cpe.Assignment(graph).arms) == {("a", "x"), ("b", "x"), ("b", "y")}
    assert cpe.Assignment(graph.edges).arms == cpe.Assignment(graph).arms
    nx.set_node_attributes(graph, {"a": 1, "b": 1, "x": 0, "y": 0}, "bipartite")
    assert set(cpe.Assignment(graph).arms) == {("x", "a"), ("x", "b"), ("y", "b")}


def test_arms_from_python_sets_come_in_the_same_order_in_every_process():
    script = (
        "from cpe_opt import Explicit, TopK\n"
        "print(Explicit({frozenset('dcb'), frozenset('fea')}).arms, TopK({'b', 2, 'a', (1,)}, 1).arms)"
    )
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        assert printed.strip() == "('a', 'e', 'f', 'b', 'c', 'd') (2, 'a', 'b', (1,))"
