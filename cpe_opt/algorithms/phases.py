"""The fixed-budget schedule of successive accepts and rejects: K phases, each deciding one arm."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.algorithms.steps import equal_draws
from cpe_opt.theory.bounds import harmonic
from cpe_solvers.arrays import OPEN, Face, Mask
from cpe_solvers.errors import Error

# Each phase looks at all arms, so time grows with the square of their number.
MOST_ARMS = 20_000


class Phased(Algorithm):
    """A round is one phase's draws. Its finding also covers the following phases that need no more."""

    name: ClassVar[str]

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        arm_count = len(self.fixed)
        needs.own_schedule(task, self.name)
        needs.no_delta(task, self.name)
        needs.budget(task, self.name, least=arm_count + 1)
        if arm_count > MOST_ARMS:
            raise Error(f"algorithm {self.name!r} takes at most {MOST_ARMS:,} arms; use 'challenger'")
        self.decided = self.fixed
        self._harmonic = harmonic(arm_count)

    def plan(self) -> Plan | None:
        arms = np.flatnonzero(self.decided == OPEN)
        draws = self._draws_due(self.decided)
        return equal_draws(arms, draws) if draws > 0 else None

    def judge(self) -> Finding:
        decided = self.decided.copy()
        while True:
            arm, leader = self._clearest(decided)
            decided[arm] = leader[arm]
            if OPEN not in decided or self._draws_due(decided) > 0:
                break
        best = self._answer(decided, leader)
        fixed = np.where(decided == best, decided, OPEN).astype(np.int8)
        return Finding(best, fixed, notes={"decided": decided})

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        self.decided = finding.notes["decided"]

    @abstractmethod
    def _clearest(self, decided: Face) -> tuple[int, Mask]:
        """The undecided arm with the largest empirical gap, and the leader."""

    def _answer(self, decided: Face, leader: Mask) -> Mask:
        return leader

    def _draws_due(self, decided: Face) -> int:
        """What each undecided arm lacks of n_t = ⌈(T − K) / (H_K (K + 1 − t))⌉."""
        if not (undecided := np.count_nonzero(decided == OPEN)):
            return 0
        spare = (self.task.budget or 0) - len(decided)
        return int(np.ceil(spare / (self._harmonic * undecided)) - self.tally.counts.max())
