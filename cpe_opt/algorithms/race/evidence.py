"""What a noise model contributes to the race's proof."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import Range
from cpe_solvers.arrays import Integers, Vector


class Evidence(ABC):
    """Turns a round's values into a sum S and a penalty Λ for each stake β and arm.

    Multiplied over rounds, exp(±(S − βμ) − Λ) must be a supermartingale for either sign. The other
    methods only steer the run, and may be wrong at no risk.
    """

    # The share of delta that the model spends on itself.
    delta_share = 0.0
    # How many values of each arm it needs before stakes can be sized.
    warm_up = 0

    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    @abstractmethod
    def score(
        self, arms: Integers, counts: Integers, values: Vector, stakes: Vector
    ) -> tuple[Vector, Vector]:
        """S and Λ, with a row per stake and a column per arm. The tally does not hold `values` yet."""

    @abstractmethod
    def penalty_scale(self, arms: Integers) -> Vector:
        """The factor by which all of an arm's penalties so far are multiplied. May be infinite."""

    @abstractmethod
    def variance(self, arms: Integers) -> Vector:
        """A guess of the variance that one more value adds."""

    def reach(self, arms: Integers) -> Vector:
        """How far below (first row) and above (second) its mean an arm's value can be, if that limits stakes.

        A stake per value of more than 1 over the reach draws a steep penalty on that side.
        """
        return np.zeros((2, len(arms)))

    def objection(self, arms: Integers) -> tuple[int, str] | None:
        """An arm whose values plainly contradict the model, and how."""
        return None

    def certain_means(self) -> Range | None:
        """Bounds on the means that cannot fail."""
        return None
