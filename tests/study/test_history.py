"""Earlier observations and finite pools."""

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from tests.study.support import MEANS, PAIR, SETS, TIED, explore, fair, scripted, streams, study, table

DRAWS = table(MEANS, 5000)
SCORES = table(MEANS, 300)


def score(trial):
    return SCORES[trial.arm][trial.items]


@pytest.mark.parametrize("lengths", [(0, 2, 3, 1), (5000, 5000, 3, 5000), (5000,) * 4])
def test_history_is_read_as_the_first_draws_and_steers_nothing(lengths):
    history = {arm: DRAWS[arm][:length] for arm, length in zip(MEANS, lengths, strict=True)}
    fresh = explore(scripted(DRAWS, None))
    result = explore(lambda t: DRAWS[t.arm][len(history[t.arm]) + t.position], history=history)
    assert result.trace == fresh.trace and result.history_size == sum(lengths)
    assert result.samples == np.maximum(fresh.to_dataframe()["samples"] - list(lengths), 0).sum()


def test_history_is_free_and_all_of_it_is_in_the_estimates():
    mixed = np.random.default_rng(0).permutation([0.2] * 900 + [1.0] * 100)
    result = explore(pytest.fail, PAIR, budget=0, history={"a": mixed, "b": [0.25]})
    assert (result.samples, result.cost, result.best, result.certified) == (0, 0, ("a",), False)
    assert list(result.to_dataframe()["estimate"]) == pytest.approx([0.28, 0.25])


def test_history_does_not_use_up_a_fixed_budget():
    history = {arm: values[:50] for arm, values in DRAWS.items()}
    result = cpe.explore(SETS, fair, goal="max", budget=40, algorithm="uniform", history=history)
    assert result.samples == 40 and set(result.to_dataframe()["samples"]) == {60}


def test_observations_pass_from_study_to_study():
    first = explore(fair, **TIED | {"budget": 50})
    second = explore(fair, history=first.study.observations(), **TIED | {"budget": 50})
    assert all(streams(second.study)[arm][: len(old)] == old for arm, old in streams(first.study).items())
    assert second.study.observations()["id"].isna().sum() == 50
    assert second.study.observations()["value"].nunique() == 100


def test_a_moving_window_of_history_repeats_no_seed():
    window, settings = explore(fair, **TIED | {"budget": 40}).study.observations(), TIED | {"budget": 40}
    for _ in range(2):
        seen = explore(fair, history=window, **settings).study.observations()
        assert seen["value"].nunique() == 80
        window = seen.tail(40)


def test_values_that_overtook_a_missing_one_are_no_history(caplog):
    first = study(PAIR, min_round=40)
    for trial in first.ask():
        if (trial.arm, trial.position) != ("a", 3):
            first.tell(trial.id, 0.5)
    seen = first.observations()
    kept = streams(study(PAIR, history=seen, budget=0))
    assert len(seen) == first.result().samples and "left out" in caplog.text
    assert (len(kept["a"]), kept["b"]) == (3, streams(first)["b"])


@pytest.mark.parametrize("items", [None, [{"text": n} for n in range(30)], [(n, None) for n in range(30)]])
def test_every_label_makes_the_round_trip(items):
    sets = cpe.TopK([3, 10, None, "3", ("a", 1), 2.5], 1)
    first = explore(fair, sets, items=items, **TIED | {"budget": 60}).study.observations()
    second = study(sets, items=items, history=first, budget=0).observations()

    def rows(table):
        return sorted(map(repr, table.drop(columns="id").to_numpy().tolist()))

    assert rows(second) == rows(first)


def test_counts_are_shuffled():
    counts = pd.DataFrame({"arm": ["a", "a", "b", "b"], "value": [1, 0, 0, 1], "count": [400, 600, 400, 600]})
    running = study(PAIR, history=counts)
    assert running.result().best == ("b",)
    assert sum(streams(running)["a"]) == 400 and 20 < sum(streams(running)["a"][:100]) < 60


@pytest.mark.parametrize("settings", [{}, {"batched": True}, {"n_jobs": 4}, {"delta": None, "budget": 10**4}])
def test_no_arm_gets_an_item_twice(settings):
    result = explore(score, items=range(300), tolerance=0, **settings)
    seen = result.study.observations()
    assert result.best == ("a", "b") and not seen.duplicated(["arm", "item"]).any()
    assert all(SCORES[row.arm][row.item] == row.value for row in seen.itertuples())
    assert "these items" in result.assumptions[0]


def test_each_arm_has_its_own_random_order():
    seen = explore(fair, items=range(300), paired=False, **TIED | {"budget": 200}).study.observations()
    orders = [tuple(items[:20]) for _, items in seen.groupby("arm")["item"]]
    assert len({*orders, *(tuple(sorted(order)) for order in orders)}) == 8


def test_a_tie_ends_when_the_pools_do():
    pools = {"a": [{"text": "x"}, {"text": "y"}], "b": list("uvwxyz")}
    result = explore(lambda trial: 0.5, PAIR, items=pools, tolerance=0)
    assert (result.certified, result.max_loss, result.samples) == (True, 0, 8)
    assert list(result.to_dataframe()["low"]) == list(result.to_dataframe()["high"]) == [0.5, 0.5]


@pytest.mark.parametrize("batched", [False, True])
def test_history_is_a_cache_for_items(batched):
    # Only the successes are cached: read first, they would mislead.
    cache = {arm: {int(item): 1.0 for item in np.flatnonzero(SCORES[arm])} for arm in "cd"}
    fresh = explore(score, items=range(300), batched=batched)
    cached = explore(score, items=range(300), batched=batched, history=cache)
    assert cached.trace == fresh.trace and cached.samples < fresh.samples
    assert not cached.study.observations().duplicated(["arm", "item"]).any()
    assert cached.to_dataframe()["estimate"].iloc[3] < 0.4
    assert explore(pytest.fail, items=range(300), history=cached.study.observations()).trace == fresh.trace
