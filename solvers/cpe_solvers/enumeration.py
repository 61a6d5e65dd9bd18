"""The exact test by brute force."""

from __future__ import annotations

from dataclasses import replace
from math import inf

from cpe_solvers.arrays import whole_face
from cpe_solvers.errors import Error, require_amount
from cpe_solvers.family import Family
from cpe_solvers.feasibility import Feasibility, FeasibilitySolver
from cpe_solvers.oracle import Oracle
from cpe_solvers.solver import Decision
from cpe_solvers.version_space import VersionSpace


class Enumerate(FeasibilitySolver):
    """Brute force, for families of at most `limit` sets. YES means a set in the version space."""

    def __init__(self, limit: int = 50_000) -> None:
        require_amount("limit", limit)
        self.limit = int(limit)

    def check(self, family: Family) -> None:
        if family.list_sets(whole_face(len(family.arms)), self.limit) is None:
            raise Error(
                f"the sets are too many to enumerate (the limit is {self.limit:,}), or cannot be listed; "
                "use solver='auto'"
            )

    def decide_space(self, oracle: Oracle, space: VersionSpace) -> Decision:
        return super().decide_space(oracle, replace(space, worth=inf))  # all arms cost no more than one

    def pursue(self, problem: Feasibility) -> None:
        sets = problem.oracle.family.list_sets(problem.fixed, self.limit)
        if sets is not None:
            problem.decide_listed(sets)
