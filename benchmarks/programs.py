"""Whole runs on 0/1 programs and on a slow oracle: their time in solves, and their samples.

python -m benchmarks.programs [--quick] [--part time|samples|oracle|nodes]
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from ortools.sat.python import cp_model
from scipy.optimize import Bounds, LinearConstraint, milp

import cpe_opt as cpe
from benchmarks.harness import DOCS, Benchmark, command_line, markdown_table
from cpe_opt.sets.search.faces import SetTable
from cpe_opt.sets.search.mip import solve_mip
from cpe_solvers.arrays import on_face, whole_face

PAGE = DOCS / "sets.md"


@dataclass
class Problem:
    """Maximise the means, whose noise has σ = 1, plus the known terms of the further variables."""

    means: np.ndarray
    rules: LinearConstraint
    tolerance: float
    further: list[tuple[float, float, bool]] = field(default_factory=list)
    known: np.ndarray | None = None
    model: Callable[[], cpe.DecisionSet] | None = None  # the same sets, written another way

    def sets(self) -> cpe.DecisionSet:
        if self.model:
            return self.model()
        names = [f"y{place}" for place in range(len(self.further))]
        known = None if self.known is None else dict(zip(names, self.known, strict=True))
        further = dict(zip(names, self.further, strict=True))
        return cpe.BinaryProgram(range(len(self.means)), self.rules, further, known=known, goal="max")

    def best(self, means: np.ndarray, chosen: np.ndarray | None = None) -> float:
        """By one cold solve with SciPy."""
        low, high, whole = np.array([(0, 1, 1)] * len(means) + self.further, float).T
        if chosen is not None:
            low[: len(means)] = high[: len(means)] = chosen
        gains = np.append(means, np.zeros(len(self.further)) if self.known is None else self.known)
        options = {"mip_rel_gap": 0}
        found = milp(
            -gains, constraints=self.rules, integrality=whole, bounds=Bounds(low, high), options=options
        )
        return -found.fun if found.success else -np.inf


def projects(rng: np.random.Generator, count: int) -> Problem:
    """Projects under four yearly budgets, some of which need another."""
    spending = rng.integers(5, 60, (4, count))
    needs = np.eye(count)[1::5] - np.eye(count)[:-1:5]
    rules = LinearConstraint(np.vstack([spending, needs]), ub=[*spending.sum(axis=1) // 4, *[0] * len(needs)])
    return Problem(spending.mean(axis=0) / 10 + rng.normal(0, 1.5, count), rules, 0.02 * count)


def sensors(rng: np.random.Generator, count: int) -> Problem:
    """Sensors that must watch every spot twice."""
    places, spots = rng.random((count, 1, 2)), rng.random((count // 2, 2))
    near = np.linalg.norm(places - spots, axis=2).argsort(axis=0).argsort(axis=0) < 7
    return Problem(-rng.uniform(1, 8, count), LinearConstraint(near.T, lb=2), 0.02 * count)


def machines(rng: np.random.Generator, count: int, jobs: int) -> Problem:
    """Jobs on machines. Starting a machine has a known cost, and so has each hour of overtime."""
    hours = rng.integers(2, 9, jobs)
    shift, unit = 1.5 * hours.sum() / count, np.eye(count)
    once = np.hstack([np.tile(np.eye(jobs), count), np.zeros((jobs, 2 * count))])
    load = np.hstack([np.kron(unit, hours), -shift * unit, -unit])
    overtime = np.hstack([np.zeros((count, count * jobs)), -shift / 2 * unit, unit])
    low, high = [1] * jobs + [-np.inf] * 2 * count, [1] * jobs + [0] * 2 * count
    further = [(0, 1, True)] * count + [(0, np.inf, False)] * count
    known = -np.append(rng.uniform(2, 6, count), np.full(count, 0.5))
    rules = LinearConstraint(np.vstack([once, load, overtime]), low, high)
    return Problem(-rng.uniform(1, 8, count * jobs), rules, 0.06 * jobs, further, known)


def changeovers(rng: np.random.Generator, count: int, by_circuit: bool = False) -> Problem:
    """A cycle of products on one line. Each has a start time, or CP-SAT's circuit keeps the cycle whole."""
    pairs = np.array(list(itertools.permutations(range(count), 2)))
    leaves, enters = (np.eye(count)[ends] for ends in pairs.T)
    later = np.hstack([count * np.eye(len(pairs)), leaves - enters])[pairs[:, 1] > 0]
    once = np.hstack([np.vstack([leaves.T, enters.T]), np.zeros((2 * count, count))])
    low, high = [1] * len(once) + [-np.inf] * len(later), [1] * len(once) + [count - 1] * len(later)
    shade = 12 * rng.random(count)
    means = -np.abs(shade[pairs] @ [1, -1]) / 2 - rng.uniform(0, 5, len(pairs))

    def circuit() -> cpe.DecisionSet:
        model = cp_model.CpModel()
        taken = [model.new_bool_var("") for _ in pairs]
        model.add_circuit([(*pair, literal) for pair, literal in zip(pairs.tolist(), taken, strict=True)])
        return cpe.BinaryProgram.from_ortools(model, dict(enumerate(taken)))

    rules, further = LinearConstraint(np.vstack([once, later]), low, high), [(0, count, False)] * count
    return Problem(means, rules, 0.06 * count, further, model=circuit if by_circuit else None)


LARGE = {
    "projects-80": partial(projects, count=80),
    "sensors-150": partial(sensors, count=150),
    "machines-6x20": partial(machines, count=6, jobs=20),
    "changeovers-14": partial(changeovers, count=14),
    "changeovers-14, CP-SAT": partial(changeovers, count=14, by_circuit=True),
}
# Few enough sets to list them here, and too many for the product to do so.
SMALL = {
    "projects-25": partial(projects, count=25),
    "machines-3x9": partial(machines, count=3, jobs=9),
    "changeovers-8": partial(changeovers, count=8),
}
BUILT_IN = {
    "assignment-10": lambda: cpe.Assignment(np.ndindex(10, 10)),
    "tree-12": lambda: cpe.SpanningTree(itertools.combinations(range(12), 2)),
}


class Listed(cpe.DecisionSet):
    """The exact oracle of a small problem. All that it does not answer itself is the program's."""

    def __init__(self, name: str, problem: Problem) -> None:
        self._program, count = problem.sets().for_goal(1), len(problem.means)
        self.arms, self.has_known, self._face = range(count), problem.known is not None, None
        if name.startswith("projects"):
            self._sets, (spending, needs) = np.zeros((1, count), bool), np.split(problem.rules.A, [4])
            for arm in np.eye(count, dtype=bool):
                sets = np.vstack([self._sets, self._sets | arm])
                self._sets = sets[(sets @ spending.T <= problem.rules.ub[:4]).all(axis=1)]
            self._sets = self._sets[(self._sets @ needs.T <= 0).all(axis=1)]
        elif name.startswith("machines"):
            places = np.array(list(itertools.product(range(3), repeat=9)))
            self._sets = (places[:, None] == np.arange(3)[:, None]).reshape(-1, count)
        else:
            cycles = (
                set(zip((0, *rest), (*rest, 0), strict=True)) for rest in itertools.permutations(range(1, 8))
            )
            self._sets = np.array(
                [[pair in cycle for pair in itertools.permutations(range(8), 2)] for cycle in cycles]
            )
        self._known = np.zeros(len(self._sets))
        if problem.known is not None:
            loads, shift = self._sets @ problem.rules.A[9:12, :count].T, -problem.rules.A[9, count]
            known = np.hstack([loads > 0, (loads - shift).clip(0)]) @ problem.known
            self._sets, self._known = (
                part[(loads <= 1.5 * shift).all(axis=1)] for part in (self._sets, known)
            )

    def maximize(self, weights: np.ndarray, fixed: np.ndarray) -> np.ndarray | None:
        best = self._table(fixed).search(weights)
        return best and best.chosen

    def margins(self, weights: np.ndarray, fixed: np.ndarray) -> Any:
        return self._table(fixed).margins(weights)

    def known(self, chosen: np.ndarray) -> float:
        return float(self._known[(self._sets == chosen).all(axis=1).argmax()])

    def common_size(self) -> int | None:
        return self._program.common_size()

    def log_neighbour_counts(self, fixed: np.ndarray) -> np.ndarray:
        return self._program.log_neighbour_counts(fixed)

    def _table(self, fixed: np.ndarray) -> SetTable:
        if self._face is None or (self._face[0] != fixed).any():
            kept = on_face(self._sets, fixed)
            self._face = fixed.copy(), SetTable(self._sets[kept], self._known[kept])
        return self._face[1]


def run(sets: cpe.DecisionSet, means: np.ndarray, tolerance: float, seed: int) -> cpe.Result:
    mean_of = dict(zip(sets.arms, means, strict=True))
    return cpe.explore(
        sets,
        lambda trial: trial.rng.normal(mean_of[trial.arm], 1, trial.n),
        goal="max",
        noise=cpe.SubGaussian(1),
        delta=0.05,
        tolerance=tolerance,
        batched=True,
        seed=seed,
        progress=False,
    )


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    began = process_time()
    return job(), process_time() - began


def time_row(name: str, seed: int) -> dict[str, Any]:
    problem = LARGE[name](rng := np.random.default_rng(seed))
    solve = np.mean([timed(partial(problem.best, rng.normal(problem.means, 0.1)))[1] for _ in range(3)])
    result, seconds = timed(lambda: run(problem.sets(), problem.means, problem.tolerance, seed))
    chosen = np.isin(range(len(problem.means)), list(result.best))
    loss = problem.best(problem.means) - problem.best(problem.means, chosen)
    right = result.certified and loss <= problem.tolerance
    return {"solve": solve, "run": seconds, "samples": result.samples, "right": right}


def samples_row(name: str, seed: int) -> dict[str, Any]:
    problem = SMALL[name](np.random.default_rng(seed))
    ours, exact = (
        run(sets, problem.means, problem.tolerance, seed) for sets in (problem.sets(), Listed(name, problem))
    )
    return {"samples": ours.samples, "exact": exact.samples}


def oracle_row(name: str, seed: int) -> dict[str, Any]:
    sets, calls = BUILT_IN[name](), itertools.count()

    def oracle(weights: np.ndarray) -> np.ndarray:
        next(calls)
        return sets.maximize(weights, whole_face(len(weights)))

    means = np.random.default_rng(seed).uniform(0, 8, len(sets.arms))
    ours, exact = (run(each, means, 0.5, seed) for each in (cpe.OracleSet(sets.arms, oracle), sets))
    return {"arms": len(means), "calls": next(calls), "samples": ours.samples, "exact": exact.samples}


def nodes_row(name: str, seed: int) -> dict[str, Any]:
    """The proofs that settle arms: that no challenger comes within half of its loss. Ours, and HiGHS's."""
    problem = LARGE[name](np.random.default_rng(seed))
    sets, whole = problem.sets(), whole_face(len(problem.means))
    margins, engine = sets.margins(problem.means, whole), sets.for_goal(1)._engine
    best = problem.means @ margins.chosen + sets.known(margins.chosen)
    gains = np.append(problem.means, np.zeros(len(problem.further)))
    gains += 0 if engine.description.known is None else engine.description.known
    seconds = []
    for arm in np.flatnonzero(~margins.chosen & np.isfinite(margins.found_loss))[:20]:
        fixed, floor = whole.copy(), best - margins.found_loss[arm] / 2
        fixed[arm] = 1
        floor -= problem.means[arm]
        ours = partial(engine.refute, problem.means, fixed, floor)
        box, objective = engine.box.on(fixed), gains * (np.arange(len(gains)) != arm)
        theirs = partial(solve_mip, engine.rows, objective, box, engine.whole, floor, None, 10**6)
        seconds.append([timed(ours)[1], timed(theirs)[1]])
    return dict(zip(["ours", "HiGHS"], np.median(seconds, axis=0), strict=True))


def geometric(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def time_table(rows: pd.DataFrame) -> pd.DataFrame:
    return (
        rows.assign(solves=rows["run"] / rows["solve"])
        .groupby("problem", sort=False)
        .agg(
            **{"one solve, s": ("solve", "median"), "a run, s": ("run", "median")},
            **{"in solves": ("solves", "median"), "at worst": ("solves", "max"), "right": ("right", "sum")},
        )
    )


def samples_table(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(**{"against an exact oracle": rows["samples"] / rows["exact"]})
    shown = [name for name in ("arms", "calls", "samples", "against an exact oracle") if name in rows]
    return rows.groupby("problem", sort=False)[shown].agg(geometric)


def nodes_table(rows: pd.DataFrame) -> pd.DataFrame:
    return (1000 * rows.groupby("problem", sort=False)[["ours", "HiGHS"]].mean()).add_suffix(", ms")


# Each part's problems, its seeds, and how its rows and its table are made.
PARTS = {
    "time": (LARGE, 5, time_row, time_table),
    "samples": (SMALL, 20, samples_row, samples_table),
    "oracle": (BUILT_IN, 20, oracle_row, samples_table),
    "nodes": (list(LARGE)[:4], 2, nodes_row, nodes_table),
}

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--part", choices=PARTS)
    options = parser.parse_args()
    benchmark = Benchmark("programs", options)
    for part in [options.part] if options.part else PARTS:
        names, seeds, row, table = PARTS[part]
        for name, seed in itertools.islice(
            itertools.product(names, range(seeds)), 1 if options.quick else None
        ):
            benchmark.run({"part": part, "problem": name, "seed": seed}, partial(row, name, seed))
        benchmark.publish(
            PAGE, f"programs {part}", markdown_table(table(benchmark.frame(part=part)).reset_index())
        )
