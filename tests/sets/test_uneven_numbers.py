"""Bounds must hold where floating point cannot tell a small number from zero."""

from fractions import Fraction
from functools import partial
from itertools import permutations, product

import numpy as np
import pytest
from scipy.optimize import milp
from scipy.sparse import csr_array

import cpe_opt as cpe
from cpe_opt.sets.search import rational
from cpe_opt.sets.search.program import Program
from cpe_opt.sets.search.relaxation import Relaxation
from cpe_opt.sets.search.rows import Propagation
from cpe_solvers.arrays import whole_face
from cpe_solvers.linear import Box, LinearDescription, Rows
from tests.sets import brute_force as brute

POSITIVE, FREE = (0, None, False), (None, None, False)


def best_of(sets, weights):
    found = sets.search(np.array(weights, float), whole_face(len(weights)))
    return np.flatnonzero(found.chosen).tolist()


@pytest.mark.parametrize("slacks", ["t", "tu"], ids=["bounded by the row", "unbounded"])
def test_a_tiny_price_on_an_unbounded_column_counts(slacks):
    row = {0: 9e6, 1: 3e6, 2: -5e6, 3: -4e6, "t": 1}
    rules = [(row, 2e6, 2e6), ({0: 1, 4: 1}, 1, 1)]
    if "u" in slacks:  # then only t − u is bounded
        rules = [(row | {"u": -1}, 2e6, 2e6), ({"t": 1, "u": -1}, 0, None), rules[1]]
    sets = cpe.BinaryProgram(range(5), rules, dict.fromkeys(slacks, POSITIVE))
    family = [frozenset(np.flatnonzero(x).tolist()) for x in product((0, 1), repeat=5)]
    family = [s for s in family if len(s & {0, 4}) == 1 and sum(row.get(a, 0) for a in s) <= 2e6]
    matrix, rng = brute.as_matrix(sets, family), np.random.default_rng(0)
    for _ in range(30):
        weights = np.array([1e8, -7, -1, 2, 1e8]) + rng.normal(size=5) / 10
        found = sets.search(weights, whole_face(5))
        assert (matrix @ weights).max() <= weights @ found.chosen + found.excess + 1e-5


def test_any_duals_give_a_true_bound_beside_an_unbounded_column():
    """x <= 1e-12 · t admits x = 1, so the bound is at least 1, whatever the solver proposes."""
    rows = Rows(csr_array([[1.0, -1e-12]]), np.array([-np.inf]), np.zeros(1))
    box, objective = Box(np.zeros(2), np.array([1, np.inf])), np.array([1.0, 0])
    assert Relaxation(rows, box, 1, None).bound(objective, box, np.ones(1))[0] == 1


@pytest.mark.parametrize("position", [POSITIVE, FREE])
def test_orderings_with_unbounded_positions_are_solved_exactly(position):
    """Miller–Tucker–Zemlin tours. No row bounds a position, so the duals must cancel exactly."""
    arcs = list(permutations(range(5), 2))
    rules = [({a: 1 for a in arcs if a[end] == city}, 1, 1) for city in range(5) for end in (0, 1)]
    rules += [({(i, j): 5.3, i: 1.1, j: -1.1}, None, 4.2) for i, j in arcs if i and j]
    sets = cpe.BinaryProgram(arcs, rules, dict.fromkeys(range(1, 5), position))
    tours = [frozenset(zip((0, *rest), (*rest, 0), strict=True)) for rest in permutations(range(1, 5))]
    brute.fuzz(sets, tours, np.random.default_rng(0), 3)
    weights = np.random.default_rng(1).normal(size=20)
    best = (brute.as_matrix(sets, tours) @ weights).max()
    assert weights @ sets.maximize(weights, whole_face(20)) == pytest.approx(best)


@pytest.mark.parametrize("big", [1e8, 1e10])
@pytest.mark.parametrize("position", [POSITIVE, (1, 4, False)])
def test_a_big_m_lets_no_short_cycle_through(big, position):
    arcs = list(permutations(range(5), 2))
    rules = [({a: 1 for a in arcs if a[end] == city}, 1, 1) for city in range(5) for end in (0, 1)]
    rules += [({(i, j): big, i: 1, j: -1}, None, big - 1) for i, j in arcs if i and j]
    sets = cpe.BinaryProgram(arcs, rules, dict.fromkeys(range(1, 5), position))
    tours = [frozenset(zip((0, *rest), (*rest, 0), strict=True)) for rest in permutations(range(1, 5))]
    weights = np.array([float(arc in [(0, 1), (1, 0), (2, 3), (3, 4), (4, 2)]) for arc in arcs])
    best = frozenset(arcs[arm] for arm in best_of(sets, weights))
    assert best in tours
    assert sum(weights[arcs.index(arc)] for arc in best) == 3


def test_a_known_term_gains_nothing_from_the_solvers_tolerance():
    rules = [({0: 1, 1: -2e9, "t": 1e9}, None, -1), ({1: 1}, 1, 1), ({0: 1, 2: 1}, 1, 1)]
    sets = cpe.BinaryProgram(range(3), rules, {"t": FREE}, known={"t": 1e9}, goal="max").for_goal(1)
    for chosen, term in ([0, 1, 1], 2e9 - 1), ([1, 1, 0], 2e9 - 2):
        assert sets.known(np.array(chosen, bool)) == pytest.approx(term, abs=0.01)


BELOW_3, SMALL = (None, 3, False), (0, 5, False)
# What the LP solver does to each; its rows; its variables with their costs; and the known term of {1}.
UNEVEN = {
    "its tolerance buys part of a known term": (
        [({0: -2e9, "t": 1}, None, 0), ({0: -3, 1: 3}, 1, None)],
        {"t": (SMALL, 3e9)},
        0.0,
    ),
    "it fails": ([({0: -2, 1: 5, 2: -4, "t": -3e9}, None, -3)], {"t": (BELOW_3, -5)}, -40 / 3e9),
    "it fails on an equation": (
        [
            ({0: -1e9, 1: -4, 2: 2e9, "u": 2}, None, -1),
            ({0: 4, 1: 2, 2: -1, "t": 3e9, "u": -2}, None, -3),
            ({2: 1e9, "t": -4, "u": -3e9}, 1, 1),
        ],
        {"t": (BELOW_3, 4e9), "u": (SMALL, 0)},
        -1e9,
    ),
    "it calls a bounded model unbounded": (
        [({0: -1, 1: 3, 2: 4e9, "t": -3}, -4, None), ({2: -3, "t": -3e9}, None, 5)],
        {"t": (FREE, 3)},
        7.0,
    ),
}


def with_known(rules, variables):
    auxiliary, known = ({name: given[part] for name, given in variables.items()} for part in (0, 1))
    return cpe.BinaryProgram(range(3), rules, auxiliary, known=known, goal="max")


@pytest.mark.parametrize("name", UNEVEN)
def test_the_known_term_of_a_very_uneven_model_is_exact(name):
    *model, term = UNEVEN[name]
    sets = with_known(*model).for_goal(1).thorough()
    found = sets.search(np.zeros(3), np.array([0, 1, 0], np.int8))
    assert sets.known(found.chosen) == pytest.approx(term, rel=1e-12, abs=0)


def test_a_small_gain_without_end_is_refused_beside_a_huge_cost():
    with pytest.raises(cpe.Error, match="bound their variables"):
        with_known([({0: 4e9, 2: 4, "u": 2}, None, 3)], {"t": (FREE, -2), "u": (POSITIVE, 2e9)})


def test_exact_lps_agree_with_scipy():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(150):
        matrix, costs = rng.integers(-3, 4, (4, 4)) / 2, rng.integers(-2, 3, 4) / 1
        high, ends = (
            rng.integers(-1, 4, 4) / 1,
            rng.choice([[-np.inf, np.inf], [0, np.inf], [-1, 2], [1, 1]], 4),
        )
        low = high - rng.choice([0, 2, np.inf, np.inf], 4)
        solve = partial(milp, constraints=(matrix, low, high), bounds=tuple(ends.T))
        exactly = partial(rational.maximize, Rows(csr_array(matrix), low, high), costs, Box(*ends.T))
        if not solve(0 * costs).success:
            outcomes.add("empty")
            assert exactly() is None
        elif (best := solve(-costs)).success:
            outcomes.add("solved")
            total, point = exactly()
            assert total == pytest.approx(-best.fun) == costs @ point
        else:
            outcomes.add("unbounded")
            with pytest.raises(rational.Unbounded):
                exactly()
    assert len(outcomes) == 3


def test_a_point_that_is_not_finite_is_not_feasible():
    """HiGHS has reported such points as solutions."""
    rows = Rows(csr_array([[1.0, -1]]), np.array([-np.inf]), np.zeros(1))
    box = np.zeros(2), np.array([1, np.inf])
    program = Program(LinearDescription(rows, *box, np.array([True, False]), continuous=True), 1)
    assert program.admits(np.array([1.0, 1.0]))
    assert not program.admits(np.array([1.0, np.inf]))


def test_balanced_duals_are_the_rounding_of_an_exact_solution(replace):
    by_column = csr_array([[3.0, -1, 0, 5], [0, 1, -7, 0], [1, 1, 1, 1]])
    columns, duals = np.array([True, True, False]), np.array([1 / 3 + 1e-9, 1, 1 / 7, 0])
    balanced = rational.balance(by_column, columns, duals)
    assert balanced == pytest.approx(duals, abs=1e-8)
    assert any(
        [float(Fraction(y) * scale / step) for step in (3, 1, 7)] == balanced[:3].tolist()
        for y, scale in zip(balanced[:3], (3, 1, 7), strict=True)
    )
    replace(rational, MOST_PRODUCTS=0)
    assert not rational.balance(by_column, np.ones(3, bool), duals).any()


def test_bounds_pass_along_a_chain_of_rows():
    rows = Rows(csr_array([[-3.0, 1, 0, 0], [0, -2, 1, 0], [0, 0, 1, -1]]), np.full(3, -np.inf), np.zeros(3))
    box = Propagation(rows).narrow(Box(np.zeros(4), np.array([1, np.inf, np.inf, np.inf])))
    assert box.high == pytest.approx([1, 3, 6, np.inf])
    assert (box.high >= [1, 3, 6, np.inf]).all()


def test_a_continuous_slack_does_not_hide_a_small_violation():
    sets = cpe.BinaryProgram(range(2), [({0: 1e11, 1: 1, "t": 1}, 1e11, 1e11)], {"t": POSITIVE})
    assert best_of(sets, [2, 1]) == [0]


@pytest.mark.parametrize("refund", [0, -1], ids=["never fits", "may fit"])
@pytest.mark.parametrize("huge", [1e12, 1e15, 1e16, 1e18])
def test_a_huge_cost_hides_no_set_within_the_limit(huge, refund, no_listing):
    rules = [({0: 2, 1: 5, 2: 1, 3: 4, "t": -1}, 2, 2), ({4: 1}, 0, 0)]
    costs = {0: 5, 1: 6, 2: huge, 3: 4, 4: refund * huge}
    sets = cpe.BinaryProgram(range(5), rules, {"t": POSITIVE}).limit(costs, at_most=5)
    assert best_of(sets, [-3, 0, 5, -1, 0]) == [3]


def test_a_huge_cost_does_not_make_a_limit_look_impossible():
    parent = cpe.BinaryProgram(range(4), [({0: 2, 1: 3, 2: 2, 3: 2, "t": -1}, 4, 4)], {"t": (0, 30, True)})
    assert best_of(parent.limit({0: 9, 1: 1e15, 2: 5, 3: 6}, at_most=14), [3, 9, 1, 2]) == [0, 2]


def test_continuous_variables_may_have_any_unit():
    costs = {0: -3e9, 1: 6e9, 2: -2e9, 3: 3e9}
    rules = [(costs | {"t": 1e-6, "u": -1e-6}, -3e9, -3e9), ({"t": 1, "u": -1}, 0, None)]
    sets = cpe.BinaryProgram(range(4), rules, dict.fromkeys("tu", POSITIVE))
    brute.fuzz(sets, [frozenset({0}), frozenset({0, 2})], np.random.default_rng(0), 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("huge", [1e9, 1e19, 2**70])
def test_a_bound_past_cp_sats_integers_gives_way_to_the_rows(huge):
    rules = [({0: 3, 1: 4, 2: 5, 3: 6, "y": -1}, None, 0), ({"y": 1}, None, 9)]
    sets = cpe.BinaryProgram(range(4), rules, {"y": (0, huge, True)})
    settings = {"goal": "max", "noise": cpe.SubGaussian(1), "delta": 0.01, "tolerance": 0.1, "seed": 0}
    result = cpe.explore(
        sets, lambda trial: trial.rng.normal([5, 1, 2, 7][trial.arm]), solver="cpsat", **settings
    )
    assert set(result.best) == {0, 3}
    unbounded = cpe.BinaryProgram(range(4), rules[:1], {"y": (0, huge, True)})
    assert best_of(unbounded, [1, -1, 1, 1]) == [0, 2, 3]
    assert (unbounded.linear() is None) == (huge > 2**53)
