import json
import math
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.evidence.intervals import intervals
from cpe_opt.evidence.tally import Tally
from cpe_opt.study import planning
from tests.study.support import PAIR, SETS, TIED, coin, explore, fair, finish, step, study


def test_a_result_is_a_frozen_snapshot():
    running = study()
    step(running, 10)
    early = running.result()
    table = early.to_dataframe()
    finish(running)
    assert early.samples == 10 and early.to_dataframe().equals(table)
    assert pickle.loads(pickle.dumps(early)) == early
    with pytest.raises(FrozenInstanceError):
        early.certified = True


def test_looking_does_not_change_the_run(monkeypatch):
    monkeypatch.setattr(planning, "_PLAYS", 1)
    running = study()
    step(running, 20)
    running.plan([0.2])
    assert running.run(coin, callback=lambda result: result.to_dataframe() is None) == explore()


def test_the_printed_form_gives_the_verdict_first_and_what_it_assumes():
    lines = str(explore()).splitlines()
    assert lines[0].startswith("Certified: with probability at least 95%") and lines[1] == "Best set: a, b"
    assert "independent" in lines[-1] and "between 0 and 1" in lines[-1]
    assert str(explore(budget=9)).startswith("Not certified: the budget is spent.")
    assert str(cpe.explore(SETS, coin, goal="max", budget=9)).startswith("Best guess, with no guarantee")


def test_labels_stay_text():
    sets = cpe.TopK([("<script>", np.int64(1)), "b&c", frozenset({1})], 1)
    result = explore(fair, sets, noise=cpe.Normal(), budget=2)
    assert "<script>" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert plain["undecided"][0] == ["<script>", 1] and plain["max_loss"] is None and plain["samples"] == 2


def test_before_any_round_the_range_alone_bounds_the_loss():
    noise = cpe.Bounded([0, 4, 0, 0], [9, 6, 3, 2])
    result = study(noise=noise).result()
    assert (result.best, result.max_loss) == (("a", "b"), pytest.approx(3))


def test_a_halt_gives_advice_and_no_bound():
    result = explore(lambda t: 1.0 * (t.rng.random(t.n) < 0.5), PAIR, noise=cpe.Normal(), batched=True)
    assert (result.stop_reason, result.certified, result.max_loss) == ("halted", False, math.inf)
    assert "Bounded" in str(result)


def test_max_loss_holds_when_a_budget_cuts_the_run():
    means = np.array([0.5, 0.45, 0.3, 0.1])
    for seed in range(30):
        result = explore(
            lambda trial: trial.rng.random(trial.n) < means[trial.arm],
            cpe.TopK(range(4), 1),
            **{"seed": seed, "budget": 5 + 7 * seed, "delta": 0.001, "batched": True},
        )
        assert means.max() - means[result.best[0]] <= result.max_loss <= 1 + 1e-12


@pytest.mark.parametrize("noise", [cpe.Bounded(0, 1), cpe.SubGaussian(1), cpe.Normal()])
def test_intervals_hold_together_at_all_times(noise):
    """Each arm is a run here, with a chance of 0.2 to miss. Intervals a quarter as wide miss more often."""
    runs, rng = 400, np.random.default_rng(0)
    arms, tally, model = np.arange(runs), Tally(runs), noise.for_arms(range(runs))
    missed, missed_if_narrow = np.zeros(runs, bool), np.zeros(runs, bool)
    for _ in range(60):
        values = 1.0 * (rng.random(runs) < 0.5) if model.values else rng.normal(0.5, 1, runs)
        tally.add(arms, np.ones(runs, np.int64), values)
        bounds = intervals(tally, model, 0.2 * runs, None)
        missed |= (bounds.low > 0.5) | (bounds.high < 0.5)
        missed_if_narrow |= np.abs(tally.means - 0.5) > (bounds.high - bounds.low) / 8
    assert missed.mean() < 0.2 < missed_if_narrow.mean()


def test_the_plan_matches_what_runs_go_on_to_take(monkeypatch):
    monkeypatch.setattr(planning, "_PLAYS", 3)
    ratios = []
    for seed in range(8):
        means = np.random.default_rng(seed).uniform(0.4, 0.6, 8)

        def measure(trial, means=means):
            return trial.rng.random(trial.n) < means[trial.arm]

        early = explore(measure, cpe.TopK(range(8), 3), seed=seed, budget=600, batched=True, price=2)
        plan = early.study.plan([0.03, 0.3, 5])
        assert list(plan["tolerance"]) == [5, 0.3, 0.03] and plan["more_samples"].is_monotonic_increasing
        assert plan["more_samples"].iloc[0] == 0 and list(plan["more_cost"]) == list(2 * plan["more_samples"])
        early.study.update(budget=math.inf, tolerance=0.03)
        ratios.append(plan["more_samples"].iloc[-1] / (early.study.run(measure).samples - early.samples))
    assert 1 / 2.5 < np.exp(np.mean(np.log(ratios))) < 2.5


def test_a_plan_before_any_data_assumes_a_tie(monkeypatch):
    monkeypatch.setattr(planning, "_PLAYS", 1)
    monkeypatch.setattr(planning, "_VALUES_PER_PLAY", 5000)
    plan = study(**TIED).plan().set_index("tolerance")["more_samples"]
    assert plan[0] == math.inf and plan[0.02] == pytest.approx(4 * plan[0.05] * 25 / 16, rel=0.05)
    with pytest.raises(cpe.Error, match="delta"):
        cpe.Study(SETS, goal="max", budget=5).plan()
