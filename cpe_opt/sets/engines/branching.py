"""Branch and bound over any relaxation, with a bound on work and a proven excess."""

from __future__ import annotations

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.rounding import EPSILON, rounding_allowance

# Nodes for all the arms of one call of `margins`, and for finding any set at all.
PROBING_NODES, FEASIBILITY_NODES = 100, 20_000
# A box that can gain no more than this share of the weights is left closed, and counts towards the excess.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True, slots=True)
class Box:
    """Bounds on the arms and on any further columns."""

    low: Vector
    high: Vector

    def fix(self, columns: int | Integers, values: float | Mask | Vector) -> Box:
        low, high = self.low.copy(), self.high.copy()
        low[columns] = high[columns] = values
        return Box(low, high)

    def split(self, column: int, value: float) -> tuple[Box, Box]:
        """The whole points on each side of `value`, the nearer side first."""
        cut = min(max(math.floor(value), self.low[column]), self.high[column] - 1)
        below, above = Box(self.low, self.high.copy()), Box(self.low.copy(), self.high)
        below.high[column], above.low[column] = cut, cut + 1
        return (below, above) if value < cut + 0.5 else (above, below)


@dataclass(frozen=True, slots=True)
class Relaxed:
    """What a relaxation knows about the sets in a box."""

    bound: float  # proven: none has a higher total
    found: Mask | None  # one of them
    parts: tuple[Box, ...]  # smaller boxes that hold all the others that may be better
    # For each arm, bounds on the totals of the sets without it and of those with it.
    bounds_by_arm: Callable[[], tuple[Vector, Vector]]


def level(weights: Vector, fixed: Face, common_size: int | None) -> Vector:
    """Where all sets have one size, the weights less their common part, which would only cost precision."""
    if common_size is None or not len(open_weights := weights[fixed == OPEN]):
        return weights
    return np.asarray(weights - np.clip(0.0, open_weights.min(), open_weights.max()))


def is_exact(best: Optimum | Margins, weights: Vector, fixed: Face) -> bool:
    """Whether the excess is no more than rounding."""
    negligible = NEGLIGIBLE * float(np.abs(weights[fixed == OPEN]).sum())
    return best.excess <= negligible + 4 * rounding_allowance(weights, fixed)


def require_exact(best: Optimum | None, weights: Vector, fixed: Face) -> Mask | None:
    if best is None or is_exact(best, weights, fixed):
        return None if best is None else best.chosen
    raise Error(
        f"finding the best set takes too long: the best one found may be {best.excess:.3g} short of it"
    )


class Search(ABC):
    """A search for the best set of one face under one set of weights."""

    def __init__(self, weights: Vector, fixed: Face, box: Box) -> None:
        self.weights, self.fixed = np.where(fixed == OPEN, weights, 0.0), fixed
        self.best: Mask | None = None
        self.ceiling = math.inf  # proven: no set has a higher total
        arms = np.flatnonzero(fixed != OPEN)
        self.box = box.fix(arms, fixed[arms] > 0)
        self._total = -math.inf
        self._tie = 16 * EPSILON * float(np.abs(self.weights).sum())  # under half the rounding allowance
        self._negligible = NEGLIGIBLE * float(np.abs(self.weights).sum())
        self._found: list[Mask] = []

    @abstractmethod
    def relax(self, box: Box) -> Relaxed | None:
        """None only if the box is proven to hold no set."""

    @property
    def finished(self) -> bool:
        return self.ceiling <= self._total + self._negligible

    def offer(self, chosen: Mask) -> None:
        self._found.append(chosen)
        if (total := float(self.weights @ chosen)) > self._total:
            self.best, self._total = chosen, total

    def run(self, nodes: int) -> None:
        """Search from the top, with the best set so far as the one to beat."""
        if not self.finished:
            self.ceiling = min(self.ceiling, self._explore(self.box, nodes, self._total)[0])

    def optimum(self) -> Optimum | None:
        if self.best is None:
            self.run(FEASIBILITY_NODES)
        if self.ceiling <= self._total + self._tie:
            return None if self.best is None else Optimum(self.best)
        if self.best is None:
            raise Error("finding any set that meets the constraints takes too long")
        return Optimum(self.best, self.ceiling - self._total)

    def margins(self) -> Margins | None:
        """Bounds from the top relaxation, tightened by a short search with each arm flipped in turn."""
        best = self.optimum()
        if best is None or self._root is None:
            return None
        chosen, total = best.chosen, self._total
        reach = np.minimum(np.where(chosen, *self.bounds_by_arm), total + best.excess)
        arms = np.flatnonzero((self.fixed == OPEN) & (reach > -np.inf))
        known = np.full(len(chosen), -np.inf)  # the best total seen among the sets that differ on each arm
        rival = np.zeros(len(chosen), np.int64)
        # Arms about which the relaxation says nothing go first, and are always given a node.
        nodes = max(PROBING_NODES, int((reach[arms] >= total).sum()))
        seen = 0
        for place, arm in enumerate(arms[np.argsort(-reach[arms], kind="stable")].tolist()):
            if nodes > 0 and reach[arm] > known[arm] + self._negligible:
                share = max(nodes // (len(arms) - place), 1)
                ceiling, used = self._explore(self.box.fix(arm, not chosen[arm]), share, known[arm])
                reach[arm], nodes = min(reach[arm], ceiling), nodes - used
            for index, found in enumerate(self._found[seen:], seen):
                better = (found != chosen) & (self.weights @ found > known)
                known[better], rival[better] = self.weights @ found, index
            seen = len(self._found)
        loss = np.where(self.fixed == OPEN, total - reach, np.inf)

        def differences() -> tuple[Integers, Integers]:
            met, unmet = np.flatnonzero(known > -np.inf), np.flatnonzero((known == -np.inf) & (loss < np.inf))
            owners, others = np.nonzero((np.array(self._found) != chosen)[rival[met]])
            return np.append(met[owners], unmet), np.append(others, unmet)

        return Margins(chosen, best.excess, loss, differences)

    @cached_property
    def _root(self) -> Relaxed | None:
        return self.relax(self.box)

    @cached_property
    def bounds_by_arm(self) -> tuple[Vector, Vector]:
        nothing = np.full(len(self.weights), -np.inf)
        return (nothing, nothing) if self._root is None else self._root.bounds_by_arm()

    def _explore(self, top: Box, nodes: int, floor: float) -> tuple[float, int]:
        """A bound, at least `floor`, on the totals in a box, and the nodes that it took."""
        queue = [(-math.inf, 0, top)]
        used, closed = 0, -math.inf
        while queue and -queue[0][0] > floor + self._negligible and used < nodes:
            priority, _, box = heapq.heappop(queue)
            bound = -priority
            # Dive into the nearer part until it closes, since that is what finds sets.
            while True:
                used += 1
                relaxed = self._root if box is self.box else self._relax_above(box, floor)
                if relaxed is None:
                    break
                if relaxed.found is not None:
                    self.offer(relaxed.found)
                    floor = max(floor, float(self.weights @ relaxed.found))
                bound = min(bound, relaxed.bound)
                if not relaxed.parts:
                    break
                if bound <= floor + self._negligible:
                    closed = max(closed, bound)
                    break
                box, other = relaxed.parts
                heapq.heappush(queue, (-bound, -2 * used, other))
                if used >= nodes:
                    heapq.heappush(queue, (-bound, -2 * used - 1, box))
                    break
        return max(floor, closed, -queue[0][0] if queue else floor), used

    def _relax_above(self, box: Box, floor: float) -> Relaxed | None:
        """Relax the box, less the sets that the top relaxation shows to total at most `floor`."""
        without, within = self.bounds_by_arm
        low, high, arms = box.low.copy(), box.high.copy(), slice(len(self.weights))
        low[arms][without <= floor] = 1
        high[arms][within <= floor] = 0
        return None if (low > high).any() else self.relax(Box(low, high))
