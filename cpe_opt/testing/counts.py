"""Checks of what a set claims about its shape: its size, its counts, and being a matroid."""

from __future__ import annotations

import numpy as np

from cpe_opt.testing.faces import KnownFace
from cpe_solvers.arrays import OPEN, Mask, Vector, whole_face

_CENTRES = 60


def check_matroid(face: KnownFace, rng: np.random.Generator) -> None:
    if not face.family.is_matroid or not len(face.sets):
        return
    known = set(map(bytes, face.sets))
    for first, second in face.sets[rng.integers(len(face.sets), size=(_CENTRES, 2))]:
        for leaving in np.flatnonzero(first & ~second).tolist():
            swapped = np.tile(first, (int((second & ~first).sum()), 1))
            swapped[:, leaving] = False
            swapped[np.arange(len(swapped)), np.flatnonzero(second & ~first)] = True
            face.require(
                known.intersection(map(bytes, swapped)),
                f"this is not a matroid: no arm of {face.name(second)} can replace "
                f"{face.family.arms[leaving]!r} in {face.name(first)}",
            )


def check_counts(face: KnownFace, rng: np.random.Generator) -> None:
    """A face's sets and edges are also those of the whole family, whose counts are checked with them."""
    family = face.family
    if not len(face.sets):
        return
    size = family.common_size()
    face.require(size is None or (face.sets.sum(axis=1) == size).all(), f"not every set has {size} arms")
    claims = [
        (family.log_set_counts(fixed), family.log_neighbour_counts(fixed))
        for fixed in (face.fixed.copy(), whole_face(len(face.fixed)))
    ]
    width = int((face.fixed == OPEN).sum()) + 1
    most_sets, most_neighbours = (
        np.min([_read_counts(face, claim, width) for claim in kind], axis=0)
        for kind in zip(*claims, strict=True)
    )
    for centre in rng.permutation(face.sets)[:_CENTRES]:
        steps = (face.sets != centre)[:, face.fixed == OPEN]
        steps = steps[steps.any(axis=1)]
        distance = steps.sum(axis=1)
        for d, found in zip(*np.unique(distance, return_counts=True), strict=True):
            around = f"at distance {d} from {face.name(centre)}"
            face.require(
                found <= most_sets[d], f"log_set_counts allows {most_sets[d]:.0f} sets {around}, not {found}"
            )
            if found > most_neighbours[d]:
                found = _count_edges(steps, steps[distance == d])
                face.require(
                    found <= most_neighbours[d],
                    f"log_neighbour_counts allows {most_neighbours[d]:.0f} neighbours {around}, not {found}",
                )


def _read_counts(face: KnownFace, log_counts: Vector, width: int) -> Vector:
    face.require(
        len(log_counts) and log_counts[0] == -np.inf and not np.isnan(log_counts).any(),
        "counts must start with -inf, for distance 0, and hold no NaN",
    )
    counts = np.zeros(width)
    counts[: len(log_counts)] = np.exp(np.minimum(log_counts[:width], 700.0)) * (1 + 1e-9)
    return counts


def _count_edges(steps: Mask, candidates: Mask) -> int:
    """A step from a vertex is an edge unless it is a non-negative combination of other steps."""
    from scipy.optimize import linprog

    known, edges = set(map(bytes, steps)), 0
    for step in candidates:
        parts = steps[~steps[:, ~step].any(axis=1) & (steps != step).any(axis=1)]
        if not len(parts):
            edges += 1
        elif known.isdisjoint(map(bytes, parts ^ step)):
            edges += not linprog(np.zeros(len(parts)), A_eq=parts.T, b_eq=step).success
    return edges
