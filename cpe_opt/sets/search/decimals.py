"""Constraints on numbers that were written in decimal, where 0.1 + 0.2 <= 0.3 must hold."""

from __future__ import annotations

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from cpe_solvers.errors import Error
from cpe_solvers.linear import Rows, row_sums

DIGITS = 1e-12
LARGEST = 1e100


def read_decimal(value: Any, name: str) -> float:
    if isinstance(value, int) and abs(value) > LARGEST:  # it may be past the range of floats
        raise Error(f"{name} must be within ±{LARGEST:g}")
    if not isinstance(value, Real | Decimal | np.bool_) or not abs(float(value)) <= LARGEST:
        raise Error(f"{name} must be a finite number, not {value!r}")
    # A float32 holds 0.1 to seven digits only; its text says what was meant.
    return float(str(value) if isinstance(value, np.floating) else value)


def forgiving(rows: Rows) -> Rows:
    """Each side moved out by what twelve digits leave in doubt. Rows of whole numbers stay exact."""
    data = rows.matrix.data
    fractions = row_sums(rows, data != np.rint(data))
    # A total near a side is made of terms no larger than that side plus whatever cancels.
    cancelling = np.minimum(row_sums(rows, data.clip(min=0)), -row_sums(rows, data.clip(max=0)))
    low, high = (
        side
        + outward * np.where((fractions > 0) | (side != np.rint(side)), np.abs(side) + cancelling, 0) * DIGITS
        for side, outward in ((rows.low, -1), (rows.high, 1))
    )
    return Rows(rows.matrix, low, high)
