"""The cheapest test: one constraint at a time, for all arms at once."""

from __future__ import annotations

from cpe_solvers.feasibility import RegionFeasibility
from cpe_solvers.oracle import Oracle
from cpe_solvers.solver import Decision, Query, Solver
from cpe_solvers.version_space import best_gains as best_gains


class Screen(Solver):
    """Says NO or UNKNOWN. Of a region's cuts it uses the leader's alone."""

    def decide(self, oracle: Oracle, query: Query) -> Decision:
        problem = RegionFeasibility(oracle, query)
        problem.rule_out(problem.screened(*problem.first_cuts))
        return problem.decision()
