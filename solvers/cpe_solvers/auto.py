"""The default test: the cheapest sound one first, and a dearer one where samples are at stake."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import OPEN
from cpe_solvers.enumeration import decide_listed
from cpe_solvers.family import Family
from cpe_solvers.inquiry import Inquiry, InquirySolver
from cpe_solvers.matroid import matroid_rule
from cpe_solvers.screen import screened

# How many sets to list: so many for each sample that the undecided arms would cost, within these limits.
_SETS_PER_SAMPLE = 2
_FEWEST_SETS, _MOST_SETS = 64, 4096
_MOST_CELLS = 2**21
_MOST_SETS_BY_ORACLE = 128  # a family with no listing of its own pays two oracle calls a set


class Auto(InquirySolver):
    """The matroid rule where it applies. Elsewhere the screen, and then enumeration if few sets are left."""

    decides_alone = False

    def pursue(self, inquiry: Inquiry) -> None:
        if inquiry.oracle.family.is_matroid:
            matroid_rule(inquiry)
            return
        inquiry.rule_out(screened(inquiry))
        if inquiry.pending.any():
            # The version space lies on this smaller face, and so does the strongest rival of every set.
            face = np.where(inquiry.pending, OPEN, inquiry.leader).astype(np.int8)
            sets = inquiry.oracle.family.list_sets(face, _listing_limit(inquiry))
            if sets is not None:
                decide_listed(inquiry, sets)


def _listing_limit(inquiry: Inquiry) -> int:
    wanted = max(_SETS_PER_SAMPLE * inquiry.worth * np.count_nonzero(inquiry.pending), _FEWEST_SETS)
    by_oracle = type(inquiry.oracle.family).list_sets is Family.list_sets
    return int(
        min(wanted, _MOST_SETS_BY_ORACLE if by_oracle else _MOST_SETS, _MOST_CELLS / len(inquiry.fixed))
    )
