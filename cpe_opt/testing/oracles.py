"""Checks of `maximize`, `search`, `margins` and `list_sets`."""

from __future__ import annotations

import numpy as np

from cpe_opt.testing.faces import KnownFace
from cpe_solvers.arrays import OPEN, Vector
from cpe_solvers.rounding import rounding_allowance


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
