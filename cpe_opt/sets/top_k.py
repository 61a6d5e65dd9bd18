"""A fixed number of arms from each group. Top-k is the case of one group."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain, combinations
from math import comb, prod
from typing import Any

import numpy as np

from cpe_opt.sets.base import Recipe, StructuredSet
from cpe_opt.sets.labels import read_arms, read_count
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import Restriction, swap_margins
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription


class Quotas(StructuredSet):
    """Each arm is in a `group`, and a set takes `quotas[g]` arms of group g."""

    is_matroid = True

    def __init__(self, arms: Sequence[Hashable], group: Integers, quotas: Sequence[int]) -> None:
        self.arms, self._group = arms, group
        self._quotas, self._size = np.array(quotas, dtype=np.int64), sum(quotas)

    def log_set_counts(self, fixed: Face) -> Vector:
        return sets.log_set_bound() if (sets := self._on(fixed)) else counts.log_of([0])

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        sets = self._restrict(fixed)
        return counts.log_of([0, 0, int(sets.winners @ sets.losers) if sets else 0])

    def common_size(self) -> int:
        return self._size

    def quota_groups(self) -> Integers:
        return self._group

    def linear(self) -> LinearDescription:
        width = len(self.arms)
        rows = constraints.sums(self._group, np.arange(width), width, self._quotas, self._quotas)
        return constraints.binary(rows, is_hull=True)

    def _restrict(self, fixed: Face) -> _Contests | None:
        is_in, arms = fixed == IN, (fixed == OPEN).nonzero()[0]
        group = self._group[arms]
        winners = self._quotas - np.bincount(self._group[is_in], minlength=len(self._quotas))
        losers = np.bincount(group, minlength=len(self._quotas)) - winners
        if (closest := np.minimum(winners, losers)).min() < 0:
            return None
        if not (undecided := closest > 0).all():
            is_in[arms[(losers == 0)[group]]] = True
            arms, group = arms[undecided[group]], group[undecided[group]]
        return _Contests(is_in, arms, group, winners[undecided], losers[undecided])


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
        super().__init__(labels, np.zeros(len(labels), np.int64), [self.k])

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
        sizes = [len(members) for members in self.groups.values()]
        super().__init__(arms, np.repeat(np.arange(len(sizes)), sizes), quotas)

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


class _Contests(Restriction):
    """The groups that a face leaves undecided. Each has so many `winners` and `losers` among `arms`."""

    def __init__(
        self, certain: Mask, arms: Integers, group: Integers, winners: Integers, losers: Integers
    ) -> None:
        self._certain, self._arms, self._group = certain, arms, group
        self.winners, self.losers = winners, losers
        # Once ranked: the places that win, and for each place the nearest one across its group's cut.
        sizes = winners + losers
        best_loser = (sizes.cumsum() - losers).repeat(sizes)
        self._wins = np.arange(len(arms)) < best_loser
        self._partner = best_loser - ~self._wins
        if len(sizes) > 1:
            self._group = group.astype(np.min_scalar_type(group.max()))  # NumPy sorts these in linear time

    def search(self, weights: Vector) -> Optimum:
        return Optimum(self._chosen(self._ranked(weights)))

    def margins(self, weights: Vector) -> Margins:
        ranked = self._ranked(weights)
        return swap_margins(weights, self._chosen(ranked), ranked, ranked[self._partner])

    def list_sets(self, limit: int) -> Mask | None:
        if len(self._arms) > limit:  # there are no fewer sets than contenders
            return None
        if prod(map(comb, (self.winners + self.losers).tolist(), self.winners.tolist())) > limit:
            return None
        sets = self._certain[None].copy()
        for name, winners in zip(np.unique(self._group), self.winners, strict=True):
            picks = np.array(list(combinations(self._arms[self._group == name], winners)))
            sets = np.repeat(sets, len(picks), axis=0)
            np.put_along_axis(sets, np.tile(picks, (len(sets) // len(picks), 1)), True, axis=1)
        return sets

    def log_set_bound(self) -> Vector:
        return counts.by_distance(counts.log_swap_product(self.winners.tolist(), self.losers.tolist()))

    def _ranked(self, weights: Vector) -> Integers:
        """The arms by group. Each group has its winners, ending in the worst, and then its best loser."""
        costs = -weights[self._arms]
        if len(self.winners) == 1:
            order = costs.argpartition(cut := int(self.winners[0]))
            worst = costs[order[:cut]].argmax()
            order[worst], order[cut - 1] = order[cut - 1], order[worst]
        else:
            order = np.argsort(costs)
            order = order[np.argsort(self._group[order], kind="stable")]
        return self._arms[order]

    def _chosen(self, ranked: Integers) -> Mask:
        chosen = self._certain.copy()
        chosen[ranked[self._wins]] = True
        return chosen
