import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Plan
from tests.algorithms.loop import finish, gaussian, rounds, start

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
    counts = counts_after(price=price, **limits, **pace)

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
def test_values_without_spread(values):
    counts = counts_after(lambda arms: np.array(values, dtype=float)[arms], budget=600)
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
