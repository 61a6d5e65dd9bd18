"""The exact test on a list of sets, by matrix products."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Integers, Mask, Vector, whole_face
from cpe_solvers.checks import require_amount
from cpe_solvers.errors import Error
from cpe_solvers.family import Family
from cpe_solvers.inquiry import Inquiry, InquirySolver

_BATCH = 64


class Enumerate(InquirySolver):
    """Brute force, for families of at most `limit` sets. YES means a set in the version space."""

    def __init__(self, limit: int = 50_000) -> None:
        require_amount("limit", limit)
        self.limit = int(limit)

    def check(self, family: Family) -> None:
        if family.list_sets(whole_face(len(family.arms)), self.limit) is None:
            raise Error(f"there are more than {self.limit:,} sets, too many to enumerate; use solver='auto'")

    def pursue(self, inquiry: Inquiry) -> None:
        sets = inquiry.oracle.family.list_sets(inquiry.fixed, self.limit)
        if sets is not None:
            decide_listed(inquiry, sets)


def decide_listed(inquiry: Inquiry, sets: Mask) -> None:
    """Answer for all arms, given a list of sets that includes the whole version space."""
    region, leader = inquiry.region, inquiry.leader
    weights = region.against(leader)
    sets = sets[sets @ weights - weights @ leader >= inquiry.floor]
    sets = sets[np.argsort(sets @ -region.centre, kind="stable")]
    # The gain of v on u is ⟨m + r, v⟩ + ⟨r − m, u⟩ − 2⟨r∘v, u⟩.
    points, differs = sets.astype(np.float64), sets != leader
    as_candidate, as_rival = (
        points @ (region.centre + region.radius),
        points @ (region.radius - region.centre),
    )

    def gains(candidates: Integers, rivals: Integers | slice) -> Vector:
        shared = points[candidates] * (2 * region.radius) @ points[rivals].T
        return np.asarray(as_candidate[candidates, None] + as_rival[rivals] - shared)

    untried = np.arange(len(sets))
    while len(untried := untried[(differs[untried] & inquiry.pending).any(axis=1)]):
        batch, untried = untried[:_BATCH], untried[_BATCH:]
        table = gains(batch, slice(None))
        member = table.min(axis=1) >= inquiry.floor
        for witness in sets[batch[member]]:
            inquiry.admit(witness)
        if len(untried):  # the rivals that refuted some of the batch refute most of the rest
            refuters = np.unique(table[~member].argmin(axis=1))
            untried = untried[(gains(untried, refuters) >= inquiry.floor).all(axis=1)]
    inquiry.rule_out(inquiry.open)
