"""Errors on a budget when arms share replicates: `challenger` paired and not, and successive rejects."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import cpe_opt as cpe
from benchmarks import replicates
from benchmarks.algorithm_samples import PAGE
from benchmarks.harness import Benchmark, command_line, markdown_table

RUNS, AIM = 100, 0.2


def synchronised_rejects(table, budget, seed):
    """Successive rejects in which all arms left get the same replicates (SySRs, Lyu et al. 2026)."""
    rng, values = np.random.default_rng(seed), table.values * (1 if table.goal == "max" else -1)
    rows, width = rng.integers(len(values), size=budget), values.shape[1]
    left, totals, drawn = rng.permutation(width), np.zeros(width), 0
    harmonic = 1 / 2 + sum(1 / i for i in range(2, width + 1))
    while len(left) > 1:
        due = int(np.ceil((budget - width) / (harmonic * len(left))))
        totals[left] += values[np.ix_(rows[drawn:due], left)].sum(axis=0)
        left, drawn = np.delete(left, totals[left].argmin()), due
    return [table.sets.arms[left[0]]]


def challenger(table, budget, seed, *, paired):
    return table.explore(
        seed, noise=None, delta=None, tolerance=0, budget=budget, paired=paired, rounds=20
    ).best


METHODS = {
    "unpaired": (partial(challenger, paired=False), 1),
    "unpaired ½": (partial(challenger, paired=False), 1 / 2),
    "paired ½": (partial(challenger, paired=True), 1 / 2),
    "SySRs ½": (synchronised_rejects, 1 / 2),
}


def error(bench, name, table, method, budget, seeds):
    choose, share = METHODS[method]

    def job():
        return {"error": np.mean([table.loss(choose(table, int(share * budget), s)) > 1e-9 for s in seeds])}

    key = {"part": "pairing", "problem": name, "method": method, "budget": budget, "seed": seeds[0]}
    return bench.run(key, job)["error"]


def run(bench, data):
    runs, rows = 4 if bench.quick else RUNS, []
    builders = replicates.SIMULATED | (replicates.recorded(data) if data else {})
    for name in list(builders)[: 1 if bench.quick else None]:
        if (table := builders[name]()).pool:
            continue
        error_at, budget = partial(error, bench, name, table), 20 * len(table.means)
        # Doubled on other seeds until the unpaired run is seldom wrong, or has had 1,000 values an arm.
        trial_seeds = range(runs, runs + runs // 4)
        while budget < 1000 * len(table.means) and error_at("unpaired", budget, trial_seeds) > AIM:
            budget *= 2
        picks_one = isinstance(table.sets, cpe.TopK) and table.sets.k == 1
        methods = [method for method in METHODS if picks_one or "SySRs" not in method]
        rows.append(
            {"problem": name, "budget": budget} | {m: error_at(m, budget, range(runs)) for m in methods}
        )
        print(rows[-1], flush=True)
    table = markdown_table(pd.DataFrame(rows), dict.fromkeys(METHODS, ".1%"))
    bench.publish(PAGE, "pairing", f"{table}\n\nEach rate is from {runs} runs.")


def main(arguments=None):
    parser = command_line(__doc__)
    parser.add_argument("--data", type=Path, help="a folder of recorded tables, to add those problems")
    options = parser.parse_args(arguments)
    run(bench := Benchmark("algorithm_pairing", options), options.data)
    return bench


if __name__ == "__main__":
    main()
