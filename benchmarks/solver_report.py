"""The tables and the picture that `compare_solvers` puts in the docs."""

import os
import platform

import numpy as np
import pandas as pd

from benchmarks.harness import DOCS, markdown_table

PAGE = DOCS / "solvers.md"
PROBLEM = ["family", "arms"]
SHARES = ("UNKNOWN", "kept in vain", "FTPL says NO", "of those past the screen")
FORMATS = dict.fromkeys(SHARES, ".1%") | {"samples / screen's": ".3f", "ratio": ".3f"}


def publish(bench):
    arms, replays, runs = arm_verdicts(bench), bench.frame(part="replay"), paired_runs(bench)
    machine = f"{os.cpu_count()} {platform.machine()} cores and Python {platform.python_version()}"
    bench.publish(
        PAGE, "setting", f"Measured on {machine}, with {runs['limit'].max():g} s for a query or a run."
    )
    by_solver = replay_table(replays, arms, ["solver"])
    tables = {
        "replays": by_solver,
        "runs": run_table(runs, ["algorithm", "solver"]),
        "cold": cold_table(bench.frame(part="cold")),
        "ftpl": ftpl_table(replays, arms),
    }
    for section, table in tables.items():
        bench.publish(PAGE, section, markdown_table(table.reset_index(), FORMATS))
    details = {
        "replays": replay_table(replays, arms, [*PROBLEM, "solver"]),
        "runs": run_table(runs, [*PROBLEM, "algorithm", "solver"]),
    }
    for section, table in details.items():
        bench.publish(DOCS / "solver-results.md", section, markdown_table(table.reset_index(), FORMATS))
    draw(runs, bench.image_path("solvers.png"))


def arm_verdicts(bench):
    """A row for each open arm of each query, and a column for each solver. A time-out is UNKNOWN."""
    replays = bench.frame(part="replay")
    verdicts = replays["verdicts"].fillna(replays["open"].map(lambda count: "U" * count))
    arms = replays.assign(verdict=verdicts.map(list), arm=replays["open"].map(range)).explode(
        ["verdict", "arm"]
    )
    return arms.pivot(index=[*PROBLEM, "query", "arm"], columns="solver", values="verdict")


def replay_table(replays, arms, by):
    exact = arms[["cpsat", "cbc"]]
    dropped, witnessed = (exact == "N").any(axis=1), (exact == "Y").any(axis=1)
    long = pd.concat(
        {
            "unknown": (arms == "U").stack(),
            "kept": (arms[dropped] != "N").stack().astype(float),
            "wrong": (arms[witnessed] == "N").stack().astype(float),
        },
        axis=1,
    ).groupby(by)
    rows = replays.groupby(by, sort=False)
    columns = {
        "ms a query": 1000 * rows["seconds"].mean(),
        "oracle calls": rows["calls"].mean(),
        "cuts": rows["cuts"].mean(),
        "time-outs": rows["timed_out"].sum(),
        "UNKNOWN": long["unknown"].mean(),
        "kept in vain": long["kept"].mean(),
        "wrong NO": long["wrong"].sum(),
    }
    return pd.concat(columns, axis=1)


def paired_runs(bench):
    """Each run, with its samples relative to the screen's on the same noise."""
    runs, pair = bench.frame(part="run"), [*PROBLEM, "algorithm", "seed"]
    screen = runs[runs["solver"] == "screen"].set_index(pair)["samples"].rename("screen")
    runs = runs.join(screen, on=pair)
    return runs.assign(relative=runs["samples"] / runs["screen"], wrong=runs["wrong"].astype(float))


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def run_table(runs, by):
    """Each problem counts once, however many seeds it had."""
    problems = runs.groupby([*PROBLEM, "algorithm", "solver"], sort=False).agg(
        runs=("seed", "size"),
        timed_out=("timed_out", "sum"),
        wrong=("wrong", "sum"),
        relative=("relative", geometric_mean),
        samples=("samples", "mean"),
        seconds=("seconds", "mean"),
    )
    rows = problems.groupby(by, sort=False)
    columns = {
        "runs": rows["runs"].sum(),
        "time-outs": rows["timed_out"].sum(),
        "errors": rows["wrong"].sum(),
        **({"samples": rows["samples"].mean()} if "family" in by else {}),
        "samples / screen's": rows["relative"].agg(geometric_mean),
        "seconds": rows["seconds"].agg(geometric_mean),
    }
    return pd.concat(columns, axis=1)


def cold_table(cold):
    rows = []
    for ours, baseline in (("cpsat", "milp"), ("lp", "linprog")):
        for radius, regions in [*cold.groupby("radius"), ("all", cold)]:
            new, old = (regions[regions["solver"] == name] for name in (ours, baseline))
            pairs = [
                pair
                for pair in zip(new["verdicts"], old["verdicts"], strict=True)
                if all(map(pd.notna, pair))
            ]
            rows.append(
                {
                    "solver": f"{ours} against {baseline}",
                    "radius": str(radius),
                    "ms": 1000 * new["seconds"].mean(),
                    "baseline's ms": 1000 * old["seconds"].mean(),
                    "ratio": new["seconds"].sum() / old["seconds"].sum(),
                    "verdicts that differ": sum(a != b for pair in pairs for a, b in zip(*pair, strict=True)),
                }
            )
    return pd.DataFrame(rows).set_index("solver")


def ftpl_table(replays, arms):
    by_lp = arms[arms["lp"] == "N"]
    by_ftpl = by_lp["ftpl"] == "N"
    work = replays[(replays["solver"] == "ftpl") & ~replays["timed_out"]]
    row = {
        "the LP says NO": len(by_lp),
        "FTPL says NO": by_ftpl.mean(),
        "of those past the screen": by_ftpl[by_lp["screen"] != "N"].mean(),
        "oracle calls an arm": work["calls"].sum() / work["open"].sum(),
    }
    return pd.DataFrame(row, index=pd.Index([len(arms)], name="open arms"))


def draw(runs, path):
    """Samples against time: a small mark for each problem, and a large one for each solver's mean."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    table = run_table(runs, ["algorithm", "solver", *PROBLEM])[["seconds", "samples / screen's"]].dropna()
    for panel, (algorithm, rows) in zip(panels, table.groupby("algorithm", sort=False), strict=True):
        for index, solver in enumerate(runs["solver"].unique()):
            points = rows[rows.index.get_level_values("solver") == solver]
            style = {"color": f"C{index}", "marker": "osD^vPX"[index]}
            panel.scatter(*points.T.to_numpy(), s=14, alpha=0.35, linewidths=0, **style)
            panel.scatter(*geometric_mean(points), s=110, edgecolors="white", label=solver, zorder=3, **style)
        panel.set(xscale="log", title=algorithm, xlabel="seconds a run")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("samples, relative to the screen")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=120)
