"""A learnt range must not be certified while the study holds a value far outside it."""

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from cpe_opt.study import guards
from cpe_opt.study.storage.journal import Journal
from tests.study.support import PAIR, finish

SETTINGS = {"goal": "min", "noise": cpe.Empirical(), "delta": 0.05, "tolerance": 0.1, "seed": 1}


def times(size=3000):
    """Arm a looks faster, but one of its values makes it slower."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"item": range(size), "a": rng.normal(10, 1, size), "b": rng.normal(20, 1, size)})
    frame.loc[size - 2, "a"] = 1e6
    return frame


def usual(trial):
    return trial.rng.normal(10 if trial.arm == "a" else 20)


def test_a_log_is_read_to_its_end():
    result = cpe.analyze(times(), **SETTINGS)
    assert (result.best, result.certified) == (("b",), False)


@pytest.mark.parametrize("paired", [False, True])
def test_history_is_read_to_its_end(paired, path):
    history = {"a": times()["a"], "b": times()["b"][:1000]}
    settings = SETTINGS | {"paired": paired, "budget": 3000, "batched": True, "storage": path}
    result = cpe.explore(PAIR, lambda t: t.rng.normal(20, 1, t.n), history=history, **settings)
    assert (result.best, result.certified) == (("b",), False)
    assert cpe.Study.open(path).result() == result


@pytest.mark.parametrize("paired", [False, True])
def test_a_cached_score_counts_wherever_its_item_comes(paired):
    scores, settings = times(1500), SETTINGS | {"items": range(1500), "paired": paired, "batched": True}
    history = {"a": {1498: 1e6}}
    result = cpe.explore(PAIR, lambda t: scores[t.arm].to_numpy()[t.items], history=history, **settings)
    assert (result.best, result.certified) == (("b",), True)


@pytest.mark.parametrize("paired", [False, True])
def test_a_late_value_reopens_the_study(paired, path):
    study = cpe.Study(PAIR, paired=paired, budget=1500, storage=path, **SETTINGS)
    with_idle_workers(study)
    *others, slow = (trial for trial in study.pending if trial.arm == "a")
    study.tell(others[0].id, 10)
    assert study.result().certified
    study.tell(slow.id, 1e6)
    assert not study.done and not cpe.Study.open(path).result().certified
    study.tell_many({trial.id: usual(trial) for trial in study.pending})
    finish(study, usual)
    assert (study.result().best, study.result().certified) == (("b",), False)


@pytest.mark.parametrize("paired", [False, True])
def test_an_unread_value_beyond_the_range_withdraws_the_bound(paired):
    study = cpe.Study(PAIR, paired=paired, **SETTINGS | {"tolerance": 0.0, "budget": 10**5})
    while not study.result().max_loss < 1:
        study.tell_many({t.id: t.rng.normal(10, 1, 2)[int(t.arm == "a")] for t in study.ask()})
    study.tell(study.ask(1)[0].id, 1e6)
    result = study.result()
    assert (result.max_loss, result.undecided, result.stop_reason) == (np.inf, ("a", "b"), None)


def with_idle_workers(study):
    """Go on to a certificate, with trials still pending."""
    while not study.done:
        for trial in (study.pending or study.ask()) + study.ask(20):
            if not study.done and study.is_pending(trial.id):
                study.tell(trial.id, usual(trial))


def test_a_late_failure_that_counts_as_a_far_value_reopens_the_study():
    with_idle_workers(study := cpe.Study(PAIR, on_failure=1e6, budget=1500, **SETTINGS))
    assert study.result().certified
    study.fail(next(trial.id for trial in study.pending if trial.arm == "a"))
    assert not study.result().certified


def test_a_far_value_that_another_process_tells_while_the_guards_look_is_not_missed(path, monkeypatch):
    study, look = cpe.Study(PAIR, budget=1500, storage=path, **SETTINGS), guards.values_wanted

    def overtaken(*arguments):
        monkeypatch.undo()
        other = cpe.Study.open(path)
        monkeypatch.setattr(Journal, "advance", Journal.current)  # it has only got as far as its write
        other.tell([trial.id for trial in other.pending if trial.arm == "a"][-1], 1e6)
        monkeypatch.undo()
        return look(*arguments)

    monkeypatch.setattr(guards, "values_wanted", overtaken)
    with_idle_workers(study)
    assert study.observations()["value"].max() == 1e6 and not study.result().certified
