"""Φ and Ψ: how fast a family's spheres grow, and how close its sets lie."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import Integers, Mask, Vector, whole_face
from cpe_solvers.errors import Error

# Exact figures compare all pairs of sets, and listing may cost an oracle call for each.
MOST_LISTED = 500
# The most sets for what cannot work without tables of all pairs.
LONGEST_LISTING = 4000


@dataclass(frozen=True)
class Geometry:
    """With B(d, v) the sets at distance d from v: Φ = max log|B(d, v)| / d, and Ψ the least distance.

    Unless `exact`, `phi` and log|V| are upper bounds and `psi` a lower bound, which keeps every guarantee.
    """

    arm_count: int
    phi: float
    psi: int
    log_set_count: float
    exact: bool

    def regret_radius(self, draws: float, delta: float) -> float:
        """Δ of the normalised regret inequality, for σ = 1 and `draws` values of each arm.

        With probability 1 − delta, |⟨μ̂ − μ, v − v*⟩| <= Δ·d(v, v*) for all sets v at once.
        """
        if not draws > 0:
            raise Error(f"the radius needs draws above 0, not {draws!r}")
        log_term = np.log(2 * self.arm_count / check_delta(delta))
        return float(np.sqrt(2 / draws * (self.phi + log_term / self.psi)))


@dataclass(frozen=True)
class Listing:
    """Every set of a family in sorted order, with d(u, v) and D(u, v) for each pair."""

    sets: Mask
    distance: Integers
    log_volume: Vector  # D = max(log|B(d, u)|, log|B(d, v)|)

    @classmethod
    def of(cls, sets: DecisionSet, user: str) -> Listing:
        listed = sets.list_sets(whole_face(len(sets.arms)), LONGEST_LISTING)
        if listed is None:
            raise Error(f"{user} lists every set, so it takes at most {LONGEST_LISTING:,}; there are more")
        listed = listed[np.lexsort(listed.T)]
        distance = distances(listed)
        one_sided = np.take_along_axis(log_sphere_sizes(distance), distance, axis=1)
        return cls(listed, distance, np.maximum(one_sided, one_sided.T))


def geometry(sets: DecisionSet, most_listed: int = MOST_LISTED) -> Geometry:
    """Φ and Ψ: exact for at most `most_listed` sets, and otherwise from the family's own counts."""
    arm_count = len(sets.arms)
    face = whole_face(arm_count)
    listed = sets.list_sets(face, most_listed)
    if listed is not None and not len(listed):
        raise Error("the decision set has no feasible set")
    if listed is None:
        log_sizes = sets.log_set_counts(face)
    else:
        log_sizes = log_sphere_sizes(distances(listed)).max(axis=0)
    reached = np.flatnonzero(log_sizes[1:] > -np.inf) + 1
    phi = (log_sizes[reached] / reached).max(initial=0)
    psi = reached.min(initial=arm_count)
    log_count = np.logaddexp.reduce(log_sizes[reached], initial=0) if listed is None else np.log(len(listed))
    return Geometry(arm_count, float(phi), int(psi), float(log_count), exact=listed is not None)


def check_delta(delta: float) -> float:
    if not 0 < delta < 1:
        raise Error(f"delta must be between 0 and 1, not {delta!r}")
    return delta


def distances(listed: Mask) -> Integers:
    """d(u, v) for all pairs of rows."""
    rows = listed.astype(np.float32)
    only_first = (rows @ (1 - rows).T).astype(np.int64)
    return only_first + only_first.T


def log_sphere_sizes(distance: Integers) -> Vector:
    """log|B(d, v)| at [v, d], from the table of distances."""
    sizes = np.array([np.bincount(row, minlength=distance.max() + 1) for row in distance], dtype=float)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(sizes))
