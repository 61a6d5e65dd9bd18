"""The programme behind the lower bound, solved by constraint generation.

Low = min Σ τ_a subject to Σ_{a in v⊖v*} 1/τ_a <= ⟨μ, v* − v⟩² for every other set v.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cpe_opt.theory.instance import Instance
from cpe_opt.theory.optima import best_set
from cpe_solvers.arrays import Face, Integers, Mask, Vector, lead, whole_face

PRECISION = 1e-3
_MOST_UPDATES = 20_000  # of the multipliers, between two searches for rivals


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
    agreeing = whole_face(len(instance.best))
    for arm in np.argsort(-instance.plain_gaps):
        face = agreeing.copy()
        face[arm], agreeing[arm] = not instance.best[arm], instance.best[arm]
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
