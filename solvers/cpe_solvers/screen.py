"""The screen: one rival's constraint alone, for all arms at once."""

from __future__ import annotations

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.inquiry import Inquiry, InquirySolver
from cpe_solvers.version_space import best_gains as best_gains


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
