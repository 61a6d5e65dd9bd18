import math
import pickle
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from cpe_opt.study import RefusedValueError, TrialError
from tests.study.support import (
    COINS,
    PAIR,
    SETS,
    TIED,
    coin,
    explore,
    fair,
    finish,
    race_class,
    step,
    streams,
    study,
)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"goal": None}, "goal is required"),
        ({"goal": "maximize"}, "goal"),
        ({"noise": None}, "delta needs noise"),
        ({"noise": (0, 1)}, "noise must be"),
        ({"delta": 0}, "delta"),
        ({"delta": 95}, "delta"),
        ({"delta": math.nan}, "delta"),
        ({"delta": None}, "give delta"),
        ({"tolerance": 0}, "exact tie"),
        ({"tolerance": -1}, "tolerance"),
        ({"budget": 2.5}, "budget"),
        ({"budget": "10"}, "budget"),
        ({"budget": True}, "budget"),
        ({"max_cost": 5}, "needs price"),
        ({"price": {"a": 1}}, "price has no number for arm 'b'"),
        ({"price": [1, 1, -1, 1]}, "price must be 0 or more"),
        ({"algorithm": "best"}, "algorithm must be one of"),
        ({"solver": "gurobi"}, "solver"),
        ({"algorithm": "clucb", "solver": "lp"}, "takes no solver"),
        ({"on_failure": "skip"}, "on_failure"),
        ({"on_failure": 2}, "on_failure.*outside the bounds"),
        ({"seed": -1}, "seed"),
        ({"rounds": 0}, "rounds"),
        ({"min_round": 0}, "min_round"),
        ({"batched": "yes"}, "batched"),
        ({"items": []}, "empty"),
        ({"items": 100}, "sequence"),
        ({"items": [1, 2, 1]}, "lists 1 2 times"),
        ({"items": range(10**12)}, "limit"),
        ({"items": {"a": [1]}}, "no pool for arm 'b'"),
        ({"history": [1, 2]}, "history must"),
        ({"history": {"a": [0, 7]}}, "history: arm 'a'.*7"),
        ({"history": {"A": [0]}}, "none of the study's arms"),
        ({"history": pd.DataFrame({"arm": ["a"]})}, "'value'"),
        ({"history": {"a": [0]}, "items": range(5)}, "from item to value"),
        ({"history": {"a": {"x": 0}}, "items": range(5)}, "no item of arm 'a'"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"executor": 4}, "executor"),
        ({"timeout": -1}, "timeout"),
        ({"callback": 1}, "callback"),
    ],
)
def test_bad_settings_are_refused_before_anything_happens(settings, named, tmp_path):
    with pytest.raises(cpe.Error, match=named):
        explore(pytest.fail, storage=tmp_path / "s.db", **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "value", [1, True, np.bool_(1), np.float32(1), np.int8(1), [1], Decimal(1), np.array(1.0)]
)
def test_any_kind_of_number_is_a_value(value):
    running = study()
    step(running, 1, lambda trial: value)
    assert streams(running) == {"a": [1.0]}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda v: v[1:],
        lambda v: v[0],
        lambda v: v[:, None],
        lambda v: [*v[1:], "0"],
        lambda v: [*v[1:], None],
        lambda v: np.append(v[1:], np.nan),
        lambda v: np.ma.masked_array(v, mask=v >= 0),
    ],
)
def test_a_batch_must_be_whole_and_clean(spoil):
    running = study(batched=True, min_round=40, **TIED)
    while (trial := running.ask(1)[0]).n == 1:
        running.tell(trial.id, 0.5)
    with pytest.raises(cpe.Error, match=repr(trial.arm)):
        running.tell(trial.id, spoil(fair(trial)))
    assert running.pending == [trial]


def test_a_number_caps_the_batches():
    sizes = []
    explore(lambda trial: sizes.append(trial.n) or fair(trial), **TIED | {"budget": 3000, "batched": 7})
    assert max(sizes) == 7 and sum(sizes) == 3000


def test_tell_many_is_all_or_none():
    running = study()
    a, b, c = (trial.id for trial in running.ask(3))
    for pairs in ([(a, 1), (b, "2")], [(b, 1), (a, 0), (b, 0)]):
        with pytest.raises(TrialError) as refusal:
            running.tell_many(pairs)
        assert refusal.value.trial == b and len(running.pending) == 3
    assert running.tell_many([(a, 1), (float(a), 1)]) == 1
    assert running.tell_many(pd.Series({a: 1, b: 0, c: 0})) == 2
    assert streams(running) == {"a": [1], "b": [0], "c": [0]}


@pytest.mark.parametrize("form", [float, np.atleast_1d])
def test_values_told_together_are_each_held_to_their_own_arms_range(form):
    running = study(noise=cpe.Bounded(0, {"a": 9, "b": 1, "c": 5, "d": 1}))
    a, b, c, d = (trial.id for trial in running.ask(4))
    running.tell_many({a: form(7.0), b: form(1 + 1e-9)})
    with pytest.raises(RefusedValueError, match="bounds 0 to 1") as refusal:
        running.tell_many({c: form(3.0), d: form(3.0)})
    assert refusal.value.trial == d and streams(running) == {"a": [7], "b": [1], "c": [3], "d": [3]}


@pytest.mark.parametrize("given", [[0.5], 0.5, [(0, 1, 2)], None])
def test_tell_many_names_what_it_takes(given):
    with pytest.raises(cpe.Error, match="from id to value"):
        study().tell_many(given)


def test_an_arm_may_be_free():
    price = {"a": 0, "b": 1, "c": 1, "d": 0}
    assert explore(price=price, max_cost=5000, batched=True).certified
    assert explore(price=0, max_cost=0).cost == 0
    with pytest.raises(cpe.Error, match="price is 0"):
        study(price=price, max_cost=9, delta=None)


def test_a_reissued_trial_is_unchanged():
    running = study()
    [trial] = running.ask(1)
    drawn = trial.rng.random()
    again, new = running.ask(2, reissue=True)
    assert again == trial == running.trial(trial.id) == pickle.loads(pickle.dumps(trial)) != new
    assert again.rng.random() == drawn == np.random.default_rng(trial.seed).random()


def test_seeds_are_distinct_small_and_depend_on_the_studys_seed():
    def seeds(seed):
        running = study(min_round=40_000, **TIED | {"seed": seed})
        running.tell_many({trial.id: 0.5 for trial in running.ask(4)})
        return [trial.seed for trial in running.ask(30_000)]

    first, second = seeds(1), seeds(2)
    assert len(set(first)) == len(first) == 30_000 and max(first) < 2**31
    assert len(set(first) & set(second)) < 10


def test_without_a_seed_runs_differ_and_say_which_they_drew():
    first, second = (explore(fair, seed=None, budget=40) for _ in range(2))
    assert streams(first.study) != streams(second.study)
    assert streams(explore(fair, seed=first.settings.seed, budget=40).study) == streams(first.study)


def test_minimising_mirrors_maximising():
    most = explore()
    least = explore(lambda trial: -coin(trial), goal="min", noise=cpe.Bounded(-1, 0))
    assert least == most
    assert list(least.to_dataframe()["low"]) == list(-most.to_dataframe()["high"])


def test_reading_ahead_is_bounded_and_only_on_request():
    running = study()
    first = running.ask()
    assert running.ask() == [] and running.ask(2, reissue=True) == first[:2]
    ahead = running.ask(10**6)
    assert 100 < len(ahead) < 1000 and running.ask(1) == []
    assert len({(trial.arm, trial.position) for trial in first + ahead}) == len(first + ahead)


@pytest.mark.parametrize("settings", [{"rounds": 8}, {"delta": None, "algorithm": "csar", "budget": 500}])
def test_scarce_rounds_and_fixed_schedules_do_not_read_ahead(settings):
    running = study(**{"tolerance": 0, "budget": 10**6} | settings)
    assert running.ask() and running.ask(5) == []


@pytest.mark.parametrize("settings", [{}, {"items": range(60)}, {"history": {"b": [1, 0, 1] * 5}}])
def test_reading_ahead_and_slow_results_do_not_change_the_rounds(settings):
    running, rng, out = study(**settings), random.Random(0), []
    while not running.done:
        out += running.ask(12 - len(out))
        trial = out.pop(rng.randrange(len(out)))
        running.tell(trial.id, coin(trial))
    serial, result = explore(**settings), running.result()
    assert (result.trace, result.best) == (serial.trace, serial.best)
    assert result.samples + result.pending > serial.samples


def test_values_past_a_gap_count_in_the_estimate_but_not_in_the_interval():
    running = study(PAIR)
    trials = running.ask() + running.ask(200)
    running.tell_many({trial.id: 1 for trial in trials if (trial.arm, trial.position) != ("a", 0)})
    a, b = running.result().to_dataframe().itertuples()
    assert a.samples == b.samples - 1 and a.estimate == 1
    assert a.low == 0 and b.low > 0.5


@pytest.mark.parametrize("batched", [False, True])
def test_a_cut_round_is_spread_fairly_and_continues(batched):
    def in_second_round():
        running = study(min_round=400, batched=batched, **TIED)
        running.tell_many({trial.id: [0.5] * trial.n for trial in running.ask()})
        return running

    running, size = in_second_round(), sum(trial.n for trial in in_second_round().ask())
    spent = running.result().samples
    running.update(budget=spent + size // 2)
    cut = finish(running, lambda trial: [0.5] * trial.n)
    assert (cut.rounds, cut.samples) == (1, spent + size // 2)
    assert np.ptp(cut.to_dataframe()["samples"]) <= 2
    running.update(budget=spent + size)
    assert finish(running, fair).rounds == 2


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("delta", [1e-9, None])
def test_max_cost_is_never_exceeded(batched, delta):
    price, spent = {"a": 0.1, "b": 0.7, "c": 2.3, "d": 0.01}, []
    settings = TIED | {"price": price, "max_cost": 200, "batched": batched, "delta": delta}
    result = explore(lambda trial: spent.append(price[trial.arm] * trial.n) or fair(trial), **settings)
    assert result.stop_reason == "max_cost"
    assert result.cost == pytest.approx(sum(spent)) and 190 < result.cost <= 200


def test_prices_add_up_as_decimals():
    result = explore(fair, price=0.1, max_cost=0.3)
    assert (result.samples, result.cost) == (3, 0.3)


def test_pending_trials_hold_their_share_of_the_budget():
    running = study(budget=6)
    assert len(running.ask() + running.ask(100)) == 6
    assert running.ask(1) == [] and not running.done
    with pytest.raises(cpe.Error, match="6 already handed out"):
        running.update(budget=5)
    assert finish(running).stop_reason == "budget"


def test_update_moves_the_finish_line():
    running = study(**TIED | {"budget": 400})
    loose = finish(running, fair)
    running.update(tolerance=loose.trace[-1].max_loss)
    assert running.done and running.result().certified
    running.update(tolerance=0.15, budget=math.inf)
    assert not running.done and not running.result().certified
    assert finish(running, fair).max_loss <= 0.15
    with pytest.raises(cpe.Error, match="exact tie"):
        running.update(tolerance=0)
    assert running.settings.tolerance == 0.15


def test_a_larger_budget_revives_a_fixed_budget_study():
    running = cpe.Study(SETS, goal="max", budget=100, seed=0)
    assert finish(running).samples == 100
    running.update(budget=300)
    result = finish(running)
    assert (result.samples, result.max_loss, result.certified, result.best) == (300, None, False, ("a", "b"))


def test_a_failure_stops_the_study_until_it_is_resolved():
    running = study()
    trial = running.ask(2)[1]
    running.fail(trial.id, "rig down")
    assert running.done and running.ask(5) == [] and trial in running.ask(reissue=True)
    assert running.result().message == "Trial 1 of arm 'b' failed: rig down"
    running.tell(trial.id, coin(trial))
    assert finish(running).trace == explore().trace
    with pytest.raises(cpe.Error, match="already has a value"):
        running.fail(trial.id)


def test_a_retry_has_a_new_id_and_seed_and_is_paid_for():
    running = study(on_failure="retry", budget=5, items=range(9))
    failed, *others = running.ask(4)
    running.fail(failed.id)
    running.fail(failed.id)
    [retry] = running.ask()
    assert (retry.arm, retry.item, retry.position) == (failed.arm, failed.item, failed.position)
    assert retry.id != failed.id and retry.seed != failed.seed
    with pytest.raises(cpe.Error, match="retried under another id"):
        running.tell(failed.id, 1)
    running.tell_many({trial.id: 1 for trial in (retry, *others)})
    result = running.result()
    assert (result.samples, result.cost, result.failures, result.stop_reason) == (4, 5, 1, "budget")
    assert "unrelated" in result.assumptions[-1]


def test_a_retried_value_keeps_its_place_in_the_observations():
    running = study(PAIR, on_failure="retry")
    failed = running.ask()[0]
    running.ask(4)
    running.fail(failed.id)
    running.ask(1)
    running.tell_many({trial.id: trial.position / 100 for trial in running.pending})
    assert all(values == sorted(values) for values in streams(running).values())


def test_a_number_stands_in_for_a_failure():
    running = study(on_failure=0.25)
    running.fail(running.ask(1)[0].id)
    assert running.observations()[["value", "failed"]].to_numpy().tolist() == [[0.25, True]]


def test_threads_can_share_a_study():
    running = study(**TIED)
    with ThreadPoolExecutor(4) as threads:
        trials = list(threads.map(lambda _: step(running, 1, fair)[0], range(200)))
    assert len({trial.seed for trial in trials}) == running.result().samples == 200


@pytest.mark.parametrize("policy, substituted", [(0.25, 1), ("retry", 0)])
def test_a_new_policy_applies_to_the_failure_that_stopped_the_study(policy, substituted, tmp_path):
    running = study(storage=tmp_path / "s.db")
    running.fail(running.ask(1)[0].id)
    running.update(on_failure=policy)
    assert not running.pending and running.result().substituted == substituted
    assert finish(running).certified and cpe.Study.open(running.path).result() == running.result()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
def test_ctrl_c_at_any_moment_of_ask_and_tell_changes_nothing():
    settings = TIED | {"budget": 12_000, "on_failure": "retry"}
    running, rng, presses = study(**settings), random.Random(0), 0

    def work(running):
        while not running.done:
            for trial in reversed(running.ask(8, reissue=True)):
                running.tell(trial.id, trial.seed % 2)

    before = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        while not running.done:
            assert (presses := presses + 1) < 20_000
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                work(running)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    work(calm := study(**settings))
    assert running.result().trace == calm.result().trace and streams(running) == streams(calm)


def test_an_interrupted_solver_does_not_count_a_round_twice(monkeypatch):
    running = study()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(race_class(), "judge", lambda self: (_ for _ in ()).throw(KeyboardInterrupt))
        finish(running)
    assert running.result().samples > 0 and running.result().max_loss < 2.001
    assert finish(running) == explore()


def test_recorded_queries_can_be_replayed():
    result = cpe.explore(SETS, coin, record=True, solver="enumerate", **COINS)
    assert result.queries and all(query.sets is SETS for query in result.queries)
    assert len(cpe.compare(result.queries[:3], ["screen"])) and not explore().queries


def test_one_round_with_a_tiny_tolerance_is_refused_until_it_has_a_budget():
    running = study(cpe.TopK(range(40), 1), noise=cpe.SubGaussian(1), rounds=1, tolerance=1e-9, batched=True)
    with pytest.raises(cpe.Error, match="larger tolerance, more rounds or a budget"):
        finish(running, lambda trial: np.zeros(trial.n))
    running.update(budget=running.progress.samples + 100)
    assert finish(running, lambda trial: np.zeros(trial.n)).stop_reason == "budget"
