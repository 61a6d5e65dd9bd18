"""Runs the race round by round, so that tests can look inside."""

import numpy as np

from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race import Race
from cpe_solvers.registry import resolve_solver


def start(sets, noise, delta=0.05, **settings):
    return Race.for_task(
        Task(sets, noise.for_arms(sets.arms), delta, solver=resolve_solver("auto"), **settings)
    )


def rounds(race, draw, samples):
    """Yields each plan, its values and its finding. `draw(arms, positions)` gives a value for each entry."""
    while race.tally.counts.sum() < samples and (plan := race.plan()):
        before = race.tally.counts[plan.arms] - (plan.counts.cumsum() - plan.counts)
        values = draw(
            plan.arms.repeat(plan.counts), np.arange(plan.counts.sum()) + before.repeat(plan.counts)
        )
        race.absorb(plan, values)
        race.adopt(finding := race.judge())
        yield plan, values, finding
        if finding.halt or finding.max_loss <= race.task.tolerance:
            return
