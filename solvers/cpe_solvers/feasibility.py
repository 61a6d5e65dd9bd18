"""A disagreement test as a feasibility problem: is there a set that flips this arm and meets every cut?

A *cut* is a linear `Constraint` that the whole version space meets. The named solvers see only cuts, so each
is written once for both a region's version space and the race's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector, face_around, flipping
from cpe_solvers.errors import Error
from cpe_solvers.family import Family, Optimum
from cpe_solvers.oracle import Oracle, best_set
from cpe_solvers.rounding import EPSILON, common_part, relative_error
from cpe_solvers.solver import Decision, Query, Solver, Verdict
from cpe_solvers.stopping import checkpoint
from cpe_solvers.version_space import Constraint, LinearGain, Region, VersionSpace, arm_gains

MOST_ARMS = 20_000
# The share of the largest weight below which numerical solvers cannot tell totals apart.
RESOLUTION = 1e-7
# In a race with more open arms than this, a solver is asked about only a few of them in each round.
_SMALL_FACE, _FEW_ARMS = 64, 8
_RECENT_CUTS = 32  # cuts are dense, so only the latest are kept
_CLIMBS = 4
_BATCH = 64


class Feasibility(ABC):
    """One test while it is being answered: its cuts, and what is known so far about each arm."""

    scale: float  # the largest weight; back ends see the cuts in this unit
    near = 0.0  # a mixture of sets that falls short by no more than this is nearly feasible

    def __init__(self, oracle: Oracle, leader: Mask, fixed: Face, first_cuts: Sequence[Constraint]) -> None:
        self.oracle, self.leader, self.fixed, self.first_cuts = oracle, leader, fixed, first_cuts
        self.recent_cuts: dict[bytes, Constraint] = {}
        self.open: Mask = fixed == OPEN
        self.pending = self.open.copy()
        self.verdicts = self.open * np.int8(Verdict.UNKNOWN)
        self.witnesses: list[Mask] = []

    @abstractmethod
    def separate(self, point: Mask | Vector, known: float) -> tuple[float, Constraint] | None:
        """The cut that a set or a mixture of sets breaks most, and by how much: 0 if it breaks none.

        `known` is the point's known term. None if no broken cut was found, but there may be one.
        """

    @abstractmethod
    def perturbed_cut(self, point: Vector, known: float, rng: np.random.Generator, size: float) -> Constraint:
        """The cut that leaves the point least room, after noise of this relative size."""

    @abstractmethod
    def decide_listed(self, sets: Mask) -> None:
        """Answer for all arms, given a list of sets that includes the whole version space."""

    @abstractmethod
    def seek_witness(self, arm: int) -> None:
        """Local search, with the oracle alone, among the sets that flip this arm."""

    def pending_arms(self) -> Iterator[int]:
        """Each arm that still has no answer when its turn comes."""
        for arm in np.flatnonzero(self.pending).tolist():
            if self.pending[arm]:
                checkpoint()
                yield arm

    def search(self, weights: Vector) -> Optimum:
        return best_set(self.oracle, weights, self.fixed)

    def screened(self, *cuts: Constraint) -> Mask:
        """The arms whose every challenger breaks one and the same of these cuts."""
        return self.least_gains(cuts) < 0

    def least_gains(self, cuts: Sequence[Constraint]) -> Vector:
        gains = [arm_gains(self.oracle, cut, self.leader, self.fixed, level=0.0) for cut in cuts]
        return np.asarray(np.min(gains, axis=0))

    def screen_arm(self, arm: int, cut: Constraint, *, prove: bool = False) -> Mask | None:
        """Rule out one arm in the same way, in a plain oracle call, or else return its best challenger."""
        gain = LinearGain(self.oracle, cut, self.leader, self.fixed)
        best = gain.strongest(flipping(self.fixed, self.leader, arm), 0.0 if prove else None)
        if best.bound < 0:
            self.rule_out(arm)
            return None
        return best.chosen

    def try_witness(self, candidate: Mask) -> float | None:
        """By how much a set falls short, or None if that is not known. With 0, it becomes a witness."""
        worst = self.separate(candidate, self.oracle.family.known(candidate))
        if worst is not None and worst[0] == 0:
            self.admit(candidate)
        return None if worst is None else worst[0]

    def rule_out(self, arms: Mask | int) -> None:
        self._answer(arms, Verdict.NO)

    def confirm(self, arms: Mask) -> None:
        self._answer(arms, Verdict.YES)

    def admit(self, witness: Mask) -> None:
        """Take a set known to be in the version space. It answers for every arm on which it differs."""
        differs = witness != self.leader
        if (differs & self.pending).any():
            self.witnesses.append(witness)
            self.confirm(differs)

    def decision(self) -> Decision:
        return Decision(self.leader, self.verdicts, tuple(self.witnesses))

    def _answer(self, arms: Mask | int, verdict: Verdict) -> None:
        """An arm's first answer stands."""
        self.verdicts[arms] = np.where(self.pending[arms], verdict, self.verdicts[arms])
        self.pending[arms] = False


class RegionFeasibility(Feasibility):
    """A region has a cut for each rival set, and one oracle call finds the one that a point breaks most."""

    def __init__(self, oracle: Oracle, query: Query) -> None:
        is_open = query.fixed == OPEN
        self.region, tie = _condition(query.region, is_open, oracle.family.common_size())
        # The least that a set of the version space can gain on a rival, at the corner worst for that rival.
        self.floor = -self.region.slack - tie
        self.scale = float((np.abs(self.region.centre) + self.region.radius).max()) or 1.0
        self.near = 0.01 * float(self.region.radius.sum()) / max(int(is_open.sum()), 1)
        leader = best_set(oracle, self.region.centre, query.fixed).chosen
        super().__init__(oracle, leader, query.fixed, [Constraint(self.region.against(leader), -self.floor)])

    def separate(self, point: Mask | Vector, known: float) -> tuple[float, Constraint] | None:
        rival = self.search(self.region.favouring(point))
        proven = rival.excess <= RESOLUTION * self.scale
        if proven:
            self.admit(rival.chosen)  # it is best for some means in the box
        shortfall, cut = self.floor - self.region.gain(point, rival.chosen), self._cut(rival.chosen)
        if shortfall <= 0:
            return (0.0, cut) if proven else None
        if (rival.chosen != self.leader).any():
            self.recent_cuts.pop(key := rival.chosen.tobytes(), None)
            self.recent_cuts[key] = cut
            if len(self.recent_cuts) > _RECENT_CUTS:
                del self.recent_cuts[next(iter(self.recent_cuts))]
        return shortfall, cut

    def perturbed_cut(self, point: Vector, known: float, rng: np.random.Generator, size: float) -> Constraint:
        noise = size * rng.uniform(-1, 1, len(point)) * self.region.radius
        return self._cut(self.search(self.region.favouring(point) + noise).chosen)

    def seek_witness(self, arm: int) -> None:
        """Move to the best challenger at the corner that favours the last one."""
        region, face = self.region, flipping(self.fixed, self.leader, arm)
        current: Mask | None = None
        for _ in range(_CLIMBS):
            weights = region.against(self.leader) if current is None else region.favouring(current)
            found = self.oracle.search(weights, face)
            if found is None:
                self.rule_out(arm)
                return
            stuck = current is not None and (found.chosen == current).all()
            if stuck or region.gain(found.chosen, self.leader) < self.floor:
                return
            current = found.chosen
            self.try_witness(current)
            if not self.pending[arm]:
                return

    def decide_listed(self, sets: Mask) -> None:
        region, leader = self.region, self.leader
        weights = region.against(leader)
        sets = sets[sets @ weights - weights @ leader >= self.floor]
        sets = sets[np.argsort(sets @ -region.centre, kind="stable")]
        # The gain of v on u is ⟨m + r, v⟩ + ⟨r − m, u⟩ − 2⟨r∘v, u⟩.
        points, differs = sets.astype(np.float64), sets != leader
        as_candidate = points @ (region.centre + region.radius)
        as_rival = points @ (region.radius - region.centre)

        def gains(candidates: Integers, rivals: Integers | slice) -> Vector:
            shared = points[candidates] * (2 * region.radius) @ points[rivals].T
            return np.asarray(as_candidate[candidates, None] + as_rival[rivals] - shared)

        untried = np.arange(len(sets))
        while len(untried := untried[(differs[untried] & self.pending).any(axis=1)]):
            checkpoint()
            batch, untried = untried[:_BATCH], untried[_BATCH:]
            table = gains(batch, slice(None))
            member = table.min(axis=1) >= self.floor
            for witness in sets[batch[member]]:
                self.admit(witness)
            if len(untried):  # the rivals that refuted some of the batch refute most of the rest
                refuters = np.unique(table[~member].argmin(axis=1))
                untried = untried[(gains(untried, refuters) >= self.floor).all(axis=1)]
        self.rule_out(self.open)

    def _cut(self, rival: Mask) -> Constraint:
        return Constraint(self.region.against(rival), self.region.gain(self.leader, rival) - self.floor)


class SpaceFeasibility(Feasibility):
    """The race's version space, whose few constraints are its cuts."""

    def __init__(self, oracle: Oracle, space: VersionSpace) -> None:
        gains = [LinearGain(oracle, each, space.leader, space.fixed) for each in space.constraints]
        super().__init__(oracle, space.leader, space.fixed, [Constraint(g.weights, g.slack) for g in gains])
        self._weights = np.array([gain.weights for gain in gains]).reshape(-1, len(space.fixed))
        self._slacks = np.array([gain.slack for gain in gains])
        self.scale = float(np.abs(self._weights).max(initial=0.0)) or 1.0

    def room(self, points: Mask | Vector, known: float | Vector) -> Vector:
        """The gain of a point, or of each of a stack, under each constraint (the last axis)."""
        ahead = np.asarray(known)[..., None] - self.oracle.family.known(self.leader)
        return np.asarray(
            np.subtract(points, self.leader, dtype=float) @ self._weights.T + ahead + self._slacks
        )

    def separate(self, point: Mask | Vector, known: float) -> tuple[float, Constraint]:
        room = self.room(point, known)
        return max(-float(room.min()), 0.0), self.first_cuts[int(room.argmin())]

    def perturbed_cut(self, point: Vector, known: float, rng: np.random.Generator, size: float) -> Constraint:
        room = self.room(point, known)
        noise = size * rng.uniform(-1, 1, len(room)) * abs(room.min())
        return self.first_cuts[int((room + noise).argmin())]

    def seek_witness(self, arm: int) -> None:
        """Move to the best challenger under the mean of the constraints that earlier ones broke."""
        broken, face = [self.first_cuts[0]], flipping(self.fixed, self.leader, arm)
        for _ in range(_CLIMBS):
            cut = mixture(broken)
            found = self.oracle.search(cut.weights, face)
            if found is None:
                self.rule_out(arm)
                return
            shortfall, worst = self.separate(found.chosen, self.oracle.family.known(found.chosen))
            if shortfall == 0:
                self.admit(found.chosen)
            if shortfall == 0 or all(worst is each for each in broken):
                return
            broken.append(worst)

    def decide_listed(self, sets: Mask) -> None:
        known = (
            np.array([self._most_known(chosen) for chosen in sets]) if self.oracle.family.has_known else 0.0
        )
        members = sets[(self.room(sets, known) >= 0).all(axis=1)]
        while len(members := members[((members != self.leader) & self.pending).any(axis=1)]):
            self.admit(members[0])
        self.rule_out(self.open)

    def _most_known(self, chosen: Mask) -> float:
        checkpoint()
        excess = best_set(self.oracle, np.zeros(len(chosen)), chosen.astype(np.int8)).excess
        return self.oracle.family.known(chosen) + excess


class FeasibilitySolver(Solver):
    """A test that keeps nothing between queries, so that a resumed study equals an unbroken one."""

    @abstractmethod
    def pursue(self, problem: Feasibility) -> None:
        """Answer for as many pending arms as the bound on work allows."""

    def decide(self, oracle: Oracle, query: Query) -> Decision:
        problem = RegionFeasibility(oracle, query)
        if problem.pending.any():
            self.pursue(problem)
        return problem.decision()

    def decide_space(self, oracle: Oracle, space: VersionSpace) -> Decision:
        """On a large face the screen goes first. On a small one it only answers where this test could not."""
        leader, face = space.leader, space.fixed
        screen = super().decide_space(oracle, space)
        kept = screen.verdicts != Verdict.NO
        if np.count_nonzero(face == OPEN) > _SMALL_FACE:
            face = face_around(leader, kept)
        if not space.constraints or not (face == OPEN).any():
            return screen
        problem = SpaceFeasibility(oracle, replace(space, fixed=face))
        if np.count_nonzero(problem.open) > _SMALL_FACE and space.worth < np.inf:
            gains = problem.least_gains(space.constraints)
            closest = np.argsort(np.where(problem.open, gains, np.inf), kind="stable")
            problem.pending[closest[_FEW_ARMS:]] = False
        self.pursue(problem)
        problem.verdicts[~kept] = Verdict.NO
        return problem.decision()


def mixture(cuts: Sequence[Constraint], shares: Vector | None = None) -> Constraint:
    """A weighted mean of cuts, which is a cut too."""
    if len(cuts) == 1:
        return cuts[0]
    shares = np.full(len(cuts), 1 / len(cuts)) if shares is None else shares / shares.sum()
    weights, slacks = np.array([cut.weights for cut in cuts]), np.array([cut.slack for cut in cuts])
    allowance = relative_error(len(cuts)) * (np.abs(weights).sum(axis=1) + np.abs(slacks))
    return Constraint(shares @ weights, float(shares @ (slacks + allowance)))


def require_modest_size(family: Family, test: str) -> None:
    """Refuse a family too large for a test whose work grows with the square of the arms, or faster."""
    if len(family.arms) > MOST_ARMS:
        raise Error(f"{test} takes at most {MOST_ARMS:,} arms, not {len(family.arms):,}; use solver='auto'")


def _condition(region: Region, is_open: Mask, size: int | None) -> tuple[Region, float]:
    """The same version space with no large number that need not be there, and the width of a tie in it."""
    centre, radius = np.where(is_open, region.centre, 0.0), np.where(is_open, region.radius, 0.0)
    terms, shift = int(np.count_nonzero(is_open)), 0.0
    if size is not None and terms:
        shift = common_part(centre[is_open])
        centre -= shift * is_open
        terms = min(terms, 2 * size)
    magnitude = float(np.abs(centre).sum() + radius.sum()) + region.slack
    # The second term is the rounding that the centres had when they came.
    tie = relative_error(terms) * magnitude + 4 * EPSILON * abs(shift) * terms
    return Region(centre, radius, region.slack), tie
