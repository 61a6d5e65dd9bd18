"""The screen: one rival's constraint alone, for all arms at once."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Mask, Vector, lead
from cpe_solvers.family import Margins
from cpe_solvers.inquiry import Inquiry, InquirySolver


def best_gains(margins: Margins, weights: Vector, rival: Mask) -> Vector:
    """For each arm, an upper bound on ⟨weights, v − rival⟩ over the sets v that differ from `rival` on it."""
    ahead = lead(weights, margins.chosen, rival)
    return np.where(margins.chosen == rival, ahead - margins.loss, ahead + margins.excess)


def screened(inquiry: Inquiry, mixture: Vector | None = None) -> Mask:
    """The arms whose every challenger breaks one constraint: the leader's, or a mixture of sets'."""
    region, leader = inquiry.region, inquiry.leader
    weights = region.against(leader if mixture is None else mixture)
    head_start = 0.0 if mixture is None else region.gain(leader, mixture)
    return best_gains(inquiry.margins(weights), weights, leader) < inquiry.floor - head_start


def screen_arm(inquiry: Inquiry, arm: int, mixture: Mask | Vector) -> Mask | None:
    """Rule out one arm in the same way, in a plain oracle call, or else return its best challenger."""
    found = inquiry.oracle.search(inquiry.region.against(mixture), inquiry.flipping(arm))
    if found is None or inquiry.region.gain(found.chosen, mixture) + found.excess < inquiry.floor:
        inquiry.rule_out(arm)
        return None
    return found.chosen


class Screen(InquirySolver):
    """Says NO or UNKNOWN, in two oracle calls."""

    def pursue(self, inquiry: Inquiry) -> None:
        inquiry.rule_out(screened(inquiry))
