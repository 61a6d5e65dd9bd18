"""What the bandit loop needs from an algorithm.

A round is `plan`, the measurements, `absorb`, `judge`, `adopt`. `plan` and `judge` make every choice and
change nothing; `absorb` and `adopt` change the state and choose nothing. So a study stores plans and
findings as facts, and any process rebuilds the same state from them without running a solver.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import ArmNoise, Range
from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import Face, Integers, Mask, Vector, whole_face
from cpe_solvers.oracle import Oracle
from cpe_solvers.solver import Decision, Query, Solver
from cpe_solvers.version_space import VersionSpace

# An algorithm's own record of a choice: named arrays of floats, integers or booleans, of any shape.
Notes: TypeAlias = Mapping[str, NDArray[Any]]


@dataclass
class Task:
    """A problem as algorithms see it: arms are indices, and the goal is to maximise.

    `tolerance`, `budget` and `max_cost` may change between rounds.
    """

    sets: DecisionSet
    noise: ArmNoise | None = None
    delta: float | None = None
    tolerance: float = 0.0
    budget: int | None = None
    max_cost: float | None = None
    price: Vector | None = None
    pool_sizes: Integers | None = None  # each arm's number of items, for means over finite pools
    supply: Integers | None = None  # the most values that each arm can give: its items, pool or not
    logged: Integers | None = None  # the length of each arm's log, where rounds should end with it
    # The i-th values of all arms share a replicate. Only then may a value be NaN: a cell missing from a log.
    paired: bool = False
    min_round: int = 1
    rounds: int | None = None
    solver: Solver | None = None  # set exactly if the algorithm tests disagreement
    seed: int = 0
    queries: list[Query | VersionSpace] | None = None  # if a list, each disagreement query is added to it

    def __post_init__(self) -> None:
        if self.supply is None:
            self.supply = self.pool_sizes


@dataclass(frozen=True, slots=True)
class Plan:
    """One round: read the next `counts[i] >= 1` values of arm `arms[i]`. The arms ascend.

    A round with no arms only goes over earlier values again, and users do not count it as a round.
    """

    arms: Integers
    counts: Integers
    notes: Notes = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Finding:
    """What is known after a round. A study is certified once `max_loss` is within its tolerance."""

    best: Mask
    fixed: Face  # the arms that are settled; `best` lies on this face
    max_loss: float | None = None  # of `best`; None without delta, and infinite while nothing is known
    halt: str | None = None  # advice to the user, if the run must not go on
    notes: Notes = field(default_factory=dict)


class Algorithm(ABC):
    """Plans rounds and draws conclusions; does no I/O and no sampling.

    The constructor raises an `Error` for a task that it cannot serve.
    """

    tests_disagreement: ClassVar[bool] = False

    def __init__(self, task: Task) -> None:
        self.task = task
        self.oracle = Oracle(task.sets)
        self.tally = Tally(len(task.sets.arms))
        self.fixed = whole_face(len(task.sets.arms))
        self.finding: Finding | None = None
        self.round = 0  # rounds absorbed

    @classmethod
    def for_task(cls, task: Task) -> Algorithm:
        """How callers build an algorithm, since one may have a form for each kind of task."""
        return cls(task)

    @classmethod
    def pairs_by_default(cls, sets: DecisionSet) -> bool:
        """Whether to score all arms on the same items of a shared pool, if the user has not said."""
        return False

    @abstractmethod
    def plan(self) -> Plan | None:
        """The next round, or None if there is nothing more to do under the present limits."""

    def absorb(self, plan: Plan, values: Vector) -> None:
        """Take in a whole round: each planned arm's values in the order of their draws, arm after arm."""
        self.tally.add(plan.arms, plan.counts, values)
        self.round += 1

    @abstractmethod
    def judge(self) -> Finding:
        """Draw conclusions from the rounds absorbed so far; there is at least one."""

    def adopt(self, finding: Finding) -> None:
        self.finding, self.fixed = finding, finding.fixed

    def estimates(self) -> Vector:
        """The arms' means, in a form whose differences are fair even if arms saw different replicates."""
        return self.tally.estimates()

    def loss_bound(self, chosen: Mask) -> float | None:
        """`max_loss` for any set of the present face, at any time after `adopt` or before the first round."""
        return None if self.task.delta is None else np.inf

    def arm_bounds(self, chosen: Mask) -> Vector | None:
        """For each arm, the most by which the best set can beat `chosen` if the two differ on that arm.

        They hold together with `loss_bound`, and are −inf for settled arms. None if nothing bounds them.
        """
        return None

    def working_range(self) -> Range | None:
        """With `Empirical()` noise, the range of each arm's values that the present finding rests on."""
        return None

    def working_spread(self) -> float | None:
        """With `Empirical()` noise and pairing, how far the last rivals may differ on a replicate."""
        return None

    def _decide(self, query: Query) -> Decision:
        if self.task.solver is None:
            raise TypeError("an algorithm that tests disagreement needs a solver")
        if self.task.queries is not None:
            self.task.queries.append(query)
        return self.task.solver.decide(self.oracle, query)
