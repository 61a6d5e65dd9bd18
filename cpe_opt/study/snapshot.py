"""All that results and plans may read of a study."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cpe_opt.algorithms.base import Algorithm
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import Recording
from cpe_opt.study.settings import Settings
from cpe_solvers.arrays import Integers, Mask, Vector


class TracePoint(NamedTuple):
    """Where a study stood after a round."""

    samples: int  # values read by the rounds so far, from history too
    max_loss: float | None
    open_arms: int


class Values(NamedTuple):
    """Values as algorithms see them, in the order of their arms and then of their positions in the stream."""

    arms: Integers
    positions: Integers
    values: Vector  # with the known amount added and the goal's sign applied; NaN for a missing cell

    def where(self, kept: Mask) -> Values:
        return Values(self.arms[kept], self.positions[kept], self.values[kept])


@dataclass(frozen=True, repr=False, kw_only=True)
class Account:
    """What has happened in a study. A `Result` has all these fields."""

    certified: bool
    # None while running, or: certified, budget, max_cost, exhausted, only_set, unproven, failure,
    # halted, timeout, interrupted, callback.
    stop_reason: str | None
    message: str  # which trial failed and why, or why the study halted and how to go on
    samples: int  # values told; history is not counted
    history_size: int
    cost: float  # of the trials that were told or failed, at 1 a sample without `price`
    pending: int
    failures: int
    substituted: int  # failed trials that count with the number of `on_failure`
    abandoned: int = 0  # times that a trial was given up while it ran
    reissued: int = field(default=0, compare=False)  # pending trials that were handed out again
    checks: int = 0  # values that a certificate still waits for, to check its assumptions
    corrected: int = 0  # trials whose values were replaced
    missing: int = 0  # cells missing from a log, which count as the worst case
    skipped: int = 0  # items of a log that are left out, as missing at random
    restated: bool = False  # the noise was stated anew after values were seen
    replayed: bool = False  # the values are drawn from a recording, not measured
    recording: Recording | None = None  # which one
    oracle_calls: int
    solver_calls: int
    cuts: int
    oracle_seconds: float = field(compare=False)
    solver_seconds: float = field(compare=False)
    trace: tuple[TracePoint, ...]
    sets: DecisionSet = field(compare=False)  # as the user gave them
    settings: Settings = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A study at one moment. It is good only while `lock` is held, and its readers change nothing."""

    account: Account
    algorithm: Algorithm
    read: Integers  # how many positions of each arm's stream the algorithm has absorbed
    values_from: Callable[[Integers], Values]  # all from a position of each arm on, past gaps too
    feasible: Mask | None  # the set with which the study began; a file of format 1 has none
    judged: bool  # False between absorbing a round and adopting its finding
    finished: bool  # the algorithm has nothing more to do under the present limits
    halted: bool  # the assumptions are in doubt, and so is every bound
    lock: AbstractContextManager[Any]  # re-entrant; guards the sets, whose oracles keep state
