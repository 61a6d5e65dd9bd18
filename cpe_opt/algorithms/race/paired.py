"""The race on paired values. All arms that it measures in a round are brought up to the same replicate."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cpe_opt.algorithms.base import Finding, Notes, Plan, Task
from cpe_opt.algorithms.race import lanes
from cpe_opt.algorithms.race.pruning import Pruning
from cpe_opt.algorithms.race.referee import VARIANCE_SHARE, Referee, single_steps
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.algorithms.race.views import FixedView
from cpe_opt.evidence.duels import DuelNoise, Streams
from cpe_opt.evidence.paired import (
    FixedDuels,
    Listed,
    ListedArms,
    ListedSets,
    ListedWealth,
    Schedule,
    SwapWealth,
    swaps_loss,
)
from cpe_opt.evidence.scores import BoundedScores, variance_bound
from cpe_opt.evidence.wealth import Bound, least_loss, log_sum
from cpe_opt.noise import ArmNoise, Range
from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.oracle_set import OracleSet
from cpe_solvers.arrays import IN, OPEN, OUT, Face, Integers, Mask, Vector, on_face
from cpe_solvers.auto import Auto
from cpe_solvers.rounding import relative_error
from cpe_solvers.version_space import Constraint

# The most sets to judge one by one from the start, and once the face has shrunk; and their most cells.
FIRST_LISTED, LATER_LISTED, LISTED_CELLS = 5000, 2000, 2**22
BY_ORACLE = 500  # where each set costs two calls of the user's oracle
MOST_SWAPS = 2_000_000
# Shares of delta: to prune a family too large to list, or for a named solver to prune a listed one.
PRUNING_SHARE, SOLVER_SHARE = 0.8, 0.1
# For duels with fixed opponents, which bound the loss of a run that ends early or with a log.
FIXED_SHARE, LOG_SHARE = 0.02, 0.35


def listed_sets(sets: DecisionSet, fixed: Face, limit: int) -> Listed | None:
    """The sets of a face, if they are few enough to judge one by one."""
    if sets.has_known:  # each set's known term would need a proof of its own
        return None
    if sets.common_size() == 1 and sets.is_matroid:
        return ListedArms(np.flatnonzero(fixed != OUT), len(fixed))
    limit = min(limit, BY_ORACLE) if isinstance(sets, OracleSet) else limit
    rows = sets.list_sets(fixed, min(limit, max(LISTED_CELLS // len(fixed), 64)))
    return None if rows is None else ListedSets(rows)


def swap_groups(sets: DecisionSet) -> Integers | None:
    """Each arm's group, if a duel for each swap with the leader is affordable."""
    affordable = (sets.common_size() or 0) * len(sets.arms) <= MOST_SWAPS
    return sets.quota_groups() if affordable and not sets.has_known else None


class PairedRace(Referee):
    """Judges each set by its own duels once the face can be listed, and until then prunes it.

    With `Empirical` noise, `working_range` gives the two ends for a round on the given arms.
    """

    def __init__(
        self, task: Task, noise: ArmNoise, working_range: Callable[[Integers], Vector] | None = None
    ) -> None:
        super().__init__(task)
        arm_count = len(task.sets.arms)
        self._noise, self._working_range = noise, working_range
        self._pool_size = None if task.pool_sizes is None else int(task.pool_sizes[0])
        self._gaussian = noise.sigma is None and not noise.empirical
        self._constant = np.zeros(arm_count, dtype=bool) if noise.sigma is None else noise.sigma == 0
        self.streams, self.schedule = Streams(arm_count), Schedule()
        self.delta_left = self.delta * (1 - VARIANCE_SHARE * self._gaussian)
        self.pruning: Pruning | None = None
        self.swaps: SwapWealth | None = None
        self.wealth: ListedWealth | None = None
        self.fixed_duels: FixedDuels | None = None
        self.alive: Integers = np.zeros(0, np.int64)  # the listed sets that may still be best
        self._answer: int | None = None  # the one of them that may pause others
        self._last: Notes = {}  # of the last round
        self._widest = np.zeros(2)  # of the working ranges

    def plan(self) -> Plan | None:
        if self._gave_up:
            return None
        notes: dict[str, Any] = {}
        listed, alive, fixed = self.wealth.listed if self.wealth else None, self.alive, self.fixed
        if listed is None:
            standings = Standings(self.oracle, self._means(), fixed)
            fixed, leader, rivals = standings.fixed, standings.leader, standings.closest(lanes.LANES)
            if not self._last or (self._last["face"] != fixed).any():
                listed = listed_sets(self.task.sets, fixed, LATER_LISTED if self._last else FIRST_LISTED)
            if listed is not None:
                notes["listed"], alive = listed.entries, np.arange(len(listed.entries))
        active, half_way = self._unbeaten(alive)
        if listed is not None:
            current = active[listed.least(self._lengths(fixed), active) == self.streams.lengths.max()]
            current = current if len(current) else active
            best = np.argsort(-listed.totals(self._means(), current), kind="stable")[: 2 * lanes.LANES]
            leader, *rivals = listed.masks(current[best])
        seated = [
            each if on_face(each, fixed) and (listed is None or listed.number(each) in active) else leader
            for each in self._last.get("opponents", [leader] * lanes.LANES)
        ]
        leads = lanes.Leads.over(leader, [*seated, *rivals], self.streams, self.tally.means)
        if listed is None:  # a challenger need not be a feasible set
            opponents = lanes.line_up(
                leader, seated, [], leads.part(slice(lanes.LANES)), self.task.tolerance, False
            )
        else:
            opponents = lanes.line_up(leader, seated, rivals, leads, self.task.tolerance, len(active) == 2)
        needed = (fixed == OPEN) & (listed is None or (listed.uses(active) > 0) | opponents.any(axis=0))

        arms, lengths = np.flatnonzero(needed), self.streams.lengths
        if not len(arms):
            return None if self.round else Plan(arms, arms)
        start = int(lengths[arms].min())
        if start >= (last := lanes.last_replicate(self.task, arms, start)):
            return None
        end = lanes.round_end(
            self.task, lengths, arms, leads.part(slice(lanes.LANES, None)), half_way, self.round
        )
        notes |= {"arms": needed, "face": fixed, "leader": leader, "opponents": opponents}
        notes["terms"] = np.array([end, end == last, self.task.tolerance])
        if self._working_range is not None:
            notes["range"] = self._working_range(arms)
        if not self._last:
            notes["shares"] = self._shares(listed is not None)
        pruning = self.pruning if self._last else self._pruning(notes["shares"])
        if pruning and len(arms) == np.count_nonzero(fixed == OPEN):
            notes |= pruning.plan(leader, fixed, self._bounds(notes, arms), end - start)
        counts = np.where(self._constant[arms], lengths[arms] == 0, end - lengths[arms])
        return Plan(arms[counts > 0], counts[counts > 0], notes)

    def absorb(self, plan: Plan, values: Vector) -> None:
        notes, streams, start = plan.notes, self.streams, len(self.schedule.tolerances)
        self.round += 1
        if len(plan.arms):
            self.tally.add(plan.arms, plan.counts, values)
            streams.extend(plan.arms, plan.counts, values)
        if "terms" not in notes:  # there was nothing to choose
            return
        end, tolerance = int(notes["terms"][0]), float(notes["terms"][2])
        if len(constant := np.flatnonzero(notes["arms"] & self._constant & (streams.lengths < end))):
            missing = end - streams.lengths[constant]
            streams.extend(constant, missing, self._means()[constant].repeat(missing))
        self.schedule.extend(end, tolerance, notes["opponents"])
        self._last, self._worth = notes, end - start
        if "range" in notes:
            self._widest = np.array(
                [min(self._widest[0], notes["range"][0]), max(self._widest[1], notes["range"][1])]
            )
        if "shares" in notes:
            self._open_wealths(notes)
        if (entries := notes.get("listed")) is not None:
            listed = ListedSets(entries) if entries.ndim == 2 else ListedArms(entries, len(self.fixed))
            self.wealth = ListedWealth(listed, streams, lanes.LANES, self.delta_left, lanes.kelly_stakes)
            self.alive = np.arange(len(entries))

        arms, noise = np.flatnonzero(notes["face"] == OPEN), self._duel_noise(notes.get("range"))
        if not notes["arms"][arms].all():  # both need every open arm on every replicate
            self.pruning = self.swaps = None
        if self.pruning:
            self.pruning.absorb(notes, arms, streams.block(arms, start, end).T, self._bounds(notes, arms))
        if self.swaps:
            self.swaps.advance(arms[notes["leader"][arms]], arms, self.schedule, noise)
        if self.wealth:
            ends = self.wealth.listed.least(self._lengths(notes["face"]), self.alive)
            self.wealth.advance(self.alive, ends, self.schedule, noise)

    def judge(self) -> Finding:
        fixed, leader = self._last.get("face", self.fixed), self._last.get("leader")
        if leader is None or self._exact()[fixed == OPEN].all():
            return self._exact_finding(self._means(), fixed)
        finding = Finding(leader, fixed, np.inf)
        if self.swaps:
            finding = self._judge_swaps(self.swaps, leader, fixed)
        elif self.pruning:
            finding = self._judge_pruned(self.pruning, fixed)
        if self.wealth:
            finding = self._or_better(self._judge_listed(self.wealth, finding.fixed), finding)
        if self._last["terms"][1]:  # the log or the items have run out, so every bound counts
            leader = Standings(self.oracle, self.estimates(), finding.fixed).leader
            for answer in leader, finding.best:
                bounds = self._fixed_bounds(answer, finding.fixed)
                finding = self._or_better(finding, Finding(answer, finding.fixed, bounds[0]))
        return self._or_better(finding, self.finding)

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        if "alive" in finding.notes:
            self.alive, self._answer = self.alive[finding.notes["alive"]], int(finding.notes["answer"][0])

    def estimates(self) -> Vector:
        means = self._means()
        return np.where(self._constant, means, self.streams.paired_means(means))

    def loss_bound(self, chosen: Mask) -> float:
        return min(super().loss_bound(chosen), self._fixed_bounds(chosen, self.fixed)[0])

    def arm_bounds(self, chosen: Mask) -> Vector | None:
        bounds = super().arm_bounds(chosen)
        return None if bounds is None else np.minimum(bounds, self._fixed_bounds(chosen, self.fixed)[1])

    def _views_from(self, chosen: Mask) -> list[FixedView]:
        return self._pruning_views(chosen, self.fixed)

    def _pruning_views(self, chosen: Mask, fixed: Face) -> list[FixedView]:
        bounds = [Bound(*each) for each in self.pruning.constraints(chosen, fixed)] if self.pruning else []
        return [FixedView(chosen, bound) for bound in bounds if bound.scale]

    def _judge_pruned(self, pruning: Pruning, fixed: Face) -> Finding:
        leader = Standings(self.oracle, self._means(), fixed).leader
        bounds = [Bound(*each) for each in pruning.constraints(leader, fixed)]
        fixed = self._settle([bound.constraint for bound in bounds], leader, fixed)
        views = [FixedView(leader, bound) for bound in bounds if bound.scale]
        for other in pruning.favourites(fixed) if self.task.tolerance else []:
            views += self._pruning_views(other, fixed) if (other != leader).any() else []
        return self._best_answer(views, leader, fixed)

    def _judge_swaps(self, swaps: SwapWealth, leader: Mask, fixed: Face) -> Finding:
        inside, outside = (np.flatnonzero((fixed == OPEN) & side) for side in (leader, ~leader))
        gains, sure = swaps.gains(inside, outside), self._worst_means(leader)
        gains = np.minimum(gains, sure[outside] - sure[inside, None])
        constraints = []
        for arms, most, sign in (outside, gains.max(axis=0), 1), (inside, gains.max(axis=1), -1):
            if np.isfinite(most).all() and (most < 0).any():
                weights = np.bincount(arms, sign * most, len(fixed)).astype(float)
                constraints.append(single_steps(Constraint(weights), leader, fixed, 2))
        return Finding(leader, self._settle(constraints, leader, fixed), swaps_loss(gains))

    def _judge_listed(self, wealth: ListedWealth, fixed: Face) -> Finding:
        listed, alive = wealth.listed, self.alive
        numbers = dict.fromkeys(map(listed.number, [self._last["leader"], *self._last["opponents"]]))
        sure = {number: self._sure_gains(listed, number, alive) for number in numbers if number is not None}
        on_the_face = listed.on_face(fixed, alive)
        kept = on_the_face & ~(log_sum(wealth.logs[:, alive]) >= 0)
        for gains in sure.values():
            kept &= ~(gains < 0)
        if not kept.any():  # only where the evidence has misled; keep the set that looks best
            kept = (
                alive
                == alive[np.where(on_the_face, listed.totals(self.estimates(), alive), -np.inf).argmax()]
            )
        alive = alive[kept]
        answers = np.array([number for number in sure if number in alive] or alive[:1])
        losses = [self._lane_losses(wealth, number, alive).max(initial=0.0) for number in answers.tolist()]
        loyalty = lanes.LOYALTY * self.task.tolerance * (answers == self._answer)
        notes = {
            "alive": kept,
            "answer": answers[[(listed.totals(self._means(), answers) + loyalty).argmax()]],
        }

        uses, fixed = listed.uses(alive), fixed.copy()
        fixed[uses == 0] = OUT
        # An arm that every live set has is still needed against earlier opponents, unless it is up to date.
        up_to_date = len(alive) == 1 or self.streams.lengths == self.streams.lengths.max()
        fixed[(uses == len(alive)) & up_to_date] = IN
        return Finding(listed.masks(answers)[np.argmin(losses)], fixed, float(min(losses)), notes=notes)

    def _lane_losses(self, wealth: ListedWealth, answer: int, sets: Integers) -> Vector:
        """For each set, the most that the answer loses if that one is best."""
        losses = least_loss(wealth.logs[:, sets], wealth.bonus(answer, sets))
        return np.where(
            sets == answer, -np.inf, np.minimum(losses, self._sure_gains(wealth.listed, answer, sets))
        )

    def _fixed_bounds(self, chosen: Mask, fixed: Face) -> tuple[float, Vector]:
        """The loss of any set of the face, and its bound for each arm, with duels scored only now."""
        loss, by_arm = np.inf, np.full(len(fixed), np.inf)
        duels, noise = self.fixed_duels, self._duel_noise(self._widest if self._noise.empirical else None)
        if self.wealth and (number := self.wealth.listed.number(chosen)) is not None:
            listed = self.wealth.listed
            sets = self.alive[listed.on_face(fixed, self.alive)]
            losses = self._lane_losses(self.wealth, number, sets)
            if duels and duels.groups is None:
                losses = np.minimum(losses, duels.gains(listed, chosen, sets, self._lengths(fixed), noise))
            loss, by_arm = float(losses.max(initial=0.0)), listed.most_by_arm(losses, sets, chosen)
        if duels and duels.groups is not None:
            inside, outside = (np.flatnonzero((fixed == OPEN) & side) for side in (chosen, ~chosen))
            loss = min(loss, swaps_loss(duels.swap_gains(inside, outside, noise)))
        return loss, by_arm

    def _worst_means(self, answer: Mask) -> Vector:
        """The means that are worst for the answer among those that the range and the pool still allow."""
        if self._noise.values is None:
            low, high = np.where(self._exact(), [self.tally.means, -self.tally.means], -np.inf)
        else:
            low, high = BoundedScores(self.tally, self._noise.values, self.task.pool_sizes).certain()
        means = np.where(answer, low, -high)
        return np.asarray(means + np.where(answer, -1, 1) * relative_error(self.round) * np.abs(means))

    def _sure_gains(self, listed: Listed, answer: int, sets: Integers) -> Vector:
        """For each set, a bound on its lead over the answer that cannot fail."""
        chosen = listed.masks([answer])[0]
        contrast = listed.contrast(chosen, sets)
        means = self._worst_means(chosen)[contrast.arms]
        unknown = ~np.isfinite(means)
        means[unknown] = 0
        gains = relative_error(len(means)) * contrast.apart(np.abs(means)) - contrast.lead(means)
        return np.where(sets == answer, 0.0, np.where(contrast.apart(1.0 * unknown) > 0, np.inf, gains))

    def _unbeaten(self, alive: Integers) -> tuple[Integers, float]:
        """The sets that the answer has not beaten within the tolerance, and the share half-way there."""
        wealth, answer, tolerance = self.wealth, self._answer, self.task.tolerance
        if wealth is None or answer is None:
            return alive, 0.0 if len(alive) else 1.0
        rivals = alive[self._lane_losses(wealth, answer, alive) > tolerance]
        logs = log_sum(wealth.logs[:, rivals] + tolerance * wealth.bonus(answer, rivals))
        half_way = float(np.mean(logs > math.log(self.delta_left) / 2)) if len(rivals) else 1.0
        return np.union1d(rivals, answer), half_way

    def _means(self) -> Vector:
        means, ends = self.tally.estimates(), self._noise.values
        return means if ends is None else np.where(self._constant, ends.low, means)

    def _exact(self) -> Mask:
        counts = self.tally.counts
        known = self._constant & ((counts > 0) | (self._noise.values is not None))
        return np.asarray(known | (counts == self._pool_size))

    def _lengths(self, fixed: Face) -> Integers:
        """How many replicates each arm has, where a settled one holds nothing up."""
        return np.where(fixed == OPEN, self.streams.lengths, self.streams.lengths.max())

    def _shares(self, is_listed: bool) -> Vector:
        """Of delta: for pruning, for fixed opponents, and for those at the log's length, which follows."""
        task = self.task
        pruning = SOLVER_SHARE * (not isinstance(task.solver, Auto)) if is_listed else PRUNING_SHARE
        if not is_listed and swap_groups(task.sets) is None:
            return np.array([pruning, 0, 0, 0])
        logged = 0 if task.logged is None else int(task.logged.max())
        at_log = LOG_SHARE * bool(logged)
        return np.array([pruning * (1 - FIXED_SHARE - at_log), FIXED_SHARE, at_log, logged])

    def _pruning(self, shares: Vector) -> Pruning | None:
        if not shares[0] or swap_groups(self.task.sets) is not None:
            return None
        return Pruning(self.oracle, self.delta_left * shares[0], self._pool_size, self._noise.empirical)

    def _open_wealths(self, notes: Notes) -> None:
        shares, groups = notes["shares"], swap_groups(self.task.sets)
        pruning, fixed, at_log = (self.delta_left * shares[:3]).tolist()
        self.pruning, swap_count = self._pruning(shares), 1.0
        if groups is not None:
            inside = np.bincount(groups, notes["leader"])
            swap_count = max(float(inside @ (np.bincount(groups) - inside)), 1)
            if pruning:
                places = int(inside.sum())
                self.swaps = SwapWealth(self.streams, groups, places, pruning / swap_count, lanes.bold_stakes)
        if fixed:
            by_sets = "listed" in notes
            count = max(len(notes["listed"]) - 1, 1) if by_sets else swap_count
            log = (int(shares[3]), at_log / count) if at_log else None
            self.fixed_duels = FixedDuels(self.streams, None if by_sets else groups, fixed / count, log)
        self.delta_left -= pruning + fixed + at_log

    def _duel_noise(self, working_range: Vector | None) -> DuelNoise:
        arms, size = len(self.fixed), self.task.sets.common_size()
        noise = DuelNoise(self._noise.values, self._noise.sigma, pool_size=self._pool_size)
        if working_range is not None:
            return replace(noise, ends=Range(*working_range[:, None].repeat(arms, axis=1)), empirical=True)
        if not self._gaussian:
            return noise
        # A best set meets at most every other set, and its swaps are among them.
        log_sets = arms * math.log(2) if size is None else math.log(math.comb(arms, size))
        return replace(noise, log_variance_risk=math.log(VARIANCE_SHARE / 2 * self.delta) - log_sets)

    def _bounds(self, notes: Notes, arms: Integers) -> Range | Vector:
        """What pruning knows of these arms: a range, or else a bound on each variance."""
        noise = self._duel_noise(notes.get("range"))
        if noise.ends is not None:
            return Range(noise.ends.low[arms], noise.ends.high[arms])
        if noise.sigma is not None:
            return noise.sigma[arms] ** 2
        log_risk = math.log(VARIANCE_SHARE / 2 * self.delta / len(self.fixed))
        return variance_bound(self.tally.squares[arms], self.tally.counts[arms], log_risk)
