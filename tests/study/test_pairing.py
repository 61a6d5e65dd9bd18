"""Shared seeds and items, populations, and randomness that must not repeat."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from tests.study.support import PAIR, SETS, TIED, explore, fair, finish, step, study

SHORT = TIED | {"budget": 400}


def seeds_by_arm(**settings):
    seeds = defaultdict(dict)

    def measure(trial):
        seeds[trial.arm].update(enumerate(trial.seeds, trial.position))
        assert trial.n > 1 or trial.seeds == [trial.seed]
        return [np.random.default_rng(seed).random() for seed in trial.seeds]

    explore(measure, **SHORT | settings)
    return {arm: [own[place] for place in sorted(own)] for arm, own in seeds.items()}


@pytest.mark.parametrize("paired", [False, True])
def test_a_values_seed_does_not_depend_on_how_batches_are_cut(paired):
    cuts = [{}, {"batched": True, "min_round": 50}, {"batched": 7, "min_round": 90}]
    runs = [seeds_by_arm(paired=paired, **cut) for cut in cuts]
    starts = {tuple(seeds[:20]) for run in runs for seeds in run.values()}
    assert len(starts) == (1 if paired else 4) and len(set().union(*starts)) == 20 * len(starts)


def test_a_paired_batch_has_a_stream_of_its_own():
    running, batches = study(paired=True, batched=True, min_round=400, **TIED), []
    while len(batches) < 8:
        batches += [trial for trial in step(running, 1, fair) if trial.n > 1]
    own = {trial.seed for trial in batches}
    assert len(own) == 8 and not own & {seed for trial in batches for seed in trial.seeds}


def test_a_paired_retry_stays_in_its_replicate():
    running = study(paired=True, on_failure="retry")
    [failed] = running.ask(1)
    running.fail(failed.id)
    [retry] = running.ask(1)
    assert (retry.seed, retry.attempt) == (failed.seed, 1) and retry.id != failed.id


@pytest.mark.parametrize("items", [None, range(300)])
def test_history_keeps_fresh_values_in_their_replicates(items):
    history = {"a": {7: 0.5, 90: 0.25}} if items else {"a": [0.5, 0.25]}
    running = study(paired=True, items=items, history=history, **TIED)
    seeds = {trial.id: trial.seed for trial in step(running, 1000, fair)}
    seen = running.observations().dropna(subset="id")
    by_replicate = seen["id"].map(seeds).groupby(seen["item" if items else "replicate"])
    assert set(by_replicate.nunique()) == {1} and by_replicate.size().max() == 4


def test_paired_observations_are_paired_history():
    first = explore(fair, paired=True, **SHORT)
    second = study(history=first.study.observations(), **SHORT)
    assert second.settings.paired and second.result().trace[:5] == first.trace[:5]


def test_equal_pools_are_visited_in_one_order(path):
    pools = {"a": range(200), "b": range(199, -1, -1)}
    for budget in (20, 60):
        result = explore(fair, PAIR, items=pools, paired=True, storage=path, **TIED | {"budget": budget})
    a, b = (list(items) for _, items in result.study.observations().groupby("arm")["item"])
    assert a[:20] == b[:20] != sorted(a[:20])


def test_a_pool_that_is_paired_by_default_keeps_distinct_seeds(path):
    trials = step(study(items=range(99), population=True, storage=path), 8)
    reopened = cpe.Study.open(path)
    assert reopened.settings.paired and len({trial.seed for trial in trials}) == 8
    assert [reopened.trial(id).seed for id in range(8)] == [trial.seed for trial in trials]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"items": {"a": range(10), "b": range(4)}}, "overlap but differ.*paired=False"),
        ({"items": {"a": [[1], [2]], "b": [[2]]}}, "overlap but differ"),
        ({"items": {"a": [1], "b": [2]}, "paired": True}, "same items"),
        ({"items": range(9), "population": True, "paired": False}, "depend on each other"),
        ({"population": True}, "needs items"),
        ({"paired": "yes"}, "True or False"),
    ],
)
def test_unclear_or_unsound_pools_are_refused(settings, named):
    with pytest.raises(cpe.Error, match=named):
        study(PAIR, **settings)


def test_a_population_runs_out_with_an_honest_bound():
    def measure(trial):
        return trial.item % 2 if trial.arm == "a" else trial.item // 2 % 2

    settings = {"items": range(40), "tolerance": 0}
    assert explore(measure, PAIR, **settings).certified
    result = explore(measure, PAIR, population=True, **settings)
    assert (result.stop_reason, result.samples) == ("exhausted", 80) and 0.05 < result.max_loss < 1.001


@pytest.mark.parametrize("paired", [False, True])
def test_the_order_of_items_is_none_of_numpys_usual_streams(paired):
    sequences = [np.random.SeedSequence(0), *np.random.SeedSequence(0).spawn(4)]
    data = np.array([np.random.default_rng(sequence).random(2000) for sequence in sequences])
    trials = step(study(items=range(2000), paired=paired, **TIED | {"seed": 0}), 200, fair)
    for arm in SETS.arms:
        assert data[:, [trial.item for trial in trials if trial.arm == arm]].mean(axis=1).min() > 0.3


@pytest.mark.parametrize("goal", ["max", "min"])
def test_known_amounts_count_but_are_not_stored_as_values(goal, path):
    sign = 1 if goal == "max" else -1
    result = explore(fair, PAIR.plus({"b": 0.3 * sign}), goal=goal, storage=path)
    assert result.certified and result.best == ("b",)
    assert result.study.observations()["value"].between(0, 1).all()
    with pytest.raises(cpe.Error, match="amounts"):
        study(PAIR.plus({"b": 0.1}), goal=goal, storage=path)


def test_no_stated_range_is_stored_and_resumed(path):
    settings = {"noise": cpe.Empirical(), "paired": True, "tolerance": 0.1}
    step(study(PAIR, storage=path, **settings), 50, fair)
    assert finish(cpe.Study.open(path), fair).trace == explore(fair, PAIR, **settings).trace


@pytest.mark.parametrize("shift", [0, 0.5])
def test_a_log_with_a_missing_cell_is_saved_and_goes_on(path, shift):
    rng, means = np.random.default_rng(0), {"a": 0.3, "b": 0.2}
    log = pd.DataFrame({"item": range(60), **{arm: 1.0 * (rng.random(60) < means[arm]) for arm in means}})
    log.loc[7, "b"] = np.nan
    first = cpe.analyze(log, goal="max", noise=cpe.Bounded(0, 1))
    first.study.save(path)
    saved = cpe.Study.open(path)
    assert saved.result().trace == first.trace and (first.missing, first.history_size) == (1, 119)
    result = finish(saved, lambda trial: trial.rng.random() < means[trial.arm] + shift)
    assert "shifted" in result.message if shift else result.certified and result.best == ("a",)
