"""Checks for a decision set of your own."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.labels import read_arms
from cpe_opt.testing.faces import FaultySet, KnownFace, known_faces, small_faces
from cpe_solvers.arrays import OPEN, Face, Mask, Vector, whole_face
from cpe_solvers.linear import LinearDescription, Rows
from cpe_solvers.rounding import rounding_allowance

__all__ = ["FaultySet", "check_set"]

_CENTRES = 60
_TOLERANCE = 1e-5
_FRACTIONAL_ROUNDS = 3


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


def check_oracle(face: KnownFace, weights: Vector) -> None:
    # Only `search` must keep its precision beside huge weights on fixed arms.
    largest = np.abs(weights[face.fixed == OPEN]).max(initial=0.0)
    modest = weights.clip(-largest, largest)
    given, fixed = modest.copy(), face.fixed.copy()
    chosen, found = face.family.maximize(given, fixed), face.family.search(weights.copy(), fixed)
    face.require((given == modest).all() and (fixed == face.fixed).all(), "the oracle changed its arguments")
    if _is_empty(face, chosen, "maximize") | _is_empty(face, found, "search") or chosen is None or not found:
        return
    totals, allowance = face.totals(weights), rounding_allowance(weights, fixed)
    best = face.name(face.sets[totals.argmax()])
    short = totals.max() - totals[face.row_of(np.asarray(chosen, dtype=bool), "maximize")]
    # A MIP solver's own tolerance is wider than rounding. `search` must account for it; `maximize` need not.
    face.require(
        short <= 1e8 * allowance, f"maximize gave {face.name(chosen)}, but {best} is better by {short:.3g}"
    )
    short = totals.max() - totals[face.row_of(found.chosen, "search")]
    face.require(
        short <= found.excess + allowance,
        f"search claims to be within {found.excess:.3g} of the best, but {best} is better by {short:.3g}",
    )


def check_margins(face: KnownFace, weights: Vector) -> None:
    margins = face.family.margins(weights.copy(), face.fixed.copy())
    if _is_empty(face, margins, "margins") or margins is None:
        return
    totals, allowance = face.totals(weights), rounding_allowance(weights, face.fixed)
    drops = totals[face.row_of(margins.chosen, "margins")] - totals
    face.require(drops.min() >= -margins.excess - allowance, "the set that margins gave is not the best")
    face.require(np.isposinf(margins.loss[face.fixed != OPEN]).all(), "a fixed arm's loss must be infinite")
    for arm in np.flatnonzero(face.fixed == OPEN).tolist():
        true = drops[face.sets[:, arm] != margins.chosen[arm]].min(initial=np.inf)
        claim = (
            f"margins gives arm {face.family.arms[arm]!r} a loss of {margins.loss[arm]:.6g}, not {true:.6g}"
        )
        face.require(-margins.excess - allowance <= margins.loss[arm] <= true + allowance, claim)
        if face.family.is_matroid:
            face.require(margins.loss[arm] >= true - allowance, f"{claim}; a matroid's must be exact")
    owners, others = margins.differences()
    face.require(
        owners.shape == others.shape and (face.fixed[np.concatenate([owners, others])] == OPEN).all(),
        "the differences of margins must be pairs of open arms",
    )


def check_listing(face: KnownFace) -> None:
    count = len(face.sets)
    listed = face.family.list_sets(face.fixed.copy(), count)
    face.require(listed is not None, f"list_sets gave None for a limit of {count}, the number of sets")
    face.require(
        listed is not None and sorted(map(bytes, listed)) == sorted(map(bytes, face.sets)),
        f"list_sets must give each of the {count} sets once, as a row of booleans",
    )
    if count:
        beyond = face.family.list_sets(face.fixed.copy(), count - 1)
        face.require(beyond is None, f"list_sets must give None for a limit below its {count} sets")


def _is_empty(face: KnownFace, answer: object, source: str) -> bool:
    if len(face.sets):
        face.require(answer is not None, f"{source} gave None, but {face.name(face.sets[0])} is feasible")
    else:
        face.require(answer is None, f"{source} must give None where there is no set")
    return answer is None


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


def check_linear(face: KnownFace, description: LinearDescription, rng: np.random.Generator) -> None:
    arms, width = len(face.fixed), len(description.low)
    rows = [description.rows]
    weights = rng.normal(size=arms)
    objective = np.append(weights * (face.fixed == OPEN), np.zeros(width - arms))
    best = face.totals(weights).max(initial=-np.inf)

    def add_cuts(point: Vector) -> bool:
        if description.lazy_cuts is None or (cuts := description.lazy_cuts(point)) is None:
            return False
        values = np.asarray(cuts.matrix @ point)
        face.require(((values < cuts.low) | (values > cuts.high)).any(), "lazy_cuts gave no violated row")
        rows.append(cuts)
        return True

    for _ in range(_FRACTIONAL_ROUNDS):
        point = _solve(description, rows, face.fixed, objective, np.zeros(width, dtype=bool))
        if point is None or not add_cuts(point):
            break
    if description.is_hull:
        face.require(
            width == arms and description.lazy_cuts is None, "is_hull allows no other columns or cuts"
        )
        face.require(
            point is None or objective @ point <= best + _TOLERANCE, "is_hull, but the LP beats every set"
        )

    while (point := _solve(description, rows, face.fixed, objective, description.whole)) is not None:
        if not add_cuts(point):
            face.require(
                np.allclose(point[:arms], point[:arms].round(), atol=_TOLERANCE), "arms must be whole"
            )
            face.row_of(point[:arms] > 0.5, "the linear description")
            break

    # Few sets can be tried with a solver each. Without other columns, all can be tried without one.
    if width == arms:
        for block in rows:
            values = face.sets @ block.matrix.T
            holds = (values >= block.low - _TOLERANCE) & (values <= block.high + _TOLERANCE)
            _require_feasible(face, face.sets, holds)
        _require_feasible(face, face.sets, (face.sets >= description.low) & (face.sets <= description.high))
    elif len(face.sets):
        tried = face.sets[[face.totals(weights).argmax(), rng.integers(len(face.sets))]]
        points = [
            _solve(description, rows, s.astype(np.int8), objective, np.ones(width, bool)) for s in tried
        ]
        _require_feasible(face, tried, np.array([[point is not None] for point in points]))


def _require_feasible(face: KnownFace, sets: Mask, holds: Mask) -> None:
    """`holds` has a row of conditions for each set."""
    if len(sets):
        feasible = holds.all(axis=1)
        face.require(feasible.all(), f"the linear description excludes {face.name(sets[feasible.argmin()])}")


def _solve(
    description: LinearDescription, rows: list[Rows], fixed: Face, objective: Vector, whole: Mask
) -> Vector | None:
    from scipy.optimize import Bounds, LinearConstraint, milp

    box = description.box.on(fixed)
    if ((box.low < description.low) | (box.high > description.high)).any():
        return None
    constraints = [LinearConstraint(block.matrix, block.low, block.high) for block in rows]
    bounds = Bounds(box.low, box.high)
    result = milp(-objective, integrality=whole.astype(np.int64), bounds=bounds, constraints=constraints)
    return result.x if result.success else None
