"""Faces whose sets are known."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import (
    IN,
    OPEN,
    OUT,
    Face,
    Mask,
    Vector,
    face_around,
    flipping,
    on_face,
    other_faces,
    whole_face,
)
from cpe_solvers.errors import Error

_ENUMERATION_CALLS = 1000
_MOST_OPEN_ARMS = 64


class FaultySet(Error, AssertionError):
    """A decision set broke its contract."""


@dataclass(frozen=True)
class KnownFace:
    family: DecisionSet
    fixed: Face
    sets: Mask  # all of them, one per row

    def require(self, holds: object, fault: str) -> None:
        if not holds:
            where = (
                f"with {self.name(self.fixed == IN)} fixed in and {self.name(self.fixed == OUT)} fixed out"
            )
            raise FaultySet(f"{self.family!r}: {fault} ({where})")

    def name(self, chosen: Mask) -> str:
        return reprlib.repr([self.family.arms[arm] for arm in np.flatnonzero(chosen)[:7].tolist()])

    def totals(self, weights: Vector) -> Vector:
        """Of each set's open arms."""
        is_open = self.fixed == OPEN
        return np.asarray(self.sets[:, is_open] @ weights[is_open])

    def row_of(self, chosen: Mask, source: str) -> int:
        self.require(np.shape(chosen) == self.fixed.shape, f"{source} must give one entry for each arm")
        self.require(on_face(chosen, self.fixed), f"{source} gave {self.name(chosen)}, ignoring a fixed arm")
        matches = np.flatnonzero((self.sets == chosen).all(axis=1))
        self.require(len(matches), f"{source} gave {self.name(chosen)}, which is not a feasible set")
        return int(matches[0])

    def weights(self, rng: np.random.Generator) -> dict[str, Vector]:
        """Weights to try, each by a description that helps to explain a failure."""
        mixed, ties = rng.normal(size=len(self.fixed)), rng.integers(-1, 2, len(self.fixed)) / 10
        return {
            "of both signs, near 1": mixed,
            "full of ties and zeros": ties,
            "near 1e-9; scale them before a solver with tolerances sees them": 1e-9 * np.abs(mixed),
            "near -1e9; a bonus that forces a fixed arm must grow with them": -1e9 * np.abs(mixed),
            "near 1e18 on the fixed arms, which `search` and `margins` must leave out of their sums": (
                np.where(self.fixed == OPEN, -mixed, 1e18 * mixed)
            ),
        }


def known_faces(
    family: DecisionSet, expected: Iterable[Iterable[Hashable]], count: int, rng: np.random.Generator
) -> Iterator[KnownFace]:
    """The whole family, and then random faces of it, some of them empty."""
    listed = {frozenset(chosen) for chosen in expected}
    if not listed:
        raise Error("expected must list at least one set")
    if unknown := frozenset().union(*listed).difference(family.arms):
        raise FaultySet(f"{family!r}: {min(map(repr, unknown))} is expected in a set, but is not an arm")
    sets = np.unique([[arm in chosen for arm in family.arms] for chosen in listed], axis=0)
    for number in range(count):
        fixed = _random_face(rng.choice(sets), number / count, rng)
        if number % 3 == 2:
            fixed[rng.integers(len(fixed), size=2)] = rng.integers(2, size=2)
        yield KnownFace(family, fixed, sets[on_face(sets, fixed)])


def small_faces(family: DecisionSet, count: int, rng: np.random.Generator) -> Iterator[KnownFace]:
    """Faces around a random set and its nearest rivals, as large as can be enumerated."""
    whole = whole_face(len(family.arms))
    for number in range(count):
        weights = rng.normal(size=len(whole))
        if (centre := _maximize(family, weights, whole)) is None:
            raise FaultySet(f"{family!r}: maximize finds no set, although no arm is fixed")
        fixed = _random_face(centre, number / count, rng)
        if len(whole) > _MOST_OPEN_ARMS:
            fixed = centre.astype(np.int8)
            for arm in rng.choice(len(whole), 12):
                if (rival := _maximize(family, weights, flipping(whole, centre, arm))) is not None:
                    fixed[rival != centre] = OPEN
                if (fixed == OPEN).sum() > _MOST_OPEN_ARMS:
                    break
        while (sets := _enumerate(family, fixed)) is None:
            fixed = np.where(rng.random(len(fixed)) < 0.25, centre, fixed).astype(np.int8)
        yield KnownFace(family, fixed, sets)


def _random_face(centre: Mask, share: float, rng: np.random.Generator) -> Face:
    return face_around(centre, rng.random(len(centre)) >= share**2)


def _maximize(family: DecisionSet, weights: Vector, fixed: Face) -> Mask | None:
    if (answer := family.maximize(weights.copy(), fixed.copy())) is None:
        return None
    face, chosen = KnownFace(family, fixed, np.empty((0, len(fixed)), dtype=bool)), np.asarray(answer)
    is_mask = chosen.shape == fixed.shape and np.isin(chosen, (0, 1)).all()
    face.require(is_mask, f"maximize must give a 0 or 1 for each arm, not {reprlib.repr(answer)}")
    face.require(on_face(chosen, fixed), f"maximize gave {face.name(chosen)}, ignoring a fixed arm")
    return chosen.astype(bool)


def _enumerate(family: DecisionSet, fixed: Face) -> Mask | None:
    """Splits off each set found, arm by arm. None if there are too many."""
    found: list[Mask] = []
    pending, zeros = [fixed], np.zeros(len(fixed))
    for _ in range(_ENUMERATION_CALLS):
        if not pending:
            return np.array(found, dtype=bool).reshape(-1, len(fixed))
        face = pending.pop()
        if (chosen := _maximize(family, zeros, face)) is None:
            continue
        found.append(chosen)
        pending += other_faces(face, chosen, np.flatnonzero(face == OPEN).tolist())
        if len(pending) > _ENUMERATION_CALLS:
            break
    return None
