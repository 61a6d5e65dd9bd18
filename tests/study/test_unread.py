"""A learnt range must not be certified while the study holds a value far outside it."""

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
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
    while not study.done:
        trials = study.pending or study.ask()
        trials += study.ask(20)  # for idle workers
        for trial in trials:
            if not study.done:
                study.tell(trial.id, usual(trial))
    *others, slow = (trial for trial in study.pending if trial.arm == "a")
    study.tell(others[0].id, 10)
    assert study.result().certified
    study.tell(slow.id, 1e6)
    assert not study.done and not cpe.Study.open(path).result().certified
    study.tell_many({trial.id: usual(trial) for trial in study.pending})
    finish(study, usual)
    assert (study.result().best, study.result().certified) == (("b",), False)
