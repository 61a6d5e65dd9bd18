"""A fixed number of arms from each group. Top-k is the case of one group."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from math import comb
from typing import Any

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.labels import read_arms, read_count
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import per_face, swap_margins
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription


@dataclass(frozen=True, slots=True)
class _Contests:
    """The groups that a face leaves undecided, numbered afresh."""

    certain: Mask  # the arms in every set
    arms: Integers  # the contenders, group after group
    group: Integers  # of each contender
    starts: Integers  # of each group, in `arms`
    winners: Integers  # how many each group still takes
    losers: Integers
    wins: Mask  # the places that win, once each group is in order of merit
    partner: Integers  # for each place, the nearest one across its group's cut

    def ranked(self, weights: Vector) -> Integers:
        """The contenders, so that each group has its winners, ending in the worst, then its best loser."""
        costs = -weights[self.arms]
        if len(self.starts) == 1:
            order = costs.argpartition(cut := int(self.winners[0]))
            worst = costs[order[:cut]].argmax()
            order[worst], order[cut - 1] = order[cut - 1], order[worst]
        else:
            order = np.argsort(costs)
            order = order[np.argsort(self.group[order], kind="stable")]
        return self.arms[order]

    def chosen(self, ranked: Integers) -> Mask:
        chosen = self.certain.copy()
        chosen[ranked[self.wins]] = True
        return chosen


class Quotas(DecisionSet):
    """The arms come in consecutive groups of the given sizes, and each group has a quota."""

    is_matroid = True

    def __init__(self, arms: Sequence[Hashable], sizes: Sequence[int], quotas: Sequence[int]) -> None:
        self.arms = arms
        self._group = np.repeat(np.arange(len(sizes)), sizes)
        self._quotas = np.array(quotas, dtype=np.int64)
        self._size = sum(quotas)

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        contests = self._contests(fixed)
        return None if contests is None else contests.chosen(contests.ranked(weights))

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        return None if (chosen := self.maximize(weights, fixed)) is None else Optimum(chosen)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        if (contests := self._contests(fixed)) is None:
            return None
        ranked = contests.ranked(weights)
        return swap_margins(weights, contests.chosen(ranked), ranked, ranked[contests.partner])

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        if (contests := self._contests(fixed)) is None:
            return np.empty((0, len(fixed)), dtype=bool)
        if len(contests.arms) > limit or limit < 1:  # there are no fewer sets than contenders
            return None
        groups = list(zip(contests.starts, contests.winners + contests.losers, contests.winners, strict=True))
        total = 1
        for _, size, winners in groups:
            if (total := total * comb(size, winners)) > limit:
                return None
        sets = contests.certain[None].copy()
        for start, size, winners in groups:
            picks = np.array(list(combinations(contests.arms[start : start + size], winners)))
            sets = np.repeat(sets, len(picks), axis=0)
            np.put_along_axis(sets, np.tile(picks, (len(sets) // len(picks), 1)), True, axis=1)
        return sets

    def log_set_counts(self, fixed: Face) -> Vector:
        if (contests := self._contests(fixed)) is None:
            return counts.log_of([0])
        return counts.by_distance(
            counts.log_swap_product(contests.winners.tolist(), contests.losers.tolist())
        )

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        contests = self._contests(fixed)
        return counts.log_of([0, 0, 0 if contests is None else int(contests.winners @ contests.losers)])

    def common_size(self) -> int:
        return self._size

    def quota_groups(self) -> Integers:
        return self._group

    def linear(self) -> LinearDescription:
        width = len(self.arms)
        rows = constraints.sums(self._group, np.arange(width), width, self._quotas, self._quotas)
        return constraints.binary(rows, is_hull=True)

    @per_face
    def _contests(self, fixed: Face) -> _Contests | None:
        is_open, is_in = fixed == OPEN, fixed == IN
        winners = self._quotas - np.bincount(self._group[is_in], minlength=len(self._quotas))
        losers = np.bincount(self._group[is_open], minlength=len(self._quotas)) - winners
        if winners.min() < 0 or losers.min() < 0:
            return None
        certain = is_in | is_open & (losers == 0)[self._group]
        undecided = (winners > 0) & (losers > 0)
        arms = np.flatnonzero(is_open & undecided[self._group])
        winners, losers = winners[undecided], losers[undecided]
        sizes = winners + losers
        starts = np.cumsum(sizes) - sizes
        group = np.repeat(np.arange(len(sizes)), sizes)
        best_loser = (starts + winners)[group]
        wins = np.arange(len(arms)) < best_loser
        narrow = group.astype(np.min_scalar_type(len(sizes)))  # NumPy sorts short integers in linear time
        return _Contests(certain, arms, narrow, starts, winners, losers, wins, best_loser - ~wins)


class TopK(Quotas):
    """Any `k` of the arms.

    >>> import cpe_opt as cpe
    >>> score = {"a": 3, "b": 1, "c": 2}
    >>> cpe.explore(cpe.TopK(score, 2), lambda trial: score[trial.arm], goal="max", budget=100).best
    ('a', 'c')
    """

    def __init__(self, arms: Iterable[Hashable], k: int) -> None:
        labels = read_arms(arms)
        self.k = read_count(k, "k")
        if self.k > len(labels):
            raise Error(f"cannot choose {self.k} arms out of {len(labels)}")
        super().__init__(labels, [len(labels)], [self.k])

    def _recipe(self) -> Recipe:
        return Recipe("TopK", {"arms": list(self.arms), "k": self.k})

    def _describe(self) -> str:
        return f"TopK({self.k:,} of {len(self.arms):,} arms)"


class PerGroup(Quotas):
    """`k` arms from each group. `k` is one number, or a mapping from group to number.

    >>> import cpe_opt as cpe
    >>> score = {"tea": 2, "milk": 1, "cake": 3, "pie": 4}
    >>> menu = cpe.PerGroup({"drink": ["tea", "milk"], "food": ["cake", "pie"]})
    >>> cpe.explore(menu, lambda trial: score[trial.arm], goal="max", budget=100).best
    ('tea', 'pie')
    """

    def __init__(self, groups: Mapping[Any, Iterable[Hashable]], k: int | Mapping[Any, int] = 1) -> None:
        if not isinstance(groups, Mapping):
            raise Error(f"groups must be a mapping from group to arms, not a {type(groups).__name__}")
        self.groups = {
            name: read_arms(groups[name], f"arms of group {name!r}") for name in read_arms(groups, "groups")
        }
        self.k = self._read_quotas(k) if isinstance(k, Mapping) else read_count(k, "k")
        quotas = list(self.k.values()) if isinstance(self.k, dict) else [self.k] * len(self.groups)
        for (name, members), quota in zip(self.groups.items(), quotas, strict=True):
            if quota > len(members):
                raise Error(f"cannot choose {quota} arms out of the {len(members)} in group {name!r}")
        arms = read_arms(chain.from_iterable(self.groups.values()), "arms of all groups")
        super().__init__(arms, [len(members) for members in self.groups.values()], quotas)

    def _recipe(self) -> Recipe:
        groups = {name: list(members) for name, members in self.groups.items()}
        return Recipe("PerGroup", {"groups": groups, "k": self.k})

    def _describe(self) -> str:
        return f"PerGroup({self.common_size():,} of {len(self.arms):,} arms, in {len(self.groups):,} groups)"

    def _read_quotas(self, k: Mapping[Any, int]) -> dict[Hashable, int]:
        if missing := [name for name in self.groups if name not in k]:
            raise Error(f"k has no number for group {missing[0]!r}")
        if unknown := [name for name in k if name not in self.groups]:
            raise Error(f"k names {unknown[0]!r}, which is not a group")
        return {name: read_count(k[name], f"k for group {name!r}", least=0) for name in self.groups}
