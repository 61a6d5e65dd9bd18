"""The race on paired values. All arms that it measures in a round are brought up to the same replicate.

A set's wealth has three parts, as in docs/method.md: *lanes* once the face can be listed, duels with *fixed
opponents*, and *pruning* until then. The class has the steps of a round first, and then each part.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cpe_opt.algorithms.base import Finding, Notes, Plan, Task
from cpe_opt.algorithms.race import lanes
from cpe_opt.algorithms.race.lanes import Field
from cpe_opt.algorithms.race.pruning import Pruning
from cpe_opt.algorithms.race.referee import VARIANCE_SHARE, Referee, single_steps
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.algorithms.race.views import FixedView
from cpe_opt.evidence.duels import DuelNoise
from cpe_opt.evidence.paired import (
    FixedDuels,
    Listed,
    ListedArms,
    ListedSets,
    ListedWealth,
    Schedule,
    SwapWealth,
    sure_gains,
    swaps_loss,
)
from cpe_opt.evidence.replicates import Streams
from cpe_opt.evidence.scores import BoundedScores, variance_bound
from cpe_opt.evidence.wealth import log_sum
from cpe_opt.noise import ArmNoise, Range
from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.oracle_set import OracleSet
from cpe_solvers.arrays import IN, OPEN, OUT, Face, Integers, Mask, Vector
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


class Round(NamedTuple):
    """What every plan fixes before its replicates."""

    face: Face
    measured: Mask
    leader: Mask
    opponents: Mask  # a row for each lane
    end: int  # the replicates that each measured arm has after it
    is_last: bool  # the log or the items run out there
    tolerance: float

    def notes(self) -> dict[str, Any]:
        face, arms, leader, opponents, *terms = self
        masks = {"arms": arms, "leader": leader, "opponents": opponents}
        return {"face": face, **masks, "terms": np.array(terms)}

    @classmethod
    def of(cls, notes: Notes) -> Round:
        end, is_last, tolerance = notes["terms"].tolist()
        face, measured, leader, opponents = (notes[key] for key in ("face", "arms", "leader", "opponents"))
        return cls(face, measured, leader, opponents, int(end), bool(is_last), tolerance)


class PairedRace(Referee):
    """With `Empirical` noise, `streams` are the values that are kept already, and `working_range` gives the
    two ends for a round on the given arms.
    """

    def __init__(
        self,
        task: Task,
        noise: ArmNoise,
        streams: Streams | None = None,
        working_range: Callable[[Integers], Vector] | None = None,
    ) -> None:
        super().__init__(task)
        arm_count = len(task.sets.arms)
        self._noise, self._working_range = noise, working_range
        self._pool_size = None if task.pool_sizes is None else int(task.pool_sizes[0])
        self._gaussian = noise.sigma is None and not noise.empirical
        self._constant = np.zeros(arm_count, dtype=bool) if noise.sigma is None else noise.sigma == 0
        self._streams, self._schedule = streams or Streams(arm_count), Schedule()
        self._last: Round | None = None
        self._widest = np.zeros(2)  # of the working ranges

        self._delta_left = self.delta * (1 - VARIANCE_SHARE * self._gaussian)
        self._lanes: ListedWealth | None = None
        self._alive: Integers = np.zeros(0, np.int64)  # the listed sets that may still be best
        self._answer: int | None = None  # the one of them that may pause others
        self._fixed_duels: FixedDuels | None = None
        self._swap_groups: Integers | None = None  # if those are with swaps, and not with listed sets
        self._swaps: SwapWealth | None = None
        self._pruning: Pruning | None = None

    # A round

    def plan(self) -> Plan | None:
        if self._gave_up:
            return None
        task, lengths, last = self.task, self._streams.lengths, self._last
        field = self._listed_field(self._lanes) if self._lanes else self._whole_field()
        before = last.opponents if last else None
        opponents, leads = lanes.line_up(field, before, self._streams, self.tally.means, task.tolerance)
        arms = np.flatnonzero(measured := field.arms(opponents))
        if not len(arms):
            return None if self.round else Plan(arms, arms)
        start = int(lengths[arms].min())
        if start >= (most := lanes.last_replicate(task, arms, start)):
            return None
        end = int(min(lanes.round_end(task, lengths, arms, leads, field.half_way, self.round), most))

        notes = Round(field.face, measured, field.leader, opponents, end, end == most, task.tolerance).notes()
        if field.listed and not self._lanes:
            notes["listed"] = field.listed.entries
        if self._working_range:
            notes["range"] = self._working_range(arms)
        if not last:
            notes["shares"] = self._shares(field.listed is not None)
        pruning = self._pruning if last else self._new_pruning(notes["shares"][0])
        if pruning and measured[field.face == OPEN].all():
            bounds = self._pruning_noise(notes.get("range"), arms)
            notes |= pruning.plan(field.leader, field.face, bounds, end - start)
        counts = np.where(self._constant[arms], lengths[arms] == 0, end - lengths[arms])
        return Plan(arms[counts > 0], counts[counts > 0], notes)

    def absorb(self, plan: Plan, values: Vector) -> None:
        notes, streams, schedule = plan.notes, self._streams, self._schedule
        self.round += 1
        if len(plan.arms):
            self.tally.add(plan.arms, plan.counts, values)
            streams.extend(plan.arms, plan.counts, values)
        if not notes:  # there was nothing to choose
            return
        self._last = face, measured, leader, opponents, end, _, tolerance = Round.of(notes)
        if len(constant := np.flatnonzero(measured & self._constant & (streams.lengths < end))):
            missing = end - streams.lengths[constant]
            streams.extend(constant, missing, self._means()[constant].repeat(missing))
        start = len(schedule.tolerances)
        schedule.extend(end, tolerance, opponents)
        self._worth = end - start
        if (ends := notes.get("range")) is not None:
            self._widest = np.array([min(self._widest[0], ends[0]), max(self._widest[1], ends[1])])
        if "shares" in notes:
            self._hand_out(notes["shares"], leader, notes.get("listed"))
        if "listed" in notes:
            self._open_lanes(notes["listed"])

        arms, noise = np.flatnonzero(face == OPEN), self._duel_noise(ends)
        if not measured[arms].all():  # both need every open arm on every replicate
            self._swaps = self._pruning = None
        if self._lanes:
            reached = self._lanes.listed.least(self._lengths(face), self._alive)
            self._lanes.advance(self._alive, reached, schedule, noise)
        if self._swaps:
            self._swaps.advance(arms[leader[arms]], arms, schedule, noise)
        if self._pruning:
            replicates = streams.block(arms, start, end).T
            self._pruning.absorb(notes, leader, face, self._pruning_noise(ends, arms), replicates)

    def judge(self) -> Finding:
        last = self._last
        face = last.face if last else self.fixed
        if not last or self._exact()[face == OPEN].all():
            return self._exact_finding(self._means(), face)
        finding = Finding(last.leader, face, np.inf)
        if self._swaps:
            finding = self._judge_swaps(self._swaps, last.leader, face)
        elif self._pruning:
            finding = self._judge_pruned(self._pruning, face)
        if self._lanes:
            finding = self._or_better(self._judge_lanes(self._lanes, last, finding.fixed), finding)
        if last.is_last:  # every bound counts now
            for answer in Standings(self.oracle, self.estimates(), finding.fixed).leader, finding.best:
                loss, _ = self._duel_bounds(answer, finding.fixed)
                finding = self._or_better(finding, Finding(answer, finding.fixed, loss))
        return self._or_better(finding, self.finding)

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        if "alive" in finding.notes:
            self._alive, self._answer = self._alive[finding.notes["alive"]], int(finding.notes["answer"][0])

    def estimates(self) -> Vector:
        means = self._means()
        return np.where(self._constant, means, self._streams.paired_means(means))

    def loss_bound(self, chosen: Mask) -> float:
        return min(super().loss_bound(chosen), self._duel_bounds(chosen, self.fixed)[0])

    def arm_bounds(self, chosen: Mask) -> Vector | None:
        bounds = super().arm_bounds(chosen)
        return None if bounds is None else np.minimum(bounds, self._duel_bounds(chosen, self.fixed)[1])

    # What is known of the values

    def _duel_noise(self, working_range: Vector | None) -> DuelNoise:
        arms, size = len(self.fixed), self.task.sets.common_size()
        if working_range is not None:
            ends = Range(*working_range[:, None].repeat(arms, axis=1))
            return DuelNoise(ends, empirical=True, pool_size=self._pool_size)
        if not self._gaussian:
            return DuelNoise(self._noise.values, self._noise.sigma, pool_size=self._pool_size)
        # A best set meets at most every other set, and its swaps are among them.
        log_sets = arms * math.log(2) if size is None else math.log(math.comb(arms, size))
        return DuelNoise(log_variance_risk=math.log(VARIANCE_SHARE / 2 * self.delta) - log_sets)

    def _pruning_noise(self, working_range: Vector | None, arms: Integers) -> Range | Vector:
        """For these arms, a range or else a bound on each variance."""
        noise = self._duel_noise(working_range)
        if noise.ends is not None:
            return Range(noise.ends.low[arms], noise.ends.high[arms])
        if noise.sigma is not None:
            return noise.sigma[arms] ** 2
        log_risk = math.log(VARIANCE_SHARE / 2 * self.delta / len(self.fixed))
        return variance_bound(self.tally.squares[arms], self.tally.counts[arms], log_risk)

    def _certain_means(self) -> Range:
        """Those that the range and the pool still allow."""
        if self._noise.values is None:
            sides = np.where(self._exact(), [self.tally.means, -self.tally.means], -np.inf)
        else:
            sides = BoundedScores(self.tally, self._noise.values, self.task.pool_sizes).certain()
        low, negated_high = sides - relative_error(self.round) * np.abs(sides)
        return Range(low, -negated_high)

    def _exact(self) -> Mask:
        counts = self.tally.counts
        known = self._constant & ((counts > 0) | (self._noise.values is not None))
        return np.asarray(known if self._pool_size is None else known | (counts == self._pool_size))

    def _means(self) -> Vector:
        means, ends = self.tally.estimates(), self._noise.values
        return means if ends is None else np.where(self._constant, ends.low, means)

    def _lengths(self, fixed: Face) -> Integers:
        """How many replicates each arm has, where a settled one holds nothing up."""
        return np.where(fixed == OPEN, self._streams.lengths, self._streams.lengths.max())

    # Shares of delta. The first round hands them out, and the lanes get what is left when they open.

    def _shares(self, is_listed: bool) -> Vector:
        """For pruning, for fixed opponents, and for those at the log's length, which follows."""
        task = self.task
        pruning = SOLVER_SHARE * (not isinstance(task.solver, Auto)) if is_listed else PRUNING_SHARE
        if not is_listed and swap_groups(task.sets) is None:
            return np.array([pruning, 0, 0, 0])
        logged = 0 if task.logged is None else int(task.logged.max())
        at_log = LOG_SHARE * bool(logged)
        return np.array([pruning * (1 - FIXED_SHARE - at_log), FIXED_SHARE, at_log, logged])

    def _hand_out(self, shares: Vector, leader: Mask, entries: Mask | Integers | None) -> None:
        pruning, fixed, at_log = (self._delta_left * shares[:3]).tolist()
        self._pruning, rivals = self._new_pruning(shares[0]), 1.0
        if (groups := swap_groups(self.task.sets)) is not None:  # its swaps prune it
            inside = np.bincount(groups, leader)
            rivals = max(float(inside @ (np.bincount(groups) - inside)), 1)
            if pruning:
                places = int(leader.sum())
                self._swaps = SwapWealth(self._streams, groups, places, pruning / rivals, lanes.bold_stakes)
        if entries is None:
            self._swap_groups = groups
        else:
            rivals = max(len(entries) - 1, 1)
        if fixed:
            log = (int(shares[3]), at_log / rivals) if at_log else None
            self._fixed_duels = FixedDuels(self._streams, fixed / rivals, log)
        self._delta_left -= pruning + fixed + at_log

    # Lanes

    def _open_lanes(self, entries: Any) -> None:
        listed = ListedSets(entries) if entries.ndim == 2 else ListedArms(entries, len(self.fixed))
        self._lanes = ListedWealth(listed, self._streams, lanes.LANES, self._delta_left, lanes.kelly_stakes)
        self._alive = np.arange(len(entries))

    def _whole_field(self) -> Field:
        """Before the lanes open. Whenever the face has shrunk, it may have become small enough to list."""
        standings, last = Standings(self.oracle, self._means(), self.fixed), self._last
        face, limit = standings.fixed, LATER_LISTED if last else FIRST_LISTED
        if (not last or (last.face != face).any()) and (listed := listed_sets(self.task.sets, face, limit)):
            everyone = np.arange(len(listed.entries))
            return Field.of_listed(listed, everyone, face, 0.0, self._means(), self._lengths(face))
        return Field(face, standings.leader, standings.closest(lanes.LANES))

    def _listed_field(self, wealth: ListedWealth) -> Field:
        """A set that the answer has beaten within the tolerance is paused."""
        active, half_way, tolerance = self._alive, 0.0, self.task.tolerance
        if (answer := self._answer) is not None:
            rivals = active[self._lane_losses(wealth, np.array([answer]), active)[0] > tolerance]
            logs = log_sum(wealth.logs[:, rivals] + tolerance * wealth.bonus(answer, rivals))
            half_way = float(np.mean(logs > math.log(self._delta_left) / 2)) if len(rivals) else 1.0
            active = np.union1d(rivals, answer)
        lengths = self._lengths(self.fixed)
        return Field.of_listed(wealth.listed, active, self.fixed, half_way, self._means(), lengths)

    def _judge_lanes(self, wealth: ListedWealth, last: Round, fixed: Face) -> Finding:
        listed, alive = wealth.listed, self._alive
        numbers = dict.fromkeys(map(listed.number, [last.leader, *last.opponents]))
        seated = np.array([number for number in numbers if number is not None], np.int64)
        surely_out = (sure_gains(listed, seated, alive, self._certain_means()) < 0).any(axis=0)
        on_the_face = listed.on_face(fixed, alive)
        if not (kept := on_the_face & ~wealth.is_out(alive) & ~surely_out).any():
            # Only where the evidence has misled. Keep the set that looks best.
            kept[np.where(on_the_face, listed.totals(self.estimates(), alive), -np.inf).argmax()] = True
        alive = alive[kept]

        uses, fixed, lengths = listed.uses(alive), fixed.copy(), self._streams.lengths
        fixed[uses == 0] = OUT
        # An arm that every live set has is still needed against earlier opponents, unless it is up to date.
        fixed[(uses == len(alive)) & (len(alive) == 1 or lengths == lengths.max())] = IN

        answers = np.array([number for number in seated if number in alive] or alive[:1])
        losses = self._lane_losses(wealth, answers, alive).max(axis=1, initial=0.0)
        loyalty = lanes.LOYALTY * self.task.tolerance * (answers == self._answer)
        pausing = answers[[(listed.totals(self._means(), answers) + loyalty).argmax()]]
        best = listed.masks(answers)[losses.argmin()]
        return Finding(best, fixed, float(losses.min()), notes={"alive": kept, "answer": pausing})

    def _lane_losses(self, wealth: ListedWealth, answers: Integers, sets: Integers) -> Vector:
        """By answer and set, the most that the answer loses if that other set is best."""
        sure = sure_gains(wealth.listed, answers, sets, self._certain_means())
        return np.where(sets == answers[:, None], -np.inf, np.minimum(wealth.losses(answers, sets), sure))

    # Fixed opponents

    def _duel_bounds(self, chosen: Mask, fixed: Face) -> tuple[float, Vector]:
        """The loss of any set of the face, and its bound for each arm, with duels scored only now."""
        loss, by_arm = np.inf, np.full(len(fixed), np.inf)
        duels, noise = self._fixed_duels, self._duel_noise(self._widest if self._noise.empirical else None)
        if self._lanes and (number := (listed := self._lanes.listed).number(chosen)) is not None:
            sets = self._alive[listed.on_face(fixed, self._alive)]
            losses = self._lane_losses(self._lanes, np.array([number]), sets)[0]
            if duels and self._swap_groups is None:
                losses = np.minimum(losses, duels.gains(listed, chosen, sets, self._lengths(fixed), noise))
            loss, by_arm = float(losses.max(initial=0.0)), listed.most_by_arm(losses, sets, chosen)
        if duels and self._swap_groups is not None:
            loss = min(loss, swaps_loss(duels.swap_gains(self._swap_groups, *_sides(chosen, fixed), noise)))
        return loss, by_arm

    def _judge_swaps(self, swaps: SwapWealth, leader: Mask, fixed: Face) -> Finding:
        (inside, outside), means = _sides(leader, fixed), self._certain_means()
        gains = np.minimum(swaps.gains(inside, outside), means.high[outside] - means.low[inside, None])
        constraints = []
        for arms, most, sign in (outside, gains.max(axis=0), 1), (inside, gains.max(axis=1), -1):
            if np.isfinite(most).all() and (most < 0).any():
                weights = np.bincount(arms, sign * most, len(fixed)).astype(float)
                constraints.append(single_steps(Constraint(weights), leader, fixed, 2))
        return Finding(leader, self._settle(constraints, leader, fixed), swaps_loss(gains))

    # Pruning

    def _new_pruning(self, share: float) -> Pruning | None:
        if not share or swap_groups(self.task.sets) is not None:
            return None
        return Pruning(self.oracle, self._delta_left * share, self._pool_size, self._noise.empirical)

    def _judge_pruned(self, pruning: Pruning, fixed: Face) -> Finding:
        leader = Standings(self.oracle, self._means(), fixed).leader
        bounds = pruning.bounds(leader, fixed)
        fixed = self._settle([bound.constraint for bound in bounds], leader, fixed)
        views = [FixedView(leader, bound) for bound in bounds if bound.scale]
        other = pruning.favourite(fixed) if self.task.tolerance else None
        if other is not None and (other != leader).any():
            views += [FixedView(other, bound) for bound in pruning.bounds(other, fixed) if bound.scale]
        return self._or_better(self._best_answer(views, leader, fixed)[0], self.finding)

    def _views_from(self, chosen: Mask) -> list[FixedView]:
        bounds = self._pruning.bounds(chosen, self.fixed) if self._pruning else []
        return [FixedView(chosen, bound) for bound in bounds if bound.scale]


def _sides(chosen: Mask, fixed: Face) -> tuple[Integers, Integers]:
    """The open arms that a set has, and those that it lacks."""
    return np.flatnonzero((fixed == OPEN) & chosen), np.flatnonzero((fixed == OPEN) & ~chosen)
