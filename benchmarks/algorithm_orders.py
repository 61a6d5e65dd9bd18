"""The paper's comparison table, recomputed: how each complexity grows with K when all gaps are equal."""

from functools import partial

import numpy as np
import pandas as pd

import cpe_opt as cpe
from benchmarks.harness import DOCS, markdown_table
from benchmarks.problems import grid
from cpe_opt import theory

DELTA = 0.05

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


def run(bench):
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
