"""Checks on measured values, cheap enough to run on every trial."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from cpe_opt.noise import LARGEST_VALUE, ArmNoise
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error

# Values travel through a study as the bytes of doubles, which are quick to join and to store.
VALUE = np.dtype("<f8")
_pack_one = struct.Struct("<d").pack
_NUMPY_SCALARS = frozenset({np.bool_, np.int32, np.int64, np.float32, np.float64})


class Checker:
    """Refuses values that are not numbers, or that lie outside the stated bounds."""

    def __init__(self, arms: Sequence[Hashable], noise: ArmNoise | None) -> None:
        self._arms = arms
        bounds = noise and noise.values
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
        values = self.array(arm, given)
        if len(values) != n:
            raise Error(f"arm {self._arms[arm]!r}: the trial asks for {n} value(s), not {len(values)}")
        return values.tobytes()

    def array(self, arm: int, given: Any) -> Vector:
        """Any number of one arm's values."""
        ready = type(given) is np.ndarray and given.dtype == VALUE and given.ndim == 1
        values: Vector = given if ready else self._convert(arm, given)
        if len(values):
            # Several times quicker than min and max on short arrays; either finds a NaN.
            least, most = values.item(values.argmin()), values.item(values.argmax())
            if not self._low[arm] <= least:
                self._refuse(arm, least)
            if not most <= self._high[arm]:
                self._refuse(arm, most)
        return values

    def _convert(self, arm: int, given: Any) -> Vector:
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

    def _refuse(self, arm: int, value: float) -> NoReturn:
        bounds = f"is outside the bounds {self._low[arm]:.15g} to {self._high[arm]:.15g}"
        fault = bounds if np.isfinite(value) else "is not a finite number"
        raise Error(f"arm {self._arms[arm]!r}: the value {value!r} {fault}")
