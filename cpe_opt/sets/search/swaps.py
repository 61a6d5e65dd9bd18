"""Margins of matroids, where every challenger is one swap away from the best set."""

from __future__ import annotations

import numpy as np

from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.family import Margins


def swap_margins(weights: Vector, chosen: Mask, arms: Integers, partners: Integers) -> Margins:
    """Each of `arms` is best swapped with its partner; no other arm has a challenger."""
    loss, gaps = np.full(len(weights), np.inf), weights[arms]
    gaps -= weights[partners]
    loss[arms] = np.abs(gaps, out=gaps)
    return Margins(
        chosen, 0.0, loss, lambda: (np.concatenate([arms, arms]), np.concatenate([arms, partners]))
    )


def best_swaps(outside: Integers, inside: Integers, allowed: Mask) -> tuple[Integers, Integers]:
    """The arms that can be swapped, and each one's best partner.

    `allowed[i, j]` says whether `outside[i]` may replace `inside[j]`. Both go from best to worst.
    """
    entering, leaving = allowed.any(axis=1), allowed.any(axis=0)
    arms = np.concatenate([outside[entering], inside[leaving]])
    if not len(arms):
        return arms, arms
    worst_inside = inside[::-1][allowed[:, ::-1].argmax(axis=1)]
    best_outside = outside[allowed.argmax(axis=0)]
    return arms, np.concatenate([worst_inside[entering], best_outside[leaving]])
