"""Checks for a decision set of your own."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.labels import read_arms
from cpe_opt.testing.counts import check_counts, check_matroid
from cpe_opt.testing.faces import FaultySet, KnownFace, known_faces, small_faces
from cpe_opt.testing.linear import check_linear
from cpe_opt.testing.oracles import check_listing, check_margins, check_oracle

__all__ = ["FaultySet", "check_set"]


def check_set(
    sets: DecisionSet, expected: Iterable[Iterable[Hashable]] | None = None, *, faces: int = 12, seed: int = 0
) -> None:
    """Compare all that `sets` offers with enumeration on random faces. Raises `FaultySet` at the first fault.

    `expected` lists every feasible set. Without it, a face's sets are found by asking `maximize` which
    smaller faces are empty; in a large family, on faces with few open arms.
    """
    read_arms(getattr(sets, "arms", None))
    rng = np.random.default_rng(seed)
    description = sets.linear()
    cases: Iterable[KnownFace] = (
        small_faces(sets, faces, rng) if expected is None else known_faces(sets, expected, faces, rng)
    )
    for face in cases:
        for kind, weights in face.weights(rng).items():
            try:
                check_oracle(face, weights)
                check_margins(face, weights)
            except FaultySet as fault:
                raise FaultySet(f"{fault}. The weights were {kind}") from None
        check_listing(face)
        check_matroid(face, rng)
        check_counts(face, rng)
        if description is not None:
            check_linear(face, description, rng)
