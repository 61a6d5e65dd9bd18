"""Known terms and quick views, against the worth of every set as SciPy or CP-SAT finds it."""

import copy
import itertools

import numpy as np
import pulp
import pytest
from ortools.sat.python import cp_model
from scipy.optimize import Bounds, LinearConstraint, milp

import cpe_opt as cpe
from cpe_opt.sets import Subset, rebuild
from cpe_opt.sets.search import program
from cpe_opt.sets.search.mip import Solved
from cpe_solvers import stopping
from cpe_solvers.arrays import OPEN, whole_face
from tests.sets import brute_force as brute

DUST = 1e-6


def check_views(sets, known, rng, sign=1, trials=5):
    """`known` maps every set, as a tuple of bools, to its best known term times the sign."""
    matrix, terms = np.array(list(known)), np.array(list(known.values()))
    quick = sets.for_goal(sign)
    for _ in range(trials):
        weights, fixed = rng.normal(rng.choice([-3, 0, 3]), 1, len(sets.arms)), brute.random_face(rng, matrix)
        inside = ((matrix == (fixed == 1)) | (fixed == OPEN)).all(axis=1)
        members, counted = matrix[inside], weights * (fixed == OPEN)
        if not len(members):
            assert quick.search(weights, fixed) is None
            assert quick.refute(weights, fixed, 0.0) is None
            continue
        totals = members @ counted + terms[inside]

        def total(view, chosen, members=members, counted=counted):
            assert (members == chosen).all(axis=1).any()
            assert view.known(chosen) == pytest.approx(known[tuple(chosen)], abs=DUST)
            return counted @ chosen + view.known(chosen)

        for view in quick, quick.thorough():
            found, margins = view.search(weights, fixed), view.margins(weights, fixed)
            for answer in found, margins:
                assert total(view, answer.chosen) + answer.excess >= totals.max() - DUST
                assert view is quick or answer.excess < 1e-4
            top = total(view, margins.chosen)
            true = top - np.where(members != margins.chosen, totals[:, None], -np.inf).max(axis=0)
            assert (margins.loss <= true + DUST).all()
            if margins.found_loss is not None:
                owners, others = margins.differences()
                for arm in np.flatnonzero(np.isfinite(margins.found_loss)):
                    rival = margins.chosen ^ np.isin(range(len(weights)), others[owners == arm])
                    assert rival[arm] != margins.chosen[arm]
                    assert top - total(view, rival) <= margins.found_loss[arm] + DUST
        fresh = sets.for_goal(sign)
        margins = fresh.screen(weights, fixed, totals.max() - 1.5)
        rivals = np.where(members != margins.chosen, totals[:, None], -np.inf).max(axis=0)
        assert (total(fresh, margins.chosen) - margins.loss >= rivals - DUST).all()
        fresh = sets.for_goal(sign)
        leader, second = members[totals.argmax()], np.sort(np.append(totals, -np.inf))[-2]
        if second > -np.inf and (
            other := sets.for_goal(sign).refute_others(weights, fixed, second + 0.01, leader)
        ):
            assert (other.chosen != leader).any()
            assert second - DUST <= total(sets, other.chosen) + other.excess <= second + 0.01
        proof = fresh.refute(weights, fixed, totals.max() + 0.01)
        assert totals.max() - DUST <= total(fresh, proof.chosen) + proof.excess <= totals.max() + 0.01
        assert total(fresh, fresh.refute(weights, fixed, totals.max() - 0.01).chosen) > totals.max() - 0.01


def mixed_program(rng, kinds, sign):
    """Five arms, and auxiliary variables whose costs are known. The last can pay for any violation."""
    matrix = np.column_stack([rng.integers(-3, 6, (3, 4 + len(kinds))), [-1, -1, 0]]).astype(float)
    high = matrix[:, :5] @ (rng.random(5) < 0.5) + 0.5
    costs = np.append(rng.normal(size=len(kinds) - 1), -0.7)
    low, top, whole = np.array([(a, np.inf if b is None else b, c) for a, b, c in kinds], float).T
    known = {}
    for chosen in itertools.product((False, True), repeat=5):
        rule = LinearConstraint(matrix[:, 5:], ub=high - matrix[:, :5] @ chosen)
        best = milp(
            -costs, constraints=rule, integrality=whole, bounds=Bounds(low, top), options={"mip_rel_gap": 0}
        )
        if best.success:
            known[chosen] = -best.fun
    names = [f"y{i}" for i in range(len(kinds))]
    terms = {"known": dict(zip(names, sign * costs, strict=True)), "goal": "max" if sign > 0 else "min"}
    auxiliary = dict(zip(names, kinds, strict=True))
    return cpe.BinaryProgram(range(5), LinearConstraint(matrix, ub=high), auxiliary, **terms), known


@pytest.fixture(params=["as it comes", "by the solver"])
def route(request):
    if request.param == "by the solver":
        request.getfixturevalue("little_work")
    return request.param


@pytest.mark.parametrize(
    "kinds",
    [
        [(0, 1, True), (-1, 2, True), (0, 6, True)],
        [(0, 1, True), (0, 2.5, False), (0, 3, False)],
        [(0, 2, True), (0, None, False)],
        [(0, 1, False), (0, None, True)],
    ],
    ids=["whole", "continuous", "unbounded", "unbounded and whole"],
)
def test_known_terms_of_every_kind(kinds, route):
    rng = np.random.default_rng(len(str(kinds)))
    for sign in 1, -1:
        sets, known = mixed_program(rng, kinds, sign)
        check_views(rebuild(sets.recipe()), known, rng, sign)
        most = sorted(map(sum, known))[len(known) // 2]
        limited = sets.limit(dict.fromkeys(range(5), 1), at_most=most)
        kept = {chosen: term for chosen, term in known.items() if sum(chosen) <= most}
        check_views(limited, kept, rng, sign, 2)
        if route == "as it comes":
            assert set(map(tuple, limited.list_sets(whole_face(5), 32))) == set(kept)
        with pytest.raises(cpe.Error, match="same sense"):
            limited.for_goal(-sign)


def tours(cities):
    arcs = list(itertools.permutations(range(cities), 2))
    rules = [({a: 1 for a in arcs if a[end] == city}, 1, 1) for city in range(cities) for end in (0, 1)]
    rules += [({(i, j): cities, i: 1, j: -1}, None, cities - 1) for i, j in arcs if i and j]
    return cpe.BinaryProgram(arcs, rules, dict.fromkeys(range(1, cities), (1, cities - 1, False)))


@pytest.mark.usefixtures("route")
def test_cuts_for_conflicts_lose_no_tour():
    sets = tours(6)
    family = [set(zip((0, *rest), (*rest, 0), strict=True)) for rest in itertools.permutations(range(1, 6))]
    check_views(
        sets, dict.fromkeys(map(tuple, brute.as_matrix(sets, family)), 0.0), np.random.default_rng(0), 1, 12
    )


@pytest.mark.usefixtures("route")
def test_quick_views_of_plain_programs_and_of_oracles():
    rng = np.random.default_rng(5)
    every = np.array(list(itertools.product((False, True), repeat=10)))
    for _ in range(4):
        rows = rng.integers(-1, 9, (3, 10))
        matrix = every[((every @ rows.T >= 9) & (every @ rows.T <= 20)).all(axis=1)]
        known = dict.fromkeys(map(tuple, matrix), 0.0)
        check_views(cpe.BinaryProgram(range(10), LinearConstraint(rows, 9, 20)), known, rng)
    check_views(cpe.OracleSet(range(10), lambda weights: matrix[np.argmax(matrix @ weights)]), known, rng)


def test_quick_views_start_afresh_and_can_be_copied():
    sets, weights = tours(7), np.random.default_rng(0).normal(size=(6, 42))
    first = sets.for_goal(1)
    losses = [first.margins(row, whole_face(42)).found_loss for row in weights]
    second = sets.for_goal(1)
    np.testing.assert_array_equal([second.margins(row, whole_face(42)).found_loss for row in weights], losses)
    assert copy.deepcopy(first).search(weights[0], whole_face(42)).chosen.sum() == 7


def depots(sense):
    model = pulp.LpProblem("depots", sense)
    serve = {(d, c): model.add_variable(f"s{d}{c}", cat="Binary") for d in "ab" for c in range(2)}
    opened = {d: model.add_variable(d, cat="Binary") for d in "ab"}
    model += 3 * opened["a"] + 4 * opened["b"] + 100 * serve["a", 0] + 7
    for client in range(2):
        model += serve["a", client] + serve["b", client] == 1
    for (depot, _), variable in serve.items():
        model += variable <= opened[depot]
    return model, serve


def test_a_pulp_objective_counts_on_other_variables_and_not_on_arms():
    sets = cpe.BinaryProgram.from_pulp(*depots(pulp.LpMinimize))
    known = {
        (a, b, not a, not b): -3 * (a or b) - 4 * (not (a and b))
        for a in (False, True)
        for b in (False, True)
    }
    check_views(sets, known, np.random.default_rng(0), -1)
    with pytest.raises(cpe.Error, match="the goal is 'max', but the model's objective is to minimise"):
        sets.for_goal(1)
    all_arms = cpe.BinaryProgram.from_pulp(depots(pulp.LpMinimize)[0])
    assert not all_arms.for_goal(1).has_known


def test_known_terms_without_a_best_are_refused():
    with pytest.raises(cpe.Error, match="bound their variables"):
        cpe.BinaryProgram(
            ["a"], [({"a": 1, "y": -1}, None, 0)], {"y": (0, None, False)}, known={"y": 1}, goal="max"
        )
    with pytest.raises(cpe.Error, match=r"use \.plus"):
        cpe.BinaryProgram(["a"], [], known={"a": 1}, goal="max")
    with pytest.raises(cpe.Error, match="goal must be"):
        cpe.BinaryProgram(["a"], [], {"y": (0, 1, True)}, known={"y": 1})


def intervals(m, x, y):
    return [m.new_optional_fixed_size_interval_var(y[i % 2], 2, x[i], "") for i in range(4)]


# Each adds to a model with six Booleans x, and three integers y from 0 to 3.
SAT_RULES = {
    "linear": lambda m, x, y: m.add(sum(x) <= y[0] + 2 * y[1] - 1),
    "enforced": lambda m, x, y: [
        m.add(y[0] - y[1] + x[0] == 2).only_enforce_if(x[0], ~x[1]),
        m.add(y[0] >= 9).only_enforce_if(x[2]),
        m.add(y[2] + ~x[4] >= 3).only_enforce_if(~x[3]),
    ],
    "clauses": lambda m, x, y: [
        m.add_bool_or(x[0], ~x[1]).only_enforce_if(x[2]),
        m.add_bool_and(x[3], ~x[4]).only_enforce_if(~x[5]),
        m.add_at_most_one(x[0], ~x[3], x[5]),
        m.add_exactly_one(~x[1], x[2], x[4]),
        m.add_assumption(~x[0]),
    ],
    "holes": lambda m, x, y: [
        m.add(sum(x) != 3),
        m.add(m.new_int_var_from_domain(cp_model.Domain.from_values([1, 3, 4]), "") == sum(x)),
    ],
    "xor": lambda m, x, y: m.add_bool_xor(x[0], ~x[1], x[2]),
    "different": lambda m, x, y: m.add_all_different(y[0], y[1], x[0] + x[1] + x[2]),
    "arithmetic": lambda m, x, y: [
        m.add_max_equality(y[0], [x[0] + x[1], 3 * x[2]]),
        m.add_multiplication_equality(y[1], [y[0], x[3]]),
        m.add_modulo_equality(x[4], y[2], 2),
        m.add_division_equality(x[5], y[2], 2),
    ],
    "element": lambda m, x, y: [m.add_element(y[0], x[:4], 1), m.add_inverse(x[4:], y[1:])],
    "table": lambda m, x, y: m.add_allowed_assignments([x[0], x[1], y[0]], [(0, 1, 3), (1, 1, 0), (0, 0, 2)]),
    "automaton": lambda m, x, y: m.add_automaton(x, 0, [0, 1], [(0, 0, 0), (0, 1, 1), (1, 0, 0)]),
    "circuit": lambda m, x, y: m.add_circuit(
        [(*arc, on) for arc, on in zip(itertools.permutations(range(3), 2), x, strict=True)]
        + [(2, 2, m.new_bool_var(""))]
    ),
    "subtours": lambda m, x, y: m.add_circuit(
        [(0, 1, x[0]), (1, 0, ~x[1]), (2, 7, x[2]), (7, 2, x[3]), (1, 2, x[4]), (7, 0, x[5])]
        + [(node, node, ~m.new_bool_var("")) for node in (0, 1, 2, 7)]
    ),
    "routes": lambda m, x, y: m.add_multiple_circuit(
        [(*arc, on) for arc, on in zip(itertools.permutations(range(3), 2), x, strict=True)]
    ),
    "no overlap": lambda m, x, y: m.add_no_overlap(intervals(m, x, y)),
    "rectangles": lambda m, x, y: m.add_no_overlap_2d(intervals(m, x, y), intervals(m, x, y[1:])),
    "cumulative": lambda m, x, y: m.add_cumulative(intervals(m, x, y), [1, 2, 1, 1], y[2]),
    "reservoir": lambda m, x, y: m.add_reservoir_constraint_with_active(y, [2, -1, -1], x[:3], 0, 2),
}


@pytest.mark.parametrize("kind", SAT_RULES)
def test_every_kind_of_cp_sat_constraint(kind):
    model = cp_model.CpModel()
    x, y = [model.new_bool_var(f"x{i}") for i in range(6)], [model.new_int_var(0, 3, "") for _ in range(3)]
    SAT_RULES[kind](model, x, y)
    sign, costs = (1, [2, -1, -1]) if len(kind) % 2 else (-1, [0.5, -0.25, 1])
    known = {}

    class Listing(cp_model.CpSolverSolutionCallback):
        def on_solution_callback(self):
            chosen, term = tuple(map(self.boolean_value, x)), sign * np.dot(costs, list(map(self.value, y)))
            known[chosen] = max(known.get(chosen, -np.inf), term)

    solver = cp_model.CpSolver()
    solver.parameters.enumerate_all_solutions, solver.parameters.catch_sigint_signal = True, False
    assert solver.solve(model, Listing()) == cp_model.OPTIMAL
    (model.maximize if sign > 0 else model.minimize)(
        cp_model.LinearExpr.weighted_sum(y, costs) + 9 * x[0] + 1
    )
    sets = rebuild(cpe.BinaryProgram.from_ortools(model, x).recipe())
    assert (sets.linear() is not None) == (kind in ("linear", "enforced", "clauses", "circuit", "subtours"))
    check_views(sets, known, np.random.default_rng(0), sign, 2)
    most = sorted(map(sum, known))[len(known) // 3]
    kept = {chosen: term for chosen, term in known.items() if sum(chosen) <= most}
    check_views(
        sets.limit(dict.fromkeys(sets.arms, 0.1), at_most=most / 10), kept, np.random.default_rng(1), sign, 1
    )


def test_a_reservoir_with_negated_events():
    model = cp_model.CpModel()
    x, y = [model.new_bool_var(f"x{i}") for i in range(3)], [model.new_int_var(0, 3, "") for _ in range(2)]
    model.add_reservoir_constraint_with_active([*y, 1], [2, -1, -1], [~x[0], ~x[1], x[2]], 0, 2)
    # Nothing can be drawn unless the first event fills it.
    known = {chosen: 0.0 for chosen in itertools.product((False, True), repeat=3) if not chosen[0]}
    known[True, True, False] = 0.0
    check_views(cpe.BinaryProgram.from_ortools(model, x), known, np.random.default_rng(0), 1, 2)


def test_a_rectangle_with_one_absent_side_is_in_nobodys_way():
    model = cp_model.CpModel()
    x = [model.new_bool_var(f"x{i}") for i in range(5)]
    y, z = model.new_int_var(-1, 2, ""), model.new_int_var(0, 3, "")
    across, up = (
        [
            model.new_optional_fixed_size_interval_var(s, 2, x[i], "")
            for s, i in zip((y, z, 1), side, strict=True)
        ]
        for side in [(4, 4, 1), (0, 0, 4)]
    )
    model.add_no_overlap_2d(across, up)
    for arm, value in (0, 1), (3, 0), (4, 1):
        model.add(x[arm] == value)
    model.maximize(4 * y - 8 * z)
    sets = cpe.BinaryProgram.from_ortools(model, x).for_goal(1).thorough()
    # Without x1 the third rectangle is absent, which leaves room for y = 2 and z = 0.
    best = sets.search(np.array([-5.0, 3, 7, -8, -1]), whole_face(5))
    assert (best.chosen.tolist(), sets.known(best.chosen)) == ([True, False, True, False, True], 8)


def test_bad_cp_sat_input():
    model = cp_model.CpModel()
    x, y = model.new_bool_var("x"), model.new_int_var(0, 5, "y")
    assert cpe.BinaryProgram.from_ortools(model).arms == ("x",)
    faults = {"Boolean": [y], "negated": [~x], "same variable": {1: x, 2: x}}
    for cause, arms in (faults | {"another model": [cp_model.CpModel().new_bool_var("z")]}).items():
        with pytest.raises(cpe.Error, match=cause):
            cpe.BinaryProgram.from_ortools(model, arms)
    with pytest.raises(cpe.Error, match="CpModel, not a str"):
        cpe.BinaryProgram.from_ortools("model")
    model.add_all_different(x, x)
    with pytest.raises(cpe.Error, match="no set meets"):
        cpe.BinaryProgram.from_ortools(model)


@pytest.mark.parametrize("solver", ["HiGHS", "CP-SAT"])
def test_a_watcher_stops_a_long_solve_and_the_view_goes_on(solver, little_work, replace):
    """A market split, which no solver closes. Without the stop, this test would not end."""
    replace(program, PROOF=10**3)
    rows = np.random.default_rng(0).integers(100, size=(6, 50))
    rules = LinearConstraint(
        rows * (1 if solver == "HiGHS" else np.r_[10**7, np.ones(49)]), ub=rows.sum(axis=1) // 2
    )
    view, weights, asked = cpe.BinaryProgram(range(50), rules).for_goal(1), rows.sum(axis=0) * 1.0, []

    def watcher():
        asked.append(None)
        if len(asked) > 8:
            raise stopping.Stopped

    with pytest.raises(stopping.Stopped), stopping.watched(watcher):
        view.refute(weights, whole_face(50), weights.sum() // 2 - 30)
    assert (rules.A @ view.search(weights, whole_face(50)).chosen <= rules.ub).all()


def test_a_subclass_cannot_add_amounts_by_accident():
    with pytest.raises(cpe.Error, match="another name"):
        cpe.TopK(list("abc"), 2).amounts = np.ones(3)


def test_plus_keeps_the_class_and_goes_with_limit_in_either_order():
    top, prices = cpe.TopK(list("abc"), 2), {"a": 1, "b": 2, "c": 5}
    assert type(top.plus(1)) is cpe.TopK
    assert top.amounts is None
    for sets in (
        top.plus(1).plus({"b": 2}).limit(prices, at_most=6),
        top.limit(prices, at_most=6).plus([1, 3, 1]),
        top.plus({"a": 1, "b": 1, "c": 1, "other": 9}).limit(prices, at_most=6).plus({"b": 2}),
    ):
        again = rebuild(sets.recipe())
        assert sets.amounts.tolist() == again.amounts.tolist() == [1, 3, 1]
        cpe.testing.check_set(again, ["ab", "ac"], faces=2)


@pytest.mark.parametrize(
    ("amounts", "cause"),
    [({"A": 1}, "'A', which is not an arm"), ([1, 2, 3], "each of the 2"), (np.nan, "finite")],
)
def test_bad_amounts(amounts, cause):
    with pytest.raises(cpe.Error, match=cause):
        Subset(["a", "b"]).plus(amounts)


def test_subset_has_every_subset():
    cpe.testing.check_set(Subset(range(6)), brute.subsets(range(6), lambda _: True))


def run(sets, means, **settings):
    mean_of = dict(zip(sets.arms, means, strict=True))
    settings = {"goal": "max", "delta": 0.01, "tolerance": 0.2, "batched": True, "seed": 0} | settings
    return cpe.explore(
        sets, lambda t: t.rng.normal(mean_of[t.arm], 1, t.n), noise=cpe.SubGaussian(1), **settings
    )


def test_opening_costs_change_the_certified_set_and_are_stored(tmp_path):
    """Each client is cheaper at another depot, but a second depot costs more than it saves."""
    sets = cpe.BinaryProgram.from_pulp(*depots(pulp.LpMinimize))
    result = run(sets, [1, 3, 3, 1], goal="min", storage=tmp_path / "depots.db")
    assert result.certified
    assert set(result.best) == {("a", 0), ("a", 1)}
    assert cpe.Study.open(tmp_path / "depots.db").result().best == result.best


def test_a_program_too_hard_to_prove_ends_with_a_bound_that_holds(little_work, replace):
    replace(program, solve_mip=lambda *_: Solved([], 1e3))
    rows = np.random.default_rng(0).uniform(1, 9, (4, 24))
    rule, means = LinearConstraint(rows, ub=40), rows.sum(axis=0)
    result = run(cpe.BinaryProgram(range(24), rule), means, tolerance=0.01)
    best = -milp(-means, constraints=rule, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 0}).fun
    assert not result.certified
    assert best - means[list(result.best)].sum() <= result.max_loss < best


def test_a_run_reports_the_calls_of_a_users_oracle_and_makes_few():
    inner, calls = cpe.Assignment(np.ndindex(6, 6)), []
    sets = cpe.OracleSet(inner.arms, lambda w: calls.append(None) or inner.maximize(w, whole_face(36)))
    calls.clear()
    result = run(sets, np.random.default_rng(0).uniform(0, 8, 36))
    assert result.certified
    assert result.oracle_calls == pytest.approx(len(calls), abs=10)  # the study makes a few before the run
    assert len(calls) < 30 * 36
