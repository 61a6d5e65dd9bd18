"""A wealth gives many valid constraints. A *view* picks those that are tightest against given rivals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.evidence.independent import ArmWealth
from cpe_opt.evidence.wealth import Bets, Bound, least_loss, log_sum
from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.version_space import Constraint


class Rival(NamedTuple):
    chosen: Mask
    known: float  # its known term


class View(Protocol):
    @property
    def answer(self) -> Mask:
        """The set from which its constraints are taken."""

    def hardest(self) -> tuple[list[Rival], float]:
        """The challenger that the answer may lose most to, and about how much."""

    def bound(self, rivals: list[Rival]) -> Bound | None:
        """A constraint fitted to these rivals, and most of all to the last."""


@dataclass(frozen=True)
class FixedView:
    """A single constraint."""

    answer: Mask
    only: Bound

    def hardest(self) -> tuple[list[Rival], float]:
        return [], 0.0

    def bound(self, rivals: list[Rival]) -> Bound:
        return self.only


class ArmView:
    """The wealth of single arms. The rival decides how much of each arm's width is paid just once."""

    by_steps = True  # its constraints also hold for each step between sets on its own

    def __init__(self, wealth: ArmWealth, standings: Standings, answer: Mask, rounding: float) -> None:
        self._wealth, self._standings, self.answer, self._rounding = wealth, standings, answer, rounding
        self.box = wealth.edges(answer, standings.arms, 0.0)
        self.usable = bool(np.isfinite(self.box).all())
        if self.usable:
            self._widths = (wealth.edges(answer, standings.arms, np.inf) - self.box) / wealth.budget
            self._box_gains = standings.known_leads - standings.over_challengers(self.box)
            self._width = _second_largest(self._widths[standings.differing(int(self._box_gains.argmax()))])

    def in_full(self) -> Constraint:
        """To steer by: close to the best constraint for every single swap at once, but not itself valid."""
        standings = self._standings
        return Constraint(standings.widen(-standings.signs * self.box), -self._wealth.budget * self._width)

    def settling(self) -> list[Constraint]:
        """Constraints, taken from the leader, that rule out some arm's challenger."""
        if not self.usable or self._gains.min() >= 0:
            return []
        bound = self._wealth.bound(self.answer, self._standings.arms, self._width, self._rounding)
        return [] if bound is None else [bound.constraint]

    def hardest(self) -> tuple[list[Rival], float]:
        if not self.usable:
            return [], np.inf
        place = int(self._gains.argmax())
        return [_challenger(self._standings, place)], float(self._gains[place])

    def bound(self, rivals: list[Rival]) -> Bound | None:
        if not self.usable:
            return None
        arms = self._standings.arms
        width = _second_largest(self._widths[(rivals[-1].chosen != self.answer)[arms]])
        return self._wealth.bound(self.answer, arms, width, self._rounding)

    @cached_property
    def _gains(self) -> Vector:
        standings, wealth = self._standings, self._wealth
        saved = wealth.budget * np.minimum(self._widths, self._width)
        return self._box_gains + wealth.budget * self._width - standings.over_challengers(saved)


class BetsView:
    """A sum of bets. The rival decides how they are mixed."""

    def __init__(self, bets: Bets, standings: Standings) -> None:
        self._bets, self._standings, self.answer = bets, standings, bets.answer
        self.by_steps = bets.nearest > 0

    def settling(self) -> list[Constraint]:
        constraints: list[Constraint] = []
        if self._logs.max() < -np.log(len(self._logs)):
            return constraints
        totals = log_sum(self._logs)
        hopeful = totals > 0
        while hopeful.any() and len(constraints) < 2:
            place = int(np.where(hopeful, totals, np.inf).argmin())
            logs = np.maximum(self._logs[:, place] - totals[place], -700)
            constraints.append(self._bets.bound(mix := np.exp(logs)).constraint)
            hopeful &= mix @ self._logs <= mix @ logs
            hopeful[place] = False
        return constraints

    def hardest(self) -> tuple[list[Rival], float]:
        standings, bonus = self._standings, self._bets.bonus
        if not (earning := bonus > 0).any():
            return [], np.inf
        place = int((-self._logs[earning] / bonus[earning, None]).min(axis=0).argmax())
        rival = _challenger(standings, place)
        if (rival.chosen == self.answer).all():
            rival = Rival(standings.leader, standings.known)
        return [rival], float(least_loss(self._logs[:, place], bonus))

    def bound(self, rivals: list[Rival]) -> Bound | None:
        bets, mix = self._bets, np.zeros(len(self._bets.base))
        for rival in rivals:
            logs = bets.log_wealth(*rival)
            if np.isfinite(loss := least_loss(logs, bets.bonus)):
                logs += bets.bonus * loss
            mix = mix / 3 + np.exp(np.maximum(logs - log_sum(logs), -700))
        return bets.bound(mix) if rivals else None

    @cached_property
    def _logs(self) -> Vector:
        """The log wealth of each row, for each arm's challenger."""
        bets, standings = self._bets, self._standings
        slopes = bets.slopes
        if len(bets.arms) > len(standings.arms):
            slopes = slopes[:, bets.arms.searchsorted(standings.arms)]
        at_leader = bets.log_wealth(standings.leader, standings.known)[:, None]
        logs = at_leader - standings.over_challengers(slopes * standings.signs)
        logs -= bets.stakes[:, None] * standings.known_leads
        if (differs := self.answer[standings.arms] != standings.leading).any():
            # An answer other than the leader may be a challenger, and has the leader for a rival instead.
            apart = differs.sum()
            itself = (standings.over_challengers(1.0 * differs) == apart) & (standings.distances == apart)
            logs[:, itself] = at_leader
        return logs


def _challenger(standings: Standings, place: int) -> Rival:
    return Rival(standings.challenger(place), standings.known + standings.known_leads[place])


def _second_largest(widths: Vector) -> float:
    return float(np.sort(widths)[-2:][0]) if len(widths) else 0.0
