"""The race on independent values."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from cpe_opt.algorithms.base import Finding, Notes, Plan, Task
from cpe_opt.algorithms.challenger import Challenger
from cpe_opt.algorithms.race import stakes
from cpe_opt.algorithms.race.allocation import Allocation, Errors
from cpe_opt.algorithms.race.referee import VARIANCE_SHARE, Referee, single_steps
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.algorithms.race.views import ArmView, BetsView, View
from cpe_opt.evidence.independent import Account, ArmWealth, SetWealth, neighbour_charge
from cpe_opt.evidence.scores import NormalScores, scores_for
from cpe_opt.evidence.wealth import Bets
from cpe_opt.noise import ArmNoise
from cpe_opt.sets.subset import Subset
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.rounding import relative_error
from cpe_solvers.version_space import Constraint, arm_gains

WARM_UP = 4  # values of each arm before stakes can be sized, if its variance is unknown
# Among many arms the one that looks best is mostly lucky, so the leader is picked at so many errors less.
CAUTION = 0.7


@dataclass
class Seat:
    """An account, and its present opponent."""

    account: Account
    opponent: Mask
    age: float  # about how many samples each contested arm had when it opened


class IndependentRace(Referee):
    """With many arms to few places it *searches*: it measures only the arms with the most hopeful bounds.

    Otherwise, and once the samples crowd on a few arms, it measures every open arm and bets between sets.
    """

    def __init__(self, task: Task, noise: ArmNoise) -> None:
        super().__init__(task)
        self.scores = scores_for(noise, self.tally, task.pool_sizes, VARIANCE_SHARE * self.delta)
        # A guess before any value: a range is often about six standard deviations wide.
        self._sigma = noise.sigma if noise.values is None else (noise.values.high - noise.values.low) / 6
        self._unknown_variance = isinstance(self.scores, NormalScores)
        self.delta_left = self.delta * (1 - VARIANCE_SHARE * self._unknown_variance)
        # The arms that one step between sets changes, where each step can be judged on its own.
        self._step = 2 if task.sets.is_matroid else int(isinstance(task.sets, Subset))
        self.arm_wealth: ArmWealth | None = None
        self.set_wealth: SetWealth | None = None
        self.neighbours: tuple[Account, float, int] | None = None  # with its charge, and least distance
        self.seats: list[Seat] = []
        self._grid = stakes.GAPS
        self._load = np.ones(len(task.sets.arms))
        self._last_standings: tuple[int, Standings] | None = None

    def plan(self) -> Plan | None:
        task, standings, exact = self.task, self._standings(self.fixed), self._exact()
        arms = standings.arms
        if exact[arms].all():
            return None if self.round else Plan(arms[:0], arms[:0])
        errors = Errors(standings, self.scores, task.pool_sizes, exact)
        allocation = Allocation(task, standings, errors, self.tally.counts, self.round)
        if self._gave_up or not allocation.left.any():
            return None
        notes = {"open": standings.fixed == OPEN, "floors": stakes.floors(task, len(arms))}
        if self.arm_wealth is None:
            notes |= self._first_terms(standings)
            if self._unknown_variance:
                counts = np.minimum(allocation.left, WARM_UP).astype(np.int64)
                return Plan(arms[counts > 0], counts[counts > 0], notes)

        if allocation.out_of_reach() and (plan := Challenger.taking_over(self).plan()):
            return replace(plan, notes=notes)
        staking = stakes.Staking(task, self.oracle, standings, errors)
        opening = self._worth_opening(staking, errors, standings)
        if (hopes := None if opening else self._hopes(standings)) is not None:
            counts = allocation.optimistic(*hopes)
        else:
            counts, notes["load"] = allocation.steady(self._load[arms])
            betting = self.neighbours or self.seats or opening or "neighbours" in notes
            if betting and ((counts > 0) | exact[arms]).all():
                notes["stakes"] = staking.stakes(counts, notes["load"])
                notes |= self._seating(standings, staking, opening)
        return Plan(arms[counts > 0], counts[counts > 0], notes)

    def absorb(self, plan: Plan, values: Vector) -> None:
        notes, arms, counts = plan.notes, plan.arms, plan.counts
        if "arm_terms" in notes:
            self._open_wealths(notes)
        if self.arm_wealth is None:  # every mean was known from the start
            self.round += 1
            return
        each = stakes.arm_stakes(self.scores, arms, self._grid, notes["floors"])
        own = each.shape[1]
        if "stakes" in notes:
            shared = notes["stakes"][:, None] / counts
            each = np.concatenate([each, np.broadcast_to(shared, (2, *shared.shape))], axis=1)
        parts = self.scores.score(arms, counts, values, each)
        self.arm_wealth.add(arms, parts[:, :, :own], each[:, :own] * counts)
        if "load" in notes:
            self._load[notes["open"]] = notes["load"]
        if "stakes" in notes:
            self._bet_between_sets(notes, arms, parts[:, :, own:])
        self._worth = len(values) / len(arms)
        super().absorb(plan, values)
        self.arm_wealth.refresh(arms)

    def judge(self) -> Finding:
        standings, exact = self._standings(self.fixed), self._exact()
        leader, fixed = standings.leader, standings.fixed
        if exact[standings.arms].all():
            return self._exact_finding(self.estimates(), fixed)
        views = self._views(standings, leader)
        steps: list[Constraint] = []
        whole: list[Constraint] = []
        for view in views:
            (steps if view.by_steps and self._step else whole).extend(view.settling())
        fixed = self._settle([single_steps(each, leader, fixed, self._step) for each in steps], leader, fixed)
        fixed = self._settle(whole, leader, fixed)
        if fixed is not standings.fixed:
            after = self._standings(fixed)
            if exact[after.arms].all():
                return self._exact_finding(self.estimates(), after.fixed)
            fixed = after.fixed
        return self._best_answer([*views, *self._other_answers(standings)], leader, fixed)

    def estimates(self) -> Vector:
        low, high = self.scores.certain()
        return np.where(low == -high, low, self.tally.estimates())

    def _views(self, standings: Standings, answer: Mask) -> list[ArmView | BetsView]:
        if self.arm_wealth is None:
            return []
        rounding = relative_error(self.round + len(standings.arms))
        views: list[ArmView | BetsView] = [ArmView(self.arm_wealth, standings, answer, rounding)]
        near, moving = self._neighbour_bets(answer, rounding), self._opponent_bets(answer, rounding)
        places = int(standings.leading.sum())
        if near and moving and self._step == 2 and min(places, len(standings.arms) - places) == 1:
            return [*views, BetsView(moving.joined(near), standings)]
        return views + [BetsView(bets, standings) for bets in (near, moving) if bets]

    def _neighbour_bets(self, answer: Mask, rounding: float) -> Bets | None:
        if not (self.set_wealth and self.neighbours and self.neighbours[0].staked.all()):
            return None
        account, charge, nearest = self.neighbours
        return self.set_wealth.against_neighbours(account, answer, charge, nearest, rounding)

    def _opponent_bets(self, answer: Mask, rounding: float) -> Bets | None:
        if not (self.set_wealth and self.seats):
            return None
        accounts = [seat.account for seat in self.seats]
        return self.set_wealth.against_opponents(accounts, answer, self.task.sets.known(answer), rounding)

    def _views_from(self, chosen: Mask) -> list[ArmView | BetsView]:
        # Seen from the leader's challengers, a constraint may be looser, but it is no less valid.
        standings = self._standings(self.fixed)
        return self._views(standings, chosen) if len(standings.arms) else []

    def _other_answers(self, standings: Standings) -> list[View]:
        """An opponent that is no longer the leader may still be within the tolerance, and has the bonus."""
        others = {seat.opponent.tobytes(): seat.opponent for seat in self.seats if self.task.tolerance}
        others.pop(standings.leader.tobytes(), None)
        return [self._views(standings, answer)[-1] for answer in others.values()]

    def _first_terms(self, standings: Standings) -> Notes:
        sets = self.task.sets
        counts = None if sets.has_known else sets.log_neighbour_counts(standings.fixed)
        if counts is not None and not np.isfinite(counts).any():
            counts = None
        shares = stakes.shares(counts, self._searching(standings.fixed))
        for_arms, for_neighbours = (share * self.delta_left for share in shares)
        terms = stakes.arm_terms(self.task)
        notes = {"arm_terms": np.append(for_arms, terms), "arm_grid": stakes.arm_grid(terms[1], shares[0])}
        if counts is not None and for_neighbours:
            charge, nearest = neighbour_charge(counts, for_neighbours), np.isfinite(counts).argmax()
            notes["neighbours"] = np.array([for_neighbours, charge, nearest])
            notes["neighbour_prior"] = stakes.log_prior(stakes.NEIGHBOUR_GAP, stakes.NEIGHBOUR_SPREAD)
        return notes

    def _open_wealths(self, notes: Notes) -> None:
        delta, (odds, most_arms, summed) = notes["arm_terms"][0], notes["arm_terms"][1:].reshape(3, 2)
        self._grid, log_priors = notes["arm_grid"][0], notes["arm_grid"][1:]
        self.arm_wealth = ArmWealth(self.scores, delta, log_priors, odds, most_arms, summed > 0)
        self.delta_left -= delta
        if "neighbours" in notes:
            delta, charge, nearest = notes["neighbours"].tolist()
            self.set_wealth = SetWealth(
                self.scores, np.flatnonzero(notes["open"]), len(notes["neighbour_prior"])
            )
            self.neighbours = self.set_wealth.open(notes["neighbour_prior"]), charge, int(nearest)
            self.delta_left -= delta

    def _searching(self, fixed: Face) -> bool:
        return not (self.neighbours or self.seats) and stakes.is_a_search(self.task, self._sigma, fixed)

    def _hopes(self, standings: Standings) -> tuple[Vector, Vector] | None:
        """In a search, what each arm's best swap may gain, and the radius of the arm's bound."""
        if self.arm_wealth is None or not self._searching(standings.fixed):
            return None
        leader, fixed, arms = standings.leader, standings.fixed, standings.arms
        if not (view := ArmView(self.arm_wealth, standings, leader, 0.0)).usable:
            return None
        gains = arm_gains(self.oracle, single_steps(view.in_full(), leader, fixed, self._step), leader, fixed)
        return gains[arms], np.maximum(-standings.signs * self.estimates()[arms] - view.box, 0)

    def _worth_opening(self, staking: stakes.Staking, errors: Errors, standings: Standings) -> bool:
        if self._unknown_variance and (errors.seen < 2 * WARM_UP).any():
            return False
        if self._searching(self.fixed) and not stakes.search_is_over(standings, errors, self.task.tolerance):
            return False
        seats = [(seat.opponent, seat.age) for seat in self.seats]
        return self.delta_left > stakes.LEAST_LEFT * self.delta and staking.leader_needs_backing(seats)

    def _seating(self, standings: Standings, staking: stakes.Staking, opening: bool) -> Notes:
        """The accounts that bet in this round, and their opponents."""
        kept, notes = np.ones(len(self.seats), dtype=bool), {}
        opponents = [staking.next_opponent(seat.opponent) for seat in self.seats]
        if opening:
            kept[: max(len(kept) + 1 - stakes.MOST_ACCOUNTS, 0)] = False
            share = self.delta_left * staking.opening_share()
            notes = {"opened": np.array([share, staking.age]), "opened_prior": staking.prior()}
            opponents = [*compress(opponents, kept), standings.leader]
        known = np.array([self.task.sets.known(opponent) for opponent in opponents])
        return {**notes, "kept": kept, "opponents": np.array(opponents), "known": known}

    def _bet_between_sets(self, notes: Notes, arms: Integers, parts: Vector) -> None:
        amounts, open_arms = notes["stakes"], np.flatnonzero(notes["open"])
        if len(open_arms) > len(arms):  # the others' means are known
            measured, parts = parts, np.zeros((*parts.shape[:-1], len(open_arms)))
            parts[0] = amounts[:, None] * self.scores.certain()[:, None, open_arms]
            parts[..., open_arms.searchsorted(arms)] = measured
        self.set_wealth = wealth = self.set_wealth or SetWealth(self.scores, open_arms, len(amounts))
        if self.neighbours:
            wealth.bet(self.neighbours[0], open_arms, parts, amounts, None)
        self.seats = list(compress(self.seats, notes["kept"]))
        if "opened" in notes:
            share, age = notes["opened"].tolist()
            self.delta_left -= share
            account = wealth.open(math.log(share) + notes["opened_prior"])
            self.seats.append(Seat(account, notes["opponents"][-1], age))
        for seat, opponent, known in zip(self.seats, notes["opponents"], notes["known"], strict=True):
            seat.opponent = opponent
            wealth.bet(seat.account, open_arms, parts, amounts, opponent, known)

    def _standings(self, fixed: Face) -> Standings:
        """The standings on a face; the last ones serve if nothing has changed."""
        if self._last_standings:
            at_round, standings = self._last_standings
            if at_round == self.round and (standings.fixed == fixed).all():
                return standings
        means = self.estimates()
        if self._searching(fixed):
            arms = np.flatnonzero(fixed == OPEN)
            errors = self.scores.variance(arms).mean() / np.maximum(self.tally.counts[arms], 1)
            means[arms] -= CAUTION * np.sqrt(errors) * ~self._exact()[arms]
        standings = Standings(self.oracle, means, fixed)
        if (standings.fixed != fixed).any():
            # Taken again on the face that it leaves, as a resumed run would take it.
            return self._standings(standings.fixed)
        self._last_standings = self.round, standings
        return standings

    def _exact(self) -> Mask:
        """The arms whose means are known."""
        low, high = self.scores.certain()
        exact: Mask = low == -high
        return exact
