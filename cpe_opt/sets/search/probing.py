"""Proving structure by oracle calls. All weights here are small, so that no oracle is strained."""

from __future__ import annotations

import numpy as np

from cpe_opt.sets.search.groups import Group
from cpe_solvers.arrays import IN, Integers, Mask, Vector, whole_face
from cpe_solvers.family import Family

# Conflicts are sought among at most this many arms, in this many calls an arm.
MOST_ARMS, CALLS_PER_ARM = 2_500, 8


def all_arms(family: Family) -> Group:
    """The group of all arms: the fewest and the most that a set can have."""
    ones = np.ones(len(family.arms))
    return Group(np.arange(len(ones)), -_most(family, -ones), _most(family, ones))


def exclusive_groups(family: Family) -> list[Group]:
    """Groups of arms of which no set has two."""
    if len(family.arms) > MOST_ARMS:
        return []
    conflicts = _conflicts(family)
    unexplained = conflicts.copy()
    groups: list[Group] = []
    # Every arm gets a first group before any gets another, so that a bound on their number favours none.
    while unexplained.any() and len(groups) < len(conflicts):
        grouped = np.zeros(len(conflicts), bool)
        for arm in range(len(conflicts)):
            if not grouped[arm] and unexplained[arm].any():
                members = _clique(conflicts, arm, unexplained[arm] * (2 - grouped))
                grouped |= members
                unexplained[np.ix_(members, members)] = False
                groups.append(Group(np.flatnonzero(members), -_most(family, -members.astype(float)), 1))
    return groups


def _most(family: Family, weights: Vector) -> int:
    best = family.search(weights, whole_face(len(weights)))
    return 0 if best is None else int(np.floor(weights @ best.chosen + best.excess + 1e-6))


def _conflicts(family: Family) -> Mask:
    """The pairs of arms that are proven never to be in one set."""
    size, rng = len(family.arms), np.random.default_rng(0)
    together, known = np.eye(size, dtype=bool), np.zeros(size, bool)
    arm = 0
    for _ in range(CALLS_PER_ARM * size):
        face = whole_face(size)
        face[arm] = IN
        # One new partner outweighs all of the jitter, which is there to vary the other members.
        best = family.search(~together[arm] + rng.uniform(0, 0.25 / size, size), face)
        if best is not None:
            fresh = (best.chosen & ~together[arm]).any()
            together[np.ix_(best.chosen, best.chosen)] = True
            if fresh and not together[arm].all():
                continue
        known[arm] = best is not None and best.excess < 0.5
        if (arm := arm + 1) == size:
            break
    return np.asarray(~together & (known | known[:, None]))


def _clique(conflicts: Mask, arm: int, preference: Integers) -> Mask:
    members = np.arange(len(conflicts)) == arm
    candidates = conflicts[arm].copy()
    while candidates.any():
        other = np.argmax(np.where(candidates, preference, -1))
        members[other] = True
        candidates &= conflicts[other]
    return np.asarray(members)
