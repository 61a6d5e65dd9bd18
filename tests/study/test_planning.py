"""Plans, against what runs go on to take."""

import math

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.study import planning
from tests.study.support import SETS, TIED, explore, study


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


def test_one_tolerance_needs_no_list_and_a_bad_one_is_named():
    assert list(study().plan(0.5, seconds=0.1)["tolerance"]) == [0.5]
    for bad in ("0.1", [], [-1], True):
        with pytest.raises(cpe.Error, match="tolerance"):
            study().plan(bad)
