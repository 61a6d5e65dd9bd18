"""Work that depends on the face alone, and weights as a face sees them."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

import numpy as np

from cpe_solvers.arrays import IN, OPEN, Face, Vector
from cpe_solvers.rounding import relative_error

Owner = TypeVar("Owner")
Value = TypeVar("Value")

_FACES_KEPT = 4


def per_face(method: Callable[[Owner, Face], Value]) -> Callable[[Owner, Face], Value]:
    """Keep a method's results for the last few faces. Callers must not change them."""
    slot = f"_recent_{method.__qualname__}"

    @wraps(method)
    def remembering(owner: Owner, fixed: Face) -> Value:
        key = fixed.tobytes()
        recent: list[tuple[bytes, Value]] = vars(owner).get(slot, [])
        if recent and recent[0][0] == key:
            return recent[0][1]
        others = [entry for entry in recent if entry[0] != key]
        value = method(owner, fixed) if len(others) == len(recent) else next(v for k, v in recent if k == key)
        # Replaced whole, so that threads may share a set.
        vars(owner)[slot] = [(key, value), *others[: _FACES_KEPT - 1]]
        return value

    return remembering


def level(weights: Vector, fixed: Face, common_size: int | None) -> Vector:
    """Where all sets have one size, the weights less their common part, which would only cost precision."""
    return levelled(weights, fixed, common_size, 0.0)[0]


def levelled(
    weights: Vector, fixed: Face, common_size: int | None, floor: float
) -> tuple[Vector, Face, float]:
    """The same, with the face and with a floor on totals that is moved to match, and rounded down."""
    if common_size is None or not len(open_weights := weights[fixed == OPEN]):
        return weights, fixed, floor
    part = float(min(max(0.0, open_weights.min()), open_weights.max()))
    taken = part * (common_size - int(np.count_nonzero(fixed == IN)))
    return weights - part, fixed, floor - taken - relative_error(common_size) * abs(taken)
