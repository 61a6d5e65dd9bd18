"""Compare the disagreement tests on recorded queries, on whole runs, and against cold SciPy solves."""

from functools import partial
from itertools import combinations, product

import numpy as np

import cpe_opt as cpe
from benchmarks import solver_report
from benchmarks.cold_solvers import cold_verdicts
from benchmarks.harness import Benchmark, command_line
from benchmarks.problems import gaussian, grid, layered_paths
from cpe_solvers.arrays import OPEN, whole_face
from cpe_solvers.oracle import Oracle
from cpe_solvers.registry import resolve_solver

SOLVERS = ("cpsat", "cbc", "lp", "lp-cbc", "ftpl", "screen", "auto")
ALGORITHMS = ("race", "disagreement")
SIGMA = 0.5


def knapsack(items):
    weights = np.random.default_rng(items).integers(1, 20, items).tolist()
    return cpe.TopK(range(items), items // 3).limit(dict(enumerate(weights)), at_most=sum(weights) // 4)


# Each family's builder and its three sizes.
FAMILIES = {
    "top-k": (lambda arms: cpe.TopK(range(arms), arms // 4), (8, 24, 64)),
    "assignment": (lambda side: grid(side, side), (3, 5, 8)),
    "path": (lambda layers: layered_paths(layers, 3), (2, 4, 8)),
    "tree": (lambda nodes: cpe.SpanningTree(list(combinations(range(nodes), 2))), (4, 6, 9)),
    "biclique": (lambda side: cpe.Biclique(range(side), range(side), (2, 2)), (3, 5, 7)),
    "knapsack": (knapsack, (9, 18, 36)),
}


def planted(sets):
    """Uniform means, with the best set's raised by a tenth of the range so that there is no tie."""
    means = np.random.default_rng(0).random(len(sets.arms))
    return gaussian(sets, 0.9 * means + 0.1 * sets.maximize(means, whole_face(len(means))), sigma=SIGMA)


def explore(problem, seed, **settings):
    """Each arm has a noise stream of its own, so that all solvers see the same values."""
    streams = {arm: (np.random.default_rng([seed, i]), i) for i, arm in enumerate(problem.sets.arms)}
    return cpe.explore(
        problem.sets,
        lambda trial: problem.draw(*streams[trial.arm], trial.n),
        goal="max",
        noise=cpe.SubGaussian(SIGMA, means_within=(0, 1)),
        delta=0.05,
        budget=10**9,
        batched=True,
        seed=seed,
        progress=False,
        **settings,
    )


def whole_run(problem, seed, algorithm, solver):
    result = explore(problem, seed, algorithm=algorithm, solver=solver)
    return {"samples": result.samples, "wrong": not result.certified or problem.loss(result.best) > 0}


def spelled(verdicts):
    return "".join(cpe.Verdict(verdict).name[0] for verdict in verdicts)


def replay(recorded, solver):
    oracle = Oracle(recorded.sets)
    verdicts = solver.decide(oracle, recorded.query).verdicts[recorded.query.fixed == OPEN]
    return {"verdicts": spelled(verdicts), "calls": oracle.stats.oracle_calls, "cuts": oracle.stats.cuts}


def replay_queries(bench, key, problem):
    """Evenly spaced queries from a run of each algorithm."""
    queries = []
    for algorithm in ALGORITHMS:
        asked = explore(problem, 0, algorithm=algorithm, solver="screen", record=True).queries
        queries += [
            part[len(part) // 2] for part in np.array_split(asked, 1 if bench.quick else 3) if len(part)
        ]
    for (number, recorded), solver in product(enumerate(queries), SOLVERS):
        open_arms = int((recorded.query.fixed == OPEN).sum())
        row = {"part": "replay", **key, "query": number, "open": open_arms, "solver": solver}
        bench.run(row, partial(replay, recorded, resolve_solver(solver)), key["limit"])


def run_whole(bench, key, problem, seeds):
    for algorithm, solver in product(ALGORITHMS, SOLVERS):
        spent = 0.0
        for seed in range(seeds):
            row = {"part": "run", **key, "algorithm": algorithm, "solver": solver, "seed": seed}
            spent += bench.run(row, partial(whole_run, problem, seed, algorithm, solver), key["limit"])[
                "seconds"
            ]
            if spent > key["limit"] / 5:  # slow solvers get fewer seeds
                break


def against_cold_solves(bench):
    side, radii, regions = (4, [0.1], 1) if bench.quick else (8, [0.02, 0.05, 0.1], 3)
    sets = grid(side, side)
    for radius, seed in product(radii, range(regions)):
        centre, radius_table = np.random.default_rng(seed).random((side, side)), np.full((side, side), radius)
        jobs = {
            "cpsat": partial(_decide_all, sets, centre, radius, "cpsat"),
            "milp": partial(cold_verdicts, centre, radius_table, whole=True),
            "lp": partial(_decide_all, sets, centre, radius, "lp"),
            "linprog": partial(cold_verdicts, centre, radius_table, whole=False),
        }
        for solver, job in jobs.items():
            key = {"part": "cold", "radius": radius, "seed": seed, "solver": solver}
            bench.run(key, lambda job=job: {"verdicts": spelled(job())}, limit=30)


def _decide_all(sets, centre, radius, solver):
    return cpe.disagreement(sets, centre.ravel(), radius, solver=solver).values()


def main(arguments=None):
    parser = command_line(__doc__)
    parser.add_argument("--runs", type=int, default=5, help="the most seeds for whole runs")
    parser.add_argument("--limit", type=float, default=3.0, help="seconds for one query or one run")
    options = parser.parse_args(arguments)
    bench = Benchmark("compare_solvers", options)
    for solver in SOLVERS:  # load the libraries off the clock
        _decide_all(grid(2, 2), np.eye(2), 0.1, solver)

    for name, (build, sizes) in FAMILIES.items():
        for size in sizes[: 1 if bench.quick else None]:
            problem = planted(build(size))
            key = {"family": name, "arms": len(problem.sets.arms), "limit": options.limit}
            print(f"{name}, {key['arms']} arms", flush=True)
            replay_queries(bench, key, problem)
            if not bench.quick or name == "assignment":
                run_whole(bench, key, problem, 1 if bench.quick else options.runs)
    against_cold_solves(bench)
    solver_report.publish(bench)
    return bench


if __name__ == "__main__":
    main()
