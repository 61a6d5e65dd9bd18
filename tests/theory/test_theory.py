from collections import Counter
from math import comb, factorial, log, pi

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import cpe_opt as cpe
from cpe_opt import theory
from cpe_opt.theory.bounds import _violator
from cpe_opt.theory.gaps import widest_gap
from tests.theory.families import SMALL, all_sets, blocks, grid, random_means

each_family = pytest.mark.parametrize("sets", [make() for make in SMALL.values()], ids=SMALL)


def rivals(sets, means):
    """Where each other set differs from the best, and by how much it trails."""
    listed = all_sets(sets)
    totals = listed @ means
    others = np.arange(len(listed)) != totals.argmax()
    return listed[others] != listed[totals.argmax()], totals.max() - totals[others]


def least_by_arm(differs, values):
    return [values[column].min(initial=np.inf) for column in differs.T]


def equal_gaps(sets, gap=0.25):
    best = sets.maximize(random_means(sets, 0), np.full(len(sets.arms), -1, np.int8))
    return theory.Instance(sets, gap * (2 * best - 1))


@each_family
def test_geometry_is_exact_when_listed_and_safe_when_not(sets):
    listed = all_sets(sets)
    spheres = [Counter(int((u != v).sum()) for u in listed if (u != v).any()) for v in listed]
    exact, bound = theory.geometry(sets), theory.geometry(sets, most_listed=1)
    assert exact.phi == pytest.approx(max(log(size) / d for sphere in spheres for d, size in sphere.items()))
    assert exact.psi == min(min(sphere) for sphere in spheres)
    assert (exact.exact, bound.exact) == (True, False)
    assert bound.phi >= exact.phi - 1e-12
    assert bound.psi <= exact.psi
    assert bound.log_set_count >= exact.log_set_count - 1e-12
    assert exact.log_set_count == pytest.approx(log(len(listed)))


@pytest.mark.parametrize(
    ("sets", "phi", "psi", "width", "count"),
    [
        (cpe.TopK(range(200), 30), log(30 * 170) / 2, 2, 2, comb(200, 30)),
        (blocks(600, 5), log(599) / 10, 10, 10, 600),
        # The densest sphere moves 4 rows, which have 9 derangements.
        (grid(12, 12), log(comb(12, 4) * 9) / 8, 4, 24, factorial(12)),
    ],
)
def test_closed_forms_of_large_families(sets, phi, psi, width, count):
    shape = theory.geometry(sets)
    assert (shape.phi, shape.psi, shape.log_set_count) == pytest.approx((phi, psi, log(count)))
    assert theory.width(sets) == width


def test_the_regret_radius_covers_all_sets_and_is_not_far_too_wide():
    sets, draws = grid(3, 3), 10
    listed = all_sets(sets).astype(float)
    differences = listed[1:] - listed[0]
    errors = np.random.default_rng(0).normal(0, draws**-0.5, (5000, 9))
    worst = (abs(errors @ differences.T) / abs(differences).sum(axis=1)).max(axis=1)
    radius = theory.geometry(sets).regret_radius(draws, 0.05)
    assert (worst > radius).mean() < 0.05 < (worst > 0.6 * radius).mean()


@each_family
@pytest.mark.parametrize("seed", range(4))
def test_gaps_match_enumeration(sets, seed):
    means = random_means(sets, seed)
    instance = theory.Instance(sets, -3 * means, goal="min", sigma=3)
    differs, trails = rivals(sets, means)
    assert instance.plain_gaps == pytest.approx(least_by_arm(differs, trails))
    assert instance.gaps == pytest.approx(least_by_arm(differs, trails / differs.sum(axis=1)))

    listed = all_sets(sets)
    steepest = [
        (((listed @ means) - v @ means) / np.maximum((listed != v).sum(axis=1), 1)).max()
        for v in differs ^ instance.best
    ]
    assert instance.gabillon_gaps == pytest.approx(least_by_arm(differs, np.array(steepest)))

    among = np.random.default_rng(seed).permutation(len(means)) < 4
    widest = widest_gap(instance.oracle, means, instance.best, among)
    assert among[widest]
    assert instance.gaps[widest] == pytest.approx(instance.gaps[among].max())


@each_family
@pytest.mark.parametrize("seed", range(4))
def test_constraint_generation_solves_the_programme_of_all_sets(sets, seed):
    means = random_means(sets, seed)
    differs, trails = rivals(sets, means)
    found = theory.best_allocation(theory.Instance(sets, means))
    matters = differs.any(axis=0)
    assert found.exact
    assert (found.draws > 0).tolist() == matters.tolist()
    rows = differs[:, matters] / found.draws[matters] / trails[:, None] ** 2
    assert rows.sum(axis=1).max() <= 1.001

    # The same programme for SLSQP, with each variance in units of the one found.
    shares = found.draws[matters] / found.low
    reference = minimize(
        lambda x: shares @ (1 / x),
        np.full(len(shares), 0.5),
        jac=lambda x: -shares / x**2,
        bounds=[(1e-3, None)] * len(shares),
        constraints=LinearConstraint(rows, ub=1),
        options={"ftol": 1e-10, "maxiter": 500},
    )
    assert 1 - 1e-6 <= reference.fun <= 1.001


def test_no_constraint_is_missed_on_families_without_structure():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        rows = np.unique(rng.random((150, 12)) < 0.5, axis=0)
        sets = cpe.Explicit([np.flatnonzero(row).tolist() for row in rows if row.any()])
        means = rng.choice([-1, 1], 12) * rng.uniform(0.5, 1, 12)
        differs, trails = rivals(sets, means)
        instance = theory.Instance(sets, means)
        found = theory.best_allocation(instance)
        assert found.exact
        assert (differs @ (1 / found.draws) / trails**2).max() == pytest.approx(1, abs=1e-3)


def test_the_search_branches_past_a_set_that_hides_a_broken_constraint():
    """Only arm 2 has a variance above its squared gap, but the oracle prefers arm 3."""
    instance = theory.Instance(cpe.TopK(range(4), 1), [0, -1, -2, -4])
    face, start = np.array([0, -1, -1, -1], np.int8), np.arange(4) == 1
    assert _violator(instance, np.array([0, 0.9, 4.1, 15]), face, start, np.inf).argmax() == 2
    assert _violator(instance, np.array([0, 0.9, 3.9, 15]), face, start, np.inf) is None


def test_the_lower_bound_in_closed_form():
    pair = theory.Instance(cpe.TopK(["a", "b"], 1), {"a": 0.5, "b": 0}, sigma=2)
    divergence = 0.05 * log(0.05 / 0.95) + 0.95 * log(0.95 / 0.05)
    assert theory.least_samples(pair, 0.05) == pytest.approx(8 * divergence / 0.25**2, rel=1e-3)
    # Every 2-cycle of the 20! matchings binds: a on the diagonal and b off it have 2/a + 2/b = (4Δ)².
    matching = theory.best_allocation(equal_gaps(grid(20, 20)))
    assert matching.exact
    assert matching.low == pytest.approx(2 * (20**0.5 + 380**0.5) ** 2, rel=1e-3)


def test_bounded_work_still_gives_a_lower_bound():
    sets = grid(7, 7)
    instance = theory.Instance(sets, random_means(sets, 1))
    hurried, full = theory.best_allocation(instance, work=0), theory.best_allocation(instance)
    assert (hurried.exact, full.exact) == (False, True)
    assert 0 < hurried.low <= full.low * 1.001


def test_every_bound_on_disjoint_blocks():
    """Four blocks of 3 with Δ = 1/4: each rival is at distance 6 and trails by 3/2."""
    instance, delta = equal_gaps(blocks(4, 3)), 0.1
    phi, hardness = log(3) / 6, 6 / 1.5**2
    low = 3 * (1 + 3**0.5) ** 2 * 3 / 1.5**2
    harmonic = sum(1 / i for i in range(1, 13))
    found_and_expected = [
        (theory.uniform_samples(instance, delta), 24 * (phi + log(240) / 6) * 16),
        (
            theory.disagreement_samples(instance, delta),
            12 * 2304 * (phi + (2 * log(2304 / 6) + 2 * log(120 * pi**2)) / 6),
        ),
        (
            theory.refined_samples(instance, delta),
            64 * 12 * hardness * (2 * log(64 * hardness) + log(120 * pi**2) + log(3)),
        ),
        (theory.accept_reject_error(instance, 20_012), 864 * np.exp(-6 * 20_000 / (18 * harmonic * 192))),
        (theory.accept_reject_error(instance, 13), 1),
        (theory.chen_2014(instance), 36 * 12 / 1.5**2),
        (theory.gabillon_2016(instance), 12 * 16),
        (theory.chen_2017(instance, delta), low * log(40)),
    ]
    for found, expected in found_and_expected:
        assert found == pytest.approx(expected, rel=1e-3)


def test_one_feasible_set_needs_no_samples():
    instance = theory.Instance(cpe.TopK(["a", "b"], 2), [1, 1])
    assert theory.least_samples(instance, 0.05) == theory.uniform_samples(instance, 0.05) == 0
    assert theory.accept_reject_error(instance, 10) == theory.gabillon_2016(instance) == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: theory.Instance(cpe.TopK(range(3), 1), [1, 1, 0]), "not unique"),
        (lambda: theory.Instance(cpe.TopK(range(3), 1), [1, 0]), "means"),
        (lambda: theory.Instance(cpe.TopK(["a", "b"], 1), [1, 0], sigma=0), "sigma"),
        (lambda: theory.Instance(cpe.TopK(["a", "b"], 1), [1, 0], goal="best"), "goal"),
        (lambda: theory.Instance(cpe.TopK(range(10_001), 1), range(10_001)), "at most 10,000"),
        (lambda: theory.least_samples(equal_gaps(grid(2, 2)), 0), "delta"),
        (lambda: theory.refined_samples(equal_gaps(cpe.TopK(range(30), 15)), 0.1), "lists every set"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(cpe.Error, match=cause):
        call()


def test_amounts_count_in_the_gaps_and_other_known_terms_are_refused():
    instance = cpe.theory.Instance(cpe.Subset(["a", "b"]).plus(-0.8), [0.9, 0.5])
    assert instance.plain_gaps == pytest.approx([0.1, 0.3])
    assert instance.best.tolist() == [True, False]
    priced = cpe.BinaryProgram(
        ["a"], [({"a": 1, "y": -1}, 0, 0)], {"y": (0, 1, True)}, known={"y": 1}, goal="max"
    )
    with pytest.raises(cpe.Error, match="known terms"):
        cpe.theory.Instance(priced, [1])
