"""Drives the algorithm: plans in, values in, findings out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.study.facts import Judged, Planned
from cpe_opt.study.interrupts import uninterrupted
from cpe_opt.study.ledger import Ledger
from cpe_opt.study.problem import Problem
from cpe_opt.study.settings import Settings
from cpe_solvers.arrays import OPEN, Integers, Mask
from cpe_solvers.errors import Error
from cpe_solvers.oracle import Stats
from cpe_solvers.registry import resolve_solver

_Choice = TypeVar("_Choice")


class TracePoint(NamedTuple):
    """Where a study stood after a round."""

    samples: int  # values read by the rounds so far, from history too
    max_loss: float | None
    open_arms: int


@dataclass(frozen=True, slots=True)
class Round:
    """A plan, and the fresh positions that it reads: from `starts` up to `ends`."""

    plan: Plan
    starts: Integers
    ends: Integers


class OnlyChoice(Algorithm):
    """Stands in for any algorithm when just one set is feasible."""

    def __init__(self, task: Task, only: Mask) -> None:
        super().__init__(task)
        self._only = only
        self.adopt(self.judge())

    def plan(self) -> None:
        return None

    def judge(self) -> Finding:
        return Finding(self._only, self._only.astype(np.int8), None if self.task.delta is None else 0.0)


class Rounds:
    """The algorithm's side of a study."""

    def __init__(self, problem: Problem, ledger: Ledger, only: Mask | None, record: bool) -> None:
        self._problem, self._ledger = problem, ledger
        settings, noise = problem.first_settings, problem.noise
        kind = ALGORITHMS[settings.algorithm]
        if noise is not None and problem.sets.amounts is not None:
            noise = noise.plus(problem.sets.amounts)
        supply = None if problem.pools is None else problem.pools.sizes
        self.task = Task(
            problem.sets.for_goal(settings.sign),
            noise.negated() if noise and settings.sign < 0 else noise,
            settings.delta,
            price=problem.price,
            pool_sizes=None if settings.population else supply,
            supply=supply,
            paired=problem.paired,
            min_round=settings.min_round,
            rounds=settings.rounds,
            solver=resolve_solver(settings.solver or "auto") if kind.tests_disagreement else None,
            seed=settings.seed,
            queries=[] if record else None,
        )
        self.set_limits(settings)
        self.algorithm = kind.for_task(self.task) if only is None else OnlyChoice(self.task, only)
        self.current: Round | None = None
        self.finished = False  # the algorithm has nothing more to do under the present limits
        self.absorbed = False  # the current round is absorbed, but its finding is not adopted yet
        self.read: Integers = np.zeros(len(problem.arms), np.int64)  # values of each stream absorbed
        self.trace: list[TracePoint] = []
        self.work = Stats()
        self._changing = False

    def set_limits(self, settings: Settings) -> None:
        task, free = self.task, self._problem.history.sizes
        task.tolerance, task.budget, task.max_cost = settings.tolerance, settings.budget, settings.max_cost
        if settings.delta is None:  # history lengthens a schedule, but must not steer a certificate
            if task.budget is not None:
                task.budget += int(free.sum())
            if task.max_cost is not None and task.price is not None:
                task.max_cost += float(task.price @ free)
        self.finished = False

    @property
    def certified(self) -> bool:
        finding = self.algorithm.finding
        if finding is None or finding.max_loss is None or finding.halt or self.task.delta is None:
            return False
        return bool(finding.max_loss <= self.task.tolerance)

    @property
    def halt(self) -> str | None:
        return None if self.algorithm.finding is None else self.algorithm.finding.halt

    @property
    def due(self) -> bool:
        """Whether the algorithm has a choice to make."""
        if self.current is not None:
            return not self._ledger.awaited and (self.absorbed or not self.certified)
        return not (self.finished or self.certified or self.halt)

    def choose(self) -> Planned | Judged:
        """Make the choice that is due. This is where solvers run."""
        if self.current is None:
            return Planned(*self._counting_work(self.algorithm.plan))
        with uninterrupted():
            self._absorb()
        return Judged(*self._counting_work(self.algorithm.judge))

    def begin(self, fact: Planned) -> None:
        self._add_work(fact.work)
        if (plan := fact.plan) is None:
            self.finished = True
            return
        history, starts = self._problem.history, self.read[plan.arms]
        ends = history.fresh_before(plan.arms, starts + plan.counts)
        self._ledger.expect(plan.arms.tolist(), ends.tolist())
        self.current = Round(plan, history.fresh_before(plan.arms, starts), ends)

    def conclude(self, fact: Judged) -> None:
        self._absorb()
        self._changing = True
        self.algorithm.adopt(fact.finding)
        self._add_work(fact.work)
        open_arms = int(np.count_nonzero(fact.finding.fixed == OPEN))
        if self.current is not None and len(self.current.plan.arms):
            self.trace.append(TracePoint(int(self.read.sum()), fact.finding.max_loss, open_arms))
        self.current, self.absorbed, self._changing = None, False, False

    def check_intact(self) -> None:
        """A fault half-way through a change, as when memory runs out, must not count a round twice."""
        if self._changing:
            raise Error(
                "the study broke down inside a round; give its observations() to a new one as history"
            )

    def _absorb(self) -> None:
        self.check_intact()
        if self.absorbed:
            return
        if self.current is None or self._ledger.awaited:
            raise ValueError("a finding needs a complete round")
        self._changing = True
        plan = self.current.plan
        fresh = self._ledger.read(plan.arms.tolist(), (self.current.ends - self.current.starts).tolist())
        values = self._problem.history.merge(plan.arms, self.read[plan.arms], plan.counts, fresh)
        if (amounts := self._problem.sets.amounts) is not None:
            values += amounts[plan.arms].repeat(plan.counts)
        values *= self._problem.first_settings.sign
        self.algorithm.absorb(plan, values)
        self.read[plan.arms] += plan.counts
        self.absorbed, self._changing = True, False

    def _counting_work(self, choose: Callable[[], _Choice]) -> tuple[_Choice, Stats]:
        work = self.algorithm.oracle.stats = Stats()
        return choose(), work

    def _add_work(self, work: Stats) -> None:
        for name in Stats.__slots__:
            setattr(self.work, name, getattr(self.work, name) + getattr(work, name))
