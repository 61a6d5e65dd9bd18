"""A study's state: what it hands out next, and how each fact changes it."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import islice

import numpy as np

from cpe_opt.study.facts import Asked, Fact, Failed, Judged, Planned, Told, Updated
from cpe_opt.study.interrupts import uninterrupted
from cpe_opt.study.ledger import Ledger
from cpe_opt.study.problem import Problem
from cpe_opt.study.rounds import OnlyChoice, Round, Rounds
from cpe_opt.study.schedule import Marks, Queue, ahead, fair_share, interleaved
from cpe_opt.study.settings import ADJUSTABLE, Settings
from cpe_opt.study.trial import Trial
from cpe_solvers.arrays import Mask
from cpe_solvers.errors import Error

MOST_ATTEMPTS = 10  # at one trial, with on_failure="retry"


class State:
    """Knows nothing of files: the same facts in the same order give the same state in any process."""

    def __init__(self, problem: Problem, only: Mask | None, record: bool) -> None:
        self.problem = problem
        self.settings = problem.first_settings
        self.declared = {name: getattr(self.settings, name) for name in ADJUSTABLE}
        self.ledger = Ledger(len(problem.arms), problem.price)
        self.rounds = Rounds(problem, self.ledger, only, record)
        self.version = 0  # counts the facts that make a choice of the algorithm out of date
        self.failures = 0
        self.blocking: dict[int, str] = {}  # the failed trials that stop the study, and why they failed
        self.substituted: set[int] = set()  # the failed trials that got the number of `on_failure`
        self._retries: dict[tuple[int, int], int] = {}  # by arm and position, the failed trial to replace
        self._queue = self._ahead = Queue(self.ledger.issued)
        self.check(self.settings)

    def check(self, settings: Settings) -> None:
        """Raise if the study cannot go on under these settings."""
        if not isinstance(settings.on_failure, str):
            try:
                for arm in range(len(self.problem.arms)):
                    self.problem.checker.pack(arm, 1, settings.on_failure)
            except Error as error:
                raise Error(f"on_failure: {error}") from None
        if settings.budget is not None and settings.budget < self.ledger.reserved:
            raise Error(
                f"budget {settings.budget:,} is below the {self.ledger.reserved:,} already handed out"
            )
        if settings.max_cost is not None and settings.max_cost < float(self.ledger.reserved_cost):
            raise Error(
                f"max_cost {settings.max_cost:g} is below the {self.ledger.reserved_cost} already spent"
            )

    def trial(self, trial: int) -> Trial:
        ledger = self.ledger
        arm, position, n = ledger.arms[trial], ledger.positions[trial], ledger.counts[trial]
        return self.problem.trial(trial, arm, position, n, ledger.attempts.get(trial, 0))

    @property
    def stop_reason(self) -> str | None:
        """Why nothing more will be asked for, or None."""
        rounds = self.rounds
        if rounds.certified:
            return "certified"
        if rounds.halt:
            return "halted"
        if self.blocking:
            return "failure"
        if rounds.finished:
            return self._why_finished()
        if self.ledger.pending or rounds.due:
            return None
        wanted = self._next_retry() or self._queue.peek()
        if wanted is None or self._affordable(*wanted) >= (wanted[1] if self._retries else 1):
            return None
        return self._tighter_limit()

    def reissue(self, limit: int) -> list[Trial]:
        """Up to `limit` pending trials, unless their values could no longer matter."""
        if self.stop_reason not in (None, "failure"):
            return []
        return [self.trial(trial) for trial in islice(self.ledger.pending, limit)]

    def hand_out(self, limit: int, may_read_ahead: bool) -> list[Trial]:
        """Up to `limit` new trials: retries, then the current round, or else values ahead of it."""
        trials: list[Trial] = []
        if self.stop_reason is not None:
            return trials
        while len(trials) < limit and (retry := self._next_retry()):
            if self._affordable(*retry) < retry[1]:
                return trials
            with uninterrupted():
                trials.append(self.trial(self._issue_retry(*next(iter(self._retries)))))
        self._take(self._queue, limit, trials)
        if may_read_ahead and not trials and self._queue.peek() is None:
            self._take(self._ahead, limit, trials)
        return trials

    def record(self, trial: int, values: bytes) -> None:
        if trial in self.blocking:
            del self.blocking[trial]
        self.ledger.record(trial, values)

    def apply(self, fact: Fact) -> None:
        match fact:
            case Asked():
                for arm, position, n in fact.trials:
                    if (arm, position) in self._retries:
                        self._issue_retry(arm, position)
                    else:
                        self.ledger.issue(arm, position, n)
            case Told():
                for trial, values in fact.values.items():
                    self.record(trial, values)
            case Failed():
                self.failures += 1
                self._follow_policy(fact.trial, fact.reason)
            case Planned():
                self.rounds.begin(fact)
                self._line_up()
            case Judged():
                self.rounds.conclude(fact)
                self._line_up()
            case Updated():
                self._update(fact)
                self._line_up()

    def _take(self, queue: Queue, limit: int, trials: list[Trial]) -> None:
        ledger, make = self.ledger, self.problem.trial
        while len(trials) < limit and (wanted := queue.peek()):
            arm, n = wanted
            if (n := self._affordable(arm, n)) < 1:
                return
            position = ledger.issued[arm]
            trials.append(make(ledger.issue(arm, position, n), arm, position, n, 0))

    def _affordable(self, arm: int, n: int) -> int:
        """How many of `n` more samples the limits allow."""
        ledger, settings = self.ledger, self.settings
        if settings.budget is not None and ledger.reserved + n > settings.budget:
            n = settings.budget - ledger.reserved
        if settings.max_cost is not None and ledger.prices is not None:
            left = Decimal(repr(settings.max_cost)) - ledger.reserved_cost
            if ledger.prices[arm] * n > left:
                n = int(left // ledger.prices[arm])
        return n

    def _line_up(self) -> None:
        self.version += 1
        issued, cap = self.ledger.issued, self.settings.batch_cap
        self._queue = self._ahead = Queue(issued)
        if (current := self.rounds.current) is None:
            return
        plan, pools = current.plan, self.problem.pools
        whole = partial(interleaved, plan.arms, current.starts, current.ends, cap)
        part = self._affordable_part(current) if cap > 1 else tuple
        self._queue = Queue(issued, part, whole)
        if self.settings.reads_ahead and len(plan.arms):
            stock = None if pools is None else pools.sizes - self.problem.history.sizes
            self._ahead = Queue(issued, partial(ahead, plan.arms, plan.counts, current.ends, stock, cap))

    def _affordable_part(self, current: Round) -> Marks:
        """Marks for a round that the limits will cut, so that its first batches do not take all."""
        arms, ledger, settings, price = current.plan.arms, self.ledger, self.settings, self.problem.price
        fits = settings.budget is None or ledger.reserved + int(current.plan.counts.sum()) <= settings.budget
        if fits and settings.max_cost is None:
            return tuple
        starts = np.array([ledger.issued[arm] for arm in arms.tolist()], np.int64)
        needs, share = np.maximum(current.ends - starts, 0), 1.0
        if needs.any() and settings.budget is not None:
            share = min(share, (settings.budget - ledger.reserved) / needs.sum())
        if needs.any() and settings.max_cost is not None and price is not None:
            share = min(share, (settings.max_cost - float(ledger.reserved_cost)) / (price[arms] @ needs))
        return partial(interleaved, arms, starts, starts + fair_share(needs, share), settings.batch_cap)

    def _follow_policy(self, trial: int, reason: str) -> None:
        """Do with a failed trial what `on_failure` says."""
        ledger, policy = self.ledger, self.settings.on_failure
        arm = ledger.arms[trial]
        self.blocking.pop(trial, None)
        if not isinstance(policy, str):
            self.substituted.add(trial)
            self.record(trial, self.problem.checker.pack(arm, 1, policy) * ledger.counts[trial])
        elif policy == "retry" and ledger.attempts.get(trial, 0) + 1 < MOST_ATTEMPTS:
            ledger.replace(trial)
            self._retries[arm, ledger.positions[trial]] = trial
        else:
            self.blocking[trial] = reason

    def _next_retry(self) -> tuple[int, int] | None:
        failed = next(iter(self._retries.values()), None)
        return None if failed is None else (self.ledger.arms[failed], self.ledger.counts[failed])

    def _issue_retry(self, arm: int, position: int) -> int:
        ledger, failed = self.ledger, self._retries.pop((arm, position))
        trial = ledger.issue(arm, position, ledger.counts[failed])
        ledger.attempts[trial] = ledger.attempts.get(failed, 0) + 1
        return trial

    def _update(self, fact: Updated) -> None:
        self.settings = replace(self.settings, **fact.changes)
        self.rounds.set_limits(self.settings)
        if "on_failure" in fact.changes:  # measuring these again would leave their failures out
            for trial, reason in list(self.blocking.items()):
                self._follow_policy(trial, reason)
        self.blocking.clear()
        if fact.declared:
            self.declared.update(fact.changes)

    def _why_finished(self) -> str:
        pools, settings = self.problem.pools, self.settings
        if isinstance(self.rounds.algorithm, OnlyChoice):
            return "only_set"
        if pools is not None and (self.rounds.read == pools.sizes)[self.rounds.algorithm.fixed < 0].all():
            return "exhausted"
        return "exhausted" if settings.budget is None and settings.max_cost is None else self._tighter_limit()

    def _tighter_limit(self) -> str:
        budget, max_cost, ledger = self.settings.budget, self.settings.max_cost, self.ledger
        if budget is None or max_cost is None:
            return "max_cost" if budget is None else "budget"
        return "budget" if ledger.reserved * max_cost >= float(ledger.reserved_cost) * budget else "max_cost"
