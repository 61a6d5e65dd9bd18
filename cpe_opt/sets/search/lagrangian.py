"""The best set of any family under a limit, from that family's own oracle and a price on the limit."""

from __future__ import annotations

import numpy as np

from cpe_opt.sets.search.branching import Relaxed, Search, require_exact
from cpe_opt.sets.search.faces import SetTable, per_face
from cpe_solvers.arrays import OPEN, OUT, Face, Mask, Vector, whole_face
from cpe_solvers.family import Family, Margins, Optimum
from cpe_solvers.linear import Box
from cpe_solvers.rounding import relative_error, rounding_allowance

NODES, THOROUGH_NODES = 500, 100_000
MOST_LISTED = 1_024
_PRICE_STEPS = 30


class Priced(Family):
    """The sets of `parent` whose `costs` total at most `limit`."""

    def __init__(self, parent: Family, costs: Vector, limit: float) -> None:
        self.parent, self.arms, self.costs, self.limit = parent, parent.arms, costs, limit
        # Arms that break the limit even beside every negative cost. Such a cost would drown all the others.
        refunds = float(costs.clip(max=0).sum())
        doubt = relative_error(len(costs)) * (abs(limit) - refunds)
        self.barred = costs > max(limit - refunds + doubt, 0)

    def cheapest(self) -> Optimum | None:
        """The parent's cheapest set, as far as it can tell. It need not be within the limit."""
        face = np.where(self.barred, OUT, OPEN).astype(np.int8)
        return self.parent.search(-self.costs, face) or self.parent.search(-self.costs, whole_face(len(face)))

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        return require_exact(self._run(weights, fixed, THOROUGH_NODES))

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        return self._run(weights, fixed, NODES).optimum()

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        search = self._run(weights, fixed, 1)
        if not search.decides(floor):
            search.run(THOROUGH_NODES, floor)
        return search.optimum()

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        if table := self._table(fixed):
            return table.margins(weights)
        return self._run(weights, fixed, NODES).margins()

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        """None if the sets are too many, or too few among too many of the parent's."""
        if (sets := self.parent.list_sets(fixed, max(limit, MOST_LISTED))) is None:
            return None
        sets = sets[sets @ self.costs <= self.limit]
        return sets if len(sets) <= limit else None

    def _run(self, weights: Vector, fixed: Face, nodes: int) -> PricedSearch:
        search = PricedSearch(self, weights, fixed)
        search.run(nodes)
        return search

    @per_face
    def _table(self, fixed: Face) -> SetTable | None:
        sets = self.list_sets(fixed, MOST_LISTED)
        return None if sets is None else SetTable(sets)


class PricedSearch(Search):
    """For every price p >= 0, a set within the limit totals at most p·limit + max ⟨weights − p·costs, v⟩."""

    def __init__(self, priced: Priced, weights: Vector, fixed: Face) -> None:
        super().__init__(weights, fixed, Box(np.zeros(len(fixed)), np.where(priced.barred, 0.0, 1.0)))
        parent, costs = priced.parent, priced.costs
        self._parent, self._costs, self._limit = parent, costs, priced.limit
        self._shaved = costs - relative_error(parent.common_size() or len(costs)) * np.abs(costs)

    def relax(self, box: Box) -> Relaxed | None:
        parent, costs, weights = self._parent, self._costs, self.weights
        is_open, face = box.low < box.high, box.face()
        if (top := parent.search(weights, face)) is None:
            return None
        bound, price = float(weights @ top.chosen) + top.excess, 0.0
        dear, cheap = top.chosen, top.chosen
        if not self._fits(dear):
            if (thrifty := parent.search(-costs, face)) is None:
                return None
            cheap = thrifty.chosen
            if costs @ cheap - thrifty.excess - rounding_allowance(costs, face) > self._limit:
                return None
        found = cheap if self._fits(cheap) else None

        # Newton's method on the price, between a set over the limit and one within it.
        for _ in range(_PRICE_STEPS if found is not None and dear is not cheap else 0):
            change = dear.astype(float) - cheap
            trial = max(weights @ change, 0.0) / max(costs @ change, np.finfo(float).tiny)
            if (best := parent.search(self._priced(trial), face)) is None:
                break
            if (value := self._ceiling(best.chosen, trial, face) + best.excess) < bound:
                bound, price = value, trial
            settled = self._value(best.chosen, trial) <= max(
                self._value(dear, trial), self._value(cheap, trial)
            )
            if self._fits(best.chosen):
                cheap = best.chosen
                found = cheap if found is None or weights @ cheap > weights @ found else found
            elif not settled:
                dear = best.chosen
            if settled:
                break

        def bounds_by_arm() -> Vector:
            margins = parent.margins(self._priced(price), face)
            if margins is None:
                return np.full((2, len(face)), bound)
            flipped = np.minimum(self._ceiling(margins.chosen, price, face) - margins.loss, bound)
            return np.where([margins.chosen, ~margins.chosen], flipped, bound)

        total = -np.inf if found is None else self.offer(found.astype(float))
        if not is_open.any():
            return Relaxed(total, total, (), bounds_by_arm)
        contested = is_open & (dear != cheap)
        arm = int(np.argmax(np.where(contested if contested.any() else is_open, np.abs(costs), -1)))
        return Relaxed(bound, total, box.split(arm, float(dear[arm])), bounds_by_arm)

    def _fits(self, chosen: Mask) -> bool:
        return bool(self._costs @ chosen <= self._limit)

    def _priced(self, price: float) -> Vector:
        """The weights less the costs at this price, raised by what the parent's sums of those can lose."""
        return self.weights - price * self._shaved

    def _ceiling(self, best: Mask, price: float, face: Face) -> float:
        """The Lagrangian at the parent's best set, which is the best only up to the rounding of the costs."""
        return self._value(best, price) + price * rounding_allowance(self._costs, face)

    def _value(self, chosen: Mask, price: float) -> float:
        """The Lagrangian at a set."""
        return float(self.weights @ chosen + price * (self._limit - self._shaved @ chosen))
