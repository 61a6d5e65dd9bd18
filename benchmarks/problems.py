"""Problems with known means: fixed synthetic ones, fresh random ones, and recorded data from a folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import comb, expit, logit

import cpe_opt as cpe
from benchmarks.peers.independent import Discrete, Gaussian

DELTA = 0.05


@dataclass
class Problem:
    sets: cpe.DecisionSet
    means: np.ndarray  # in arm order
    draw: Callable  # (rng, arm index, n) -> values
    noise: object
    tolerance: float = 0.0
    goal: str = "max"
    law: Gaussian | Discrete | None = None  # the same arms, as the peers draw them

    def measure(self, seed):
        rng, index = np.random.default_rng(seed), {arm: i for i, arm in enumerate(self.sets.arms)}
        return lambda trial: self.draw(rng, index[trial.arm], trial.n)

    def explore(self, seed, **settings):
        usual = {"noise": self.noise, "delta": DELTA, "tolerance": self.tolerance, "budget": 10**9}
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


def ranked(law, k, tolerance=0.0):
    """The best `k` arms of a law that the peers can run too."""
    sets = cpe.TopK(range(len(law.means)), k)
    if isinstance(law, Gaussian):
        return replace(gaussian(sets, law.means, tolerance), law=law)
    steps = law.chances.cumsum(axis=1)[:, :-1]

    def draw(rng, arm, n):
        return law.points[steps[arm].searchsorted(rng.random(n))]

    return Problem(sets, law.means, draw, cpe.Bounded(0, 1), tolerance, law=law)


def binomial(points, chances):
    """Each arm takes the point whose index is binomial with its chance. Two points make a coin."""
    last, chances = len(points) - 1, np.array(chances)[:, None]
    index = np.arange(last + 1)
    return Discrete(
        np.array(points, float), comb(last, index) * chances**index * (1 - chances) ** (last - index)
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


def _shuffled(means, k, tolerance=0.0):
    return ranked(Gaussian(np.random.default_rng(0).permutation(means)), k, tolerance)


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


RANKED = {
    "two-arms": lambda: _shuffled([0.2, 0], 1),
    "two-coins": lambda: ranked(binomial([0, 1], [0.05, 0.06]), 1),
    "five-arms": lambda: _shuffled([1, 0.85, 0.8, 0.7, 0.65], 1),
    "best-of-10": lambda: _shuffled(np.linspace(0.9, 0, 10), 1),
    "one-of-100": lambda: _shuffled([0.2] + [0] * 99, 1),
    "one-of-100-tolerant": lambda: _shuffled([0.2] + [0] * 99, 1, 0.199),
    "best-of-2000": lambda: _shuffled(np.random.default_rng(5).normal(0, 0.25, 2000), 1, 0.2),
    "top-5-of-20": lambda: _shuffled(np.linspace(1, 0, 20), 5),
    "top-10-of-100": lambda: _shuffled(np.repeat([0.5, 0], [10, 90]), 10),
}
STRUCTURED = {
    "matching-5": lambda: _matching(5, 0.5),
    "matching-10": lambda: _matching(10, 0.5),
    "matching-14-long": lambda: _matching(14, 1.0, 0.85),
    "path-208-long": _two_corridors,
    "biclique-8": _two_blocks,
}
FIXED = RANKED | STRUCTURED

# The last word of a fresh problem's name is the most arms that it may have.
FEWEST_ARMS = {2: 2, 6: 3, 30: 7, 200: 31, 1000: 201, 5000: 2000}
FRESH = [
    f"{values}-{aim}-{most}"
    for most, values, aim in product(
        FEWEST_ARMS, ("gaussian", "coins", "skewed"), ("exact", "tolerant", "close")
    )
]
SKEWED_POINTS = [0, 0.02, 0.05, 0.1, 0.2, 0.5, 1]


def fresh(name):
    """A random best-arm or top-k problem of `FRESH`. Any ending, as in "coins-exact-30-b", gives another.

    An "exact" one has a gap after the k-th arm, and a "tolerant" one need not have. In a "close" one, up to
    four rivals nearly tie with the k-th arm, and half have a tolerance that covers them.
    """
    values, aim, most = name.split("-")[:3]
    rng = np.random.default_rng(list(name.encode()))

    def log_uniform(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high)))

    arms = int(log_uniform(FEWEST_ARMS[int(most)], int(most) + 1))
    k = 1 if arms < 4 or rng.random() < 0.5 else int(log_uniform(2, min(arms // 2, 30) + 1))
    # Scores are in standard deviations. Many arms get wider gaps, which keeps the runs short.
    gap = log_uniform(0.1, 0.35) * (arms / 2) ** 0.08
    layouts = [rng.normal(0, 2 * gap, arms), rng.uniform(0, 6 * gap, arms), rng.normal(0, 0.1 * gap, arms)]
    scores = -np.sort(-layouts[rng.integers(len(layouts))])
    scores -= scores[k - 1]
    tolerance = 0.0
    if aim == "tolerant":
        tolerance = gap * k * rng.uniform(0.5, 1)
        scores[k:] -= gap * rng.integers(2)
    else:
        scores[k:] -= gap + scores[k]
    if aim == "close":
        near = scores[k : k + rng.integers(1, 5)]
        near[:] = -gap * rng.uniform(0.15, 0.3, len(near))
        tolerance = gap * k / 2 * rng.integers(2)
    scores = rng.permutation(scores)
    if values == "gaussian":
        return ranked(Gaussian(scores), k, tolerance)
    points, chance = (
        ([0, 1], log_uniform(0.03, 0.9)) if values == "coins" else (SKEWED_POINTS, rng.uniform(0.2, 0.5))
    )
    spread = ((len(points) - 1) * chance * (1 - chance)) ** 0.5
    law = binomial(points, expit(logit(chance) + scores / spread))
    return ranked(law, k, tolerance * binomial(points, [chance]).variances[0] ** 0.5)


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
