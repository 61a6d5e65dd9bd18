"""Checks on measured values, cheap enough to run on every trial."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from cpe_opt.noise import LARGEST_VALUE, Noise
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error

# Values travel through a study as the bytes of doubles, which are quick to join and to store.
VALUE = np.dtype("<f8")
_pack_one = struct.Struct("<d").pack
_NUMPY_SCALARS = frozenset({np.bool_, np.int32, np.int64, np.float32, np.float64})
# How far rounding may take a value past a bound: single precision of the range, double of its ends.
_SHARE_OF_RANGE, _SHARE_OF_ENDS = 2.0**-22, 2.0**-50


class OutOfRangeError(Error):
    """The values are numbers, but not all of them lie within the stated bounds."""

    values: Vector


class Checker:
    """Refuses values that are not numbers, or that lie outside the stated bounds."""

    def __init__(self, arms: Sequence[Hashable], noise: Noise | None) -> None:
        self._arms = arms
        self.noise = None if noise is None else noise.for_arms(arms)
        bounds = self.noise and self.noise.values
        self._low: list[float] = bounds.low.tolist() if bounds else [-LARGEST_VALUE] * len(arms)
        self._high: list[float] = bounds.high.tolist() if bounds else [LARGEST_VALUE] * len(arms)

    def pack(self, arm: int, n: int, given: Any) -> bytes:
        """The bytes of a trial's `n` values."""
        if n == 1:
            one = float(given) if type(given) in _NUMPY_SCALARS else given
            if type(given) is np.ndarray and given.shape == (1,) and given.dtype == VALUE:
                one = given.item()
            if isinstance(one, (float, int)) and self._low[arm] <= one <= self._high[arm]:
                return _pack_one(one)
        values = self._convert(arm, given)
        if len(values) != n:
            raise Error(f"arm {self._arms[arm]!r}: the trial asks for {n} value(s), not {len(values)}")
        return self.array(arm, values).tobytes()

    def array(self, arm: int, given: Any) -> Vector:
        """Any number of one arm's values. One that only rounding took past a bound becomes the bound."""
        values, low, high = self._convert(arm, given), self._low[arm], self._high[arm]
        if not len(values):
            return values
        # Several times quicker than min and max on short arrays; either finds a NaN.
        least, most = values.item(values.argmin()), values.item(values.argmax())
        if low <= least and most <= high:
            return values
        for value in (least, most):
            if not abs(value) <= LARGEST_VALUE:
                fault = f"is not a finite number within ±{LARGEST_VALUE:g}"
                raise Error(f"arm {self._arms[arm]!r}: the value {value!r} {fault}")
        slack = _SHARE_OF_RANGE * (high - low) + _SHARE_OF_ENDS * max(abs(low), abs(high))
        if low - slack <= least and most <= high + slack:
            return values.clip(low, high)
        outside = least if least < low - slack else most
        error = OutOfRangeError(
            f"arm {self._arms[arm]!r}: the value {outside!r} is outside the bounds "
            f"{_digits(low)} to {_digits(high)}"
        )
        error.values = values
        raise error

    def _convert(self, arm: int, given: Any) -> Vector:
        if type(given) is np.ndarray and given.dtype == VALUE and given.ndim == 1:
            return given
        try:
            values = np.asarray(given)
            if np.ma.is_masked(given) or values.ndim > 1:
                raise ValueError("not a flat sequence of numbers")
            if values.dtype.kind not in "biuf":
                for value in np.asarray(given, dtype=object).flat:
                    if values.dtype.kind in "mM" or not isinstance(value, numbers.Real | Decimal):
                        raise Error(f"arm {self._arms[arm]!r}: the value {value!r:.80} is not a number")
            return values.astype(VALUE).reshape(-1)
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"arm {self._arms[arm]!r}: cannot use the value {given!r:.80}: {error}") from None


def _digits(number: float) -> str:
    return repr(number).removesuffix(".0")
