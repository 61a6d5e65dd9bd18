"""Kinds of fault that users of such tools run into, each with its right outcome."""

import math
import multiprocessing
import os
import random
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import cpe_opt as cpe
from tests.study import support
from tests.study.support import COINS, PAIR, SETS, TIED, coin, explore, fair, finish, scripted, step, study

SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(4, SPAWN) as pool:
        yield pool


def test_a_lucky_start_is_not_certified():
    measure = scripted({"b": [1, 1, 1]}, lambda t: 0.6 if t.arm == "a" else t.rng.random() < 0.4)
    for seed in range(5):
        result = explore(measure, PAIR, seed=seed)
        assert result.certified and result.best == ("a",)


def test_an_arm_with_no_spread_yet_is_not_ruled_out():
    measure = scripted({"b": [0] * 20}, lambda t: 0.01 if t.arm == "a" else t.rng.random() < 0.05)
    result = explore(measure, PAIR, tolerance=0.005)
    assert result.certified and result.best == ("b",)


@pytest.mark.parametrize("noise", [cpe.Bounded(0, 1), cpe.SubGaussian(1), cpe.Normal()])
def test_too_little_data_still_gives_a_result(noise):
    running = study(PAIR, noise=noise)
    step(running, 1, lambda trial: 0.5)
    result = running.result()
    assert len(result.best) == 1 and not result.certified
    assert result.max_loss == pytest.approx(1 if isinstance(noise, cpe.Bounded) else math.inf)
    assert "nan" not in str(result).lower()
    assert list(result.to_dataframe()["samples"]) == [1, 0]


def test_a_tie_at_the_cut():
    def measure(trial):
        return trial.rng.random(trial.n) < {"a": 0.9, "b": 0.5, "c": 0.5, "d": 0.1}[trial.arm]

    within = explore(measure, tolerance=0.05, batched=True)
    assert within.certified and within.max_loss <= 0.05 and set(within.best) in ({"a", "b"}, {"a", "c"})
    exact = explore(measure, tolerance=0, budget=5000, batched=True)
    assert (exact.certified, exact.stop_reason, exact.undecided) == (False, "budget", ("b", "c"))
    assert "Undecided: b, c" in str(exact)


@pytest.mark.parametrize("bad", [math.nan, math.inf, None, "x", "0.5", 1j])
def test_what_is_no_number_is_refused_and_changes_nothing(bad):
    running = study()
    trial = running.ask()[1]
    before = running.result()
    with pytest.raises(cpe.Error, match="'b'") as refusal:
        running.tell(trial.id, bad)
    assert str(bad) in str(refusal.value)
    assert running.result() == before and trial in running.pending
    assert finish(running) == explore()


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_an_arm_that_always_fails_stops_the_study_by_name(n_jobs):
    measured = []

    def measure(trial):
        if trial.arm == "c":
            raise OSError("no route")
        measured.append(trial)
        return coin(trial)

    result = explore(measure, n_jobs=n_jobs)
    assert (result.certified, result.stop_reason) == (False, "failure")
    assert "'c'" in str(result) and "no route" in str(result) and isinstance(result.error, OSError)
    assert len(result.study.observations()) == result.samples == len(measured) > 0
    assert "c" in result.undecided


def test_the_tenth_failure_of_a_retried_trial_stops_the_study():
    running = study(on_failure="retry")
    while not running.done:
        [trial] = running.ask(1)
        running.fail(trial.id, "no route") if trial.arm == "c" else running.tell(trial.id, coin(trial))
    result = running.result()
    assert (result.stop_reason, result.failures, trial.attempt) == ("failure", 10, 9) and "'c'" in str(result)


def test_a_large_known_term_does_not_hide_the_other_sets():
    rows = [({"a": 1, "b": 1}, 1, 1), ({"a": 1, "y": -1}, 0, 0)]
    sets = cpe.BinaryProgram(["a", "b"], rows, {"y": (0, 1, True)}, known={"y": 10}, goal="max")
    result = explore(lambda trial: 100.0 * (trial.arm == "b"), sets, noise=cpe.Bounded(0, 100))
    assert result.certified and result.best == ("b",)


def test_failures_that_hide_slowness_do_not_certify():
    def measure(trial):
        if trial.arm == "a" and trial.rng.random() < 0.1:
            raise TimeoutError
        return 10 if trial.arm == "a" else 50

    slow = {"goal": "min", "noise": cpe.Bounded(0, 1000), "tolerance": 1}
    assert explore(measure, PAIR, **slow).stop_reason == "failure"
    charged = explore(measure, PAIR, on_failure=1000, **slow)
    assert charged.certified and charged.best == ("b",)


def test_a_result_sent_twice():
    running = study()
    first, *_ = step(running, 30, lambda trial: 0.25)
    before = running.result()
    running.tell(first.id, 0.25)
    with pytest.raises(cpe.Error, match=r"already has the value 0\.25, not 0\.5"):
        running.tell(first.id, 0.5)
    for unknown in (30, -1, 0.5, math.nan, "0", None, True):
        with pytest.raises(cpe.Error, match="no trial has the id"):
            running.tell(unknown, 0.25)
    assert running.result() == before


@pytest.mark.parametrize("settings", [{}, {"batched": 3}, {"delta": None, "tolerance": 0, "budget": 300}])
def test_late_results_give_the_same_run(settings):
    shuffled, rng = study(**settings), random.Random(0)
    while not shuffled.done:
        trials = shuffled.ask()
        for trial in rng.sample(trials, len(trials)):
            shuffled.tell(trial.id, coin(trial))
    in_order = study(**settings)
    assert finish(in_order) == shuffled.result()
    assert in_order.observations().equals(shuffled.observations())


def ask_eight_tell_five(path):
    running = study(cpe.TopK(range(10), 2), storage=path, budget=12)
    for trial in running.ask(8)[:5]:
        running.tell(trial.id, 0.5)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_crash_keeps_results_and_offers_pending_trials_again(tmp_path):
    process = SPAWN.Process(target=ask_eight_tell_five, args=(tmp_path / "s.db",))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    reopened = cpe.Study.open(tmp_path / "s.db")
    assert reopened.result().samples == 5
    assert [trial.id for trial in reopened.pending] == [5, 6, 7]
    assert reopened.ask(3, reissue=True) == reopened.pending
    assert finish(reopened, fair).samples == 12


def test_resuming_equals_an_unbroken_run(tmp_path):
    settings = {"items": range(500), "tolerance": 0}
    unbroken = study(**settings)
    expected = step(unbroken, 60, fair)
    trials = step(study(storage=tmp_path / "s.db", **settings), 30, fair)
    trials += step(resumed := cpe.Study.open(tmp_path / "s.db"), 30, fair)
    assert [(t, t.item) for t in trials] == [(t, t.item) for t in expected]
    assert resumed.result() == unbroken.result()
    assert len({t.seed for t in trials}) == len({(t.arm, t.item) for t in trials}) == 60


def test_many_workers_get_distinct_trials(tmp_path, pool):
    ids = [id for done in pool.map(support.work_on, [tmp_path / "s.db"] * 4, [50] * 4) for id in done]
    assert sorted(ids) == list(range(200))
    assert cpe.Study.open(tmp_path / "s.db").result().samples == 200


@pytest.mark.parametrize("measure", [support.HeldGenerator(), support.from_module_generator])
def test_a_copied_generator_does_not_repeat_its_noise(pool, measure):
    result = explore(measure, PAIR, noise=cpe.SubGaussian(1), delta=1e-9, budget=60, executor=pool)
    assert result.study.observations()["value"].nunique() == result.samples == 60


@pytest.mark.parametrize(
    ("sets", "settings", "named"),
    [
        (SETS, {"goal": "max"}, "goal = 'min', not 'max'"),
        (cpe.TopK(["a", "b", "c", "e"], 2), {}, "'e' is new"),
        (cpe.TopK(["a", "b", "c"], 2), {}, "'d' is missing"),
        (cpe.TopK(["b", "a", "c", "d"], 2), {}, "another order"),
        (cpe.TopK(SETS.arms, 3), {}, "k = 2, not 3"),
        (SETS, {"noise": cpe.Bounded(0, 2)}, "noise"),
        (SETS, {"delta": 0.1}, r"delta = 0\.05, not 0\.1"),
        (SETS, {"seed": 2}, "seed"),
        (SETS, {"history": {"a": [1]}}, "history"),
    ],
)
def test_reopening_with_other_settings_names_the_difference(tmp_path, sets, settings, named):
    path = tmp_path / "s.db"
    study(storage=path, goal="min").close()
    before = path.read_bytes()
    with pytest.raises(cpe.Error, match=named):
        study(sets, **{"storage": path, "goal": "min", "budget": 7} | settings)
    assert path.read_bytes() == before


def test_a_new_candidate_joins_through_history():
    old = study(**TIED)
    seeds = {trial.seed for trial in step(old, 100)}
    new = study(cpe.TopK(["e", "a", "b", "c"], 2), history=old.observations())
    assert {trial.arm for trial in new.ask()} == {"e"}
    result = finish(new, lambda trial: 1.0 if trial.arm == "e" else coin(trial))
    assert result.certified and result.best == ("e", "a")
    assert result.history_size == (old.observations()["arm"] != "d").sum()
    assert not seeds & {new.trial(id).seed for id in range(result.samples)}


@pytest.mark.parametrize("noise", ["bounded", "sub-Gaussian", "normal"])
def test_units_do_not_matter(noise):
    def run(offset, scale):
        def measure(trial):
            return offset + scale * (support.MEANS[trial.arm] + trial.rng.normal(0, 0.3, trial.n)).clip(-2, 3)

        model = {
            "bounded": cpe.Bounded(offset - 2 * scale, offset + 3 * scale),
            "sub-Gaussian": cpe.SubGaussian(0.3 * scale),
            "normal": cpe.Normal(),
        }[noise]
        return explore(measure, noise=model, tolerance=0.02 * scale, batched=True)

    plain = run(0, 1)
    for result in (run(0, 1e-9), run(1e9, 1000)):
        assert result.certified and result.best == plain.best == ("a", "b")
        assert result.samples == pytest.approx(plain.samples, rel=0.25)


def test_the_last_result_counts_in_the_answer_but_not_in_the_certificate():
    running = study(PAIR, min_round=20, noise=cpe.SubGaussian(1), budget=10**6)
    for _ in range(2):
        running.tell_many({trial.id: 0.1 * (trial.arm == "a") for trial in running.ask()})
    whole = running.result()
    running.update(budget=whole.samples + 3)
    cut = finish(running, lambda trial: 100.0 * (trial.arm == "b"))
    assert (whole.best, cut.best, cut.stop_reason, cut.certified) == (("a",), ("b",), "budget", False)
    assert cut.trace == whole.trace and cut.max_loss >= whole.max_loss
    means = running.observations().groupby("arm")["value"].mean()
    assert list(cut.to_dataframe()["estimate"]) == pytest.approx(list(means))


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("budget", [0, 3, 11])
@pytest.mark.parametrize("algorithm", ["race", "clucb", "challenger", "uniform", "csar", "accept-reject"])
def test_a_small_budget_is_refused_or_never_overspent(algorithm, budget, batched):
    drawn = []
    delta = 0.05 if algorithm in ("race", "clucb") else None
    try:
        result = explore(
            lambda trial: drawn.append(trial.n) or fair(trial),
            cpe.TopK(range(10), 3),
            **{"algorithm": algorithm, "budget": budget, "batched": batched, "delta": delta, "tolerance": 0},
        )
    except cpe.Error as error:
        assert "budget" in str(error) and not drawn and algorithm not in ("race", "challenger")
    else:
        assert result.samples == sum(drawn) <= budget
        assert (result.certified, result.stop_reason, len(result.best)) == (False, "budget", 3)


@pytest.mark.parametrize(
    "build",
    [
        lambda: cpe.TopK(range(3), 4),
        lambda: cpe.Path([("s", "x"), ("t", "x")], "s", "t"),
        lambda: SETS.limit(dict.fromkeys(SETS.arms, 1), at_most=1),
    ],
)
def test_nothing_to_choose_is_an_error_before_any_measurement(build):
    with pytest.raises(cpe.Error):
        explore(pytest.fail, build())


@pytest.mark.parametrize("settings", [COINS, {"goal": "min", "budget": 100, "algorithm": "csar"}])
def test_the_only_feasible_set_needs_no_samples(settings, tmp_path):
    sets = SETS.limit({"a": 5, "b": 1, "c": 5, "d": 1}, at_most=2)
    result = cpe.explore(sets, pytest.fail, storage=tmp_path / "s.db", **settings)
    assert (result.best, result.samples, result.undecided) == (("b", "d"), 0, ())
    assert result.certified == ("delta" in settings)
    assert cpe.Study.open(tmp_path / "s.db").result() == result


def calls_in_steps(running):
    """Function calls are a measure of work that does not depend on the machine's load."""
    counts = []
    for _ in range(21):
        calls = []
        sys.setprofile(lambda *_, calls=calls: calls.append(None))
        try:
            step(running, 1, lambda trial: 0.5)
        finally:
            sys.setprofile(None)
        counts.append(len(calls))
    return np.median(counts)


def test_a_step_costs_the_same_after_a_long_history(tmp_path):
    running = study(cpe.TopK(range(50), 5), storage=tmp_path / "s.db", min_round=10_000, **TIED)
    at_first, rng = calls_in_steps(running), np.random.default_rng(0)
    while running.progress.samples < 100_000:
        running.tell_many((trial.id, rng.random()) for trial in running.ask())
    assert calls_in_steps(running) <= 1.1 * at_first
