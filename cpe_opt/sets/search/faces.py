"""A family restricted to a face, and weights as a face sees them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

import numpy as np

from cpe_opt.sets.search import counts
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.rounding import common_part, relative_error

Owner = TypeVar("Owner")
Value = TypeVar("Value")

_FACES_KEPT = 4
# Counting compares all pairs of sets, arm by arm.
_COUNTED_SETS, _COUNTING_WORK = 10_000, 2e10


class Restriction(ABC):
    """The sets of one face. It does once all that needs no weights, and ignores those of fixed arms."""

    @abstractmethod
    def search(self, weights: Vector) -> Optimum | None:
        """None if the face turns out to have no set."""

    @abstractmethod
    def margins(self, weights: Vector) -> Margins | None:
        """As `Family.margins`."""

    @abstractmethod
    def list_sets(self, limit: int) -> Mask | None:
        """None if there are more than `limit`."""

    @abstractmethod
    def log_set_bound(self) -> Vector:
        """As `DecisionSet.log_set_counts`, for a face with a set, whose open arms can all be in or out."""


class SetTable(Restriction):
    """Exact answers by matrix products. `sets` has one set per row, and `known` their known terms."""

    def __init__(self, sets: Mask, known: Vector | float = 0.0) -> None:
        self.sets, self.known = sets, known
        self._arms = np.flatnonzero(sets.any(axis=0) & ~sets.all(axis=0))
        self._members = np.ascontiguousarray(sets[:, self._arms].T)
        self._matrix = self._members.astype(float)

    def search(self, weights: Vector) -> Optimum | None:
        if not len(self.sets):
            return None
        return Optimum(self.sets[np.argmax(weights[self._arms] @ self._matrix + self.known)].copy())

    def margins(self, weights: Vector) -> Margins | None:
        if not len(self.sets):
            return None
        totals = weights[self._arms] @ self._matrix + self.known
        best = np.argmax(totals)
        differs = self._members != self._members[:, [best]]
        challengers = np.where(differs, totals, -np.inf).argmax(axis=1)
        loss = np.full(len(weights), np.inf)
        loss[self._arms] = totals[best] - totals[challengers]

        def differences() -> tuple[Integers, Integers]:
            others, owners = np.nonzero(differs[:, challengers])
            return self._arms[owners], self._arms[others]

        return Margins(self.sets[best].copy(), 0.0, loss, differences)

    def list_sets(self, limit: int) -> Mask | None:
        return self.sets.copy() if len(self.sets) <= limit else None

    def log_set_bound(self) -> Vector:
        if len(self.sets) <= _COUNTED_SETS and len(self.sets) ** 2 * len(self._arms) <= _COUNTING_WORK:
            return counts.count_listed(self.sets)
        return np.full(2 * self._members.sum(axis=0).max() + 1, np.log(len(self.sets) - 1))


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
    if common_size is None:
        return weights, fixed, floor
    part = common_part(weights[fixed == OPEN])
    taken = part * (common_size - int(np.count_nonzero(fixed == IN)))
    return weights - part, fixed, floor - taken - relative_error(common_size) * abs(taken)


def swap_margins(weights: Vector, chosen: Mask, arms: Integers, partners: Integers) -> Margins:
    """Each of `arms` is best swapped with its partner; no other arm has a challenger."""
    loss, gaps = np.full(len(weights), np.inf), weights[arms]
    gaps -= weights[partners]
    loss[arms] = np.abs(gaps, out=gaps)
    return Margins(
        chosen, 0.0, loss, lambda: (np.concatenate([arms, arms]), np.concatenate([arms, partners]))
    )


def best_swaps(outside: Integers, inside: Integers, allowed: Mask) -> tuple[Integers, Integers]:
    """The arms that can be swapped, and each one's best partner.

    `allowed[i, j]` says whether `outside[i]` may replace `inside[j]`. Both go from best to worst.
    """
    entering, leaving = allowed.any(axis=1), allowed.any(axis=0)
    arms = np.concatenate([outside[entering], inside[leaving]])
    if not len(arms):
        return arms, arms
    worst_inside = inside[::-1][allowed[:, ::-1].argmax(axis=1)]
    best_outside = outside[allowed.argmax(axis=0)]
    return arms, np.concatenate([worst_inside[entering], best_outside[leaving]])
