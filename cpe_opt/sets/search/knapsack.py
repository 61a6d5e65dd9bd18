"""Quotas under one limit, by dynamic programming over Pareto fronts of cost and total.

Small faces go to the fronts whole, and large ones by their core. A partial choice is keyed by the complex
number count + cost·i. NumPy orders those by count and then by cost, so that one sorted array holds the front
of every count.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cpe_opt.sets.search.branching import decides, is_exact
from cpe_opt.sets.search.faces import per_face
from cpe_opt.sets.search.lagrangian import Priced, PricedSearch
from cpe_opt.sets.search.program import Program
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.family import Family, Margins, Optimum

# A face with more open arms than the first is cut to cores of the other sizes, until one proves enough.
WHOLE, CORES = 40, (24, 48, 96, 192, 384)

Answer = TypeVar("Answer", Optimum, Margins)
Keys = NDArray[np.complex128]

# The most partial choices that one pass may weigh.
MOST_CHOICES = 2_000_000


class Knapsack(Family):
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


class TooManyChoices(Exception):
    """The fronts grew past the bound on work."""


@dataclass(frozen=True, slots=True)
class _Stage:
    """A few arms of one group, decided together."""

    arms: Integers
    options: Mask  # one row each
    keys: Keys
    # Bounds on the count of all arms chosen up to and including this stage.
    least: int
    most: int


@dataclass(frozen=True, slots=True)
class _Front:
    keys: Keys
    totals: Vector
    # Of each entry: its last option, and the entry of the previous front that it extends.
    option: Integers
    previous: Integers


class Fronts:
    """One face of the sets that take `quotas[g]` arms of each group g and cost at most `limit`."""

    def __init__(self, group: Integers, quotas: Integers, costs: Vector, limit: float, fixed: Face) -> None:
        self._inside = fixed == IN
        self._limit = limit - float(costs @ self._inside)
        self._stages: list[_Stage] = []
        self._count = 0
        wanted = quotas - np.bincount(group[self._inside], minlength=len(quotas))
        arms = np.flatnonzero(fixed == OPEN)
        sizes = np.bincount(group[arms], minlength=len(quotas))
        self._possible = bool(((wanted >= 0) & (wanted <= sizes)).all())
        for name in np.flatnonzero(sizes * wanted * self._possible).tolist():
            self._add_group(arms[group[arms] == name], int(wanted[name]), costs)

    def search(self, weights: Vector) -> Optimum | None:
        half = len(self._stages) // 2
        early, late = self._stages[:half], self._stages[: half - 1 if half else None : -1]
        forward, backward = (
            self._sweep(early, weights, forward=True),
            self._sweep(late, weights, forward=False),
        )
        totals, partners = self._complete(forward[-1].keys, backward[-1])
        totals += forward[-1].totals
        if not self._possible or totals.max(initial=-np.inf) == -np.inf:
            return None
        best = np.argmax(totals, keepdims=True)
        chosen = self._inside[None].copy()
        _trace(chosen, early, forward, best)
        _trace(chosen, late, backward, partners[best])
        return Optimum(chosen[0])

    def margins(self, weights: Vector) -> Margins | None:
        stages = self._stages
        if not stages:
            best = self.search(weights)
            nothing = np.empty(0, np.int64)
            if best is None:
                return None
            return Margins(best.chosen, 0.0, np.full(len(weights), np.inf), lambda: (nothing, nothing))
        forward = self._sweep(stages[:-1], weights, forward=True)
        backward = self._sweep(stages[:0:-1], weights, forward=False)

        # For each stage and option: the best total with it, and the entries of both fronts that give it.
        values, links = [], []
        for stage, before, after in zip(stages, forward, reversed(backward), strict=True):
            totals, partners = self._complete(np.add.outer(stage.keys, before.keys), after)
            totals += before.totals
            entries, options = totals.argmax(axis=1), np.arange(len(totals))
            values.append(totals[options, entries] + stage.options @ weights[stage.arms])
            links.append((entries, partners[options, entries]))

        def rebuild(place: int, options: Integers) -> Mask:
            sets = np.tile(self._inside, (len(options), 1))
            sets[:, stages[place].arms] = stages[place].options[options]
            _trace(sets, stages[:place], forward, links[place][0][options])
            _trace(sets, stages[:place:-1], backward, links[place][1][options])
            return sets

        if (top := values[0].max()) == -np.inf:
            return None
        chosen = rebuild(0, np.argmax(values[0], keepdims=True))[0]
        loss, rival = np.full(len(weights), np.inf), np.zeros(len(weights), np.int64)
        for stage, value in zip(stages, values, strict=True):
            flipped = np.where(stage.options != chosen[stage.arms], value[:, None], -np.inf)
            loss[stage.arms], rival[stage.arms] = (
                np.maximum(top - flipped.max(axis=0), 0),
                flipped.argmax(axis=0),
            )

        def differences() -> tuple[Integers, Integers]:
            owners = [stage.arms[loss[stage.arms] < np.inf] for stage in stages]
            rivals = np.concatenate([rebuild(place, rival[arms]) for place, arms in enumerate(owners)])
            rows, others = np.nonzero(rivals != chosen)
            return np.concatenate(owners)[rows], others

        return Margins(chosen, 0.0, loss, differences)

    def _add_group(self, arms: Integers, wanted: int, costs: Vector) -> None:
        width = 16 if wanted == 1 else 5 if wanted == 2 else 4  # about 16 options a stage
        for start, end in pairwise([*range(0, len(arms), width), len(arms)]):
            options = _subsets(end - start, max(wanted - (len(arms) - (end - start)), 0), wanted)
            keys = options.sum(axis=1) + 1j * (options @ costs[arms[start:end]])
            least, most = max(wanted - (len(arms) - end), 0), min(wanted, end)
            self._stages.append(
                _Stage(arms[start:end], options, keys, self._count + least, self._count + most)
            )
        self._count += wanted

    def _sweep(self, stages: list[_Stage], weights: Vector, *, forward: bool) -> list[_Front]:
        """The front before each stage and after the last. Backward, `stages` runs from the end."""
        start = np.zeros(1, np.int64)
        fronts = [_Front(np.zeros(1, complex), np.zeros(1), start, start)]
        work = 0
        for place, stage in enumerate(stages):
            front = fronts[-1]
            if (work := work + len(stage.keys) * len(front.keys)) > MOST_CHOICES:
                raise TooManyChoices
            keys = np.add.outer(stage.keys, front.keys).ravel()
            totals = np.add.outer(stage.options @ weights[stage.arms], front.totals).ravel()
            if forward:
                least, most = stage.least, stage.most
            elif place + 1 < len(self._stages):
                before = self._stages[-place - 2]
                least, most = self._count - before.most, self._count - before.least
            else:
                least = most = self._count
            kept = np.argsort(keys, kind="stable")
            counts = keys.real[kept]
            kept = kept[counts.searchsorted(least) : counts.searchsorted(most, side="right")]
            # Keep an entry only if it beats every cheaper one of its count.
            record = np.maximum.accumulate(keys.real[kept] + 1j * totals[kept])
            kept = np.concatenate([kept[:1], kept[1:][record[1:] != record[:-1]]])
            fronts.append(_Front(keys[kept], totals[kept], *np.divmod(kept, len(front.keys))))
        return fronts

    def _complete(self, keys: Keys, rest: _Front) -> tuple[Vector, Integers]:
        """For each partial choice, the best total that `rest` can add to make it a set, and that entry."""
        room = complex(self._count, self._limit) - keys
        partners = rest.keys.searchsorted(room, side="right") - 1
        fits = (partners >= 0) & (rest.keys.real[partners] == room.real)
        return np.where(fits, rest.totals[partners], -np.inf), partners


def _trace(sets: Mask, stages: list[_Stage], fronts: list[_Front], entries: Integers) -> None:
    """Write into each row of `sets` the choices behind an entry of the front that follows `stages`."""
    for place in range(len(stages), 0, -1):
        stage, front = stages[place - 1], fronts[place]
        sets[:, stage.arms] = stage.options[front.option[entries]]
        entries = front.previous[entries]


@cache
def _subsets(size: int, least: int, most: int) -> Mask:
    picks = [pick for count in range(least, min(most, size) + 1) for pick in combinations(range(size), count)]
    return np.array([[member in pick for member in range(size)] for pick in picks])
