"""Shares each round so that the chance of a wrong answer falls fastest."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.algorithms.challenger.risk import Risk
from cpe_opt.theory.optima import best_set, challengers
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error

# A step adds a share to the spending, which falls from the first figure to the second: about 50 steps in all.
FIRST_GROWTH, LAST_GROWTH = 0.3, 0.04
# No arm falls below this share of an even split, so a misjudged mean or spread is put right in the end.
LEAST_SHARE = 0.1
# The worth of one more draw falls about as this power of the count: 2 from the variance, and 1 from the tail.
STIFFNESS = 3


class Challenger(Algorithm):
    """A heuristic, so it certifies nothing. It learns the spreads from the values alone."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        needs.no_delta(task, "challenger")
        if task.budget is None and task.max_cost is None and task.pool_sizes is None:
            raise Error("algorithm 'challenger' needs an end: a budget, a max_cost or items")
        self._surprise = 0.0  # the farthest that any value has been from its arm's mean

    def plan(self) -> Plan | None:
        counts = self.tally.counts
        allowance = Allowance.left_by(self.task, counts)
        if not allowance.room.any():
            return None
        margins = challengers(self.oracle, self.tally.estimates(), self.fixed)
        # An arm that is in every set, or in none, cannot change the answer.
        ceiling = np.where(np.isfinite(margins.loss), counts + allowance.room, counts)
        if (ceiling == counts).all():
            return None
        log_worth = _evenly
        if counts[ceiling > 0].all():
            log_worth = Risk(self.tally, self._surprise, margins, self.task.pool_sizes).log_worth
        return allowance.round_off(self._share(log_worth, allowance, ceiling) - counts, self._rng())

    def absorb(self, plan: Plan, values: Vector) -> None:
        super().absorb(plan, values)
        deviations = values - self.tally.means[plan.arms].repeat(plan.counts)
        self._surprise = max(self._surprise, float(np.abs(deviations).max()))

    def judge(self) -> Finding:
        return Finding(best_set(self.oracle, self.tally.estimates(), self.fixed).chosen, self.fixed)

    def _share(self, log_worth: Callable[[Vector], Vector], allowance: Allowance, ceiling: Vector) -> Vector:
        """Each arm's count after the round. A long round is shared in steps, as if the means stayed put."""
        task, counts, price = self.task, self.tally.counts, allowance.price
        before = float(price @ counts)
        total = before + allowance.left
        size = _step(before, total)
        if task.rounds is not None:
            size = allowance.left / max(task.rounds - self.round, 1)
        planned: Vector = np.clip(1.0, counts, ceiling)
        spent = 0.0
        while price @ planned > (1 + 1e-9) * spent:  # until all arms are at their ceilings
            spent, added = float(price @ planned), planned - counts
            missing = max(np.ceil(task.min_round - added.sum() - 1e-6), 0)
            wanted = (
                min(max(size, float(price @ added + missing * price.mean())), allowance.left) - price @ added
            )
            if added.any() and wanted <= 1e-9 * spent:
                break
            step = min(float(wanted), _step(spent, total) + price.min())
            planned = np.clip(LEAST_SHARE * spent / price.sum(), planned, ceiling)
            step -= float(price @ planned) - spent
            urgency = (log_worth(np.maximum(planned, 1)) - np.log(price)) / STIFFNESS
            planned = _raise_most_urgent(planned, urgency, ceiling, price, step)
        return planned


def _step(spent: float, total: float) -> float:
    """Early steps can be coarse, since what they misplace is small beside the total."""
    return min(FIRST_GROWTH * spent, LAST_GROWTH * math.sqrt(spent * total))


def _evenly(counts: Vector) -> Vector:
    """The log worth of a draw while all arms look alike: the fall in 1/n."""
    return -2 * np.log(counts)


def _raise_most_urgent(
    counts: Vector, urgency: Vector, ceiling: Vector, price: Vector, step: float
) -> Vector:
    """Spend `step`: each count grows by the share (urgency − level), at most to double or to its ceiling."""
    most = np.minimum(ceiling / np.maximum(counts, 1) - 1, 1).clip(0)
    # The cost is piecewise linear in the level, and bends where an arm starts or stops growing.
    bends = np.concatenate([-urgency, most - urgency])
    order = bends.argsort()
    slopes = np.concatenate([price * counts, -price * counts])[order].cumsum().clip(0)
    costs = np.concatenate([[0], (slopes[:-1] * np.diff(bends[order])).cumsum()])
    growth: Vector = np.clip(urgency + np.interp(step, costs, bends[order]), 0, 1)
    return np.minimum(counts * (1 + growth), ceiling)
