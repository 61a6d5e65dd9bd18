"""Work that depends on the face alone, and weights as a face sees them."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from cpe_solvers.arrays import OPEN, Face, Vector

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


def common_part(weights: Vector, fixed: Face, common_size: int | None) -> float:
    """Where all sets have one size, what can be taken off every weight. It would only cost precision."""
    if common_size is None or not len(open_weights := weights[fixed == OPEN]):
        return 0.0
    return float(min(max(0.0, open_weights.min()), open_weights.max()))
