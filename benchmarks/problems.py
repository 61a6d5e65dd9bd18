"""Problems with known means: fixed synthetic ones, fresh random ones, and recorded data from a folder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd

import cpe_opt as cpe


@dataclass
class Problem:
    sets: cpe.DecisionSet
    means: np.ndarray  # in arm order
    draw: Callable  # (rng, arm index, n) -> values
    noise: object
    tolerance: float = 0.0
    goal: str = "max"

    def measure(self, seed):
        rng, index = np.random.default_rng(seed), {arm: i for i, arm in enumerate(self.sets.arms)}
        return lambda trial: self.draw(rng, index[trial.arm], trial.n)

    def explore(self, seed, **settings):
        usual = {"noise": self.noise, "delta": 0.05, "tolerance": self.tolerance, "budget": 10**9}
        return cpe.explore(
            self.sets,
            self.measure(seed),
            goal=self.goal,
            batched=True,
            seed=seed,
            progress=False,
            **usual | settings,
        )

    def loss(self, best):
        gains = self.means if self.goal == "max" else -self.means
        optimum = self.sets.maximize(gains, np.full(len(gains), -1, np.int8))
        chosen = set(best)
        return gains[optimum].sum() - gains[[arm in chosen for arm in self.sets.arms]].sum()


def gaussian(sets, means, tolerance=0.0, sigma=1.0):
    """`means` is a function of the arm, or an array in arm order."""
    means = np.array([means(arm) for arm in sets.arms] if callable(means) else means, dtype=float)
    spread = np.broadcast_to(sigma, len(means))
    return Problem(
        sets,
        means,
        lambda rng, arm, n: rng.normal(means[arm], spread[arm], n),
        cpe.SubGaussian(sigma),
        tolerance,
    )


def coins(sets, chances, tolerance=0.0):
    return Problem(
        sets, chances, lambda rng, arm, n: 1.0 * (rng.random(n) < chances[arm]), cpe.Bounded(0, 1), tolerance
    )


def delays(sets, means, tolerance, cutoff=100):
    """Exponential waits, cut off far above their means."""
    return Problem(
        sets,
        means * -np.expm1(-cutoff / means),
        lambda rng, arm, n: np.minimum(rng.exponential(means[arm], n), cutoff),
        cpe.Bounded(0, cutoff),
        tolerance,
        "min",
    )


def grid(rows, columns):
    return cpe.Assignment(list(product(range(rows), range(columns))))


def layered(stages):
    """Every edge from each stage of nodes to the next."""
    return [edge for here, there in pairwise(stages) for edge in product(here, there)]


def layered_paths(layers, width):
    stages = [["start"], *([(layer, i) for i in range(width)] for layer in range(layers)), ["end"]]
    return cpe.Path(layered(stages), "start", "end")


def random_graph(rng, nodes, edges):
    """A connected graph: a ring and random chords."""
    links = {(i, i + 1) for i in range(nodes - 1)} | {(0, nodes - 1)}
    while len(links) < edges:
        links.add(tuple(sorted(rng.choice(nodes, 2, replace=False).tolist())))
    return sorted(links)


def groups(sizes):
    return cpe.PerGroup({group: [(group, i) for i in range(size)] for group, size in enumerate(sizes)})


def _ranked(means, k):
    return gaussian(cpe.TopK(range(len(means)), k), np.random.default_rng(0).permutation(means))


def _matching(size, diagonal, next_to_it=0.0):
    """The diagonal is best. With `next_to_it`, its closest rival differs on one cycle through every node."""
    return gaussian(
        grid(size, size), lambda cell: {0: diagonal, 1: next_to_it}.get((cell[1] - cell[0]) % size, 0)
    )


def _two_corridors(layers=26):
    """Two layered nets that share only their ends, with one good path each: the rivals differ on 54 arms."""
    means = {}
    for corridor, good in ((0, 0.8), (1, 1.0)):
        stages = [
            ["start"],
            *([(corridor, layer, 0), (corridor, layer, 1)] for layer in range(layers)),
            ["end"],
        ]
        means |= dict.fromkeys(layered(stages), -1.0) | dict.fromkeys(pairwise(s[-1] for s in stages), good)
    return gaussian(cpe.Path(list(means), "start", "end"), means.get)


def _two_blocks():
    blocks = {(2, 2): 1.0, (1, 1): 0.9}
    sets = cpe.Biclique(range(8), range(8), (2, 2))
    return gaussian(sets, lambda cell: blocks.get((cell[0] // 2, cell[1] // 2), 0))


FIXED = {
    "best-of-10": lambda: _ranked(np.linspace(0.9, 0, 10), 1),
    "top-5-of-20": lambda: _ranked(np.linspace(1, 0, 20), 5),
    "top-10-of-100": lambda: _ranked(np.repeat([0.5, 0], [10, 90]), 10),
    "matching-5": lambda: _matching(5, 0.5),
    "matching-10": lambda: _matching(10, 0.5),
    "matching-14-long": lambda: _matching(14, 1.0, 0.85),
    "path-208-long": _two_corridors,
    "biclique-8": _two_blocks,
}


def _knapsack(rng):
    sets = groups([4] * 5)
    return sets.limit({arm: int(rng.integers(1, 10)) for arm in sets.arms}, at_most=25)


SHAPES = {
    "best": lambda rng: cpe.TopK(range(rng.integers(2, 40)), 1),
    "top-k": lambda rng: cpe.TopK(range(rng.integers(15, 120)), int(rng.integers(2, 12))),
    "groups": lambda rng: groups(rng.integers(2, 14, rng.integers(2, 9))),
    "assignment": lambda rng: grid(rows := rng.integers(3, 9), rows + rng.integers(0, 6)),
    "tree": lambda rng: cpe.SpanningTree(list(combinations(range(rng.integers(5, 11)), 2))),
    "path": lambda rng: layered_paths(rng.integers(3, 9), rng.integers(2, 5)),
    "biclique": lambda rng: cpe.Biclique(range(rng.integers(4, 8)), range(rng.integers(4, 8)), (2, 2)),
    "knapsack": _knapsack,
}


def _separated(rng, sets, make):
    """Redraw until the best set leads by enough that an exact answer takes under a million samples or so."""
    while True:
        means = make(rng)
        if sets.margins(means, np.full(len(means), -1, np.int8)).loss.min() > 0.03:
            return means


VALUES = {
    "exact": lambda rng, sets, k: gaussian(sets, _separated(rng, sets, lambda rng: rng.normal(0, 0.7, k))),
    "tolerance": lambda rng, sets, k: gaussian(sets, rng.random(k), 0.1),
    "uneven spreads": lambda rng, sets, k: gaussian(sets, rng.random(k), 0.1, np.exp(rng.uniform(-2, 1, k))),
    "coins": lambda rng, sets, k: coins(sets, rng.uniform(0.3, 0.8, k), 0.04),
    "rare events": lambda rng, sets, k: coins(sets, rng.uniform(0.001, 0.03, k), 0.004),
    "delays": lambda rng, sets, k: delays(sets, rng.uniform(1, 6, k), 0.4),
}


def fresh(shape, values, seed):
    """A random problem of one of `SHAPES`, with one of the kinds of `VALUES`."""
    rng = np.random.default_rng([seed, *shape.encode(), *values.encode()])
    sets = SHAPES[shape](rng)
    return VALUES[values](rng, sets, len(sets.arms))


def _edges(arms, first, second):
    return {arm: (row[first], row[second]) for arm, row in arms.iterrows()}


def _by_group(arms):
    return cpe.PerGroup({group: list(rows.index) for group, rows in arms.groupby("group")})


# Each folder's decision set, range of values, goal and tolerance.
RECORDED = {
    "captions": (lambda arms: cpe.TopK(arms.index, 3), (1, 3), "max", 0.05),
    "model-scores": (lambda arms: cpe.TopK(arms.index, 2), (0, 1), "max", 0.02),
    "model-routing": (lambda arms: _by_group(arms).limit(dict(arms["cost"]), at_most=2), (0, 1), "max", 0.1),
    "crowd": (lambda arms: cpe.Assignment(_edges(arms, "left", "right")), (0, 1), "max", 0.05),
    "solver-runtimes": (_by_group, (0, 600), "min", 40),
    "latency-mesh": (lambda arms: cpe.SpanningTree(_edges(arms, "source", "target")), (0, 25), "min", 0.2),
    "latency-overlay": (
        lambda arms: cpe.Path(_edges(arms, "source", "target"), "n0", "n336", directed=False),
        (0, 250),
        "min",
        10,
    ),
}


def _replay(folder, build, bounds, goal, tolerance):
    """Draws with replacement from `items.csv`, or from `observations.csv` for the arms of `arms.csv`."""
    if (folder / "items.csv").exists():
        table = pd.read_csv(folder / "items.csv", index_col="item")
        arms, values = table.T, {arm: table[arm].to_numpy() for arm in table}
    else:
        arms, table = (
            pd.read_csv(folder / "arms.csv", index_col="arm"),
            pd.read_csv(folder / "observations.csv"),
        )
        values = {arm: rows["value"].repeat(rows["count"]).to_numpy() for arm, rows in table.groupby("arm")}
    sets = build(arms)
    pools = [values[arm] for arm in sets.arms]
    means = np.array([pool.mean() for pool in pools])

    def draw(rng, arm, n):
        return pools[arm][rng.integers(len(pools[arm]), size=n)]

    return Problem(sets, means, draw, cpe.Bounded(*bounds), tolerance, goal)


def recorded(data):
    """Builders of the recorded problems whose folders are in `data`."""
    folders = {name: Path(data, name) for name in RECORDED}
    return {name: partial(_replay, path, *RECORDED[name]) for name, path in folders.items() if path.is_dir()}
