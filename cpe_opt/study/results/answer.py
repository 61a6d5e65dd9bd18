"""What a study knows at any moment: what has happened, its best set, and how that compares with its rivals.

An arm's *rival* is the best other set that differs from the answer on that arm: the best one with it or, for
a chosen arm, without it. Every other set differs on some arm, so the rivals stand for them all.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from enum import IntEnum
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from cpe_opt.algorithms.base import Algorithm, Finding
from cpe_opt.noise import Range
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import Recording
from cpe_opt.study.results.estimates import Estimates
from cpe_opt.study.rounds import TracePoint
from cpe_opt.study.settings import Settings
from cpe_opt.study.state import State
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector, lead, whole_face
from cpe_solvers.family import Family
from cpe_solvers.oracle import Oracle
from cpe_solvers.rounding import relative_error
from cpe_solvers.stopping import Stopped, watched
from cpe_solvers.version_space import Constraint, best_rival

_CLEARLY = 0.75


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


def account_of(state: State) -> Account:
    problem, ledger, rounds, stop_reason = state.problem, state.ledger, state.rounds, state.stop_reason
    return Account(
        certified=stop_reason == "certified",
        stop_reason=stop_reason,
        message=state.message(),
        samples=ledger.samples,
        history_size=len(problem.history.values) - problem.missing,
        cost=ledger.cost(),
        pending=len(ledger.pending),
        failures=state.failures.count,
        substituted=len(state.failures.substituted),
        abandoned=state.failures.abandonments,
        reissued=len(state.reissued),
        checks=rounds.checks_awaited,
        corrected=len(state.corrected),
        missing=problem.missing,
        skipped=problem.origin.earlier.missing_skipped,
        restated=state.restated,
        replayed=state.recording is not None,
        recording=state.recording,
        trace=tuple(rounds.trace),
        sets=problem.sets,
        settings=state.settings,
        **asdict(state.work),
    )


def as_measured(account: Account, numbers: Vector) -> Vector:
    """A number for each arm, back in the user's units."""
    amounts = account.sets.amounts
    return account.settings.sign * numbers - (0.0 if amounts is None else amounts) + 0.0


def range_as_measured(account: Account, bounds: Range) -> tuple[Vector, Vector]:
    low, high = as_measured(account, bounds.low), as_measured(account, bounds.high)
    return (low, high) if account.settings.sign > 0 else (high, low)


class Status(IntEnum):
    """What is proven about a rival."""

    IN_THE_RUNNING = 0
    WITHIN_TOLERANCE = 1
    RULED_OUT = 2

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class Rivals(NamedTuple):
    """In arm order, but for `closest`."""

    gaps: Vector  # how far the rival seems to be behind; NaN if nothing says, and infinite if there is none
    bounds: Vector  # the most by which it can be ahead, if it is the best set; 0 once it is ruled out
    status: Integers
    tied: Mask
    closest: Integers  # the arms whose rivals are worth listing, those in the running first, by gap


@dataclass(frozen=True)
class Answer:
    """A result's arrays, in the algorithm's units. The study's later rounds leave them alone."""

    chosen: Mask
    max_loss: float | None
    safer: Finding | None  # the last round's answer, if it is another set with a clearly smaller bound
    face: Face
    estimates: Estimates
    rivals: Callable[[], Rivals]  # worked out when first asked for, since that can take a solve per arm
    working_range: Range | None
    working_spread: float | None
    paired: bool
    has_log: bool  # the history is a log, whose items were shuffled
    only_log: bool  # and no trial has been handed out since
    halted: bool  # the assumptions are in doubt, and so is every bound

    @classmethod
    def of(cls, state: State, lock: AbstractContextManager[Any]) -> Answer:
        """`lock` is held, and taken again for later solves, since the sets' oracles keep state."""
        rounds, algorithm, estimates = state.rounds, state.rounds.algorithm, Estimates.of(state.rounds)
        halted = state.in_doubt or estimates.surprised
        # A halt puts the settled arms in doubt too.
        face = whole_face(len(algorithm.fixed)) if halted else algorithm.fixed.copy()
        try:
            chosen, max_loss = _best_set(state, estimates, face, halted)
        except Stopped:
            chosen, max_loss = _last_best_set(state, halted)
        bounded = max_loss is not None and not (rounds.absorbed or halted) and (face == OPEN).any()
        frozen = copy_of(algorithm) if bounded else None
        sets, tolerance = rounds.task.sets, state.settings.tolerance

        @cache
        def rivals() -> Rivals:
            with lock:
                gaps = _gaps(sets, estimates, chosen)
                own_bounds = None if frozen is None else frozen.arm_bounds(chosen)
            is_open, exists = (face == OPEN) | (max_loss is None), gaps != np.inf
            bounds = np.where(is_open & exists, np.inf if max_loss is None else max_loss, -np.inf)
            bounds = bounds if own_bounds is None else np.minimum(bounds, own_bounds)
            status = (bounds <= tolerance).astype(np.int64) + (bounds < 0)
            # Where all sets have one size, a rival that drops an arm also adds one, and is listed there.
            listed = exists & ~(chosen & (sets.common_size() is not None))
            tied = listed & (np.abs(gaps) <= np.where(status == Status.RULED_OUT, 0.0, tolerance))
            order = np.lexsort((gaps, status != Status.IN_THE_RUNNING))
            return Rivals(gaps, bounds.clip(0) + 0.0, status, tied, order[listed[order]])

        return cls(
            chosen,
            max_loss,
            None if halted else _safer(algorithm.finding, max_loss),
            face,
            estimates,
            rivals,
            copy.deepcopy(algorithm.working_range()),
            algorithm.working_spread(),
            algorithm.task.paired,
            algorithm.task.logged is not None,
            algorithm.task.logged is not None and not (state.ledger.samples or state.ledger.pending),
            halted,
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"rivals": partial(Rivals, *self.rivals())}


def copy_of(algorithm: Algorithm) -> Algorithm:
    """One with a state of its own. It shares the sets and the solver, and records no queries."""
    task = algorithm.task
    shared = {id(part): part for part in (task.sets, task.solver, algorithm.oracle.family)}
    return copy.deepcopy(algorithm, shared | {id(task.queries): None})


def _best_set(state: State, estimates: Estimates, face: Face, halted: bool) -> tuple[Mask, float | None]:
    """The answer, and a bound on its loss."""
    rounds, algorithm, finding = state.rounds, state.rounds.algorithm, state.rounds.algorithm.finding
    certifies = algorithm.task.delta is not None
    behind = rounds.read.any() and (estimates.everything.counts > algorithm.tally.counts).any()
    if finding and (state.stop_reason == "certified" or (rounds.finished and not certifies and not behind)):
        return finding.best, finding.max_loss
    chosen = _best_guess(state, estimates.means, face)
    if not certifies or halted:
        return chosen, np.inf if certifies else None
    bounds: list[float | None] = [np.inf]
    if (noise := algorithm.task.noise) and noise.means:  # whatever the means are within their range
        corner = Constraint(np.where(chosen, noise.means.low, noise.means.high))
        bounds.append(best_rival(Oracle(algorithm.task.sets), corner, chosen, face, level=0.0).bound)
    if not rounds.absorbed:  # else a solver was cut short, and the algorithm stands between two findings
        bounds.append(algorithm.loss_bound(chosen))
    if finding is not None and (finding.best == chosen).all():
        bounds.append(finding.max_loss)
    return chosen, max(0.0, min(bound for bound in bounds if bound is not None))


def _best_guess(state: State, means: Vector, face: Face) -> Mask:
    sets, finding = state.rounds.algorithm.task.sets, state.rounds.algorithm.finding
    if (found := sets.search(means, face)) is None:
        raise ValueError("the algorithm settled arms in a way that no set allows")
    chosen = found.chosen
    if finding is not None and _advantage(sets, means, finding.best, chosen) >= 0:
        chosen = finding.best
    # Only a last answer is worth a long solve.
    if found.excess > 0 and state.stop_reason in ("budget", "max_cost", "exhausted"):
        better = sets.refute(means, face, float(means[chosen & (face == OPEN)].sum()) + sets.known(chosen))
        if better is not None and _advantage(sets, means, better.chosen, chosen) > 0:
            chosen = better.chosen
    return chosen


def _safer(finding: Finding | None, max_loss: float | None) -> Finding | None:
    if finding is None or finding.max_loss is None or max_loss is None:
        return None
    return replace(finding, notes={}) if finding.max_loss < _CLEARLY * max_loss else None


def _last_best_set(state: State, halted: bool) -> tuple[Mask, float | None]:
    """For when there is no time to solve: the last finding or, before the first, any set."""
    task, finding = state.rounds.algorithm.task, state.rounds.algorithm.finding
    unbounded = None if task.delta is None else np.inf
    if finding is not None:
        return finding.best, unbounded if halted else finding.max_loss
    if (feasible := state.problem.origin.feasible) is not None:
        return feasible.copy(), unbounded
    with watched(lambda: None):  # the solve with which the study began
        found = task.sets.search(np.zeros(len(task.sets.arms)), state.rounds.algorithm.fixed)
    if found is None:
        raise ValueError("the family has no set")
    return found.chosen, unbounded


def _gaps(sets: Family, estimates: Estimates, chosen: Mask) -> Vector:
    means, known = estimates.means, estimates.everything.counts > 0
    if estimates.noise and (stated := estimates.noise.means):
        known |= stated.low == stated.high
    if (margins := sets.margins(means, whole_face(len(chosen)))) is None:
        raise ValueError("the family has no set")
    agrees, ahead = margins.chosen == chosen, _advantage(sets, means, chosen, margins.chosen)
    gaps = ahead + np.where(agrees, margins.loss if margins.found_loss is None else margins.found_loss, 0.0)
    gaps[np.abs(gaps) <= relative_error(0) * (np.abs(means) + np.abs(means[chosen]).sum())] = 0.0
    has_no_rival = agrees & np.isinf(margins.loss)
    gaps[~(known & (known | has_no_rival)[chosen].all() & np.isfinite(gaps))] = np.nan
    return np.where(has_no_rival, np.inf, gaps)


def _advantage(sets: Family, means: Vector, chosen: Mask, rival: Mask) -> float:
    """How far `chosen` is ahead of `rival`, known terms included."""
    return lead(means, chosen, rival) + sets.known(chosen) - sets.known(rival)
