"""A number of arms from each group."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import chain
from typing import Any

from cpe_opt.sets.base import Recipe
from cpe_opt.sets.labels import read_arms, read_count
from cpe_opt.sets.quotas import Quotas
from cpe_solvers.errors import Error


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
