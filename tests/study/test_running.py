"""The loop that calls the user's function."""

import asyncio
import contextlib
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, OrderedDict, deque
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
from scipy.stats import norm

import cpe_opt as cpe
from cpe_opt.algorithms.race.independent import IndependentRace as Race
from cpe_opt.study.storage.database import Database
from cpe_solvers.stopping import interruptibly
from tests.study import support
from tests.study.support import PAIR, TIED, coin, explore, fair, study

SPAWN = multiprocessing.get_context("spawn")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, locks or fork")


@pytest.fixture(params=["memory", "file"])
def storage(request, tmp_path):
    return tmp_path / "s.db" if request.param == "file" else None


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr("cpe_opt.study.interrupts.GRACE_SECONDS", 0)


def press_ctrl_c(times=1):
    for _ in range(times):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)


def counting(measure, counts):
    return lambda trial: counts.update([(trial.arm, trial.position)]) or measure(trial)


def test_threads_give_the_serial_rounds_and_every_value_is_kept(storage):
    drawn = []
    result = explore(lambda trial: drawn.append(trial) or coin(trial), n_jobs=4, storage=storage)
    assert result.certified and result.trace == explore().trace
    assert (result.samples, result.pending) == (len(drawn), 0)


@pytest.mark.parametrize("buffer", [np.zeros(1), [0.0]])
def test_a_measure_may_return_the_same_buffer_each_time(buffer):
    def measure(trial):
        buffer[:] = coin(trial)
        return buffer

    assert explore(measure) == explore()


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
    def measure(trial):
        if trial.id == 5:
            with subprocess.Popen(["sleep", "60"]) as child:
                child.terminate()  # a terminal sends Ctrl-C to both
                press_ctrl_c()
        return coin(trial)

    result = explore(measure, n_jobs=n_jobs)
    assert result.stop_reason == "interrupted" and 5 in result.study.abandoned


@posix
def test_a_measure_that_swallows_the_second_ctrl_c_gives_no_value():
    def measure(trial):
        with contextlib.suppress(KeyboardInterrupt):
            press_ctrl_c(2 * (trial.id == 5))
        return coin(trial)

    result = explore(measure)
    assert (result.stop_reason, result.samples, list(result.study.abandoned)) == ("interrupted", 5, [5])


@posix
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("stop", ["timeout", "interrupted"])
def test_stopping_again_and_again_does_not_weed_out_the_slow_trials(storage, stop, n_jobs):
    """Arm a looks the faster only without its slow trials, each of which outlasts the run."""
    counts, pressed = Counter(), threading.Event()

    def measure(trial):
        if trial.arm == "a" and trial.position % 3 == 0 and counts["a", trial.position] == 1:
            if stop == "timeout":
                time.sleep(0.2)
            elif not pressed.is_set():
                pressed.set()
                press_ctrl_c()
            return 1.0
        return {"a": 0.0, "b": 0.2}[trial.arm]

    ours = study(PAIR, goal="min", storage=storage)
    for _ in range(3):
        pressed.clear()
        result = ours.run(
            counting(measure, counts), n_jobs=n_jobs, timeout=0.1 if stop == "timeout" else None
        )
        assert (result.stop_reason, result.abandoned) == (stop, 0)
    assert set(counts.values()) == {1} and result.samples == len(counts)


@posix
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("on_failure", ["stop", 1])
def test_a_trial_that_is_abandoned_twice_is_a_failure(storage, n_jobs, on_failure):
    attempts = []

    def measure(trial):
        if trial.id == 0:
            attempts.append(trial)
            press_ctrl_c(2)
            time.sleep(0.3)
        return coin(trial)

    ours = study(storage=storage, on_failure=on_failure, **TIED | {"budget": 60})
    first = ours.run(measure, n_jobs=n_jobs)
    assert (first.stop_reason, first.failures) == ("interrupted", 0) and "abandoned" in str(first)
    assert ours.run(measure, n_jobs=n_jobs).failures == 1
    last = ours.run(measure, n_jobs=n_jobs)
    assert len(attempts) == 2 and last.stop_reason == ("budget" if on_failure == 1 else "failure")


def die_on_trial_3(path):
    explore(lambda trial: os._exit(1) if trial.id == 3 else coin(trial), storage=path)


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_trial_that_kills_its_run_is_abandoned_and_then_a_failure(tmp_path):
    for _ in range(2):
        child = multiprocessing.get_context("fork").Process(target=die_on_trial_3, args=[tmp_path / "s.db"])
        child.start()
        child.join()
        assert child.exitcode == 1
    result = explore(storage=tmp_path / "s.db")
    assert (result.stop_reason, result.samples, result.failures) == ("failure", 3, 1)
    assert [file.name for file in tmp_path.iterdir()] == ["s.db"]


def test_trials_that_were_asked_for_and_never_begun_are_not_abandoned(storage):
    ours = study(storage=storage)
    ours.ask(3)
    result = ours.run(coin)
    assert result.certified and result.abandoned == 0


@pytest.mark.parametrize("error", [TimeoutError(), subprocess.TimeoutExpired("solve", 60)])
def test_running_again_does_not_replace_a_time_out(storage, error):
    def measure(trial):
        if trial.id == 9:
            raise error
        return coin(trial)

    ours = explore(measure, storage=storage).study
    again = ours.run(coin)
    assert (again.stop_reason, again.samples) == ("failure", 9) and "on_failure" in again.message
    ours.update(on_failure=0)
    assert ours.run(coin).certified


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_running_again_does_not_replace_a_value_out_of_range(storage, n_jobs):
    counts = Counter()
    measure = counting(lambda t: 20 if t.arm == "b" else 1000 if t.position % 25 == 3 else 10, counts)
    ours = study(PAIR, goal="min", noise=cpe.Bounded(0, 200), tolerance=1, storage=storage)
    with pytest.raises(cpe.RunError, match="1000"):
        ours.run(measure, n_jobs=n_jobs)
    assert ours.run(measure, n_jobs=n_jobs).stop_reason == "halted"
    assert set(counts.values()) == {1}


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_when_every_call_raises_the_run_stops_early_and_shows_the_error(storage, n_jobs, caplog):
    calls = []
    result = explore(
        lambda trial: calls.append(trial) or {}["key"], on_failure=0, storage=storage, n_jobs=n_jobs
    )
    assert (result.stop_reason, result.certified, type(result.error)) == ("failure", False, KeyError)
    assert len(calls) < 50 and "KeyError" in result.message and "KeyError" in caplog.text
    assert result.study.run(coin).trace == explore().trace


@posix
@pytest.mark.parametrize("owner, step", [(Race, "absorb"), (cpe.Study, "result")])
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
    expected, absorb = explore(), Race.absorb
    with monkeypatch.context() as patch:
        patch.setattr(Race, "absorb", lambda *a: absorb(*a) or signal.raise_signal(signal.SIGINT))
        result = explore()
    assert (result.stop_reason, result.rounds) == ("interrupted", 1)
    assert result.study.run(coin) == expected


@posix
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_timeout_ends_a_run_that_hangs(n_jobs, short_grace):
    release = threading.Event()
    result = explore(
        lambda trial: coin(trial) if trial.id < 9 else release.wait(30), timeout=0.5, n_jobs=n_jobs
    )
    release.set()
    assert (result.stop_reason, result.samples, result.abandoned) == ("timeout", 9, n_jobs)


@posix
def test_the_timeout_works_where_ctrl_c_is_ignored(short_grace):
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
@pytest.mark.parametrize("on_failure", ["stop", 0])
def test_a_bad_value_raises_with_the_result_so_far(n_jobs, on_failure):
    with pytest.raises(cpe.RunError, match=r"arm '\w': the value None") as stop:
        explore(lambda trial: None if trial.id == 9 else coin(trial), n_jobs=n_jobs, on_failure=on_failure)
    result = stop.value.result
    assert result.samples >= 9 and result.failures + result.abandoned == 1
    assert result.study.run(coin).trace == explore().trace


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_nan_is_a_failure_that_running_again_does_not_replace(storage, n_jobs):
    with pytest.raises(cpe.RunError, match=r"arm '\w': the value nan") as stop:
        explore(lambda trial: np.nan if trial.id == 9 else coin(trial), n_jobs=n_jobs, storage=storage)
    ours = stop.value.result.study
    assert ours.run(coin).stop_reason == "failure"
    ours.tell(9, 0)
    assert ours.run(coin).certified


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_pause_between_retries_grows(n_jobs):
    began = []

    def measure(trial):
        if (trial.arm, trial.position) == ("a", 0):
            began.append(time.monotonic())
            assert len(began) > 4
        return coin(trial)

    assert explore(measure, on_failure="retry", n_jobs=n_jobs).certified
    pauses = [later - earlier for earlier, later in pairwise(began)]
    assert all(pause >= least for pause, least in zip(pauses, [0.007, 0.02, 0.06, 0.2], strict=True))


class Client:
    """Answers only once `crowd` calls are in flight, and belongs to the first loop that uses it."""

    def __init__(self, crowd):
        self.crowd, self.calls, self.loop, self.full = crowd, 0, None, asyncio.Event()

    async def __call__(self, trial):
        self.loop = self.loop or asyncio.get_running_loop()
        assert self.loop is asyncio.get_running_loop()
        self.calls += 1
        if self.calls == self.crowd:
            self.full.set()
        await asyncio.wait_for(self.full.wait(), 30)
        return coin(trial)


def test_hundreds_of_coroutines_are_in_flight_on_the_callers_loop(storage):
    client = Client(300)

    async def main():
        client.loop = asyncio.get_running_loop()
        return await cpe.explore_async(support.SETS, client, n_jobs=300, storage=storage, **support.COINS)

    result = asyncio.run(main())
    assert result.trace == explore().trace and result.samples == client.calls


@pytest.mark.parametrize("n_jobs", [1, 20])
def test_explore_takes_a_coroutine_also_inside_a_running_loop(n_jobs):
    client, expected = Client(n_jobs), explore().trace

    async def notebook_cell():
        return explore(client, n_jobs=n_jobs)

    assert asyncio.run(notebook_cell()).trace == expected
    assert explore(lambda trial: client(trial), n_jobs=n_jobs).trace == expected


def test_a_coroutine_may_run_a_study_of_its_own():
    async def outer(trial):
        return explore(Client(1), budget=4).samples / 4

    assert explore(outer, budget=4).study.observations()["value"].tolist() == [1] * 4


def test_a_coroutine_that_raises_is_a_failure():
    async def measure(trial):
        return coin(trial) if trial.id < 9 else 1 / 0

    result = explore(measure)
    assert (result.stop_reason, result.samples, type(result.error)) == ("failure", 9, ZeroDivisionError)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_cancelled_run_lets_trials_finish_or_records_them_as_abandoned(monkeypatch, hangs):
    if hangs:
        monkeypatch.setattr("cpe_opt.study.interrupts.GRACE_SECONDS", 0)
    ours, calls = study(), []

    async def main():
        async def measure(trial):
            calls.append(trial)
            if len(calls) == 5:
                task.cancel()
            await asyncio.sleep(60 if hangs else 0.3)
            return coin(trial)

        task = asyncio.current_task()
        with pytest.raises(asyncio.CancelledError) as cancelled:
            await ours.run_async(measure, n_jobs=5)
        return cancelled.value.result

    result = asyncio.run(main())
    assert (result.samples, result.abandoned) == ((0, len(calls)) if hangs else (len(calls), 0))
    assert ours.run(coin).trace == explore().trace


@posix
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("stop", ["timeout", "interrupted"])
def test_a_stop_ends_a_solve_and_the_result_starts_no_other(storage, stop, n_jobs):
    endless, cancelled, calls = threading.Event(), [], []

    class Hard(cpe.TopK):
        def search(self, weights, fixed):
            # A stop before the first finding needs some feasible set, which zero weights ask for.
            if endless.is_set() and weights.any():
                if stop == "interrupted" and not cancelled:
                    signal.raise_signal(signal.SIGINT)
                cancelled.append(solve := threading.Event())
                assert interruptibly(partial(solve.wait, 30), solve.set)
            return super().search(weights, fixed)

    def measure(trial):
        calls.append(trial)
        if trial.id == 5:
            endless.set()
        return coin(trial)

    hard, limit = Hard(list(support.MEANS), 2), 1 if stop == "timeout" else None
    result = explore(measure, hard, timeout=limit, n_jobs=n_jobs, storage=storage)
    assert (result.stop_reason, result.samples, len(result.best)) == (stop, len(calls), 2)
    assert cancelled[0].is_set()
    endless.clear()
    assert result.study.run(coin).trace == explore().trace


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_measure_forks_leaves_the_run_alone(tmp_path):
    script = f"""if True:
        import os, signal, sys
        from tests.study.support import coin, explore

        signal.signal(2, usual := signal.default_int_handler)

        def measure(trial):
            if trial.id < 3:
                child = os.fork() or sys.exit(signal.getsignal(2) is not usual)
                assert os.waitpid(child, 0)[1] == 0
            return coin(trial)

        result = explore(measure, storage={str(tmp_path / "s.db")!r}, timeout=50)
        print(result.trace == explore().trace, result.abandoned)
    """
    assert subprocess.check_output([sys.executable, "-c", script], timeout=100, text=True) == "True 0\n"


def test_a_fault_in_a_solver_raises_with_the_result_so_far(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(cpe.RunError, match="ZeroDivisionError") as stop:
        patch.setattr(Race, "judge", lambda self: 1 / 0)
        explore()
    assert stop.value.result.samples > 0 and isinstance(stop.value.__cause__, ZeroDivisionError)
    assert stop.value.result.study.run(coin) == explore()


def test_a_fault_in_the_callback_raises_with_the_result_so_far():
    with pytest.raises(cpe.RunError, match="ZeroDivisionError") as stop:
        explore(callback=lambda result: 1 / 0)
    assert stop.value.result.study.run(coin) == explore()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_stored_run_takes_about_one_write_a_trial(tmp_path, monkeypatch, n_jobs):
    commits, commit = [], Database.commit
    monkeypatch.setattr(Database, "commit", lambda self: commits.append(commit(self)))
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


@cache
def cached_generator():
    return np.random.default_rng(0)


def from_cached_generator(trial):
    return cached_generator().normal()


def endless_noise():
    rng = np.random.default_rng(0)
    while True:
        yield rng.normal()


NOISE = endless_noise()


def from_paused_loop(trial):
    return next(NOISE)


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


def test_dask_reruns_nothing_behind_the_studys_back_and_new_workers_are_used(tmp_path):
    import dask
    from dask.distributed import Client, LocalCluster

    deaths, meeting = tmp_path / "deaths", tmp_path / "meeting"
    meeting.mkdir()

    def die_on_trial_10(trial):
        if trial.id == 10:
            with deaths.open("a") as file:
                file.write("x")
            os._exit(1)
        return trial.rng.random()

    class Fatal:
        """Its worker dies after the task has finished, while the result is being fetched."""

        def __reduce__(self):
            (tmp_path / "lost").touch()
            os._exit(1)

    def lose_result_5(trial):
        return Fatal() if trial.id == 5 and not (tmp_path / "lost").exists() else trial.rng.random()

    def meet(trial):
        """Returns only once a second worker has a trial too."""
        (meeting / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(list(meeting.iterdir())) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return trial.rng.random()

    def grow():
        while not any(meeting.iterdir()):
            time.sleep(0.02)
        cluster.scale(2)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    # Or the cluster gives up its worker, if that happens to be down again 15 s after a death.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with (
        patient,
        LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster,
        Client(cluster) as client,
    ):
        on_cluster = partial(explore, sets=PAIR, budget=24, executor=client.get_executor(), timeout=90)
        killed = on_cluster(die_on_trial_10, on_failure=0)
        lost = on_cluster(lose_result_5)
        rng = np.random.default_rng(0)
        held = on_cluster(lambda trial: rng.random())
        threading.Thread(target=grow, daemon=True).start()
        grown = on_cluster(meet)
    assert (deaths.read_text(), killed.failures, killed.samples) == ("xx", 1, 24)
    assert killed.study.observations().query("failed")["id"].tolist() == [10]
    assert (lost.stop_reason, lost.samples, lost.failures) == ("budget", 24, 0) and lost.abandoned
    assert held.study.observations()["value"].nunique() == 24
    assert (grown.samples, grown.failures) == (24, 0)


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "measure",
    [
        support.from_global_generator,
        support.from_module_generator,
        support.from_worker_generator,
        from_cached_generator,
        from_paused_loop,
    ],
)
def test_workers_that_start_alike_do_not_draw_alike(measure):
    np.random.normal()  # noqa: NPY002
    cached_generator()
    next(NOISE)
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork"), support.make_worker_generator) as pool:
        result = cpe.explore(PAIR, measure, goal="max", budget=60, executor=pool, paired=True)
    assert result.study.observations()["value"].nunique() == 60


class Copying(Executor):
    """Gives each trial its own copy of the function, as a cluster does."""

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(cloudpickle.loads(cloudpickle.dumps(function))(*arguments))
        return future


def measures_with_generators():
    plain, frozen, chain = random.Random(0), norm(), SimpleNamespace(rng=np.random.default_rng(0))
    frozen.random_state = np.random.RandomState(0)
    queue = deque([OrderedDict(chain=chain)])

    class Simulator:
        rng = np.random.default_rng(0)

    return [
        support.HeldGenerator().__call__,
        lambda trial, nested=[{"rng": plain}]: nested[0]["rng"].random(),
        partial(lambda dist, trial: dist.rvs(), frozen),
        lambda trial: queue[0]["chain"].rng.random(),
        lambda trial: Simulator().rng.random(),
        lambda trial: sum(SCRIPT_GENERATOR.random() for _ in range(2)),
        partial(lambda draw, trial: draw(), np.random.default_rng(0).random),
        partial(lambda root, t: np.random.default_rng(root.spawn(1)[0]).random(), np.random.SeedSequence(0)),
        partial(lambda rng, trial: rng.spawn(1)[0].random(), np.random.default_rng(0)),
        partial(lambda rngs, trial: rngs[0].random(), np.array(np.random.default_rng(0).spawn(2))),
    ]


SCRIPT_GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize("measure", measures_with_generators())
def test_copies_of_a_generator_draw_differently_wherever_measure_keeps_it(measure):
    def values():
        result = explore(measure, PAIR, noise=cpe.SubGaussian(1), budget=6, executor=Copying(), n_jobs=1)
        return result.study.observations()["value"].tolist()

    first = values()
    assert len(set(first)) == 6 and values() == first


def run_and_log(path):
    measured = []
    study(storage=path, **TIED | {"budget": 120}).run(
        lambda t: measured.append(t.id) or time.sleep(0.005) or fair(t)
    )
    return measured


@posix
@pytest.mark.parametrize("executor", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=SPAWN)])
def test_runs_that_share_a_file_never_measure_the_same_trial(tmp_path, executor, monkeypatch):
    monkeypatch.setattr("cpe_opt.study.running.dispatcher._ORPHAN_SECONDS", 0)
    with executor(3) as pool:
        logs = list(pool.map(run_and_log, [tmp_path / "s.db"] * 3))
    assert Counter(id for log in logs for id in log) == Counter(range(120))
    assert not list(tmp_path.glob("*-running"))
