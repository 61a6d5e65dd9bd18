"""A family's oracle, with its calls counted and timed."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter
from typing import TypeVar

from cpe_solvers.arrays import OPEN, Face, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Family, Margins, Optimum
from cpe_solvers.linear import LinearDescription

Found = TypeVar("Found", Optimum, Margins)


@dataclass(slots=True)
class Stats:
    """Work done. A solver call is one LP or MIP solve."""

    oracle_calls: int = 0
    oracle_seconds: float = 0.0
    solver_calls: int = 0
    solver_seconds: float = 0.0
    cuts: int = 0


@dataclass
class Oracle:
    """Calls a family and charges the work to `stats`."""

    family: Family
    stats: Stats = field(default_factory=Stats)

    def __post_init__(self) -> None:
        self._calls_seen = self.family.calls_made()

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        return self._charge(perf_counter(), self.family.search(weights, fixed))

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        return self._charge(perf_counter(), self.family.margins(weights, fixed))

    def screen(self, weights: Vector, fixed: Face, floor: float) -> Margins | None:
        return self._charge(perf_counter(), self.family.screen(weights, fixed, floor))

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        return self._charge(perf_counter(), self.family.refute(weights, fixed, floor))

    def refute_others(self, weights: Vector, fixed: Face, floor: float, leader: Mask) -> Optimum | None:
        began, found = perf_counter(), self.family.refute_others(weights, fixed, floor, leader)
        return found and self._charge(began, found)

    @cached_property
    def linear(self) -> LinearDescription | None:
        return self.family.linear()

    def _charge(self, began: float, found: Found | None) -> Found | None:
        """A user's own oracle is charged each call of its function, however many one question took."""
        if (seen := self._calls_seen) is None:
            self.stats.oracle_calls += 1
        else:
            self._calls_seen = now = self.family.calls_made() or 0
            self.stats.oracle_calls += now - seen
        self.stats.oracle_seconds += perf_counter() - began
        return found


def best_set(oracle: Oracle, weights: Vector, fixed: Face) -> Optimum:
    """`search`, on a face that must hold a set."""
    return _present(oracle.search(weights, fixed), fixed)


def challengers(oracle: Oracle, weights: Vector, fixed: Face) -> Margins:
    """`margins`, on a face that must hold a set."""
    return _present(oracle.margins(weights, fixed), fixed)


def _present(found: Found | None, fixed: Face) -> Found:
    if found is not None:
        return found
    if (fixed == OPEN).all():
        raise Error("the decision set has no feasible set")
    raise Error("no feasible set agrees with the fixed arms")
