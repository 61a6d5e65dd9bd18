"""Regions and their version spaces."""

from __future__ import annotations

from dataclasses import dataclass

from cpe_solvers.arrays import Mask, Vector


@dataclass(frozen=True, slots=True)
class Region:
    """A centre m, radii r >= 0 and a slack s >= 0, all finite.

    Its version space on a face holds each set v with ⟨m, u − v⟩ <= Σ_{a in u⊖v} r_a + s for every set u.
    """

    centre: Vector
    radius: Vector
    slack: float = 0.0

    def against(self, point: Mask | Vector) -> Vector:
        """The point of the box m ± r that is worst for a set, or for a mixture of sets."""
        return self.centre + self.radius * (1.0 - 2.0 * point)

    def favouring(self, point: Mask | Vector) -> Vector:
        """The point of the box that is best for it. The best set there is its strongest rival."""
        return self.centre + self.radius * (2.0 * point - 1.0)

    def gain(self, point: Mask | Vector, rival: Mask | Vector) -> float:
        """⟨m, x − u⟩ + Σ_{a in x⊖u} r_a, linear in each. The rival's constraint is that this is >= −s."""
        return float(self.against(rival) @ point - (self.centre - self.radius) @ rival)
