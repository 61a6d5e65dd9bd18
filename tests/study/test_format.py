"""A file of each released format opens and goes on.

`python -m tests.study.test_format` writes the file of the present format. Never rewrite a released one.
"""

import shutil
from pathlib import Path

import cpe_opt as cpe
from cpe_opt.study.storage.database import FORMAT

FILES = Path(__file__).with_name("formats")
MEANS = {("ann", 1): 2, ("ann", 2): 6, ("bo", 1): 5, ("bo", 2): 3}


def measure(trial):
    """Needs no generator, so it is the same in every release of NumPy."""
    return [MEANS[trial.arm] + trial.item % 3 - 1]


def write(path):
    """A study with every kind of fact, stopped in the middle of a round."""
    study = cpe.Study(
        cpe.Assignment(list(MEANS)),
        goal="min",
        noise=cpe.Bounded(0, 50),
        delta=0.05,
        budget=100,
        price=0.5,
        items=range(400),
        history={("ann", 1): {0: 1, 1: 2}},
        on_failure="retry",
        seed=7,
        storage=path,
    )
    study.fail(study.ask(1)[0].id, "no answer")
    study.update(budget=2000)
    for _ in range(60):
        [trial] = study.ask(1)
        study.tell(trial.id, measure(trial))
    while len(study.pending) < 3:
        study.ask(1)
    study.close()


def test_format_1_opens_and_goes_on(tmp_path):
    study = cpe.Study.open(shutil.copy(FILES / "format-1.db", tmp_path))
    stored, settings = study.result(), study.settings
    assert (stored.samples, stored.pending, stored.failures, stored.history_size) == (60, 3, 1, 2)
    assert (settings.goal, settings.budget, settings.seed, stored.cost) == ("min", 2000, 7, 30.5)
    assert stored.rounds > 1 and not stored.certified
    # These are not stored, so every release must derive them alike.
    assert [(study.trial(id).seed, study.trial(id).item) for id in (0, 1)] == [
        (1047274562, 80),
        (43674681, 80),
    ]

    result = study.run(measure)
    assert result.certified and result.best == (("ann", 1), ("bo", 2))
    assert result.trace[: stored.rounds] == stored.trace
    seen = study.observations()
    assert not seen.duplicated(["arm", "item"]).any()
    assert all(row.value == MEANS[row.arm] + row.item % 3 - 1 for row in seen.itertuples())


if __name__ == "__main__":
    target = FILES / f"format-{FORMAT}.db"
    target.unlink(missing_ok=True)
    write(target)
