"""Checks on what is told, before any of it is taken in."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from cpe_opt.study.errors import ClosedTrialError, TrialError
from cpe_opt.study.ledger import PENDING, REPLACED
from cpe_opt.study.state import State
from cpe_opt.study.values import VALUE
from cpe_solvers.errors import Error


def known_id(state: State, id: Any) -> int:
    """A whole float will do, since a row of a DataFrame turns its ids into floats."""
    is_number = isinstance(id, int | float | np.integer) and not isinstance(id, bool)
    if not (is_number and 0 <= id < len(state.ledger.arms) and id == int(id)):
        raise Error(f"no trial has the id {id!r}")
    return int(id)


def news(state: State, trial: int, value: Any) -> bytes | None:
    """A trial's checked values, or None if it has these already."""
    ledger = state.ledger
    values = state.problem.checker.pack(ledger.arms[trial], ledger.counts[trial], value)
    if (offset := ledger.offsets[trial]) == PENDING:
        return values
    if offset == REPLACED:
        raise ClosedTrialError(f"trial {trial} failed and is retried under another id, so it takes no value")
    _require_same(state, trial, ledger.archived(offset, ledger.counts[trial]), values)
    return None


def all_news(state: State, pairs: Iterable[tuple[Any, Any]]) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    for id, value in pairs:
        try:
            values = news(state, trial := known_id(state, id), value)
            if values and (first := found.setdefault(trial, values)) != values:
                _require_same(state, trial, first, values)
        except Error as error:
            refusal = TrialError(str(error))
            refusal.trial = id
            raise refusal from None
    return found


def _require_same(state: State, trial: int, first: bytes, second: bytes) -> None:
    old, new = np.frombuffer(first, VALUE), np.frombuffer(second, VALUE)
    for place in np.flatnonzero(old != new)[:1]:
        which = f"trial {trial} of arm {state.trial(trial).arm!r}"
        raise ClosedTrialError(f"{which} already has the value {old[place]}, not {new[place]}")
