"""Follow the perturbed leader: the paper's Algorithm 2, with early exits. It needs only the oracle.

A learner mixes cuts so as to leave the arm's challengers as little room as it can. (As printed, the
paper's learner maximises that room, and never proves a NO.)
"""

from __future__ import annotations

import numpy as np

from cpe_solvers.errors import require_amount
from cpe_solvers.family import Family
from cpe_solvers.feasibility import Feasibility, FeasibilitySolver, mixture, require_modest_size
from cpe_solvers.stopping import checkpoint

_DRAWS = 2


class FTPL(FeasibilitySolver):
    """YES means a nearly feasible mixture of sets. `steps` bounds the steps for each arm."""

    def __init__(self, steps: int = 40) -> None:
        require_amount("steps", steps)
        self.steps = int(steps)

    def check(self, family: Family) -> None:
        require_modest_size(family, "FTPL")

    def pursue(self, problem: Feasibility) -> None:
        rng = np.random.default_rng(0)  # the answer depends on the query alone
        for arm in problem.pending_arms():
            self._play(problem, arm, rng)

    def _play(self, problem: Feasibility, arm: int, rng: np.random.Generator) -> None:
        cut = mean_cut = problem.first_cuts[0]
        mean_response, mean_known = np.zeros(len(problem.fixed)), 0.0
        for step in range(1, self.steps + 1):
            checkpoint()
            response = problem.screen_arm(arm, cut)
            if response is None:
                return
            # Later steps weigh more, which forgets the poor start sooner.
            rate = 2 / (step + 1)
            mean_response += rate * (response - mean_response)
            mean_known += rate * (problem.oracle.family.known(response) - mean_known)
            if step > 1:
                mean_cut = mixture([mean_cut, cut], np.array([1 - rate, rate]))
                if problem.screen_arm(arm, mean_cut) is None:
                    return
            worst = problem.separate(mean_response, mean_known)
            if worst is not None and worst[0] <= problem.near:
                problem.confirm(np.abs(mean_response - problem.leader) == 1)
            if not problem.pending[arm]:
                return
            cut = mixture(
                [problem.perturbed_cut(mean_response, mean_known, rng, step**-0.5) for _ in range(_DRAWS)]
            )
