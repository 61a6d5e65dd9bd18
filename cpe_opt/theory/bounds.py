"""The paper's guarantees, and the complexities of earlier work that it compares them with."""

from __future__ import annotations

import numpy as np

from cpe_opt.sets.base import DecisionSet
from cpe_opt.theory.instance import Instance
from cpe_opt.theory.lower import best_allocation
from cpe_opt.theory.spheres import Listing, check_delta
from cpe_solvers.arrays import Vector, whole_face


def uniform_samples(instance: Instance, delta: float) -> float:
    """Samples, split evenly, after which the leader is right with probability 1 − delta."""
    shape = instance.geometry
    return shape.arm_count * float(shape.regret_radius(1, delta) / instance.gaps.min()) ** 2


def disagreement_samples(instance: Instance, delta: float) -> float:
    """The most samples that Algorithm 1 takes, with probability 1 − delta."""
    shape, scale = instance.geometry, 144 / instance.gaps[np.isfinite(instance.gaps)] ** 2
    log_terms = 2 * np.log(scale / shape.psi) + 2 * np.log(shape.arm_count * np.pi**2 / check_delta(delta))
    return _total(instance, scale * (shape.phi + log_terms / shape.psi))


def refined_samples(instance: Instance, delta: float) -> float:
    """The most samples that Algorithm 4 takes, with probability 1 − delta. Lists the sets."""
    log_term = np.log(np.pi**2 * len(instance.gains) / check_delta(delta))
    listing = Listing.of(instance.sets, "Algorithm 4's bound")
    differs = listing.sets != instance.best
    rivals = differs.any(axis=1)
    best = rivals.argmin()
    gaps = differs[rivals] @ np.where(instance.best, instance.gains, -instance.gains)
    hardness = listing.distance[best, rivals] / gaps**2
    by_arm = differs[np.ix_(rivals, differs.any(axis=0))].T
    first = (by_arm * hardness).max(axis=1, initial=0)
    second = (by_arm * hardness * listing.log_volume[best, rivals]).max(axis=1, initial=0)
    return _total(instance, 64 * (first * (2 * np.log(64 * first) + log_term) + second))


def accept_reject_error(instance: Instance, budget: int) -> float:
    """A bound on the chance that Algorithm 3 errs, with the constants that its proof supports."""
    shape, arm_count = instance.geometry, len(instance.gains)
    hardness = (np.arange(1, arm_count + 1) / np.sort(instance.gaps) ** 2).max()
    if hardness == 0:
        return 0.0
    exponent = shape.psi * (shape.phi - (budget - arm_count) / (18 * harmonic(arm_count) * hardness))
    return float(np.exp(min(np.log(2 * arm_count**2) + exponent, 0)))


def least_samples(instance: Instance, delta: float) -> float:
    """No method that errs with probability at most delta on all Gaussian means takes fewer on average."""
    divergence = (1 - 2 * check_delta(delta)) * np.log((1 - delta) / delta)  # kl(δ, 1 − δ)
    return 2 * best_allocation(instance).low * float(divergence) if delta < 0.5 else 0.0


def chen_2014(instance: Instance) -> float:
    """width² Σ G_a^−2, the complexity of CLUCB and CSAR."""
    return width(instance.sets) ** 2 * float((instance.plain_gaps**-2).sum())


def gabillon_2016(instance: Instance) -> float:
    """Σ g_a^−2."""
    return float((instance.gabillon_gaps**-2).sum())


def chen_2017(instance: Instance, delta: float) -> float:
    """Low·log(|V|/delta), with an upper bound on |V| where the sets are too many to list."""
    log_term = instance.geometry.log_set_count - np.log(check_delta(delta))
    return best_allocation(instance).low * float(log_term)


def width(sets: DecisionSet) -> int:
    """A bound on the largest single exchange: the distance to a set's farthest neighbour."""
    counts = sets.log_neighbour_counts(whole_face(len(sets.arms)))
    return int(np.flatnonzero(counts > -np.inf).max(initial=0))


def harmonic(count: int) -> float:
    return float((1 / np.arange(1, count + 1)).sum())


def _total(instance: Instance, draws: Vector) -> float:
    """The sum over the arms with a finite gap, given that the first round draws every arm."""
    return float(np.maximum(draws - 1, 0).sum() + len(instance.gains))
