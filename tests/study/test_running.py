"""The loop that calls the user's function."""

import contextlib
import copy
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from scipy.stats import norm

import cpe_opt as cpe
from cpe_opt.study.running.generators import find_generators, reseed
from cpe_opt.study.storage.connection import Connection
from tests.study import support
from tests.study.support import PAIR, TIED, coin, explore, fair, study

SPAWN = multiprocessing.get_context("spawn")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, locks or fork")


@pytest.fixture(params=["memory", "file"])
def storage(request, tmp_path):
    return tmp_path / "s.db" if request.param == "file" else None


def test_threads_give_the_serial_rounds_and_every_value_is_kept(storage):
    drawn = []
    result = explore(lambda trial: drawn.append(trial) or coin(trial), n_jobs=4, storage=storage)
    assert result.certified and result.trace == explore().trace
    assert (result.samples, result.pending) == (len(drawn), 0)


def test_a_slow_trial_does_not_idle_the_other_workers():
    others = threading.Semaphore(0)

    def measure(trial):
        if trial.id == 0:
            assert all(others.acquire(timeout=20) for _ in range(100))
        others.release()
        return coin(trial)

    assert explore(measure, n_jobs=3).trace == explore().trace


@posix
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_ctrl_c_leaves_a_result_that_can_go_on(storage, n_jobs):
    def measure(trial):
        if trial.id == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
            raise OSError("the program that was measuring got the signal too")
        return coin(trial)

    result = explore(measure, storage=storage, n_jobs=n_jobs, on_failure=0)
    assert (result.stop_reason, result.failures) == ("interrupted", 0)
    assert len(result.study.observations()) == result.samples >= 21 - n_jobs
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert result.study.run(coin).trace == explore().trace


@posix
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_measurement_that_ctrl_c_cut_short_does_not_count(n_jobs):
    cut_short, returned = [], threading.Event()

    def measure(trial):
        if trial.id == 5:
            with contextlib.suppress(KeyboardInterrupt):
                cut_short.append(trial)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.1)
            returned.set()
        elif trial.id > 5:
            returned.wait(5)
        return coin(trial)

    result = explore(measure, n_jobs=n_jobs)
    assert result.stop_reason == "interrupted" and cut_short[0] in result.study.pending


@posix
@pytest.mark.parametrize("owner, step", [(cpe.algorithms.Race, "absorb"), (cpe.Study, "result")])
def test_ctrl_c_pressed_again_and_again_still_leaves_a_result(monkeypatch, owner, step):
    original = getattr(owner, step)

    def pressing(*arguments):
        for _ in range(3):
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, pressing)
        result = explore()
    assert result.samples > 0 and result.study.run(coin) == explore()


@posix
def test_ctrl_c_waits_for_a_round_to_be_absorbed(monkeypatch):
    expected, absorb = explore(), cpe.algorithms.Race.absorb
    with monkeypatch.context() as patch:
        patch.setattr(
            cpe.algorithms.Race, "absorb", lambda *a: absorb(*a) or signal.raise_signal(signal.SIGINT)
        )
        result = explore()
    assert (result.stop_reason, result.rounds) == ("interrupted", 1)
    assert result.study.run(coin) == expected


@posix
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_timeout_ends_a_run_that_hangs(n_jobs):
    release = threading.Event()
    result = explore(
        lambda trial: coin(trial) if trial.id < 9 else release.wait(30), timeout=0.5, n_jobs=n_jobs
    )
    release.set()
    assert (result.stop_reason, result.samples) == ("timeout", 9)


@posix
def test_the_timeout_works_where_ctrl_c_is_ignored():
    def measure(trial):
        signal.raise_signal(signal.SIGINT)
        return coin(trial) if trial.id < 9 else time.sleep(10)

    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        result = explore(measure, timeout=0.5)
    finally:
        restored = signal.signal(signal.SIGINT, usual)
    assert (result.stop_reason, result.samples, restored) == ("timeout", 9, signal.SIG_IGN)


def test_an_exception_in_measure_is_logged_and_the_run_can_go_on(storage, caplog):
    result = explore(lambda trial: coin(trial) if trial.id < 9 else 1 / 0, storage=storage)
    assert (result.stop_reason, result.samples, type(result.error)) == ("failure", 9, ZeroDivisionError)
    assert "ZeroDivisionError" in caplog.text
    resumed = explore(storage=storage) if storage else result.study.run(coin)
    assert resumed.certified and resumed.trace == explore().trace


def test_retries_get_past_failures_that_follow_from_the_seed(storage):
    result = explore(
        lambda t: 1 / 0 if t.rng.random() < 0.2 else coin(t), on_failure="retry", storage=storage
    )
    assert result.certified and result.error is None and result.cost == result.samples + result.failures
    assert result.failures > 0
    if storage:
        assert cpe.Study.open(storage).result() == result


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_bad_value_raises_with_the_result_so_far(n_jobs):
    with pytest.raises(cpe.RunError, match=r"arm '\w': the value nan") as stop:
        explore(lambda trial: np.nan if trial.id == 9 else coin(trial), n_jobs=n_jobs, on_failure=0)
    assert stop.value.result.samples >= 9 and stop.value.result.failures == 0
    assert stop.value.result.study.run(coin).certified


def test_a_fault_in_a_solver_raises_with_the_result_so_far(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(cpe.RunError, match="ZeroDivisionError") as stop:
        patch.setattr(cpe.algorithms.Race, "judge", lambda self: 1 / 0)
        explore()
    assert stop.value.result.samples > 0 and isinstance(stop.value.__cause__, ZeroDivisionError)
    assert stop.value.result.study.run(coin) == explore()


def test_a_fault_in_the_callback_raises_with_the_result_so_far():
    with pytest.raises(cpe.RunError, match="ZeroDivisionError") as stop:
        explore(callback=lambda result: 1 / 0)
    assert stop.value.result.study.run(coin) == explore()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_stored_run_takes_about_one_write_a_trial(tmp_path, monkeypatch, n_jobs):
    commits, commit = [], Connection.commit
    monkeypatch.setattr(Connection, "commit", lambda self: commits.append(commit(self)))
    result = explore(fair, storage=tmp_path / "s.db", n_jobs=n_jobs, min_round=100, **TIED | {"budget": 200})
    assert (result.samples, result.pending) == (200, 0) and len(commits) < 250


@pytest.mark.filterwarnings("error")
def test_settings_may_be_numpy_scalars_and_a_misspelt_one_is_named():
    settings = {"delta": np.float32(0.25), "budget": np.int16(900), "batched": np.True_, "timeout": np.inf}
    assert explore(**settings) == explore(delta=0.25, budget=900, batched=True)
    with pytest.raises(cpe.Error, match="'budgt'"):
        explore(budgt=5)


def test_the_callback_sees_each_round_and_may_stop():
    seen = []
    result = explore(callback=lambda now: seen.append(now.rounds) or now.rounds == 3)
    assert seen == [1, 2, 3] and (result.stop_reason, result.rounds) == ("callback", 3)


def test_progress_goes_to_standard_error_and_only_if_wanted(capsys):
    explore()
    assert capsys.readouterr() == ("", "")
    result = explore(progress=True)
    out, err = capsys.readouterr()
    assert out == "" and f"{result.samples} samples" in err


def die_once(marker, trial):
    if trial.id == 10 and not marker.exists():
        marker.touch()
        os._exit(1)
    return coin(trial)


def test_the_executors_faults_are_not_charged_to_an_arm(tmp_path):
    with ProcessPoolExecutor(2, SPAWN) as pool:
        with pytest.raises(cpe.Error, match="cannot pickle measure"):
            explore(lambda trial: 1, executor=pool, storage=tmp_path / "unmade.db")
        killed = explore(partial(die_once, tmp_path / "died"), executor=pool, on_failure=0)
    assert not (tmp_path / "unmade.db").exists() and "executor failed" in killed.message
    assert (killed.stop_reason, killed.failures) == ("failure", 0) and killed.pending
    assert killed.study.run(coin).trace == explore().trace


def test_dask_outlives_a_killed_worker(tmp_path):
    from dask.distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=2, **loopback) as cluster, Client(cluster) as client:
        result = explore(partial(die_once, tmp_path / "died"), executor=client.get_executor(), tolerance=0.3)
        rng = np.random.default_rng(0)
        held = explore(lambda trial: rng.random(), PAIR, budget=12, executor=client.get_executor())
    assert (tmp_path / "died").exists()
    assert result.certified and result.trace == explore(tolerance=0.3).trace
    assert held.study.observations()["value"].nunique() == 12


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("measure", [support.from_global_generator, support.from_worker_generator])
def test_workers_that_start_alike_do_not_draw_alike(measure):
    np.random.normal()  # noqa: NPY002
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork"), support.make_worker_generator) as pool:
        result = explore(measure, PAIR, noise=cpe.SubGaussian(1), budget=60, executor=pool)
    assert result.study.observations()["value"].nunique() == 60


def test_generators_are_found_wherever_a_measure_keeps_them():
    held, plain, frozen = support.HeldGenerator(), random.Random(0), norm()
    frozen.random_state = np.random.RandomState(0)
    measures = [
        held.__call__,
        lambda trial, nested=[{"rng": plain}]: nested[0]["rng"].random(),
        partial(lambda dist, trial: dist.rvs(), frozen),
        lambda trial: support.from_module_generator(trial),
    ]
    for measure in measures:
        draws = []
        for seed in (1, 2, 1):
            reseed(find_generators(measure), seed)
            draws.append(measure(None))
        assert draws[0] == draws[2] != draws[1]
    assert find_generators(coin) == []


@pytest.mark.parametrize(
    "measure",
    [
        partial(
            lambda root, trial: np.random.default_rng(root.spawn(1)[0]).random(), np.random.SeedSequence(0)
        ),
        partial(lambda rng, trial: rng.spawn(1)[0].random(), np.random.default_rng(0)),
        partial(lambda rngs, trial: rngs[0].random(), np.array(np.random.default_rng(0).spawn(2))),
    ],
)
def test_copies_of_a_seed_sequence_or_an_array_of_generators_draw_differently(measure):
    copies = [copy.deepcopy(measure) for _ in range(3)]
    for seed, each in enumerate(copies):
        reseed(find_generators(each), seed)
    assert len({each(None) for each in copies}) == 3


def run_and_log(path):
    measured = []
    study(storage=path, **TIED | {"budget": 120}).run(
        lambda t: measured.append(t.id) or time.sleep(0.005) or fair(t)
    )
    return measured


@posix
@pytest.mark.parametrize("executor", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=SPAWN)])
def test_runs_that_share_a_file_never_measure_the_same_trial(tmp_path, executor, monkeypatch):
    monkeypatch.setattr("cpe_opt.study.running.runner._ORPHAN_SECONDS", 0)
    with executor(3) as pool:
        logs = list(pool.map(run_and_log, [tmp_path / "s.db"] * 3))
    assert Counter(id for log in logs for id in log) == Counter(range(120))
    assert not list(tmp_path.glob("*-claims"))
