"""Checks that a solver makes before any work."""

from __future__ import annotations

from importlib import import_module
from math import isfinite
from numbers import Real

from cpe_solvers.errors import Error


def require_amount(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not isfinite(value) or value < 0:
        raise Error(f"{name} must be a finite number of at least 0, not {value!r}")


def require_ortools(module: str) -> None:
    try:
        import_module(f"ortools.{module}")
    except ImportError as error:
        raise Error(
            f"OR-Tools cannot be loaded ({error}). It cannot share a process with highspy, which PuLP "
            "imports if it is installed: uninstall highspy, or use solver='cbc' or 'lp-cbc'"
        ) from error
