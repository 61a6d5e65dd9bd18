"""How often each fixed-budget algorithm names a wrong set, by budget. No noise model is given."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import cpe_opt as cpe
from benchmarks.algorithm_samples import PAGE
from benchmarks.harness import markdown_table
from benchmarks.problems import FIXED, coins, gaussian, grid

ALGORITHMS = ("uniform", "csar", "accept-reject", "challenger")
AIM = 0.12  # the error of the better of uniform and csar at the full budget
SHARES = {"½": 1 / 2, "¾": 3 / 4}  # of the full budget, for challenger
RUNS, BLOCK = 300, 50  # runs for one rate, and in one saved row
CURVES = ("top-5-of-20", "assignment-6, Gaussian", "tree-28, Gaussian")

SHAPES = {
    "top-8-of-50": lambda: cpe.TopK(range(50), 8),
    "assignment-6": lambda: grid(6, 6),
    "tree-28": lambda: cpe.SpanningTree(list(combinations(range(8), 2))),
}
VALUES = {
    "Gaussian": lambda rng, sets, means: gaussian(sets, means),
    "uneven spreads": lambda rng, sets, means: gaussian(
        sets, means, sigma=10 ** rng.uniform(-0.5, 0.5, len(means))
    ),
    "0/1 values": lambda rng, sets, means: coins(sets, means),
    "rare events": lambda rng, sets, means: coins(sets, 0.05 * means),
}


def low(problem):
    """The scale of the budget that a problem needs."""
    sigma = float(
        np.mean(
            [problem.draw(np.random.default_rng(0), arm, 1000).std() for arm in range(len(problem.means))]
        )
    )
    return cpe.theory.best_allocation(cpe.theory.Instance(problem.sets, problem.means, sigma=sigma)).low


def random_problem(shape, values):
    """Uniform means, redrawn while so close to a tie that runs would take too long."""
    rng, sets = np.random.default_rng(list((shape + values).encode())), SHAPES[shape]()
    while low(problem := VALUES[values](rng, sets, rng.random(len(sets.arms)))) > 100_000:
        pass
    return problem


PROBLEMS = {
    "top-5-of-20": FIXED["top-5-of-20"],
    "matching-5": FIXED["matching-5"],
    **{f"{shape}, {values}": partial(random_problem, shape, values) for values in VALUES for shape in SHAPES},
}


def count_errors(problem, algorithm, budget, seeds):
    # Only accept-reject is told anything: the range from which it makes up values.
    noise = cpe.SubGaussian(1, means_within=(0, 1)) if algorithm == "accept-reject" else None
    results = (
        problem.explore(seed, algorithm=algorithm, noise=noise, delta=None, budget=budget) for seed in seeds
    )
    return {"wrong": sum(problem.loss(result.best) > 0 for result in results), "runs": len(seeds)}


def error(bench, name, problem, algorithm, budget, runs, first_seed=0):
    key = {"part": "errors", "problem": name, "algorithm": algorithm, "budget": int(budget)}
    rows = [
        bench.run({**key, "seed": seed}, partial(count_errors, problem, algorithm, int(budget), seeds))
        for seed in range(first_seed, first_seed + runs, BLOCK)
        for seeds in [range(seed, seed + min(runs, BLOCK))]
    ]
    return sum(row["wrong"] for row in rows) / sum(row["runs"] for row in rows)


def full_budget(error_at, scale, runs, steps):
    """Bisect for the budget at which a baseline reaches `AIM`, on seeds that the results do not use."""
    least, most = scale / 2, scale * 16
    for _ in range(steps):
        budget = (least * most) ** 0.5
        enough = any(error_at(algorithm, budget, runs, 10**6) <= AIM for algorithm in ("csar", "uniform"))
        least, most = (least, budget) if enough else (budget, most)
    return int(float(f"{(least * most) ** 0.5:.2g}"))


def run(bench):
    runs, rows, curves = (6 if bench.quick else RUNS), [], {}
    for name in CURVES[:1] if bench.quick else PROBLEMS:
        problem = PROBLEMS[name]()
        error_at = partial(error, bench, name, problem)
        budget = full_budget(error_at, low(problem), runs // 3, 2 if bench.quick else 5)
        row = {"problem": name, "budget": budget}
        row |= {algorithm: error_at(algorithm, budget, runs) for algorithm in ("uniform", "csar")}
        row |= {
            f"challenger {label}": error_at("challenger", share * budget, runs)
            for label, share in SHARES.items()
        }
        rows.append(row)
        print(row, flush=True)
        if name in CURVES:
            budgets = [budget * share for share in (0.25, 0.5, 1, 2)]
            curves[name] = pd.DataFrame(
                {a: [error_at(a, b, runs // 3) for b in budgets] for a in ALGORITHMS}, budgets
            )
    bench.publish(PAGE, "errors", report(pd.DataFrame(rows), runs))
    draw(curves, bench.image_path("algorithm-errors.png"))


def report(table, runs):
    rates = table.columns[2:]
    baseline = table[["uniform", "csar"]].min(axis=1)
    met = [f"{(table[f'challenger {label}'] <= baseline).sum()} at {label}" for label in SHARES]
    standard_error = (AIM * (1 - AIM) / runs) ** 0.5
    mean = pd.DataFrame([{"problem": "mean", **table[rates].mean()}])
    return (
        f"{markdown_table(pd.concat([table, mean]), dict.fromkeys(rates, '.1%'))}\n\n"
        f"Each rate is from {runs} runs, so its standard error is about {standard_error:.1%}. "
        f"Of the {len(table)} problems, `challenger` errs no more often than either baseline on "
        f"{' and '.join(met)} of their budget."
    )


def draw(curves, path):
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        for algorithm, marker in zip(curve, "osD^", strict=True):
            axes.plot(curve.index, 100 * curve[algorithm], marker=marker, label=algorithm)
        axes.set(xscale="log", title=name, xlabel="budget (thousands)")
        axes.set_xticks(curve.index, [f"{budget / 1000:.3g}" for budget in curve.index])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="wrong answers (%)", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=120)
