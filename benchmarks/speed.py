"""Time and memory of whole runs: beside a plain CLUCB, at scale, and through each interface."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations
from math import isqrt
from multiprocessing import get_context
from time import process_time

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint, linear_sum_assignment

import cpe_opt as cpe
from benchmarks import problems
from benchmarks.harness import DOCS, Benchmark, command_line, markdown_table
from benchmarks.samples import restatements
from cpe_opt.algorithms import ALGORITHMS
from cpe_solvers.registry import SOLVER_NAMES

PAGE = DOCS / "performance.md"


def plain_clucb(means, oracle, rng, delta=0.05):
    """CLUCB as one would write it in NumPy: a sample a step, updating only the arm that was drawn."""
    counts, sums = np.ones(len(means)), rng.normal(means)
    constant = 0.72 * np.log(10.4 * len(means) / delta)
    estimates, radii = sums.copy(), np.full(len(means), 1.7 * np.sqrt(np.log(np.log(2)) + constant))
    while True:
        leader = oracle(estimates)
        differs = oracle(np.where(leader, estimates - radii, estimates + radii)) != leader
        if not differs.any():
            return counts.sum()
        arm = (radii * differs).argmax()
        counts[arm] += 1
        sums[arm] += rng.normal(means[arm])
        estimates[arm] = sums[arm] / counts[arm]
        radii[arm] = 1.7 * ((np.log(np.log(2 * counts[arm])) + constant) / counts[arm]) ** 0.5


def plain_oracle(sets):
    def oracle(weights):
        chosen = np.zeros(len(weights), dtype=bool)
        if isinstance(sets, cpe.TopK):
            chosen[weights.argpartition(-sets.k)[-sets.k :]] = True
        else:
            side = isqrt(len(weights))
            chosen.reshape(side, side)[linear_sum_assignment(weights.reshape(side, side), maximize=True)] = (
                True
            )
        return chosen

    return oracle


def cpu_seconds(job):
    began = process_time()
    result = job()
    return process_time() - began, result


def beside_clucb(name, runs):
    problem = problems.FIXED[name]()
    problem.explore(0)  # pays for the imports, as the plain one has
    ours = theirs = 0
    for seed in range(runs):
        ours += cpu_seconds(partial(problems.FIXED[name]().explore, seed))[0]
        rng = np.random.default_rng(seed)
        theirs += cpu_seconds(partial(plain_clucb, problem.means, plain_oracle(problem.sets), rng))[0]
    return {"cpe-opt, s": ours / runs, "Plain CLUCB, s": theirs / runs, "Times faster": theirs / ours}


def _random_program(arms):
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 10, (3, arms))
    return cpe.BinaryProgram(range(arms), LinearConstraint(rows, ub=rows.sum(axis=1) // 4))


# Each family with about this many arms.
FAMILIES = {
    "TopK": lambda arms: cpe.TopK(range(arms), max(arms // 1000, 5)),
    "PerGroup": lambda arms: problems.groups([10] * (arms // 10)),
    "Assignment": lambda arms: problems.grid(isqrt(arms), isqrt(arms)),
    "SpanningTree": lambda arms: cpe.SpanningTree(
        problems.random_graph(np.random.default_rng(0), max(arms // 10, isqrt(4 * arms)), arms)
    ),
    "Path": lambda arms: problems.layered_paths(arms // (w := 10 if arms > 400 else 3) ** 2 + 1, w),
    "OneBlock": lambda arms: cpe.OneBlock([range(first, first + 5) for first in range(0, arms, 5)]),
    "Biclique": lambda arms: cpe.Biclique(range(isqrt(arms)), range(isqrt(arms)), (2, 2)),
    "Explicit": lambda arms: cpe.Explicit([(a, a + 1, b + 1) for a, b in combinations(range(0, arms, 2), 2)]),
    "Matroid": lambda arms: cpe.Matroid(range(arms), lambda chosen: len(chosen) <= 5),
    "limit": lambda arms: cpe.TopK(range(arms), 5).limit({a: 1 + a % 9 for a in range(arms)}, at_most=20),
    "BinaryProgram": _random_program,
    "OracleSet": lambda arms: restatements(problems.grid(isqrt(arms), isqrt(arms)))["OracleSet"],
}


def random_problem(family, arms):
    """Standard Gaussian means and noise, and a tolerance of 0.05 for each arm of the best set."""
    sets = FAMILIES[family](arms)
    means = np.random.default_rng(0).normal(size=len(sets.arms))
    size = sets.maximize(means, np.full(len(means), -1, np.int8)).sum()
    return problems.gaussian(sets, means, 0.05 * size)


def _at_scale(family, arms):
    random_problem(family, 100).explore(0)
    problem = random_problem(family, arms)
    seconds, result = cpu_seconds(partial(problem.explore, 0))
    right = result.certified and problem.loss(result.best) <= problem.tolerance
    row = {
        "Samples": result.samples,
        "Rounds": result.rounds,
        "Certified and right": "yes" if right else "no",
    }
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return row | {"Seconds": seconds, "ms a round": 1e3 * seconds / result.rounds, "Peak MB": peak}


def at_scale(family, arms):
    """In a process of its own, so that the peak memory is this run's."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_at_scale, family, arms).result()


def ask_and_tell(problem, **settings):
    study, measure = cpe.Study(problem.sets, goal="max", batched=True, seed=0, **settings), problem.measure(0)
    while not study.done:
        for trial in study.ask():
            study.tell(trial.id, measure(trial))
    return study.result()


def through_both(family, arms, **changes):
    row = {}
    for interface in ("explore", "ask and tell"):
        problem = random_problem(family, arms)
        noise = cpe.SubGaussian(1, means_within=(-4, 4))
        settings = {
            "noise": noise,
            "delta": 0.05,
            "tolerance": problem.tolerance,
            "budget": 300 * arms,
        } | changes
        job = partial(problem.explore, 0) if interface == "explore" else partial(ask_and_tell, problem)
        row[interface] = cpu_seconds(partial(job, **settings))[0]
    return row


def interface_table(bench, sizes):
    cases = {f"`{family}`": (family, {}) for family in FAMILIES}
    cases |= {
        f'`solver="{name}"`': ("Assignment", {"solver": name}) for name in SOLVER_NAMES if name != "auto"
    }
    for name in [name for name in ALGORITHMS if name != "race"]:
        budget_only = (
            {"delta": None, "tolerance": 0} if name in ("challenger", "csar", "accept-reject") else {}
        )
        cases[f'`algorithm="{name}"`'] = ("Assignment", {"algorithm": name} | budget_only)
    table = []
    for case, (family, changes) in list(cases.items())[: 2 if bench.quick else None]:
        cells = {"Case": case}
        for arms in sizes:
            try:
                row = bench.run(
                    {"case": case, "arms": arms}, partial(through_both, family, arms, **changes), 60
                )
                cell = "over 30" if row["timed_out"] else f"{row['explore']:.2f} / {row['ask and tell']:.2f}"
            except cpe.Error:
                cell = "refused: too many sets"
            cells[f"{arms} arms, s"] = cell
        table.append(cells)
    return markdown_table(pd.DataFrame(table))


def main():
    options = command_line(__doc__).parse_args()
    bench = Benchmark("speed", options)
    names, runs, sizes = ("matching-10", "matching-14-long", "top-10-of-100"), 20, (30, 400)
    large = {"TopK": 100_000, "Assignment": 10_000, "SpanningTree": 10_000, "Path": 10_000}
    if options.quick:
        names, runs, sizes, large = ("matching-5",), 1, (30,), {"TopK": 1000}

    def publish(section, rows):
        bench.publish(
            PAGE, section, markdown_table(pd.DataFrame(rows).drop(columns=["seconds", "timed_out"]))
        )

    publish("time", [bench.run({"Problem": name}, partial(beside_clucb, name, runs)) for name in names])
    scales = [(family, arms) for family, most in large.items() for arms in (most // 10, most)]
    publish("scale", [bench.run({"Set": f, "Arms": arms}, partial(at_scale, f, arms)) for f, arms in scales])
    bench.publish(PAGE, "interfaces", interface_table(bench, sizes))


if __name__ == "__main__":
    main()
