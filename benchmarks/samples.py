"""Samples to a certificate under default settings, beside CLUCB and uniform sampling."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint

import cpe_opt as cpe
from benchmarks import problems
from benchmarks.harness import DOCS, Benchmark, command_line, markdown_table

PAGE = DOCS / "performance.md"
BASELINES = ("clucb", "uniform")
# A baseline is stopped at this multiple of the race's samples, and charged just that.
PATIENCE = 20
ITEM_TABLES = [("model-scores", 1, "max", 1), ("model-scores", 3, "max", 1), ("solver-scores", 1, "min", 600)]


def run(problem, seeds, **settings):
    results = [problem.explore(seed, **settings) for seed in seeds]
    samples = [result.samples for result in results]
    return {
        "samples": np.mean(samples),
        "error": np.std(samples) / len(samples) ** 0.5,
        "wrong": sum(r.certified and problem.loss(r.best) > problem.tolerance + 1e-9 for r in results),
        "cut": sum(not result.certified for result in results),
    }


def with_baselines(bench, key, problem, runs, baseline_runs):
    """The race's row, and each baseline's samples as a multiple of its own."""
    row = bench.run(key | {"algorithm": "race"}, partial(run, problem, range(runs)))
    for name in BASELINES:
        job = partial(
            run, problem, range(baseline_runs), algorithm=name, budget=int(PATIENCE * row["samples"])
        )
        other = bench.run(key | {"algorithm": name}, job)
        row = row | {name: other["samples"] / row["samples"], f"{name} cut": other["cut"]}
    return row


def named_table(bench, builders, runs):
    table = []
    for name, build in builders.items():
        problem = build()
        row = with_baselines(bench, {"problem": name}, problem, runs, max(runs // 10, 1))
        table.append(
            {"Problem": name, "Arms": len(problem.means), "Tolerance": problem.tolerance}
            | {"Samples": row["samples"], "±": row["error"], "Wrong": f"{row['wrong'] + row['cut']}/{runs}"}
            | {f"`{b}`": f"{'over ' * bool(row[f'{b} cut'])}{row[b]:.1f}×" for b in BASELINES}
        )
    return markdown_table(pd.DataFrame(table), {"±": ",.0f"})


def fresh_table(bench, shapes, seeds):
    rows = pd.DataFrame(
        with_baselines(
            bench, {"shape": shape, "values": values, "seed": seed}, problems.fresh(shape, values, seed), 2, 2
        )
        for shape, values, seed in product(shapes, problems.VALUES, seeds)
    )
    table = [
        {
            "Values": values,
            "Problems": len(group),
            "Wrong": f"{(group.wrong + group.cut).sum()}/{2 * len(group)}",
        }
        | {f"`{name}`, typical": np.exp(np.log(group[name]).mean()) for name in BASELINES}
        | {f"`{name}`, least": group[name].min() for name in BASELINES}
        for values, group in rows.groupby("values", sort=False)
    ]
    return markdown_table(pd.DataFrame(table))


def restatements(sets):
    """The same family with its structure hidden."""
    everywhere = np.full(len(sets.arms), -1, np.int8)
    forms = {"OracleSet": cpe.OracleSet(sets.arms, lambda weights: sets.maximize(weights, everywhere))}
    if (linear := sets.linear()).is_hull:
        rows = LinearConstraint(linear.rows.matrix, linear.rows.low, linear.rows.high)
        forms["BinaryProgram"] = cpe.BinaryProgram(sets.arms, rows)
    return forms


def restated_table(bench, builders, runs):
    table = []
    for name, build in builders.items():
        problem, samples = build(), {}
        for form, sets in ({"built in": problem.sets} | restatements(problem.sets)).items():
            problem.sets = sets
            samples[form] = bench.run({"restated": name, "as": form}, partial(run, problem, range(runs)))[
                "samples"
            ]
        built_in = samples.pop("built in")
        table.append({"Problem": name} | {f"`{form}`": count / built_in for form, count in samples.items()})
    return markdown_table(pd.DataFrame(table))


def rounds_table(bench, builders, runs):
    table = []
    for name, build in builders.items():
        free = bench.run({"problem": name, "algorithm": "race"}, partial(run, build(), range(runs)))
        few = bench.run({"problem": name, "rounds": 8}, partial(few_rounds, build(), range(runs)))
        table.append({"Problem": name, "Rounds": few["taken"], "Samples": few["samples"] / free["samples"]})
    return markdown_table(pd.DataFrame(table), {"Rounds": ".1f", "Samples": ".1f"})


def few_rounds(problem, seeds):
    results = [problem.explore(seed, rounds=8) for seed in seeds]
    return {"taken": np.mean([r.rounds for r in results]), "samples": np.mean([r.samples for r in results])}


def on_items(scores, k, goal, high, runs=20):
    """Certify the best `k` columns of a table with a row per item."""
    columns = {arm: scores[arm].to_numpy() for arm in scores}
    best = set(scores.mean().sort_values(ascending=goal == "min").index[:k])
    settings = {"noise": cpe.Bounded(0, high), "delta": 0.05, "items": range(len(scores)), "batched": True}
    results = [
        cpe.explore(
            cpe.TopK(list(columns), k),
            lambda t: columns[t.arm][list(t.items)],
            goal=goal,
            seed=seed,
            progress=False,
            **settings,
        )
        for seed in range(runs)
    ]
    samples = np.mean([result.samples for result in results])
    wrong = sum(not result.certified or set(result.best) != best for result in results)
    return {"Evaluations": samples, "Share of the table": samples / scores.size, "Wrong": f"{wrong}/{runs}"}


def items_table(bench, data):
    rows = [
        bench.run(
            {"Table": name, "Best": k}, partial(on_items, pd.read_csv(path, index_col="item"), k, goal, high)
        )
        for name, k, goal, high in ITEM_TABLES
        if (path := data / name / "items.csv").exists()
    ]
    return markdown_table(
        pd.DataFrame(rows).drop(columns=["seconds", "timed_out"], errors="ignore"),
        {"Share of the table": ".1%"},
    )


def main():
    parser = command_line(__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the recorded data sets")
    options = parser.parse_args()
    bench = Benchmark("samples", options)
    named, shapes, seeds, runs = problems.FIXED, problems.SHAPES, (100, 101), 50
    restated = {name: named[name] for name in ("top-5-of-20", "top-10-of-100", "matching-5", "matching-10")}
    restated |= {
        f"random {s}": partial(problems.fresh, s, "tolerance", 100) for s in ("groups", "tree", "path")
    }
    if options.quick:
        named = restated = {"matching-5": named["matching-5"]}
        shapes, seeds, runs = ["best"], (0,), 1
    bench.publish(PAGE, "fixed", named_table(bench, named, runs))
    if options.data:
        bench.publish(PAGE, "recorded", named_table(bench, problems.recorded(options.data), min(runs, 20)))
        bench.publish(PAGE, "items", items_table(bench, options.data))
    bench.publish(PAGE, "rounds", rounds_table(bench, named, runs))
    bench.publish(PAGE, "fresh", fresh_table(bench, shapes, seeds))
    bench.publish(PAGE, "restated", restated_table(bench, restated, min(runs, 10)))


if __name__ == "__main__":
    main()
