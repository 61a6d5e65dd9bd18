"""Checks on the numbers that users give."""

from __future__ import annotations

from math import isfinite
from numbers import Real

from cpe_solvers.errors import Error


def require_amount(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not isfinite(value) or value < 0:
        raise Error(f"{name} must be a finite number of at least 0, not {value!r}")
