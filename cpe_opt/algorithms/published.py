"""What the paper's algorithms and the baselines share: a region to certify with, or phases on a budget."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Algorithm, Finding, Notes, Plan, Task
from cpe_opt.noise import Range
from cpe_opt.theory.bounds import harmonic
from cpe_opt.theory.spheres import Geometry, geometry
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector, lead
from cpe_solvers.errors import Error
from cpe_solvers.oracle import Oracle, best_set
from cpe_solvers.version_space import Region

# Testing only after the draws have grown by this share wastes half of it on average, and saves most tests.
GROWTH = 0.04
# Each phase looks at all arms, so time grows with the square of their number.
MOST_PHASED_ARMS = 20_000


class Published(Algorithm):
    """An algorithm with a published schedule, for independent values and an exact oracle."""

    name: ClassVar[str]

    def __init__(self, task: Task, *, may_pair: bool = False) -> None:
        super().__init__(task)
        default = "challenger" if task.delta is None else "race"
        unsupported = {
            "items": task.supply is not None,
            "rounds": task.rounds is not None,
            "paired values": task.paired and not may_pair,
            "known terms in the objective": task.sets.has_known,
        }
        for what, given in unsupported.items():
            if given:
                raise Error(f"algorithm {self.name!r} cannot work with {what}; use {default!r}")
        # A quick view only steers. Other families keep their usual search: on a graph with cycles, the
        # thorough one would solve a MIP for each wide region, where any proven bound serves.
        if task.sets.quick() is not task.sets:
            self.oracle = Oracle(task.sets.thorough())

    def _until_next_test(self, arms: Integers, drawn: int, notes: Notes | None = None) -> Plan | None:
        """More values of these arms, which have `drawn` each."""
        if not len(arms):
            return None
        return equal_draws(arms, max(int(GROWTH * drawn), -(-self.task.min_round // len(arms)), 1), notes)


class WithRegion(Published):
    """Certifies by a region around the means, whose worst corner bounds the loss of any set."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._delta, self._sigma = needs.delta(task, self.name), needs.sigma(task, self.name)

    def loss_bound(self, chosen: Mask) -> float:
        return self._best_rival(self._region(), chosen, self.fixed)[1] if self.round else np.inf

    @abstractmethod
    def _region(self) -> Region:
        """After at least one round."""

    def _best_rival(self, region: Region, chosen: Mask, fixed: Face) -> tuple[Mask, float]:
        """The set that gains most on `chosen` in the worst corner, and a proven bound on that gain."""
        corner = np.where(fixed == OPEN, region.against(chosen), 0)
        rival = best_set(self.oracle, corner, fixed)
        return rival.chosen, max(lead(corner, rival.chosen, chosen) + rival.excess, 0.0)

    @cached_property
    def _geometry(self) -> Geometry:
        return geometry(self.task.sets)


class Phased(Published):
    """Successive accepts and rejects on a budget: K phases, each deciding one arm.

    A round is one phase's draws. Its finding also covers the following phases that need no more.
    """

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        arm_count = len(self.fixed)
        needs.no_delta(task, self.name)
        needs.budget(task, self.name, least=arm_count + 1)
        if arm_count > MOST_PHASED_ARMS:
            raise Error(f"algorithm {self.name!r} takes at most {MOST_PHASED_ARMS:,} arms; use 'challenger'")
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


class Blend:
    """Averages over real and made-up values, as in the paper's Algorithms 1 and 3.

    Every arm has `length` values. An arm that is not drawn gets an end of the means' range instead.
    """

    def __init__(self, ends: Range) -> None:
        self._ends = ends
        self.length = 0
        self.means: Vector = np.zeros(len(ends.low))

    def add(self, plan: Plan, values: Vector, decided: Face) -> None:
        """Add a round of equal draws. Other arms get the top if decided in, and else the bottom."""
        draws = int(plan.counts[0])
        latest = np.where(decided == IN, self._ends.high, self._ends.low)
        latest[plan.arms] = values.reshape(-1, draws).mean(axis=1)
        self.length += draws
        self.means = self.means + (latest - self.means) * (draws / self.length)


def equal_draws(arms: Integers, draws: int, notes: Notes | None = None) -> Plan:
    return Plan(arms, np.full(len(arms), draws), notes or {})
