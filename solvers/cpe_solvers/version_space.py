"""The race's version space: the sets that meet a few constraints, each taken from the leader."""

from __future__ import annotations

from dataclasses import dataclass

from cpe_solvers.arrays import Face, Mask, Vector


@dataclass(frozen=True, slots=True)
class Constraint:
    """A set v meets it if its *gain* on the leader u is at least 0, where with x = v − u

        gain(v) = ⟨weights, x⟩ + known(v) − known(u) + ‖factor @ x‖² + slack.

    `known` is the family's known term. Entries of fixed arms are 0, and all numbers are finite.
    Whoever builds it allows for the rounding in its numbers, and whoever sums them for that in the sums.
    """

    weights: Vector
    slack: float
    factor: Vector | None = None  # a matrix with a column per arm; only paired values give one


@dataclass(frozen=True, slots=True)
class VersionSpace:
    """The leader, and the other sets of the face that meet every constraint."""

    leader: Mask
    fixed: Face
    constraints: tuple[Constraint, ...]
    # About how many samples each arm that stays open will cost before the next test. Steers effort only.
    worth: float = 0.0
