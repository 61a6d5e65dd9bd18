"""A study's state: how each fact changes it, which choice is due, and why it has stopped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import add, attrgetter

import numpy as np

from cpe_opt.study import facts
from cpe_opt.study.facts import Choice, Fact
from cpe_opt.study.failures import Failures
from cpe_opt.study.ledger import VALUE, Ledger, Span
from cpe_opt.study.problem import Problem
from cpe_opt.study.rounds import OnlyChoice, Queries, Rounds
from cpe_opt.study.schedule import Schedule
from cpe_opt.study.settings import ADJUSTABLE, Settings
from cpe_opt.study.trial import Trial
from cpe_opt.study.values import Checker
from cpe_solvers.errors import Error
from cpe_solvers.oracle import Stats
from cpe_solvers.stopping import watched

_counts = attrgetter(*Stats.__slots__)


class State:
    """Knows nothing of files: the same facts in the same order give the same state in any process."""

    def __init__(self, problem: Problem, queries: Queries) -> None:
        self.problem, self.queries, self.recording = problem, queries, problem.origin.recording
        self.settings = settings = problem.first_settings
        self.declared = {name: getattr(settings, name) for name in ADJUSTABLE}
        self.noises = [settings.noise]  # all that were stated
        self.checker = Checker(problem.arms, settings.noise)
        self.ledger = Ledger(len(problem.arms), problem.price)
        self.version = 0  # counts the facts that make a choice out of date
        self.work = Stats()
        self.restated = False  # the noise changed after values were seen

        self.failures = Failures(self.ledger, settings.on_failure, problem.history.sizes)
        self.refused: dict[int, str] = {}  # the trials whose values are out of range, and how
        self.corrected: dict[int, bytes] = {}  # with the values that they were first told
        self.reissued: set[int] = set()

        self.check(settings)
        self.rounds = Rounds(problem, self.ledger, settings, queries, retired=problem.origin.format == 1)
        self.schedule = Schedule(problem, self.ledger, self.rounds, settings)

    def check(self, settings: Settings) -> None:
        """Raise if the study cannot go on under these settings."""
        problem, ledger = self.problem, self.ledger
        spends = settings.max_cost is not None and problem.price is not None and problem.price.min() > 0
        if not (spends or settings.budget is not None or problem.pools is not None):
            if settings.delta is None:
                raise Error("max_cost does not limit arms whose price is 0: give a budget too")
            if not (settings.tolerance > 0 or problem.origin.earlier.is_log):
                raise Error(
                    "an exact tie would never end: give a tolerance above 0, a budget, items, "
                    "or a max_cost with prices above 0"
                )
        if settings.budget is not None and settings.budget < ledger.reserved:
            raise Error(f"budget {settings.budget:,} is below the {ledger.reserved:,} already handed out")
        if settings.max_cost is not None and settings.max_cost < float(ledger.reserved_cost):
            raise Error(f"max_cost {settings.max_cost:g} is below the {ledger.reserved_cost} already spent")
        checker = self.checker
        if settings.noise is not self.settings.noise:
            checker = Checker(problem.arms, settings.noise)
            self._check_values(checker)
            Rounds(problem, ledger, settings, None)  # the algorithm may not serve this model
        if not isinstance(settings.on_failure, str):
            stand_in = np.array(settings.on_failure, VALUE).tobytes()
            for arm in range(len(problem.arms)):
                if fault := checker.screen(arm, stand_in)[1]:
                    raise Error(f"on_failure: {fault}")

    def trials(self, ids: Iterable[int]) -> list[Trial]:
        return self.problem.trials([(id, self.ledger.span(id)) for id in ids], self.ledger.attempts)

    @property
    def stop_reason(self) -> str | None:
        """Why nothing more will be asked for, or None."""
        rounds = self.rounds
        if self.refused or rounds.halt:
            return "halted"
        if rounds.certified:
            return "certified"
        if self.failures.blocking:
            return "failure"
        if rounds.finished and not rounds.proven:
            return None if self.due else self._why_finished()
        if self.ledger.pending or self.due or not self.schedule.is_unaffordable():
            return None
        return self._tighter_limit()

    @property
    def in_doubt(self) -> bool:
        """Whether no bound may be shown. One within the tolerance must wait for the guards too."""
        reason, rounds = self.stop_reason, self.rounds
        return reason == "halted" or rounds.suspended or (rounds.proven and reason != "certified")

    def message(self, refused: int | None = None) -> str:
        """Why the study has stopped before its end, and how to go on."""
        if self.refused:
            trial = next(iter(self.refused)) if refused is None else refused
            return (
                f"Trial {trial} of {self.refused[trial]}. The value is kept, and nothing is certified until "
                "you widen the range, with update(noise=...) or `cpe-opt update --bounds`, or mend a typo, "
                "with correct(id, value) or `cpe-opt tell --correct`."
            )
        if self.rounds.halt or not self.failures.blocking:
            return self.rounds.halt or ""
        failure = next(iter(self.failures.blocking.values()))
        text = f"Trial {failure.trial} of arm {self.problem.arms[self.ledger.arm(failure.trial)]!r} failed"
        text += f": {failure.reason}" if failure.reason else "."
        advice = self.failures.advice(failure)
        return f"{text.removesuffix('.')}. {advice}" if advice else text

    @property
    def due(self) -> bool:
        """Whether there is a choice to make."""
        if self.failures.substituted and self._outage():
            return True
        return not (self.refused or self.schedule.awaits()) and self.rounds.due

    def choose(self) -> Choice:
        if self.failures.substituted and (trials := self._outage()):
            return facts.Outage(list(trials))
        return self.rounds.choose(replayed=self.recording is not None)

    def to_measure_again(self) -> Iterator[int]:
        """The pending trials whose values could still matter, and would not replace an unwelcome outcome."""
        return filter(
            self.failures.may_measure, self.ledger.pending if self.stop_reason in (None, "failure") else ()
        )

    def to_ask(self, most: int, ahead: bool) -> list[Span]:
        if self.failures.blocking or self.refused or (self.ledger.retries and self.stop_reason):
            return []
        return self.schedule.next(most, ahead)

    def apply(self, fact: Fact) -> None:
        match fact:
            case facts.Told():
                self.failures.resolve(fact.values)
                self.ledger.record(fact.values)
            case facts.Asked():
                self.ledger.issue(fact.trials)
            case facts.Reissued():
                self.reissued.update(fact.trials)
            case facts.Replayed():
                self.recording = fact.recording
            case facts.Failed():
                self.failures.fail(fact)
            case facts.Abandoned():
                self.failures.abandon(fact)
            case _:
                with watched(lambda: None):  # no timeout may break into a change
                    self._change_course(fact)
                self.version += 1
                self.schedule = Schedule(self.problem, self.ledger, self.rounds, self.settings)
        self.rounds.notice()

    def _change_course(self, fact: Fact) -> None:
        """Take in a fact after which other trials may be needed."""
        if isinstance(fact, (facts.Planned, facts.Judged)):
            self.work = Stats(*map(add, _counts(self.work), _counts(fact.work)))
        match fact:
            case facts.Planned():
                self.rounds.begin(fact.plan)
            case facts.Judged():
                self.rounds.conclude(fact.finding)
            case facts.Checked():
                self.rounds.note(fact)
            case facts.Updated():
                self._update(fact)
            case facts.Refused():
                self.apply(
                    facts.Told({trial: self._screened(trial, each) for trial, each in fact.values.items()})
                )
            case facts.Corrected():
                self.failures.resolve(fact.values)
                for trial, values in fact.values.items():
                    self.corrected.setdefault(trial, self.ledger.values(trial))
                    self.ledger.overwrite(trial, self._screened(trial, values))
                self._restart(self.rounds.earlier_tolerances)
            case facts.Outage():
                self.failures.take_back(fact.trials)
                self._restart(self.rounds.earlier_tolerances)
            case facts.Restarted():
                self._restart(fact.tolerances)

    def _restart(self, tolerances: Sequence[tuple[int, float]]) -> None:
        """Have a new run of the algorithm read the streams from their start, and inherit nothing."""
        self.rounds = Rounds(self.problem, self.ledger, self.settings, self.queries)
        self.rounds.follow(tolerances)

    def _update(self, fact: facts.Updated) -> None:
        self.settings = replace(self.settings, **fact.changes)
        self.rounds.set_limits(self.settings)
        if fact.declared:
            self.declared.update(fact.changes)
        if "noise" in fact.changes:
            self.noises.append(self.settings.noise)
            self.restated |= bool(self.ledger.samples or len(self.problem.history.values))
            self.checker = Checker(self.problem.arms, self.settings.noise)
            for trial in list(self.refused):
                self.ledger.overwrite(trial, self._screened(trial, self.ledger.values(trial)))
            self._restart(self.rounds.earlier_tolerances)
        self.failures.lift(fact.changes.get("on_failure"))

    def _screened(self, trial: int, values: bytes) -> bytes:
        """The values as they are kept. Notes whether they are out of range."""
        self.refused.pop(trial, None)
        values, fault = self.checker.screen(self.ledger.arm(trial), values)
        if fault:
            self.refused[trial] = fault
        return values

    def _check_values(self, checker: Checker) -> None:
        """Raise if a new range leaves out a value that counts already."""
        ledger, earlier = self.ledger, self.problem.origin.earlier
        by_arm = [bytearray(values[~np.isnan(values)].astype(VALUE)) for values in earlier.streams]
        for trial in ledger.with_values()[0].tolist():
            if trial not in self.refused:
                by_arm[ledger.arm(trial)] += ledger.values(trial)
        try:
            for arm, values in enumerate(by_arm):
                checker.array(arm, np.frombuffer(values, VALUE))
        except Error as error:
            raise Error(f"the new noise does not cover the values so far: {error}") from None
        if self.problem.missing and (checker.noise is None or checker.noise.values is None):
            raise Error("the log's missing values count as the worst case, which needs Bounded(low, high)")

    def _outage(self) -> Sequence[int]:
        finding = self.rounds.algorithm.finding
        if self.rounds.retired:
            return ()
        return self.failures.outage(finding.best if finding and self.rounds.proven else None)

    def _why_finished(self) -> str:
        pools, settings, rounds = self.problem.pools, self.settings, self.rounds
        if isinstance(rounds.algorithm, OnlyChoice):
            return "only_set"
        if rounds.algorithm.finding is not None and "too_hard" in rounds.algorithm.finding.notes:
            return "unproven"
        if pools is not None and (rounds.read == pools.sizes)[rounds.algorithm.fixed < 0].all():
            return "exhausted"
        if settings.budget is None and settings.max_cost is None:
            return "exhausted"
        # With delta it is the study that stops at the limits, so the algorithm has run out of items.
        if pools is not None and settings.delta is not None and (rounds.read == pools.sizes).any():
            return "exhausted"
        return self._tighter_limit()

    def _tighter_limit(self) -> str:
        budget, max_cost, ledger = self.settings.budget, self.settings.max_cost, self.ledger
        if budget is None or max_cost is None:
            return "max_cost" if budget is None else "budget"
        return "budget" if ledger.reserved * max_cost >= float(ledger.reserved_cost) * budget else "max_cost"
