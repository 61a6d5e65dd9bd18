"""The parts of the wealth for independent values: their shares of delta, their bets, and the views of them.

A plan's notes say what to bet. The methods that write those notes change nothing, and `bet` follows them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from cpe_opt.algorithms.base import Notes, Plan, Task
from cpe_opt.algorithms.race import stakes
from cpe_opt.algorithms.race.stakes import Seat, Sides, Staking
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.algorithms.race.views import ArmView, BetsView
from cpe_opt.evidence.independent import ARMS_AT_ONCE, ArmWealth, SetWealth, neighbour_charge
from cpe_opt.evidence.scores import Scores
from cpe_opt.sets.subset import Subset
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.rounding import relative_error


class Neighbours(NamedTuple):
    """The terms of the first account, if that bets against all of a set's neighbours."""

    charge: float
    nearest: int  # the fewest arms on which neighbours differ


class Portfolio:
    """Hands out `delta` to the single arms, the neighbours and the accounts with moving opponents."""

    def __init__(self, task: Task, scores: Scores, delta: float) -> None:
        self._sets, self._scores, self._delta, self._delta_left = task.sets, scores, delta, delta
        self._has_pools, self._rounds = task.pool_sizes is not None, 0
        # The arms that one step between sets changes, where each step can be judged on its own.
        self.step = 2 if task.sets.is_matroid else int(isinstance(task.sets, Subset))
        self.sides: Sides | None = None  # until the first bet
        self.searching = False
        self.promoted_at = np.full(len(task.sets.arms), -1)  # an arm's count at the time
        self.seats: list[Seat] = []
        self._grid = stakes.GAPS
        self._arm_wealth: ArmWealth | None = None
        self._set_wealth: SetWealth | None = None
        self._neighbours: Neighbours | None = None
        # Whether a part is worth working out in every round. The others serve as a fallback, and in results.
        self._arms_count, self._neighbours_count = True, False
        self._last_arm_view: tuple[Standings, ArmView] | None = None

    # What to bet

    @property
    def promotions(self) -> int:
        return int(np.count_nonzero(self.promoted_at >= 0))

    @property
    def bets_between_sets(self) -> bool:
        return self._set_wealth is not None

    @property
    def can_open_an_account(self) -> bool:
        return self.sides is not None and self._delta_left > stakes.LEAST_LEFT * self._delta

    def first_terms(self, fixed: Face, sides: Sides, searching: bool) -> Notes:
        counts = None if self._sets.has_known else self._sets.log_neighbour_counts(fixed)
        if counts is not None and not np.isfinite(counts).any():
            counts = None
        for_arms, for_neighbours = stakes.shares(counts, searching, self.step > 0)
        notes = {
            "arm_terms": np.concatenate([[for_arms * self._delta], sides.odds(searching), *sides]),
            "arm_grid": sides.grid(for_arms),
            "search": np.array(searching),
        }
        if counts is not None and (delta := for_neighbours * self._delta):
            nearest = np.isfinite(counts).argmax()
            notes["neighbours"] = np.array([delta, neighbour_charge(counts, delta), nearest])
            notes["neighbour_prior"] = stakes.log_prior(stakes.NEIGHBOUR_GAP, stakes.NEIGHBOUR_SPREAD)
        return notes

    def promotion(self, sides: Sides, arms: Integers, gap: float) -> Notes:
        return {"promoted": arms, "promotion": sides.promotion(self.promotions + len(arms), gap, self._grid)}

    def seating(self, leader: Mask, staking: Staking, opening: bool) -> Notes:
        """Each account's opponent in this round."""
        opponents, notes = [staking.next_opponent(seat.opponent) for seat in self.seats], {}
        if opening:
            share = self._delta_left * staking.opening_share()
            notes = {"opened": np.array([share, staking.age]), "opened_prior": staking.prior()}
            opponents.append(leader)
        known = np.array([self._sets.known(opponent) for opponent in opponents])
        return {**notes, "opponents": np.array(opponents), "known": known}

    # Betting

    def bet(self, plan: Plan, values: Vector, fixed: Face) -> None:
        """Score a round that the tally does not hold yet."""
        notes, scores, open_arms = plan.notes, self._scores, (fixed == OPEN).nonzero()[0]
        self._rounds, self._last_arm_view = self._rounds + 1, None
        if "arm_terms" in notes:
            self._open(notes, open_arms)
        if (arm_wealth := self._arm_wealth) is None:
            return
        if "promoted" in notes:
            arm_wealth.promote(notes["promoted"], float(notes["promotion"][0]), notes["promotion"][1:])
            self.promoted_at[notes["promoted"]] = scores.tally.counts[notes["promoted"]]
        set_wealth = self._stake_on_sets(notes, open_arms, plan.arms) if "stakes" in notes else None
        self._arms_count |= set_wealth is None  # the other parts miss this round

        own, shared = len(self._grid), notes.get("stakes", np.empty(0))[:, None]
        end = 0
        for first in range(0, len(plan.arms), ARMS_AT_ONCE):
            arms, counts = plan.arms[first : first + ARMS_AT_ONCE], plan.counts[first : first + ARMS_AT_ONCE]
            each = np.empty((2, own + len(shared), len(arms)))
            each[:, :own] = stakes.arm_stakes(scores, arms, self._grid, notes["floors"])
            each[:, own:] = shared / counts
            start, end = end, end + int(counts.sum())
            parts = scores.score(arms, counts, values[start:end], each)
            arm_wealth.add(arms, parts[:, :, :own], each[:, :own] * counts)
            if set_wealth:
                set_wealth.add(arms, parts[:, :, own:])

    def narrow(self, fixed: Face) -> None:
        if self._set_wealth:
            self._set_wealth.narrow(fixed)

    def _open(self, notes: Notes, open_arms: Integers) -> None:
        delta, (odds, most, summed) = notes["arm_terms"][0], notes["arm_terms"][1:].reshape(3, 2)
        self._grid, log_priors = notes["arm_grid"][0], notes["arm_grid"][1:]
        self.sides, self.searching = Sides(most, summed > 0), bool(notes["search"])
        self._arm_wealth = ArmWealth(self._scores, self._spend(delta), log_priors, odds, *self.sides)
        if "neighbours" in notes:
            delta, charge, nearest = notes["neighbours"].tolist()
            self._spend(delta)  # through the charge
            self._open_account(notes["neighbour_prior"], open_arms)
            self._neighbours = Neighbours(charge, int(nearest))
            self._arms_count, self._neighbours_count = self._has_pools, delta > stakes.FALLBACK * self._delta

    def _open_account(self, log_shares: Vector, open_arms: Integers) -> None:
        self._set_wealth = self._set_wealth or SetWealth(self._scores, open_arms, len(log_shares))
        self._set_wealth.open(log_shares)
        self.searching = False

    def _spend(self, delta: float) -> float:
        if delta > self._delta_left:
            raise ValueError("a plan hands out more of delta than is left")
        self._delta_left -= delta
        return delta

    def _stake_on_sets(self, notes: Notes, open_arms: Integers, measured: Integers) -> SetWealth:
        amounts, ages = notes["stakes"], [seat.age for seat in self.seats]
        if "opened" in notes:
            share, age = notes["opened"].tolist()
            self._open_account(math.log(self._spend(share)) + notes["opened_prior"], open_arms)
            ages.append(age)
        self.seats = [Seat(*each) for each in zip(notes["opponents"], ages, strict=True)]
        wealth, first = self._set_wealth, int(self._neighbours is not None)
        assert wealth is not None
        wealth.stake(amounts, [None] * first + [*notes["opponents"]], [0.0] * first + notes["known"].tolist())
        if len(open_arms) > len(measured):  # the others' means are known
            known = np.setdiff1d(open_arms, measured, assume_unique=True)
            parts = np.zeros((self._scores.parts, 2, len(amounts), len(known)))
            parts[0] = amounts[:, None] * self._scores.certain()[:, None, known]
            wealth.add(known, parts)
        return wealth

    # What the bets show

    def views(self, standings: Standings, answer: Mask, *, every: bool = False) -> list[ArmView | BetsView]:
        """Of the parts that are worth working out, or of `every` one."""
        views: list[ArmView | BetsView] = [*self.bets_views(standings, answer, every=every)]
        if (every or self._arms_count or not views) and (view := self.arm_view(standings, answer)):
            views.append(view)
        return views

    def arm_view(self, standings: Standings, answer: Mask) -> ArmView | None:
        if self._arm_wealth is None:
            return None
        last = self._last_arm_view
        if not (last and last[0] is standings and last[1].answer is answer):
            view = ArmView(self._arm_wealth.box(answer, standings.arms), standings, self._rounding)
            self._last_arm_view = last = standings, view
        return last[1]

    def bets_views(self, standings: Standings, answer: Mask, *, every: bool = False) -> list[BetsView]:
        """That of the moving opponents comes first."""
        wealth, near, moving = self._set_wealth, None, None
        if wealth and self.seats:
            accounts = slice(-len(self.seats), None)
            moving = wealth.against_opponents(accounts, answer, self._sets.known(answer), self._rounding)
        if wealth and self._neighbours and (every or self._neighbours_count or not moving):
            near = wealth.against_neighbours(0, answer, *self._neighbours, self._rounding)
        if near and moving and self.step == 2:
            places = int(np.count_nonzero(standings.leading))
            if min(places, len(standings.arms) - places) == 1:  # all sets are neighbours
                return [BetsView(moving.joined(near), standings)]
        return [BetsView(bets, standings) for bets in (moving, near) if bets]

    @property
    def _rounding(self) -> float:
        return relative_error(self._rounds + len(self.promoted_at))
