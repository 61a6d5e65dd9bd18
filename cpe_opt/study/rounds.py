"""One run of the algorithm over the arms' streams: plans in, values in, findings out, and their checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np

from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.noise import Range
from cpe_opt.study import guards
from cpe_opt.study.facts import Checked, Judged, Planned, Restarted
from cpe_opt.study.interrupts import uninterrupted
from cpe_opt.study.ledger import VALUE, Ledger
from cpe_opt.study.problem import STRIDE, Problem, keyed
from cpe_opt.study.settings import Settings
from cpe_solvers.arrays import OPEN, Integers, Mask, Vector, joined_ranges
from cpe_solvers.errors import Error
from cpe_solvers.oracle import Stats
from cpe_solvers.registry import resolve_solver
from cpe_solvers.solver import Query
from cpe_solvers.stopping import watched
from cpe_solvers.version_space import VersionSpace

LARGEST_ROUND = 100_000_000  # fresh values
# The guards look whenever the number of values has doubled or, in a long run, grown eightfold.
_FIRST_CHECK, _LONG_RUN = 32, 2**16
_Choice = TypeVar("_Choice")
Queries: TypeAlias = list[Query | VersionSpace] | None  # those asked so far, with `record=True`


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

    def beyond(self, bounds: Range) -> Values:
        return self.where((self.values < bounds.low[self.arms]) | (self.values > bounds.high[self.arms]))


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


class Retired(Algorithm):
    """Stands in for the algorithm of a format-1 file. It keeps that one's findings, but cannot go on."""

    def plan(self) -> NoReturn:
        raise TypeError("a retired algorithm must be restarted")

    judge = plan


class Rounds:
    """The algorithm's side of a study."""

    def __init__(
        self, problem: Problem, ledger: Ledger, settings: Settings, queries: Queries, retired: bool = False
    ) -> None:
        self._problem, self._ledger = problem, ledger
        self.task = task = _task(problem, settings, queries)
        self.read: Integers = np.zeros(len(problem.arms), np.int64)  # values of each stream absorbed
        self._tolerance = settings.tolerance
        self.earlier_tolerances: list[tuple[int, float]] = []  # each until that many values are read
        self._set_budget(settings)
        self.algorithm: Algorithm
        if problem.origin.only is not None:
            self.algorithm = OnlyChoice(task, problem.origin.only)
        else:
            self.algorithm = Retired(task) if retired else ALGORITHMS[settings.algorithm].for_task(task)
        self.retired = isinstance(self.algorithm, Retired)
        self._guarded = task.delta is not None and not isinstance(self.algorithm, OnlyChoice | Retired)
        self.current: Plan | None = None  # the round that is under way
        self.finished = False  # the algorithm has nothing more to do under the present limits
        self.absorbed = False  # the current round is absorbed, but its finding is not adopted yet
        self.checked: Checked | None = None  # since the last finding
        self.suspended = False  # a proof waits until the current round has read values that it left out
        self._learnt: Range | None = None  # the working range at the last check of a proof
        self._noticed = 0  # the told trials that have been held against it
        self.trace: list[TracePoint] = []
        self._next_check = _FIRST_CHECK
        self._changing = False

    def set_limits(self, settings: Settings) -> None:
        if settings.tolerance != self._tolerance:
            read = int(self.read.sum())
            earlier = [*self.earlier_tolerances, (read, self._tolerance)]
            self._tolerance = settings.tolerance
            self.follow([(min(until, read), tolerance) for until, tolerance in earlier])
            self.checked = self.checked if self.halt else None
        self._set_budget(settings)
        self.finished = False

    def follow(self, earlier_tolerances: Sequence[tuple[int, float]]) -> None:
        """Aim for each tolerance where an earlier run did, since another run is another chance of error."""
        self.earlier_tolerances, read, loss = list(earlier_tolerances), self.read.sum(), self.max_loss
        ahead = (tolerance for until, tolerance in earlier_tolerances if read < until and tolerance < loss)
        self.task.tolerance = next(ahead, self._tolerance)

    @property
    def max_loss(self) -> float:
        return max_loss_of(self.algorithm)

    @property
    def proven(self) -> bool:
        """Whether the algorithm's bound is within the tolerance. A certificate needs the guards too."""
        return self.max_loss <= self._tolerance and self.task.delta is not None and not self.suspended

    @property
    def certified(self) -> bool:
        checked = self.checked
        passed = not self._guarded or (checked is not None and checked.final and not checked.wanted)
        return passed and self.proven and not self.halt

    @property
    def halt(self) -> str | None:
        finding = self.algorithm.finding
        return (self.checked and self.checked.doubt) or (finding and finding.halt) or None

    @property
    def checks(self) -> Sequence[tuple[int, int]]:
        """The fresh values that a certificate waits for: arms, and how many each must have."""
        return self.checked.wanted if self.checked is not None and self.proven else ()

    @property
    def checks_awaited(self) -> int:
        return sum(max(end - self._ledger.filled[arm], 0) for arm, end in self.checks)

    @property
    def due(self) -> bool:
        """Whether there is a choice to make, once the values that are needed are in."""
        if self.halt:
            return False
        if self.proven and not self.absorbed:
            return not self.certified
        return self.current is not None or not self.finished or self._check_due()

    def choose(self, replayed: bool) -> Planned | Judged | Checked | Restarted:
        """Make the choice that is due. This is where solvers run."""
        if self.retired:
            return Restarted([])
        if not self.absorbed and (self.proven or (self.current is None and self._check_due())):
            unread = self._left_unread() if self.proven else None
            return self._check(replayed) if unread is None else Planned(unread, Stats())
        if self.current is None:
            plan, work = self._counting_work(self.algorithm.plan)
            return Planned(plan and self._within_reach(plan), work)
        with uninterrupted(), watched(lambda: None):
            self._absorb()
        return Judged(*self._counting_work(self.algorithm.judge))

    def begin(self, plan: Plan | None) -> None:
        if plan is None:
            self.finished, self._next_check = True, 0  # the last word is checked too
            return
        self.suspended = self._guarded and self.proven
        self.current = plan

    def conclude(self, finding: Finding) -> None:
        self._absorb()
        self._changing, self.suspended = True, False
        self.algorithm.adopt(finding)
        if self.current is not None and len(self.current.arms):
            open_arms = int(np.count_nonzero(finding.fixed == OPEN))
            self.trace.append(TracePoint(int(self.read.sum()), finding.max_loss, open_arms))
        if self.earlier_tolerances:
            self.follow(self.earlier_tolerances)
        self.current, self.checked, self.absorbed, self._changing = None, None, False, False

    def note(self, checked: Checked) -> None:
        known = self._values_known()
        self.checked, self._next_check = checked, max(known * (2 if known < _LONG_RUN else 8), _FIRST_CHECK)
        self._learnt = self.algorithm.working_range() if checked.final else None
        self._noticed = len(self._ledger.told)
        # Another process may have told a value while the guards looked.
        if self._learnt is not None and len(self.values_from(self.read).beyond(self._learnt).arms):
            self.checked = None

    def notice(self) -> None:
        """Have a proof checked again if values that came after it leave the range that it learnt."""
        ledger, learnt = self._ledger, self._learnt
        if learnt is None or self.checked is None:
            return
        for trial in ledger.told[self._noticed :]:
            arm, values = ledger.arm(trial), np.frombuffer(ledger.values(trial), VALUE)
            rewards = self._problem.as_rewards(np.array([arm]), 1, values)
            if rewards.min() < learnt.low[arm] or rewards.max() > learnt.high[arm]:
                self.checked = None
        self._noticed = len(ledger.told)

    def fresh(self, arms: Integers, starts: Integers, counts: Integers) -> tuple[Integers, Integers]:
        """Where the fresh values begin and end that lie in these stretches of the arms' streams."""
        history = self._problem.history
        return history.fresh_before(arms, starts), history.fresh_before(arms, starts + counts)

    def values_from(self, starts: Integers) -> Values:
        """All values from a position of each arm's stream on, past gaps too."""
        ledger, history, arms = self._ledger, self._problem.history, np.arange(len(starts))
        first = history.fresh_before(arms, starts)
        counts = np.maximum(np.array(ledger.filled, np.int64) - first, 0)
        arms, first, counts = arms[counts > 0], first[counts > 0], counts[counts > 0]
        values = ledger.read(arms, first, first + counts)
        if ledger.early:
            early_arms, early_first = np.array(list(ledger.early), np.int64).T
            arms, first = np.append(arms, early_arms), np.append(first, early_first)
            counts = np.append(counts, [len(batch) // VALUE.itemsize for batch in ledger.early.values()])
            values = np.append(values, np.frombuffer(b"".join(ledger.early.values()), VALUE))
        owners = arms.repeat(counts)
        positions = history.position_of(owners, joined_ranges(first, counts))
        if ledger.early or len(history.values):
            owners, positions = np.append(owners, history.arms), np.append(positions, history.positions)
            kept = np.flatnonzero(positions >= starts[owners])
            kept = kept[np.argsort(owners[kept] * STRIDE + positions[kept], kind="stable")]
            owners, positions, values = owners[kept], positions[kept], np.append(values, history.values)[kept]
        return Values(owners, positions, self._problem.as_rewards(owners, 1, values))

    def check_intact(self) -> None:
        """A fault half-way through a change, as when memory runs out, must not count a round twice."""
        if self._changing:
            raise Error("the study broke down inside a round; open its file again, or save it to one")

    def _set_budget(self, settings: Settings) -> None:
        task, free = self.task, self._problem.history.sizes
        task.budget, task.max_cost = settings.budget, settings.max_cost
        if settings.delta is None:  # history lengthens a schedule, but must not steer a certificate
            if task.budget is not None:
                task.budget += int(free.sum())
            if task.max_cost is not None and task.price is not None:
                task.max_cost += float(task.price @ free)

    def _within_reach(self, plan: Plan) -> Plan:
        task, size = self.task, plan.counts.sum(dtype=float)
        if task.supply is not None and (self.read[plan.arms] + plan.counts > task.supply[plan.arms]).any():
            raise ValueError("the algorithm planned more values than there are items")
        if size - len(self._problem.history.values) <= LARGEST_ROUND:
            return plan
        if task.max_cost is not None and task.price is not None and task.price.min() > 0:
            size = min(size, task.max_cost / task.price.min())
        if min(size, math.inf if task.budget is None else task.budget) <= LARGEST_ROUND:
            return plan
        raise Error(
            f"the next round would take {size:.3g} samples, and the limit is {LARGEST_ROUND:,}; "
            "give a larger tolerance, more rounds or a budget"
        )

    def _absorb(self) -> None:
        self.check_intact()
        if self.absorbed:
            return
        if (plan := self.current) is None:
            raise ValueError("a finding needs a round")
        values = self._stretches(plan.arms, self.read[plan.arms], plan.counts)
        self._changing = True
        self.algorithm.absorb(plan, values)
        self.read[plan.arms] += plan.counts
        self.absorbed, self._changing = True, False

    def _stretches(self, arms: Integers, starts: Integers, counts: Integers) -> Vector:
        """A stretch of each arm's stream, as the algorithm sees it."""
        fresh = self._ledger.read(arms, *self.fresh(arms, starts, counts))
        values = self._problem.history.merge(arms, starts, counts, fresh)
        if len(values) != counts.sum():
            raise ValueError("a finding needs a complete round")
        return self._problem.as_rewards(arms, counts, values)

    def _values_known(self) -> int:
        return self._ledger.samples + len(self._problem.history.values)

    def _check_due(self) -> bool:
        return self._guarded and self._values_known() >= self._next_check

    def _left_unread(self) -> Plan | None:
        """A round over values that a learnt range has not seen: any that lie beyond it, and then history.

        Such a range assumes that there are no values far outside it, so the study must not hold one.
        """
        learnt, finding = self.algorithm.working_range(), self.algorithm.finding
        if learnt is None or finding is None:
            return None
        read, arms = self.read, np.arange(len(self.read))
        owners, positions, _ = self.values_from(read).beyond(learnt)
        if len(owners):
            needed = arms == owners[positions.argmin()]
            if self.task.paired:  # there, a value counts by how it differs from the answer's and a rival's
                needed |= finding.best | (arms == np.where(finding.best, -1, read).argmax())
            ends = needed * (positions.min() + 1)
        else:
            ends = self._problem.history.position_of(arms, np.zeros_like(read))
            if (ends <= read).all():
                return None
            if self.task.paired:  # a round compares its arms only as far as the shortest
                ends = ends.clip(max=ends[ends > read].min())
        return Plan(np.flatnonzero(ends > read), (ends - read)[ends > read])

    def _check(self, replayed: bool) -> Checked:
        problem, task, filled = self._problem, self.task, np.array(self._ledger.filled, np.int64)
        if task.noise is None:
            raise ValueError("a certificate needs a noise model")
        arms, zeros = np.arange(len(filled)), np.zeros_like(filled)
        counts = problem.history.position_of(arms, filled)
        values = self._stretches(arms, zeros, counts)
        earlier = problem.history.sizes if problem.pools is None or problem.origin.earlier.is_log else zeros
        if problem.missing:
            missing = np.bincount(arms.repeat(counts)[np.isnan(values)], minlength=len(arms))
            counts, earlier, values = counts - missing, earlier - missing, values[~np.isnan(values)]
        sample = guards.Sample(problem.arms, counts, values, earlier, task.noise, task.paired, replayed)
        spare = np.inf if problem.stock is None else problem.stock - filled
        if (doubt := guards.doubt(sample, spare)) or not self.proven:
            return Checked(doubt, [], final=False)
        wanted = np.minimum(guards.values_wanted(sample, self.algorithm, self.read), spare).astype(np.int64)
        ends = [(arm, int(filled[arm] + wanted[arm])) for arm in np.flatnonzero(wanted > 0).tolist()]
        return Checked(None, ends, final=True)

    def _counting_work(self, choose: Callable[[], _Choice]) -> tuple[_Choice, Stats]:
        work = self.algorithm.oracle.stats = Stats()
        return choose(), work


def max_loss_of(algorithm: Algorithm) -> float:
    finding = algorithm.finding
    return math.inf if finding is None or finding.max_loss is None else float(finding.max_loss)


def _task(problem: Problem, settings: Settings, queries: Queries) -> Task:
    noise = None if settings.noise is None else settings.noise.for_arms(problem.arms)
    if noise is not None and problem.sets.amounts is not None:
        noise = noise.plus(problem.sets.amounts)
    supply, earlier = None if problem.pools is None else problem.pools.sizes, problem.origin.earlier
    takes_solver = ALGORITHMS[settings.algorithm].tests_disagreement
    return Task(
        problem.sets.for_goal(settings.sign),
        noise.negated() if noise and settings.sign < 0 else noise,
        settings.delta,
        settings.tolerance,
        price=problem.price,
        pool_sizes=None if settings.population else supply,
        supply=supply,
        logged=earlier.sizes if earlier.is_log else None,
        paired=bool(settings.paired),
        min_round=settings.min_round,
        rounds=settings.rounds,
        solver=resolve_solver(settings.solver or "auto") if takes_solver else None,
        seed=keyed(settings.seed, "algorithm"),
        queries=queries,
    )
