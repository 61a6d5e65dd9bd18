import enum
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import cpe_opt as cpe
from cpe_opt.algorithms.base import Finding, Plan
from cpe_opt.study.facts import Judged, Planned
from cpe_opt.study.storage.rows import from_row, to_row
from cpe_solvers.oracle import Stats
from tests.study.support import MEANS, SETS, TIED, coin, explore, fair, finish, race_class, step, study

BUDGET_ONLY = {"delta": None, "tolerance": 0, "budget": 80}


def sql(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as connection:
        return [connection.execute(statement).fetchall() for statement in statements]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"noise": cpe.SubGaussian(dict.fromkeys(MEANS, 0.5), means_within=(0, 1)), "goal": "min"},
        {"price": [1, 2, 3, 4], "max_cost": 150, "history": {"a": [1, 0, 1]}},
        {
            "items": {arm: range(30 + i) for i, arm in enumerate(MEANS)},
            "history": {"a": {3: 1}},
            "paired": False,
        },
        {"paired": True, "history": {"a": [1, 0, 1]}},
        {"noise": cpe.Empirical(), "items": range(70), "population": True},
        *({"algorithm": name, "budget": 40} for name in ("uniform", "disagreement", "refined", "clucb")),
        *({"algorithm": name, **BUDGET_ONLY} for name in ("challenger", "uniform", "csar", "accept-reject")),
    ],
)
def test_reopening_at_every_step_equals_an_unbroken_run(path, settings):
    settings = {"batched": True, "budget": 200} | settings
    study(storage=path, **settings).close()
    while not (reopened := cpe.Study.open(path)).done:
        reopened.tell_many({trial.id: coin(trial) for trial in reopened.ask(3)})
    unbroken = explore(**settings)
    assert reopened.result().trace == unbroken.trace and reopened.result().best == unbroken.best
    assert reopened.observations().equals(unbroken.study.observations())


EDGES = [("s", "x"), ("x", "t"), ("s", "y"), ("y", "t"), ("x", "y")]


@pytest.mark.parametrize(
    "build",
    [
        lambda: cpe.PerGroup({"g": [1, 2], ("h", 0): [3, 4]}),
        lambda: cpe.OneBlock([[1, 2], [3]]),
        lambda: cpe.Assignment([(i, j) for i in "ab" for j in "xyz"]),
        lambda: cpe.Path(EDGES, "s", "t", directed=False),
        lambda: cpe.SpanningTree(EDGES),
        lambda: cpe.Biclique(["a", "b", "c"], range(2), (2, 1)),
        lambda: cpe.Explicit([{1, 2}, {2, 3}, {3}]),
        lambda: cpe.BinaryProgram(["a", "b", "c"], [LinearConstraint([[1, 2, 2]], ub=3)]),
        lambda: SETS.limit({"a": 3, "b": 2, "c": 1, "d": 0.5}, at_most=4),
    ],
)
def test_each_built_in_set_is_stored_and_recognised(path, build):
    first = explore(fair, build(), storage=path, batched=True, budget=15)
    assert cpe.Study.open(path).result() == study(build(), storage=path, batched=True).result() == first


def test_plans_and_findings_come_back_bit_for_bit():
    notes = {
        "x": np.array([[np.nan, -0.0], [np.inf, 5e-324]]).T,
        "arms": np.array(3),
        "none": np.empty((0, 2), bool),
    }
    plan = from_row(to_row(Planned(Plan(np.array([1]), np.array([2**40]), notes), Stats(3, 0.5)))).plan
    finding = Finding(np.array([True]), np.array([-1], np.int8), np.inf, "advice", notes)
    stored = from_row(to_row(Judged(finding, Stats()))).finding
    assert (plan.counts[0], stored.max_loss, stored.halt, stored.fixed.dtype) == (
        2**40,
        np.inf,
        "advice",
        np.int8,
    )
    for back in (plan.notes, stored.notes):
        assert [(k, v.dtype, v.shape, v.tobytes()) for k, v in back.items()] == [
            (k, v.dtype, v.shape, v.tobytes()) for k, v in notes.items()
        ]


def test_labels_keep_their_types(path):
    arms = ["007", 7, 7.5, ("a", (1, None)), frozenset({1, "x"}), b"\xff", "Zoë\ud800'; --", float("inf")]
    items = [{"question": "2+2", 4: [True]}, ("t",), "s"]
    study(cpe.TopK(arms, 2), storage=path, items=items)
    reopened = cpe.Study.open(path)
    assert [(arm, type(arm)) for arm in reopened.sets.arms] == [(arm, type(arm)) for arm in arms]
    assert reopened.settings.items == items


def test_sets_with_the_users_own_objects_must_be_given_again(path):
    sets = cpe.TopK(list(enum.Enum("Model", "small large")), 1)
    step(study(sets, storage=path), 3, fair)
    with pytest.raises(cpe.Error, match="sets="):
        cpe.Study.open(path)
    assert cpe.Study.open(path, sets).result().samples == 3


def test_objects_that_print_alike_cannot_be_stored(path):
    alike = [object(), object()]
    with pytest.raises(cpe.Error, match="cannot tell apart 2 arms"):
        study(cpe.TopK(alike, 1), storage=path)
    with pytest.raises(cpe.Error, match="cannot tell apart 2 items"):
        study(items=[(each, "question") for each in alike], storage=path)
    assert not path.exists()


def test_settings_that_are_left_out_keep_their_stored_values(path):
    first = study(storage=path, batched=8, min_round=20, budget=500)
    assert cpe.Study(SETS, goal="max", storage=path).settings.batched == 8
    assert study(storage=path).settings == first.settings


def test_sets_with_the_users_own_code_must_be_the_same_again(path):
    def top(k):
        return cpe.OracleSet(list(MEANS), lambda weights: np.argsort(np.argsort(-weights)) < k)

    step(study(top(2), storage=path), 3)
    with pytest.raises(cpe.Error, match="sets="):
        cpe.Study.open(path)
    with pytest.raises(cpe.Error, match="other feasible sets"):
        cpe.Study.open(path, top(1))
    assert finish(cpe.Study.open(path, top(2))).best == ("a", "b")


def test_a_rerun_applies_new_limits_but_undoes_no_update(path):
    assert explore(fair, storage=path, **TIED | {"budget": 10}).samples == 10
    assert explore(fair, storage=path, **TIED | {"budget": 20}).samples == 20
    cpe.Study.open(path).update(budget=30)
    assert explore(fair, storage=path, **TIED | {"budget": 20}).samples == 30


def test_a_drawn_seed_is_stored_and_ids_differ(path, tmp_path):
    first, again = study(storage=path, seed=None), study(storage=path, seed=None)
    assert (first.id, first.settings.seed) == (again.id, again.settings.seed)
    assert study(storage=tmp_path / "other.db", seed=first.settings.seed).id != first.id


def test_the_first_stored_choice_counts_and_no_solver_holds_the_lock(path, monkeypatch):
    expected, judge = explore(), race_class().judge
    slow, quick = study(storage=path), study(storage=path)

    def overtaken(self):
        monkeypatch.undo()
        sql(path, "BEGIN EXCLUSIVE", "COMMIT")
        assert not quick.done and quick.result().rounds == 1
        return Finding(judge(self).best, self.fixed, max_loss=0.0)

    monkeypatch.setattr(race_class(), "judge", overtaken)
    slow.tell_many({trial.id: coin(trial) for trial in slow.ask()})
    assert slow.result() == quick.result() and finish(slow).trace == expected.trace


def test_reading_writes_nothing_and_loads_no_heavy_library(path):
    explore(storage=path, budget=50, solver="cpsat")
    before = path.read_bytes(), path.stat().st_mtime_ns
    heavy = "{'pandas', 'scipy', 'ortools', 'pulp', 'rich', 'matplotlib'} & set(sys.modules)"
    code = f"import sys, cpe_opt; print(cpe_opt.Study.open(sys.argv[1]).result().samples, *{heavy})"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "50"
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    assert list(path.parent.iterdir()) == [path]


def foreign(path):
    path.unlink()
    sql(path, "PRAGMA journal_mode = WAL", "CREATE TABLE facts (x)")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("arm,value\n" * 99), "not a cpe-opt study"),
        (foreign, "not a cpe-opt study"),
        (lambda path: sql(path, "PRAGMA user_version = 3"), "format 3"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "corrupt"),
        (lambda path: sql(path, "UPDATE facts SET body = zeroblob(8) WHERE kind = 'told'"), "corrupt"),
        (lambda path: sql(path, "DELETE FROM facts WHERE seq = 5"), "corrupt"),
        (lambda path: sql(path, "UPDATE facts SET head = CAST(x'ff' AS TEXT) WHERE seq = 5"), "corrupt"),
    ],
)
def test_a_corrupt_foreign_or_newer_file_is_refused_untouched(path, spoil, cause):
    explore(storage=path, budget=20)
    spoil(path)
    before = path.read_bytes()
    for attempt in (lambda: cpe.Study.open(path), lambda: study(storage=path, budget=99)):
        with pytest.raises(cpe.Error, match=cause):
            attempt()
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_paths_that_cannot_hold_a_study(path):
    with pytest.raises(cpe.Error, match="no study file"):
        cpe.Study.open(path)
    for storage in (path / "deeper.db", path.parent, "sqlite:///study.db", 7):
        with pytest.raises(cpe.Error, match="file"):
            study(storage=storage)
    assert not path.exists()
    path.touch()
    assert explore(sets=SETS, storage=path, budget=5).samples == 5


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_may_be_forked_while_another_thread_writes(path):
    code = """
import gc, os, signal, sys, threading
from tests.study.support import TIED, fair, step, study
running = study(storage=sys.argv[1], **TIED)
writer = threading.Thread(target=step, args=(running, 150, fair))
writer.start()
for _ in range(10):
    if not (child := os.fork()):
        signal.alarm(60)
        step(running, 1, fair)
        del running
        gc.collect()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
writer.join()
"""
    subprocess.run([sys.executable, "-c", code, path], check=True, timeout=120, cwd=Path(__file__).parents[2])
    assert cpe.Study.open(path).result().samples == 160


def test_a_script_may_name_any_noise_that_the_study_has_had(path):
    wider = cpe.Bounded(0, dict.fromkeys(MEANS, 2))
    study(storage=path).update(noise=wider)
    assert study(storage=path).settings == study(storage=path, noise=wider).settings
    with pytest.raises(cpe.Error, match=r"update\(noise"):
        study(storage=path, noise=cpe.Bounded(0, 3))


def test_a_round_that_could_never_end_is_refused_and_leaves_no_file(path):
    with pytest.raises(cpe.Error, match="the limit is"):
        study(noise=cpe.SubGaussian(1), min_round=10**12, storage=path)
    assert not path.exists()
