"""Finding sets of the version space with the oracle alone."""

from __future__ import annotations

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.inquiry import Inquiry

# The share of the largest weight below which numerical solvers cannot tell totals apart.
RESOLUTION = 1e-7
_CLIMBS = 4


def shortfall(inquiry: Inquiry, point: Mask | Vector) -> float | None:
    """By how much a whole or fractional point breaks its worst constraint; 0 if it breaks none.

    None if the oracle found no broken constraint but could not prove that there is none.
    """
    rival = inquiry.search(inquiry.region.favouring(point))
    proven = rival.excess <= RESOLUTION * inquiry.scale
    if proven:
        inquiry.admit(rival.chosen)  # it is best for some means in the box
    missing = inquiry.floor - inquiry.region.gain(point, rival.chosen)
    if missing <= 0:
        return 0.0 if proven else None
    inquiry.rivals.setdefault(rival.chosen.tobytes(), rival.chosen)
    return missing


def try_witness(inquiry: Inquiry, candidate: Mask) -> float | None:
    """A set's shortfall. With none, it becomes a witness."""
    missing = shortfall(inquiry, candidate)
    if missing == 0:
        inquiry.admit(candidate)
    return missing


def seek_witness(inquiry: Inquiry, arm: int) -> None:
    """Local search among the arm's challengers: move to the best one at the corner that favours the last."""
    region, face = inquiry.region, inquiry.flipping(arm)
    current: Mask | None = None
    for _ in range(_CLIMBS):
        weights = region.against(inquiry.leader) if current is None else region.favouring(current)
        found = inquiry.oracle.search(weights, face)
        if found is None:
            inquiry.rule_out(arm)
            return
        stuck = current is not None and (found.chosen == current).all()
        if stuck or region.gain(found.chosen, inquiry.leader) < inquiry.floor:
            return
        current = found.chosen
        try_witness(inquiry, current)
        if not inquiry.pending[arm]:
            return
