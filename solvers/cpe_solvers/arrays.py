"""The arrays that pass between layers: weights, sets and faces. Each has one entry per arm, unless stated."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]  # a set of arms, or one such set per row
Integers: TypeAlias = NDArray[np.int64]
Face: TypeAlias = NDArray[np.int8]  # OPEN, OUT or IN for each arm

OPEN, OUT, IN = -1, 0, 1
_SIGNS = np.array([-1.0, 1.0])


def whole_face(arm_count: int) -> Face:
    """The face that fixes no arm."""
    return np.full(arm_count, OPEN, dtype=np.int8)


def face_around(chosen: Mask, is_open: Mask) -> Face:
    """The face that leaves these arms open, and fixes all others as `chosen` has them."""
    return chosen.astype(np.int8) | -is_open.astype(np.int8)  # OPEN has every bit set


def flipping(fixed: Face, chosen: Mask, arm: int) -> Face:
    """The part of the face whose sets differ from `chosen` on this arm."""
    face = fixed.copy()
    face[arm] = not chosen[arm]
    return face


def other_faces(fixed: Face, chosen: Mask, arms: Iterable[int]) -> Iterator[Face]:
    """For each of the arms, the part of the face whose sets first differ from `chosen` on that one."""
    agreeing = fixed.copy()
    for arm in arms:
        yield flipping(agreeing, chosen, arm)
        agreeing[arm] = chosen[arm]


def lies_within(fixed: Face, wider: Face) -> bool:
    return bool(((wider == OPEN) | (wider == fixed)).all())


def on_face(sets: Mask, fixed: Face) -> Mask:
    """Whether each set, one per row, agrees with the fixed arms."""
    return np.asarray(((sets == (fixed == IN)) | (fixed == OPEN)).all(axis=-1))


def lead(weights: Vector, chosen: Mask, rival: Mask) -> float:
    """⟨w, chosen − rival⟩, summed over the differing arms alone, so that shared ones cost no precision."""
    differing = (chosen != rival).nonzero()[0]
    return float(weights[differing].dot(_SIGNS.take(chosen[differing])))


def joined_ranges(starts: Integers, counts: Integers) -> Integers:
    """`range(start, start + count)` for each pair, end to end."""
    shifts: Integers = (starts - (counts.cumsum() - counts)).repeat(counts)
    return np.arange(len(shifts)) + shifts
