"""The supermartingales and charges, against exact expectations and independent formulas."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import binom, chi2

from cpe_opt.algorithms.race.bounded import BoundedEvidence
from cpe_opt.algorithms.race.charges import cheapest_pair, least_charge
from cpe_opt.algorithms.race.claims import Claim, pool
from cpe_opt.algorithms.race.gaussian import SubGaussianEvidence, chi_square_floor
from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import Range
from cpe_solvers.region import Region

ARM = np.array([0])
STAKES = np.array([0.01, 0.3, 1.0, 4.0, 40.0])


def after(values):
    tally = Tally(1)
    if len(values):
        tally.add(ARM, np.array([len(values)]), np.array(values, dtype=float))
    return tally


def growth(evidence, values, mean):
    """exp(±(S − βμ) − Λ) for one round, with a row per sign and a column per stake."""
    sums, penalties = evidence.score(ARM, np.array([len(values)]), np.array(values, dtype=float), STAKES)
    surplus, penalty = sums[:, 0] - STAKES * mean, penalties[:, 0] * evidence.penalty_scale(ARM)
    return np.exp([surplus - penalty, -surplus - penalty])


@pytest.mark.parametrize("earlier", [[], [-1] * 30, [2] * 30, [-1, 2, 0.5], [0.5] * 100])
@pytest.mark.parametrize("chances", [(0.98, 0, 0.02), (0.01, 0.99, 0), (0.3, 0.3, 0.4), (0, 0, 1)])
def test_bounded_values_give_a_supermartingale_however_misleading_the_past(earlier, chances):
    evidence = BoundedEvidence(after(earlier), Range(np.array([-1.0]), np.array([2.0])), None)
    levels = dict(zip([-1, 0.5, 2], chances, strict=True))
    mean = sum(level * chance for level, chance in levels.items())
    expected = sum(
        np.prod([levels[value] for value in values]) * growth(evidence, values, mean)
        for values in product(levels, repeat=3)
    )
    assert (expected <= 1 + 1e-9).all()
    assert (expected[:, 0] > 0.99).all()


@pytest.mark.parametrize("items", [[0, 0, 0, 0, 0, 1], [1, 1, 0.2, 0.9, 0, 0.5], [1, 1, 1, 0, 0, 0]])
@pytest.mark.parametrize(("seen", "drawn"), [(0, 1), (0, 4), (2, 2), (3, 3), (5, 1)])
def test_a_pool_gives_a_supermartingale_over_all_orders(items, seen, drawn):
    evidence = BoundedEvidence(after(items[:seen]), Range(np.zeros(1), np.ones(1)), np.array([len(items)]))
    orders = permutations(items[seen:], drawn)
    expected = np.mean([growth(evidence, values, np.mean(items)) for values in orders], axis=0)
    assert (expected <= 1 + 1e-9).all()
    assert (expected[:, 0] > 0.999).all()
    certain = evidence.certain_means()
    assert [certain.low[0], certain.high[0]] == pytest.approx(
        [sum(items[:seen]) / 6, (sum(items[:seen]) + 6 - seen) / 6]
    )


def test_gaussian_values_give_exactly_a_martingale():
    evidence = SubGaussianEvidence(after([]), np.array([0.5]))
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    expected = sum(
        v * w * growth(evidence, [3 + 0.5 * x, 3 + 0.5 * y], 3)
        for (x, v), (y, w) in product(zip(nodes, weights / weights.sum(), strict=True), repeat=2)
    )
    assert expected[:, :4] == pytest.approx(1)


def test_a_running_sum_of_squares_rarely_falls_below_its_floor():
    degrees = np.arange(1, 1001)
    floor = chi_square_floor(degrees, 0.1)
    sums = (np.random.default_rng(0).standard_normal((2000, 1000)) ** 2).cumsum(axis=1)
    assert (sums < floor).any(axis=1).sum() <= binom.ppf(0.999, 2000, 0.1) < (sums < 1.2 * floor).any(1).sum()
    assert (floor < chi2.ppf(0.1, degrees)).all()


@pytest.mark.parametrize("seed", range(20))
def test_charges_pay_for_the_union_and_little_more(seed):
    rng = np.random.default_rng(seed)
    counts = np.concatenate([[0], rng.integers(0, 2, 30) * rng.integers(1, 10**9, 30), [1]])
    log_counts = np.log(counts, out=np.full(32, -np.inf), where=counts > 0)
    delta = 10 ** rng.uniform(-12, -1)

    def union(charge, flat=0.0):
        return (counts * np.exp(-charge * np.arange(32) - flat)).sum()

    charge = least_charge(log_counts, delta)
    assert union(charge) <= delta < union(0.98 * charge)
    small, flat = cheapest_pair(log_counts, delta, 25)
    assert union(small, flat) <= delta * (1 + 1e-9)
    assert 25 * small + flat <= 25 * charge


@pytest.mark.parametrize("seed", range(10))
def test_a_pooled_claim_fails_only_if_the_summed_wealth_reaches_one(seed):
    rng, change = np.random.default_rng(seed), np.array([1, -1, 1])
    stakes = rng.uniform(1, 9, 4)
    claims = [Claim(Region(rng.normal(size=3), rng.random(3), 3 / stake), None, stake) for stake in stakes]

    def gain(claim):
        return claim.region.radius.sum() + claim.region.slack - claim.region.centre @ change

    gains = np.array([gain(claim) for claim in claims])
    rejected = np.exp(-stakes * gains).sum() >= 1
    # At the means at which the summed wealth is exactly 1, the best pooling is on its boundary.
    boundary = brentq(lambda lead: logsumexp(-stakes * (gains - lead)), -100, 100)
    assert gain(pool(claims, gains - boundary)) == pytest.approx(boundary)
    assert gain(pool(claims, rng.normal(size=4))) >= boundary - 1e-12
    assert (gain(pool(claims, gains)) < 0) == rejected
