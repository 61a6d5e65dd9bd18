"""A family's oracle, with its calls counted and timed."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter

import numpy as np

from cpe_solvers.arrays import Face, Vector
from cpe_solvers.family import Family, Margins, Optimum
from cpe_solvers.linear import LinearDescription

# The most entries in a family's equations for which a dense copy is cheap.
_MOST_CELLS = 2**20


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
        began = perf_counter()
        found = self.family.search(weights, fixed)
        self._charge(began)
        return found

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        began = perf_counter()
        found = self.family.margins(weights, fixed)
        self._charge(began)
        return found

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        began = perf_counter()
        found = self.family.refute(weights, fixed, floor)
        self._charge(began)
        return found

    @cached_property
    def linear(self) -> LinearDescription | None:
        return self.family.linear()

    @cached_property
    def equations(self) -> Vector:
        """Rows of −1, 0 and 1, with a column per arm, that each have the same total on all sets."""
        count = len(self.family.arms)
        rows = np.ones((int(self.family.common_size() is not None), count))
        if self.linear is not None:
            matrix = self.linear.rows.matrix[self.linear.rows.low == self.linear.rows.high]
            if matrix.shape[0] * matrix.shape[1] <= _MOST_CELLS:
                on_arms, on_others = np.split(matrix.toarray(), [count], axis=1)
                # A program may meet a row of decimals only to within a tolerance.
                exact = ~on_others.any(axis=1) & np.isin(on_arms, (-1, 0, 1)).all(axis=1)
                rows = np.vstack([rows, on_arms[exact]])
        return rows

    def _charge(self, began: float) -> None:
        """A user's own oracle is charged each call of its function, however many one question took."""
        seen, now = self._calls_seen, self.family.calls_made()
        self.stats.oracle_calls += 1 if now is None or seen is None else now - seen
        self._calls_seen = now
        self.stats.oracle_seconds += perf_counter() - began
