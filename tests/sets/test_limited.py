import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from cpe_solvers.arrays import whole_face
from tests.sets import brute_force as brute


class Listed(cpe.DecisionSet):
    """A user's set: no linear description and no counts."""

    def __init__(self, arms, family):
        self.arms = arms
        self.matrix = brute.as_matrix(self, family)

    def maximize(self, weights, fixed):
        members = brute.on_face(self.matrix, fixed)
        return members[np.argmax(members @ weights)] if len(members) else None


def top_k(rng):
    k = int(rng.integers(1, 8))
    return cpe.TopK(range(10), k), list(map(frozenset, itertools.combinations(range(10), k)))


def per_group(rng):
    groups = {g: [(g, i) for i in range(rng.integers(2, 7))] for g in range(3)}
    k = {g: int(rng.integers(0, 3)) or 1 for g in groups}
    picks = itertools.product(*(itertools.combinations(groups[g], k[g]) for g in groups))
    return cpe.PerGroup(groups, k), [frozenset(itertools.chain(*pick)) for pick in picks]


def assignment(rng):
    family = [frozenset(enumerate(order)) for order in itertools.permutations(range(4), 3)]
    return cpe.Assignment(itertools.product(range(3), range(4))), family


def cyclic_path(rng):
    edges = {pair: pair for pair in itertools.combinations(range(5), 2)}
    return cpe.Path(edges, 0, 4, directed=False), brute.simple_paths(edges, 0, 4, False)


def own(rng):
    family = list({frozenset(np.flatnonzero(rng.random(8) < 0.5).tolist()) for _ in range(40)})
    return Listed(range(8), family), family


def limited(sets, family, rng):
    """Costs in tenths, of either sign, with the limit exactly at some set's total."""
    tenths = dict(zip(sets.arms, rng.integers(rng.choice([-9, 1]), 20, len(sets.arms)).tolist(), strict=True))
    totals = [sum(map(tenths.get, members)) for members in family]
    limit, unit = totals[rng.integers(len(totals))], rng.choice([0.1, 1e-10, 1e8])
    kept = [members for members, total in zip(family, totals, strict=True) if total <= limit]
    return sets.limit({arm: cost * unit for arm, cost in tenths.items()}, at_most=limit * unit), kept


PARENTS = [top_k, per_group, assignment, cyclic_path, own]


@pytest.mark.parametrize("parent", PARENTS)
def test_one_limit_and_two(parent):
    rng = np.random.default_rng(1)
    for _ in range(6):
        sets, family = limited(*parent(rng), rng)
        brute.fuzz(sets, family, rng, 6, tight=parent is not cyclic_path)
        brute.fuzz(*limited(sets, family, rng), rng, 3)


@pytest.mark.parametrize("parent", PARENTS)
def test_bounds_hold_with_little_work(parent, any_work):
    rng = np.random.default_rng(2)
    for _ in range(5):
        sets, family = limited(*parent(rng), rng)
        brute.fuzz(sets, family, rng, 5)
        brute.fuzz(*limited(sets, family, rng), rng, 2)


@pytest.mark.parametrize("parent", PARENTS)
def test_costs_of_wildly_uneven_size(parent, no_listing):
    """GLOP calls some of these LPs infeasible although they are not."""
    rng = np.random.default_rng(4)
    for _ in range(12):
        sets, family = parent(rng)
        sizes = rng.integers(-4, 9, len(sets.arms)) * 10 ** rng.choice([0, 0, 6, 12], len(sets.arms))
        costs = dict(zip(sets.arms, sizes.tolist(), strict=True))
        totals = [sum(map(costs.get, members)) for members in family]
        limit = totals[rng.integers(len(totals))]
        kept = [members for members, total in zip(family, totals, strict=True) if total <= limit]
        brute.fuzz(sets.limit(costs, at_most=limit), kept, rng, 3)


def test_large_top_k_agrees_with_a_table_over_whole_costs():
    rng = np.random.default_rng(3)
    costs = rng.integers(1, 30, 400)
    weights = costs / 10 + rng.normal(size=400)
    best = np.full((21, 201), -np.inf)  # by count and cost
    best[0, 0] = 0
    for cost, weight in zip(costs, weights, strict=True):
        best[1:, cost:] = np.maximum(best[1:, cost:], best[:-1, :-cost] + weight)
    found = (
        cpe.TopK(range(400), 20).limit(dict(enumerate(costs)), at_most=200).search(weights, whole_face(400))
    )
    assert found.excess == 0
    assert weights @ found.chosen == pytest.approx(best[20].max())


@pytest.mark.parametrize("number", [float, np.float32, lambda x: Decimal(str(x))])
def test_decimals_add_up_as_written(number):
    costs = {"a": 0.1, "b": 0.2, "c": 0.200001}
    sets = cpe.TopK(list(costs), 2).limit({a: number(c) for a, c in costs.items()}, at_most=number(0.3))
    assert sets.list_sets(whole_face(3), 9).tolist() == [[True, True, False]]
    assert sets.maximize(np.array([0.0, 1, 2]), whole_face(3)).tolist() == [True, True, False]


def test_whole_numbers_are_exact_and_a_huge_cost_loosens_nothing():
    for costs, limit in ([10**14, 10**14 + 1, 10**15], 10**14), ([0.5, 0.50001, 1e30], 0.5):
        sets = cpe.TopK(range(3), 1).limit(pd.Series(costs), at_most=limit)
        assert sets.maximize(np.arange(3.0), whole_face(3)).tolist() == [True, False, False]


def test_a_limit_is_no_matroid_and_has_new_neighbours():
    sets = cpe.TopK(range(30), 5).limit(dict(enumerate(range(30))), at_most=60)
    assert not sets.is_matroid
    assert not sets.linear().is_hull
    assert sets.log_neighbour_counts(whole_face(30))[4] > 0


@pytest.mark.parametrize(
    ("weights", "at_most", "cause"),
    [
        ({"a": 2, "b": 3}, 1, "no set meets the limit of 1: the lowest total found is 2"),
        ({"a": 2}, 5, "no number for arm 'b'"),
        ({"a": 2, "b": float("nan")}, 5, "weight of arm 'b'"),
        ({"a": 2, "b": "3"}, 5, "weight of arm 'b'"),
        ([2, 3], 5, "mapping"),
        ({"a": 2, "b": 3}, None, "at_most"),
    ],
)
def test_bad_input(weights, at_most, cause):
    with pytest.raises(cpe.Error, match=cause):
        cpe.TopK(["a", "b"], 1).limit(weights, at_most=at_most)
