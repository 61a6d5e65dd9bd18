"""A family known only by the user's oracle."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.labels import check_size, read_arms
from cpe_opt.sets.recognition import Grouping, all_arms, exclusive_groups
from cpe_opt.sets.search import counts
from cpe_opt.sets.search.branching import Pool, Relaxed, Search
from cpe_opt.sets.search.faces import SetTable, level, levelled, per_face
from cpe_solvers.arrays import IN, OPEN, Face, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import Box
from cpe_solvers.rounding import relative_error
from cpe_solvers.stopping import checkpoint

MAX_ARMS = 20_000
MOST_LISTED = 512
# A quick view lists at most this many sets, and calls for at most this many challengers in `margins`.
QUICKLY_LISTED, PROBES = 32, 30
# An answer is checked against this many earlier ones. It may trail them by this share of the largest weight.
REMEMBERED, SLOPPINESS = 16, 1e-6


class OracleSet(DecisionSet):
    """Whatever `oracle` can return. It maps one weight per arm, of any sign, to the best set as 0s and 1s.

    >>> import cpe_opt as cpe
    >>> cpe.OracleSet(["a", "b", "c"], lambda weights: weights.argsort().argsort() > 0).common_size()
    2
    """

    def __init__(self, arms: Iterable[Hashable], oracle: Callable[[Vector], ArrayLike]) -> None:
        self.arms = read_arms(arms)
        check_size(len(self.arms), MAX_ARMS, "arms")
        if not callable(oracle):
            raise Error(f"oracle must be a function from weights to a 0/1 array, not {oracle!r}")
        self.oracle = oracle
        self._earlier = np.empty((0, len(self.arms)))
        self._size: int | None = None
        self._pool: Pool | None = None  # only a quick view has one
        self._calls = [0]  # shared with the views
        # Opposite weights show up an oracle that minimises, or that drops signs, before anything is measured.
        for weights in np.random.default_rng(0).uniform(-1, 1, (3, len(self.arms))):
            self._ask(weights, 0.0)
            self._ask(-weights, 0.0)
        self._all_arms = all_arms(self)
        if self._all_arms.least == self._all_arms.most:
            self._size = self._all_arms.most

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        best = self.search(weights, fixed)
        return None if best is None else best.chosen

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        """The oracle knows no faces, so a fixed arm gets a weight that outweighs all open arms together."""
        is_open, inside = fixed == OPEN, fixed == IN
        open_weights = np.where(is_open, level(weights, fixed, self._size), 0.0)
        # A power of two loses nothing, and gives the oracle numbers near 1 in any unit.
        unit = math.ldexp(1.0, math.frexp(np.abs(open_weights).max())[1] - 1)
        open_weights /= unit
        force = math.ceil(np.abs(open_weights).sum()) + 1.0
        # What the oracle's own sums can lose beside such weights.
        blur = 0.0 if is_open.all() else relative_error(len(fixed)) * force * (1 + np.count_nonzero(inside))
        chosen = self._ask(np.where(is_open, open_weights, np.where(inside, force, -force)), blur)
        if not (is_open | (chosen == inside)).all():
            return None
        return Optimum(chosen, float(blur * unit) if open_weights.any() else 0.0)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        if table := self._table(fixed):
            return table.margins(weights)
        if self._pool is None:
            return super().margins(weights, fixed)
        search = _OracleSearch(self, level(weights, fixed, self._size), fixed, self._pool)
        return search.steer(PROBES * self._pool.advance(search.weights, fixed), 1)

    def screen(self, weights: Vector, fixed: Face, floor: float) -> Margins | None:
        if self._pool is None or self._table(fixed):
            return self.margins(weights, fixed)
        weights, fixed, floor = levelled(weights, fixed, self._size, floor)
        return _OracleSearch(self, weights, fixed, self._pool).screen(floor, 1)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        return super().list_sets(fixed, limit if self._pool is None else min(limit, QUICKLY_LISTED))

    def quick(self) -> Self:
        # Without what earlier runs have found out, so that this one does not depend on them.
        view = copy.copy(self)
        for name in [name for name in vars(view) if name.startswith(("_recent_", "_listed"))]:
            delattr(view, name)
        view._pool = Pool(len(self.arms), len(self.arms))
        return view

    def thorough(self) -> Self:
        view = copy.copy(self)
        view._pool = None
        return view

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        return self.search(weights, fixed)

    def calls_made(self) -> int:
        return self._calls[0]

    def common_size(self) -> int | None:
        return self._size

    def _log_set_bound(self, fixed: Face) -> Vector:
        grouping, envelope = self._structure
        inherited = envelope.log_set_counts(fixed) if envelope else None
        return counts.least(grouping.log_set_counts(fixed), inherited)

    @cached_property
    def _structure(self) -> tuple[Grouping, DecisionSet | None]:
        grouping = Grouping([self._all_arms, *exclusive_groups(self)], len(self.arms))
        return grouping, grouping.envelope()

    @per_face
    def _table(self, fixed: Face) -> SetTable | None:
        sets = self.list_sets(fixed, MOST_LISTED)
        return None if sets is None else SetTable(sets)

    def _ask(self, weights: Vector, blur: float) -> Mask:
        checkpoint()
        self._calls[0] += 1
        answer = self.oracle(weights.copy())
        try:
            values = np.asarray(answer, dtype=float)
        except (TypeError, ValueError):
            values = np.empty(0)
        chosen = values > 0.5
        if values.shape != weights.shape or not (np.abs(values - chosen) < 1e-5).all():
            raise Error(
                f"the oracle must return a 0 or 1 for each of the {len(weights)} arms, not {answer!r:.200}"
            )
        earlier = self._earlier
        shortfall = (earlier @ weights).max(initial=-np.inf) - weights @ chosen
        if shortfall > blur + SLOPPINESS:
            raise Error(
                "the oracle is not exact: it returned a set with a lower total than one that it had returned "
                "before. It must maximise for weights of any sign, and a MIP solver's gap must be set to 0"
            )
        self._earlier = np.vstack([chosen, earlier[: REMEMBERED - 1]])
        if self._pool is not None:
            self._pool.add(chosen.astype(float), 0.0)
        return chosen


class _OracleSearch(Search):
    """Each node is one call, which solves it."""

    def __init__(self, family: OracleSet, weights: Vector, fixed: Face, pool: Pool) -> None:
        super().__init__(weights, fixed, Box(np.zeros(len(fixed)), np.ones(len(fixed))), pool)
        self._family = family
        self.run(1)

    def relax(self, box: Box) -> Relaxed | None:
        if (best := self._family.search(self.weights, box.face())) is None:
            return None
        total = self.offer(best.chosen.astype(float))
        return Relaxed(total + best.excess, total)
