"""Small simulated runs to draw."""

from itertools import product

import numpy as np

import cpe_opt as cpe

AWKWARD = [
    "$5 \\or $6",
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "東京タワー",
    "&amp; Zoë",
    "bell\x07\nsurrogate\ud800",
    "long " * 200 + "end",
]
# Parallel and opposite edges, a loop, and a part that no path reaches. The route is listed out of order.
ROADS = {
    "last": ("b", "t"),
    "first": ("s", "a"),
    "middle": ("a", "b"),
    "toll": ("a", "b"),
    "back": ("b", "a"),
    "direct": ("s", "t"),
    "loop": ("a", "a"),
    "island": ("x", "y"),
}
MINUTES = [1, 1, 1, 4, 2, 9, 1, 1]


def assignment(left="ab", right="xyz"):
    return cpe.Assignment(list(product(left, right)))


def run(sets, means=None, sigma=0.05, goal="max", **settings):
    """By default each arm's mean is its index, and the run is certified."""
    mean = dict(zip(sets.arms, range(len(sets.arms)) if means is None else means, strict=True))
    settings = {"noise": cpe.SubGaussian(sigma), "delta": 0.05, "budget": 10_000} | settings

    def measure(trial):
        return mean[trial.arm] + sigma * trial.rng.standard_normal(trial.n)

    return cpe.explore(sets, measure, goal=goal, batched=True, seed=0, progress=False, **settings)


def unstarted(sets):
    return cpe.Study(sets, goal="min", noise=cpe.Normal(), delta=0.05, tolerance=1)


def after_one_value_each(sets):
    """For sets too large to run to the end in a test."""
    study = cpe.Study(sets, goal="max", noise=cpe.Bounded(0, 1), delta=0.05, budget=len(sets.arms))
    rng = np.random.default_rng(0)
    for trial in study.ask(len(sets.arms)):
        study.tell(trial.id, rng.random())
    return study
