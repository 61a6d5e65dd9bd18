"""A bare loop around an algorithm, which cuts nothing short and so hides no overspending."""

import numpy as np

import cpe_opt as cpe
from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.algorithms.base import Task
from cpe_solvers.registry import resolve_solver

WITH_DELTA = ["uniform", "disagreement", "refined", "clucb"]
WITH_BUDGET = ["uniform", "accept-reject", "csar", "challenger"]


def start(name, sets, noise=None, solver="screen", **settings):
    noise = noise or cpe.SubGaussian(1, means_within=(-1, 1))
    return ALGORITHMS[name].for_task(
        Task(sets, noise.for_arms(sets.arms), solver=resolve_solver(solver), **settings)
    )


def gaussian(means, sigma, seed):
    rng, means = np.random.default_rng(seed), np.asarray(means, dtype=float)
    spreads = np.broadcast_to(sigma, len(means))
    return lambda arms: rng.normal(means[arms], spreads[arms])


def rounds(algorithm, draw):
    """Yields each round's plan, values and finding. `draw` maps an array of arms to their values."""
    while (plan := algorithm.plan()) is not None:
        assert (np.diff(plan.arms) > 0).all()
        assert plan.counts.min() >= 1
        values = draw(plan.arms.repeat(plan.counts))
        algorithm.absorb(plan, values)
        algorithm.adopt(finding := algorithm.judge())
        yield plan, values, finding
        if finding.max_loss is not None and finding.max_loss <= algorithm.task.tolerance:
            return


def finish(algorithm, draw):
    for _ in rounds(algorithm, draw):
        pass
    return algorithm.finding
