"""Samples to a certificate, against the fewest that any method could take."""

from functools import partial
from itertools import combinations, product

import numpy as np
from matplotlib.figure import Figure

import cpe_opt as cpe
from benchmarks.harness import DOCS, markdown_table
from benchmarks.problems import FIXED, gaussian, layered_paths

PAGE = DOCS / "algorithms.md"
ALGORITHMS = ("race", "clucb", "refined", "disagreement", "uniform")
DELTA = 0.05


def spaced(sets):
    """Evenly spaced means in a random order, with the best set's raised so that there is no tie."""
    means = np.random.default_rng(0).permutation(np.linspace(0, 0.8, len(sets.arms)))
    return gaussian(sets, means + 0.2 * sets.maximize(means, np.full(len(means), -1, np.int8)))


PROBLEMS = {
    **{name: FIXED[name] for name in ("best-of-10", "top-5-of-20", "matching-5", "biclique-8")},
    "tree-15": lambda: spaced(cpe.SpanningTree(list(combinations(range(6), 2)))),
    "path-33": lambda: spaced(layered_paths(4, 3)),
}


def certify(problem, algorithm, seed):
    noise = cpe.SubGaussian(1, means_within=(0, 1))
    result = problem.explore(seed, algorithm=algorithm, noise=noise, delta=DELTA)
    return {"samples": result.samples, "wrong": not result.certified or problem.loss(result.best) > 0}


def least(problem):
    return {"samples": cpe.theory.least_samples(cpe.theory.Instance(problem.sets, problem.means), DELTA)}


def run(bench):
    for name in ["matching-5"] if bench.quick else PROBLEMS:
        problem = PROBLEMS[name]()
        bench.run({"part": "least", "problem": name}, partial(least, problem))
        for algorithm, seed in product(ALGORITHMS, range(1 if bench.quick else 10)):
            if (algorithm, name) != ("refined", "top-5-of-20"):  # too many sets to list
                key = {"part": "samples", "problem": name, "algorithm": algorithm, "seed": seed}
                bench.run(key, partial(certify, problem, algorithm, seed), limit=30)

    runs, bound = bench.frame(part="samples"), bench.frame(part="least").set_index("problem")["samples"]
    means = runs.pivot_table("samples", "problem", "algorithm", sort=False).loc[bound.index, list(ALGORITHMS)]
    ratios = means.div(bound, axis=0)
    table = ratios.assign(**{"lower bound": bound})[["lower bound", *ALGORITHMS]].reset_index()
    wrong, late = runs["wrong"].sum(), runs["timed_out"].sum()
    note = f"Of the {len(runs)} runs, {wrong:.0f} were wrong and {late} timed out."
    bench.publish(PAGE, "samples", f"{markdown_table(table)}\n\n{note}")
    draw(ratios, bench.image_path("algorithm-samples.png"))


def draw(ratios, path):
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for algorithm, marker in zip(ratios, "osD^x", strict=True):
        axes.plot(ratios[algorithm], ratios.index, marker, label=algorithm)
    axes.set(xscale="log", xlim=(1, None), xlabel="samples ÷ lower bound")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=120)
