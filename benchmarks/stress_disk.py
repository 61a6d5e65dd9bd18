"""Run a stored study into a full disk and a read-only file, and check that it says so and loses nothing."""

import contextlib
import multiprocessing
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cpe_opt as cpe

SETTINGS = {"goal": "max", "noise": cpe.SubGaussian(1), "delta": 0.05, "tolerance": 0.3, "seed": 0}
SETS = cpe.TopK(range(5), 2)
NOBODY = 65534


def measure(trial):
    return trial.rng.normal(trial.arm / 10, size=trial.n)


@contextlib.contextmanager
def full_disk(path):
    """Writes fail past a size, as they do on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 8192, usual[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@contextlib.contextmanager
def read_only(path):
    user = os.geteuid()
    path.parent.chmod(0o755)
    path.chmod(0o444)
    os.seteuid(user or NOBODY)  # permissions do not bind the superuser
    yield
    os.seteuid(user)
    path.chmod(0o644)


def stress(obstacle, folder):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch) / "study.db"
        first = cpe.explore(SETS, measure, storage=path, batched=True, callback=lambda now: True, **SETTINGS)
        acknowledged, in_doubt, message = first.samples, 0, None
        with obstacle(path):
            study = cpe.Study.open(path)
            try:
                while not study.done:
                    for trial in study.ask(1, reissue=True):
                        in_doubt = trial.n  # the write that fails may be the next one, of the round's finding
                        study.tell(trial.id, measure(trial))
                        acknowledged, in_doubt = acknowledged + trial.n, 0
            except cpe.Error as error:
                message = str(error)
            counts = {study.result().samples, cpe.Study.open(path).result().samples}
        study.close()
        return {
            "error": message,
            "values acknowledged": acknowledged,
            "all of them stored, and no others": counts in ({acknowledged}, {acknowledged + in_doubt}),
            "ends like an unbroken run": study.run(measure)
            == cpe.explore(SETS, measure, batched=True, **SETTINGS),
        }


def stress_in_child(obstacle, folder=None):
    """Both obstacles affect a whole process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(stress, obstacle, folder).result()


if __name__ == "__main__":
    reports = {obstacle.__name__: stress_in_child(obstacle) for obstacle in (full_disk, read_only)}
    for title, report in reports.items():
        print(title, *(f"  {name}: {value}" for name, value in report.items()), sep="\n")
    raise SystemExit(not all(all(report.values()) for report in reports.values()))
