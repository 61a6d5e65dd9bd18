"""Problems whose arms can share replicates. Each is a table with a row for each and a column for each arm."""

from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import cpe_opt as cpe
from benchmarks import problems

SIMULATED_ROWS = 20_000


@dataclass
class Table:
    """A seed picks a row, or in a `pool` the rows are the items. The true means are those of the columns."""

    sets: cpe.DecisionSet
    values: np.ndarray
    noise: object
    tolerance: float = 0.0
    goal: str = "max"
    pool: bool = False
    means: np.ndarray = field(init=False)

    loss = problems.Problem.loss

    def __post_init__(self):
        self.means = self.values.mean(axis=0)

    def explore(self, seed, **settings):
        columns, rows = dict(zip(self.sets.arms, self.values.T, strict=True)), len(self.values)

        def measure(trial):
            picks = trial.items if self.pool else trial.seeds
            return columns[trial.arm][np.array(picks, np.uint64) % rows]

        usual = {"items": range(rows)} if self.pool else {"paired": True, "budget": 10**8}
        usual |= {
            "goal": self.goal,
            "noise": self.noise,
            "delta": problems.DELTA,
            "tolerance": self.tolerance,
        }
        return cpe.explore(self.sets, measure, batched=True, seed=seed, progress=False, **usual | settings)

    def for_peers(self):
        """The values and the tolerance, to maximise from 0 to 1. With no stated range, the true one."""
        stated = isinstance(self.noise, cpe.Bounded)
        low, high = (self.noise.low, self.noise.high) if stated else (self.values.min(), self.values.max())
        scaled = (self.values - low) / (high - low)
        return scaled if self.goal == "max" else 1 - scaled, self.tolerance / (high - low)


def _top(values, k, *settings):
    return Table(cpe.TopK(range(values.shape[1]), k), values, *settings)


def _maintenance():
    """The cost rate over 12 lives of a part, replaced at one of 16 ages or, dearly, when it fails."""
    lives = np.random.default_rng(0).weibull(2.5, (12, SIMULATED_ROWS, 1))
    ages = np.linspace(0.25, 1.3, 16)
    costs = np.where(lives < ages, 5, 1).sum(axis=0) / np.minimum(lives, ages).sum(axis=0)
    return _top(costs, 1, cpe.Empirical(), 0.03, "min")


def _newsvendor():
    """A week's profit from each of 25 daily orders, under log-normal demand."""
    demands = np.random.default_rng(0).lognormal(4, 0.5, (7, SIMULATED_ROWS, 1))
    orders = np.arange(30, 105, 3)
    return _top((5 * np.minimum(demands, orders) - 2 * orders).sum(axis=0), 1, cpe.Empirical(), 3)


def shared_factor(arms, k, tolerance, rows=SIMULATED_ROWS):
    """Gaussian values with a spread of 1, four fifths of whose variance is common to all arms."""
    rng = np.random.default_rng(0)
    values = 0.2**0.5 * rng.standard_normal((rows, arms)) + 0.8**0.5 * rng.standard_normal((rows, 1))
    return _top(values + rng.normal(0, 0.3, arms), k, cpe.Empirical(), tolerance)


def _crews():
    """Eight crews on eight sites. The weather moves all values of a site, which an assignment cancels."""
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(0, 0.3, (8, 8)), 0.4, (SIMULATED_ROWS, 8, 8))
    values += rng.standard_normal((SIMULATED_ROWS, 1, 8))
    return Table(problems.grid(8, 8), values.reshape(-1, 64), cpe.Empirical(), 0.1)


SIMULATED = {
    "maintenance": _maintenance,
    "newsvendor": _newsvendor,
    "top-5-of-60": partial(shared_factor, 60, 5, 0.1),
    "assignment-8": _crews,
}

# The folder, k, the largest value, the tolerance and the goal. With no tolerance, the rows are a pool.
RECORDED = {
    "models": ("model-scores", 1, 1, 0.01, "max"),
    "tasks": ("tasks-resolved", 1, 1, 0.01, "max"),
    "medical": ("medical-answers", 1, 1, 0.01, "max"),
    "translations": ("translations", 1, 1, 0.005, "max"),
    "sat": ("sat-runtimes", 1, 5000, 50, "min"),
    "maxsat": ("maxsat-runtimes", 1, 3600, 36, "min"),
    "classifiers-top-3": ("classifier-errors", 3, 1, 0.03, "min"),
    "models-pool": ("model-scores", 1, 1, 0, "max"),
    "translations-pool": ("translations", 1, 1, 0, "max"),
}


def recorded(data):
    """Builders of the recorded problems whose folders are in `data`."""

    def build(folder, k, high, tolerance, goal):
        values = pd.read_csv(data / folder / "items.csv", index_col="item").to_numpy(float)
        return _top(values, k, cpe.Bounded(0, high), tolerance, goal, not tolerance)

    return {name: partial(build, *row) for name, row in RECORDED.items() if (data / row[0]).is_dir()}


POOL_FAMILIES = {
    "best-of-2": lambda: cpe.TopK(range(2), 1),
    "best-of-10": lambda: cpe.TopK(range(10), 1),
    "best-of-80": lambda: cpe.TopK(range(80), 1),
    "best-of-300": lambda: cpe.TopK(range(300), 1),
    "top-3-of-20": lambda: cpe.TopK(range(20), 3),
    "top-5-of-40": lambda: cpe.TopK(range(40), 5),
    "groups-6x5": lambda: problems.groups([5] * 6),
    "assignment-7": lambda: problems.grid(7, 7),
    "tree-30": lambda: cpe.SpanningTree(problems.random_graph(np.random.default_rng(0), 12, 30)),
    "path-42": lambda: problems.layered_paths(5, 3),
}
# The share of the variance that an item brings to all arms alike.
SHARING = {"much": 0.8, "little": 0.15, "none": 0.0}


def pool(family, sharing, graded):
    """3,000 items, scored right or wrong, or else `graded` from 0 to 1 with a tolerance of 0.01 an arm."""
    sets, rng = POOL_FAMILIES[family](), np.random.default_rng(list(family.encode()))
    arms, share = len(sets.arms), SHARING[sharing]
    skills = rng.permutation(np.linspace(0, 0.2 * np.log2(arms), arms) + rng.normal(0, 0.02, arms))
    noise = share**0.5 * rng.standard_normal((3000, 1)) + (1 - share) ** 0.5 * rng.standard_normal(
        (3000, arms)
    )
    scores = skills - skills.mean() + (noise - noise.mean(axis=0))
    values = np.clip(0.5 + scores / 5, 0, 1) if graded else 1.0 * (scores > 0)
    size = sets.maximize(skills, np.full(arms, -1, np.int8)).sum()
    return Table(sets, values, cpe.Bounded(0, 1), 0.01 * size * graded, pool=True)


def _spikes(height, one_in):
    return lambda rng, shape: rng.uniform(0, 0.4, shape) + height * (rng.random(shape) < 1 / one_in)


TAILS = {
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "log-normal, σ = 1": lambda rng, shape: rng.lognormal(0, 1, shape),
    "log-normal, σ = 1.5": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "0 to 0.4, plus 16 one time in 20": _spikes(16, 20),
    "0 to 0.4, plus 40 one time in 50": _spikes(40, 50),
}
TRAPS = list(product((2, 10), (0.1, 0.4)))


def trap(tail, arms, tolerance):
    """Minimise. A steady arm is just over the tolerance better than skewed ones, which mostly look better."""
    rng = np.random.default_rng(0)
    values = TAILS[tail](rng, (200_000, arms))
    values /= values.mean(axis=0)
    values[:, -1] = 1 - 1.02 * tolerance + np.linspace(-0.05, 0.05, len(values))
    return _top(values, 1, cpe.Empirical(), tolerance, "min")
