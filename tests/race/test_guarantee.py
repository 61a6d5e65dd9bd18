"""How often whole runs are wrong where that is likeliest: on exact ties, and just beyond the tolerance."""

from itertools import accumulate, combinations
from math import comb

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.algorithms.race import paired
from cpe_opt.algorithms.race.referee import VARIANCE_SHARE
from cpe_solvers.arrays import on_face, whole_face
from tests.race.driver import rounds, start

DELTA, RUNS, LENGTH = 0.01, 30, 600
ALLOWED = 1.0  # wrong runs, where at most DELTA × RUNS are to be expected
TWO, FOUR, CROWD = (cpe.TopK(range(count), 1) for count in (2, 4, 20))
GRID = cpe.Assignment(list(np.ndindex(3, 3)))
PATHS = cpe.Path(list(combinations(range(4), 2)), 0, 3)  # of one, two and three arms
SUBSETS = cpe.Subset(range(3))


# Each source gives a row of values for each arm, with a mean of 0.
def gaussian(rng, arms):
    return rng.normal(size=(arms, LENGTH))


def coins(rng, arms):
    return (rng.random((arms, LENGTH)) < 0.2) - 0.2


def pools(rng, arms):
    return rng.permuted(np.tile(np.arange(LENGTH) % 5 == 0, (arms, 1)), axis=1) - 0.2


def opposed(rng, arms):
    return np.resize([1, -1], (arms, 1)) * rng.normal(size=LENGTH)


def correlated(rng, arms):
    return np.linspace(0.1, 1, arms)[:, None] * coins(rng, 1)


def mostly_equal(rng, arms):
    return np.where(rng.random(LENGTH) < 0.02, coins(rng, arms), coins(rng, 1))


def rarely_behind(rng, arms):
    """The first arm is a little ahead on 98% of replicates, and far behind on the rest."""
    return np.outer(np.arange(arms) > 0, (rng.random(LENGTH) < 0.02) - 0.02) * 0.8


RANGE, PAIRED = cpe.Bounded(-0.2, 0.8), {"paired": True}
CASES = {
    "sub-Gaussian, two arms": (TWO, cpe.SubGaussian(1), gaussian, {}),
    "sub-Gaussian, a grid": (GRID, cpe.SubGaussian(1), gaussian, {}),
    "sub-Gaussian, a crowd": (CROWD, cpe.SubGaussian(1), gaussian, {}),
    "normal": (FOUR, cpe.Normal(), gaussian, {}),
    "bounded, paths": (PATHS, RANGE, coins, {}),
    "pools, subsets": (SUBSETS, RANGE, pools, {}),
    "paired sub-Gaussian, opposed": (TWO, cpe.SubGaussian(1), opposed, PAIRED),
    "paired normal, opposed": (TWO, cpe.Normal(), opposed, PAIRED),
    "paired, correlated paths": (PATHS, RANGE, correlated, PAIRED),
    "paired, mostly equal": (TWO, RANGE, mostly_equal, PAIRED),
    "paired, rarely behind": (TWO, RANGE, rarely_behind, PAIRED),
    "paired pools, subsets": (SUBSETS, RANGE, pools, PAIRED),
    "paired pools": (FOUR, RANGE, pools, PAIRED),
}


def run(case, seed, delta, lead=0.0, tolerance=0.0):
    """The findings of a run in which the last arm is ahead by `lead`, until half a pool is used."""
    sets, noise, source, settings = CASES[case]
    count = len(sets.arms)
    means = lead * (np.arange(count) == count - 1)
    table = source(np.random.default_rng(seed), count) + means[:, None]
    if isinstance(noise, cpe.Bounded):
        noise = cpe.Bounded(noise.low + means, noise.high + means)
    limits = {"pool_sizes" if source is pools else "supply": np.full(count, LENGTH)}
    race = start(sets, noise, delta, tolerance=tolerance, min_round=20 * count, **limits, **settings)
    return (finding for *_, finding in rounds(race, lambda *cells: table[cells], count * LENGTH // 2))


def lost_on_ties(case, delta):
    """For each run, the share of the sets that leave the face. Each is best, so each may do so by delta."""
    sets = CASES[case][0]
    listed = sets.list_sets(whole_face(len(sets.arms)), 100)
    for seed in range(RUNS):
        *_, last = run(case, seed, delta)
        yield 1 - on_face(listed, last.fixed).mean()


@pytest.mark.parametrize("case", CASES)
def test_a_best_set_is_rarely_lost(case):
    assert sum(lost_on_ties(case, DELTA)) <= ALLOWED


def wrong_within_the_tolerance(case, delta):
    """For each run, whether it certifies a set without the last arm, which loses just too much."""
    tolerance = 0.05 if isinstance(CASES[case][1], cpe.Bounded) else 0.15
    for seed in range(RUNS):
        *_, last = run(case, seed, delta, 1.001 * tolerance, tolerance)
        yield last.max_loss <= tolerance and not last.best[-1]


TOLERANT = ["sub-Gaussian, two arms", "sub-Gaussian, a grid", "paired sub-Gaussian, opposed", "paired pools"]


@pytest.mark.parametrize("case", TOLERANT)
def test_rivals_just_beyond_the_tolerance_are_rarely_certified(case):
    assert sum(wrong_within_the_tolerance(case, DELTA)) <= ALLOWED


@pytest.mark.parametrize("errors", [lost_on_ties, wrong_within_the_tolerance])
@pytest.mark.parametrize("case", ["sub-Gaussian, two arms", "paired sub-Gaussian, opposed"])
def test_those_checks_fail_with_a_large_delta(errors, case):
    assert any(count > ALLOWED for count in accumulate(errors(case, 0.9)))


def shares_of(plan):
    return [plan.notes[key][0] for key in ("arm_terms", "neighbours", "opened") if key in plan.notes]


@pytest.mark.parametrize("noise", [cpe.SubGaussian(1), cpe.Normal()])
def test_the_bets_never_use_up_delta_however_often_the_leader_changes(noise):
    race, shares = start(cpe.TopK(range(3), 1), noise, DELTA, min_round=100), []
    while (seen := race.tally.counts).sum() < 300_000:
        plan, values = race.plan(), []
        for arm, count in zip(plan.arms, plan.counts, strict=True):
            # The arms take turns to be three standard errors ahead, which tempts but settles nothing.
            total = 3 * np.sqrt(seen[arm] + count) * (arm == race.round // 4 % 3)
            spread = np.resize([1.0, -1.0], count)
            values.append(spread - spread.mean() + (total - seen[arm] * race.tally.means[arm]) / count)
        race.absorb(plan, np.concatenate(values))
        race.adopt(race.judge())
        shares += shares_of(plan)
    assert len(shares) > 4
    assert sum(shares) <= DELTA * (1 - VARIANCE_SHARE * isinstance(noise, cpe.Normal))


@pytest.mark.parametrize("seed", range(4))
def test_the_bets_do_not_use_up_delta_if_the_leader_is_clear_before_the_first_one(seed):
    chances, rng = np.r_[0.95, np.full(15, 0.02)], np.random.default_rng(seed)
    race = start(cpe.TopK(range(16), 1), cpe.Bounded(0, 1), DELTA, tolerance=0.02)
    plans = [
        plan for plan, *_ in rounds(race, lambda arms, _: 1.0 * (rng.random(len(arms)) < chances[arms]), 5000)
    ]
    assert "arm_terms" not in plans[0].notes
    assert not any("arm_terms" in plan.notes and "opened" in plan.notes for plan in plans)
    assert 0 < sum(share for plan in plans for share in shares_of(plan)) <= DELTA


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize(("count", "places"), [(5, 1), (5, 2), (16, 7)])
def test_a_paired_run_hands_out_no_more_than_delta(count, places, logged, monkeypatch):
    """A best set has a wealth in the lanes, and a duel with each other set or each of its swaps."""
    swaps, spent = places * (count - places), []

    def count_share(kind, share):
        def spy(*given):
            spent.append(share(*given))
            return kind(*given)

        monkeypatch.setattr(paired, kind.__name__, spy)

    def fixed_share(streams, delta, log):
        return (delta + (log[1] if log else 0)) * (comb(count, places) - 1 if count < 16 else swaps)

    count_share(paired.FixedDuels, fixed_share)
    count_share(paired.SwapWealth, lambda streams, groups, places, delta, rule: delta * swaps)
    count_share(paired.ListedWealth, lambda listed, streams, lanes, delta, rule: delta)
    lengths = np.full(count, 30) if logged else None
    race = start(cpe.TopK(range(count), places), cpe.SubGaussian(1), DELTA, paired=True, logged=lengths)
    list(rounds(race, lambda arms, _: 1.0 * arms, 10_000))
    assert sum(spent) == pytest.approx(DELTA)
