"""The default for a budget alone: spend it where the leader is most likely to be beaten."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.theory.optima import best_set


class Challenger(Algorithm):
    """A heuristic, so it certifies nothing."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        needs.no_delta(task, "challenger")

    def plan(self) -> Plan | None:
        task, tally, rng = self.task, self.tally, self._rng()
        drawn = int(tally.counts.sum())
        size = max(drawn // 10, task.min_round, len(self.fixed))
        if task.budget is not None:
            size = min(size, task.budget - drawn)
        weights = np.ones(len(self.fixed))
        if self.finding is not None and self.round > 2:
            errors = np.sqrt(tally.squares + tally.squares.mean()) / np.maximum(tally.counts, 1)
            for width in (1, 1, 2, 2, 4):
                shaken = tally.means + width * errors * rng.standard_normal(len(errors))
                weights += 100 * (best_set(self.oracle, shaken, self.fixed).chosen != self.finding.best)
        counts = np.diff(np.round(weights.cumsum() / weights.sum() * max(size, 0)), prepend=0).astype(
            np.int64
        )
        if task.pool_sizes is not None:
            counts = np.minimum(counts, task.pool_sizes - tally.counts)
        arms = np.flatnonzero(counts)
        return Plan(arms, counts[arms]) if arms.size else None

    def judge(self) -> Finding:
        return Finding(best_set(self.oracle, self.tally.means, self.fixed).chosen, self.fixed)
