import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Plan
from tests.algorithms.loop import finish, gaussian, rounds, start
from tests.theory.families import SMALL, all_sets, grid, random_means

MEANS = np.array([3, 0.1, 0, -3, -3, -3])


def counts_after(draw=None, sets=None, **settings):
    algorithm = start("challenger", sets or cpe.TopK(range(6), 2), **settings)
    finish(algorithm, draw or gaussian(MEANS, 1, 0))
    return algorithm.tally.counts


@pytest.mark.parametrize("budget", [0, 1, 3, 6, 7, 11, 100, 12_345])
def test_any_budget_is_spent_exactly(budget):
    counts = counts_after(budget=budget)
    assert counts.sum() == budget
    assert np.count_nonzero(counts) == min(budget, 6)


def test_draws_go_to_the_close_pair_and_no_arm_starves():
    counts = counts_after(budget=3000)
    assert counts[1:3].min() > 1200
    assert counts.min() >= 40


def test_draws_follow_the_spread_and_the_root_of_the_price():
    pair = cpe.TopK(["a", "b"], 1)
    first, second = counts_after(gaussian([0, 0], [3, 1], 0), pair, budget=20_000)
    assert first / second == pytest.approx(3, rel=0.1)
    first, second = counts_after(gaussian([0, 0], 1, 0), pair, max_cost=50_000, price=np.array([1.0, 9]))
    assert first / second == pytest.approx(3, rel=0.1)


def test_an_arm_that_no_set_can_change_is_not_drawn():
    counts = counts_after(sets=cpe.Explicit([[0, 1], [0, 2]]), budget=100)
    assert (counts[0], counts.sum()) == (0, 100)


@pytest.mark.parametrize("seed", range(60))
def test_mixed_limits_are_kept_and_used_up(seed):
    rng = np.random.default_rng(seed)
    price = 10 ** rng.uniform(-2, 1, 6)
    offered = {"budget": int(rng.integers(300)), "max_cost": 10 ** rng.uniform(-2, 3)}
    offered["pool_sizes"] = rng.integers(1, 80, 6)
    limits = {name: offered[name] for name in rng.choice(list(offered), rng.integers(1, 4), replace=False)}
    pace = [{}, {"rounds": 3}, {"min_round": 25}][seed % 3]
    counts = counts_after(price=price, paired=seed % 2 == 1, **limits, **pace)

    def allowed(counts):
        return (
            counts.sum() <= limits.get("budget", np.inf)
            and price @ counts <= limits.get("max_cost", np.inf)
            and (counts <= limits.get("pool_sizes", np.inf)).all()
        )

    assert allowed(counts)
    assert not any(allowed(counts + one_more) for one_more in np.eye(6))


def test_sharing_ends_when_an_arm_is_a_rounding_error_short_of_its_ceiling():
    algorithm = start("challenger", cpe.TopK(range(2), 1), budget=1000, rounds=1)
    allowance = Allowance.left_by(algorithm.task, algorithm.tally.counts)
    for ceiling in np.arange(2.0, 60):
        planned = algorithm._share(lambda counts: np.array([-40.0, -30]), allowance, np.array([ceiling, 7]))
        assert planned == pytest.approx([ceiling, 7])


def test_decimal_prices_fit_exactly():
    assert counts_after(max_cost=0.3, price=np.full(6, 0.1)).sum() == 3


def test_a_pool_that_is_nearly_used_up_leaves_little_doubt():
    def next_arms(pool_sizes):
        sets = cpe.PerGroup({"small": [0, 1], "large": [2, 3]})
        algorithm = start("challenger", sets, budget=1000, pool_sizes=np.array(pool_sizes))
        values = np.repeat([0.2, 0, 0.2, 0], 90) + np.resize([1, -1], 360)
        algorithm.absorb(Plan(np.arange(4), np.full(4, 90)), values)
        return algorithm.plan().arms.tolist()

    assert next_arms([10**6] * 4) == [0, 1, 2, 3]
    assert next_arms([100, 100, 10**6, 10**6]) == [2, 3]


@pytest.mark.parametrize("count", [1, 2, 8])
def test_rounds(count):
    algorithm = start("challenger", cpe.TopK(range(6), 2), budget=4800, rounds=count)
    sizes = [plan.counts.sum() for plan, _, _ in rounds(algorithm, gaussian(MEANS, 1, 0))]
    assert sizes == [4800 // count] * count
    assert algorithm.tally.counts[3] <= 800 // count + 50


def test_min_round():
    algorithm = start("challenger", cpe.TopK(range(6), 2), budget=2000, min_round=64)
    sizes = [plan.counts.sum() for plan, _, _ in rounds(algorithm, gaussian(MEANS, 1, 0))]
    assert min(sizes[:-1]) >= 64


@pytest.mark.parametrize("pace", [{}, {"rounds": 2}])
def test_a_raised_budget_is_spent_too(pace):
    algorithm, draw = start("challenger", cpe.TopK(range(6), 2), budget=50, **pace), gaussian(MEANS, 1, 0)
    finish(algorithm, draw)
    algorithm.task.budget = 900
    finish(algorithm, draw)
    assert algorithm.tally.counts.sum() == 900


@pytest.mark.parametrize("values", [[0] * 6, [1e100, 0, 0, -1e100, 1, 1e-200], [1e-200, 0, 0, 0, 0, 0]])
@pytest.mark.parametrize("paired", [False, True])
def test_values_without_spread(values, paired):
    counts = counts_after(lambda arms: np.array(values, dtype=float)[arms], budget=600, paired=paired)
    assert counts.sum() == 600
    assert counts.min() >= 8


def test_a_run_of_zeros_does_not_rule_an_arm_out():
    for seed in range(10):
        rng, algorithm = np.random.default_rng(seed), start("challenger", cpe.TopK(range(3), 1), budget=3000)

        def draw(arms, rng=rng, tally=algorithm.tally):
            chances = np.array([0.01, 0.05 * (tally.counts[1] >= 20), 0.01])
            return np.where(arms == 0, 0.01, rng.random(len(arms)) < chances[arms])

        assert finish(algorithm, draw).best[1]


def test_errs_far_less_often_than_an_even_split():
    means = np.linspace(1, 0, 12)

    def errors(name):
        runs = (start(name, cpe.TopK(range(12), 3), budget=2400, min_round=200) for _ in range(150))
        return sum(not finish(run, gaussian(means, 1, seed)).best[:3].all() for seed, run in enumerate(runs))

    assert errors("challenger") < 0.6 * errors("uniform")


def on_table(table, sets, **settings):
    """Runs paired on the rows of a table, and returns the algorithm and how many rows each arm has had."""
    algorithm, read = start("challenger", sets, paired=True, **settings), np.zeros(table.shape[1], int)

    def draw(arms):
        rows = read[arms] + np.arange(len(arms)) - np.searchsorted(arms, arms)
        np.add.at(read, arms, 1)
        return table[rows, arms]

    finish(algorithm, draw)
    return algorithm, read


def test_paired_estimates_are_the_least_squares_fit_of_arms_and_replicates():
    rng = np.random.default_rng(0)
    table = MEANS + rng.normal(size=(300, 6)) + 5 * rng.normal(size=(300, 1))
    algorithm, read = on_table(table, cpe.TopK(range(6), 2), budget=300)
    rows, arms = np.nonzero(np.arange(300)[:, None] < read)
    fit = np.linalg.lstsq(np.hstack([np.eye(6)[arms], np.eye(300)[rows]]), table[rows, arms], rcond=None)[0]
    assert len(set(read)) > 2
    assert np.diff(algorithm.estimates()) == pytest.approx(np.diff(fit[:6]), abs=1e-6)


@pytest.mark.parametrize("sets", [make() for make in SMALL.values()], ids=SMALL)
def test_a_level_that_all_arms_share_hides_nothing(sets):
    rng, means, listed = np.random.default_rng(0), random_means(sets, 2), all_sets(sets)
    level = rng.normal(size=(2000, 1)) * (1e-3 if sets.common_size() is None else 100)
    algorithm, read = on_table(means + level + 1e-3 * rng.normal(size=(2000, len(means))), sets, budget=997)
    assert read.sum() <= 997
    assert algorithm.finding.best @ means == pytest.approx((listed @ means).max())


def test_nor_do_the_rows_and_columns_of_an_assignment():
    rng, means = np.random.default_rng(0), np.random.default_rng(1).random((5, 5))
    shared = 100 * (rng.normal(size=(999, 5, 1)) + rng.normal(size=(999, 1, 5)))
    table = (means + shared + 0.1 * rng.normal(size=(999, 5, 5))).reshape(999, 25)
    algorithm, read = on_table(table, grid(5, 5), budget=1500)
    assert read.max() > 5 * read.min()
    assert np.ptp(all_sets(grid(5, 5)) @ (algorithm.estimates() - means.ravel())) < 0.5


def test_a_rival_that_moves_with_the_leader_needs_few_replicates():
    rng = np.random.default_rng(0)
    leader, other = rng.normal(size=(2, 3000))
    table = np.column_stack([leader + 0.1, leader + 0.05 * rng.normal(size=3000), other])
    _, read = on_table(table, cpe.TopK(range(3), 1), budget=2000)
    assert read[1] < read[2] / 3
    assert read[0] == pytest.approx(read[2], rel=0.05)


def test_an_arm_gains_nothing_by_missing_the_hard_items():
    hardness = np.tile([0.0, 10], 50)
    table = np.array([1.0, 0, 0.5]) - hardness[:, None]
    table[hardness > 0, 1] = np.nan
    algorithm, read = on_table(table, cpe.TopK(range(3), 1), supply=np.full(3, 100))
    assert read.tolist() == [100] * 3
    assert algorithm.estimates() == pytest.approx([-4, -5, -4.5], abs=0.01)


def test_a_log_is_read_to_its_end_before_anything_is_measured():
    logged = np.array([30, 5, 0, 12, 12, 12])
    algorithm = start("challenger", cpe.TopK(range(6), 2), budget=200, logged=logged, paired=True)
    counts = [algorithm.tally.counts.tolist() for _ in rounds(algorithm, gaussian(MEANS, 1, 0))]
    assert logged.tolist() in counts


@pytest.mark.parametrize("paired", [False, True])
def test_free_arms_are_drawn_while_the_money_lasts_or_to_another_limit(paired):
    price = np.array([0.0, 0, 1, 1, 1, 1])
    counts = counts_after(max_cost=100, price=price, paired=paired)
    assert price @ counts == 100
    assert 30 < counts[1] < 10_000
    assert counts_after(max_cost=100, budget=5000, price=price, paired=paired).sum() == 5000
    assert counts_after(max_cost=1, supply=np.full(6, 9), price=0 * price, paired=paired).tolist() == [9] * 6


@pytest.mark.parametrize("paired", [False, True])
def test_an_exact_arm_is_drawn_once(paired):
    sigma = np.array([1.0, 0, 1, 1, 1, 1])
    counts = counts_after(gaussian(MEANS, sigma, 0), noise=cpe.SubGaussian(sigma), budget=500, paired=paired)
    assert (counts[1], counts.argmax(), counts.sum()) == (1, 2, 500)
