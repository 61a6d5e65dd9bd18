"""Ask and tell: the one bandit loop."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cpe_opt.noise import Noise, PerArm
from cpe_opt.queries import RecordedQuery
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.facts import Asked, Failed, Told, Updated
from cpe_opt.study.ledger import REPLACED
from cpe_opt.study.observations import observations
from cpe_opt.study.opening import open_stored, start
from cpe_opt.study.planning import SECONDS, plan
from cpe_opt.study.result import Result, summarise
from cpe_opt.study.running.runner import Options, run
from cpe_opt.study.settings import Settings, whole_number
from cpe_opt.study.state import State
from cpe_opt.study.taking import take_snapshot
from cpe_opt.study.telling import all_news, known_id, news
from cpe_opt.study.trial import Trial
from cpe_solvers.errors import Error
from cpe_solvers.solver import Solver

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_ASK = 10_000


class Progress(NamedTuple):
    samples: int
    rounds: int
    max_loss: float | None  # after the last complete round
    open_arms: int


class Study:
    """Hands out trials and takes their values, until the best set is certified or a limit is reached.

    Threads may share a study, and processes may share its `storage`.

    Args:
        sets: the feasible sets of arms.
        goal: "max" or "min"; required.
        noise: what is known about the values; needed with `delta`.
        delta: the chance that a certificate may be wrong. Without it, do the best within the budget.
        tolerance: how far the chosen set's total may be from the best; 0 by default.
        budget, max_cost, price: the most samples, the most to spend, and each arm's price per sample.
        algorithm: "race" by default with `delta`, else "challenger".
        solver: the disagreement test; "auto" by default.
        items: a finite pool, or a mapping from arm to pool. No arm gets an item twice.
        history: earlier observations: arm to values in order (with `items`: arm to item to value),
            or a DataFrame like that of `observations`.
        batched: let a trial ask for many values at once. A number caps how many.
        min_round, rounds: the least samples in a round; about how many rounds to aim for.
        on_failure: "stop" (the default), "retry", or a number to record instead.
        seed: the same seed and values give the same run. Drawn at random by default.
        storage: the path of an SQLite file, which is resumed if it exists.
        record: keep the disagreement queries in `queries`.
    """

    def __init__(
        self,
        sets: DecisionSet,
        *,
        goal: str | None = None,
        noise: Noise | None = None,
        delta: float | None = None,
        tolerance: float | None = None,
        budget: float | None = None,
        max_cost: float | None = None,
        price: PerArm | None = None,
        algorithm: str | None = None,
        solver: str | Solver | None = None,
        items: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
        history: Mapping[Any, Any] | pd.DataFrame | None = None,
        paired: bool | None = None,
        population: bool | None = None,
        batched: bool | int | None = None,
        min_round: int | None = None,
        rounds: int | None = None,
        on_failure: str | float | None = None,
        seed: int | None = None,
        storage: str | os.PathLike[str] | None = None,
        record: bool = False,
    ) -> None:
        keywords = locals()
        given = {name: keywords[name] for name in Settings.__dataclass_fields__ if keywords[name] is not None}
        self._journal = start(sets, given, history, storage, record)
        self._advance()

    @classmethod
    def open(cls, path: str | os.PathLike[str], sets: DecisionSet | None = None) -> Self:
        """A stored study, with its stored settings. Sets that hold your own code must be given again."""
        study = cls.__new__(cls)
        study._journal = open_stored(path, sets)
        return study

    @property
    def id(self) -> str:
        """A random name, the same in every process that opens the study."""
        return self._journal.id

    @property
    def path(self) -> Path | None:
        """The file of a stored study."""
        return self._journal.path

    @property
    def sets(self) -> DecisionSet:
        return self._journal.state.problem.sets

    @property
    def settings(self) -> Settings:
        with self._journal.reading:
            return self._journal.state.settings

    @property
    def queries(self) -> list[RecordedQuery]:
        """With `record=True`, the disagreement queries that this process has asked."""
        return [RecordedQuery(self.sets, query) for query in self._journal.state.rounds.task.queries or ()]

    @property
    def done(self) -> bool:
        """Whether there is nothing more to ask for or to wait for. `update` may give it more to do."""
        with self._journal.lock:
            return self._advance().stop_reason is not None

    @property
    def pending(self) -> list[Trial]:
        """The trials that were handed out and not yet told."""
        with self._journal.reading:
            state = self._journal.state
            return [state.trial(trial) for trial in state.ledger.pending]

    @property
    def progress(self) -> Progress:
        """A few counts that cost next to nothing to read, unlike `result()`."""
        with self._journal.reading:
            state = self._journal.state
            trace = state.rounds.trace
            _, max_loss, open_arms = trace[-1] if trace else (0, None, len(state.problem.arms))
            return Progress(state.ledger.samples, len(trace), max_loss, open_arms)

    def is_pending(self, id: int) -> bool:
        with self._journal.reading:
            return id in self._journal.state.ledger.pending

    def trial(self, id: int) -> Trial:
        """The trial that was handed out under this id, told or not."""
        with self._journal.reading:
            state = self._journal.state
            return state.trial(known_id(state, id))

    def ask(self, n: int | None = None, reissue: bool = False) -> list[Trial]:
        """At most `n` trials; none if the study is done, or must wait for results.

        With `reissue`, pending trials come first. Given `n`, a study that is only waiting for a round's last
        results hands out a bounded number of trials for later rounds, to keep workers busy.
        """
        limit = (
            DEFAULT_ASK if n is None else n if type(n) is int and n >= 0 else whole_number(n, "n", least=0)
        )
        journal = self._journal
        with journal.lock:
            while True:
                with journal.writing:
                    state = journal.state
                    if not state.rounds.due:
                        again = state.reissue(limit) if reissue else []
                        return again + self._hand_out(limit - len(again), n is not None and not again)
                self._advance()

    def tell(self, id: int, value: Any) -> None:
        """Give a trial its value, or its `n` values. Telling the same again is harmless."""
        journal = self._journal
        with journal.writing:
            state = journal.state
            trial = id if type(id) is int and id in state.ledger.pending else known_id(state, id)
            if values := news(state, trial, value):
                state.record(trial, values)
                if journal.path:
                    journal.keep(Told({trial: values}))
        if not state.ledger.awaited:
            self._advance()

    def tell_many(self, values: Mapping[int, Any] | Iterable[tuple[int, Any]]) -> int:
        """Tell many trials, all or none. Returns how many of them were new."""
        return self._exchange(list(values.items() if hasattr(values, "items") else values), 0)[0]

    def fail(self, id: int, reason: str = "") -> None:
        """Report that a trial gave no value. `on_failure` says what follows."""
        with self._journal.writing:
            state = self._journal.state
            trial = known_id(state, id)
            if trial in state.ledger.pending:
                self._journal.add(Failed(trial, str(reason)))
            elif state.ledger.offsets[trial] != REPLACED and trial not in state.substituted:
                raise Error(f"trial {trial} already has a value, so it cannot fail")
        self._advance()

    def update(
        self,
        *,
        budget: float | None = None,
        max_cost: float | None = None,
        tolerance: float | None = None,
        on_failure: str | float | None = None,
    ) -> None:
        """Change limits (`math.inf` removes one) and go on, also after a stop for a failure.

        `on_failure` also applies to the failed trials that stopped the study.
        """
        given = {"budget": budget, "max_cost": max_cost, "tolerance": tolerance, "on_failure": on_failure}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        with self._journal.writing:
            state = self._journal.state
            state.check(settings := replace(state.settings, **changes))
            changes = {name: getattr(settings, name) for name in changes}
            if state.blocking or any(getattr(state.settings, name) != new for name, new in changes.items()):
                self._journal.add(Updated(changes, declared=False))
        self._advance()

    def run(
        self,
        measure: Callable[[Trial], Any],
        *,
        n_jobs: int | None = None,
        executor: Executor | None = None,
        timeout: float | None = None,
        callback: Callable[[Result], Any] | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Measure trials until the study is done, beginning with any that are pending. See `explore`."""
        return run(self, Options(measure, n_jobs, executor, timeout, callback, progress))

    def result(self) -> Result:
        """The best answer so far."""
        with self._journal.lock:
            return summarise(take_snapshot(self._current(), self._journal.lock), self)

    def observations(self) -> pd.DataFrame:
        """A row per value: id (missing for history), arm, item if there are items, value, failed and early.

        Each arm's values are in the order in which they were asked for, so the table can be a `history`.
        A value is early while an earlier trial of its arm has none.
        """
        with self._journal.lock:
            return observations(self._current())

    def plan(
        self, tolerances: float | Iterable[float] | None = None, *, seconds: float = SECONDS
    ) -> pd.DataFrame:
        """About how many more samples a certificate would take: a row per tolerance.

        `more_samples` and `more_cost` are medians over simulated continuations, and `low` to `high` holds
        most of them. Infinite means that no end was in sight, as with a tie and no tolerance.
        """
        with self._journal.lock:
            return plan(take_snapshot(self._advance(), self._journal.lock), tolerances, seconds)

    def close(self) -> None:
        """Let go of the file. Nothing is lost without this."""
        self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, pairs: list[tuple[int, Any]], n: int) -> tuple[int, list[Trial]]:
        """`tell_many` and `ask(n)` in one write, since a sync is most of what a stored trial costs."""
        journal = self._journal
        with journal.writing:
            if fresh := all_news(journal.state, pairs):
                journal.add(Told(fresh))
            trials = self._hand_out(n, may_read_ahead=True) if n and not journal.state.rounds.due else []
        self._advance()
        return len(fresh), trials

    def _hand_out(self, limit: int, may_read_ahead: bool) -> list[Trial]:
        journal = self._journal
        trials = journal.state.hand_out(limit, may_read_ahead)
        if trials and journal.path:
            journal.keep(Asked([(journal.state.ledger.arms[t.id], t.position, t.n) for t in trials]))
        return trials

    def _current(self) -> State:
        with self._journal.reading:
            return self._journal.state

    def _advance(self) -> State:
        """Make the algorithm's choices. The file is not locked meanwhile, and the first one stored counts."""
        journal = self._journal
        with journal.lock:
            state = self._current()
            while state.rounds.due:
                version, choice = state.version, state.rounds.choose()
                with journal.writing:
                    if journal.state is state and state.version == version:
                        journal.add(choice)
                    state = journal.state
            return state
