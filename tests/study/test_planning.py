"""Plans, against what runs go on to take."""

import math

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from cpe_opt.study.results import planning
from tests.study.support import PAIR, SETS, TIED, explore, study, table


def test_the_plan_matches_what_runs_go_on_to_take(monkeypatch):
    monkeypatch.setattr(planning, "_PLAYS", 3)
    ratios = []
    for seed in range(8):
        means = np.random.default_rng(seed).uniform(0.4, 0.6, 8)

        def measure(trial, means=means):
            return trial.rng.random(trial.n) < means[trial.arm]

        early = explore(measure, cpe.TopK(range(8), 3), seed=seed, budget=600, batched=True, price=2)
        plan = early.study.plan([0.03, 0.3, 5], seconds=1000)
        assert list(plan["tolerance"]) == [5, 0.3, 0.03] and plan["more_samples"].is_monotonic_increasing
        assert plan["more_samples"].iloc[0] == 0 and list(plan["more_cost"]) == list(2 * plan["more_samples"])
        early.study.update(budget=math.inf, tolerance=0.03)
        ratios.append(plan["more_samples"].iloc[-1] / (early.study.run(measure).samples - early.samples))
    assert 1 / 2.5 < np.exp(np.mean(np.log(ratios))) < 2.5


def test_a_plan_before_any_data_assumes_a_tie(monkeypatch):
    monkeypatch.setattr(planning, "_PLAYS", 1)
    monkeypatch.setattr(planning, "_VALUES_PER_PLAY", 5000)
    plan = study(**TIED).plan(seconds=1000).set_index("tolerance")["more_samples"]
    assert plan[0] == math.inf and plan[0.02] == pytest.approx(4 * plan[0.05] * 25 / 16, rel=0.05)
    with pytest.raises(cpe.Error, match="delta"):
        cpe.Study(SETS, goal="max", budget=5).plan()


def test_one_tolerance_needs_no_list_and_a_bad_one_is_named():
    assert list(study().plan(0.5, seconds=0.1)["tolerance"]) == [0.5]
    for bad in ("0.1", [], [-1], True):
        with pytest.raises(cpe.Error, match="tolerance"):
            study().plan(bad)


def twins(items, gap, own=0.02):
    """Two arms whose values are mostly their item's."""
    rng = np.random.default_rng(0)
    shared = rng.uniform(0.2, 0.8, items)
    return {"a": shared + gap + rng.uniform(-own, own, items), "b": shared + rng.uniform(-own, own, items)}


@pytest.mark.parametrize("noise", [cpe.Bounded(0, 1), cpe.Empirical()], ids=repr)
def test_a_paired_plan_keeps_the_dependence_and_looks_past_the_end_of_a_log(noise):
    """As independent arms, these would take tens of thousands of items."""
    scores = twins(20_000, 0.006)
    log = pd.DataFrame({"item": range(60), **{arm: values[:60] for arm, values in scores.items()}})
    early = cpe.analyze(log, goal="max", noise=noise, items=range(20_000), batched=True)
    planned = early.study.plan(0, seconds=100).iloc[0]
    late = early.study.run(lambda trial: scores[trial.arm][trial.items])
    assert late.certified and 1 / 3 < planned["more_items"] / (late.samples / 2) < 3
    assert planned["more_samples"] == 2 * planned["more_items"]


def test_a_short_log_says_how_much_more_it_needs_until_the_study_goes_on():
    log = pd.DataFrame({"item": range(40), **twins(40, 0.05)})
    short, stale = (cpe.analyze(log, goal="max", noise=cpe.Bounded(0, 1)) for _ in range(2))
    assert "the log is too short" in short.verdict and 0 < short.more_items < math.inf
    assert "more items would decide it" in str(short) and short.advice in short._repr_html_()
    stale.study.tell(stale.study.ask(1)[0].id, 0.5)
    assert stale.more_items is None


def test_a_pool_ends_a_plan_and_its_cache_is_free():
    history = {"a": dict.fromkeys(range(80), 0.5), "b": dict.fromkeys(range(20, 100), 0.5)}
    tied = study(PAIR, items=range(100), history=history, tolerance=0, paired=False)
    assert tied.plan(0, seconds=100).iloc[0]["high"] <= 40


def test_a_play_that_is_cut_short_comes_near_a_whole_one():
    early = explore(
        sets=PAIR, measure=lambda trial: trial.rng.random(trial.n), budget=2000, tolerance=0, batched=True
    )
    cut, whole = (early.study.plan(0.01, seconds=seconds)["more_samples"][0] for seconds in (0, 100))
    assert 1 / 3 < cut / whole < 3


def test_known_amounts_count_in_a_plan():
    def more(sets):
        return study(sets, history=table({"a": 0.5, "b": 0.5}, 30)).plan(0.02, seconds=0)["more_samples"][0]

    assert more(PAIR.plus({"a": 0.7})) < more(PAIR) / 3
