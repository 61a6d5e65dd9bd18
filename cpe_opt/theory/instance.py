"""A family with known means, and the gaps that make it easy or hard."""

from __future__ import annotations

from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from cpe_opt.noise import PerArm, per_arm
from cpe_opt.sets.base import DecisionSet
from cpe_opt.theory.gaps import least_ratio, normalised_gap
from cpe_opt.theory.optima import challengers
from cpe_opt.theory.spheres import Geometry, Listing, geometry
from cpe_solvers.arrays import Face, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.oracle import Oracle
from cpe_solvers.rounding import rounding_allowance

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
