"""Groups of arms of which every set has a known number, and the counts that follow from them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from cpe_opt.sets.assignment import Assignment
from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.per_group import PerGroup
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.program import Program
from cpe_opt.sets.search.reordered import Reordered
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Vector, whole_face
from cpe_solvers.errors import Error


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
        members = {name: group.arms.tolist() for name, group in enumerate(groups)}
        return Reordered(PerGroup(members, {name: group.most for name, group in enumerate(groups)}))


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
