"""The version spaces, a region's and the race's, and what the oracle alone can prove about a constraint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cpe_solvers.arrays import IN, OPEN, Face, Mask, Vector, flipping, lead
from cpe_solvers.family import Margins
from cpe_solvers.oracle import Oracle
from cpe_solvers.rounding import common_part, relative_error


@dataclass(frozen=True, slots=True)
class Region:
    """A centre m, radii r >= 0 and a slack s >= 0, all finite.

    Its version space on a face holds each set v with ⟨m, u − v⟩ <= Σ_{a in u⊖v} r_a + s for every set u.
    """

    centre: Vector
    radius: Vector
    slack: float = 0.0

    def against(self, point: Mask | Vector) -> Vector:
        """The point of the box m ± r that is worst for a set, or for a mixture of sets."""
        return self.centre + self.radius * (1.0 - 2.0 * point)

    def favouring(self, point: Mask | Vector) -> Vector:
        """The point of the box that is best for it. The best set there is its strongest rival."""
        return self.centre + self.radius * (2.0 * point - 1.0)

    def gain(self, point: Mask | Vector, rival: Mask | Vector) -> float:
        """⟨m, x − u⟩ + Σ_{a in x⊖u} r_a, linear in each. The rival's constraint is that this is >= −s."""
        return float(self.against(rival) @ point - (self.centre - self.radius) @ rival)


@dataclass(frozen=True, slots=True)
class Constraint:
    """A set v meets it if its *gain* on the leader u is at least 0, where

        gain(v) = ⟨weights, v − u⟩ + known(v) − known(u) + slack.

    `known` is the family's known term. Entries of fixed arms are ignored, and all others are finite.
    Whoever builds it allows for the rounding in its numbers, and whoever sums them for that in the sums.
    """

    weights: Vector
    slack: float = 0.0


@dataclass(frozen=True, slots=True)
class VersionSpace:
    """The leader, which lies on the face, and the other sets of the face that meet every constraint."""

    leader: Mask
    fixed: Face
    constraints: tuple[Constraint, ...]
    # About how many samples each arm that stays open will cost before the next test. Steers effort only.
    worth: float = 0.0


class Rival(NamedTuple):
    """The strongest set found other than the leader. With none found, it is the leader, at a gain of −inf."""

    chosen: Mask
    gain: float  # its own
    bound: float  # proven: no set of the face but the leader gains more


def arm_gains(
    oracle: Oracle, constraint: Constraint, leader: Mask, fixed: Face, *, level: float = -np.inf
) -> Vector:
    """For each arm, a proven bound on the gain of the sets of the face that differ from the leader on it.

    It is −inf where there is no such set, as for fixed arms. With a `level`, a slow oracle works only to
    bring bounds below it.
    """
    return LinearGain(oracle, constraint, leader, fixed).by_arm(level)


def best_rival(
    oracle: Oracle,
    constraint: Constraint,
    leader: Mask,
    fixed: Face,
    *,
    level: float = -np.inf,
    prove: bool = False,
) -> Rival:
    """The set of the face, other than the leader, that gains most, and a proven bound on that gain.

    A bound of at most `level` is good enough, and ends the work. With `prove`, the oracle's `refute`
    works until it has such a bound, or a rival that gains more than `level`.
    """
    gain = LinearGain(oracle, constraint, leader, fixed)
    target = level if prove else None
    # Where the leader's own gain is above the level, it would be all that `refute` finds.
    best = gain.strongest(fixed, target if gain.slack < level else None)
    if best.bound <= level or best.gain > (level if prove else -np.inf):
        return best

    # The leader is in the way. Split the other sets by the first arm on which they differ from it.
    bounds = np.minimum(gain.by_arm(level), best.bound)
    if oracle.family.common_size() is not None:
        bounds[~leader] = -np.inf  # every other set lacks one of the leader's arms
    if prove and bounds.max() > level and (other := gain.strongest_other(level)) is not None:
        return other._replace(bound=min(other.bound, float(bounds.max())))
    rest, proven = fixed.copy(), -np.inf
    while (top := float(bounds.max())) > level:
        arm = int(bounds.argmax())
        found = gain.strongest(flipping(rest, leader, arm), target)
        rest[arm], bounds[arm] = leader[arm], -np.inf
        proven, best = max(proven, min(top, found.bound)), found if found.gain > best.gain else best
        if best.gain > level or not prove:
            break
    return best._replace(bound=max(proven, float(bounds.max())))


def best_gains(margins: Margins, weights: Vector, rival: Mask) -> Vector:
    """For each arm, an upper bound on ⟨weights, v − rival⟩ over the sets v that differ from `rival` on it."""
    ahead = lead(weights, margins.chosen, rival)
    gains = ahead - margins.loss
    gains[margins.chosen != rival] = ahead + margins.excess
    return gains


class LinearGain:
    """A constraint's gain as the oracle sees it: with no needless large number, and rounded up."""

    __slots__ = ("family", "fixed", "leader", "oracle", "slack", "weights")

    def __init__(self, oracle: Oracle, constraint: Constraint, leader: Mask, fixed: Face) -> None:
        self.oracle, self.leader, self.fixed = oracle, leader, fixed
        self.family = family = oracle.family
        arms, size = (fixed == OPEN).nonzero()[0], family.common_size()
        weights = constraint.weights[arms]
        if size is not None and (part := common_part(weights)):
            weights = weights - part
        self.weights = np.zeros(len(fixed))
        self.weights[arms] = weights
        magnitude = float(np.add.reduce(np.abs(weights))) + abs(constraint.slack)
        if family.has_known:
            magnitude += 2 * abs(family.known(leader))
        terms = min(len(arms), size or len(arms))
        self.slack = constraint.slack + relative_error(terms) * magnitude

    def of(self, chosen: Mask) -> float:
        return lead(self.weights, chosen, self.leader) + self._known_lead(chosen) + self.slack

    def strongest(self, face: Face, level: float | None = None) -> Rival:
        """The best set of a part of the face: by `search`, or by `refute` against a level."""
        if level is None:
            found = self.oracle.search(self.weights, face)
        else:
            found = self.oracle.refute(self.weights, face, self._total_at(level, face))
        if found is None:
            return Rival(self.leader, -np.inf, -np.inf)
        if found.chosen.tobytes() == self.leader.tobytes():
            return Rival(found.chosen, -np.inf, self.slack + found.excess)
        gain = self.of(found.chosen)
        return Rival(found.chosen, gain, gain + found.excess)

    def strongest_other(self, level: float) -> Rival | None:
        """The best set but the leader, if the family can refute them all at once."""
        floor = self._total_at(level, self.fixed)
        if (found := self.oracle.refute_others(self.weights, self.fixed, floor, self.leader)) is None:
            return None
        gain = self.of(found.chosen)
        return Rival(found.chosen, gain, gain + found.excess)

    def by_arm(self, level: float) -> Vector:
        if level == -np.inf:
            margins = self.oracle.margins(self.weights, self.fixed)
        else:  # this floor only steers effort, so it needs no allowance for rounding
            total = float(self.weights.dot(self.leader)) + self.family.known(self.leader)
            margins = self.oracle.screen(self.weights, self.fixed, total + level - self.slack)
        if margins is None:
            return np.full(len(self.fixed), np.inf)
        return best_gains(margins, self.weights, self.leader) + (
            self._known_lead(margins.chosen) + self.slack
        )

    def _total_at(self, level: float, face: Face) -> float:
        """The total, as `refute` counts it on a part of the face, at which a set gains just under `level`."""
        known = self.family.known(self.leader)
        total = lead(self.weights, self.leader, face == IN) + known + level - self.slack
        magnitude = float(np.abs(self.weights).sum()) + abs(known) + abs(level) + abs(self.slack)
        return total - relative_error(len(face)) * magnitude

    def _known_lead(self, chosen: Mask) -> float:
        if not self.family.has_known:
            return 0.0
        ahead = self.family.known(chosen) - self.family.known(self.leader)
        return ahead + relative_error(0) * abs(ahead)
