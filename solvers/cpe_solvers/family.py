"""What the tests need to know about a family of feasible sets, and how `maximize` alone supplies it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from cpe_solvers.arrays import IN, OPEN, OUT, Face, Integers, Mask, Vector, lead, on_face
from cpe_solvers.linear import LinearDescription
from cpe_solvers.stopping import checkpoint

# For weights and a face: a set, and the most by which another beats it. None if the face has no set.
Search: TypeAlias = Callable[[Vector, Face], tuple[Mask, float] | None]


@dataclass(frozen=True, slots=True)
class Optimum:
    """The best set found on a face."""

    chosen: Mask
    # Proven: no set of the face has a total above that of `chosen` plus this. 0 for an exact oracle.
    excess: float = 0.0


@dataclass(frozen=True, slots=True)
class Margins:
    """The best set found on a face, and what it costs to change each arm of it.

    The *challenger* of an arm is the best set of the face that differs from `chosen` on that arm.
    """

    chosen: Mask
    excess: float
    # Proven lower bounds on total(chosen) − total(challenger), at least −excess. Infinite for an arm
    # that is fixed or has no challenger.
    loss: Vector
    # Index pairs (a, b): the challenger of a differs from `chosen` on b. Includes (a, a).
    # Only steers sampling.
    differences: Callable[[], tuple[Integers, Integers]]
    # Where `loss` is only a loose bound: the loss of the best challenger found, and infinite if there is
    # none, in which case `differences` has only (a, a). Only steers sampling.
    found_loss: Vector | None = None


class Family(ABC):
    """A family of 0/1 vectors over `arms`. Only `maximize` is required; the rest makes it faster."""

    arms: Sequence[Hashable]
    # The sets are the bases of a matroid, and `margins` is exact.
    is_matroid: bool = False
    # Each set has a known term, which `search`, `margins` and `refute` add to its total.
    has_known: bool = False
    _searches: int = 0

    @abstractmethod
    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        """The set with the largest total on the face, for weights of any sign. None if there is no set."""

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        """Like `maximize`, but free to bound its work and report how far from the best it may be."""
        vars(self)["_searches"] = self._searches + 1  # a user's subclass may be a frozen dataclass
        # Fixed arms add the same to every set, and would only cost a plain oracle its precision.
        chosen = self.maximize(np.where(fixed == OPEN, weights, 0.0), fixed)
        return None if chosen is None else Optimum(np.asarray(chosen, dtype=bool))

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        """The challengers of all open arms at once. None if the face has no set."""
        best = self.search(weights, fixed)
        if best is None:
            return None
        loss = np.full(len(weights), np.inf)
        differing: dict[int, Integers] = {}
        for arm in np.flatnonzero(fixed == OPEN).tolist():
            checkpoint()
            flipped = fixed.copy()
            flipped[arm] = not best.chosen[arm]
            if (rival := self.search(weights, flipped)) is not None:
                drop = (
                    lead(weights, best.chosen, rival.chosen)
                    + self.known(best.chosen)
                    - self.known(rival.chosen)
                )
                loss[arm] = max(drop - rival.excess, -best.excess)
                differing[arm] = np.flatnonzero(rival.chosen != best.chosen)

        def differences() -> tuple[Integers, Integers]:
            owners = np.repeat(np.array(list(differing), np.int64), [len(d) for d in differing.values()])
            return owners, np.concatenate([np.empty(0, np.int64), *differing.values()])

        return Margins(best.chosen, best.excess, loss, differences)

    def screen(self, weights: Vector, fixed: Face, floor: float) -> Margins | None:
        """Like `margins`, for a caller that only asks which challengers have a total below `floor`."""
        return self.margins(weights, fixed)

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        """Like `search`, but works until it finds a total above `floor` or proves that there is none.

        Totals are over the open arms, plus the known term. If both are too hard, the excess says so.
        """
        return self.search(weights, fixed)

    def refute_others(self, weights: Vector, fixed: Face, floor: float, leader: Mask) -> Optimum | None:
        """Like `refute`, over the sets other than `leader`. None if that cannot be done in one solve."""
        return None

    def known(self, chosen: Mask) -> float:
        """A known term that this set attains. Every bound on totals is taken from this figure."""
        return 0.0

    def calls_made(self) -> int | None:
        """How often the user's own oracle has been called so far. None if the family has none."""
        plain = type(self).search is Family.search and type(self).margins is Family.margins
        return self._searches if plain else None

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        """Every set of the face, one per row. None if there are more than `limit`."""
        return self._lister.list_sets(self._farthest, fixed, limit)

    def _farthest(self, weights: Vector, fixed: Face) -> tuple[Mask, float] | None:
        found = self.search(weights, fixed)
        # A known term can outweigh any distance, so the excess then proves nothing about other sets.
        return None if found is None else (found.chosen, np.inf if self.has_known else found.excess)

    @cached_property
    def _lister(self) -> Lister:
        return Lister(len(self.arms))

    def common_size(self) -> int | None:
        """The number of arms in each set, if it is known to be the same for all."""
        return None

    def linear(self) -> LinearDescription | None:
        """The family as linear constraints, which the MIP and LP tests need."""
        return None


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
