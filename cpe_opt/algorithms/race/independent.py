"""The race on independent values."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from cpe_opt.algorithms.base import Finding, Notes, Plan, Task
from cpe_opt.algorithms.challenger import Challenger
from cpe_opt.algorithms.race import search
from cpe_opt.algorithms.race.allocation import Errors, Resources, SteadyRound, thrifty_growth
from cpe_opt.algorithms.race.portfolio import Portfolio
from cpe_opt.algorithms.race.referee import VARIANCE_SHARE, Referee, single_steps
from cpe_opt.algorithms.race.stakes import Sides, Staking
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.algorithms.race.views import ArmView, BetsView
from cpe_opt.evidence.scores import NormalScores, scores_for
from cpe_opt.noise import ArmNoise
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.version_space import Constraint, arm_gains

PILOT = 2  # values of each arm that are not bet on, if their variance decides whether to search
WARM_UP = 4  # values of each arm before stakes can be sized, if its variance is unknown


class IndependentRace(Referee):
    """With many arms to few places it *searches*: it measures only the arms with the most hopeful bounds.

    Otherwise, and once the samples crowd on a few arms, it measures every open arm and bets between sets.
    """

    def __init__(self, task: Task, noise: ArmNoise) -> None:
        super().__init__(task)
        self._noise = noise
        self._scores = scores_for(noise, self.tally, task.pool_sizes, VARIANCE_SHARE * self.delta)
        self._unknown_variance = isinstance(self._scores, NormalScores)
        for_bets = self.delta * (1 - VARIANCE_SHARE * self._unknown_variance)
        self._portfolio = Portfolio(task, self._scores, for_bets)
        self._load = np.ones(len(task.sets.arms))
        self._note_values()

    def plan(self) -> Plan | None:
        task, portfolio, standings = self.task, self._portfolio, self._standings(self.fixed)
        arms, fixed = standings.arms, standings.fixed
        if self._exact[arms].all():
            return None if self.round else Plan(arms[:0], arms[:0])
        resources = Resources(task, standings, self.tally.counts, self._exact)
        if self._gave_up or not resources.active.any():
            return None
        sides, searching = portfolio.sides or Sides.of(task.sets, fixed), portfolio.searching
        notes: Notes = {"floors": sides.floors(task.tolerance)}
        if fixed is not self.fixed:
            notes = {**notes, "face": fixed}
        if portfolio.sides is None:
            searching, surely = (search.is_a_search(task, fixed, each) for each in self._variances(arms))
            if searching and not surely:
                return _plan(arms, np.minimum(resources.left, 1), notes)
            notes = {**notes, **portfolio.first_terms(fixed, sides, searching)}
            if self._unknown_variance:
                return _plan(arms, np.minimum(resources.left, WARM_UP), notes)
        counts, bets = self._round(standings, resources, searching, "neighbours" in notes)
        return _plan(arms, counts, {**notes, **bets})

    def absorb(self, plan: Plan, values: Vector) -> None:
        if "face" in plan.notes:  # some arms have no challenger
            self.fixed = plan.notes["face"]
            self._portfolio.narrow(self.fixed)
        if not len(values):  # every mean was known from the start
            self.round += 1
            return
        if "load" in plan.notes:
            self._load[self.fixed == OPEN] = plan.notes["load"]
        self._portfolio.bet(plan, values, self.fixed)
        self._worth = len(values) / len(plan.arms)
        super().absorb(plan, values)
        self._note_values()

    def judge(self) -> Finding:
        standings, step = self._standings(self.fixed), self._portfolio.step
        leader, fixed = standings.leader, standings.fixed
        if self._exact[standings.arms].all():
            return self._exact_finding(self._means, fixed)
        views = self._portfolio.views(standings, leader)
        steps: list[Constraint] = []
        whole: list[Constraint] = []
        hopeful = np.ones(len(standings.arms), dtype=bool)
        for view in views:
            (steps if view.by_steps and step else whole).extend(view.settling(hopeful))
        fixed = self._settle([single_steps(each, leader, fixed, step) for each in steps], leader, fixed)
        fixed = self._settle(whole, leader, fixed)
        if fixed is not standings.fixed:
            after = self._standings(fixed)
            if self._exact[after.arms].all():
                return self._exact_finding(self._means, after.fixed)
            fixed = after.fixed
        finding, loss = self._best_answer([*views, *self._other_answers(standings)], leader, fixed)
        notes = {**finding.notes, **self._pace(views, standings, loss)}
        return self._or_better(replace(finding, notes=notes), self.finding)

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        self._portfolio.narrow(finding.fixed)

    def estimates(self) -> Vector:
        return self._means

    def _round(
        self, standings: Standings, resources: Resources, searching: bool, first_bet: bool
    ) -> tuple[Vector, Notes]:
        """The count for each open arm, and what to bet."""
        task, portfolio, arms = self.task, self._portfolio, standings.arms
        errors = Errors(standings, self._scores, task.pool_sizes)
        guessing = resources.out_of_reach(errors) and Challenger.taking_over(self).plan()
        staking, opening = None, False
        if not searching or search.search_is_over(standings, errors, self._means, task.tolerance):
            staking = Staking(task, self.oracle, standings, errors, ~self._exact[arms])
            warm = not self._unknown_variance or (errors.seen >= 2 * WARM_UP).all()
            if warm and portfolio.can_open_an_account and not guessing:
                opening = staking.leader_needs_backing(portfolio.seats)
        if searching and not (opening or guessing) and (found := self._search(standings, errors, resources)):
            return found

        steady = SteadyRound(task, standings, errors, resources, self.round, self._load[arms])
        if guessing:
            counts = np.bincount(guessing.arms, guessing.counts, len(self.fixed))[arms].astype(float)
        else:
            counts = steady.counts(float(self.finding.notes.get("growth", 1.0)) if self.finding else 1.0)
        notes = {"load": steady.load}
        betting = portfolio.bets_between_sets or opening or first_bet
        if staking and betting and ((counts > 0) | self._exact[arms]).all():
            notes["stakes"] = staking.stakes(counts, steady.load)
            notes |= portfolio.seating(standings.leader, staking, opening)
        return counts, notes

    def _search(
        self, standings: Standings, errors: Errors, resources: Resources
    ) -> tuple[Vector, Notes] | None:
        """None until every arm has a bound."""
        portfolio, leader, fixed, arms = self._portfolio, standings.leader, standings.fixed, standings.arms
        view, sides = portfolio.arm_view(standings, leader), portfolio.sides
        if not (view and sides and view.usable):
            return None
        swaps = single_steps(view.in_full(), leader, fixed, portfolio.step)
        gains = arm_gains(self.oracle, swaps, leader, fixed)
        means, spreads, since = self._means[arms], np.sqrt(errors.uncertainty), portfolio.promoted_at[arms]
        radii = np.maximum(-standings.signs * means - view.edges, spreads)
        is_few = standings.leading != sides.summed[0]
        seen = np.maximum(errors.seen - np.maximum(since, 0) * is_few, 1.0)
        enough = self.task.tolerance / np.count_nonzero(is_few)
        sharing = search.SearchRound(resources, is_few, gains[arms], radii, seen, enough)
        promoted, radius = sharing.promotions(since < 0, sides.sign * means, spreads)
        notes: Notes = {}
        if len(promoted):
            gap = radius / errors.variance[promoted].mean() ** 0.5
            notes = portfolio.promotion(sides, arms[promoted], gap)
        return sharing.counts(promoted, self.task.min_round), notes

    def _variances(self, arms: Integers) -> tuple[float, float]:
        """The least and the most that a typical arm's variance may be. After the pilot, both are a guess."""
        sigma, ends = self._noise.sigma, self._noise.values
        if ends is None and sigma is not None:
            variance = float(np.mean(sigma[arms] ** 2))
            return variance, variance
        if self.round < PILOT:
            return 0.0, np.inf if ends is None else float(np.mean((ends.high - ends.low)[arms] ** 2)) / 4
        variance = self.tally.squares[arms].sum() / max((self.tally.counts[arms] - 1).clip(0).sum(), 1)
        return variance, variance

    def _note_values(self) -> None:
        """Work out what follows from the values alone, and forget what followed from fewer."""
        low, high = self._scores.certain()
        self._exact: Mask = low == -high  # the arms whose means are known
        self._means: Vector = np.where(self._exact, low, self.tally.estimates())
        self._last_standings: Standings | None = None

    def _standings(self, fixed: Face) -> Standings:
        """On this very face, or on a smaller one if some of its open arms have no challenger."""
        last, portfolio, means = self._last_standings, self._portfolio, self._means
        if last and (last.fixed is fixed or (last.fixed == fixed).all()):
            last.fixed = fixed
            return last
        if portfolio.sides and portfolio.searching and (noisy := (fixed == OPEN) & ~self._exact).any():
            arms = noisy.nonzero()[0]
            errors = np.sqrt(self._scores.variance(arms).mean() / np.maximum(self.tally.counts[arms], 1))
            caution = search.caution(portfolio.sides.most, portfolio.promotions)
            means = means.copy()
            means[arms] -= portfolio.sides.sign * caution * errors
        standings = Standings(self.oracle, means, fixed)
        if standings.fixed is not fixed:
            # Taken again on the face that it leaves, as a resumed run would take it.
            return self._standings(standings.fixed)
        self._last_standings = standings
        return standings

    def _views_from(self, chosen: Mask) -> list[ArmView | BetsView]:
        # Seen from the leader's challengers, a constraint may be looser, but it is no less valid.
        standings = self._standings(self.fixed)
        return self._portfolio.views(standings, chosen, every=True) if len(standings.arms) else []

    def _other_answers(self, standings: Standings) -> list[BetsView]:
        """An opponent that is no longer the leader may still be within the tolerance, and has the bonus."""
        portfolio = self._portfolio
        others = {seat.opponent.tobytes(): seat.opponent for seat in portfolio.seats if self.task.tolerance}
        others.pop(standings.leader.tobytes(), None)
        return [view for answer in others.values() for view in portfolio.bets_views(standings, answer)[:1]]

    def _pace(self, views: list[ArmView | BetsView], standings: Standings, loss: float) -> Notes:
        """How much the next round may add, if it bets between sets."""
        if not (wealths := [view.log_wealths for view in views if isinstance(view, BetsView)]):
            return {}
        excess = (loss - self.task.tolerance) / (loss + standings.gaps.min()) if 0 < loss < np.inf else 1.0
        deficits = -reduce(np.maximum, wealths)
        return {"growth": np.array(thrifty_growth(self.tally.counts, standings.arms, deficits, excess))}


def _plan(arms: Integers, counts: Vector, notes: Notes) -> Plan:
    measured = counts.nonzero()
    return Plan(arms[measured], counts[measured].astype(np.int64), notes)
