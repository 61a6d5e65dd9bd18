"""Cuts that carry one set's refutation over to every set that the same exchange of arms would improve."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cpe_solvers.arrays import Mask
from cpe_solvers.inquiry import Inquiry
from cpe_solvers.linear import Rows


def dooming_arms(inquiry: Inquiry, rows: Rows, refuted: Mask) -> Iterator[Mask]:
    """Groups of arms, such that no set of the version space agrees with `refuted` on a whole group.

    The `rows` alone must say what a set is. `refuted` differs from its strongest rival by exchanges that
    share no row, such as alternating cycles. Any set that agrees with it on an exchange, and on each row
    that the exchange pushes towards a limit, can make the same exchange, and gains as much by it.
    """
    weights, touches = inquiry.region.favouring(refuted), abs(rows.matrix)
    step = inquiry.search(weights).chosen.astype(np.float64) - refuted
    left = step != 0
    while left.any():
        exchange = np.arange(len(left)) == left.argmax()
        while (linked := left & ~exchange & (touches @ exchange @ touches > 0)).any():
            exchange |= linked
        left &= ~exchange
        if weights @ (step * exchange) > -inquiry.floor:
            push = rows.matrix @ (step * exchange)
            at_risk = ((push > 0) & (rows.high < np.inf)) | ((push < 0) & (rows.low > -np.inf))
            yield exchange | (at_risk @ touches > 0)
