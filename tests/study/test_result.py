import json
import math
import pickle
import re
from dataclasses import FrozenInstanceError
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from cpe_opt.study.facts import Recording
from tests.study.support import MEANS, PAIR, SETS, coin, explore, fair, finish, step, study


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


def test_looking_does_not_change_the_run():
    running = study()
    step(running, 20)
    running.plan([0.2], seconds=0.05)
    assert running.run(coin, callback=lambda result: result.rivals() is None) == explore()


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


def exactly(sets, means, goal="max", **settings):
    """A study in which each arm always gives its mean."""
    mean = dict(zip(sets.arms, means, strict=True))
    return cpe.explore(sets, lambda trial: mean[trial.arm], goal=goal, seed=0, **settings)


@pytest.mark.parametrize("goal", ["max", "min"])
@pytest.mark.parametrize(
    ("sets", "feasible"),
    [
        (cpe.TopK(range(6), 2), lambda v: sum(v) == 2),
        (cpe.Subset(range(6)).plus([-0.5, -0.5, -0.2, -0.9, 0, -0.4]), lambda v: True),
        (
            cpe.Assignment(list(product("ab", "xyz"))),
            lambda v: sum(v[:3]) == sum(v[3:]) == 1 and v[:3] != v[3:],
        ),
        (cpe.TopK(range(6), 2).limit(dict(enumerate([1, 2, 3, 4, 5, 6])), at_most=6), None),
    ],
    ids=["top-k", "subset", "assignment", "limited"],
)
def test_each_gap_is_that_of_the_best_set_that_differs_on_the_arm(sets, feasible, goal):
    feasible = feasible or (lambda v: sum(v) == 2 and np.dot(v, range(1, 7)) <= 6)
    means = np.random.default_rng(0).random(6)
    result = exactly(sets, means, goal, budget=60, algorithm="uniform")
    every = np.array([v for v in product((0, 1), repeat=6) if feasible(v)])
    totals = result.settings.sign * every @ (means + (0 if sets.amounts is None else sets.amounts))
    best = every[totals.argmax()]
    expected = {
        arm: ("drop" if best[i] else "add", pytest.approx(totals.max() - totals[differ].max()))
        for i, arm in enumerate(sets.arms)
        if (differ := every[:, i] != best[i]).any() and (isinstance(sets, cpe.Subset) or not best[i])
    }
    rivals = result.rivals()
    assert {row.arm: (row.change, row.gap) for row in rivals.itertuples()} == expected
    assert rivals["gap"].is_monotonic_increasing and "max_loss" not in rivals
    assert list(result.to_dataframe()["estimate"]) == pytest.approx(means)


def test_rivals_are_sorted_by_what_is_proven_and_stay_as_they_were():
    means = {"a": 0.8, "b": 0.79, "c": 0.1}

    def measure(trial):
        return 1.0 * (trial.rng.random(trial.n) < means[trial.arm])

    early, twin = (explore(measure, cpe.TopK(list(means), 1), budget=600, batched=True) for _ in range(2))
    expected = twin.rivals()
    early.study.update(budget=math.inf, tolerance=0.05)
    late = early.study.run(measure)
    assert early.rivals().equals(expected) and pickle.loads(pickle.dumps(early)).rivals().equals(expected)

    assert list(expected["status"]) == ["in the running", "ruled out"] and expected["arm"][1] == "c"
    assert expected["max_loss"][0] == pytest.approx(early.max_loss, rel=0.05)
    assert early.contenders == tuple({"a", "b"} - set(early.best)) and late.contenders == ()
    assert "(in the running)" in str(early) and "in the running" in early._repr_html_()
    assert early.to_dict()["rivals"] == expected.to_dict("records")


def test_a_late_leader_is_the_guess_and_a_set_with_a_smaller_bound_is_named_too():
    def measure(trial):
        return np.random.default_rng([trial.seed, trial.arm]).random()

    def names_a_safer_set(seed):
        running, named = study(cpe.TopK(range(2), 1), tolerance=0, budget=2000, seed=seed), False
        step(running, 300, measure)
        for _ in range(60):
            step(running, 20, measure)
            result = running.result()
            assert result.best[0] == result.to_dataframe()["estimate"].argmax()
            named |= (safer := "Safer: " in str(result))
            assert safer == (result.trace[-1].max_loss < 0.75 * result.max_loss)
        return named

    assert any(map(names_a_safer_set, range(20)))


@pytest.mark.parametrize(
    ("sets", "noise"),
    [
        (cpe.PerGroup({1: ["a"], 2: ["b", "c"]}), cpe.Bounded(0, 1)),
        (cpe.TopK(list("abc"), 2), cpe.Bounded([1, 0, 0], 1)),
    ],
)
def test_a_chosen_arm_that_needs_no_values_hides_no_gap(sets, noise):
    result = explore(lambda trial: {"b": 0.75, "c": 0.25}[trial.arm], sets=sets, noise=noise)
    assert result.best == ("a", "b") and result.rivals()[["arm", "gap"]].to_numpy().tolist() == [["c", 0.5]]


def test_many_ties_are_named():
    sets = cpe.TopK(range(9), 2)
    tied = exactly(sets, [0.7] * 6 + [0.1] * 3, budget=90, algorithm="uniform")
    assert tied.ties == 4 and "4 rivals are level" in str(tied)
    assert "Ties" not in str(exactly(sets, np.arange(9.0), budget=90, algorithm="uniform"))


@pytest.mark.parametrize("paired", [False, True])
def test_the_guess_and_the_table_use_history_that_no_round_has_reached(paired):
    history = {"a": dict.fromkeys(range(50), 0), "b": dict.fromkeys(range(100), 1)}
    for seed in range(20):
        result = study(PAIR, items=range(100), history=history, seed=seed, paired=paired).result()
        table = result.to_dataframe()
        assert result.best == ("b",) and list(table["samples"]) == [50, 100]
        assert list(table["estimate"]) == [0, 1] and table["high"][0] <= 0.5 and table["low"][1] == 1


def test_paired_gaps_are_taken_on_shared_items():
    """Items differ far more than arms do, and b has only the easier ones, so its plain mean flatters it."""
    ease = np.linspace(0.1, 0.9, 200)
    history = {"a": dict(enumerate(ease)), "b": {item: ease[item] - 0.05 for item in range(100, 200)}}
    result = study(PAIR, items=range(200), history=history, paired=True).result()
    assert result.to_dataframe()["mean"].argmax() == 1
    assert result.best == ("a",) and result.rivals()["gap"][0] == pytest.approx(0.05, abs=0.01)


def test_a_study_says_what_it_waits_for():
    waiting = study()
    assert "waits for more trials to be asked for" in waiting.result().verdict
    waiting.ask(2)
    assert "waits for the values of 2 pending trials" in waiting.result().verdict


def test_the_verdict_says_if_no_arm_ever_varied():
    assert "No arm ever varied" in explore(lambda trial: MEANS[trial.arm]).verdict
    assert "varied" not in explore().verdict


def test_the_verdict_counts_failures():
    def measure(trial):
        if trial.id in (20, 30):
            raise OSError
        return coin(trial)

    result = explore(measure, on_failure=0)
    assert result.certified and "2 failed trials" in result.verdict


def test_the_verdict_counts_abandoned_and_corrected_trials():
    running = study()
    first, second = running.ask(2)
    running.abandon([first.id])
    running.tell(second.id, 0.1)
    running.correct(second.id, 1)
    result = running.run(coin)
    assert result.certified and "1 abandoned trial and 1 corrected trial" in result.verdict
    assert result.to_dict()["abandoned"] == 1 and "not new measurements" in " ".join(result.assumptions)


def test_a_value_outside_the_range_leaves_nothing_proven_until_the_range_is_widened():
    running = study()
    step(running, 60)
    with pytest.raises(cpe.Error):
        running.tell(running.ask(1)[0].id, 1.5)
    halted = running.result()
    assert halted.max_loss == math.inf and set(halted.rivals()["status"]) == {"in the running"}
    assert np.isinf(halted.to_dataframe()[["low", "high"]]).all(axis=None) and halted.more_items is None
    running.update(noise=cpe.Bounded(0, 2))
    assert "stated anew" in running.run(coin).verdict


def test_a_replay_is_marked_everywhere(tmp_path):
    with study(storage=tmp_path / "a.db") as replay:
        replay.mark_replayed(Recording("old.csv", 1200, 0))
        finish(replay)
    with cpe.Study.open(tmp_path / "a.db") as opened:
        result = opened.result()
    page = cpe.report.write_html(result, tmp_path / "a.html").read_text("utf-8")
    for text in (str(result), result._repr_html_(), result.to_dict()["verdict"], page):
        assert "Replay. Certified" in text and "from the 1,200 in old.csv" in text
    assert page.count("Replay: recorded values") == page.count("<svg")


@pytest.mark.parametrize("paired", [False, True])
def test_with_no_stated_range_the_verdict_gives_the_range_and_a_value_that_would_overturn_it(paired):
    def minutes(trial):
        return trial.rng.uniform(10, 20) + {"a": 0, "b": 3}[trial.arm]

    result = explore(minutes, PAIR, goal="min", noise=cpe.Empirical(), tolerance=0.5, paired=paired)
    table, values = result.to_dataframe(), result.study.observations()["value"]
    low, high = map(float, re.search(r"between (\S+) and ([\d.]+\d)", result.verdict).groups())
    assert result.certified and 5 < low < values.min() and values.max() < high < 28
    assert [low, high] == pytest.approx(list(table.loc[0, ["range_low", "range_high"]]), rel=0.01)
    assert (table["low"] < [15, 18]).all() and (table["high"] > [15, 18]).all()
    assert ("on any one seed" in result.verdict) == ("same seeds" in " ".join(result.assumptions)) == paired

    rarity, distance = re.search(
        r"one value in (\d+) of arm a lay about (\S+) above", result.verdict
    ).groups()
    assert float(distance) / int(rarity) == pytest.approx(3 + result.max_loss, rel=0.25)


def test_with_no_stated_range_the_verdict_says_how_few_values_dismissed_an_arm():
    level = {"a": 10, "b": 9.5} | dict.fromkeys(range(20), 0)
    sets = cpe.TopK(list(level), 1)
    result = explore(lambda trial: level[trial.arm] + trial.rng.random(), sets, noise=cpe.Empirical())
    fewest = result.to_dataframe()["samples"].min()
    assert 20 <= fewest < 200 and f"not chosen has as few as {fewest} values" in result.verdict


def test_a_verdict_says_whom_it_is_about_and_counts_missing_cells():
    assert "about these items" in study(items=range(9)).result().assumptions[0]
    assert "about that population" in study(items=range(9), population=True).result().assumptions[0]
    log = pd.DataFrame({"item": range(200), "a": [1.0] * 190 + [None] * 10, "b": [0, 1] * 100})
    result = cpe.analyze(log, goal="max", noise=cpe.Bounded(0, 1))
    assert "10 missing cells" in result.verdict and result.to_dataframe()["low"][0] < 0.95
    assert "10 skipped items" in cpe.analyze(log, goal="max", noise=cpe.Bounded(0, 1), missing="skip").verdict


def test_the_manual_names_every_column():
    page, result = (Path(__file__).parents[2] / "docs" / "results.md").read_text("utf-8"), explore(budget=50)
    columns = [*result.to_dataframe(), *result.rivals(), *result.study.plan(1)]
    assert [column for column in columns if f"`{column}`" not in page] == ["tolerance"]
