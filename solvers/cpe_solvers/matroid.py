"""The matroid rule: the exact test in two oracle calls.

A set is in the version space exactly if it is within the slack of the best for some means in the box. In a
matroid, the cost of forcing an arm in falls with its own weight and rises with every other, so it is least
with that arm at its highest and the others at their lowest. Forcing an arm out mirrors this.
"""

from __future__ import annotations

import numpy as np

from cpe_solvers.inquiry import Inquiry


def matroid_rule(inquiry: Inquiry) -> None:
    centre, radius = inquiry.region.centre, inquiry.region.radius
    low, high = inquiry.margins(centre - radius), inquiry.margins(centre + radius)
    reach = 2 * radius - inquiry.floor
    can_enter = low.chosen | (low.loss <= reach)
    can_leave = ~high.chosen | (high.loss <= reach)
    inquiry.confirm(np.where(inquiry.leader, can_leave, can_enter))
    inquiry.rule_out(inquiry.open)
