"""How busy 16 workers are when measurements take uneven times, and what that costs in samples."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import cpe_opt as cpe
from benchmarks.harness import DOCS, Benchmark, command_line, markdown_table

WORKERS = 16
MEANS = np.linspace(1, 0, 10)
SETS = cpe.TopK(range(len(MEANS)), 3)
CERTIFY = {"noise": cpe.SubGaussian(1), "delta": 0.05, "tolerance": 0.15}
CASES = {
    "race": CERTIFY,
    "race, stored": CERTIFY | {"storage": "study.db"},
    "race, batched": CERTIFY | {"batched": True},
    "challenger": {"budget": 3000},
}


def draw(trial):
    return trial.rng.normal(MEANS[trial.arm], size=trial.n)


def utilisation(settings, median_seconds):
    busy = []

    def measure(trial):
        values, began = draw(trial), time.perf_counter()
        # Log-normal: one sample in a hundred takes ten times the median.
        time.sleep(median_seconds * trial.rng.lognormal(size=trial.n).sum())
        busy.append(time.perf_counter() - began)
        return values

    with tempfile.TemporaryDirectory() as scratch:
        storage = settings.get("storage") and Path(scratch) / settings["storage"]
        explore = partial(cpe.explore, SETS, goal="max", seed=0, progress=False, **settings)
        began = time.perf_counter()
        result = explore(measure, n_jobs=WORKERS, storage=storage)
        elapsed = time.perf_counter() - began
    return {
        "busy": sum(busy) / (WORKERS * elapsed),
        "samples": result.samples,
        "samples with one worker": explore(draw, storage=None).samples,
    }


if __name__ == "__main__":
    bench = Benchmark("stress_workers", command_line(__doc__).parse_args())
    for name, case in CASES.items():
        bench.run({"study": name}, partial(utilisation, case, 0.002 if bench.quick else 0.04))
    table = bench.frame().drop(columns=["seconds", "timed_out"])
    bench.publish(DOCS / "measuring.md", "workers", markdown_table(table, {"busy": ".0%"}))
