"""The question that every disagreement test answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from cpe_solvers.arrays import Face, Mask
from cpe_solvers.family import Family
from cpe_solvers.oracle import Oracle
from cpe_solvers.region import Region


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

    # Callers settle arms by this test alone, so that runs with different tests can be compared.
    decides_alone = True

    def check(self, family: Family) -> None:  # noqa: B027
        """Raise an `Error` that names the cause if this test cannot serve the family."""

    @abstractmethod
    def decide(self, oracle: Oracle, query: Query) -> Decision:
        """Answer for every arm, within a bound on work, and charge that work to `oracle.stats`."""
