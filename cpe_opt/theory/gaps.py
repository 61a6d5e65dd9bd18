"""A family with known means, and the gaps that make it easy or hard."""

from __future__ import annotations

from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from cpe_opt.noise import PerArm, per_arm
from cpe_opt.sets.base import DecisionSet
from cpe_opt.theory.spheres import Geometry, Listing, geometry
from cpe_solvers.arrays import Face, Mask, Vector, flipping, lead, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.oracle import Oracle, challengers
from cpe_solvers.rounding import rounding_allowance
from cpe_solvers.version_space import Region, best_gains

# A set is kept for each arm, so memory grows with the square of their number.
MOST_ARMS = 10_000


class Instance:
    """Gaps are in arm order and in units of `sigma`, and infinite for an arm that no set can change."""

    def __init__(
        self, sets: DecisionSet, means: PerArm, *, goal: Literal["max", "min"] = "max", sigma: float = 1.0
    ) -> None:
        if goal not in ("max", "min"):
            raise Error(f"goal must be 'max' or 'min', not {goal!r}")
        if not (isinstance(sigma, Real) and 0 < sigma < np.inf):
            raise Error(f"sigma must be one number above 0, not {sigma!r}")
        if len(sets.arms) > MOST_ARMS:
            raise Error(f"gaps are found for at most {MOST_ARMS:,} arms, not {len(sets.arms):,}")
        if sets.has_known:
            raise Error("the theory covers known amounts on arms, but not known terms on other variables")
        self.sets: DecisionSet = sets
        self.oracle: Oracle = Oracle(sets)
        worth = per_arm(means, sets.arms, "means") + (0.0 if sets.amounts is None else sets.amounts)
        self.gains: Vector = worth / (sigma if goal == "max" else -sigma)
        self._face: Face = whole_face(len(self.gains))
        margins = challengers(self.oracle, self.gains, self._face)
        self.best: Mask = margins.chosen
        self.plain_gaps: Vector = margins.loss  # G_a: what the best set loses by changing the arm
        if margins.loss.min() <= rounding_allowance(self.gains, self._face, sets.common_size()):
            raise Error(
                f"the best set is not unique: a tie turns on arm {sets.arms[margins.loss.argmin()]!r}"
            )

    @cached_property
    def geometry(self) -> Geometry:
        return geometry(self.sets)

    @cached_property
    def gaps(self) -> Vector:
        """Δ_a, the least ⟨μ, v* − v⟩ / d(v, v*) over the sets v that differ from the best on the arm."""
        return np.array([gap for gap, _ in self._closest])

    @property
    def closest_sets(self) -> list[Mask]:
        """The sets that attain the finite gaps."""
        return [rival for gap, rival in self._closest if gap < np.inf]

    @cached_property
    def gabillon_gaps(self) -> Vector:
        """g_a, the least over the same sets v of max_u ⟨μ, u − v⟩ / d(u, v).

        It lies between Δ_a and the value at the set that attains Δ_a. Sets are listed only if those differ.
        """
        at_closest = [
            -least_ratio(self.oracle, self.gains, rival, self._face)[0] if gap < np.inf else gap
            for gap, rival in self._closest
        ]
        if np.allclose(at_closest, self.gaps, rtol=1e-9, atol=0):
            return self.gaps
        listing = Listing.of(self.sets, "Gabillon's gap for these means")
        totals = listing.sets @ self.gains
        steepest = ((totals[:, None] - totals) / np.maximum(listing.distance, 1)).max(axis=0)
        return np.array([steepest[differs].min(initial=np.inf) for differs in (listing.sets != self.best).T])

    @cached_property
    def _closest(self) -> list[tuple[float, Mask]]:
        return [normalised_gap(self.oracle, self.gains, self.best, arm) for arm in range(len(self.gains))]


def least_ratio(oracle: Oracle, means: Vector, chosen: Mask, fixed: Face) -> tuple[float, Mask]:
    """The least ⟨μ, chosen − v⟩ / d(chosen, v) on a face whose best set is not `chosen`, and that v.

    Dinkelbach's iteration: reward distance by the ratio so far, until no set has a lower one.
    """
    least, closest, weights = np.inf, chosen, means
    while (rival := oracle.search(weights, fixed)) is not None:
        distance = np.count_nonzero(chosen != rival.chosen)
        if not distance or (ratio := lead(means, chosen, rival.chosen) / distance) >= least:
            break
        least, closest, weights = ratio, rival.chosen, _rewarding_distance(means, chosen, ratio)
    return float(least), closest


def normalised_gap(oracle: Oracle, means: Vector, best: Mask, arm: int) -> tuple[float, Mask]:
    """Δ_a and a set that attains it. Infinite if no set differs from `best` on the arm."""
    return least_ratio(oracle, means, best, flipping(whole_face(len(means)), best, arm))


def widest_gap(oracle: Oracle, means: Vector, best: Mask, among: Mask) -> int:
    """The arm of `among` with the largest Δ_a, without finding every Δ_a.

    Δ_a exceeds λ exactly if the arm's challenger still loses when distance is rewarded by λ, and one
    call tells that for all arms.
    """
    face = whole_face(len(means))
    contenders = among.copy()
    widest, gap = int(among.argmax()), 0.0
    while contenders.any() and gap < np.inf:
        weights = _rewarding_distance(means, best, gap)
        gains = best_gains(challengers(oracle, weights, face), weights, best)
        contenders &= gains < -rounding_allowance(weights, face, oracle.family.common_size())
        if contenders.any():
            widest = int(np.where(contenders, gains, np.inf).argmin())
            gap, _ = normalised_gap(oracle, means, best, widest)
            contenders[widest] = False
    return widest


def _rewarding_distance(means: Vector, chosen: Mask, reward: float) -> Vector:
    return Region(means, np.full(len(means), reward)).against(chosen)
