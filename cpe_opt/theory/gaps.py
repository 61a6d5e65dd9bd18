"""Gaps divided by distance, found through the oracle."""

from __future__ import annotations

import numpy as np

from cpe_opt.theory.optima import challengers
from cpe_solvers.arrays import Face, Mask, Vector, lead, whole_face
from cpe_solvers.oracle import Oracle
from cpe_solvers.region import Region
from cpe_solvers.rounding import rounding_allowance
from cpe_solvers.version_space import best_gains


def least_ratio(oracle: Oracle, means: Vector, chosen: Mask, fixed: Face) -> tuple[float, Mask]:
    """The least ⟨μ, chosen − v⟩ / d(chosen, v) on a face whose best set is not `chosen`, and that v.

    Dinkelbach's iteration: reward distance by the ratio so far, until no set has a lower one.
    """
    least, closest, weights = np.inf, chosen, means
    while (rival := oracle.search(weights, fixed)) is not None:
        distance = np.count_nonzero(chosen != rival.chosen)
        if not distance or (ratio := lead(means, chosen, rival.chosen) / distance) >= least:
            break
        least, closest, weights = ratio, rival.chosen, _rewarding_distance(means, chosen, ratio)
    return float(least), closest


def normalised_gap(oracle: Oracle, means: Vector, best: Mask, arm: int) -> tuple[float, Mask]:
    """Δ_a and a set that attains it. Infinite if no set differs from `best` on the arm."""
    face = whole_face(len(means))
    face[arm] = not best[arm]
    return least_ratio(oracle, means, best, face)


def widest_gap(oracle: Oracle, means: Vector, best: Mask, among: Mask) -> int:
    """The arm of `among` with the largest Δ_a, without finding every Δ_a.

    Δ_a exceeds λ exactly if the arm's challenger still loses when distance is rewarded by λ, and one
    call tells that for all arms.
    """
    face = whole_face(len(means))
    contenders = among.copy()
    widest, gap = int(among.argmax()), 0.0
    while contenders.any() and gap < np.inf:
        weights = _rewarding_distance(means, best, gap)
        gains = best_gains(challengers(oracle, weights, face), weights, best)
        contenders &= gains < -rounding_allowance(weights, face, oracle.family.common_size())
        if contenders.any():
            widest = int(np.where(contenders, gains, np.inf).argmin())
            gap, _ = normalised_gap(oracle, means, best, widest)
            contenders[widest] = False
    return widest


def _rewarding_distance(means: Vector, chosen: Mask, reward: float) -> Vector:
    return Region(means, np.full(len(means), reward)).against(chosen)
