"""A query while it is being answered: the state that all tests share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Family, Margins, Optimum
from cpe_solvers.oracle import Oracle
from cpe_solvers.region import Region
from cpe_solvers.rounding import EPSILON, relative_error
from cpe_solvers.solver import Decision, Query, Solver, Verdict

MOST_ARMS = 20_000

T = TypeVar("T")
_YES, _UNKNOWN = np.int8(Verdict.YES), np.int8(Verdict.UNKNOWN)


class Inquiry:
    """The query's region, made safe for arithmetic, and what is known so far about each arm.

    A set is out of the version space only if it trails some rival by more than the slack plus `tie`.
    """

    def __init__(self, oracle: Oracle, query: Query) -> None:
        self.oracle, self.fixed, self.worth = oracle, query.fixed, query.worth
        self.open: Mask = query.fixed == OPEN
        self.region, self.tie = _condition(query.region, self.open, oracle.family.common_size())
        # The least that a set of the version space can gain on a rival, at the corner worst for that rival.
        self.floor = -self.region.slack - self.tie
        self.leader = self.search(self.region.centre).chosen
        self.pending = self.open.copy()
        self.confirmed = np.zeros(len(self.open), dtype=bool)
        self.witnesses: list[Mask] = []
        # Sets whose constraints have refuted some point, oldest first.
        self.rivals: dict[bytes, Mask] = {self.leader.tobytes(): self.leader}

    @cached_property
    def scale(self) -> float:
        """The largest weight in the box. Solvers see the region in this unit."""
        return float((np.abs(self.region.centre) + self.region.radius).max()) or 1.0

    def pending_arms(self) -> Iterator[int]:
        """Each arm that still has no answer when its turn comes."""
        return (arm for arm in np.flatnonzero(self.pending).tolist() if self.pending[arm])

    def flipping(self, arm: int) -> Face:
        """The sets of the face that differ from the leader on `arm`."""
        face = self.fixed.copy()
        face[arm] = not self.leader[arm]
        return face

    def search(self, weights: Vector) -> Optimum:
        return _on_face(self.oracle.search(weights, self.fixed))

    def margins(self, weights: Vector) -> Margins:
        return _on_face(self.oracle.margins(weights, self.fixed))

    def rule_out(self, arms: Mask | int) -> None:
        """Answer NO."""
        self.pending[arms] = False

    def confirm(self, arms: Mask) -> None:
        """Answer YES for those of `arms` that have no answer yet."""
        self.confirmed |= arms & self.pending
        self.pending &= ~arms

    def admit(self, witness: Mask) -> None:
        """Take a set known to be in the version space. It answers for every arm on which it differs."""
        differs = witness != self.leader
        if (differs & self.pending).any():
            self.witnesses.append(witness)
            self.confirm(differs)

    def decision(self) -> Decision:
        verdicts = self.confirmed * _YES + self.pending * _UNKNOWN
        return Decision(self.leader, verdicts, tuple(self.witnesses))


class InquirySolver(Solver):
    """A test that keeps nothing between queries, so that a resumed study equals an unbroken one."""

    def decide(self, oracle: Oracle, query: Query) -> Decision:
        inquiry = Inquiry(oracle, query)
        if inquiry.pending.any():
            self.pursue(inquiry)
        return inquiry.decision()

    @abstractmethod
    def pursue(self, inquiry: Inquiry) -> None:
        """Answer for as many pending arms as the bound on work allows."""


def require_modest_size(family: Family, test: str) -> None:
    """Refuse a family too large for a test whose work grows with the square of the arms, or faster."""
    if len(family.arms) > MOST_ARMS:
        raise Error(f"{test} takes at most {MOST_ARMS:,} arms, not {len(family.arms):,}; use solver='auto'")


def _condition(region: Region, is_open: Mask, size: int | None) -> tuple[Region, float]:
    """The same version space with no large number that need not be there, and the width of a tie in it."""
    centre, radius = np.where(is_open, region.centre, 0.0), np.where(is_open, region.radius, 0.0)
    terms, shift = int(np.count_nonzero(is_open)), 0.0
    if size is not None and terms:
        shift = float(centre.sum()) / terms
        centre -= shift * is_open
        terms = min(terms, 2 * size)
    magnitude = float(np.abs(centre).sum() + radius.sum()) + region.slack
    # The second term is the rounding that the centres had when they came.
    tie = relative_error(terms) * magnitude + 4 * EPSILON * abs(shift) * terms
    return Region(centre, radius, region.slack), tie


def _on_face(found: T | None) -> T:
    if found is None:
        raise Error("no feasible set agrees with the fixed arms")
    return found
