"""Compare the disagreement tests on whole runs, on recorded queries, and against cold SciPy solves."""

import os
import platform
import resource
from functools import partial
from itertools import combinations, product
from time import process_time

import numpy as np
import pandas as pd

import cpe_opt as cpe
from benchmarks.cold_solvers import cold_verdicts
from benchmarks.harness import DOCS, Benchmark, command_line, markdown_table
from benchmarks.problems import grid, layered_paths
from cpe_solvers.arrays import whole_face

SOLVERS = ("auto", "cpsat", "cbc", "lp", "lp-cbc", "ftpl", "screen")
SIGMA = 0.5
LIMIT = 60  # seconds for one job
GAUSSIAN = cpe.SubGaussian(SIGMA, means_within=(0, 1))
METHODS = {
    "race": {"noise": GAUSSIAN},
    "paired": {"noise": cpe.Bounded(0, 1), "paired": True},
    "paper": {"noise": GAUSSIAN, "algorithm": "disagreement"},
}


def knapsack(items):
    weights = np.random.default_rng(items).integers(1, 20, items).tolist()
    return cpe.TopK(range(items), items // 3).limit(dict(enumerate(weights)), at_most=sum(weights) // 4)


# Each family's builder, and its size for each method. A paired race needs no solver on a family that
# it can list, and the paper's algorithm asks too many dear queries on any but a small one.
FAMILIES = {
    "assignment": (lambda side: grid(side, side), (6, 9, 3)),
    "top-k": (lambda arms: cpe.TopK(range(arms), arms // 4), (32, 32, 8)),
    "path": (lambda layers: layered_paths(layers, 3), (5, 12, 2)),
    "tree": (lambda nodes: cpe.SpanningTree(list(combinations(range(nodes), 2))), (7, 9, 4)),
    "biclique": (lambda side: cpe.Biclique(range(side), range(side), (2, 2)), (5, 16, 3)),
    "knapsack": (knapsack, (18, 30, 9)),
}
QUICK = {"top-k": (FAMILIES["top-k"][0], (8, 24, 4))}


def explore(sets, method, seed, **settings):
    """A run, and whether it is certified and right. Every solver sees the same values.

    The means are uniform, with the best set's raised by a tenth of the range so that there is no tie.
    """
    means = np.random.default_rng([seed, 0]).random(len(sets.arms))
    best = sets.maximize(means, whole_face(len(means)))
    mean = dict(zip(sets.arms, 0.9 * means + 0.1 * best, strict=True))
    own = {arm: np.random.default_rng([seed, 2, i]) for i, arm in enumerate(sets.arms)}
    shared = {arm: np.random.default_rng([seed, 1]) for arm in sets.arms}

    def measure(trial):
        arm, n = trial.arm, trial.n
        if method == "paired":
            return 0.2 * mean[arm] + 0.5 * shared[arm].random(n) + 0.3 * own[arm].random(n)
        return own[arm].normal(mean[arm], SIGMA, n)

    usual = {"goal": "max", "delta": 0.05, "budget": 10**9, "batched": True, "progress": False}
    result = cpe.explore(sets, measure, seed=seed, **usual, **METHODS[method], **settings)
    return result, result.certified and set(result.best) == {sets.arms[i] for i in np.flatnonzero(best)}


def cpu_seconds():
    """Of this process and its children, such as CBC."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime


def whole_run(sets, method, seed, solver):
    began = cpu_seconds()
    result, right = explore(sets, method, seed, solver=solver)
    seconds = cpu_seconds() - began
    return {"samples": result.samples, "solves": result.solver_calls, "wrong": not right, "seconds": seconds}


def decide_all(job):
    began = cpu_seconds()
    return {"verdicts": list(map(int, job())), "seconds": cpu_seconds() - began}


def replay(sets, method, count):
    """Evenly spaced queries of one run, put to all solvers."""
    asked = explore(sets, method, 0, solver="screen", record=True)[0].queries
    picks = np.unique(np.linspace(0, len(asked) - 1, count + 2)[1:-1].astype(int))
    return {"table": cpe.compare([asked[pick] for pick in picks], SOLVERS).reset_index().to_dict("records")}


def run_problems(bench, seeds):
    for name, (build, sizes) in (QUICK if bench.quick else FAMILIES).items():
        for method, size in zip(METHODS, sizes, strict=True):
            sets = build(size)
            key = {"family": name, "arms": len(sets.arms), "method": method}
            print(*key.values(), flush=True)
            bench.run(
                {"part": "replay", **key}, partial(replay, sets, method, 2 if bench.quick else 6), LIMIT
            )
            for seed, solver in product(range(seeds if method == "race" else 1), SOLVERS):
                row = {"part": "run", **key, "seed": seed, "solver": solver}
                bench.run(row, partial(whole_run, sets, method, seed, solver), LIMIT)
    side = 3 if bench.quick else 20
    for solver in SOLVERS:
        row = {"part": "run", "family": "assignment", "arms": side**2, "method": "large", "seed": 0}
        bench.run({**row, "solver": solver}, partial(whole_run, grid(side, side), "race", 0, solver), LIMIT)


def run_cold(bench):
    side, radii = (4, [0.1]) if bench.quick else (8, [0.02, 0.05, 0.1])
    sets = grid(side, side)

    def ours(centre, radius, solver):
        return cpe.disagreement(sets, centre.ravel(), radius, solver=solver).values()

    for radius, seed in product(radii, range(1 if bench.quick else 2)):
        centre, radius_table = np.random.default_rng(seed).random((side, side)), np.full((side, side), radius)
        jobs = {
            "cpsat": partial(ours, centre, radius, "cpsat"),
            "milp": partial(cold_verdicts, centre, radius_table, whole=True),
            "lp": partial(ours, centre, radius, "lp"),
            "linprog": partial(cold_verdicts, centre, radius_table, whole=False),
        }
        for solver, job in jobs.items():
            key = {"part": "cold", "radius": radius, "seed": seed, "solver": solver}
            bench.run(key, partial(decide_all, job))


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def run_table(runs):
    """Samples and time over `auto`'s. A problem on which any solver timed out counts for no one's samples."""
    columns = {}
    for method, rows in runs.groupby("method", sort=False):
        wide = rows.pivot(index=["family", "seed"], columns="solver", values=["samples", "seconds"])
        for name, table in (("samples", wide["samples"].dropna()), ("time", wide["seconds"])):
            columns[f"{method}: {name}"] = table.div(table["auto"], axis=0).astype(float).agg(geometric_mean)
    totals = runs.groupby("solver")[["timed_out", "wrong"]].sum().astype(int)
    table = pd.DataFrame(columns).join(totals.rename(columns={"timed_out": "time-outs"}))
    return table.loc[list(SOLVERS)].rename_axis("solver")


def replay_table(replays):
    rows = pd.concat(
        pd.DataFrame(row.table).assign(method=row.method) for row in replays.dropna().itertuples()
    )
    columns = {}
    for name, part in (("race", rows[rows["method"] != "paper"]), ("paper", rows[rows["method"] == "paper"])):
        totals = part.groupby("solver", sort=False).sum(numeric_only=True)
        columns[f"{name}: missed"] = totals["missed"] / (totals["no"] + totals["missed"])
    return pd.DataFrame(columns).assign(**{"wrong NO": rows.groupby("solver")["wrong_no"].sum()})


def cold_table(cold):
    rows = {}
    for ours, baseline in (("cpsat", "milp"), ("lp", "linprog")):
        new, old = (cold[cold["solver"] == name] for name in (ours, baseline))
        rows[f"{ours} against {baseline}"] = {
            "ms": 1000 * new["seconds"].mean(),
            "baseline's ms": 1000 * old["seconds"].mean(),
            "verdicts that differ": (np.stack(new["verdicts"]) != np.stack(old["verdicts"])).sum(),
        }
    return pd.DataFrame(rows).T.rename_axis("solver")


def main(arguments=None):
    parser = command_line(__doc__)
    parser.add_argument("--runs", type=int, default=3, help="seeds for each problem of the unpaired race")
    options = parser.parse_args(arguments)
    bench, page = Benchmark("compare_solvers", options), DOCS / "solvers.md"
    for solver in SOLVERS:  # load the libraries off the clock
        whole_run(grid(2, 2), "race", 0, solver)
    run_problems(bench, 1 if bench.quick else options.runs)
    run_cold(bench)

    runs = bench.frame(part="run")
    machine = f"{os.cpu_count()} {platform.machine()} cores and Python {platform.python_version()}"
    large = runs.query("method == 'large' and solver == 'auto'")["seconds"].item()
    bench.publish(page, "setting", f"Measured on {machine}, where `auto` takes {large:.2g} s on *large*.")
    tables = {
        "runs": run_table(runs),
        "replays": replay_table(bench.frame(part="replay")),
        "cold": cold_table(bench.frame(part="cold")),
    }
    for section, table in tables.items():
        formats = {name: ".1%" for name in table if "missed" in name}
        formats |= {name: ".2f" for name in table if "samples" in name}
        bench.publish(page, section, markdown_table(table.reset_index(), formats))
    runs.drop(columns="part").to_csv(bench.path.with_suffix(".csv"), index=False)
    return tables


if __name__ == "__main__":
    main()
