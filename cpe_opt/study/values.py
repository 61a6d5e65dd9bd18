"""From what is told to facts: the checks on ids and values, cheap enough to run on every trial."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from cpe_opt.noise import LARGEST_VALUE, Noise
from cpe_opt.study.facts import Corrected, Refused, Told
from cpe_opt.study.ledger import VALUE, Ledger
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error

_ONE = struct.Struct("<d")
_PLAIN = frozenset({float, bool, np.bool_, np.float64, np.float32, np.int64, np.int32})
# How far rounding may take a value past a bound: single precision of the range, double of its ends.
_SHARE_OF_RANGE, _SHARE_OF_ENDS = 2.0**-22, 2.0**-50


class TrialError(Error):
    """What was told for a trial cannot be taken."""

    trial: Any  # its id


class RefusedValueError(TrialError):
    """A value lies outside the stated range. It is stored, and halts the study until one of them changes."""


class Checker:
    """Refuses values that are not numbers, or that lie outside the stated bounds."""

    def __init__(self, arms: Sequence[Hashable], noise: Noise | None) -> None:
        self._arms = arms
        self.noise = None if noise is None else noise.for_arms(arms)
        bounds = self.noise and self.noise.values
        self._low: list[float] = bounds.low.tolist() if bounds else [-LARGEST_VALUE] * len(arms)
        self._high: list[float] = bounds.high.tolist() if bounds else [LARGEST_VALUE] * len(arms)
        self._narrowest = max(self._low), min(self._high)

    def new_facts(
        self, ledger: Ledger, pairs: Iterable[tuple[Any, Any]], correct: bool
    ) -> list[Told | Refused | Corrected]:
        """What is new in these pairs of id and value. It changes nothing, so a fault leaves all untold."""
        pending = ledger.pending
        told: dict[int, bytes] = {}
        closed, refused, corrected = [], {}, {}
        try:
            for trial, value in pairs:
                if type(trial) is not int or (span := pending.get(trial)) is None:
                    span = ledger.span(trial := ledger.known(trial))
                    if trial not in pending and trial not in told:
                        closed.append(trial)
                arm, _, n = span
                if (kind := type(value)) is np.ndarray and value.shape == (n,) and value.dtype == VALUE:
                    values = value.tobytes()
                elif n == 1 and (kind in _PLAIN or (kind is int and abs(value) <= LARGEST_VALUE)):
                    values = _ONE.pack(value)
                else:
                    values = self._convert(arm, value, n).tobytes()
                if told.setdefault(trial, values) is not values:
                    self._require_same(trial, arm, told[trial], values)

            # One look at all the values usually spares a look at each trial's.
            if not _within(b"".join(told.values()), *self._narrowest):
                for trial in list(told):
                    told[trial], fault = self.screen(ledger.arm(trial), told[trial])
                    if fault and trial in pending:
                        refused[trial] = told.pop(trial)

            for trial in closed:
                if trial in ledger.replaced:
                    raise Error(f"trial {trial} failed and is retried under another id, so it takes no value")
                if (values := told.pop(trial)) != (old := ledger.values(trial)) and correct:
                    corrected[trial] = values
                else:
                    self._require_same(trial, ledger.arm(trial), old, values)
        except Error as error:
            refusal = TrialError(str(error))
            refusal.trial = trial
            raise refusal from None
        news: list[Told | Refused | Corrected] = [Told(told)] if told else []
        if refused:
            news.append(Refused(refused))
        if corrected:
            news.append(Corrected(corrected))
        return news

    def screen(self, arm: int, given: bytes) -> tuple[bytes, str]:
        """The values as they are kept and, if they are out of range, how.

        One that only rounding took past a bound becomes the bound.
        """
        if _within(given, low := self._low[arm], high := self._high[arm]):
            return given, ""
        values = np.frombuffer(given, VALUE)
        least, most = float(values.min()), float(values.max())
        for value in (least, most):
            if not abs(value) <= LARGEST_VALUE:
                raise Error(
                    self._about(arm, f"the value {value!r} is not a finite number within ±{LARGEST_VALUE:g}")
                )
        slack = _SHARE_OF_RANGE * (high - low) + _SHARE_OF_ENDS * max(abs(low), abs(high))
        if low - slack <= least and most <= high + slack:
            return values.clip(low, high).tobytes(), ""
        bounds = " to ".join(repr(bound).removesuffix(".0") for bound in (low, high))
        outside = least if least < low - slack else most
        return given, self._about(arm, f"the value {outside!r} is outside the bounds {bounds}")

    def array(self, arm: int, given: Any) -> Vector:
        """Any number of one arm's values, which must be in range."""
        values = self._convert(arm, given)
        kept, fault = self.screen(arm, packed := values.tobytes())
        if fault:
            raise Error(fault)
        return values if kept is packed else np.frombuffer(kept, VALUE)

    def _convert(self, arm: int, given: Any, n: int | None = None) -> Vector:
        try:
            values = np.asarray(given)
            if np.ma.is_masked(given) or values.ndim > 1:
                raise ValueError("not a flat sequence of numbers")
            if values.dtype.kind not in "biuf":
                for value in np.asarray(given, dtype=object).flat:
                    if values.dtype.kind in "mM" or not isinstance(value, numbers.Real | Decimal):
                        raise Error(self._about(arm, f"the value {value!r:.80} is not a number"))
            values = values.astype(VALUE, copy=False).reshape(-1)
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(self._about(arm, f"cannot use the value {given!r:.80}: {error}")) from None
        if n not in (None, len(values)):
            raise Error(self._about(arm, f"the trial asks for {n} value(s), not {len(values)}"))
        return values

    def _require_same(self, trial: int, arm: int, first: bytes, second: bytes) -> None:
        old, new = (np.frombuffer(self.screen(arm, each)[0], VALUE) for each in (first, second))
        for place in np.flatnonzero(old != new)[:1]:
            raise Error(
                f"trial {trial} of arm {self._arms[arm]!r} already has the value {old[place]}, not "
                f"{new[place]}; to mend a typo, use correct(id, value) or `cpe-opt tell --correct`"
            )

    def _about(self, arm: int, fault: str) -> str:
        return f"arm {self._arms[arm]!r}: {fault}"


def _within(packed: bytes, low: float, high: float) -> bool:
    if len(packed) <= _ONE.size:
        return not packed or low <= _ONE.unpack(packed)[0] <= high
    # Several times quicker than min and max on short arrays; either finds a NaN.
    values = np.frombuffer(packed, VALUE)
    return low <= values.item(values.argmin()) and values.item(values.argmax()) <= high
