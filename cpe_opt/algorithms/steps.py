"""Steps that the paper's algorithms and the baselines share."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.base import Notes, Plan
from cpe_opt.theory.optima import best_set
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, lead
from cpe_solvers.oracle import Oracle
from cpe_solvers.region import Region

# Testing only after the draws have grown by this share wastes half of it on average, and saves most tests.
GROWTH = 0.04


def best_rival(oracle: Oracle, region: Region, chosen: Mask, fixed: Face) -> tuple[Mask, float]:
    """The set that gains most on `chosen` in the region's worst corner, and a proven bound on that gain."""
    corner = np.where(fixed == OPEN, region.against(chosen), 0)
    rival = best_set(oracle, corner, fixed)
    return rival.chosen, max(lead(corner, rival.chosen, chosen) + rival.excess, 0.0)


def equal_draws(arms: Integers, draws: int, notes: Notes | None = None) -> Plan:
    return Plan(arms, np.full(len(arms), draws), notes or {})


def draws_until_next_test(drawn: int, arm_count: int, min_round: int) -> int:
    """How many more values to take from each of `arm_count` arms that have `drawn` each."""
    return max(int(GROWTH * drawn), -(-min_round // arm_count), 1)
