"""Charges that pay for the union bound over rival sets."""

from __future__ import annotations

import math

import numpy as np

from cpe_solvers.arrays import Vector


def _log_union(log_counts: Vector, charges: Vector) -> Vector:
    """log Σ_d count_d·exp(−c·d) for each charge c."""
    distances = np.flatnonzero(log_counts > -np.inf)
    terms = log_counts[distances] - charges[:, None] * distances
    totals: Vector = np.logaddexp.reduce(terms, axis=1, initial=-np.inf)
    return totals


def least_charge(log_counts: Vector, delta: float) -> float:
    """About the least c, and never less, with Σ_d count_d·exp(−c·d) <= delta."""
    distances = np.flatnonzero(log_counts > -np.inf)
    if not distances.size:  # one set is left, although a loose oracle still shows open arms
        return -math.log(delta)
    # The largest term alone must fit, and it is enough that each is within an equal share.
    low, high = (((log_counts[distances] - np.log(delta / n)) / distances).max() for n in (1, len(distances)))
    charges = np.linspace(low, high, 48) + 1e-9
    return float(charges[np.argmax(_log_union(log_counts, charges) <= np.log(delta))])


def cheapest_pair(log_counts: Vector, delta: float, distance: float) -> tuple[float, float]:
    """The c and c₀ with Σ_d count_d·exp(−c·d − c₀) <= delta that charge least at `distance`."""
    charges = least_charge(log_counts, delta) * np.linspace(0, 1, 32)
    flat = np.maximum(_log_union(log_counts, charges) - np.log(delta), 0)
    best = np.argmin(charges * distance + flat)
    return float(charges[best]), float(flat[best])
