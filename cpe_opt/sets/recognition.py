"""Finding structure in a family that arrives as rows or as an oracle.

A built-in family that matches it is faster and needs fewer samples. One that contains it bounds its counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from cpe_opt.sets.assignment import Assignment
from cpe_opt.sets.base import DecisionSet, Limited
from cpe_opt.sets.graphs import components
from cpe_opt.sets.path import MAX_EDGES, Path
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.program import Program
from cpe_opt.sets.top_k import Quotas
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Family
from cpe_solvers.linear import Rows

# Conflicts are sought among at most this many arms, in this many calls an arm.
MOST_ARMS, CALLS_PER_ARM = 2_500, 8


@dataclass(frozen=True, eq=False)
class Group:
    """Every set has from `least` to `most` of these arms."""

    arms: Integers
    least: int
    most: int


class Grouping:
    """Disjoint groups, chosen among overlapping ones, and the built-in family that they describe, if any."""

    def __init__(self, groups: list[Group], arm_count: int) -> None:
        self._arm_count = arm_count
        groups = [group for group in groups if group.least > 0 or group.most < len(group.arms)]
        # Cover the most arms by exact groups, then by any, and then leave the fewest swaps.
        sizes = np.array([len(group.arms) for group in groups], float)
        most = np.array([group.most for group in groups], float)
        exact = np.array([group.least == group.most for group in groups], bool)
        swaps = most * (sizes - most) + ~exact * sizes
        self._groups = _disjoint(groups, sizes * (1 + exact) - swaps / (swaps.sum() + 1), arm_count)
        crossing = [group for group in groups if group.most == 1 and group not in self._groups]
        self._crossing = _disjoint(
            crossing, np.array([len(group.arms) ** 2.0 for group in crossing]), arm_count
        )

    def log_set_counts(self, fixed: Face) -> Vector:
        """For a face that has a set."""
        free = np.count_nonzero(fixed == OPEN)
        factors = []
        for group in self._groups:
            size = int(np.count_nonzero(fixed[group.arms] == OPEN))
            room = group.most - int(np.count_nonzero(fixed[group.arms] == IN))
            free -= size
            if group.least == group.most:
                factors.append(np.append(0.0, counts.by_distance(counts.log_swaps(room, size - room))[1:]))
            elif room == 1 and size > 1:
                factors.append(counts.log_of([1, size, size - 1]))
            else:
                factors.append(counts.log_binomials(size, min(size, 2 * room)))
        product = counts.log_product([*factors, counts.log_binomials(int(free), int(free))])
        return np.append(-np.inf, product[1:])

    def envelope(self) -> DecisionSet | None:
        """A built-in family, over the arms' positions, that has every set that obeys the groups."""
        groups = self._groups
        if sum(len(group.arms) for group in groups if group.least == group.most) < self._arm_count:
            return None
        if self._crossing and len({group.most for group in groups}) == 1:
            edges = np.column_stack([_membership(side, self._arm_count) for side in (groups, self._crossing)])
            with suppress(Error):  # too large for that class
                return Assignment(dict(enumerate(map(tuple, edges.tolist()))), groups[0].most)
        quotas = [group.most for group in groups]
        return Quotas(range(self._arm_count), _membership(groups, self._arm_count), quotas)


def _disjoint(groups: list[Group], worth: Vector, arm_count: int) -> list[Group]:
    """Groups that share no arm, of about the most worth."""
    if not groups:
        return []
    arms = np.concatenate([group.arms for group in groups])
    if np.bincount(arms).max() == 1:
        return groups
    owners = np.repeat(np.arange(len(groups)), [len(group.arms) for group in groups])
    packing = constraints.binary(constraints.sums(arms, owners, len(groups), 0, np.ones(arm_count)))
    best = Program(packing, len(groups)).search(worth, whole_face(len(groups)))
    return [] if best is None else [groups[index] for index in np.flatnonzero(best.chosen)]


def _membership(groups: list[Group], arm_count: int) -> Integers:
    """Each arm's group. An arm in none gets one of its own."""
    names = len(groups) + np.arange(arm_count)
    for name, group in enumerate(groups):
        names[group.arms] = name
    return names


def groups_in(rows: Rows, arm_count: int) -> list[Group]:
    """From the rows that give some arms one common coefficient. Rows on the same arms are merged."""
    groups: dict[bytes, Group] = {}
    for columns, values, *sides in rows.each():
        if columns and max(columns) < arm_count and len(set(values)) == 1:
            arms, (low, high) = np.array(columns), sorted(side / values[0] for side in sides)
            known = groups.get(arms.tobytes(), Group(arms, 0, len(arms)))
            least, most = max(known.least, np.ceil(low - 1e-9)), min(known.most, np.floor(high + 1e-9))
            groups[arms.tobytes()] = Group(arms, int(least), int(most))
    return list(groups.values())


def flow_envelope(rows: Rows, arm_count: int) -> Path | None:
    """The paths of a graph without cycles, if the equalities say that the arms carry one unit through it."""
    equal = np.flatnonzero(rows.low == rows.high)
    matrix, supply, nodes = rows.matrix[equal].tocsc(), rows.low[equal], len(equal)
    entries = np.diff(matrix.indptr)
    if len(entries) != arm_count or arm_count > MAX_EDGES or (np.abs(matrix.data) != 1).any():
        return None
    if entries.min() < 1 or entries.max() != 2:
        return None

    # Each row may be written as out − in or as in − out. Turn rows until every column's signs are opposite.
    first, last = matrix.indptr[:-1], matrix.indptr[1:] - 1
    one, other = matrix.indices[[first, last]].astype(np.int64)
    clash = (entries == 2) & (matrix.data[first] == matrix.data[last])
    links = np.append(one, one + nodes), np.append(other + nodes * clash, other + nodes * ~clash)
    side = components(2 * nodes, *links)
    if (side[:nodes] == side[nodes:]).any():
        return None
    turn = np.where(side[:nodes] < side[nodes:], 1, -1)

    # One row follows from the others, so it may have been left out.
    other = np.where(entries == 2, other, nodes)
    supply = np.append(supply * turn, -supply @ turn)
    leaves = matrix.data[first] * turn[one] > 0
    tail, head = np.where(leaves, one, other), np.where(leaves, other, one)
    if sorted(supply[supply != 0]) != [-1, 1] or components(nodes + 1, tail, head, strong=True).max() < nodes:
        return None
    edges = dict(enumerate(zip(tail.tolist(), head.tolist(), strict=True)))
    return Path(edges, int(supply.argmax()), int(supply.argmin()))


def recognise(envelope: DecisionSet, rows: Rows, forgiven: Rows) -> DecisionSet | None:
    """A built-in family that is exactly the rows' solutions, given one that has them all.

    That is `envelope` if all its sets meet the rows, and `envelope` under a limit if just one side is missed.
    """
    missed = list(islice(_sides_missed(envelope, rows, forgiven), 2))
    if len(missed) == 1:
        return Limited(envelope, dict(enumerate(missed[0][0].tolist())), missed[0][1])
    return None if missed else envelope


def _sides_missed(envelope: DecisionSet, rows: Rows, forgiven: Rows) -> Iterator[tuple[Vector, float]]:
    everything = whole_face(len(envelope.arms))
    for row, (arms, values, _, _) in enumerate(rows.each()):
        for sign, side, allowed in (1, rows.high, forgiven.high), (-1, rows.low, forgiven.low):
            costs = np.zeros(len(everything))
            costs[arms] = sign * np.array(values)
            if costs.clip(min=0).sum() > sign * allowed[row]:
                dearest = envelope.maximize(costs, everything)
                if dearest is not None and costs @ dearest > sign * allowed[row]:
                    yield costs, sign * side[row]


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
