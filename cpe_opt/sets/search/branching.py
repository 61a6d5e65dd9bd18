"""Branch and bound over any relaxation, with a bound on work and a proven excess.

It serves where no MIP solver can (an oracle under a limit, lazy cuts, numbers of very uneven size), and for
trees of a few nodes, which it closes before a solver has started. benchmarks/programs.py measures that.
"""

from __future__ import annotations

import heapq
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector, lies_within
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import Box
from cpe_solvers.rounding import EPSILON, relative_error, rounding_allowance
from cpe_solvers.stopping import checkpoint

# Nodes for all the arms of one call of `margins`, and for finding any set at all.
PROBING_NODES, FEASIBILITY_NODES = 100, 20_000
# The fruitless searches that end a call of `steer`, and of `screen`. A long one counts once for this
# many nodes.
STEERING_FAILURES, SCREENING_FAILURES, FAILURE_NODES = 5, 2, 5
# A challenger is much better than the last if it has at most this share of its loss.
MUCH_BETTER = 0.8
# A box that can gain no more than this share of the weights is left closed, and counts towards the excess.
NEGLIGIBLE = 1e-12
# The share of the weights that a MIP solver's tolerances may leave in doubt.
SOLVER_DOUBT = 1e-6
# What a pool keeps.
_MOST_NUMBERS, _CEILINGS_KEPT = 400_000, 8


@dataclass(frozen=True, slots=True)
class Relaxed:
    """What a relaxation knows about the sets in a box."""

    bound: float  # proven: none has a higher total
    found: float = -math.inf  # the total of one of them, which has been offered
    parts: tuple[Box, ...] = ()  # smaller boxes that hold all the others that may be better
    # Two rows: for each arm, bounds on the totals of the sets without it and of those with it.
    bounds_by_arm: Callable[[], Vector] | None = None


def is_exact(best: Optimum | Margins, weights: Vector, fixed: Face) -> bool:
    """Whether the excess is no more than rounding."""
    negligible = NEGLIGIBLE * float(np.abs(weights[fixed == OPEN]).sum())
    return best.excess <= negligible + 4 * rounding_allowance(weights, fixed)


def decides(best: Optimum, weights: Vector, fixed: Face, floor: float) -> bool:
    """Whether this set is above the floor, or shows that none is."""
    return not 0 <= floor - float(weights @ (best.chosen & (fixed == OPEN))) < best.excess


def require_exact(search: Search) -> Mask | None:
    if (best := search.optimum()) is None or best.excess <= SOLVER_DOUBT * search.magnitude:
        return None if best is None else best.chosen
    raise Error(
        f"finding the best set takes too long: the best one found may be {best.excess:.3g} short of it"
    )


class Search(ABC):
    """A search for the best set of one face under one set of weights. It starts from the pool's best."""

    def __init__(self, weights: Vector, fixed: Face, box: Box, pool: Pool | None = None) -> None:
        self.weights, self.fixed, self.box = np.where(fixed == OPEN, weights, 0.0), fixed, box.on(fixed)
        self.pool = pool or Pool(len(weights), len(box.low))
        self.best: Vector | None = None
        self.total, self.known = -math.inf, 0.0  # the best point's total, and the known part of that
        self.ceiling = self.pool.ceiling(self.weights, fixed)  # proven: no set has a higher total
        self.magnitude = float(np.abs(self.weights).sum())
        self.negligible = NEGLIGIBLE * self.magnitude
        self._met: list[tuple[Mask, float]] = []
        if (start := self.pool.best(self.weights, fixed)) is not None:
            self.offer(*start)

    @abstractmethod
    def relax(self, box: Box) -> Relaxed | None:
        """None only if the box is proven to hold no set."""

    def find_any(self) -> None:
        self.run(FEASIBILITY_NODES)

    def stated_known(self) -> float:
        """The best set's known term as the family states it."""
        return 0.0

    def moves(self) -> tuple[Vector, Integers]:
        """By arm, the gain of the best small change to the best set that flips it, and its other arm."""
        return np.full(len(self.weights), -np.inf), np.arange(len(self.weights))

    @property
    def finished(self) -> bool:
        return self.ceiling <= self.total + self.negligible

    def decides(self, floor: float) -> bool:
        return self.total > floor or self.ceiling <= floor or self.finished

    def cutoff(self, floor: float) -> float:
        """What to leave unsearched, so that the ceiling still ends below `floor`."""
        return floor - 4 * (self.negligible + rounding_allowance(self.weights, self.fixed))

    def offer(self, point: Vector, known: float = 0.0) -> float:
        """Keep a feasible point of the face, and return its total."""
        self.pool.add(point, known)
        arms = point[: len(self.weights)]
        if (total := float(self.weights @ arms) + known) > self.total:
            self.best, self.total, self.known = point, total, known
        self._met.append((arms > 0.5, total))
        return total

    def run(self, nodes: int, floor: float = -math.inf) -> None:
        """Search from the top for sets that beat both the best so far and `floor`."""
        if not self.finished:
            floor = max(self.total, self.cutoff(floor))
            self.ceiling = min(self.ceiling, self._explore(self.box, nodes, floor)[0])

    def optimum(self) -> Optimum | None:
        if self.best is None and not self.finished:
            self.find_any()
        if self.best is None:
            if self.finished:
                return None
            raise Error("finding any set that meets the constraints takes too long")
        chosen = self.best[: len(self.weights)] > 0.5
        excess = self.ceiling - self.total + (self.known - self.stated_known())
        # This is under half the rounding allowance.
        return Optimum(chosen, excess if excess > 16 * EPSILON * np.abs(self.weights).sum() else 0.0)

    def margins(self) -> Margins | None:
        """Bounds from the top relaxation, tightened by a short search with each arm flipped in turn."""
        if (best := self.optimum()) is None:
            return None
        arms, found, reach = self._doubtful(best.chosen)
        # Arms about which the relaxation says nothing go first, and are always given a node.
        nodes = max(PROBING_NODES, int((reach[arms] >= self.total).sum()))
        for place, arm in enumerate(arms.tolist()):
            if nodes > 0 and reach[arm] > found[arm] + self.negligible:
                nodes -= self._probe(
                    best.chosen, arm, found, max(nodes // (len(arms) - place), 1), found[arm]
                )
        return self._margins(best)

    def steer(self, nodes: int, dive: int) -> Margins | None:
        """Margins from the pool, after dives for some arms' challengers. Other arms get their turn later.

        The dives stop after `nodes`, or after a few that find no much better challenger.
        """
        if (best := self.optimum()) is None:
            return None
        pool, failures = self.pool, 0
        arms, found, reach = self._doubtful(best.chosen)
        waited = (pool.clock - pool.probed[arms]) * np.where(found[arms] == -np.inf, 4, 1)
        for arm in arms[np.argsort(-waited / (np.arange(len(arms)) + 8), kind="stable")].tolist():
            if nodes <= 0 or failures >= STEERING_FAILURES:
                break
            if reach[arm] > found[arm] + self.negligible:
                before, pool.probed[arm] = self.total - found[arm], pool.clock
                nodes -= (used := self._probe(best.chosen, arm, found, dive, found[arm], depth_first=True))
                if not self.total - found[arm] < MUCH_BETTER * before:
                    failures += max(used // FAILURE_NODES, 1)
        return self._margins(best)

    def screen(self, floor: float, nodes: int) -> Margins | None:
        """Margins, after up to `nodes` for each arm whose challenger seems to be below the floor.

        A run settles an arm once, so only failures add up. The surest go first, and a few failures end it.
        """
        if (best := self.optimum()) is None:
            return None
        chosen, cutoff, failures = best.chosen, self.cutoff(floor), 0
        arms, found, reach = self._doubtful(chosen)
        arms = arms[(found[arms] < cutoff) & (reach[arms] >= cutoff)]
        for arm in arms[np.lexsort((found[arms], reach[arms]))].tolist():
            if failures >= SCREENING_FAILURES:
                break
            if found[arm] < cutoff:
                used = self._probe(chosen, arm, found, nodes, cutoff)
                if self.bounds_by_arm[int(not chosen[arm]), arm] >= floor:
                    failures += max(used // FAILURE_NODES, 1)
        return self._margins(best)

    def _margins(self, best: Optimum) -> Margins:
        best = self.optimum() or best
        chosen, total = best.chosen, self.total - self.known + self.stated_known()
        reach = np.minimum(np.where(chosen, *self.bounds_by_arm), total + best.excess)
        loss = np.where(self.fixed == OPEN, total - reach, np.inf)
        pooled, differs, rival = self.pool.challengers(self.weights, self.fixed, chosen)
        gains, partner = self.moves()
        found = np.where(np.isfinite(loss), np.maximum(pooled, self.total + gains), -np.inf)

        def differences() -> tuple[Integers, Integers]:
            from_pool = (found == pooled) & (found > -np.inf)
            met, rest = np.flatnonzero(from_pool), np.flatnonzero(~from_pool & np.isfinite(loss))
            swapped = rest[partner[rest] != rest]
            owners, others = np.nonzero(differs[rival[met]])
            return np.concatenate([met[owners], rest, swapped]), np.concatenate(
                [others, rest, partner[swapped]]
            )

        return Margins(chosen, best.excess, loss, differences, total - found)

    @cached_property
    def root(self) -> Relaxed | None:
        return self.relax(self.box)

    @cached_property
    def bounds_by_arm(self) -> Vector:
        if self.root is not None and self.root.bounds_by_arm is not None:
            return self.root.bounds_by_arm().copy()
        return np.full((2, len(self.weights)), -np.inf if self.root is None else self.root.bound)

    def _doubtful(self, chosen: Mask) -> tuple[Integers, Vector, Vector]:
        """The arms whose challengers may be better than those found, most hopeful first; and both totals."""
        pooled = self.pool.challengers(self.weights, self.fixed, chosen)[0]
        found = np.maximum(pooled, self.total + self.moves()[0])
        reach = np.minimum(np.where(chosen, *self.bounds_by_arm), self.ceiling)
        arms = np.flatnonzero((self.fixed == OPEN) & (reach > found + self.negligible))
        return arms[np.argsort(-reach[arms], kind="stable")], found, reach

    def _probe(
        self, chosen: Mask, arm: int, found: Vector, nodes: int, floor: float, *, depth_first: bool = False
    ) -> int:
        """Search with one arm flipped. Lower its bound, raise `found`, and return the nodes used."""
        self._met.clear()
        side = int(not chosen[arm])
        ceiling, used = self._explore(self.box.fix(arm, side), nodes, floor, depth_first=depth_first)
        self.bounds_by_arm[side, arm] = min(self.bounds_by_arm[side, arm], ceiling)
        for other, total in self._met:
            found[(other != chosen) & (total > found)] = total
        return used

    def _explore(self, top: Box, nodes: int, floor: float, *, depth_first: bool = False) -> tuple[float, int]:
        """A bound, at least `floor`, on the totals in a box, and the nodes that it took."""
        queue = [(0.0, 0, math.inf, top)]  # two keys, a bound and a box
        used, closed = 0, -math.inf
        while queue and used < nodes:
            _, _, bound, box = heapq.heappop(queue)
            # Dive into the nearer part until it closes, since that is what finds sets.
            while bound > floor + self.negligible and used < nodes:
                checkpoint()
                used += 1
                relaxed = (self.root if box is self.box else self._relax_above(box, floor)) or Relaxed(
                    -math.inf
                )
                floor, bound = max(floor, relaxed.found), min(bound, relaxed.bound)
                if not relaxed.parts or bound <= floor + self.negligible:
                    break
                box, other = relaxed.parts
                heapq.heappush(queue, (0.0 if depth_first else -bound, -used, bound, other))
            closed = max(closed, bound)
        return max(floor, closed, *(entry[2] for entry in queue)), used

    def _relax_above(self, box: Box, floor: float) -> Relaxed | None:
        """Relax the box, less the sets that the top relaxation shows to total at most `floor`."""
        without, within = self.bounds_by_arm
        low, high, arms = box.low.copy(), box.high.copy(), slice(len(self.weights))
        low[arms][without <= floor] = 1
        high[arms][within <= floor] = 0
        return None if (low > high).any() else self.relax(Box(low, high))


class Pool:
    """The sets that searches have met, which answer later questions for the price of a matrix product.

    A *point* is a set's 0s and 1s, followed by values of any further variables that make it feasible.
    Weights are 0 on fixed arms. When the pool is full, the point that has gone longest unused makes room.
    """

    def __init__(self, arm_count: int, width: int) -> None:
        self._arm_count, self._capacity = arm_count, max(_MOST_NUMBERS // width, 32)
        self.points: Vector = np.zeros((16, width))
        self.known: Vector = np.zeros(16)
        self._used: Integers = np.zeros(16, np.int64)
        self._row_of: dict[bytes, int] = {}
        self._ceilings: deque[tuple[Vector, Face, float]] = deque(maxlen=_CEILINGS_KEPT)
        # The weights that have been steered by so far, and when each arm's challenger was last sought.
        self.clock, self.probed = 0, np.zeros(arm_count, np.int64)
        self._steered = np.full(arm_count, np.nan)

    def advance(self, weights: Vector, fixed: Face) -> bool:
        """Move the clock on, unless the open arms' weights are as last time, but for a common part."""
        change, self._steered = (weights - self._steered)[fixed == OPEN], weights
        is_new = len(change) > 0 and not np.ptp(change) <= relative_error(0) * np.abs(weights).max()
        self.clock += is_new
        return is_new

    def add(self, point: Vector, known: float) -> None:
        key = self._key(point)
        if (row := self._row_of.get(key)) is None:
            row = self._row_of[key] = self._free_row()
        elif known <= self.known[row]:
            return
        self.points[row], self.known[row], self._used[row] = point, known, self.clock

    def best(self, weights: Vector, fixed: Face) -> tuple[Vector, float] | None:
        """The face's best point, and its known term."""
        totals = self._totals(weights, fixed)
        if totals.max(initial=-np.inf) == -np.inf:
            return None
        row = totals.argmax()
        self._used[row] = self.clock
        return self.points[row].copy(), float(self.known[row])

    def challengers(self, weights: Vector, fixed: Face, chosen: Mask) -> tuple[Vector, Mask, Integers]:
        """By arm, the best total among the sets that differ from `chosen` there, or −inf.

        Also a table of the arms on which those sets differ, and each arm's row in it.
        """
        totals = self._totals(weights, fixed)
        order = np.argsort(-totals, kind="stable")[: max(np.count_nonzero(totals > -np.inf), 1)]
        differs = (self.points[order, : self._arm_count] > 0.5) != chosen
        first = differs.argmax(axis=0)
        self._used[order[first]] = self.clock
        return np.where(differs[first, np.arange(len(chosen))], totals[order[first]], -np.inf), differs, first

    def remember(self, weights: Vector, fixed: Face, ceiling: float) -> None:
        """No set of this face has a total above `ceiling`."""
        if np.isfinite(ceiling):
            self._ceilings.append((weights, fixed.copy(), ceiling))

    def ceiling(self, weights: Vector, fixed: Face) -> float:
        """An earlier ceiling, raised by all that the change of weights can add."""
        least = np.inf
        for earlier, face, ceiling in self._ceilings:
            if lies_within(fixed, face):
                change = weights - earlier
                gain = change[fixed == OPEN].clip(min=0).sum() + change[fixed == IN].sum()
                doubt = relative_error(len(change)) * (np.abs(change).sum() + abs(ceiling))
                least = min(least, ceiling + gain + doubt)
        return float(least)

    def _totals(self, weights: Vector, fixed: Face) -> Vector:
        count = len(self._row_of)
        sets, signs = self.points[:count, : self._arm_count], np.array([-1.0, 1.0, 0.0])[fixed]
        on_face = sets @ signs == np.count_nonzero(fixed == IN)
        return np.where(on_face, sets @ weights + self.known[:count], -np.inf)

    def _key(self, point: Vector) -> bytes:
        return np.packbits(point[: self._arm_count] > 0.5).tobytes()

    def _free_row(self) -> int:
        count = len(self._row_of)
        if count >= self._capacity:
            return self._row_of.pop(self._key(self.points[self._used[:count].argmin()]))
        if count == len(self.known):
            self.points = np.concatenate([self.points, np.zeros_like(self.points)])
            self.known, self._used = np.resize(self.known, 2 * count), np.resize(self._used, 2 * count)
        return count
