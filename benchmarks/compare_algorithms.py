"""Compare the algorithms: samples against the lower bound, errors by budget, and the paper's orders."""

from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import cpe_opt as cpe
from benchmarks import replicates
from benchmarks.harness import DOCS, Benchmark, command_line, markdown_table
from benchmarks.problems import DELTA, FIXED, coins, gaussian, grid, layered_paths
from cpe_opt import theory

PAGE = DOCS / "algorithms.md"

# Samples to a certificate, against the fewest that any method could take

CERTIFYING = ("race", "clucb", "refined", "disagreement", "uniform")


def spaced(sets):
    """Evenly spaced means in a random order, with the best set's raised so that there is no tie."""
    means = np.random.default_rng(0).permutation(np.linspace(0, 0.8, len(sets.arms)))
    return gaussian(sets, means + 0.2 * sets.maximize(means, np.full(len(means), -1, np.int8)))


CERTIFIED_PROBLEMS = {
    **{name: FIXED[name] for name in ("best-of-10", "top-5-of-20", "matching-5", "biclique-8")},
    "tree-15": lambda: spaced(cpe.SpanningTree(list(combinations(range(6), 2)))),
    "path-33": lambda: spaced(layered_paths(4, 3)),
}


def certify(problem, algorithm, seed):
    noise = cpe.SubGaussian(1, means_within=(0, 1))
    result = problem.explore(seed, algorithm=algorithm, noise=noise, delta=DELTA)
    return {"samples": result.samples, "wrong": not result.certified or problem.loss(result.best) > 0}


def least(problem):
    return {"samples": theory.least_samples(theory.Instance(problem.sets, problem.means), DELTA)}


def samples(bench):
    for name in ["matching-5"] if bench.quick else CERTIFIED_PROBLEMS:
        problem = CERTIFIED_PROBLEMS[name]()
        bench.run({"part": "least", "problem": name}, partial(least, problem))
        for algorithm, seed in product(CERTIFYING, range(1 if bench.quick else 10)):
            if (algorithm, name) != ("refined", "top-5-of-20"):  # too many sets to list
                key = {"part": "samples", "problem": name, "algorithm": algorithm, "seed": seed}
                bench.run(key, partial(certify, problem, algorithm, seed), limit=30)

    runs, bound = bench.frame(part="samples"), bench.frame(part="least").set_index("problem")["samples"]
    means = runs.pivot_table("samples", "problem", "algorithm", sort=False).loc[bound.index, list(CERTIFYING)]
    ratios = means.div(bound, axis=0)
    table = ratios.assign(**{"lower bound": bound})[["lower bound", *CERTIFYING]].reset_index()
    wrong, late = runs["wrong"].sum(), runs["timed_out"].sum()
    note = f"Of the {len(runs)} runs, {wrong:.0f} were wrong and {late} timed out."
    bench.publish(PAGE, "samples", f"{markdown_table(table)}\n\n{note}")
    draw_ratios(ratios, bench.image_path("algorithm-samples.png"))


def draw_ratios(ratios, path):
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for algorithm, marker in zip(ratios, "osD^x", strict=True):
        axes.plot(ratios[algorithm], ratios.index, marker, label=algorithm)
    axes.set(xscale="log", xlim=(1, None), xlabel="samples ÷ lower bound")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=120)


# How often a budget ends with a wrong set. No noise model is given.

BUDGETED = ("uniform", "csar", "accept-reject", "challenger")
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
    return theory.best_allocation(theory.Instance(problem.sets, problem.means, sigma=sigma)).low


def random_problem(shape, values):
    """Uniform means, redrawn while so close to a tie that runs would take too long."""
    rng, sets = np.random.default_rng(list((shape + values).encode())), SHAPES[shape]()
    while low(problem := VALUES[values](rng, sets, rng.random(len(sets.arms)))) > 100_000:
        pass
    return problem


BUDGET_PROBLEMS = {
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


def errors(bench):
    runs, rows, curves = (6 if bench.quick else RUNS), [], {}
    for name in CURVES[:1] if bench.quick else BUDGET_PROBLEMS:
        problem = BUDGET_PROBLEMS[name]()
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
                {a: [error_at(a, b, runs // 3) for b in budgets] for a in BUDGETED}, budgets
            )
    bench.publish(PAGE, "errors", errors_table(pd.DataFrame(rows), runs))
    draw_curves(curves, bench.image_path("algorithm-errors.png"))


def errors_table(table, runs):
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


def draw_curves(curves, path):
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


# The same where arms share replicates: `challenger` paired and not, and successive rejects

PAIRING_RUNS, PAIRING_AIM = 100, 0.2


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


def pairing_error(bench, name, table, method, budget, seeds):
    choose, share = METHODS[method]

    def job():
        return {"error": np.mean([table.loss(choose(table, int(share * budget), s)) > 1e-9 for s in seeds])}

    key = {"part": "pairing", "problem": name, "method": method, "budget": budget, "seed": seeds[0]}
    return bench.run(key, job)["error"]


def pairing(bench, data):
    runs, rows = 4 if bench.quick else PAIRING_RUNS, []
    builders = replicates.SIMULATED | (replicates.recorded(data) if data else {})
    for name in list(builders)[: 1 if bench.quick else None]:
        if (table := builders[name]()).pool:
            continue
        error_at, budget = partial(pairing_error, bench, name, table), 20 * len(table.means)
        # Doubled on other seeds until the unpaired run is seldom wrong, or has had 1,000 values an arm.
        trial_seeds = range(runs, runs + runs // 4)
        while budget < 1000 * len(table.means) and error_at("unpaired", budget, trial_seeds) > PAIRING_AIM:
            budget *= 2
        picks_one = isinstance(table.sets, cpe.TopK) and table.sets.k == 1
        methods = [method for method in METHODS if picks_one or "SySRs" not in method]
        rows.append(
            {"problem": name, "budget": budget} | {m: error_at(m, budget, range(runs)) for m in methods}
        )
        print(rows[-1], flush=True)
    table = markdown_table(pd.DataFrame(rows), dict.fromkeys(METHODS, ".1%"))
    bench.publish(PAGE, "pairing", f"{table}\n\nEach rate is from {runs} runs.")


# The paper's comparison table, recomputed: how each complexity grows with K when all gaps are equal

# Each family's builder and sizes. All but top-k have K = n² arms and sets of s = n = √K arms.
FAMILIES = {
    "top-k": (lambda n: cpe.TopK(range(n * n), n * n // 4), (4, 8, 16, 24)),
    "disjoint sets": (lambda n: cpe.OneBlock(np.arange(n * n).reshape(n, n).tolist()), (4, 8, 16, 24)),
    "matching": (lambda n: grid(n, n), (4, 8, 16, 24)),
    "biclique": (lambda n: cpe.Biclique(range(n), range(n), (int(n**0.5),) * 2), (4, 9, 16)),
}
# Each complexity, and the stated exponent of K for each family in turn.
COMPLEXITIES = {
    "non-interactive": (partial(theory.uniform_samples, delta=DELTA), (1, 0.5, 1, 0.75)),
    "Algorithm 1": (partial(theory.disagreement_samples, delta=DELTA), (1, 0.5, 1, 0.75)),
    "Chen et al. 2014": (theory.chen_2014, (1, 1, 2, 1.5)),
    "Chen et al. 2017": (partial(theory.chen_2017, delta=DELTA), (1, 0.5, 1.5, 0.75)),
    "Gabillon et al. 2016": (theory.gabillon_2016, (1, 1, 1, 1)),
    "lower bound": (partial(theory.least_samples, delta=DELTA), None),
}


def complexities(sets):
    arm_count = len(sets.arms)
    best = sets.maximize(np.random.default_rng(0).random(arm_count), np.full(arm_count, -1, np.int8))
    instance = theory.Instance(sets, 2.0 * best - 1)
    return {"arms": arm_count} | {name: find(instance) for name, (find, _) in COMPLEXITIES.items()}


def orders(bench):
    columns = {"": list(COMPLEXITIES)}
    for position, (family, (build, sizes)) in enumerate(FAMILIES.items()):
        for size in sizes[: 2 if bench.quick else None]:
            bench.run({"part": "orders", "family": family, "size": size}, partial(complexities, build(size)))
        rows = bench.frame(part="orders", family=family)
        columns[f"{family}, K = {rows['arms'].min()} to {rows['arms'].max()}"] = [
            f"{np.polyfit(np.log(rows['arms']), np.log(rows[name]), 1)[0]:.2f}"
            + (f" ({stated[position]:g})" if stated else "")
            for name, (_, stated) in COMPLEXITIES.items()
        ]
    bench.publish(DOCS / "theory.md", "orders", markdown_table(pd.DataFrame(columns)))


def main(arguments=None):
    parser = command_line(__doc__)
    parser.add_argument(
        "--part", choices=["samples", "errors", "pairing", "orders"], help="run only this part"
    )
    parser.add_argument("--data", type=Path, help="a folder of recorded tables, to add to the part pairing")
    options = parser.parse_args(arguments)
    bench = Benchmark("compare_algorithms", options)
    parts = {
        "samples": samples,
        "errors": errors,
        "pairing": partial(pairing, data=options.data),
        "orders": orders,
    }
    for name in [options.part] if options.part else parts:
        parts[name](bench)
    return bench


if __name__ == "__main__":
    main()
