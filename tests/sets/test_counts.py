"""Counts are never too low by conformance. Here they are tight, and right at sizes that cannot be listed."""

from itertools import combinations
from math import comb, factorial, log

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.sets.search import counts
from cpe_solvers.arrays import IN, OUT, whole_face
from tests.sets.structured_cases import grid


def counted(sets, fixed=None):
    fixed = whole_face(len(sets.arms)) if fixed is None else fixed
    return np.exp(sets.log_set_counts(fixed)), np.exp(sets.log_neighbour_counts(fixed))


@pytest.mark.parametrize(
    ("sets", "total"),
    [
        (cpe.TopK(range(200), 30), comb(200, 30)),
        (cpe.PerGroup({g: range(9 * g, 9 * g + 2 + g) for g in range(7)}), factorial(8)),
        (cpe.Assignment(grid(12, 12)), factorial(12)),
        (cpe.Assignment(grid(5, 40)), factorial(40) // factorial(35)),
        (cpe.Biclique(range(9), range(12), (3, 4)), comb(9, 3) * comb(12, 4)),
        (cpe.OneBlock(np.arange(3000).reshape(-1, 3)), 1000),
        (cpe.Matroid(range(24), lambda chosen: len({arm % 6 for arm in chosen}) == len(chosen)), 4**6),
        (cpe.Explicit(combinations(range(13), 4)), comb(13, 4)),
    ],
    ids=repr,
)
def test_symmetric_families_are_counted_exactly(sets, total):
    assert counted(sets)[0].sum() == pytest.approx(total - 1)


def test_a_partly_settled_assignment_counts_as_the_smaller_one():
    sets, fixed = cpe.Assignment(grid(10, 10)), whole_face(100)
    fixed[[0, 11]] = IN
    derangements = [1, 2, 9, 44, 265, 1854, 14833]
    expected = [comb(8, i) * ways for i, ways in enumerate(derangements, 2)]
    assert counted(sets, fixed)[0][4::2] == pytest.approx(expected)


def test_edges_in_no_matching_do_not_count():
    sets = cpe.Assignment(grid(12, 12))
    fixed = whole_face(144)
    fixed[[row // 4 > column // 4 for row, column in sets.arms]] = OUT  # leaves three 4 x 4 problems
    every_set, neighbours = counted(sets, fixed)
    assert every_set.sum() == pytest.approx(24**3 - 1)
    assert neighbours[:7] == pytest.approx([0, 0, 0, 0, 3 * 6, 0, 3 * 8])


def test_the_worst_tree_of_a_complete_graph_is_a_line():
    swaps = sum(b - a for a, b in combinations(range(20), 2)) - 19
    assert counted(cpe.SpanningTree(combinations(range(20), 2)))[1].sum() == pytest.approx(swaps)


def test_a_chain_of_triangles_is_counted_triangle_by_triangle():
    edges = [pair for start in range(0, 40, 2) for pair in combinations(range(start, start + 3), 2)]
    every_set, neighbours = counted(cpe.SpanningTree(edges))
    assert (every_set.sum(), neighbours.sum()) == pytest.approx((3**20 - 1, 40))


def test_long_products_are_bounded_closely_from_above():
    exact = [1]
    for options in [2, 5, 1000] * 200:
        exact = [same + options * fewer for same, fewer in zip([*exact, 0], [0, *exact], strict=True)]
    bound = counts.log_product(counts.log_of([1, options]) for options in [2, 5, 1000] * 200)
    excess = bound - [log(count) for count in exact]
    assert excess[:50] == pytest.approx(0, abs=1e-9)
    assert -1e-9 <= excess.min() <= excess.max() < 4


@pytest.mark.parametrize(
    ("sets", "width"),
    [
        (cpe.Assignment(grid(4, 12), capacity=3), 8),
        (cpe.Assignment([(row, column) for row, column in grid(16, 16) if row // 4 == column // 4]), 8),
        (cpe.Explicit(combinations(range(8), 4)), 2),
    ],
    ids=repr,
)
def test_the_farthest_neighbour_is_nearer_than_the_farthest_set(sets, width):
    assert cpe.theory.width(sets) == width < np.flatnonzero(counted(sets)[0]).max()


def test_long_collections_are_bounded_from_above():
    """With 3 pieces of size 2, exp(P) has the coefficient 3^i / i! at 2i."""
    bound = counts.log_collections(counts.log_of([0, 0, 3] + [0] * 200))[2::2]
    excess = bound - [i * log(3) - log(factorial(i)) for i in range(1, 102)]
    assert excess[:40] == pytest.approx(0, abs=1e-9)
    assert excess.min() >= -1e-9
