"""Each algorithm against its published form."""

from itertools import islice
from math import ceil, log, pi, sqrt

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt import theory
from cpe_opt.algorithms.disagreement import Disagreement
from tests.algorithms.loop import WITH_DELTA, finish, gaussian, rounds, start
from tests.theory.families import SMALL, all_sets, grid, random_means


def exactly(means):
    return lambda arms: np.asarray(means, dtype=float)[arms]


def test_the_papers_cap_certifies_the_wrong_one_of_two_arms(monkeypatch):
    def wrong_after_one_round():
        pair, draw = cpe.TopK(["a", "b"], 1), gaussian([0.1, 0], 1, 0)
        findings = [next(rounds(start("disagreement", pair, delta=1e-6), draw))[2] for _ in range(600)]
        return np.mean([finding.max_loss == 0 and finding.best[1] for finding in findings])

    assert wrong_after_one_round() == 0
    radius = Disagreement._radius
    monkeypatch.setattr(Disagreement, "_radius", lambda self, t: min(1, radius(self, t)))
    # The first values differ by more than 2 the wrong way with probability Φ(−2.1/√2) = 6.9%.
    assert wrong_after_one_round() == pytest.approx(0.069, abs=0.03)


# For the best one of three arms at δ = 0.05, Φ = log(2)/2 and Ψ = 2. `test` counts the rounds.
RADII = {
    "uniform": lambda n, test: sqrt(2 / n * (log(2) + log(120 * test * (test + 1))) / 2),
    "disagreement": lambda n, test: sqrt(8 / n * (log(2) + log(60 * pi**2 * n**2)) / 2),
    "refined": lambda n, test: sqrt(16 / n * (log(20 * pi**2 * n**2) + log(2))) / 2,
    "clucb": lambda n, test: 1.7 * sqrt((log(log(2 * n)) + 0.72 * log(10.4 * 60)) / n),
}


@pytest.mark.parametrize("name", WITH_DELTA)
def test_radii_are_as_stated(name):
    """With all values equal, the loss bound is the radii of the two arms that are compared."""
    algorithm = start(name, cpe.TopK(range(3), 1), cpe.SubGaussian(3, (0, 1)), delta=0.05)
    for _ in islice(rounds(algorithm, exactly([0, 0, 0])), 90):
        counts = algorithm.tally.counts
        if (counts == counts[0]).all():
            assert algorithm.finding.max_loss == pytest.approx(6 * RADII[name](counts[0], algorithm.round))
        elif name != "clucb":
            pytest.fail("tied arms were drawn unequally")


@pytest.mark.parametrize("name", WITH_DELTA)
def test_a_tie_with_one_noisy_arm_is_not_broken(name):
    def broken(stated):
        noise = cpe.SubGaussian(stated, (-1, 1))
        runs = (start(name, cpe.TopK(["a", "b"], 1), noise, delta=0.01, min_round=20) for _ in range(20))
        draw = gaussian([0, 0], [0.01, 1], 0)
        return sum(any(found.max_loss == 0 for *_, found in islice(rounds(run, draw), 15)) for run in runs)

    assert broken([0.01, 1]) == 0
    assert broken([0.01, 0.01]) > 10


@pytest.mark.parametrize("solver", ["auto", "cpsat", "cbc", "lp", "lp-cbc", "ftpl", "screen", "enumerate"])
def test_disagreement_runs_on_every_solver(solver):
    means = np.array([1, 0.5, -1, 0.5, 1, -1, -1, -1, 1])
    algorithm = start("disagreement", grid(3, 3), solver=solver, delta=0.05, min_round=900)
    assert finish(algorithm, gaussian(means, 1, 0)).best.tolist() == (means == 1).tolist()
    assert algorithm.tally.counts[8] < algorithm.tally.counts[0] / 2


@pytest.mark.parametrize(
    ("name", "bound"), [("disagreement", theory.disagreement_samples), ("refined", theory.refined_samples)]
)
def test_samples_lie_between_the_bounds(name, bound):
    sets, means = grid(3, 3), np.eye(3).ravel() - 0.5
    algorithm, instance = start(name, sets, delta=0.05), theory.Instance(sets, means)
    finish(algorithm, gaussian(means, 1, 0))
    assert theory.least_samples(instance, 0.05) < algorithm.tally.counts.sum() < bound(instance, 0.05)


def test_disagreement_makes_up_the_ends_of_the_range():
    algorithm = start(
        "disagreement", cpe.TopK(range(4), 2), cpe.SubGaussian(1, (-7, 9)), delta=0.05, queries=[]
    )
    means = np.array([3, 0.2, -0.2, -3])
    finish(algorithm, exactly(means))
    counts = algorithm.tally.counts
    real = counts / counts.max()
    assert real[0] < 0.1
    assert algorithm.task.queries[-1].region.centre == pytest.approx(
        real * means + (1 - real) * [9, 9, -7, -7]
    )


def successive_decisions(listed, draw, budget, normalised):
    """Algorithm 3, or else CSAR, written out on a listed family."""
    arm_count = listed.shape[1]
    harmonic = sum(1 / i for i in range(1, arm_count + 1))
    decided, sums, drawn = {}, np.zeros(arm_count), 0
    for phase in range(arm_count):
        due = ceil((budget - arm_count) / (harmonic * (arm_count - phase))) - drawn
        undecided = [arm for arm in range(arm_count) if arm not in decided]
        sums[undecided] += draw(np.repeat(undecided, due)).reshape(len(undecided), due).sum(axis=1)
        sums[list(decided)] += [due * (2 * side - 1) for side in decided.values()]
        drawn += due
        totals = listed @ sums
        leader = listed[totals.argmax()]
        differs = listed != leader
        gaps = (totals.max() - totals) / (np.maximum(differs.sum(axis=1), 1) if normalised else 1)
        by_arm = {arm: gaps[differs[:, arm]].min(initial=np.inf) for arm in undecided}
        arm = yield {arm for arm in undecided if by_arm[arm] >= max(by_arm.values()) - 1e-9}, leader
        decided[arm] = int(leader[arm])
        if not normalised:
            listed = listed[listed[:, arm] == leader[arm]]
    yield None, None


@pytest.mark.parametrize("family", ["assignment", "biclique", "path", "listed"])
@pytest.mark.parametrize("name", ["accept-reject", "csar"])
def test_each_phase_decides_an_arm_with_the_largest_gap(name, family):
    sets, budget = SMALL[family](), 3000
    means = random_means(sets, 3)
    algorithm = start(name, sets, budget=budget)
    reference = successive_decisions(all_sets(sets), gaussian(means, 5, 0), budget, name == "accept-reject")
    before, (clearest, leader) = algorithm.decided, next(reference)
    for _ in rounds(algorithm, gaussian(means, 5, 0)):
        (arm,) = np.flatnonzero(algorithm.decided != before)
        assert arm in clearest
        assert algorithm.decided[arm] == leader[arm]
        before, (clearest, leader) = algorithm.decided, reference.send(arm)
    assert clearest is None


def test_accept_reject_falls_back_on_the_leader_if_the_accepted_arms_are_no_set():
    sets, infeasible = grid(3, 3), 0
    listed = all_sets(sets)
    for seed in range(40):
        algorithm = start("accept-reject", sets, budget=30)
        best = finish(algorithm, gaussian(np.zeros(9), 5, seed)).best
        assert (listed == best).all(axis=1).any()
        if (listed == algorithm.decided).all(axis=1).any():
            assert (best == algorithm.decided).all()
        else:
            infeasible += 1
    assert infeasible > 0


def test_clucb_draws_the_widest_arm_on_which_the_rival_differs():
    sets, sigma = grid(3, 3), np.linspace(0.5, 1, 9)
    listed, algorithm = all_sets(sets), start("clucb", sets, cpe.SubGaussian(sigma), delta=0.05)
    for _ in islice(rounds(algorithm, gaussian(random_means(sets, 0), sigma, 0)), 200):
        counts, means = algorithm.tally.counts, algorithm.tally.means
        radii = 1.7 * sigma * np.sqrt((np.log(np.log(2 * counts)) + 0.72 * log(10.4 * 9 / 0.05)) / counts)
        leader = listed[(listed @ means).argmax()]
        rival = listed[(listed @ np.where(leader, means - radii, means + radii)).argmax()]
        plan = algorithm.plan()
        assert (plan.arms.tolist(), plan.counts.tolist()) == ([(radii * (rival != leader)).argmax()], [1])
