"""The paired evidence for large families: exact expectations, ties, and whole runs in a bare loop."""

import itertools

import networkx as nx
import numpy as np
import pulp
import pytest

import cpe_opt as cpe
from cpe_opt.algorithms.race.pruning import Pruning
from cpe_opt.evidence import gram
from cpe_opt.evidence.replicates import projection
from cpe_opt.noise import Range
from cpe_solvers.arrays import OPEN, whole_face
from cpe_solvers.oracle import Oracle
from cpe_solvers.version_space import arm_gains, best_rival

DELTA = 0.1
FAMILIES = {
    "assignment": lambda: cpe.Assignment(list(np.ndindex(3, 3))),
    "tree": lambda: cpe.SpanningTree(list(nx.complete_graph(4).edges)),
    "paths of unequal length": lambda: cpe.Path(list(itertools.combinations(range(5), 2)), 0, 4),
}


def every_set(sets):
    return sets.list_sets(whole_face(len(sets.arms)), 1000)


def ends(low, high, arms):
    return Range(np.full(len(arms), float(low)), np.full(len(arms), float(high)))


def gain(constraint, sets, leader):
    return (sets.astype(float) - leader) @ constraint.weights + constraint.slack


@pytest.mark.parametrize("name", FAMILIES)
def test_the_projection_keeps_every_difference_of_sets_and_nothing_else(name):
    sets = FAMILIES[name]()
    listed = every_set(sets)
    listed = listed[~listed[:, 1]]
    arms = np.delete(np.arange(len(sets.arms)), 1)
    differences = listed[:, arms].astype(float) - listed[0, arms]
    values = np.random.default_rng(0).normal(size=(5, len(arms)))
    expected = values @ np.linalg.pinv(differences) @ differences
    assert projection(sets, arms)(values) == pytest.approx(expected, abs=1e-9)


def expected_e_values(sets, kind, seed):
    """The largest exact expectation of what the bounds imply for an e-value, over three replicates."""
    rng, listed, fixed = np.random.default_rng(seed), every_set(sets), whole_face(len(sets.arms))
    arms = np.arange(len(fixed))
    table = 100 + np.where(rng.random((4, 1)) < 0.5, rng.integers(0, 2, (4, len(arms))), rng.random((4, 1)))
    means, bounds = table.mean(axis=0), ends(100, 101, arms)
    if kind == "empirical":
        table = table + 50 * rng.normal(size=(4, 1)) * (sets.common_size() is not None)
        reach = np.abs(projection(sets, arms)(table)).max()
        bounds = ends(-reach, reach, arms)
    if kind == "missing":
        table[(table < 100.5) & (rng.random(table.shape) < 0.1)] = np.nan
    widths, favourite = rng.uniform(0.5, 2, (2, len(arms))), listed[seed % len(listed)]
    rivals = listed[(listed != favourite).any(axis=1)]
    distances = (rivals != favourite) @ np.where(favourite, *widths)
    stake = (0.05, 0.5, 2)[seed % 3] / (bounds.high[0] - bounds.low[0])
    orders = itertools.permutations(range(4), 3) if kind == "pool" else np.ndindex(4, 4, 4)
    found = []
    for order in orders:
        centring = gram.Centring(sets, 4 if kind == "pool" else None, kind == "empirical")
        on_favourite = gram.FavouriteBet(sets, fixed, widths, DELTA, favourite, with_gram=True)
        on_all = gram.OpenBet(sets, fixed, widths, DELTA)
        for rows in (order[:1], order[1:]):
            batch = centring.add(arms, table[list(rows)], bounds)
            on_favourite.add(batch, stake)
            on_all.add(batch, stake)
        assert not on_all.void
        bound = np.min([gain(on_favourite.constraint(favourite, d), rivals, favourite) for d in (1, 4, 9)], 0)
        excess = on_favourite.stake * ((rivals.astype(float) - favourite) @ means - bound)
        against_favourite = np.exp(excess / distances) / DELTA
        # An open bet's bound fails by at most slack × (delta × its e-value − 1), against any opponent.
        constraints = [(leader, on_all.constraint(leader, 0.1)) for leader in listed]
        excess = np.max(
            [((listed * 1.0 - u) @ means - gain(c, listed, u)) / c.slack for u, c in constraints], 0
        )
        found.append([*against_favourite, *(excess + 1) / DELTA])
    return np.mean(found, axis=0).max()


@pytest.mark.parametrize("kind", ["bounded", "pool", "missing", "empirical"])
@pytest.mark.parametrize("name", FAMILIES)
def test_e_values_have_an_expectation_of_at_most_one(name, kind):
    largest = max(expected_e_values(FAMILIES[name](), kind, seed) for seed in range(3))
    assert 0.9 < largest <= 1 + 1e-9


def test_that_check_fails_without_the_gram_matrix_s_level(monkeypatch):
    monkeypatch.setattr(gram, "_spikes", lambda matrix, *_: (np.zeros(len(matrix)), 0.0))
    assert expected_e_values(FAMILIES["tree"](), "bounded", 1) > 1.001


def test_gram_matrices_in_blocks_bound_as_one_does(monkeypatch):
    monkeypatch.setattr(gram, "GRAM_BLOCK", 5)
    assert expected_e_values(FAMILIES["assignment"](), "bounded", 1) <= 1 + 1e-9


def run(sets, draw, bounds, delta, empirical=False, pool_size=None):
    """Yields the state after each round, and settles what the constraints allow."""
    oracle, fixed = Oracle(sets), whole_face(len(sets.arms))
    pruning, totals, count = Pruning(oracle, delta, pool_size, empirical), np.zeros(len(fixed)), 0
    leader = sets.search(totals, fixed).chosen
    while (arms := np.flatnonzero(fixed == OPEN)).size and count != pool_size:
        size = min(max(count // 3, 8), (pool_size or np.inf) - count)
        notes = pruning.plan(leader, fixed, bounds(arms), size)
        values = draw(count, size)[:, arms]
        pruning.absorb(notes, leader, fixed, bounds(arms), values)
        totals[arms] += values.sum(axis=0)
        count += size
        leader = sets.search(totals / count, fixed).chosen
        yield pruning, leader, fixed, count
        for constraint, _ in pruning.bounds(leader, fixed):
            beaten = (fixed == OPEN) & (arm_gains(oracle, constraint, leader, fixed) < 0)
            fixed = np.where(beaten, leader, fixed).astype(np.int8)


def false_claims(name, dependence, runs, shift=0.0):
    """In how many runs a constraint ever fails for one set. Without `shift`, all sets are tied."""
    sets = FAMILIES[name]()
    best, width, wrong = every_set(sets)[-1], len(sets.arms), 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        sides = np.where(best, -1, 1) if dependence == "opposed" else np.ones(width)

        def draw(_, size, rng=rng, sides=sides):
            values = rng.choice([-1.0, 1.0], (size, 1)) * sides
            if dependence == "rarely apart":
                values = np.where(rng.random((size, 1)) < 0.02, rng.choice([-1, 1], (size, width)), values)
            return np.where(best & (rng.random((size, 1)) < shift), -1, values)

        def bounds(arms, seed=seed):
            return np.ones(len(arms)) if seed % 2 else ends(-1, 1, arms)

        for pruning, leader, fixed, count in run(sets, draw, bounds, 0.5):
            if any(gain(constraint, best, leader) < 0 for constraint, _ in pruning.bounds(leader, fixed)):
                wrong += 1
                break
            if count > 150:
                break
    return wrong


@pytest.mark.parametrize("dependence", ["equal", "opposed", "rarely apart"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_tied_set_is_seldom_excluded(name, dependence):
    assert false_claims(name, dependence, runs=16) <= 8


@pytest.mark.parametrize("name", FAMILIES)
def test_that_check_fails_for_a_set_that_is_not_tied(name):
    assert false_claims(name, "opposed", runs=4, shift=0.7) == 4


def test_rows_and_columns_of_an_assignment_cost_no_samples():
    sets, rng = cpe.Assignment(list(np.ndindex(8, 8))), np.random.default_rng(0)

    def draw(_, size):
        shared = 1e6 + 100 * (rng.normal(size=(size, 8, 1)) + rng.normal(size=(size, 1, 8)))
        return (shared + 0.2 * np.eye(8) + rng.uniform(-0.3, 0.3, (size, 8, 8))).reshape(size, -1)

    *_, (_, leader, _, count) = run(sets, draw, lambda arms: ends(-0.8, 0.8, arms), 0.05, empirical=True)
    assert (leader == np.eye(8).ravel()).all()
    assert count < 300


def test_the_gram_matrix_bounds_the_loss_among_many_near_ties():
    sets, rng = cpe.Assignment(list(np.ndindex(8, 8))), np.random.default_rng(0)
    means = rng.uniform(0, 0.01, 64)
    rounds = run(
        sets, lambda _, size: means + rng.uniform(-1, 1, (size, 64)), lambda a: ends(-1, 1.01, a), 0.05
    )
    pruning, _, fixed, count = next(state for state in rounds if state[-1] > 4000)
    favourite = pruning.favourite(fixed)
    constraint, scale = pruning.bounds(favourite, fixed)[0]
    loss = means @ sets.maximize(means, fixed) - means @ favourite
    # Intervals for the 16 arms of a rival, even at delta each, would give this much.
    by_intervals = 16 * np.sqrt(2 * np.log(20) / 3 / count)
    assert scale == 1
    assert loss <= best_rival(Oracle(sets), constraint, favourite, fixed).bound < by_intervals


def test_a_value_outside_the_range_voids_the_bets():
    sets = FAMILIES["tree"]()
    rounds = run(
        sets, lambda _, size: np.tile(np.arange(6.0), (size, 1)), lambda a: ends(-0.1, 0.1, a), 0.05, True
    )
    pruning, leader, fixed, _ = next(rounds)
    assert pruning.bounds(leader, fixed) == []


def with_opening_costs():
    """Six arms in two groups. Using any arm of a group has a known cost."""
    problem = pulp.LpProblem("groups", pulp.LpMaximize)
    arms = [problem.add_variable(f"arm{i}", cat="Binary") for i in range(6)]
    groups = [problem.add_variable(f"group{i}", cat="Binary") for i in range(2)]
    problem += -1.2 * groups[0] - 1.6 * groups[1]
    for index, arm in enumerate(arms):
        problem += arm <= groups[index // 3]
    return cpe.BinaryProgram.from_pulp(problem, dict(enumerate(arms))).for_goal(1)


@pytest.mark.parametrize("make", [*FAMILIES.values(), with_opening_costs])
def test_every_constraint_bounds_every_set_s_loss_until_a_pool_is_used_up(make):
    sets, rng = make(), np.random.default_rng(0)
    listed, width = every_set(sets), len(sets.arms)
    table = 0.6 * rng.random((400, 1)) + 0.4 * (rng.random((400, width)) < rng.random(width))
    known = np.array([sets.known(chosen) for chosen in listed])
    totals = listed @ table.mean(axis=0) + known
    best, scales = totals.argmax(), set()
    for pruning, _, fixed, _ in run(
        sets, lambda first, size: table[first : first + size], lambda a: ends(0, 1, a), 0.05, pool_size=400
    ):
        on_face = np.flatnonzero(((listed == fixed) | (fixed == OPEN)).all(axis=1))
        assert best in on_face
        for index in on_face[:8]:
            for constraint, scale in pruning.bounds(listed[index], fixed):
                scales.add(scale)
                ahead = gain(constraint, listed[best], listed[index]) + known[best] - known[index]
                assert ahead >= scale * (totals[best] - totals[index])
    assert scales >= ({0, 1} if sets.has_known else {1})
    assert len(on_face) < len(listed)
