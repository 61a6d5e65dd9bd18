"""Checks of a linear description, with SciPy's MIP solver."""

from __future__ import annotations

import numpy as np

from cpe_opt.testing.faces import KnownFace
from cpe_solvers.arrays import OPEN, Face, Mask, Vector
from cpe_solvers.linear import LinearDescription, Rows

_TOLERANCE = 1e-5
_FRACTIONAL_ROUNDS = 3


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

    low, high = description.low.astype(np.float64), description.high.astype(np.float64)
    arms = np.flatnonzero(fixed != OPEN)
    low[arms], high[arms] = np.maximum(low[arms], fixed[arms]), np.minimum(high[arms], fixed[arms])
    if (low > high).any():
        return None
    constraints = [LinearConstraint(block.matrix, block.low, block.high) for block in rows]
    result = milp(
        -objective, integrality=whole.astype(np.int64), bounds=Bounds(low, high), constraints=constraints
    )
    return result.x if result.success else None
