"""The gaps of each arm, found through the oracle. An arm that no set can change has an infinite gap."""

from __future__ import annotations

import numpy as np

from cpe_opt.theory.optima import challengers
from cpe_solvers.arrays import Mask, Vector, whole_face
from cpe_solvers.oracle import Oracle
from cpe_solvers.region import Region
from cpe_solvers.screen import best_gains, rounding_allowance


def normalised_gap(oracle: Oracle, means: Vector, best: Mask, arm: int) -> float:
    """Δ_a, the least ⟨μ, v* − v⟩ / d(v, v*) over sets v that differ from `best` on the arm.

    Dinkelbach's iteration: reward distance by the ratio so far, until no set has a lower one.
    """
    face = whole_face(len(means))
    face[arm] = not best[arm]
    gap, weights = np.inf, means
    while (rival := oracle.search(weights, face)) is not None:
        ratio = lead(means, best, rival.chosen) / np.count_nonzero(best != rival.chosen)
        if ratio >= gap:
            break
        gap, weights = ratio, _rewarding_distance(means, best, ratio)
    return float(gap)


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
        contenders &= gains < -rounding_allowance(weights, face)
        if contenders.any():
            widest = int(np.where(contenders, gains, np.inf).argmin())
            gap, contenders[widest] = normalised_gap(oracle, means, best, widest), False
    return widest


def lead(means: Vector, chosen: Mask, rival: Mask) -> float:
    """⟨μ, chosen − rival⟩, summed over the differing arms alone so that large shared ones cost no precision."""
    return float(means[chosen & ~rival].sum() - means[rival & ~chosen].sum())


def _rewarding_distance(means: Vector, best: Mask, reward: float) -> Vector:
    return Region(means, np.full(len(means), reward)).against(best)
