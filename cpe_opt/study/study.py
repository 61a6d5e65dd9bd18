"""Ask and tell: the one bandit loop."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, get_args

from cpe_opt.noise import Noise, PerArm, plain_noise
from cpe_opt.queries import RecordedQuery
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study import facts
from cpe_opt.study.facts import FailureKind, Recording
from cpe_opt.study.results import planning
from cpe_opt.study.results.result import Result, observations, summarise
from cpe_opt.study.running.runner import Options, run, run_async
from cpe_opt.study.settings import Settings, whole_number
from cpe_opt.study.state import State
from cpe_opt.study.storage.opening import open_stored, save, start
from cpe_opt.study.trial import Trial
from cpe_opt.study.values import RefusedValueError
from cpe_solvers.errors import Error
from cpe_solvers.solver import Solver
from cpe_solvers.stopping import Stopped

if TYPE_CHECKING:
    import pandas as pd

    from cpe_opt.tables.history import Earlier
    from cpe_opt.tables.log import Log

    TableLike: TypeAlias = pd.DataFrame | str | os.PathLike[str] | Log

DEFAULT_ASK = 10_000
_MAKE_NEW = "make a new one, as with `cpe-opt init`"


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
            or a table like that of `observations`.
        paired: give the i-th value of every arm the same seed, or the same item. By default seeds differ,
            and a shared pool is paired unless the family is large.
        population: the items are a sample, and the verdict is about what they were drawn from.
        batched: let a trial ask for many values at once. A number caps how many.
        min_round, rounds: the least samples in a round; about how many rounds to aim for.
        on_failure: "stop" (the default), "retry", or a number to record instead.
        seed: the same seed and values give the same run. Drawn at random by default.
        storage: the path of an SQLite file, which is resumed if it exists.
        record: keep the disagreement queries in `queries`.
        arm_columns: texts to keep with the study, by name and in arm order, for `cpe-opt run` to fill in.

    >>> import cpe_opt as cpe
    >>> rates = {"a": 0.9, "b": 0.2}
    >>> study = cpe.Study(
    ...     cpe.TopK(rates, 1), goal="max", noise=cpe.Bounded(0, 1), delta=0.05, tolerance=0.01, seed=0
    ... )
    >>> while not study.done:
    ...     for trial in study.ask():
    ...         study.tell(trial.id, trial.rng.random() < rates[trial.arm])
    >>> study.result().best
    ('a',)
    """

    _replaying = False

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
        items: Sequence[Any] | Mapping[Any, Sequence[Any]] | TableLike | None = None,
        history: Mapping[Any, Any] | TableLike | Earlier | None = None,
        paired: bool | None = None,
        population: bool | None = None,
        batched: bool | int | None = None,
        min_round: int | None = None,
        rounds: int | None = None,
        on_failure: str | float | None = None,
        seed: int | None = None,
        storage: str | os.PathLike[str] | None = None,
        record: bool = False,
        arm_columns: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        keywords = locals()
        given = {name: keywords[name] for name in Settings.__dataclass_fields__ if keywords[name] is not None}
        self._journal = start(sets, given, history, storage, record)
        with suppress(Stopped):  # the next call goes on from there
            self._journal.advance()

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
        return self._journal.current().settings

    @property
    def queries(self) -> list[RecordedQuery]:
        """With `record=True`, the disagreement queries that this process has asked."""
        state = self._journal.state
        return [RecordedQuery(state.rounds.task.sets, query) for query in state.queries or ()]

    @property
    def done(self) -> bool:
        """Whether there is nothing more to ask for or to wait for. `update` may give it more to do."""
        with self._journal.lock:
            return self._journal.advance().stop_reason is not None

    @property
    def pending(self) -> list[Trial]:
        """The trials that were handed out and not yet told."""
        with self._journal.lock:
            state = self._journal.current()
            return state.trials(state.ledger.pending)

    @property
    def waiting(self) -> list[Trial]:
        """The pending trials that a run should measure: none once the study has stopped."""
        with self._journal.lock:
            state = self._journal.current()
            return [] if state.stop_reason else state.trials(state.ledger.pending)

    @property
    def abandoned(self) -> dict[int, str]:
        """The pending trials that were given up once, and why."""
        with self._journal.lock:
            state = self._journal.current()
            return {
                trial: why for trial, why in state.failures.abandoned.items() if trial in state.ledger.pending
            }

    @property
    def progress(self) -> Progress:
        """A few counts that cost next to nothing to read, unlike `result()`."""
        with self._journal.lock:
            state = self._journal.current()
            trace = state.rounds.trace
            _, max_loss, open_arms = trace[-1] if trace else (0, None, len(state.problem.arms))
            return Progress(state.ledger.samples, len(trace), max_loss, open_arms)

    @property
    def replayed(self) -> Recording | None:
        """The recording that the values come from, if they are not measurements."""
        return self._journal.current().recording

    def is_pending(self, id: int) -> bool:
        return id in self._journal.current().ledger.pending

    def trial(self, id: int) -> Trial:
        """The trial that was handed out under this id, told or not."""
        with self._journal.lock:
            state = self._journal.current()
            return state.trials([state.ledger.known(id)])[0]

    def ask(self, n: int | None = None, reissue: bool = False) -> list[Trial]:
        """At most `n` trials; none if the study is done, or must wait for results.

        With `reissue`, pending trials come first, and the result counts them. Given `n`, a study that is only
        waiting for a round's last results hands out a bounded number for later rounds, to keep workers busy.
        """
        limit = DEFAULT_ASK if n is None else n
        if type(limit) is not int or limit < 0:
            limit = whole_number(n, "n", least=0)
        while True:
            with self._journal.writing():
                if not (state := self._measured_state()).due:
                    if reissue and (again := list(islice(state.to_measure_again(), limit))):
                        self._journal.add(facts.Reissued(again))
                        return state.trials(again) + self._hand_out(state, limit - len(again), False)
                    return self._hand_out(state, limit, may_read_ahead=n is not None)
            self._journal.advance()

    def tell(self, id: int, value: Any) -> None:
        """Give a trial its value, or its `n` values. Telling the same again is harmless.

        A value outside the stated range is kept, halts the study, and raises a `RefusedValueError`.
        """
        self.exchange([(id, value)], 0)

    def tell_many(
        self, values: Mapping[int, Any] | Iterable[tuple[int, Any]], *, correct: bool = False
    ) -> int:
        """Tell many trials, all or none. Returns how many were new or, with `correct`, changed."""
        try:
            pairs = [(id, value) for id, value in (values.items() if hasattr(values, "items") else values)]
        except (TypeError, ValueError) as error:
            raise Error(f"tell_many takes a mapping from id to value, or such pairs ({error})") from error
        return self.exchange(pairs, 0, correct)[0]

    def correct(self, id: int, value: Any) -> None:
        """Replace a mistyped value, and read all values again. Measuring it again is no correction."""
        self.exchange([(id, value)], 0, correct=True)

    def exchange(
        self, pairs: list[tuple[int, Any]], n: int, correct: bool = False
    ) -> tuple[int, list[Trial]]:
        """`tell_many` and `ask(n)` in one write, since a sync is most of what a stored trial costs."""
        journal, refusal, trials = self._journal, None, []
        with journal.writing():
            state, count = self._measured_state(), 0
            for fact in state.checker.new_facts(state.ledger, pairs, correct):
                journal.add(fact)
                count += len(fact.values)
            if state.refused and (refused := [id for id, _ in pairs if int(id) in state.refused]):
                refusal = RefusedValueError(state.message(int(refused[0])))
                refusal.trial = refused[0]
            due = state.due
            if n and not due:
                trials = self._hand_out(state, n, may_read_ahead=True)
        if refusal is not None:
            raise refusal
        if due:
            journal.advance()
        return count, trials

    def fail(self, id: int, reason: str = "", kind: FailureKind = "error") -> None:
        """Report that a trial gave no value. `on_failure` says what follows.

        Running again measures an "error" again. A trial that was "lost" is measured again only under
        `on_failure="retry"`, and a "timeout" never.
        """
        if kind not in get_args(FailureKind):
            raise Error(f"kind must be one of {', '.join(get_args(FailureKind))}, not {kind!r}")
        with self._journal.writing():
            state = self._measured_state()
            trial = state.ledger.known(id)
            if state.failures.may_measure(trial):
                self._journal.add(facts.Failed(trial, str(reason), kind))
            elif state.ledger.has_values(trial) and trial not in state.failures.substituted:
                raise Error(f"trial {trial} already has a value, so it cannot fail")
        self._journal.advance()

    def abandon(self, ids: Iterable[int], reason: str = "") -> None:
        """Report that trials were given up while they ran. The second time, a trial fails as "lost"."""
        if not isinstance(ids, Iterable):
            raise Error(f"abandon takes a list of ids, not {ids!r}")
        with self._journal.writing():
            state = self._journal.state
            known = dict.fromkeys(map(state.ledger.known, ids))
            if trials := list(filter(state.failures.may_measure, known)):
                self._journal.add(facts.Abandoned(trials, str(reason)))

    def update(
        self,
        *,
        budget: float | None = None,
        max_cost: float | None = None,
        tolerance: float | None = None,
        on_failure: str | float | None = None,
        noise: Noise | None = None,
    ) -> None:
        """Change settings (`math.inf` removes a limit) and go on, also after a stop for an error.

        `on_failure` also applies to the failed trials that stopped the study. Under a new `noise`, all values
        are read again, any that were refused included.
        """
        given = {"budget": budget, "max_cost": max_cost, "tolerance": tolerance, "on_failure": on_failure}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        with self._journal.writing():
            state = self._journal.state
            old, arms = state.settings, state.problem.arms
            if noise is not None:
                replace(old, noise=noise)  # checks that it is a model
                if (noise := plain_noise(noise, arms)) != (old.noise and plain_noise(old.noise, arms)):
                    changes["noise"] = noise
            state.check(new := replace(old, **changes))
            changes = {name: getattr(new, name) for name in changes}
            lifts = any(
                on_failure is not None or each.kind == "error" for each in state.failures.blocking.values()
            )
            if lifts or "noise" in changes or any(getattr(old, name) != changes[name] for name in changes):
                self._journal.add(facts.Updated(changes, declared=False))
        self._journal.advance()

    def mark_replayed(self, recording: Recording) -> None:
        """Give the study over to one recording. Then only an object that called this takes values."""
        with self._journal.writing():
            state = self._journal.state
            if state.recording is None:
                if state.ledger.asked:
                    raise Error(f"this study is in real use, and a replay would spoil it; {_MAKE_NEW}")
                self._journal.add(facts.Replayed(recording))
            elif state.recording.checksum != recording.checksum:
                raise Error(
                    f"this study is a replay of {state.recording.name}, which had other values; {_MAKE_NEW}"
                )
        self._replaying = True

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

    async def run_async(
        self,
        measure: Callable[[Trial], Any],
        *,
        n_jobs: int | None = None,
        timeout: float | None = None,
        callback: Callable[[Result], Any] | None = None,
        progress: bool | None = None,
    ) -> Result:
        """`run`, with `measure` on the running event loop. See `explore_async`."""
        return await run_async(self, Options(measure, n_jobs, None, timeout, callback, progress))

    def result(self) -> Result:
        """The best answer so far."""
        with self._journal.lock:
            return summarise(self._journal.current(), self._journal.lock, self)

    def observations(self) -> pd.DataFrame:
        """A row per value: id (missing for history), arm, item or replicate, value, failed and early.

        Each arm's values are in the order in which they were asked for, so the table can be a `history`.
        A value is early while an earlier trial of its arm has none.
        """
        with self._journal.lock:
            return observations(self._journal.current())

    def plan(
        self, tolerances: float | Iterable[float] | None = None, *, seconds: float = planning.SECONDS
    ) -> pd.DataFrame:
        """About how many more samples a certificate would take: a row per tolerance.

        `more_samples` and `more_cost` are medians over simulated continuations, and `low` to `high` holds
        most of them. Infinite means that no end was in sight, as with a tie and no tolerance.
        """
        with self._journal.lock:
            return planning.plan(self._journal.for_planning(), tolerances, seconds)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Move a study from memory to a new file, where it lives from now on. Its values are read again."""
        with self._journal.lock:
            save(self._journal, path)
        self._journal.advance()

    def close(self) -> None:
        """Let go of the file. Nothing is lost without this."""
        self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _measured_state(self) -> State:
        state = self._journal.state
        if state.recording is not None and not self._replaying:
            raise Error(
                f"this study is a replay of {state.recording.name}, so it takes no measurements; {_MAKE_NEW}"
            )
        return state

    def _hand_out(self, state: State, limit: int, may_read_ahead: bool) -> list[Trial]:
        ledger, ahead = state.ledger, may_read_ahead and state.schedule.is_handed_out()
        trials: list[Trial] = []
        while limit and (spans := state.to_ask(limit, ahead)):
            first, limit = ledger.asked, limit - len(spans)
            self._journal.add(facts.Asked(spans))
            trials += state.problem.trials(enumerate(spans, first), ledger.attempts)
        return trials
