"""The matroid rule: the exact test in two oracle calls, for a region with no slack."""

from __future__ import annotations

import numpy as np

from cpe_solvers.inquiry import Inquiry


def matroid_rule(inquiry: Inquiry) -> None:
    """An arm can enter exactly if it does at its highest with all others at their lowest; leaving mirrors it."""
    centre, radius = inquiry.region.centre, inquiry.region.radius
    low, high = inquiry.margins(centre - radius), inquiry.margins(centre + radius)
    reach = 2 * radius + inquiry.tie
    can_enter = low.chosen | (low.loss <= reach)
    can_leave = ~high.chosen | (high.loss <= reach)
    inquiry.confirm(np.where(inquiry.leader, can_leave, can_enter))
    inquiry.rule_out(inquiry.open)
