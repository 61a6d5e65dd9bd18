"""Listing the sets of a face through the oracle alone."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from cpe_solvers.arrays import IN, OPEN, OUT, Face, Mask, Vector
from cpe_solvers.stopping import checkpoint

# For weights and a face: a set, and the most by which another beats it. None if the face has no set.
Search: TypeAlias = Callable[[Vector, Face], tuple[Mask, float] | None]


def on_face(sets: Mask, fixed: Face) -> Mask:
    """Whether each set, one per row, agrees with the fixed arms."""
    return np.asarray(((sets == (fixed == IN)) | (fixed == OPEN)).all(axis=-1))


class Lister:
    """Splits a face until each part holds one set, at two oracle calls a set.

    It keeps what it found last time. A run's faces only shrink, so most requests need no call.
    """

    def __init__(self, arm_count: int) -> None:
        # Some sets, and a face of which they are all the sets, if there is one.
        self._found: tuple[Mask, Face | None] = np.empty((0, arm_count), dtype=bool), None

    def list_sets(self, search: Search, fixed: Face, limit: int) -> Mask | None:
        sets, covered = self._found
        sets = sets[on_face(sets, fixed)]
        complete = covered is not None and bool(((covered == OPEN) | (covered == fixed)).all())
        if not complete and len(sets) <= limit:
            sets = _extend(search, fixed, sets, limit)
            self._found = sets, fixed.copy() if len(sets) <= limit else None
        # Sorted, so that the answer does not depend on earlier requests.
        return sets[np.lexsort(np.packbits(sets, axis=1).T)] if len(sets) <= limit else None


def _extend(search: Search, fixed: Face, known: Mask, limit: int) -> Mask:
    """`known` and the other sets of the face, stopping at one more than `limit`."""
    if not len(known):
        if (first := search(np.zeros(len(fixed)), fixed)) is None:
            return known
        known = first[0][None]
    found = list(known)
    parts = deque([(fixed, known)])  # large parts first, since there every call finds a set
    while parts and len(found) <= limit:
        checkpoint()
        face, members = parts.popleft()
        if len(members) == 1:
            if (other := _another_set(search, face, members[0])) is None:
                continue
            found.append(other)
            members = np.stack([members[0], other])
        arm = np.abs(2 * members.sum(axis=0) - len(members)).argmin()
        for state in OUT, IN:
            half = face.copy()
            half[arm] = state
            parts.append((half, members[members[:, arm] == state]))
    return np.stack(found)


def _another_set(search: Search, fixed: Face, member: Mask) -> Mask | None:
    away = np.where(member, -1.0, 1.0)
    farthest = search(away, fixed)
    if farthest is not None and (farthest[0] != member).any():
        return farthest[0]
    if farthest is not None and farthest[1] < 0.5:  # any other set would be better by 1
        return None
    # The search gave up early. Only empty faces now prove that there is no other set.
    face = fixed.copy()
    for arm in np.flatnonzero(fixed == OPEN):
        face[arm] = not member[arm]
        if (other := search(away, face)) is not None:
            return other[0]
        face[arm] = member[arm]
    return None
