"""Quotas under one limit. Small faces go to the Pareto fronts whole, and large ones by their core."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import numpy as np

from cpe_opt.sets.search.branching import decides, is_exact
from cpe_opt.sets.search.engine import Engine
from cpe_opt.sets.search.faces import per_face
from cpe_opt.sets.search.fronts import Fronts, TooManyChoices
from cpe_opt.sets.search.lagrangian import Priced, PricedSearch
from cpe_opt.sets.search.program import Program
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.family import Margins, Optimum

# A face with more open arms than the first is cut to cores of the other sizes, until one proves enough.
WHOLE, CORES = 40, (24, 48, 96, 192, 384)

Answer = TypeVar("Answer", Optimum, Margins)


class Knapsack(Engine):
    """`priced` has a parent that takes `quotas[g]` arms of each group g. `program` is the same family."""

    def __init__(self, priced: Priced, group: Integers, quotas: Integers, program: Program) -> None:
        self._priced, self._group, self._quotas, self._program = priced, group, quotas, program
        self.arms = priced.arms

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        best = self.search(weights, fixed)
        if best is None or is_exact(best, weights, fixed):
            return None if best is None else best.chosen
        return self._program.maximize(weights, fixed)

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        try:
            return self._by_fronts(weights, fixed, Fronts.search, _widen_optimum)
        except TooManyChoices:
            return self._program.search(weights, fixed)

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        best = self.search(weights, fixed)
        if best is None or decides(best, weights, fixed, floor):
            return best
        return self._program.refute(weights, fixed, floor, best.chosen)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        try:
            return self._by_fronts(weights, fixed, Fronts.margins, _widen_margins)
        except TooManyChoices:
            return self._program.margins(weights, fixed)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        return self._program.list_sets(fixed, limit)

    def _by_fronts(
        self,
        weights: Vector,
        fixed: Face,
        ask: Callable[[Fronts, Vector], Answer | None],
        widen: Callable[[Answer, float, Vector], Answer],
    ) -> Answer | None:
        if np.count_nonzero(fixed == OPEN) <= WHOLE:
            return ask(self._whole(fixed), weights)
        search = PricedSearch(self._priced, weights, fixed)
        search.run(1)
        if search.best is None:
            return None
        # The core is the arms that are cheapest to flip at the best price. The rest stay as it has them.
        without, within = search.bounds_by_arm
        flipped = np.where(fixed == OPEN, np.minimum(without, within), -np.inf)
        preferred = np.where(within == without, search.best > 0.5, within > without)
        order = np.argsort(-flipped, kind="stable")
        answer = None
        with suppress(TooManyChoices):
            for size in CORES:
                core = np.where(fixed == OPEN, preferred, fixed).astype(np.int8)
                core[order[:size]] = fixed[order[:size]]
                if (found := ask(self._fronts(core), weights)) is not None:
                    total = search.weights @ found.chosen
                    # Over the sets outside the core.
                    lead = total - flipped[order[size:]].max(initial=-np.inf)
                    reach = np.where(fixed == OPEN, np.where(found.chosen, without, within), -np.inf)
                    answer = widen(found, lead, total - reach)
                    if is_exact(answer, weights, fixed):
                        break
        if answer is None:
            raise TooManyChoices
        return answer

    def _fronts(self, fixed: Face) -> Fronts:
        return Fronts(self._group, self._quotas, self._priced.costs, self._priced.limit, fixed)

    _whole = per_face(_fronts)


def _widen_optimum(core: Optimum, lead: float, priced_loss: Vector) -> Optimum:
    return Optimum(core.chosen, max(-lead, 0.0))


def _widen_margins(core: Margins, lead: float, priced_loss: Vector) -> Margins:
    loss = np.maximum(np.minimum(core.loss, lead), priced_loss)

    def differences() -> tuple[Integers, Integers]:
        owners, others = core.differences()
        rest = np.flatnonzero(np.isinf(core.loss) & np.isfinite(loss))
        return np.append(owners, rest), np.append(others, rest)

    return Margins(core.chosen, max(-lead, 0.0), loss, differences)
