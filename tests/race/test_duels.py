"""The e-processes for paired values, by exact expectation over every sequence of replicates."""

from itertools import permutations, product

import numpy as np
import pytest

from cpe_opt.evidence.duels import Contrast, DuelNoise, Duels
from cpe_opt.evidence.paired import LADDER, FixedDuels, ListedSets, ListedWealth, Schedule, SwapWealth
from cpe_opt.evidence.replicates import Streams
from cpe_opt.noise import Range

ARMS = np.arange(3)
ENDS = Range(np.full(3, 100.0), np.full(3, 101.0))
SUBSETS = np.array(list(product([False, True], repeat=3)))
SINGLES = np.eye(3, dtype=bool)
# A row for each arm, and a column for each kind of replicate.
TABLES = {
    "unrelated": [[1, 0, 0.3, 1], [0, 0.5, 1, 0], [0, 0, 1, 0.9]],
    "correlated": [[1, 0, 1, 0], [1, 0, 1, 0], [1, 0, 0.9, 0]],
    "opposed": [[1, 0, 1, 1], [0, 1, 0, 0], [1, 0, 0, 1]],
    "one surprise": [[1, 1, 1, 0], [0.9, 0.9, 0.9, 1], [0, 0, 0, 1]],
}
# The proof allows any stakes. Timid ones show that no mean is misplaced, and reckless ones test the cap.
RULES = {
    "timid": lambda leads, errors, variances: 1e-4 * (1 + (leads > 0)),
    "reckless": lambda leads, errors, variances: np.where(leads > 0, 1e6, 0.5),
}


def streams_of(values):
    streams = Streams(len(values))
    streams.extend(np.arange(len(values)), np.full(len(values), values.shape[1]), values.ravel())
    return streams


def duel(values, opponent, rivals, noise, rule, tolerance=0.0, start=0):
    """The log factors and stakes of these rivals, from replicate `start` on."""
    duels, tolerances = Duels(streams_of(values), len(rivals), rule), np.full(values.shape[1], tolerance)
    contrast = Contrast.of_sets(opponent, rivals)
    return duels.score(np.arange(len(rivals)), contrast, start, tolerances[start:], noise)


@pytest.mark.parametrize(("table", "rule"), list(product(TABLES, RULES)))
@pytest.mark.parametrize("pool_size", [None, 4])
@pytest.mark.parametrize(("tolerance", "missing"), [(0.0, False), (0.3, False), (0.1, True)])
def test_each_step_of_a_bounded_duel_is_fair_for_sets_of_any_size(table, rule, pool_size, tolerance, missing):
    table, noise = 100 + np.array(TABLES[table]), DuelNoise(ENDS, pool_size=pool_size)
    shown = np.where(missing & np.eye(3, 4, dtype=bool), np.nan, table)
    for opponent, past in product(SUBSETS[[0, 2, 5]], [(), (0,), (3,), (0, 1), (2, 3), (0, 1, 2), (3, 1, 0)]):
        rivals = SUBSETS[(opponent != SUBSETS).any(axis=1)]
        gaps = (1.0 * rivals - opponent) @ table.mean(axis=1)
        logs, stakes = np.stack(
            [
                duel(shown[:, [*past, item]], opponent, rivals, noise, RULES[rule], tolerance, len(past))
                for item in range(4)
                if pool_size is None or item not in past
            ],
            axis=1,
        )
        assert np.ptp(stakes, axis=0) == pytest.approx(0)
        expected = np.exp(logs + stakes * gaps).mean(axis=0)
        assert (expected <= 1 + 1e-9).all()
        if rule == "timid" and not missing:
            assert (expected[rivals.sum(axis=1) == opponent.sum()] > 1 - 1e-6).all()


@pytest.mark.parametrize(
    ("loadings", "is_worst"), [([1, -1, -1], True), ([1, 1, 1], False), ([1, 0, -1], False)]
)
def test_a_sub_gaussian_duel_is_exactly_fair_under_the_worst_dependence(loadings, is_worst):
    sigma, means, opponent = np.array([0.5, 1.0, 2.0]), np.array([3.0, 1.0, 2.5]), SINGLES[0]
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    logs, stakes = np.hstack(
        [
            duel(
                values[:, None], opponent, ~opponent[None], DuelNoise(sigma=sigma), lambda x, *_: 0.4 + 0 * x
            )
            for values in means + np.outer(nodes, sigma * loadings)
        ]
    )
    expected = weights @ np.exp(logs + stakes * 0.5) / weights.sum()
    assert expected == pytest.approx(1) if is_worst else expected < 1


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_step_with_an_unknown_variance_is_fair_after_a_usual_past(offset):
    past = offset + np.random.default_rng(0).normal(size=300) * np.array([[1.0], [-1.0]])
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    noise, opponent = DuelNoise(log_variance_risk=np.log(0.01)), np.array([True, False])
    logs, stakes = np.hstack(
        [
            duel(values, opponent, ~opponent[None], noise, lambda x, *_: 0.4 + 0 * x, start=300)
            for values in (np.column_stack([past, [offset + x, offset - x]]) for x in nodes)
        ]
    )
    assert stakes == pytest.approx(0.4)
    assert weights @ np.exp(logs) / weights.sum() < 1


@pytest.mark.parametrize(
    "noise",
    [
        DuelNoise(ENDS),
        DuelNoise(ENDS, pool_size=90),
        DuelNoise(sigma=np.ones(3)),
        DuelNoise(None, None, -3.0),
    ],
)
def test_a_duel_has_one_value_whenever_and_with_whomever_it_is_computed(noise):
    rng = np.random.default_rng(0)
    values, tolerances = 100 + rng.random((3, 80)), np.repeat([0.2, 0.05], 40)

    def rule(leads, errors, variances):
        return (np.abs(leads) + np.sqrt(errors)) / (np.abs(variances) + leads**2)

    def total(rivals, cuts, afresh):
        duels, contrast, sums = (
            Duels(streams_of(values), 8, rule),
            Contrast.of_sets(SUBSETS[1], SUBSETS[rivals]),
            0,
        )
        for start, end in zip([0, *cuts], [*cuts, 80], strict=True):
            duels = Duels(streams_of(values[:, :end]), 8, rule) if afresh else duels
            sums += duels.score(np.array(rivals), contrast, start, tolerances[start:end], noise)[:, 0]
        return sums

    at_once = total([2], [], afresh=False)
    assert at_once[1] > 0
    assert total([2, 0, 7], [1, 3, 4, 50], afresh=False) == pytest.approx(at_once)
    assert total([2, 4], [2, 41, 79], afresh=True) == pytest.approx(at_once)


def lanes_after(values, sets, rule, noise, paused):
    """Two lanes, against the first set and against whichever leads. If `paused`, sets catch up at the end."""
    streams, schedule, everyone = streams_of(values), Schedule(), np.arange(len(sets))
    wealth = ListedWealth(ListedSets(sets), streams, 2, 0.1, rule)
    for end in range(1, values.shape[1] + 1):
        leader = sets[(sets @ (values[:, : end - 1] - 100.5).sum(axis=1)).argmax()]
        schedule.extend(end, 0.3 / end, np.array([sets[0], leader]))
        if not paused or end == values.shape[1]:
            wealth.advance(everyone, np.full(len(sets), end), schedule, noise)
    return wealth


@pytest.mark.parametrize(("table", "rule"), list(product(TABLES, RULES)))
@pytest.mark.parametrize("sets", [SINGLES, SUBSETS[[3, 0, 5, 6, 4]]], ids=["singles", "unequal"])
def test_the_lanes_of_a_pool_are_fair_with_the_bonus_while_the_leader_changes(table, rule, sets):
    table, noise, everyone = 100 + np.array(TABLES[table]), DuelNoise(ENDS, pool_size=4), np.arange(len(sets))
    worth, totals = sets @ table.mean(axis=1), []
    for order in permutations(range(4), 3):
        wealth = lanes_after(table[:, order], sets, RULES[rule], noise, paused=False)
        assert lanes_after(table[:, order], sets, RULES[rule], noise, paused=True).logs == pytest.approx(
            wealth.logs
        )
        bonus = sum(wealth.bonus(other, everyone) * (worth - worth[other]) for other in everyone)
        totals.append(np.exp(wealth.logs + bonus).sum(axis=0))
    assert (np.mean(totals, axis=0) <= 0.1 + 1e-12).all()
    if rule == "timid" and sets is SINGLES:
        assert np.mean(totals, axis=0) == pytest.approx(0.1, rel=1e-6)


def test_the_swaps_of_a_best_set_share_delta():
    values, groups = np.random.default_rng(0).random((7, 30)), np.array([0, 0, 0, 0, 1, 1, 1])
    member, schedule = np.array([1, 1, 0, 0, 1, 0, 0], dtype=bool), Schedule()
    noise, rule = DuelNoise(Range(np.zeros(7), np.ones(7))), RULES["timid"]
    swaps = SwapWealth(streams_of(values), groups, int(member.sum()), 0.1 / (2 * 2 + 1 * 2), rule)
    schedule.extend(30, 0.0, member[None])
    inside, outside = np.flatnonzero(member), np.flatnonzero(~member)
    swaps.advance(inside, np.arange(7), schedule, noise)
    gains, wealth, singles = swaps.gains(inside, outside), 0.0, np.eye(7, dtype=bool)
    for arm, row in zip(inside, gains, strict=True):
        logs, stakes = duel(values, singles[arm], singles[outside], noise, rule)
        wealth += np.exp(-logs - stakes * row)[groups[outside] == groups[arm]].sum()
        assert (row[groups[outside] != groups[arm]] == -np.inf).all()
    assert wealth == pytest.approx(0.1)


@pytest.mark.parametrize("log", [None, (40, 0.03)])
def test_a_fixed_duel_reports_the_gain_at_which_its_share_of_delta_is_spent(log):
    noise, streams = DuelNoise(sigma=np.ones(3)), streams_of(np.zeros((3, 32)))
    duels = FixedDuels(streams, 0.01, log)
    gains = duels.gains(ListedSets(SINGLES), SINGLES[0], np.array([1, 2]), streams.lengths, noise)
    length, delta = log or (min(LADDER, key=lambda rung: abs(np.log(rung / 32))), 0.01 / len(LADDER))
    stake = np.sqrt(-2 * np.log(delta) / length) / 2
    assert 32 * (stake * gains - stake**2 * 4 / 2) == pytest.approx(-np.log(delta))
    assert duels.swap_gains(np.zeros(3, int), np.array([0]), np.array([1, 2]), noise)[0] == pytest.approx(
        gains
    )
