"""A wealth gives many valid constraints. A *view* picks those that are tightest against given rivals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, Protocol

import numpy as np

from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.evidence.independent import Box
from cpe_opt.evidence.wealth import Bets, Bound, log_sum
from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.version_space import Constraint

MOST_CONSTRAINTS = 2  # from one wealth in one round, for the disagreement test


class Rival(NamedTuple):
    chosen: Mask
    known: float  # its known term


class View(Protocol):
    @property
    def answer(self) -> Mask:
        """The set from which its constraints are taken."""

    def hardest(self, tolerance: float) -> tuple[list[Rival], float]:
        """The challenger that the answer may lose most to, and about how much: best near `tolerance`."""

    def bound(self, rivals: list[Rival]) -> Bound | None:
        """A constraint fitted to these rivals, and most of all to the last."""


@dataclass(frozen=True)
class FixedView:
    """A single constraint."""

    answer: Mask
    only: Bound

    def hardest(self, tolerance: float) -> tuple[list[Rival], float]:
        return [], 0.0

    def bound(self, rivals: list[Rival]) -> Bound:
        return self.only


class ArmView:
    """The wealth of single arms. The rival decides how much of each arm's width is paid just once."""

    by_steps = True  # its constraints also hold for each step between sets on its own

    def __init__(self, box: Box, standings: Standings, rounding: float) -> None:
        self._box, self._standings, self.answer, self._rounding = box, standings, box.answer, rounding
        self.edges = box.edges(0.0)
        self.usable = bool(np.isfinite(self.edges).all())
        if self.usable:
            self._widths = (np.maximum(box.roots, box.certain) - self.edges) / box.budget
            gains = standings.known_leads - standings.over_challengers(self.edges)
            self._width = _second_largest(self._widths[standings.differing(int(gains.argmax()))])
            saved = standings.over_challengers(np.minimum(self._widths, self._width))
            self._gains = gains + box.budget * (self._width - saved)

    def in_full(self) -> Constraint:
        """To steer by: close to the best constraint for every single swap at once, but not itself valid."""
        standings = self._standings
        return Constraint(standings.widen(-standings.signs * self.edges), -self._box.budget * self._width)

    def settling(self, hopeful: Mask) -> list[Constraint]:
        """Constraints, taken from the leader, that rule out some hopeful arm's challenger.

        The arms that they should settle are taken out of `hopeful`.
        """
        if not (self.usable and (beaten := hopeful & (self._gains < 0)).any()):
            return []
        hopeful &= ~beaten
        bound = self._box.bound(self._width, self._rounding)
        return [] if bound is None else [bound.constraint]

    def hardest(self, tolerance: float) -> tuple[list[Rival], float]:
        if not self.usable:
            return [], np.inf
        place = int(self._gains.argmax())
        return [_challenger(self._standings, place)], float(self._gains[place])

    def bound(self, rivals: list[Rival]) -> Bound | None:
        if not self.usable:
            return None
        width = _second_largest(self._widths[(rivals[-1].chosen != self.answer)[self._standings.arms]])
        return self._box.bound(width, self._rounding)


class BetsView:
    """A sum of bets. The rival decides how they are mixed."""

    def __init__(self, bets: Bets, standings: Standings) -> None:
        self._bets, self._standings, self.answer = bets, standings, bets.answer
        self.by_steps = bets.nearest > 0
        # The log wealth of each row, for each arm's challenger.
        slopes = bets.slopes
        if len(bets.arms) > len(standings.arms):
            slopes = slopes[:, bets.arms.searchsorted(standings.arms)]
        self._logs = standings.over_challengers(slopes * -standings.signs)
        self._logs -= bets.stakes[:, None] * standings.known_leads
        if self.answer is standings.leader:
            self._logs += bets.base[:, None]
            return
        at_leader = bets.log_wealth(standings.leader, standings.known)[:, None]
        self._logs += at_leader
        if (differs := self.answer[standings.arms] != standings.leading).any():
            # An answer other than the leader may be a challenger, and has the leader for a rival instead.
            apart = differs.sum()
            itself = (standings.over_challengers(1.0 * differs) == apart) & (standings.distances == apart)
            self._logs[:, itself] = at_leader

    @cached_property
    def log_wealths(self) -> Vector:
        """Of each arm's challenger."""
        return log_sum(self._logs)

    def settling(self, hopeful: Mask) -> list[Constraint]:
        constraints: list[Constraint] = []
        totals = self.log_wealths
        beaten = hopeful & (totals > 0)
        while len(constraints) < MOST_CONSTRAINTS and beaten.any():
            place = int(np.where(beaten, totals, np.inf).argmin())
            logs = np.maximum(self._logs[:, place] - totals[place], -700)
            constraints.append(self._bets.bound(mix := np.exp(logs)).constraint)
            hopeful &= mix @ self._logs <= mix @ logs
            hopeful[place] = False
            beaten &= hopeful
        return constraints

    def hardest(self, tolerance: float) -> tuple[list[Rival], float]:
        standings, bonus = self._standings, self._bets.bonus
        if not (earning := bonus > 0).any():
            return [], np.inf
        # The best single row comes close to their sum, and takes far less time.
        losses = (self._logs[earning] / -bonus[earning, None]).min(axis=0)
        place = int(losses.argmax())
        rival, loss = _challenger(standings, place), float(losses[place])
        if self.answer is not standings.leader and (rival.chosen == self.answer).all():
            rival = Rival(standings.leader, standings.known)
        if 0 < tolerance < loss < 2 * tolerance and log_sum(self._logs[:, place] + bonus * tolerance) >= 0:
            loss = tolerance
        return [rival], loss

    def bound(self, rivals: list[Rival]) -> Bound | None:
        mixes = [self._bets.best_mix(*rival) for rival in rivals]
        return self._bets.bound(reduce(lambda earlier, mix: earlier / 3 + mix, mixes)) if mixes else None


def _challenger(standings: Standings, place: int) -> Rival:
    return Rival(standings.challenger(place), standings.known + standings.known_leads[place])


def _second_largest(widths: Vector) -> float:
    return float(np.sort(widths)[-2:][0]) if len(widths) else 0.0
