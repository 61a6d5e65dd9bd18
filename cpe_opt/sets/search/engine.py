"""A family that can search more or less hard."""

from __future__ import annotations

from typing import Self

from cpe_solvers.arrays import Face, Vector
from cpe_solvers.family import Family, Optimum


class Engine(Family):
    """Easy families always answer exactly. Hard ones have a quick view, for steering, and a thorough one."""

    def quick(self) -> Self:
        """A view for one run. It keeps the sets that it meets, and its `search` and `margins` cost little."""
        return self

    def thorough(self) -> Self:
        """The same family, with `search` and `margins` working harder to leave no excess."""
        return self

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        return self.thorough().search(weights, fixed)
