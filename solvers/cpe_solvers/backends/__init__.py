"""The neutral linear model. Each back end translates it, and its solver's statuses back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.linear import Rows
from cpe_solvers.stopping import checkpoint


@dataclass
class Model:
    """Maximise `objective @ x` subject to all `blocks` and to the finite bounds `low <= x <= high`.

    A back end that solves no LPs gets only whole numbers, and may take every column as whole.
    """

    objective: Vector
    blocks: list[Rows]
    low: Vector
    high: Vector
    whole: Mask

    def rows(self, first_block: int = 0) -> Iterator[tuple[list[int], list[float], float, float]]:
        """Each row's columns, coefficients, low side and high side. A missing side is infinite."""
        for block in self.blocks[first_block:]:
            checkpoint()
            yield from block.each()


class Status(Enum):
    OPTIMAL = auto()
    INFEASIBLE = auto()
    STOPPED = auto()  # at a limit, whatever else the solver claims
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Solution:
    status: Status
    point: Vector | None = None  # required if OPTIMAL
    duals: Vector | None = None  # of an optimal LP: one per row, in either sign convention


class Backend(ABC):
    """An LP or MIP solver. It should bound each solve's work, and not by the clock if runs are to repeat."""

    solves_lp: bool = True
    solves_mip: bool = True
    # A MIP's coefficients are rounded outward to at most this many bits.
    bits: int = 20

    def check(self) -> None:  # noqa: B027
        """Raise an `Error` that says what to install if the solver is missing."""

    def session(self) -> Backend:
        """A back end for one model. Between solves it may gain blocks and change bounds and objective."""
        return self

    @abstractmethod
    def solve(self, model: Model) -> Solution:
        """Solve the model, without changing it."""
