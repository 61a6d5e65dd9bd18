"""The screen, enumeration, and the default test, which uses the second where the first leaves few sets."""

from __future__ import annotations

from dataclasses import replace
from math import inf

import numpy as np

from cpe_solvers.arrays import face_around, whole_face
from cpe_solvers.errors import Error, require_amount
from cpe_solvers.family import Family
from cpe_solvers.feasibility import Feasibility, FeasibilitySolver, RegionFeasibility
from cpe_solvers.oracle import Oracle, challengers
from cpe_solvers.solver import Decision, Query, Solver
from cpe_solvers.version_space import VersionSpace

# How many sets to list: so many for each sample that the undecided arms would cost, within these limits.
_SETS_PER_SAMPLE = 2
_FEWEST_SETS, _MOST_SETS = 64, 4096
_MOST_CELLS = 2**21
_MOST_SETS_BY_ORACLE = 128  # a family with no listing of its own pays two oracle calls a set


class Screen(Solver):
    """Says NO or UNKNOWN. Of a region's cuts it uses the leader's alone."""

    def decide(self, oracle: Oracle, query: Query) -> Decision:
        problem = RegionFeasibility(oracle, query)
        problem.rule_out(problem.screened(*problem.first_cuts))
        return problem.decision()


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


class Auto(Solver):
    """On a region, the matroid rule where it applies, or the screen and then enumeration of what is left."""

    def decide(self, oracle: Oracle, query: Query) -> Decision:
        problem = RegionFeasibility(oracle, query)
        if oracle.family.is_matroid:
            _matroid_rule(problem)
            return problem.decision()
        problem.rule_out(problem.screened(*problem.first_cuts))
        if problem.pending.any():
            # The version space lies on this smaller face, and so does the strongest rival of every set.
            face = face_around(problem.leader, problem.pending)
            sets = oracle.family.list_sets(face, _listing_limit(problem, query.worth))
            if sets is not None:
                problem.decide_listed(sets)
        return problem.decision()


def _matroid_rule(problem: RegionFeasibility) -> None:
    """The exact test in two oracle calls.

    A set is in the version space exactly if it is within the slack of the best for some means in the box. In
    a matroid, the cost of forcing an arm in falls with its own weight and rises with every other, so it is
    least with that arm at its highest and the others at their lowest. Forcing an arm out mirrors this.
    """
    centre, radius = problem.region.centre, problem.region.radius
    low, high = (challengers(problem.oracle, centre + side * radius, problem.fixed) for side in (-1, 1))
    reach = 2 * radius - problem.floor
    can_enter = low.chosen | (low.loss <= reach)
    can_leave = ~high.chosen | (high.loss <= reach)
    problem.confirm(np.where(problem.leader, can_leave, can_enter))
    problem.rule_out(problem.open)


def _listing_limit(problem: RegionFeasibility, worth: float) -> int:
    wanted = max(_SETS_PER_SAMPLE * worth * np.count_nonzero(problem.pending), _FEWEST_SETS)
    by_oracle = type(problem.oracle.family).list_sets is Family.list_sets
    return int(
        min(wanted, _MOST_SETS_BY_ORACLE if by_oracle else _MOST_SETS, _MOST_CELLS / len(problem.fixed))
    )
