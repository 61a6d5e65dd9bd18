"""Regions and their version spaces."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_solvers.arrays import Mask, Vector


@dataclass(frozen=True, slots=True)
class Region:
    """A centre m, radii r >= 0 and a slack s >= 0, all finite.

    Its version space on a face holds each set v with ⟨m, u − v⟩ <= Σ_{a in u⊖v} r_a + s for every set u.
    """

    centre: Vector
    radius: Vector
    slack: float = 0.0

    def against(self, chosen: Mask) -> Vector:
        """The corner of the box m ± r that is worst for `chosen`."""
        return np.where(chosen, self.centre - self.radius, self.centre + self.radius)
