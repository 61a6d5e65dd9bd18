"""The base of every error that the toolkit raises on purpose, and the checks made before any work."""

from importlib import import_module
from math import isfinite
from numbers import Real


class Error(Exception):
    """Bad input, or a request that cannot be met. The message names the cause."""


def require_amount(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not isfinite(value) or value < 0:
        raise Error(f"{name} must be a finite number of at least 0, not {value!r}")


def require_ortools(module: str) -> None:
    try:
        import_module(f"ortools.{module}")
    except ImportError as error:
        raise Error(
            f"OR-Tools cannot be loaded ({error}). It cannot share a process with a highspy older "
            "than 1.16: upgrade highspy, or use solver='cbc' or 'lp-cbc'"
        ) from error
