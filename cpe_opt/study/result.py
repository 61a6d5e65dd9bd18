"""What a study knows at one moment."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from cpe_opt.queries import RecordedQuery
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study import wording
from cpe_opt.study.answer import Evidence, best_set, gather_evidence
from cpe_opt.study.intervals import intervals
from cpe_opt.study.rounds import TracePoint
from cpe_opt.study.settings import Settings
from cpe_opt.study.state import State
from cpe_solvers.arrays import OPEN, Face, Integers, Mask

if TYPE_CHECKING:
    import pandas as pd

    from cpe_opt.noise import ArmNoise
    from cpe_opt.study.study import Study

_ROWS_SHOWN = 20
_STATES = np.array(["out", "in", "open"])  # indexed by a face


@dataclass(frozen=True)
class _Table:
    arms: tuple[Any, ...]
    evidence: Evidence
    fixed: Face
    chosen: Mask
    noise: ArmNoise | None
    pool_sizes: Integers | None


@dataclass(frozen=True, repr=False, kw_only=True)
class Result:
    """The answer so far, what is proven about it, and what it took."""

    best: tuple[Any, ...]
    certified: bool
    # None while running, or: certified, budget, max_cost, exhausted, only_set, failure, halted,
    # timeout, interrupted, callback.
    stop_reason: str | None
    # With probability 1 − delta, no set beats `best` by more. None without delta; may be infinite.
    max_loss: float | None
    undecided: tuple[Any, ...]  # the arms that are not settled in or out
    samples: int  # values told; history is not counted
    cost: float  # of the trials that were told or failed, at 1 a sample without `price`
    rounds: int
    pending: int
    failures: int
    substituted: int  # failed trials that count with the number of `on_failure`
    history_size: int
    message: str  # which trial failed and why, or the algorithm's advice on halting
    oracle_calls: int
    solver_calls: int
    cuts: int
    oracle_seconds: float = field(compare=False)
    solver_seconds: float = field(compare=False)
    trace: tuple[TracePoint, ...]
    sets: DecisionSet = field(compare=False)
    settings: Settings = field(compare=False)
    queries: Sequence[RecordedQuery] = field(compare=False)  # kept with `record=True`
    # The live study, for its observations or to go on. A pickled result leaves it behind.
    study: Study = field(compare=False)
    error: BaseException | None = field(default=None, compare=False)  # what `measure` raised
    _table: _Table = field(compare=False)

    @property
    def verdict(self) -> str:
        """What is proven, in plain words."""
        return wording.verdict(self)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the verdict rests on, a sentence each."""
        return wording.assumptions(self)

    def to_dataframe(self) -> pd.DataFrame:
        """A row per arm: arm, estimate, samples, state (in, out or open) and in_best.

        With delta, also low and high: intervals that all hold together with probability 1 − delta. They are
        wider than the certificate needs, so they may overlap in a certified result.
        """
        import pandas as pd

        table, sign, delta = self._table, self.settings.sign, self.settings.delta
        tally = table.evidence.everything
        columns = {
            "arm": pd.Series(list(table.arms), dtype=object),
            "estimate": np.where(tally.counts > 0, sign * tally.means + 0.0, np.nan),
            "samples": tally.counts,
            "state": _STATES[table.fixed],
            "in_best": table.chosen,
        }
        if delta is not None and table.noise is not None:
            bounds = intervals(table.evidence.unbroken, table.noise, delta, table.pool_sizes)
            bounds = bounds if sign > 0 else bounds.negated()
            columns |= {"low": bounds.low + 0.0, "high": bounds.high + 0.0}
        return pd.DataFrame(columns)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data for `json.dumps`. An infinite `max_loss` becomes None."""
        counts = "samples cost rounds pending failures history_size oracle_calls solver_calls cuts"
        times = "oracle_seconds solver_seconds"
        return {
            "best": _plain(self.best),
            "certified": self.certified,
            "stop_reason": self.stop_reason,
            "max_loss": _plain(self.max_loss),
            "undecided": _plain(self.undecided),
            **{name: getattr(self, name) for name in f"{counts} {times} message verdict".split()},
            "assumptions": list(self.assumptions),
            **{
                name: getattr(self.settings, name)
                for name in ("goal", "delta", "tolerance", "budget", "max_cost")
            },
        }

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"{name}: {text}" for name, text in wording.summary(self))])

    def _repr_html_(self) -> str:
        lines = "".join(
            f"<li><b>{name}:</b> {html.escape(text)}</li>" for name, text in wording.summary(self)
        )
        rows = self.to_dataframe().sort_values(
            ["in_best", "estimate"], ascending=[False, self.settings.sign < 0]
        )
        shown, hidden = rows.head(_ROWS_SHOWN), len(rows) - _ROWS_SHOWN
        table = shown.assign(arm=shown["arm"].map(wording.name)).to_html(index=False, na_rep="", border=0)
        more = f"<p>{hidden:,} more in <code>to_dataframe()</code></p>" if hidden > 0 else ""
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<p><b>{html.escape(self.verdict)}</b></p><ul>{lines}</ul>{table}{more}</div>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"study": None}


def summarise(state: State, study: Study) -> Result:
    problem, ledger, rounds = state.problem, state.ledger, state.rounds
    rounds.check_intact()
    evidence, fixed = gather_evidence(state), rounds.algorithm.fixed.copy()
    chosen, max_loss = best_set(state, evidence.everything)
    failed = [
        f"Trial {trial} of arm {problem.arms[ledger.arms[trial]]!r} failed"
        + (f": {reason}" if reason else ".")
        for trial, reason in state.blocking.items()
    ]
    return Result(
        best=tuple(compress(problem.arms, chosen.tolist())),
        certified=rounds.certified,
        stop_reason=state.stop_reason,
        max_loss=None if max_loss is None else max(0.0, float(max_loss)),
        undecided=tuple(compress(problem.arms, (fixed == OPEN).tolist())),
        samples=ledger.samples,
        cost=ledger.cost(),
        rounds=len(rounds.trace),
        pending=len(ledger.pending),
        failures=state.failures,
        substituted=len(state.substituted),
        history_size=len(problem.history.values),
        message=rounds.halt or next(iter(failed), ""),
        trace=tuple(rounds.trace),
        sets=problem.sets,
        settings=state.settings,
        queries=study.queries,
        study=study,
        _table=_Table(problem.arms, evidence, fixed, chosen, rounds.task.noise, rounds.task.pool_sizes),
        **asdict(rounds.work),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
