"""The paper's guarantees, the complexities of earlier work, and the lower bound for all methods.

The last rests on Low = min Σ τ_a subject to Σ_{a in v⊖v*} 1/τ_a <= ⟨μ, v* − v⟩² for every other set v,
which is solved by constraint generation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cpe_opt.sets.base import DecisionSet
from cpe_opt.theory.gaps import Instance
from cpe_opt.theory.spheres import MOST_LISTED, Listing, check_delta, distances
from cpe_solvers.arrays import Face, Integers, Mask, Vector, lead, other_faces, whole_face
from cpe_solvers.oracle import best_set

PRECISION = 1e-3
_MOST_UPDATES = 20_000  # of the multipliers, between two searches for rivals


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
    face = whole_face(len(sets.arms))
    farthest = int(np.flatnonzero(sets.log_neighbour_counts(face) > -np.inf).max(initial=0))
    if (listed := sets.list_sets(face, MOST_LISTED)) is None:
        return farthest
    # Two sets are no neighbours if another pair has the same midpoint, which random weights show.
    totals, pairs = (
        listed @ np.random.default_rng(0).integers(2**62, size=len(face)),
        np.triu_indices(len(listed), 1),
    )
    _, pair, repeats = np.unique(totals[pairs[0]] + totals[pairs[1]], return_index=True, return_counts=True)
    return min(farthest, int(distances(listed)[pairs][pair[repeats == 1]].max(initial=0)))


def harmonic(count: int) -> float:
    return float((1 / np.arange(1, count + 1)).sum())


def _total(instance: Instance, draws: Vector) -> float:
    """The sum over the arms with a finite gap, given that the first round draws every arm."""
    return float(np.maximum(draws - 1, 0).sum() + len(instance.gains))


@dataclass(frozen=True)
class Allocation:
    """`low` is never above Low. If `exact`, it is within 0.1%, and `draws` meets each constraint to 0.1%."""

    low: float
    draws: Vector  # τ, in arm order
    exact: bool


def best_allocation(instance: Instance, work: int = 200_000) -> Allocation:
    """Solve the programme without listing the sets, in about `work` oracle calls at most."""
    stats = instance.oracle.stats
    last_call = stats.oracle_calls + work
    programme = _Programme(instance)
    parts = list(_parts(instance))
    rivals = [rival for _, rival in parts] + instance.closest_sets
    if not parts:
        return Allocation(0.0, np.zeros(len(instance.gains)), exact=True)
    while True:
        low, draws, solved = programme.solve_with(rivals)
        variances = np.divide(1, draws * (1 + PRECISION / 2), out=np.zeros(len(draws)), where=draws > 0)
        found = (_violator(instance, variances, face, rival, last_call) for face, rival in parts)
        rivals = [rival for rival in found if rival is not None]
        in_time = stats.oracle_calls < last_call
        if not (rivals and solved and in_time):
            return Allocation(low, draws, exact=solved and in_time)


def _parts(instance: Instance) -> Iterator[tuple[Face, Mask]]:
    """Faces that hold each other set once, by the first arm on which it differs, and the best set of each."""
    arms = np.argsort(-instance.plain_gaps).tolist()
    for face in other_faces(whole_face(len(arms)), instance.best, arms):
        if (found := instance.oracle.search(instance.gains, face)) is not None:
            yield face, found.chosen


def _violator(instance: Instance, variances: Vector, face: Face, start: Mask, last_call: int) -> Mask | None:
    """A set of the face whose variance X = Σ 1/τ_a is above its squared gap g², by branch and bound.

    The tangent at any θ has g² >= 2θg − θ², and the oracle maximises X − 2θg, which is linear in the set.
    """
    oracle, gains, best = instance.oracle, instance.gains, instance.best
    towards_rivals = np.where(best, -variances, variances)
    branches = [(face, start)]
    while branches and oracle.stats.oracle_calls < last_call:
        face, member = branches.pop()
        theta = lead(gains, best, member)
        other = best_set(oracle, gains + towards_rivals / (2 * theta), face).chosen
        gap, variance = lead(gains, best, other), variances[other != best].sum()
        if variance > gap**2:
            return other
        if variance > theta * (2 * gap - theta) and (other != member).any():
            arm = np.argmax(np.where(other != member, variances, -1))
            for side in (member, other):
                branch = face.copy()
                branch[arm] = side[arm]
                branches.append((branch, side))
    return None


class _Programme:
    """The programme for the rivals so far, by its dual: max 2 Σ_a √(Σ_{v: a in v⊖v*} λ_v) − Σ λ_v g_v²."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._differences: list[Integers] = []
        self._squared_gaps: Vector = np.empty(0)
        self._multipliers: Vector = np.empty(0)

    def solve_with(self, rivals: list[Mask]) -> tuple[float, Vector, bool]:
        """Add the rivals. Returns the dual's value, the draws, and whether they are precise enough."""
        gains, best = self._instance.gains, self._instance.best
        self._differences += [np.flatnonzero(rival != best) for rival in rivals]
        limits = self._squared_gaps = np.append(
            self._squared_gaps, [lead(gains, best, v) ** 2 for v in rivals]
        )
        sizes = np.array([len(arms) for arms in self._differences])
        rows, arms = np.arange(len(sizes)).repeat(sizes), np.concatenate(self._differences)
        alone = (sizes / limits) ** 2  # each constraint's multiplier if it were the only one
        # A multiplier that has all but vanished would take too long to return.
        multipliers = np.maximum(np.append(self._multipliers, alone[len(self._multipliers) :]), 1e-6 * alone)
        for _ in range(_MOST_UPDATES):
            draws = np.sqrt(np.bincount(arms, multipliers[rows], len(best)))
            load = np.bincount(rows, 1 / draws[arms]) / limits
            low = float(draws.sum() ** 2 / (multipliers @ limits))
            draws *= load.max()  # just enough for every rival so far
            solved = draws.sum() <= low * (1 + PRECISION / 3)
            if solved:
                break
            multipliers = multipliers * load**2  # maximises a minorant of the dual, so it never falls
        self._multipliers = multipliers
        return low, draws, bool(solved)
