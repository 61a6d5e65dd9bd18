"""Values that plainly contradict the assumptions withhold the certificate. Honest ones pass."""

import re

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.study import Recording
from tests.study.support import PAIR, TIED, explore, finish, streams, study

GAUSSIAN = {"noise": cpe.SubGaussian(1), "tolerance": 0.1, "batched": True}


def normal(means, sigma=1):
    return lambda trial: trial.rng.normal(means[trial.arm], sigma, trial.n)


@pytest.mark.parametrize("algorithm", ["race", "clucb"])
def test_a_sigma_that_is_far_too_small_halts(algorithm):
    measure = normal({"a": 0, "b": 3}, sigma=10)
    for seed in range(20):
        result = explore(measure, PAIR, seed=seed, algorithm=algorithm, **GAUSSIAN)
        assert result.stop_reason == "halted" and "stated sigma of 1" in result.message
    result.study.update(noise=cpe.SubGaussian(10))
    assert result.study.run(measure).certified


def test_a_certificate_waits_for_a_few_values_even_past_the_budget():
    measure = normal({"a": 0, "b": 500})
    short = explore(measure, PAIR, budget=6, **GAUSSIAN)
    assert (short.stop_reason, short.max_loss) == ("budget", np.inf) and short.checks
    short.study.update(budget=100)
    result = short.study.run(measure)
    assert result.certified and result.to_dataframe()["samples"].max() == 8


def test_an_exact_arm_that_varies_halts():
    running = study(PAIR, noise=cpe.SubGaussian({"a": 0, "b": 1}), history={"a": [1, 2]})
    assert "arm 'a'" in finish(running, normal({"a": 1, "b": 9})).message


@pytest.mark.parametrize(
    ("draw", "fault"),
    [
        (lambda trial: trial.rng.random(trial.n) < 0.5, "distinct"),
        (lambda trial: [1.0 * (trial.arm == "a")] * trial.n, "only 1 distinct"),
        (lambda trial: trial.rng.lognormal(0, 1, trial.n).clip(0, 30), "skewed"),
    ],
)
def test_values_that_are_not_gaussian_halt_until_the_noise_is_restated(draw, fault):
    for seed in range(3):
        result = explore(draw, PAIR, seed=seed, **GAUSSIAN | {"noise": cpe.Normal()})
        assert result.stop_reason == "halted" and fault in result.message
    result.study.update(noise=cpe.Bounded(0, 30), tolerance=0.3)
    assert result.study.run(draw).certified


def test_gaussian_noise_is_not_certified_on_a_few_items_that_repeat():
    settings = {"noise": cpe.Normal(), "items": range(12), "population": True, "tolerance": 1e3}
    assert not explore(lambda trial: (trial.arm == "a") + trial.item % 2, PAIR, **settings).certified


def test_a_replay_of_few_timings_is_blamed_on_the_recording():
    running = study(PAIR, noise=cpe.Normal())
    running.mark_replayed(Recording("timings.csv", 6, 0))
    result = finish(running, lambda trial: trial.rng.choice([1.0, 1.1, 1.3]))
    assert "recording" in result.message and "plainly" not in result.message


@pytest.mark.parametrize("capped", [False, True])
def test_a_script_that_repeats_its_noise_is_noticed(path, capped):
    def script(budget):
        rngs = {"a": np.random.default_rng(0), "b": np.random.default_rng(1)}
        settings = TIED | {"noise": cpe.SubGaussian(1), "budget": budget, "storage": path}
        return explore(lambda trial: min(rngs[trial.arm].normal(), 0.3 if capped else 9), PAIR, **settings)

    assert script(80).stop_reason == "budget"
    assert re.match(r"After about [34]\d values .* repeats exactly", script(160).message)


def test_a_repeat_is_noticed_in_a_long_run():
    values = np.random.default_rng(0).random(100_000)
    running = study(PAIR, history={"a": np.append(values, values[:5000])})
    assert "repeats exactly" in running.result().message


def with_a_new_arm(shift, seed, **settings):
    """The new arm c is the worst, unless the shift is taken for its merit."""
    rng, means = np.random.default_rng(seed), {"a": 0.5, "b": 0.2, "c": 0.0}
    history = {arm: rng.normal(means[arm], 1, 3000) for arm in "ab"}
    measure = normal({arm: mean + shift for arm, mean in means.items()})
    return explore(measure, cpe.TopK(["a", "b", "c"], 1), history=history, seed=seed, **GAUSSIAN | settings)


@pytest.mark.parametrize("shift", [0.9, 3])
def test_fresh_values_show_that_history_has_shifted(shift):
    results = [with_a_new_arm(shift, seed) for seed in range(10)]
    assert all("shifted" in result.message and not result.certified for result in results)


def test_history_that_has_not_shifted_needs_few_checks():
    results = [with_a_new_arm(0, seed) for seed in range(10)]
    assert all(result.certified and result.best == ("a",) for result in results)
    fresh = sum(result.to_dataframe()["samples"] - [3000, 3000, 0] for result in results)
    assert 0 < fresh[0] + fresh[1] < fresh[2]


def test_history_alone_needs_no_checks():
    rng = np.random.default_rng(0)
    assert study(PAIR, history={"a": rng.random(900) < 0.8, "b": rng.random(700) < 0.2}).result().certified


def test_arms_that_drift_together_are_measured_in_several_passes():
    def run(seed):
        clock = [0]

        def measure(trial):
            times = clock[0] + np.arange(trial.n)
            clock[0] += trial.n
            return times / 5000 + trial.rng.normal(0, 0.5, trial.n)

        return explore(measure, PAIR, seed=seed, rounds=4, **GAUSSIAN | {"budget": 8000})

    for seed in range(3):
        a, b = streams(run(seed).study).values()
        assert abs(np.mean(a) - np.mean(b)) < 0.1


def test_a_cache_that_never_varies_is_named():
    result = explore(lambda trial: 1.0 * (trial.arm == "a"), PAIR)
    assert "varied" in str(result)


def test_honest_values_raise_no_alarm():
    from benchmarks import guards

    for name in guards.KINDS:
        assert guards.trial_runs(name, runs=4)["false alarms"] == 0
