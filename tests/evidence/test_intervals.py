"""The confidence sequences of single arms. Each arm is a run here, with its own chance to miss."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import cpe_opt as cpe
from cpe_opt.evidence.intervals import intervals
from cpe_opt.evidence.tally import Tally

RUNS, CHANCE, UNIT = 1000, 0.2, cpe.Bounded(0, 1)
DRAWS = {
    "fair coin": (UNIT, 0.5, lambda rng, shape: 1.0 * (rng.random(shape) < 0.5)),
    "rare success": (UNIT, 0.03, lambda rng, shape: 1.0 * (rng.random(shape) < 0.03)),
    "rare drop": (cpe.Bounded(100, 110), 108.55, lambda rng, shape: 109.0 - 9 * (rng.random(shape) < 0.05)),
    "narrow": (UNIT, 0.5, lambda rng, shape: rng.beta(20, 20, shape)),
    "known sigma": (cpe.SubGaussian(3), 7, lambda rng, shape: rng.normal(7, 3, shape)),
    "unknown sigma": (cpe.Normal(), 7, lambda rng, shape: rng.normal(7, 3, shape)),
}


def tally_of(values):
    tally = Tally(len(values))
    tally.add(np.arange(len(values)), np.full(len(values), values.shape[1]), values.ravel())
    return tally


def share_missed(values, noise, mean, pooled=False, narrowed=1.0, chance=CHANCE):
    """Of the rows, those whose interval ever lacks the mean. `narrowed` scales it about the estimate."""
    runs, length = values.shape
    tally, model, missed = Tally(runs), noise.for_arms(range(runs)), np.zeros(runs, bool)
    for seen, column in enumerate(values.T, 1):
        tally.add(np.arange(runs), np.ones(runs, np.int64), column)
        sizes = np.full(runs, length) if pooled else None
        bounds = intervals(tally, model, chance * runs, sizes, seen - tally.counts)
        low, high = (tally.means + narrowed * (end - tally.means) for end in (bounds.low, bounds.high))
        missed |= (low > mean + 1e-12) | (high < mean - 1e-12)
    return missed.mean()


@pytest.mark.parametrize("kind", DRAWS)
def test_intervals_hold_at_all_times_and_much_narrower_ones_do_not(kind):
    noise, mean, draw = DRAWS[kind]
    values = draw(np.random.default_rng(0), (RUNS, 150))
    assert share_missed(values, noise, mean) < CHANCE < share_missed(values, noise, mean, narrowed=0.3)


@pytest.mark.parametrize("successes", [5, 75])
def test_they_hold_for_a_pool_and_close_with_it(successes):
    values = np.random.default_rng(0).permuted(np.tile(1.0 * (np.arange(150) < successes), (RUNS, 1)), axis=1)
    missed, if_narrow = (share_missed(values, UNIT, successes / 150, True, scale) for scale in (1, 0.4))
    assert missed < CHANCE < if_narrow
    whole = intervals(tally_of(values), UNIT.for_arms(range(RUNS)), 0.05, np.full(RUNS, 150))
    assert np.allclose([whole.low, whole.high], successes / 150)


def test_they_hold_over_every_order_of_a_small_pool():
    pool = [0, 0, 0.1, 0.9, 1, 1, 1]
    assert share_missed(np.array(list(permutations(pool))), UNIT, np.mean(pool), True, chance=0.9) <= 0.9


def test_they_hold_if_the_bad_values_are_missing():
    values = np.where(np.random.default_rng(0).random((RUNS, 100)) < 0.7, 1.0, np.nan)
    assert share_missed(values, UNIT, 0.7) < CHANCE


@pytest.mark.parametrize("kind", ["fair coin", "narrow", "known sigma", "unknown sigma"])
def test_they_are_little_wider_than_an_interval_for_one_fixed_number_of_values(kind):
    noise, _, draw = DRAWS[kind]
    values = draw(np.random.default_rng(0), (56, 2000))
    bounds = intervals(tally_of(values), noise.for_arms(range(56)), 0.05)
    fixed = 2 * stats.norm.isf(0.05 / 56 / 2) * values.std() / np.sqrt(2000)
    assert 1 < np.median(bounds.high - bounds.low) / fixed < 1.7


def test_exact_and_unmeasured_arms():
    tally = Tally(3)
    tally.add(np.array([0]), np.array([1]), np.array([4.0]))
    bounded = intervals(tally, cpe.Bounded([4, 2, 0], [4, 2, 9]).for_arms(range(3)), 0.05)
    assert (list(bounded.low), list(bounded.high)) == ([4, 2, 0], [4, 2, 9])
    assert list(intervals(tally, cpe.SubGaussian(0).for_arms(range(3)), 0.05).high) == [4, np.inf, np.inf]
