"""The question that every disagreement test answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from cpe_solvers.arrays import OPEN, Face, Mask, face_around
from cpe_solvers.family import Family
from cpe_solvers.oracle import Oracle
from cpe_solvers.version_space import Region, VersionSpace, arm_gains


class Verdict(IntEnum):
    """Whether some set of the version space differs from the leader on an arm. Only NO is a promise."""

    NO = 0
    YES = 1
    UNKNOWN = 2


@dataclass(frozen=True, slots=True)
class Query:
    """Which open arms of this face are in disagreement under this region?"""

    region: Region
    fixed: Face
    # About how many samples each arm that stays open will cost before the next query. Steers effort only.
    worth: float = 0.0


@dataclass(frozen=True, slots=True)
class Decision:
    """A test's answer. Fixed arms are NO."""

    leader: Mask
    verdicts: NDArray[np.int8]
    # Sets verified to be in the version space.
    witnesses: tuple[Mask, ...] = ()


class Solver(ABC):
    """A disagreement test."""

    def check(self, family: Family) -> None:  # noqa: B027
        """Raise an `Error` that names the cause if this test cannot serve the family."""

    @abstractmethod
    def decide(self, oracle: Oracle, query: Query) -> Decision:
        """Answer for every arm, within a bound on work, and charge that work to `oracle.stats`."""

    def decide_space(self, oracle: Oracle, space: VersionSpace) -> Decision:
        """The same for the race's version space. This form holds the sets to one constraint at a time."""
        leader, face = space.leader, space.fixed
        is_open = face == OPEN
        for constraint in space.constraints:
            if not np.count_nonzero(is_open):
                break
            is_open &= ~(arm_gains(oracle, constraint, leader, face, level=0.0) < 0)
            # The version space lies on the smaller face, where the next constraint has fewer sets to beat.
            face = face_around(leader, is_open)
        return Decision(leader, is_open * np.int8(Verdict.UNKNOWN))
