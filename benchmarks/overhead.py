"""The cost of ask plus tell, beside Optuna's with its random sampler, and as a study grows."""

import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import optuna

import cpe_opt as cpe
from benchmarks.harness import DOCS, Benchmark, command_line, markdown_table

ARMS = 100
BLOCKS = 10  # the two libraries take turns, so that both meet the same load on the machine


def new_study(storage):
    """All arms tie, so it never ends."""
    settings = {"noise": cpe.SubGaussian(1), "delta": 1e-6, "budget": 10**9, "seed": 0}
    return cpe.Study(cpe.TopK(range(ARMS), 10), goal="max", storage=storage, **settings)


def our_seconds(study, values):
    began = perf_counter()
    for value in values:
        [trial] = study.ask(1)
        study.tell(trial.id, value)
    return perf_counter() - began


def optuna_seconds(study, values):
    began = perf_counter()
    for value in values:
        trial = study.ask()
        trial.suggest_int("arm", 0, ARMS - 1)
        study.tell(trial, value)
    return perf_counter() - began


def side_by_side(folder, stored, trials):
    ours = new_study(folder / "ours.db" if stored else None)
    theirs = optuna.create_study(
        storage=f"sqlite:///{folder / 'optuna.db'}" if stored else None,
        sampler=optuna.samplers.RandomSampler(0),
    )
    blocks = np.random.default_rng(0).normal(size=(BLOCKS, trials // BLOCKS)).tolist()
    mine, other = np.sum([(our_seconds(ours, block), optuna_seconds(theirs, block)) for block in blocks], 0)
    return {"cpe-opt, µs": 1e6 * mine / trials, "Optuna, µs": 1e6 * other / trials, "ratio": mine / other}


def growth(folder, stored, window, sizes):
    """Time single trials from each size on. In between, tell in bulk, to get there sooner."""
    study, rng, row = new_study(folder / "growing.db" if stored else None), np.random.default_rng(0), {}
    for size in sizes:
        while (missing := size - study.progress.samples) > 0:
            study.tell_many((trial.id, rng.normal()) for trial in study.ask(min(missing, 1000)))
        row[f"µs at {size:,}"] = 1e6 * our_seconds(study, rng.normal(size=window).tolist()) / window
    return row


def main():
    bench = Benchmark("overhead", command_line(__doc__).parse_args())
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sizes = [10**power for power in range(3, 5 if bench.quick else 7)]
    with tempfile.TemporaryDirectory() as scratch:
        for stored, storage in enumerate(("memory", "SQLite")):
            trials = 100 if bench.quick else 2000 if stored else 9000
            place = (Path(scratch), stored, trials)
            bench.run({"part": "overhead", "storage": storage}, partial(side_by_side, *place))
            bench.run({"part": "growth", "storage": storage}, partial(growth, *place, sizes))
    for part in ("overhead", "growth"):
        table = bench.frame(part=part).drop(columns=["part", "seconds", "timed_out"])
        bench.publish(DOCS / "studies.md", part, markdown_table(table))


if __name__ == "__main__":
    main()
