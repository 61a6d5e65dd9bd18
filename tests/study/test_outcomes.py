"""Whatever happens to a trial is a stored fact, and running again never quietly draws a replacement."""

import contextlib

import pytest

import cpe_opt as cpe
from cpe_opt.study import Recording, RefusedValueError
from cpe_solvers.stopping import Stopped
from tests.study.support import PAIR, TIED, coin, explore, fair, finish, step, streams, study

LATENCY = {"goal": "min", "noise": cpe.Bounded(0, 200), "tolerance": 1}


def spiky(trial):
    """a has a mean near 50, and b is the better arm."""
    return 20 if trial.arm == "b" else 1000 if trial.position % 25 == 6 else 10


def test_a_value_out_of_range_is_kept_and_never_measured_again(path):
    measured = []

    def script():
        return explore(lambda trial: measured.append(trial.id) or spiky(trial), PAIR, storage=path, **LATENCY)

    with pytest.raises(cpe.RunError, match=r"1000.* outside the bounds 0 to 200"):
        script()
    for _ in range(3):
        result = script()
        assert (result.certified, result.stop_reason, result.max_loss) == (False, "halted", float("inf"))
    assert "update(noise" in result.message and 1000 in streams(result.study)["a"]
    assert not result.study.ask(5, reissue=True)

    with pytest.raises(cpe.Error, match="does not cover"):
        result.study.update(noise=cpe.Bounded(15, 1000))
    result.study.update(noise=cpe.Bounded(0, 500))
    assert result.study.result().stop_reason == "halted"
    result.study.update(noise=cpe.Bounded(0, 1000))
    result = script()
    assert result.certified and result.best == ("b",) and result.restated
    assert len(set(measured)) == len(measured)
    assert result.trace == explore(spiky, PAIR, **LATENCY | {"noise": cpe.Bounded(0, 1000)}).trace


def test_a_refused_value_stays_unless_it_is_corrected():
    running = study()
    first, second = running.ask(2)
    for _ in range(2):
        with pytest.raises(RefusedValueError) as refusal:
            running.tell_many({first.id: coin(first), second.id: 50})
        assert refusal.value.trial == second.id and not running.pending
    with pytest.raises(cpe.Error, match="correct"):
        running.tell(second.id, 0.5)
    with pytest.raises(RefusedValueError):
        running.correct(second.id, 5)
    running.correct(second.id, coin(second))
    result = finish(running)
    assert result.trace == explore().trace and result.corrected == 1


def test_a_late_refusal_withdraws_a_certificate():
    running = study()
    late = (running.ask() + running.ask(600))[-1]
    running.tell_many({trial.id: coin(trial) for trial in running.pending if trial.arm != late.arm})
    running.tell_many({t.id: coin(t) for t in running.pending if t.id != late.id})
    while not running.done:
        running.tell_many({trial.id: coin(trial) for trial in running.ask() or [late]})
    assert running.result().certified and running.is_pending(late.id)
    with pytest.raises(RefusedValueError):
        running.tell(late.id, -40)
    assert not running.result().certified


@pytest.mark.parametrize("settings", [{}, {"items": range(400)}, {"batched": True}])
def test_a_correction_gives_the_run_that_would_have_been(path, settings):
    def run(first_value, **more):
        running = study(**settings | more | {"tolerance": 0.6})
        [trial] = running.ask(1)
        running.tell(trial.id, [first_value] * trial.n)
        step(running, 12)
        return running, trial

    (mistyped, trial), (right, _) = run(0.0, storage=path), run(1.0)
    mistyped.correct(trial.id, [1.0] * trial.n)
    if not settings.get("batched"):  # there, the typo cut later batches differently
        assert finish(mistyped).trace == finish(right).trace
    assert streams(cpe.Study.open(path))["a"][0] == 1 and cpe.Study.open(path).result() == mistyped.result()


def test_reading_again_keeps_the_earlier_tolerances():
    running = study(PAIR, **TIED | {"delta": 0.05, "tolerance": 0.2})
    finish(running, fair)
    running.update(tolerance=0.08)
    before, value = finish(running, fair), streams(running)["a"][0]
    running.correct(0, value / 2)
    running.correct(0, value)
    assert running.done and running.result().trace == before.trace


@pytest.mark.parametrize(("told", "kept"), [(1.0000000000000002, 1), (1.0000001, 1), (-1e-17, 0)])
def test_rounding_is_forgiven(told, kept):
    running = study(history={"a": [told]})
    step(running, 1, lambda trial: told)
    assert set(running.observations()["value"]) == {kept}
    with pytest.raises(RefusedValueError, match=r"1\.00001 is outside the bounds 0 to 1"):
        step(running, 1, lambda trial: 1.00001)


@pytest.mark.parametrize("policy", ["stop", "retry"])
def test_a_time_out_is_never_measured_afresh(path, policy):
    running = study(storage=path, on_failure=policy)
    running.fail(running.ask(1)[0].id, "too slow", kind="timeout")
    running.fail(0)
    for _ in range(2):
        result = explore(pytest.fail, storage=path, on_failure=policy)
        assert (result.stop_reason, result.failures) == ("failure", 1)
    assert "too slow. " in result.message and "What is it worth?" in result.message
    assert not running.ask(3, reissue=True)
    running.update(on_failure=0)
    assert streams(running) == {"a": [0]} and finish(running).certified


@pytest.mark.parametrize(("policy", "stop"), [("stop", "failure"), ("retry", None), (0, None)])
def test_a_trial_abandoned_twice_is_a_failure(path, policy, stop):
    running = study(storage=path, on_failure=policy)
    [trial] = running.ask(1)
    running.abandon([trial.id, trial.id], "killed")
    assert running.waiting == [trial] and running.abandoned == {trial.id: "killed"}
    running.abandon([trial.id], "killed")
    running.update()
    result = cpe.Study.open(path).result()
    assert (result.abandoned, result.failures, result.stop_reason) == (2, 1, stop)
    assert trial not in running.ask(2, reissue=True)


def test_trials_that_are_handed_out_again_are_counted(path):
    running = study(storage=path)
    running.ask(2)
    running.ask(3, reissue=True)
    assert cpe.Study.open(path).result().reissued == 2


def broken(trial):
    raise OSError("no key")


@pytest.mark.parametrize("settings", [{}, {"items": range(2)}, {"tolerance": 1.9}])
def test_failures_alone_stop_early_and_do_not_count_later(path, settings):
    result = explore(broken, storage=path, on_failure=0, **settings)
    assert (result.stop_reason, result.samples, result.substituted) == ("failure", 0, 0)
    assert "no key" in str(result) and result.failures <= 12
    result.study.update(on_failure=0)
    assert not result.study.run(broken).certified
    if not settings:
        mended = explore(broken, on_failure=0).study.run(coin)
        assert mended.trace == explore().trace and not mended.substituted


def test_trials_that_fail_after_an_outage_has_shown_do_not_count_either():
    running = study(on_failure=0)
    for trial in running.ask() + running.ask(30):
        running.fail(trial.id)
    running.update()
    assert finish(running).trace == explore().trace


def test_an_outage_in_the_middle_of_a_run_is_not_charged_to_the_arms():
    settings = TIED | {"budget": 2000, "on_failure": 0}
    result = explore(lambda trial: fair(trial) if trial.id < 500 else broken(trial), **settings)
    assert (result.stop_reason, result.samples) == ("failure", 500) and result.failures < 50
    assert result.study.run(fair).trace == explore(fair, **settings).trace


def test_arms_that_fail_often_or_always_are_no_outage():
    def measure(trial):
        return broken(trial) if trial.rng.random() > {"a": 0.3, "b": 0.1, "c": 0.05, "d": 0}[trial.arm] else 1

    for seed in range(3):
        result = explore(lambda t: 1 if t.id == 0 else measure(t), on_failure=0, paired=True, seed=seed)
        assert result.certified and result.best == ("a", "b")


def test_an_arm_is_not_chosen_on_its_failures_alone():
    result = explore(lambda trial: broken(trial) if trial.arm == "a" else 0.9, PAIR, goal="min", on_failure=0)
    assert result.stop_reason == "failure" and "no key" in result.message
    result.study.update(on_failure=0)
    assert result.study.result().certified


def test_a_replay_is_marked_and_takes_no_measurements(path):
    recording, running = Recording("old.csv", 40, 7), study(storage=path, budget=20)
    running.mark_replayed(recording)
    finish(running)
    reopened = cpe.Study.open(path)
    assert reopened.replayed == recording and reopened.result().replayed
    assert reopened.observations()["replayed"].all()
    for attempt in (
        reopened.ask,
        lambda: reopened.tell(0, 1),
        lambda: reopened.mark_replayed(Recording("", 1, 8)),
    ):
        with pytest.raises(cpe.Error, match=r"replay of old\.csv"):
            attempt()
    step(real := study(), 1)
    with pytest.raises(cpe.Error, match="real use"):
        real.mark_replayed(recording)


def test_saving_keeps_all_that_happened(path):
    running = study(items=range(300), on_failure="retry", price=2, history={"c": {5: 1}})
    step(running, 30)
    a, b, c, d = (running.ask(1)[0] for _ in range(4))
    running.fail(a.id, "lost in the post")
    running.abandon([b.id])
    running.correct(3, 0.5)
    running.update(on_failure=0.25, budget=5000)
    running.fail(c.id)
    with pytest.raises(RefusedValueError):
        running.tell(d.id, 2)
    running.update(noise=cpe.Bounded(0, 2))
    before, table, pending = running.result(), running.observations(), running.pending
    running.save(path)
    for saved in (running, cpe.Study.open(path)):
        assert str(saved.result()) == str(before) and saved.result().trace == before.trace
        assert saved.observations().equals(table) and saved.pending == pending
    assert running.path == path and finish(running).certified
    for other in (running, study()):
        with pytest.raises(cpe.Error, match="already"):
            other.save(path)


@pytest.mark.parametrize("huge", [float("inf"), 1e300, 10**400], ids=["inf", "float", "int"])
def test_a_value_too_large_to_keep_is_not_measured_again(huge):
    running, measured = study(PAIR), []
    for _ in range(2):
        with contextlib.suppress(cpe.RunError):
            running.run(lambda trial: measured.append(trial.id) or (huge if trial.id == 0 else 0.5))
    assert measured.count(0) == 1 and running.result().stop_reason == "failure"


def test_a_stop_before_the_first_finding_waits_for_no_solve(path, monkeypatch):
    study(storage=path).close()
    opened = cpe.Study.open(path)

    def stopped(*_):
        raise Stopped

    monkeypatch.setattr(cpe.TopK, "search", stopped)
    assert len(opened.result().best) == 2
