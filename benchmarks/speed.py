"""Time and memory of whole runs: beside a plain CLUCB, paired beside unpaired, and at scale."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import isqrt
from multiprocessing import get_context
from time import process_time

import numpy as np
from scipy.optimize import linear_sum_assignment

import cpe_opt as cpe
from benchmarks import problems, replicates
from benchmarks.comparison import main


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


def measured(bench, key, job):
    row = key | bench.ours(key, job)
    return {name: value for name, value in row.items() if name not in ("seconds", "timed_out")}


def time(bench):
    names = bench.chosen(["matching-10", "matching-14-long", "top-10-of-100"])
    bench.publish([measured(bench, {"Problem": n}, partial(beside_clucb, n, bench.runs(60))) for n in names])


def paired_beside_unpaired(table, runs):
    table.explore(0)
    totals = np.zeros((2, 2))
    for seed in range(runs):
        for total, paired in zip(totals, (True, False), strict=True):
            seconds, result = cpu_seconds(partial(table.explore, seed, paired=paired))
            total += seconds, result.samples
    paired, unpaired = 1e6 * totals[:, 0] / totals[:, 1]
    return {"Paired, µs": paired, "Unpaired, µs": unpaired, "Ratio": paired / unpaired} | {
        "Ratio for a whole run": totals[0, 0] / totals[1, 0]
    }


def sample_time(bench):
    builders = replicates.SIMULATED | {
        f"{family} pool": partial(replicates.pool, family, "much", True)
        for family in ("best-of-300", "tree-30")
    }
    jobs = {n: partial(paired_beside_unpaired, builders[n](), bench.runs(4)) for n in bench.chosen(builders)}
    bench.publish([measured(bench, {"Problem": name}, job) for name, job in jobs.items()])


def _standard(sets):
    """Standard Gaussian means and noise, and a tolerance of 0.05 for each arm of the best set."""
    means = np.random.default_rng(0).normal(size=len(sets.arms))
    size = sets.maximize(means, np.full(len(means), -1, np.int8)).sum()
    return problems.gaussian(sets, means, 0.05 * size)


def _graph(edges):
    return problems.random_graph(np.random.default_rng(0), max(edges // 10, isqrt(4 * edges)), edges)


# A problem with about so many arms, and the size at which it is measured.
LARGE = {
    "TopK": (lambda arms: _standard(cpe.TopK(range(arms), max(arms // 1000, 5))), 100_000),
    "Assignment": (lambda arms: _standard(problems.grid(isqrt(arms), isqrt(arms))), 10_000),
    "SpanningTree": (lambda arms: _standard(cpe.SpanningTree(_graph(arms))), 10_000),
    "Path": (lambda arms: _standard(problems.layered_paths(arms // 100 + 1, 10)), 10_000),
    "TopK, paired": (lambda arms: replicates.shared_factor(arms, 10, 0.5, rows=2000), 5000),
}


def _at_scale(name, arms):
    build = LARGE[name][0]
    build(100).explore(0)
    problem = build(arms)
    seconds, result = cpu_seconds(partial(problem.explore, 0))
    right = result.certified and problem.loss(result.best) <= problem.tolerance
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    row = {
        "Samples": result.samples,
        "Rounds": result.rounds,
        "Certified and right": "yes" if right else "no",
    }
    return row | {"Seconds": seconds, "Peak MB": peak}


def at_scale(name, arms):
    """In a process of its own, so that the peak memory is this run's."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_at_scale, name, arms).result()


def scale(bench):
    sizes = {name: 1000 if bench.quick else LARGE[name][1] for name in bench.chosen(LARGE)}
    bench.publish([measured(bench, {"Set": n, "Arms": k}, partial(at_scale, n, k)) for n, k in sizes.items()])


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (time, sample_time, scale)})
