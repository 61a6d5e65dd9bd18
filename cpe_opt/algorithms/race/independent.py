"""The race on independent values."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpe_opt.algorithms.base import Finding, Notes, Plan, Task
from cpe_opt.algorithms.challenger import Challenger
from cpe_opt.algorithms.race import search, stakes
from cpe_opt.algorithms.race.allocation import UNSEEN_EXTREME, Errors, Resources, SteadyRound, thrifty_growth
from cpe_opt.algorithms.race.referee import VARIANCE_SHARE, Referee, single_steps
from cpe_opt.algorithms.race.stakes import Seat, Staking
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.algorithms.race.views import ArmView, BetsView
from cpe_opt.evidence.independent import ARMS_AT_ONCE, ArmWealth, SetWealth, neighbour_charge
from cpe_opt.evidence.scores import NormalScores, scores_for
from cpe_opt.evidence.wealth import Bets
from cpe_opt.noise import ArmNoise
from cpe_opt.sets.subset import Subset
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.rounding import relative_error
from cpe_solvers.version_space import Constraint, arm_gains

PILOT = 2  # values of each arm that are not bet on, if their variance decides whether to search
WARM_UP = 4  # values of each arm before stakes can be sized, if its variance is unknown


class Neighbours(NamedTuple):
    """The terms of the first account, if that bets against all of a set's neighbours."""

    charge: float
    nearest: int  # the fewest arms on which neighbours differ


class IndependentRace(Referee):
    """With many arms to few places it *searches*: it measures only the arms with the most hopeful bounds.

    Otherwise, and once the samples crowd on a few arms, it measures every open arm and bets between sets.
    """

    def __init__(self, task: Task, noise: ArmNoise) -> None:
        super().__init__(task)
        arm_count = len(task.sets.arms)
        self._noise = noise
        self.scores = scores_for(noise, self.tally, task.pool_sizes, VARIANCE_SHARE * self.delta)
        self._unknown_variance = isinstance(self.scores, NormalScores)
        self.delta_left = self.delta * (1 - VARIANCE_SHARE * self._unknown_variance)
        # The arms that one step between sets changes, where each step can be judged on its own.
        self._step = 2 if task.sets.is_matroid else int(isinstance(task.sets, Subset))

        self.arm_wealth: ArmWealth | None = None
        self._grid = stakes.GAPS
        self._searching = False
        self._promoted_at = np.full(arm_count, -1)  # an arm's count at the time
        self.set_wealth: SetWealth | None = None
        self.neighbours: Neighbours | None = None
        self.seats: list[Seat] = []
        self._load = np.ones(arm_count)
        # The neighbours' wealth outdoes that of single arms, unless it misses rounds or pools run out.
        self._arms_count, self._neighbours_count = True, False
        self._note_values()

    def plan(self) -> Plan | None:
        task, standings = self.task, self._standings(self.fixed)
        arms = standings.arms
        if self._exact[arms].all():
            return None if self.round else Plan(arms[:0], arms[:0])
        resources = Resources(task, standings, self.tally.counts, self._exact)
        if self._gave_up or not resources.active.any():
            return None
        notes: dict[str, NDArray[Any]] = {"floors": stakes.floors(task, len(arms))}
        if standings.fixed is not self.fixed:
            notes["face"] = standings.fixed
        searching = self._searching
        if self.arm_wealth is None:
            searching, surely = (search.is_a_search(task, standings.fixed, v) for v in self._variances(arms))
            if searching and not surely:
                return _plan(arms, np.minimum(resources.left, 1), notes)
            notes |= self._first_terms(standings, searching)
            if self._unknown_variance:
                return _plan(arms, np.minimum(resources.left, WARM_UP), notes)

        errors = Errors(standings, self.scores, task.pool_sizes)
        guessing = resources.out_of_reach(errors) and Challenger.taking_over(self).plan()
        if searching and not search.search_is_over(standings, errors, self._means, task.tolerance):
            staking, opening = None, False
        else:
            staking = Staking(task, self.oracle, standings, errors, ~self._exact[arms])
            opening = not guessing and self._may_open(errors) and staking.leader_needs_backing(self.seats)
        view = self._arm_view(standings, standings.leader) if searching and not opening else None
        if view and view.usable and not guessing:
            return self._search(view, standings, errors, resources, notes)

        steady = SteadyRound(task, standings, errors, resources, self.round, self._load[arms])
        if guessing:
            counts = np.bincount(guessing.arms, guessing.counts, len(self.fixed))[arms].astype(float)
        else:
            counts = steady.counts(float(self.finding.notes.get("growth", 1.0)) if self.finding else 1.0)
        notes["load"] = steady.load
        betting = self.set_wealth or opening or "neighbours" in notes
        if staking and betting and ((counts > 0) | self._exact[arms]).all():
            notes["stakes"] = staking.stakes(counts, steady.load)
            notes |= self._seating(standings, staking, opening)
        return _plan(arms, counts, notes)

    def absorb(self, plan: Plan, values: Vector) -> None:
        notes = plan.notes
        if "face" in notes:  # arms that have no challenger
            self._narrow(notes["face"])
        open_arms = np.flatnonzero(self.fixed == OPEN)
        if "arm_terms" in notes:
            self._open_wealths(notes, open_arms)
        if "load" in notes:
            self._load[open_arms] = notes["load"]
        if self.arm_wealth is not None:
            self._bet(self.arm_wealth, plan, values, open_arms)
        if not len(values):  # every mean was known from the start
            self.round += 1
            return
        self._worth = len(values) / len(plan.arms)
        super().absorb(plan, values)
        self._note_values()

    def judge(self) -> Finding:
        standings = self._standings(self.fixed)
        leader, fixed = standings.leader, standings.fixed
        if self._exact[standings.arms].all():
            return self._exact_finding(self._means, fixed)
        views = self._bets_views(standings, leader, self._neighbours_count)
        arm_view = self._arm_view(standings, leader) if self._arms_count or not views else None
        every_view: list[ArmView | BetsView] = [*views, arm_view] if arm_view else [*views]
        steps: list[Constraint] = []
        whole: list[Constraint] = []
        hopeful = np.ones(len(standings.arms), dtype=bool)
        for view in every_view:
            (steps if view.by_steps and self._step else whole).extend(view.settling(hopeful))
        fixed = self._settle([single_steps(each, leader, fixed, self._step) for each in steps], leader, fixed)
        fixed = self._settle(whole, leader, fixed)
        if fixed is not standings.fixed:
            after = self._standings(fixed)
            if self._exact[after.arms].all():
                return self._exact_finding(self._means, after.fixed)
            fixed = after.fixed
        finding = self._best_answer([*every_view, *self._other_answers(standings)], leader, fixed)
        notes = {"growth": self._growth(views, standings, finding)} if views else {}
        return self._or_better(replace(finding, notes={**finding.notes, **notes}), self.finding)

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        self._narrow(finding.fixed)

    def estimates(self) -> Vector:
        return self._means

    # Planning

    def _variances(self, arms: Integers) -> tuple[float, float]:
        """The least and the most that a typical arm's variance may be. After the pilot, both are a guess."""
        noise, counts = self._noise, self.tally.counts[arms]
        if noise.values is None and noise.sigma is not None:
            return (known := float(np.mean(noise.sigma[arms] ** 2))), known
        width = (
            np.inf if noise.values is None else float(np.mean((noise.values.high - noise.values.low)[arms]))
        )
        if self.round < PILOT:
            return 0.0, width**2 / 4
        unseen = 0.0 if noise.values is None else UNSEEN_EXTREME * width**2
        return (
            guess := (self.tally.squares[arms].sum() + unseen) / max((counts - 1).clip(0).sum(), 1)
        ), guess

    def _first_terms(self, standings: Standings, searching: bool) -> Notes:
        task = self.task
        counts = None if task.sets.has_known else task.sets.log_neighbour_counts(standings.fixed)
        if counts is not None and not np.isfinite(counts).any():
            counts = None
        shares = stakes.shares(counts, searching, self._step > 0)
        for_arms, for_neighbours = (share * self.delta_left for share in shares)
        notes = {
            "arm_terms": np.append(for_arms, stakes.arm_terms(task, searching)),
            "arm_grid": stakes.arm_grid(task, shares[0]),
            "search": np.array([searching]),
        }
        if counts is not None and for_neighbours:
            charge, nearest = neighbour_charge(counts, for_neighbours), np.isfinite(counts).argmax()
            notes["neighbours"] = np.array([for_neighbours, charge, nearest])
            notes["neighbour_prior"] = stakes.log_prior(stakes.NEIGHBOUR_GAP, stakes.NEIGHBOUR_SPREAD)
        return notes

    def _search(
        self, view: ArmView, standings: Standings, errors: Errors, resources: Resources, notes: Notes
    ) -> Plan:
        assert self.arm_wealth is not None
        task, leader, fixed, arms = self.task, standings.leader, standings.fixed, standings.arms
        gains = arm_gains(self.oracle, single_steps(view.in_full(), leader, fixed, self._step), leader, fixed)
        means, spreads, since = self._means[arms], np.sqrt(errors.uncertainty), self._promoted_at[arms]
        radii = np.maximum(-standings.signs * means - view.edges, spreads)
        side = self.arm_wealth.product_side
        is_few = standings.leading != side
        seen = np.maximum(errors.seen - np.maximum(since, 0) * is_few, 1.0)
        enough = task.tolerance / np.count_nonzero(is_few)
        sharing = search.SearchRound(resources, is_few, gains[arms], radii, seen, enough)
        promoted, radius = sharing.promotions(
            (since < 0) & resources.active, -means if side else means, spreads
        )
        if len(promoted):
            number, gap = (
                self._promotions + len(promoted),
                radius / math.sqrt(errors.variance[promoted].mean()),
            )
            terms = stakes.promotion(task, number, gap, self._grid)
            notes = {**notes, "promoted": arms[promoted], "promotion": terms}
        return _plan(arms, sharing.counts(promoted, task.min_round), notes)

    def _may_open(self, errors: Errors) -> bool:
        if self.arm_wealth is None:  # the first shares have yet to be taken from what is left
            return False
        warm = not self._unknown_variance or (errors.seen >= 2 * WARM_UP).all()
        return bool(warm) and self.delta_left > stakes.LEAST_LEFT * self.delta

    def _seating(self, standings: Standings, staking: Staking, opening: bool) -> dict[str, NDArray[Any]]:
        """Each account's opponent in this round."""
        opponents, notes = [staking.next_opponent(seat.opponent) for seat in self.seats], {}
        if opening:
            share = self.delta_left * staking.opening_share()
            notes = {"opened": np.array([share, staking.age]), "opened_prior": staking.prior()}
            opponents.append(standings.leader)
        known = np.array([self.task.sets.known(opponent) for opponent in opponents])
        return {**notes, "opponents": np.array(opponents), "known": known}

    # Betting

    def _open_wealths(self, notes: Notes, open_arms: Integers) -> None:
        delta, (odds, most_arms, summed) = notes["arm_terms"][0], notes["arm_terms"][1:].reshape(3, 2)
        self._grid, log_priors = notes["arm_grid"][0], notes["arm_grid"][1:]
        self.arm_wealth = ArmWealth(self.scores, delta, log_priors, odds, most_arms, summed > 0)
        self.delta_left -= delta
        self._searching = bool(notes["search"][0])
        if "neighbours" in notes:
            delta, charge, nearest = notes["neighbours"].tolist()
            self._open_account(notes["neighbour_prior"], open_arms)
            self.neighbours = Neighbours(charge, int(nearest))
            self.delta_left -= delta
            self._arms_count = self.task.pool_sizes is not None
            self._neighbours_count = delta > stakes.FALLBACK * self.delta

    def _open_account(self, log_shares: Vector, open_arms: Integers) -> None:
        self.set_wealth = self.set_wealth or SetWealth(self.scores, open_arms, len(log_shares))
        self.set_wealth.open(log_shares)
        self._searching = False

    def _bet(self, arm_wealth: ArmWealth, plan: Plan, values: Vector, open_arms: Integers) -> None:
        notes, ends = plan.notes, np.append(0, plan.counts.cumsum())
        if "promoted" in notes:
            arm_wealth.promote(notes["promoted"], float(notes["promotion"][0]), notes["promotion"][1:])
            self._promoted_at[notes["promoted"]] = self.tally.counts[notes["promoted"]]
        set_wealth = self._stake_on_sets(notes, open_arms) if "stakes" in notes else None
        self._arms_count |= set_wealth is None
        if set_wealth and len(open_arms) > len(plan.arms):  # the others' means are known
            known = np.setdiff1d(open_arms, plan.arms, assume_unique=True)
            parts = np.zeros((self.scores.parts, 2, len(notes["stakes"]), len(known)))
            parts[0] = notes["stakes"][:, None] * self.scores.certain()[:, None, known]
            set_wealth.add(known, parts)
        for first in range(0, len(plan.arms), ARMS_AT_ONCE):
            arms, counts = plan.arms[first : first + ARMS_AT_ONCE], plan.counts[first : first + ARMS_AT_ONCE]
            own = len(self._grid)
            each = np.empty((2, own + (len(notes["stakes"]) if set_wealth else 0), len(arms)))
            each[:, :own] = stakes.arm_stakes(self.scores, arms, self._grid, notes["floors"])
            if set_wealth:
                each[:, own:] = notes["stakes"][:, None] / counts
            parts = self.scores.score(arms, counts, values[ends[first] : ends[first + len(arms)]], each)
            arm_wealth.add(arms, parts[:, :, :own], each[:, :own] * counts)
            if set_wealth:
                set_wealth.add(arms, parts[:, :, own:])

    def _stake_on_sets(self, notes: Notes, open_arms: Integers) -> SetWealth:
        ages = [seat.age for seat in self.seats]
        if "opened" in notes:
            share, age = notes["opened"].tolist()
            self._open_account(math.log(share) + notes["opened_prior"], open_arms)
            self.delta_left -= share
            ages.append(age)
        self.seats = [Seat(*each) for each in zip(notes["opponents"], ages, strict=True)]
        opponents: list[Mask | None] = [seat.opponent for seat in self.seats]
        first = int(self.neighbours is not None)
        assert self.set_wealth is not None
        self.set_wealth.stake(
            notes["stakes"], [None] * first + opponents, [0.0] * first + notes["known"].tolist()
        )
        return self.set_wealth

    def _narrow(self, fixed: Face) -> None:
        self.fixed = fixed
        if self.set_wealth:
            self.set_wealth.narrow(fixed)

    def _note_values(self) -> None:
        """Work out what follows from the values alone, and forget what followed from fewer."""
        low, high = self.scores.certain()
        self._exact: Mask = low == -high  # the arms whose means are known
        self._means: Vector = np.where(self._exact, low, self.tally.estimates())
        self._promotions = int(np.count_nonzero(self._promoted_at >= 0))
        self._last_standings: Standings | None = None
        self._last_arm_view: tuple[Standings, ArmView] | None = None

    # Judging

    def _standings(self, fixed: Face) -> Standings:
        """The standings on a face, or on a smaller one if some of its open arms have no challenger."""
        last = self._last_standings
        if last and (last.fixed is fixed or (last.fixed == fixed).all()):
            last.fixed = fixed
            return last
        means = self._means
        if self._searching and len(arms := np.flatnonzero((fixed == OPEN) & ~self._exact)):
            errors = np.sqrt(self.scores.variance(arms).mean() / np.maximum(self.tally.counts[arms], 1))
            assert self.arm_wealth is not None
            sign = -1 if self.arm_wealth.product_side else 1
            means = means.copy()
            means[arms] -= sign * search.caution(self.task, self._promotions) * errors
        standings = Standings(self.oracle, means, fixed)
        if standings.fixed is not fixed:
            # Taken again on the face that it leaves, as a resumed run would take it.
            return self._standings(standings.fixed)
        self._last_standings = standings
        return standings

    def _arm_view(self, standings: Standings, answer: Mask) -> ArmView | None:
        if self.arm_wealth is None:
            return None
        last = self._last_arm_view
        if not (last and last[0] is standings and last[1].answer is answer):
            view = ArmView(self.arm_wealth.box(answer, standings.arms), standings, self._rounding)
            self._last_arm_view = last = standings, view
        return last[1]

    def _bets_views(self, standings: Standings, answer: Mask, neighbours: bool) -> list[BetsView]:
        near, moving = None, self._opponent_bets(answer)
        if self.set_wealth and self.neighbours and (neighbours or not moving):
            near = self.set_wealth.against_neighbours(0, answer, *self.neighbours, self._rounding)
        if near and moving and self._step == 2:
            places = np.count_nonzero(standings.leading)
            if min(places, len(standings.arms) - places) == 1:
                return [BetsView(moving.joined(near), standings)]
        return [BetsView(bets, standings) for bets in (moving, near) if bets]

    def _opponent_bets(self, answer: Mask) -> Bets | None:
        if not (self.set_wealth and self.seats):
            return None
        accounts, known = slice(-len(self.seats), None), self.task.sets.known(answer)
        return self.set_wealth.against_opponents(accounts, answer, known, self._rounding)

    def _views_from(self, chosen: Mask) -> list[ArmView | BetsView]:
        # Seen from the leader's challengers, a constraint may be looser, but it is no less valid.
        standings = self._standings(self.fixed)
        arm_view = self._arm_view(standings, chosen) if len(standings.arms) else None
        return [*self._bets_views(standings, chosen, True), arm_view] if arm_view else []

    def _other_answers(self, standings: Standings) -> list[BetsView]:
        """An opponent that is no longer the leader may still be within the tolerance, and has the bonus."""
        others = {seat.opponent.tobytes(): seat.opponent for seat in self.seats if self.task.tolerance}
        others.pop(standings.leader.tobytes(), None)
        return [
            view
            for answer in others.values()
            for view in self._bets_views(standings, answer, self._neighbours_count)[:1]
        ]

    def _growth(self, views: list[BetsView], standings: Standings, finding: Finding) -> Vector:
        """How much the next round may add."""
        deficits = -np.max([view.log_wealths for view in views], axis=0)
        loss, excess, counts = finding.max_loss or 0.0, 1.0, self.tally.counts
        if 0 < loss < np.inf:
            excess = (loss - self.task.tolerance) / (loss + standings.gaps.min())
        return np.array(thrifty_growth(deficits, counts[standings.arms] / counts.sum(), excess, len(counts)))

    @property
    def _rounding(self) -> float:
        return relative_error(self.round + len(self.fixed))


def _plan(arms: Integers, counts: Vector, notes: Notes) -> Plan:
    return Plan(arms[counts > 0], counts[counts > 0].astype(np.int64), notes)
