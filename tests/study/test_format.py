"""Files of each released format open and go on.

`python -m tests.study.test_format` writes the files of the present format. Never rewrite a released one.
"""

import csv
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

import cpe_opt as cpe
from cpe_opt.study import RefusedValueError
from cpe_opt.study.storage.database import FORMAT
from tests.study import support

FILES = Path(__file__).with_name("formats")
MEANS = {("ann", 1): 2, ("ann", 2): 6, ("bo", 1): 5, ("bo", 2): 3}


# These need no generator, so they are the same in every release of NumPy.
def by_item(trial):
    return [MEANS[trial.arm] + trial.item % 3 - 1]


def by_seed(trial):
    return [1.0 * (seed % 1000 < 1000 * support.MEANS[trial.arm]) for seed in trial.seeds]


def write(folder):
    """Two studies that are stopped in the middle of a round. The first has a fact of most kinds."""
    study = cpe.Study(
        cpe.Assignment(list(MEANS)),
        goal="min",
        noise=cpe.Bounded(0, 20),
        delta=0.05,
        budget=100,
        price=0.5,
        items=range(400),
        history={("ann", 1): {0: 1, 1: 2}},
        paired=True,
        on_failure="retry",
        seed=7,
        storage=folder / f"format-{FORMAT}.db",
    )
    study.fail(study.ask(1)[0].id, "no answer")
    study.abandon([study.ask(1)[0].id], "killed")
    [trial] = study.ask(1, reissue=True)
    with suppress(RefusedValueError):
        study.tell(trial.id, 30)
    study.update(budget=2000, noise=cpe.Bounded(0, 50))
    study.correct(trial.id, by_item(trial))
    support.step(study, 59, by_item)
    while len(study.pending) < 3:
        study.ask(1)
    study.close()
    with support.study(storage=folder / f"format-{FORMAT}-unpaired.db", seed=3) as study:
        support.step(study, 40, by_seed)


def copy_of(name, tmp_path):
    return Path(shutil.copy(FILES / name, tmp_path))


def version(path):
    with closing(sqlite3.connect(path)) as file:
        return file.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("name", sorted(file.name for file in FILES.glob("format-1*.db")))
def test_reading_format_1_writes_nothing(name, tmp_path):
    path = copy_of(name, tmp_path)
    with cpe.Study.open(path) as study:
        assert len(study.observations()) >= study.result().samples and len(study.pending) < 4
        if name == "format-1-finished.db":
            assert len(study.plan([0.01], seconds=0.01)) == 1
    assert path.read_bytes() == (FILES / name).read_bytes()


def goes_on_by_item(study):
    result = study.run(by_item)
    assert result.certified and result.best == (("ann", 1), ("bo", 2))
    seen = study.observations()
    assert not seen.duplicated(["arm", "item"]).any()
    assert all(row.value == MEANS[row.arm] + row.item % 3 - 1 for row in seen.itertuples())
    assert cpe.Study.open(study.path).result() == result and version(study.path) == FORMAT


def test_format_1_opens_and_goes_on(tmp_path):
    study = cpe.Study.open(copy_of("format-1.db", tmp_path))
    stored, settings = study.result(), study.settings
    assert (stored.samples, stored.pending, stored.failures, stored.history_size) == (60, 3, 1, 2)
    assert (settings.goal, settings.budget, settings.seed, stored.cost) == ("min", 2000, 7, 30.5)
    assert stored.rounds > 1 and not stored.certified and not settings.paired
    # These are not stored, so every release must derive them alike.
    assert [(study.trial(id).seed, study.trial(id).item) for id in (0, 1)] == [
        (1047274562, 80),
        (43674681, 80),
    ]
    goes_on_by_item(study)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("format-1-finished.db", ("certified", 0, 140, 25)), ("format-1-budget.db", ("budget", None, 30, 26))],
)
def test_a_finished_format_1_study_keeps_its_verdict(name, verdict, tmp_path):
    study = cpe.Study.open(path := copy_of(name, tmp_path))
    result = study.run(pytest.fail)
    assert (result.stop_reason, result.max_loss, result.samples, result.rounds) == verdict
    assert result.best == ("a", "b") and path.read_bytes() == (FILES / name).read_bytes()
    if not result.certified:
        study.update(budget=60)
        assert study.run(by_seed).samples == 60


def test_a_format_1_script_resumes_with_its_pending_trials(tmp_path):
    study = support.study(storage=copy_of("format-1-pending.db", tmp_path), seed=3)
    assert [(trial.id, trial.arm, trial.position, trial.seed) for trial in study.pending] == [
        (40, "a", 10, 1722034944),
        (41, "b", 10, 1869684241),
        (42, "c", 10, 385762738),
    ]
    assert study.result().max_loss == study.result().trace[-1].max_loss < 0.8
    result = study.run(by_seed)
    # Nothing of the old run is left: this is the run of a new study on the same values.
    assert result.certified and result.trace == support.explore(by_seed, seed=3).trace


def test_a_format_1_script_with_items_and_history_resumes(tmp_path):
    def score(arm, item):
        return 1.0 * (item * 37 % 100 < 100 * support.MEANS[arm])

    history = {"a": {item: score("a", item) for item in range(0, 200, 5)}, "d": {3: 0.0}}
    path = copy_of("format-1-items.db", tmp_path)
    study = support.study(storage=path, seed=3, items=range(200), history=history)
    assert [(t.id, t.arm, t.item, t.seed) for t in study.pending] == [(30, "d", 127, 429214030)]
    assert study.run(lambda trial: score(trial.arm, trial.item)).best == ("a", "b")
    seen = study.observations()
    assert not seen.duplicated(["arm", "item"]).any()
    assert all(row.value == score(row.arm, row.item) for row in seen.itertuples())


def test_a_sheet_from_format_1_can_be_told(tmp_path):
    from cpe_opt.cli import main

    path, sheet = copy_of("format-1-sheet.db", tmp_path), tmp_path / "filled.csv"
    with (FILES / "format-1-sheet.csv").open() as handed_out:
        rows = [f"{row['id']},{row['arm']},1" for row in csv.DictReader(handed_out)]
    sheet.write_text("\n".join(["id,arm,value", *rows]))
    with suppress(SystemExit):
        main(["tell", str(path), str(sheet)])
    study = cpe.Study.open(path)
    assert (study.result().samples, study.pending) == (3, []) and study.ask(1)[0].id == 3


def test_a_format_1_replay_is_marked(tmp_path):
    study = cpe.Study.open(copy_of("format-1-replay.db", tmp_path))
    assert study.replayed[:2] == ("scores.csv", 5) and study.result().replayed


def test_format_2_opens_and_goes_on(tmp_path):
    if (FILES / "format-2.db").exists():
        for name in ("format-2.db", "format-2-unpaired.db"):
            copy_of(name, tmp_path)
    else:
        write(tmp_path)
    study = cpe.Study.open(tmp_path / "format-2.db")
    stored = study.result()
    counts = (
        stored.samples,
        stored.pending,
        stored.failures,
        stored.abandoned,
        stored.reissued,
        stored.corrected,
    )
    assert counts == (60, 3, 1, 1, 1, 1) and study.settings.noise == cpe.Bounded(0, 50)
    assert (study.trial(0).seed, study.trial(0).item) == (2124074825, 396)
    goes_on_by_item(study)
    assert study.result().trace[: stored.rounds] == stored.trace
    assert cpe.Study.open(tmp_path / "format-2-unpaired.db").run(by_seed).best == ("a", "b")


if __name__ == "__main__":
    for old in FILES.glob(f"format-{FORMAT}*.db"):
        old.unlink()
    write(FILES)
