import numpy as np
import pulp
import pytest
from scipy.optimize import LinearConstraint, milp

import cpe_opt as cpe
from cpe_opt.sets.search import mip, program
from cpe_solvers.arrays import whole_face
from tests.sets import brute_force as brute
from tests.sets import searched_cases


def random_programs(count, seed):
    """Counting rows and weighted rows, all met by one planted set."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        rows, width = rng.integers(1, 5), rng.integers(4, 10)
        weighted = rng.random((rows, 1)) < 0.4
        matrix = (rng.random((rows, width)) < 0.5) * np.where(
            weighted, rng.integers(-5, 9, (rows, width)) / 10, 1
        )
        totals = matrix @ (rng.random(width) < 0.3)
        low, high = totals - rng.choice([0, 1, np.inf], rows), totals + rng.choice([0, 0, 1], rows)
        yield *searched_cases.program(matrix, low, high), rng


def test_random_programs():
    for sets, family, rng in random_programs(40, 0):
        brute.fuzz(sets, family, rng, 4, tight=True)


def test_bounds_and_counts_hold_without_listing(any_work):
    for sets, family, rng in random_programs(30, 1):
        brute.fuzz(sets, family, rng, 3)
        matrix = brute.as_matrix(sets, family)
        for face in whole_face(len(sets.arms)), brute.random_face(rng, matrix):
            if len(members := brute.on_face(matrix, face)):
                brute.check_counts(sets.log_set_counts(face), members)


def test_failing_solvers_cost_time_but_not_truth(little_work, replace):
    replace(mip.LinearProgram, solve=lambda *_: None)
    replace(program, solve_mip=lambda *_: mip.Solved([], np.inf))
    for sets, family, rng in random_programs(6, 2):
        brute.fuzz(sets, family, rng, 2)


def test_a_false_claim_of_infeasibility_is_not_believed(no_listing, replace):
    replace(mip.LinearProgram, solve=lambda *_: None, ray=lambda self: np.ones(self._highs.getNumRow()))
    replace(program, FIRST_NODES=10_000)
    for sets, family, rng in random_programs(4, 3):
        brute.fuzz(sets, family, rng, 2)


def test_no_constraints_allow_every_subset():
    sets = cpe.BinaryProgram(range(40), [])
    weights = np.random.default_rng(0).normal(size=40)
    margins = sets.margins(weights, whole_face(40))
    assert (margins.chosen == (weights > 0)).all()
    assert margins.loss == pytest.approx(np.abs(weights))


def hard_knapsack():
    rng = np.random.default_rng(0)
    matrix = rng.uniform(1, 9, (3, 30))
    return LinearConstraint(matrix, ub=60), matrix.sum(axis=0) + rng.normal(size=30)


def test_a_hard_program_agrees_with_highs():
    rule, weights = hard_knapsack()
    best = -milp(-weights, constraints=rule, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 0}).fun
    assert weights @ cpe.BinaryProgram(range(30), rule).maximize(weights, whole_face(30)) == pytest.approx(
        best
    )


def test_out_of_work_search_reports_its_excess_and_maximize_refuses(replace):
    rule, weights = hard_knapsack()
    sets = cpe.BinaryProgram(range(30), rule)
    replace(program, HIGHS_WORK=1)
    assert sets.search(weights, whole_face(30)).excess > 0
    with pytest.raises(cpe.Error, match="takes too long"):
        sets.maximize(weights, whole_face(30))


@pytest.mark.parametrize(
    "built_in",
    [
        cpe.TopK(range(30), 7),
        cpe.PerGroup({g: range(g, 40, 5) for g in range(5)}, 2),
        cpe.PerGroup({g: range(g, 40, 5) for g in range(5)}).limit(
            {a: a / 10 for a in range(40)}, at_most=9.5
        ),
        cpe.Assignment(np.ndindex(7, 7)),
        cpe.Assignment(np.ndindex(4, 9), capacity=2),
        cpe.Path([(i, j) for i in range(30) for j in range(i + 1, i + 4)], 0, 30),
    ],
    ids=repr,
)
def test_a_built_in_family_written_as_rows_gets_the_same_counts(built_in):
    rng = np.random.default_rng(0)
    rows, order = built_in.linear().rows, rng.permutation(len(built_in.arms))
    mixed = rng.permutation(len(rows.low))
    rule = LinearConstraint(rows.matrix[mixed][:, order], rows.low[mixed], rows.high[mixed])
    sets, face = cpe.BinaryProgram(order, rule), whole_face(len(order))
    assert sets.is_matroid == built_in.is_matroid
    assert sets.log_neighbour_counts(face)[:7] == pytest.approx(
        built_in.log_neighbour_counts(face)[:7], abs=0.1
    )


def test_flows_with_cycles_are_not_taken_for_paths():
    arcs = [(0, 3), (1, 2), (2, 1), (0, 1), (2, 3)]
    matrix = [[(tail == node) - (head == node) for tail, head in arcs] for node in range(4)]
    sets, family = searched_cases.program(matrix, [1, 0, 0, -1], [1, 0, 0, -1])
    assert frozenset({0, 1, 2}) in family
    brute.fuzz(sets, family, np.random.default_rng(0), 10)


def test_pulp_arms_default_to_the_binary_variables_and_keep_their_bounds():
    model = pulp.LpProblem("small")
    a, b = (model.add_variable(name, cat="Binary") for name in "ab")
    c = model.add_variable("c", 1, 1, "Integer")
    load = model.add_variable("load")
    model += 0.1 * a + 0.2 * b + 0.2 * c <= load
    model += load <= 0.3
    sets = cpe.BinaryProgram.from_pulp(model)
    assert sets.arms == ("a", "b", "c")
    assert sorted(sets.list_sets(whole_face(3), 9).tolist()) == [[False, False, True], [True, False, True]]
    with pytest.raises(cpe.Error, match="'load' must be a binary"):
        cpe.BinaryProgram.from_pulp(model, [a, load])


@pytest.mark.parametrize(
    ("constraints", "cause"),
    [
        (LinearConstraint([[1, 1]], 3, 3), "no set meets"),
        (LinearConstraint([[2, 2]], 1, 1), "no set meets"),
        (LinearConstraint([[1, 1]], 2, 1), "no set meets"),
        (LinearConstraint([[1, 1, 1]], 1, 1), "3 columns"),
        (LinearConstraint([[1, np.nan]], 1, 1), "coefficient"),
        (LinearConstraint([[1, 1]], np.nan, 1), "bound"),
        ([({"z": 1}, 0, 1)], "'z', which is not an arm"),
        ([({"a": "1"}, 0, 1)], "coefficient of 'a'"),
        ([[1, 1]], "LinearConstraint"),
        (None, "constraints"),
    ],
)
def test_bad_input(constraints, cause):
    with pytest.raises(cpe.Error, match=cause):
        cpe.BinaryProgram(["a", "b"], constraints)
