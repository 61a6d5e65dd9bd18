"""The screen: one rival's constraint alone, for all arms at once."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.family import Margins
from cpe_solvers.inquiry import Inquiry, InquirySolver
from cpe_solvers.rounding import rounding_allowance as rounding_allowance


def best_gains(margins: Margins, weights: Vector, rival: Mask) -> Vector:
    """For each arm, an upper bound on ⟨weights, v − rival⟩ over the sets v that differ from `rival` on it."""
    lead = float(weights[margins.chosen & ~rival].sum() - weights[rival & ~margins.chosen].sum())
    return np.where(margins.chosen == rival, lead - margins.loss, lead + margins.excess)


def screen(inquiry: Inquiry) -> None:
    """Rule out each arm whose every challenger breaks the leader's constraint."""
    weights = inquiry.region.against(inquiry.leader)
    inquiry.rule_out(best_gains(inquiry.margins(weights), weights, inquiry.leader) < inquiry.floor)


class Screen(InquirySolver):
    """Says NO or UNKNOWN, in two oracle calls."""

    def pursue(self, inquiry: Inquiry) -> None:
        screen(inquiry)
