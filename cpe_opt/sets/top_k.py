"""Any k arms."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from cpe_opt.sets.base import Recipe
from cpe_opt.sets.labels import read_arms, read_count
from cpe_opt.sets.quotas import Quotas
from cpe_solvers.errors import Error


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
