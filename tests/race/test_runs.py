"""Whole runs of the race."""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from benchmarks import problems
from tests.race.driver import rounds, start


@pytest.mark.parametrize(
    "name", [*problems.STRUCTURED, *(name for name in problems.FRESH if name.endswith(("-6", "-200")))]
)
def test_each_kind_of_problem_is_certified_and_right(name):
    problem = problems.STRUCTURED[name]() if name in problems.STRUCTURED else problems.fresh(name)
    result = problem.explore(0, delta=0.001)
    assert result.certified
    assert problem.loss(result.best) <= result.max_loss + 1e-12 <= problem.tolerance + 1e-12


@pytest.mark.parametrize("solver", ["cpsat", "cbc", "lp", "lp-cbc", "ftpl", "screen", "enumerate"])
def test_each_solver_certifies_an_assignment(solver):
    problem = problems.gaussian(problems.grid(3, 3), lambda cell: 1.0 * (cell[0] == cell[1]), sigma=0.5)
    result = problem.explore(0, solver=solver, record=True)
    assert (result.certified, result.best) == (True, ((0, 0), (1, 1), (2, 2)))
    assert result.queries
    assert result.solver_calls or solver in ("ftpl", "screen", "enumerate")


@pytest.mark.parametrize("noise", [cpe.Bounded(0, 1), cpe.SubGaussian(0.5), cpe.Normal()])
def test_stored_plans_and_findings_rebuild_the_same_run(noise):
    sets, rng = problems.grid(3, 4), np.random.default_rng(0)
    means = rng.uniform(0.2, 0.8, 12)
    facts = list(
        rounds(start(sets, noise), lambda arms, _: means[arms] + rng.uniform(-0.2, 0.2, len(arms)), 5000)
    )
    for cut in range(1, len(facts), 5):
        replayed = start(sets, noise)
        for plan, values, finding in facts[:cut]:
            replayed.absorb(plan, values)
            replayed.adopt(finding)
        assert replayed.oracle.stats.oracle_calls == 0
        plan, expected = replayed.plan(), facts[cut][0]
        assert np.array_equal(plan.counts, expected.counts)
        assert all(np.array_equal(plan.notes[name], expected.notes[name]) for name in expected.notes)


def test_exhausted_pools_end_an_exact_tie():
    items = np.array([[0, 1, 0, 1.0], [1, 0, 1, 0], [0, 0, 0, 1]])
    race = start(cpe.TopK(list("abc"), 1), cpe.Bounded(0, 1), pool_sizes=np.full(3, 4))
    *_, (_, _, finding) = rounds(race, lambda arms, positions: items[arms, positions], 100)
    assert finding.max_loss == 0
    assert not finding.best[2]


def test_an_arm_on_no_set_is_never_measured():
    sets = cpe.Path([("s", "a"), ("a", "t"), ("s", "t"), ("a", "dead end")], "s", "t")
    race = start(sets, cpe.SubGaussian(1))
    list(rounds(race, lambda arms, _: 1.0 * (arms == 2), 1000))
    assert race.tally.counts[3] == 0 < race.tally.counts[:3].min()


def test_cheap_and_noisy_arms_get_more_samples():
    def counts(noise, **settings):
        race = start(cpe.TopK(list("ab"), 1), noise, **settings)
        list(rounds(race, lambda arms, _: 0.0 * arms, 20_000))
        return race.tally.counts[0] / race.tally.counts[1]

    assert counts(cpe.SubGaussian([3, 1])) == pytest.approx(3, rel=0.05)
    assert counts(cpe.SubGaussian(1), price=np.array([1.0, 16.0])) == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(
    ("scale", "noise"), list(product([1e-60, 1e60], ["bounded", "sub-Gaussian", "normal"]))
)
def test_units_do_not_matter(scale, noise):
    def samples(unit):
        model = {"bounded": cpe.Bounded(-9 * unit, 9 * unit), "sub-Gaussian": cpe.SubGaussian(unit)}
        race, rng = start(cpe.TopK(list("abcd"), 2), model.get(noise, cpe.Normal())), np.random.default_rng(0)
        list(rounds(race, lambda arms, _: unit * rng.normal(arms / 2), 10**6))
        assert race.finding.best.tolist() == [False, False, True, True]
        return race.tally.counts.sum()

    assert samples(scale) == pytest.approx(samples(1.0), rel=0.1)


def explore(arms, measure, **settings):
    usual = {"goal": "max", "delta": 0.05, "budget": 10**5, "seed": 0, "progress": False}
    return cpe.explore(cpe.TopK(range(arms), 1), measure, **usual | settings)


def test_a_huge_range_does_not_round_into_a_certificate():
    noise = cpe.Bounded([100, 105], [1e18, 115])
    result = explore(2, lambda trial: [120, 115][trial.arm], noise=noise, delta=1e-9, tolerance=1, budget=50)
    assert not result.certified


def test_a_tie_of_known_means_ends_once_the_other_arms_are_settled():
    pools = {0: [1, 0], 1: [0, 1], 2: [0] * 1000}
    items = {arm: range(len(pool)) for arm, pool in pools.items()}
    result = explore(
        3, lambda trial: pools[trial.arm][trial.item], noise=cpe.Bounded(0, 1), items=items, paired=False
    )
    assert result.certified
    assert result.samples < 200
    assert explore(2, lambda trial: 0.5, noise=cpe.Bounded([0.5, 0.5], 0.5)).samples == 0


def test_constant_arms_do_not_inflate_the_rounds():
    noise = cpe.Bounded([0, 0, 0.5, 0.5, 0.5], [1, 1, 0.5, 0.5, 0.5])
    assert (
        explore(
            5, lambda t: 1.0 * (t.rng.random() < 0.8 - t.arm / 2) if t.arm < 2 else 0.5, noise=noise
        ).samples
        < 500
    )


@pytest.mark.parametrize("pace", [{"rounds": 1}, {"min_round": 10_000}])
def test_few_large_rounds_still_fit_the_budget(pace):
    result = explore(3, lambda trial: trial.rng.normal(trial.arm), noise=cpe.Normal(), budget=900, **pace)
    assert result.certified


def test_a_nearly_free_arm_does_not_swallow_the_run():
    measure, price = lambda trial: trial.rng.normal(trial.arm, 1, trial.n), [1e-40, 1e-40, 1]
    assert explore(3, measure, noise=cpe.SubGaussian(1), price=price, batched=True).certified


def test_values_too_small_to_square_certify_nothing():
    assert not explore(2, lambda trial: 1e-170 * trial.rng.normal(), noise=cpe.Normal(), budget=200).certified


def test_an_oracle_that_only_sometimes_proves_an_arm_useless_still_serves():
    stages = [["start"], *([(layer, i) for i in range(3)] for layer in range(6)), ["end"]]
    paths = cpe.Path([edge for pair in pairwise(stages) for edge in product(*pair)], "start", "end")
    tolls, means = np.random.default_rng(5).integers(1, 10, 51), np.random.default_rng(1).normal(size=51)
    sets = paths.limit(dict(zip(paths.arms, tolls.tolist(), strict=True)), at_most=25)
    means = dict(zip(paths.arms, means, strict=True))
    settings = {"goal": "max", "noise": cpe.SubGaussian(1), "delta": 0.05, "tolerance": 0.3, "batched": True}
    result = cpe.explore(
        sets, lambda t: t.rng.normal(means[t.arm], 1, t.n), seed=0, progress=False, **settings
    )
    assert result.certified


def search_to_the_end_of_the_supply(sets, noise, draw, supply, delta, tolerance):
    race = start(sets, noise, delta, supply=np.full(len(sets.arms), supply), tolerance=tolerance)
    return race, [plan for plan, *_ in rounds(race, lambda arms, _: draw(arms), np.inf)]


def test_an_arm_that_is_about_to_run_out_keeps_its_bound():
    rng = np.random.default_rng(0)
    chances = rng.uniform(0.1, 0.9, 200)
    race, plans = search_to_the_end_of_the_supply(
        cpe.TopK(range(200), 3),
        cpe.Bounded(0, 1),
        lambda a: 1.0 * (rng.random(len(a)) < chances[a]),
        200,
        0.05,
        0,
    )
    assert race.finding.max_loss < 0.7
    assert not any("promoted" in plan.notes for plan in plans)


def test_a_search_that_the_supply_cannot_end_does_not_crawl():
    rng = np.random.default_rng(1)
    means, sets = rng.uniform(0.1, 0.9, 150), cpe.PerGroup({0: range(70), 1: range(70, 150)})
    race, plans = search_to_the_end_of_the_supply(
        sets, cpe.SubGaussian(0.3), lambda arms: rng.normal(means[arms], 0.3), 100, 1e-5, 0.5
    )
    assert race.finding.max_loss > 0.5
    assert len(plans) < 300


def test_a_budget_too_small_to_certify_still_gives_a_good_guess():
    means = np.linspace(1, 0, 100) ** 3

    def mean_loss(**settings):
        def measure(trial):
            return trial.rng.normal(means[trial.arm], 1, trial.n)

        runs = [explore(100, measure, budget=2000, batched=True, seed=s, **settings) for s in range(25)]
        return np.mean([1 - means[run.best[0]] for run in runs])

    alone = mean_loss(delta=None)
    assert mean_loss(noise=cpe.SubGaussian(1)) < 1.5 * alone < mean_loss(delta=None, algorithm="uniform")


def test_a_search_among_coins_takes_few_rounds():
    result = problems.fresh("coins-close-1000").explore(0)
    assert result.certified
    assert result.rounds < 200


def test_a_first_value_at_the_end_of_the_range_does_not_stall_a_search():
    def measure(trial):
        values = 1.0 * (trial.rng.random(trial.n) < (0.9 if trial.arm == 0 else 0.5))
        values[: max(3 - trial.position, 0)] = 1 - 1e-4 * trial.arm  # every arm looks perfect at first
        return values

    result = explore(60, measure, noise=cpe.Bounded(0, 1), tolerance=0.1, batched=True)
    assert result.certified
    assert result.samples < 5000


@pytest.mark.parametrize("paired", [False, True])
def test_an_exact_arm_is_measured_at_most_once(paired):
    def measure(trial):
        return 0.5 if trial.arm == 0 else trial.rng.normal(0, 1)

    result = explore(3, measure, noise=cpe.SubGaussian([0, 1, 1]), paired=paired)
    assert (result.certified, result.best) == (True, (0,))
    assert result.to_dataframe()["samples"][0] == 1


@pytest.mark.parametrize("noise", [cpe.Bounded(-6, 6), cpe.Normal(), cpe.Empirical()], ids=repr)
def test_pairing_saves_most_samples_where_arms_share_their_noise(noise):
    def measure(trial):
        shared, own = trial.rng.normal(), trial.rng.normal(0, 0.05, 4)[trial.arm]
        return shared + own + 0.05 * trial.arm

    paired, unpaired = (explore(4, measure, noise=noise, paired=each) for each in (True, False))
    assert paired.certified
    assert paired.best == (3,)
    assert paired.samples < unpaired.samples / 2


def test_a_log_of_near_ties_has_a_loss_bound_of_a_few_standard_errors():
    table = 1.0 * (np.random.default_rng(0).random((1000, 20)) < 0.5)
    frame = pd.DataFrame(table, columns=[f"m{i}" for i in range(20)]).rename_axis("item").reset_index()
    result = cpe.analyze(frame, goal="max", noise=cpe.Bounded(0, 1))
    assert not result.certified
    assert result.max_loss < 5 * (0.5 / 1000) ** 0.5
