"""Whatever happens in whatever order, a study in memory, its saved copy and a stored one agree."""

import random
from contextlib import suppress

import pytest

import cpe_opt as cpe
from tests.study.support import finish, study


def value(trial):
    return [(seed % 100 < 20 * (4 - "abcd".index(trial.arm))) * 1.0 for seed in trial.seeds]


def act(running, rng):
    pending = running.pending
    trial = rng.choice(pending) if pending else None
    told = running.observations()["id"].dropna().tolist() if rng.random() < 0.1 else []
    with suppress(cpe.Error):
        match rng.randrange(16) if trial else rng.randrange(4):
            case _ if told:
                old = running.trial(rng.choice(told))
                running.correct(old.id, [rng.choice([0, 0.5, 1, 1.5])] * old.n)
            case 0 | 1:
                running.ask(rng.randrange(1, 30), reissue=rng.random() < 0.3)
            case 2:
                running.update(on_failure=rng.choice([None, "stop", "retry", 0.5]))
            case 3:
                running.update(
                    noise=cpe.Bounded(0, rng.choice([1, 1.5, 2])), tolerance=rng.choice([0.3, 0.6])
                )
            case 4:
                running.fail(trial.id, "why", rng.choice(["error", "lost", "timeout"]))
            case 5:
                running.abandon([each.id for each in pending[:3]])
            case 6:
                running.tell(trial.id, [1.5] * trial.n)
            case 7:
                for each in pending:
                    running.fail(each.id)
            case _:
                running.tell_many(
                    {each.id: value(each) for each in rng.sample(pending, len(pending) // 2 + 1)}
                )


def account(running):
    result = running.result()
    names = "samples cost failures substituted abandoned reissued corrected restated"
    counts = {name: getattr(result, name) for name in names.split()}
    return counts, set(running.pending), running.observations().to_csv(), running.settings.on_failure


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batched": 5, "on_failure": 0.5},
        {"items": range(90), "history": {"b": {4: 1}}, "on_failure": "retry"},
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_memory_and_files_agree(tmp_path, settings, seed):
    in_memory, stored = study(**settings), study(storage=tmp_path / "stored.db", **settings)
    for running in (in_memory, stored):
        rng = random.Random(seed)
        for _ in range(80):
            act(running, rng)
    reopened, expected = cpe.Study.open(stored.path), account(in_memory)
    assert account(reopened) == expected and reopened.result().trace == in_memory.result().trace
    in_memory.save(tmp_path / "saved.db")
    assert account(cpe.Study.open(in_memory.path)) == expected

    # No stop is a dead end.
    reopened.update(noise=cpe.Bounded(0, 3))
    reopened.tell_many({trial.id: value(trial) for trial in reopened.pending})
    assert finish(reopened, value).certified
