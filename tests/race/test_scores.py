"""The e-processes and wealths for independent values, against exact expectations and plain formulas."""

from itertools import combinations, permutations, product

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import binom, chi2

from cpe_opt.evidence.independent import ArmWealth, SetWealth, neighbour_charge
from cpe_opt.evidence.scores import BoundedScores, NormalScores, SubGaussianScores, chi_square_floor
from cpe_opt.evidence.tally import Tally
from cpe_opt.evidence.wealth import Bets, least_loss
from cpe_opt.noise import Range

ARM = np.array([0])
STAKES = np.array([0.001, 0.3, 1.0, 4.0, 40.0])
SIDES = np.array([[1], [-1]])


def after(values):
    tally = Tally(1)
    if len(values):
        tally.add(ARM, np.array([len(values)]), np.array(values, dtype=float))
    return tally


def growth(scores, values, mean):
    """exp(G − B·m) for one round, with a row per side and a column per stake."""
    stakes = np.tile(STAKES[:, None] / len(values), (2, 1, 1))
    parts = scores.score(ARM, np.array([len(values)]), np.array(values, dtype=float), stakes)
    return np.exp(scores.total(parts, ARM)[..., 0] - SIDES * STAKES * mean)


@pytest.mark.parametrize("earlier", [[], [-1] * 30, [2] * 30, [-1, 2, 0.5], [0.5] * 100])
@pytest.mark.parametrize("chances", [(0.98, 0, 0.02), (0.01, 0.99, 0), (0.3, 0.3, 0.4), (0, 0, 1)])
def test_bounded_values_give_a_supermartingale_however_misleading_the_past(earlier, chances):
    scores = BoundedScores(after(earlier), Range(np.array([-1.0]), np.array([2.0])), None)
    levels = dict(zip([-1, 0.5, 2], chances, strict=True))
    mean = sum(level * chance for level, chance in levels.items())
    expected = sum(
        np.prod([levels[value] for value in values]) * growth(scores, values, mean)
        for values in product(levels, repeat=3)
    )
    assert (expected <= 1 + 1e-9).all()
    assert (expected[:, 0] > 0.9999).all()


@pytest.mark.parametrize("items", [[0, 0, 0, 0, 0, 1], [1, 1, 0.2, 0.9, 0, 0.5], [1, 1, 1, 0, 0, 0]])
@pytest.mark.parametrize(("seen", "drawn"), [(0, 1), (0, 4), (2, 2), (3, 3), (5, 1)])
def test_a_pool_gives_a_supermartingale_over_all_orders(items, seen, drawn):
    scores = BoundedScores(after(items[:seen]), Range(np.zeros(1), np.ones(1)), np.array([len(items)]))
    orders = permutations(items[seen:], drawn)
    expected = np.mean([growth(scores, values, np.mean(items)) for values in orders], axis=0)
    assert (expected <= 1 + 1e-9).all()
    assert (expected[:, 0] > 0.99999).all()
    assert scores.certain()[:, 0] == pytest.approx(
        [sum(items[:seen]) / 6, -(sum(items[:seen]) + 6 - seen) / 6]
    )


def gaussian_growth(scores):
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    return sum(
        v * w * growth(scores, [3 + 0.5 * x, 3 + 0.5 * y], 3)
        for (x, v), (y, w) in product(zip(nodes, weights / weights.sum(), strict=True), repeat=2)
    )[:, :4]


def test_gaussian_values_give_exactly_a_martingale():
    assert gaussian_growth(SubGaussianScores(after([]), np.array([0.5]))) == pytest.approx(1)


def test_an_unknown_variance_is_charged_at_its_bound():
    earlier = np.random.default_rng(0).normal(3, 0.5, 200)
    bound = 200 * earlier.var() / chi_square_floor(np.array([199]), np.log(0.01))[0]
    expected = np.exp(STAKES[:4] ** 2 / 4 * (0.25 - bound))
    assert gaussian_growth(NormalScores(after(earlier), 0.01)) == pytest.approx(np.tile(expected, (2, 1)))
    assert not gaussian_growth(NormalScores(after([3.0] * 200), 0.01)).any()


def test_a_running_sum_of_squares_rarely_falls_below_its_floor():
    degrees = np.arange(1, 1001)
    floor = chi_square_floor(degrees, np.log(0.1))
    sums = (np.random.default_rng(0).standard_normal((2000, 1000)) ** 2).cumsum(axis=1)
    assert (sums < floor).any(axis=1).sum() <= binom.ppf(0.999, 2000, 0.1) < (sums < 1.2 * floor).any(1).sum()
    assert (floor < chi2.ppf(0.1, degrees)).all()


@pytest.mark.parametrize("seed", range(20))
def test_the_charge_pays_for_all_neighbours_and_little_more(seed):
    rng = np.random.default_rng(seed)
    counts = np.concatenate([[0], rng.integers(0, 2, 30) * rng.integers(1, 10**9, 30), [1]])
    delta = 10 ** rng.uniform(-12, -1)
    charge = neighbour_charge(np.log(counts, out=np.full(32, -np.inf), where=counts > 0), delta)
    assert counts @ np.exp(-charge * np.arange(32)) <= delta < counts @ np.exp(-0.98 * charge * np.arange(32))


def gain(bound, rival, answer):
    return bound.constraint.weights @ (1.0 * rival - answer) + bound.constraint.slack


@pytest.mark.parametrize("seed", range(10))
def test_a_mixture_of_bets_bounds_the_loss_at_which_their_sum_reaches_one(seed):
    rng, answer = np.random.default_rng(seed), np.array([True, False, True])
    stakes, slopes, base = rng.uniform(1, 9, 4), rng.normal(size=(4, 3)), rng.normal(-9, 1, 4)
    bets = Bets(answer, 0.0, np.arange(3), base, slopes, stakes, stakes * rng.random(4), 0.0)
    logs = base - slopes @ [-1, 1, -1]
    boundary = brentq(lambda loss: logsumexp(logs + bets.bonus * loss), -100, 1000)

    def loss(mix):
        bound = bets.bound(mix)
        return gain(bound, ~answer, answer) / bound.scale

    assert loss(np.exp(logs + bets.bonus * boundary)) == pytest.approx(boundary)
    assert loss(rng.random(4)) >= boundary
    assert boundary - 1e-12 <= least_loss(logs, bets.bonus) <= 1.01 * boundary


PAIRS = np.array([np.isin(range(4), pair) for pair in combinations(range(4), 2)])


@pytest.mark.parametrize("summed", [[False, False], [False, True], [True, False]])
def test_single_arms_bound_the_lead_at_all_means_that_their_wealth_allows(summed):
    rng, arms, best, delta = np.random.default_rng(0), np.arange(4), PAIRS[0], 0.05
    odds, prior, summed = np.array([0.1, 2.0]), np.log([0.3, 0.7]), np.array(summed)
    scores = SubGaussianScores(Tally(4), np.ones(4))
    wealth = ArmWealth(scores, delta, np.tile(prior, (2, 1)), odds, np.array([2.0, 2.0]), summed)
    staked = np.tile([[3.0], [1.5]], (2, 1, 1)) * [1, 2, 1, 3]
    parts = scores.score(arms, np.ones(4, int), rng.normal(size=4), staked)
    wealth.add(arms, parts, staked)

    means = rng.uniform(-9, 9, (50_000, 4))
    logs = parts[0] - staked * (SIDES * means[:, None])[:, :, None] + prior[:, None]
    total = np.full(len(means), delta)
    for side, own in enumerate([~best, best]):
        each = odds[side] * np.exp(logs[:, side][..., own]).sum(axis=1)
        if summed[side]:
            total *= (1 + each.sum(axis=1)) / (1 + 2 * odds[side])
        else:
            total *= ((1 + each) / (1 + odds[side])).prod(axis=1)
    spare = [
        gain(wealth.box(answer, arms).bound(width, 0.0), best, answer)
        - (means[total < 1] @ (1.0 * best - answer)).max()
        for answer, width in product(PAIRS[1:], [0.0, 0.2, 0.4, 1.0])
    ]
    assert 0 <= min(spare) < 2


@pytest.mark.parametrize("product_side", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_promoted_arms_bound_the_lead_at_all_means_that_their_wealth_allows(seed, product_side):
    """Each promotion stakes a part of the cash that an arm's first bet has left, whoever is best."""
    rng, arms, best, delta = np.random.default_rng(seed), np.arange(4), PAIRS[0], 0.05
    odds, later_odds, promoted = np.array([0.1, 0.1]), 3.0, np.array([1, 2, 3])
    scores, stakes = SubGaussianScores(Tally(4), np.ones(4)), np.full((2, 1, 4), 2.0)
    wealth = ArmWealth(scores, delta, np.zeros((2, 1)), odds, np.full(2, 2.0), np.arange(2) != product_side)
    first, second = (scores.score(arms, np.ones(4, int), rng.normal(size=4), stakes) for _ in range(2))
    wealth.add(arms, first, stakes)
    wealth.box(best, arms)
    wealth.promote(promoted, later_odds, np.zeros(1))
    wealth.add(arms, second, stakes)

    means = rng.uniform(-9, 9, (100_000, 4))
    early, late = (np.exp(each[0, :, 0] - 2 * SIDES * means[:, None]) for each in (first, second))
    own = [~best, best]
    summed = (1 + 0.1 * (early * late)[:, 1 - product_side, own[1 - product_side]].sum(axis=1)) / 1.2
    cash = np.where(np.isin(arms, promoted), (1 + later_odds * late[:, product_side]) / (1 + later_odds), 1)
    each = (cash + 0.1 * (early * late)[:, product_side]) / 1.1
    allowed = means[delta * summed * each[:, own[product_side]].prod(axis=1) < 1]
    spare = [
        gain(wealth.box(answer, arms).bound(width, 0.0), best, answer)
        - (allowed @ (1.0 * best - answer)).max()
        for answer, width in product(PAIRS[1:], [0.0, 0.25, 0.5])
    ]
    assert 0 <= min(spare) < 2


@pytest.mark.parametrize("kind", [SubGaussianScores, NormalScores])
def test_narrowing_the_face_changes_no_wealth_of_a_set_on_it(kind):
    rng, arms, stakes, tally = np.random.default_rng(0), np.arange(4), np.array([2.0, 5.0]), Tally(4)
    scores = kind(tally, np.ones(4) if kind is SubGaussianScores else 0.05)
    wealth, counts = SetWealth(scores, arms, 2), np.full(4, 30)
    for number, opponent in enumerate(PAIRS[[5, 3]]):
        wealth.open(np.log([0.01, 0.02]))
        wealth.stake(stakes, [opponent] * (number + 1), [0.3] * (number + 1))
        values = rng.normal(size=120)
        wealth.add(arms, scores.score(arms, counts, values, np.tile(stakes[:, None] / 30, (2, 1, 4))))
        tally.add(arms, counts, values)
    before = wealth.against_opponents(slice(None), PAIRS[0], 0.1, 0.0).log_wealth(PAIRS[1], 0.2)
    wealth.narrow(np.array([1, -1, -1, 0], np.int8))
    assert wealth.against_opponents(slice(None), PAIRS[0], 0.1, 0.0).log_wealth(
        PAIRS[1], 0.2
    ) == pytest.approx(before)


@pytest.mark.parametrize("answer", PAIRS)
def test_bets_against_an_opponent_that_follows_the_values_are_fair_with_the_bonus(answer):
    """Over all outcomes of two rounds. The loss of an opponent other than the answer is added here."""
    arms, chances, stakes = np.arange(4), np.array([0.7, 0.6, 0.5, 0.3]), np.array([0.01, 0.5])
    known = dict(zip(map(bytes, PAIRS), [0.3, 0.1, 0.0, 0.4, 0.2, 0.5], strict=True))
    worth = {bytes(each): chances @ each + known[bytes(each)] for each in PAIRS}
    best, expected = PAIRS[0], np.zeros(2)
    for values in product([0.0, 1.0], repeat=8):
        values, tally = np.reshape(values, (2, 4)), Tally(4)
        scores = BoundedScores(tally, Range(np.zeros(4), np.ones(4)), None)
        wealth = SetWealth(scores, arms, 2)
        wealth.open(np.zeros(2))
        second = PAIRS[(PAIRS @ values[0]).argmax()]
        for row, opponent in zip(values, [answer, second], strict=True):
            parts = scores.score(arms, np.ones(4, int), row, np.tile(stakes[:, None], (2, 1, 4)))
            wealth.stake(stakes, [opponent], [known[bytes(opponent)]])
            wealth.add(arms, parts)
            tally.add(arms, np.ones(4, int), row)
        bets = wealth.against_opponents(slice(None), answer, known[bytes(answer)], 0.0)
        logs = bets.log_wealth(best, known[bytes(best)]) + bets.bonus * (1.6 - worth[bytes(answer)])
        dropped = (1.6 - worth[bytes(second)]) * (second != answer).any()
        expected += np.where(values, chances, 1 - chances).prod() * np.exp(logs + stakes * dropped)
    assert max(worth.values()) == pytest.approx(1.6)
    assert (expected <= 1 + 1e-12).all()
    assert expected[0] > 0.9999


@pytest.mark.parametrize("seed", range(5))
def test_the_neighbours_bound_every_set_at_all_means_that_their_wealth_allows(seed):
    rng, arms, best, stakes = np.random.default_rng(seed), np.arange(4), PAIRS[0], np.array([2.0, 5.0])
    scores, prior, charge = SubGaussianScores(Tally(4), np.ones(4)), np.log([0.02, 0.98]), 1.5
    parts = scores.score(arms, np.ones(4, int), rng.normal(size=4), np.tile(stakes[:, None], (2, 1, 4)))
    wealth = SetWealth(scores, arms, 2)
    wealth.open(prior)
    wealth.stake(stakes, [None], [0.0])
    wealth.add(arms, parts)

    means = rng.uniform(-9, 9, (20_000, 4))
    logs = parts[0] - charge - stakes[:, None] * (SIDES * means[:, None])[:, :, None]
    total = sum(
        np.exp(prior + logs[:, 0] @ (u & ~best) + logs[:, 1] @ (best & ~u)).sum(axis=1) for u in PAIRS[1:5]
    )
    spare = [
        gain(wealth.against_neighbours(0, answer, charge, 2, 0.0).bound(np.array(mix)), best, answer)
        - (means[total < 1] @ (1.0 * best - answer)).max()
        for answer, mix in product(PAIRS[1:], [[1, 0], [0, 1], [0.9, 0.1]])
    ]
    assert 0 <= min(spare) < 0.1
