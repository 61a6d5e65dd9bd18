"""The bases of a matroid, given its test of independence."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.graphs import components
from cpe_opt.sets.labels import check_size, read_arms
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import best_swaps, per_face, swap_margins
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins
from cpe_solvers.linear import LinearDescription, Rows

MAX_ARMS = 10_000
# The most tests of independence to spend on tighter counts.
_COUNTING_TESTS = 20_000
_AXIOM_TRIALS = 8


class Matroid(DecisionSet):
    """A largest independent set. `independent` takes a frozenset of arms, and must describe a matroid."""

    is_matroid = True

    def __init__(self, arms: Iterable[Hashable], independent: Callable[[frozenset[Any]], bool]) -> None:
        self.arms = read_arms(arms)
        check_size(len(self.arms), MAX_ARMS, "arms for a Matroid")
        if not callable(independent):
            raise Error(f"independent must be a function of a set of arms, not {independent!r}")
        self.independent = independent
        if not independent(frozenset()):
            raise Error("independent must accept the empty set: it says which sets can still be completed")
        self._rank = self._checked_rank()

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        basis = np.flatnonzero(fixed == IN).tolist()
        if not self.independent(self._labels(basis)):
            return None
        basis = self._grow(basis, _ranked(weights, fixed), self._rank)
        chosen = np.zeros(len(fixed), dtype=bool)
        chosen[basis] = True
        return chosen if len(basis) == self._rank else None

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        if (chosen := self.maximize(weights, fixed)) is None:
            return None
        ranked = _ranked(weights, fixed)
        outside, inside = ranked[~chosen[ranked]], ranked[chosen[ranked]]
        basis = self._labels(np.flatnonzero(chosen))
        # Only each row's last entry and each column's first are needed.
        allowed = np.zeros((len(outside), len(inside)), dtype=bool)
        unreplaced = list(range(len(inside)))
        leaving = [self.arms[arm] for arm in inside]
        for row, arm in zip(allowed, outside, strict=True):
            grown = basis | {self.arms[arm]}
            if (worst := next(self._on_circuit(grown, leaving, range(len(inside))), None)) is not None:
                row[[worst, *self._on_circuit(grown, leaving, unreplaced)]] = True
                unreplaced = [place for place in unreplaced if not row[place]]
        return swap_margins(weights, chosen, *best_swaps(outside, inside, allowed))

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        # Each single swap gives a basis, and the parts choose independently.
        if (parts := self._parts(fixed)) is not None:
            at_least = prod(1 + swaps for _, _, swaps in parts)
        elif self.maximize(np.zeros(len(fixed)), fixed) is not None:
            at_least = int((self._tighten(fixed) == OPEN).sum())
        else:
            at_least = 0
        if at_least > limit:
            return None
        return super().list_sets(fixed, limit)

    def common_size(self) -> int:
        return self._rank

    def linear(self) -> LinearDescription:
        """The size of a basis, and the ranks of other sets as they are needed."""
        width = len(self.arms)
        size = constraints.sums(np.zeros(width, np.int64), np.arange(width), width, self._rank, [self._rank])
        return replace(constraints.binary(size), lazy_cuts=self._rank_cut)

    def _describe(self) -> str:
        return f"Matroid({self._rank:,} of {len(self.arms):,} arms)"

    def _checked_rank(self) -> int:
        """Knapsacks and matchings are mistaken for matroids, and would get wrong answers. Most fail here."""
        rng = np.random.default_rng(0)
        bases = [self._grow([], rng.permutation(len(self.arms))) for _ in range(_AXIOM_TRIALS)]
        mixed = [self._grow([], rng.permutation(list({*a, *b}))) for a, b in combinations(bases, 2)]
        if len(ranks := set(map(len, bases + mixed))) > 1:
            raise Error(
                f"this is not a matroid: adding arms greedily ends with {min(ranks)} or with {max(ranks)}, "
                "depending on their order. Use BinaryProgram or .limit() for other constraints"
            )
        return ranks.pop()

    def _log_set_bound(self, fixed: Face) -> Vector | None:
        if not (parts := self._parts(fixed)):
            return None
        inside, outside, _ = zip(*parts, strict=True)
        return counts.by_distance(counts.log_swap_product(inside, outside))

    @per_face
    def _parts(self, fixed: Face) -> list[tuple[int, int, int]] | None:
        """For each connected part of the face: its arms inside and outside one basis, and their swaps."""
        if (chosen := self.maximize(np.zeros(len(fixed)), fixed)) is None:
            return None
        outside, inside = np.flatnonzero((fixed == OPEN) & ~chosen), np.flatnonzero((fixed == OPEN) & chosen)
        if not 0 < len(outside) * len(inside) <= _COUNTING_TESTS:
            return None
        basis, leaving = self._labels(np.flatnonzero(chosen)), [self.arms[arm] for arm in inside.tolist()]
        allowed = np.zeros((len(outside), len(inside)), dtype=bool)
        for row, arm in zip(allowed, outside.tolist(), strict=True):
            row[list(self._on_circuit(basis | {self.arms[arm]}, leaving, range(len(inside))))] = True
        entering, replaced = allowed.nonzero()
        part = components(len(outside) + len(inside), entering, len(outside) + replaced)
        members = part[len(outside) :], part[: len(outside)], part[entering]
        sizes = [np.bincount(each, minlength=part.max() + 1).tolist() for each in members]
        return list(zip(*sizes, strict=True))

    def _on_circuit(self, grown: frozenset[Any], leaving: list[Any], places: Sequence[int]) -> Iterator[int]:
        """`grown` is a basis and one more arm. Yields the places of the arms that can leave, last first."""
        if places and self.independent(grown.difference(map(leaving.__getitem__, places))):
            if len(places) == 1:
                yield places[0]
            else:
                yield from self._on_circuit(grown, leaving, places[len(places) // 2 :])
                yield from self._on_circuit(grown, leaving, places[: len(places) // 2])

    def _rank_cut(self, point: Vector) -> Rows | None:
        """Of the sets of the point's heaviest arms, the one most above its rank, with all that it spans."""
        order = np.argsort(-point)
        basis = np.isin(order, self._grow([], order, self._rank))
        excess = np.cumsum(point[order] - basis)
        if excess.max() <= constraints.VIOLATION:
            return None
        end = excess.argmax() + 1
        spanning = order[:end][basis[:end]]
        labels = self._labels(spanning)
        spanned = [arm in labels or not self.independent(labels | {arm}) for arm in self.arms]
        return constraints.caps([(np.flatnonzero(spanned), len(spanning))], len(point))

    def _grow(self, start: list[int], candidates: Integers, rank: int | None = None) -> list[int]:
        """Add each candidate that keeps the set independent, until there are `rank` arms."""
        grown, labels = list(start), self._labels(start)
        for arm in candidates.tolist():
            if len(grown) == rank:
                break
            if self.independent(larger := labels | {self.arms[arm]}):
                grown.append(arm)
                labels = larger
        return grown

    def _labels(self, arms: Iterable[int]) -> frozenset[Any]:
        return frozenset(self.arms[arm] for arm in arms)


def _ranked(weights: Vector, fixed: Face) -> Integers:
    """The open arms from best to worst."""
    arms = np.flatnonzero(fixed == OPEN)
    return arms[np.argsort(-weights[arms])]
