"""What the tests need to know about a family of feasible sets, and how `maximize` alone supplies it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cpe_solvers.arrays import (
    IN,
    OPEN,
    OUT,
    Face,
    Integers,
    Mask,
    Vector,
    flipping,
    lead,
    lies_within,
    on_face,
    other_faces,
)
from cpe_solvers.linear import LinearDescription
from cpe_solvers.stopping import checkpoint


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
    # The sets that `list_sets` found last time, and a face of which they are all the sets, if there is one.
    _listed: tuple[Mask, Face | None] | None = None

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
            if (rival := self.search(weights, flipping(fixed, best.chosen, arm))) is not None:
                drop = lead(weights, best.chosen, rival.chosen) + self.known(best.chosen)
                drop -= self.known(rival.chosen)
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
        return self.thorough().search(weights, fixed)

    def refute_others(self, weights: Vector, fixed: Face, floor: float, leader: Mask) -> Optimum | None:
        """Like `refute`, over the sets other than `leader`. None if that cannot be done in one solve."""
        return None

    def quick(self) -> Self:
        """A hard family's view for one run. It keeps the sets that it meets, and steers at little cost."""
        return self

    def thorough(self) -> Self:
        """The same family, with `search` and `margins` working harder to leave no excess."""
        return self

    def known(self, chosen: Mask) -> float:
        """A known term that this set attains. Every bound on totals is taken from this figure."""
        return 0.0

    def calls_made(self) -> int | None:
        """How often the user's own oracle has been called so far. None if the family has none."""
        plain = type(self).search is Family.search and type(self).margins is Family.margins
        return self._searches if plain else None

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        """Every set of the face, one per row. None if there are more than `limit`."""
        return _list_by_search(self, fixed, limit)

    def common_size(self) -> int | None:
        """The number of arms in each set, if it is known to be the same for all."""
        return None

    def linear(self) -> LinearDescription | None:
        """The family as linear constraints, which the MIP and LP tests need."""
        return None


def _list_by_search(family: Family, fixed: Face, limit: int) -> Mask | None:
    """A run's faces only shrink, so the last listing answers most requests without a call."""
    sets, covered = family._listed or (np.empty((0, len(fixed)), dtype=bool), None)
    sets = sets[on_face(sets, fixed)]
    if len(sets) <= limit and (covered is None or not lies_within(fixed, covered)):
        sets = _extend(family, fixed, sets, limit)
        vars(family)["_listed"] = sets, fixed.copy() if len(sets) <= limit else None
    # Sorted, so that the answer does not depend on earlier requests.
    return sets[np.lexsort(np.packbits(sets, axis=1).T)] if len(sets) <= limit else None


def _extend(family: Family, fixed: Face, known: Mask, limit: int) -> Mask:
    """`known` and the face's other sets, up to `limit` + 1. Splits the face until each part holds one set."""
    if not len(known):
        if (first := family.search(np.zeros(len(fixed)), fixed)) is None:
            return known
        known = first.chosen[None]
    found = list(known)
    parts = deque([(fixed, known)])  # large parts first, since there every call finds a set
    while parts and len(found) <= limit:
        checkpoint()
        face, members = parts.popleft()
        if len(members) == 1:
            if (other := _another_set(family, face, members[0])) is None:
                continue
            found.append(other)
            members = np.stack([members[0], other])
        arm = np.abs(2 * members.sum(axis=0) - len(members)).argmin()
        for state in OUT, IN:
            half = face.copy()
            half[arm] = state
            parts.append((half, members[members[:, arm] == state]))
    return np.stack(found)


def _another_set(family: Family, fixed: Face, member: Mask) -> Mask | None:
    away = np.where(member, -1.0, 1.0)
    if (farthest := family.search(away, fixed)) is not None:
        if (farthest.chosen != member).any():
            return farthest.chosen
        # Any other set would be better by 1, unless its known term outweighs that.
        if farthest.excess < 0.5 and not family.has_known:
            return None
    # Only empty faces now prove that there is no other set.
    for face in other_faces(fixed, member, np.flatnonzero(fixed == OPEN).tolist()):
        if (other := family.search(away, face)) is not None:
            return other.chosen
    return None
