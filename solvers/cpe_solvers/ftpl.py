"""Follow the perturbed leader: the paper's Algorithm 2, with early exits. It needs only the oracle.

A learner mixes rivals so as to leave the arm's challengers as little room as it can. (As printed, the
paper's learner maximises that room, and never proves a NO.)
"""

from __future__ import annotations

import numpy as np

from cpe_solvers.checks import require_amount
from cpe_solvers.family import Family
from cpe_solvers.inquiry import Inquiry, InquirySolver, require_modest_size
from cpe_solvers.screen import screen_arm
from cpe_solvers.witnesses import shortfall

_DRAWS = 2
# A mean of challengers is a YES if it breaks no constraint by more than this share of the mean radius.
_MARGIN = 0.01


class FTPL(InquirySolver):
    """YES means a nearly feasible mixture of sets. `steps` bounds the steps for each arm."""

    def __init__(self, steps: int = 40) -> None:
        require_amount("steps", steps)
        self.steps = int(steps)

    def check(self, family: Family) -> None:
        require_modest_size(family, "FTPL")

    def pursue(self, inquiry: Inquiry) -> None:
        rng = np.random.default_rng(0)  # the answer depends on the query alone
        for arm in inquiry.pending_arms():
            self._play(inquiry, arm, rng)

    def _play(self, inquiry: Inquiry, arm: int, rng: np.random.Generator) -> None:
        region = inquiry.region
        margin = _MARGIN * float(region.radius.sum()) / np.count_nonzero(inquiry.open)
        mixture = inquiry.leader.astype(np.float64)
        mean_mixture, mean_response = np.zeros((2, len(mixture)))
        for step in range(1, self.steps + 1):
            response = screen_arm(inquiry, arm, mixture)
            if response is None:
                return
            # Later steps weigh more, which forgets the poor start sooner.
            rate = 2 / (step + 1)
            mean_mixture += rate * (mixture - mean_mixture)
            mean_response += rate * (response - mean_response)
            if step > 1 and screen_arm(inquiry, arm, mean_mixture) is None:
                return
            missing = shortfall(inquiry, mean_response)
            if missing is not None and missing <= margin:
                inquiry.confirm(np.abs(mean_response - inquiry.leader) == 1)
            if not inquiry.pending[arm]:
                return
            noise = rng.uniform(-1, 1, (_DRAWS, len(mixture))) * region.radius / np.sqrt(step)
            draws = [inquiry.search(weights).chosen for weights in region.favouring(mean_response) + noise]
            mixture = np.mean(draws, axis=0)
