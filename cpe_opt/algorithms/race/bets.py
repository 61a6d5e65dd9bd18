"""Bets: the shares of delta at work, and the regions that they give."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_opt.algorithms.base import Notes
from cpe_opt.algorithms.race.claims import Claim
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.region import Region


@dataclass(frozen=True, slots=True)
class Terms:
    """A bet's terms, fixed before its first round."""

    delta: float
    age: float  # about how many samples each open arm had when it opened
    aim: float  # the gap per arm that its stakes are sized to show
    charge: float  # c, for each arm on which two sets differ
    flat_charge: float  # c₀
    # If given, the bet compares this one set with the best, so that no rivals need counting.
    favourite: Mask | None = None


def to_notes(opened: list[Terms]) -> Notes:
    if not opened:
        return {}
    rows = [
        (
            terms.delta,
            terms.age,
            terms.aim,
            terms.charge,
            terms.flat_charge,
            terms.favourite is not None,
        )
        for terms in opened
    ]
    favourites = [terms.favourite for terms in opened if terms.favourite is not None]
    return {"terms": np.array(rows), "favourites": np.array(favourites, dtype=bool)}


def from_notes(notes: Notes) -> list[Terms]:
    favourites = iter(notes.get("favourites", ()))
    return [
        Terms(delta, age, aim, charge, flat_charge, next(favourites) if has_favourite else None)
        for delta, age, aim, charge, flat_charge, has_favourite in np.asarray(notes.get("terms", ())).tolist()
    ]


class Book:
    """The live bets, a row each. Only the columns of open arms are kept up."""

    def __init__(self, arm_count: int) -> None:
        self.live: list[Terms] = []
        self.past: list[Terms] = []  # every bet ever opened, since its delta is spent for good
        self._staked = np.zeros(0)
        self._sums = np.zeros((0, arm_count))
        self._penalties = np.zeros((0, arm_count))

    def open(self, opened: list[Terms]) -> None:
        if opened:
            blank = np.zeros((len(opened), self._sums.shape[1]))
            self.live += opened
            self.past += opened
            self._staked = np.concatenate([self._staked, blank[:, 0]])
            self._sums = np.concatenate([self._sums, blank])
            self._penalties = np.concatenate([self._penalties, blank])

    def keep(self, live: Mask) -> None:
        if not live.all():
            self.live = [terms for terms, kept in zip(self.live, live, strict=True) if kept]
            self._staked = self._staked[live]
            self._sums, self._penalties = self._sums[live], self._penalties[live]

    def add_stakes(self, stakes: Vector) -> None:
        self._staked += stakes

    def add_scores(self, arms: Integers, sums: Vector, penalties: Vector | float) -> None:
        columns = slice(None) if len(arms) == self._sums.shape[1] else arms  # a slice is far quicker
        self._sums[:, columns] += sums
        self._penalties[:, columns] += penalties

    def claims(self, is_open: Mask, penalty_scale: Vector, rounding: float) -> list[Claim]:
        """Each bet's region. `rounding` is the relative error that the sums may have gathered."""
        charges = np.array([terms.charge for terms in self.live])[:, None]
        scale = np.zeros(len(is_open))
        scale[is_open] = penalty_scale
        centres = self._sums * is_open / self._staked[:, None]
        radii = (self._penalties * scale + charges * is_open) / self._staked[:, None]
        radii += rounding * (np.abs(centres) + radii)
        return [
            Claim(Region(centre, radius, terms.flat_charge / staked), terms.favourite, staked)
            for centre, radius, terms, staked in zip(
                centres, radii, self.live, self._staked.tolist(), strict=True
            )
        ]
