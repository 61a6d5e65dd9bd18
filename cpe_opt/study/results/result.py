"""What a study shows its users: a result, and its values as a table."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from cpe_opt.noise import Range
from cpe_opt.queries import RecordedQuery
from cpe_opt.study.ledger import VALUE
from cpe_opt.study.results import wording
from cpe_opt.study.results.answer import Account, Answer, Status, account_of, as_measured, range_as_measured
from cpe_opt.study.state import State
from cpe_solvers.arrays import OPEN, joined_ranges
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    import pandas as pd

    from cpe_opt.study.study import Study

_ROWS_SHOWN, _RIVALS_AS_DATA = 10, 100
_SECONDS_TO_PLAN = 1.0
_STATES = np.array(["out", "in", "open"])  # indexed by a face
_STATUSES = np.array([str(status) for status in Status])
_PLAIN_FIELDS = (
    *("best", "certified", "stop_reason", "max_loss", "undecided", "contenders", "ties"),
    *("samples", "cost", "rounds", "pending", "history_size", "failures", "substituted", "abandoned"),
    *("reissued", "corrected", "missing", "skipped", "restated", "replayed", "paired"),
    *("oracle_calls", "solver_calls", "cuts", "oracle_seconds", "solver_seconds"),
    *("message", "verdict", "assumptions"),
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Result(Account):
    """The answer so far, what is proven about it, and what it took.

    >>> import cpe_opt as cpe
    >>> rates = {"a": 0.9, "b": 0.6, "c": 0.1}
    >>> passes = lambda trial: trial.rng.random() < rates[trial.arm]
    >>> settings = dict(goal="max", noise=cpe.Bounded(0, 1), delta=0.01, tolerance=0.05, seed=0)
    >>> result = cpe.explore(cpe.TopK(list(rates), 1), passes, **settings)
    >>> result.best, result.certified, result.contenders
    (('a',), True, ())
    >>> list(result.rivals()["arm"])
    ['b', 'c']
    """

    best: tuple[Any, ...]
    # With probability 1 − delta, no set beats `best` by more. None without delta; may be infinite.
    max_loss: float | None
    undecided: tuple[Any, ...]  # the arms that are not settled in or out
    queries: Sequence[RecordedQuery] = field(compare=False)  # kept with `record=True`
    # The live study, for its observations or to go on. A pickled result leaves it behind.
    study: Study = field(compare=False)
    error: BaseException | None = field(default=None, compare=False)  # what `measure` raised
    _answer: Answer = field(compare=False)

    @property
    def rounds(self) -> int:
        return len(self.trace)

    @property
    def paired(self) -> bool:
        """Whether the arms were compared on the same items or seeds."""
        return self._answer.paired

    @property
    def verdict(self) -> str:
        """What is proven, in plain words."""
        return wording.verdict(self, self._answer)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the verdict rests on, a sentence each."""
        return wording.assumptions(self, self._answer)

    @property
    def origin(self) -> str | None:
        """For a replay, the verdict's sentence on where its values came from."""
        return wording.origin(self)

    @property
    def contenders(self) -> tuple[Any, ...]:
        """The arms whose rivals could still be best, and by more than the tolerance; closest first."""
        rivals = self._answer.rivals()
        arms = rivals.closest[rivals.status[rivals.closest] == Status.IN_THE_RUNNING]
        return tuple(self.sets.arms[arm] for arm in arms.tolist())

    @property
    def ties(self) -> int:
        """How many rivals are level with `best` by the estimates, or still open and within the tolerance."""
        return int(self._answer.rivals().tied.sum())

    @property
    def more_items(self) -> float | None:
        """About how many more items, or values of each arm in doubt, a certificate would take.

        Infinite if no end is in sight. None if there is nothing to plan, or the study has since gone on.
        """
        return self._still_needed and self._still_needed[0]

    def more_needed(self) -> str:
        """`more_items` as a sentence, with its likely range; empty where that is None."""
        return wording.more_needed(self, self._answer, *self._still_needed) if self._still_needed else ""

    @property
    def advice(self) -> str:
        """`more_needed()` for a verdict from a log. Other results do not stop to plan unless asked."""
        return self.more_needed() if self._answer.only_log else ""

    def rivals(self) -> pd.DataFrame:
        """A row for each arm's rival, the best other set that adds or drops that arm, closest first.

        `gap` is how far it seems to be behind `best`. With delta, `max_loss` is the most by which it can be
        ahead if it is the best set, and `status` is "in the running", "within tolerance" or "ruled out".
        """
        import pandas as pd

        rivals = self._answer.rivals()
        arms = rivals.closest
        columns = {
            "arm": pd.Series([self.sets.arms[arm] for arm in arms.tolist()], dtype=object),
            "change": np.where(self._answer.chosen[arms], "drop", "add"),
            "gap": rivals.gaps[arms],
        }
        if self.max_loss is not None:
            columns |= {"max_loss": rivals.bounds[arms], "status": _STATUSES[rivals.status[arms]]}
        return pd.DataFrame(columns)

    def to_dataframe(self) -> pd.DataFrame:
        """A row per arm: arm, estimate, samples, state (in, out or open) and in_best.

        With delta, also low and high: intervals that all hold together with probability 1 − delta. They may
        overlap in a certified result; `rivals` has what the certificate compares. Paired estimates allow
        for arms having seen different replicates, so a further column has each arm's plain mean.
        """
        import pandas as pd

        answer, delta, size = self._answer, self.settings.delta, len(self.sets.arms)
        tally = answer.estimates.everything
        estimate, mean = (
            np.where(tally.counts > 0, as_measured(self, each), np.nan)
            for each in (answer.estimates.means, tally.means)
        )
        columns = {
            "arm": pd.Series(list(self.sets.arms), dtype=object),
            "estimate": estimate,
            "samples": tally.counts,
            "state": _STATES[answer.face],
            "in_best": answer.chosen,
        }
        if delta is not None:
            anything = Range(np.full(size, -np.inf), np.full(size, np.inf))
            bounds = (None if answer.halted else answer.estimates.intervals(delta)) or anything
            columns["low"], columns["high"] = range_as_measured(self, bounds)
        if answer.paired:
            columns["mean"] = mean
        if answer.working_range is not None:
            columns["range_low"], columns["range_high"] = range_as_measured(self, answer.working_range)
        return pd.DataFrame(columns)

    def to_dict(self) -> dict[str, Any]:
        """The fields, and the 100 closest `rivals`, as plain data for `json.dumps`. Infinity becomes None."""
        settings = ("goal", "delta", "tolerance", "budget", "max_cost")
        rivals = self.rivals().head(_RIVALS_AS_DATA).to_dict("records")
        return {
            **{name: _plain(getattr(self, name)) for name in _PLAIN_FIELDS},
            **{name: getattr(self.settings, name) for name in settings},
            "rivals": [{name: _plain(value) for name, value in row.items()} for row in rivals],
        }

    def __repr__(self) -> str:
        lines = wording.summary(self, self._answer, self.advice, with_rivals=True)
        return "\n".join([self.verdict, *(f"{heading}: {text}" for heading, text in lines)]).replace(
            " \n", "\n"
        )

    def _repr_html_(self) -> str:
        lines = wording.summary(self, self._answer, self.advice, with_rivals=False)
        points = "".join(f"<li><b>{heading}:</b> {html.escape(text)}</li>" for heading, text in lines)
        arms = self.to_dataframe().sort_values(
            ["in_best", "estimate"], ascending=[False, self.settings.sign < 0]
        )
        tables = _html_table(self.rivals(), "Closest rivals", "rivals")
        tables += _html_table(arms, "Arms", "to_dataframe")
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<p><b>{html.escape(self.verdict)}</b></p><ul>{points}</ul>{tables}</div>"

    def __getstate__(self) -> dict[str, Any]:
        _ = self.advice  # now, since it needs the study
        return vars(self) | {"study": None}

    @cached_property
    def _still_needed(self) -> tuple[float, float, float] | None:
        if self.certified or self.max_loss is None or self.study is None:
            return None
        if self.study.progress.samples != self.samples:
            return None
        try:
            row = self.study.plan(self.settings.tolerance, seconds=_SECONDS_TO_PLAN).iloc[0]
        except Error:  # halted, or too few values to tell the size of the noise
            return None
        return float(row["more_items"]), float(row["items_low"]), float(row["items_high"])


class RunError(Error):
    """A run could not go on, as when `measure` returned a value that must be refused."""

    result: Result  # with everything that was measured until then


def summarise(state: State, lock: AbstractContextManager[Any], study: Study) -> Result:
    answer, arms = Answer.of(state, lock), state.problem.arms
    return Result(
        **vars(account_of(state)),
        best=tuple(compress(arms, answer.chosen.tolist())),
        max_loss=None if answer.max_loss is None else max(0.0, float(answer.max_loss)),
        undecided=tuple(compress(arms, (answer.face == OPEN).tolist())),
        queries=study.queries,
        study=study,
        _answer=answer,
    )


def observations(state: State) -> pd.DataFrame:
    import pandas as pd

    problem, ledger, history = state.problem, state.ledger, state.problem.history
    told, spans = ledger.with_values()
    arms, positions, counts = spans.T
    # A retry has a later id than the trials that follow it in its arm's stream.
    places = told.copy()
    places[np.lexsort((positions, arms))] = told[np.argsort(arms, kind="stable")]
    order = np.argsort(places)
    told, arms, positions, counts = told[order], arms[order], positions[order], counts[order]
    early = positions >= np.array(ledger.filled)[arms]
    values = np.frombuffer(b"".join(map(ledger.values, told.tolist())), VALUE)

    ids = np.append(np.full(len(history.values), -1), told.repeat(counts))
    owners = np.append(history.arms, arms.repeat(counts))
    places = np.append(
        history.positions, history.position_of(arms.repeat(counts), joined_ranges(positions, counts))
    )
    columns: dict[str, Any] = {
        "id": pd.arrays.IntegerArray(ids, mask=ids < 0),
        "arm": pd.Series(np.fromiter(problem.arms, object, len(problem.arms))[owners], dtype=object),
    }
    if problem.pools is not None:
        by_arm = np.argsort(owners, kind="stable")
        stretches = np.split(places[by_arm], np.bincount(owners).cumsum()[:-1])
        items = [item for arm, stretch in enumerate(stretches) for item in problem.pools.at(arm, stretch)]
        columns["item"] = pd.Series(items, by_arm, dtype=object).sort_index()
    elif state.settings.paired:
        columns["replicate"] = places
    columns["value"] = np.append(history.values, values)
    columns["failed"] = np.isin(ids, list(state.failures.substituted))
    columns["early"] = np.append(np.zeros(len(history.values), bool), early.repeat(counts))
    if state.recording is not None:
        columns["replayed"] = True
    return pd.DataFrame(columns)


def _html_table(rows: pd.DataFrame, heading: str, method: str) -> str:
    if rows.empty:
        return ""
    shown, hidden = rows.head(_ROWS_SHOWN), len(rows) - _ROWS_SHOWN
    table = shown.assign(arm=shown["arm"].map(wording.name)).to_html(index=False, na_rep="", border=0)
    more = f"<p>{hidden:,} more in <code>{method}()</code></p>" if hidden > 0 else ""
    return f"<p><b>{heading}</b></p>{table}{more}"


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
