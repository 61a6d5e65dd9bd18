"""The default test: the cheapest sound one first."""

from __future__ import annotations

from cpe_solvers.inquiry import Inquiry, InquirySolver
from cpe_solvers.matroid import matroid_rule
from cpe_solvers.screen import screen


class Auto(InquirySolver):
    """The matroid rule where it applies, and the screen elsewhere."""

    def pursue(self, inquiry: Inquiry) -> None:
        if inquiry.oracle.family.is_matroid:
            matroid_rule(inquiry)
        else:
            screen(inquiry)
