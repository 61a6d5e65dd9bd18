"""The race on paired values. All arms that it measures in a round are brought up to the same replicate."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Finding, Notes, Plan, Task
from cpe_opt.algorithms.race.allocation import paced_growth
from cpe_opt.algorithms.race.pruning import Pruning
from cpe_opt.algorithms.race.referee import VARIANCE_SHARE, Referee, single_steps
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.algorithms.race.views import FixedView
from cpe_opt.evidence.duels import Contrast, DuelNoise, Streams
from cpe_opt.evidence.paired import Listed, ListedArms, ListedSets, ListedWealth, Schedule, SwapWealth
from cpe_opt.evidence.scores import BoundedScores, variance_bound
from cpe_opt.evidence.wealth import Bound, least_loss, log_sum
from cpe_opt.noise import ArmNoise, Range
from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.oracle_set import OracleSet
from cpe_solvers.arrays import IN, OPEN, OUT, Face, Integers, Mask, Vector
from cpe_solvers.auto import Auto
from cpe_solvers.listing import on_face
from cpe_solvers.rounding import relative_error
from cpe_solvers.version_space import Constraint

LANES = 5
# The most sets to judge one by one from the start, and once the face has shrunk; and their most cells.
FIRST_LISTED, LATER_LISTED, LISTED_CELLS = 5000, 500, 2**22
MOST_SWAPS = 2_000_000
# Of delta, for pruning a family too large to list, and for a named solver to decide on a listed one.
PRUNING_SHARE, SOLVER_SHARE = 0.6, 0.1
# A round adds this share to the replicates: little once a fair part of the rivals are close to their end.
SLOW_STEP, FAST_STEP = 0.05, 0.15
# Stakes are this share of Kelly's, for a lead this many standard errors less than its estimate.
KELLY, LEAD_DOUBT = 0.8, 0.4
OPTIMISM = 0.5
# A set may hold a lane while it trails the leader by less than this many errors and tolerances.
LANE_ERRORS, LANE_TOLERANCE = 0.5, 0.2
KEEP_ERRORS, KEEP_TOLERANCE = 0.4, 0.3


def kelly_stakes(leads: Vector, squared_errors: Vector, variances: Vector) -> Vector:
    """About the stake that grows fastest, at the lead that is to be expected if it is positive."""
    leads = leads - LEAD_DOUBT * np.sqrt(squared_errors)
    gaps = (leads + np.sqrt(leads * leads + OPTIMISM * squared_errors)) / 2
    stakes: Vector = KELLY * gaps / np.maximum(variances + gaps * gaps, 1e-300)
    return stakes


def listed_sets(sets: DecisionSet, fixed: Face, limit: int) -> Listed | None:
    """The sets of a face, if they are few enough to judge one by one."""
    if sets.has_known:  # each set's known term would need a proof of its own
        return None
    if sets.common_size() == 1 and sets.is_matroid:
        return ListedArms(np.flatnonzero(fixed != OUT), len(fixed))
    limit = min(limit, LATER_LISTED) if isinstance(sets, OracleSet) else limit
    rows = sets.list_sets(fixed, min(limit, max(LISTED_CELLS // len(fixed), 64)))
    return None if rows is None else ListedSets(rows)


def swap_groups(sets: DecisionSet) -> Integers | None:
    """Each arm's group, if a duel for each swap with the leader is affordable."""
    affordable = (sets.common_size() or 0) * len(sets.arms) <= MOST_SWAPS
    return sets.quota_groups() if affordable and not sets.has_known else None


class PairedRace(Referee):
    """Judges each set by its own duels once the face can be listed, and until then prunes it.

    With `Empirical` noise, `working_range` gives the range for a round on the given arms.
    """

    def __init__(
        self, task: Task, noise: ArmNoise, working_range: Callable[[Integers], Range] | None = None
    ) -> None:
        super().__init__(task)
        arm_count = len(task.sets.arms)
        self._noise, self._working_range = noise, working_range
        self._pool_size = None if task.pool_sizes is None else int(task.pool_sizes[0])
        self._gaussian = noise.sigma is None and not noise.empirical
        self._constant = np.zeros(arm_count, dtype=bool) if noise.sigma is None else noise.sigma == 0
        self.streams, self.schedule = Streams(arm_count), Schedule()
        self._listed_delta = self.delta * (1 - VARIANCE_SHARE * self._gaussian)
        self.pruning: Pruning | None = None
        self.swaps: SwapWealth | None = None
        self.wealth: ListedWealth | None = None
        self.alive: Integers = np.zeros(0, np.int64)  # the listed sets that may still be best
        self._leader = np.zeros(arm_count, dtype=bool)  # as of the last plan
        self._answer: int | None = None  # the listed set with the least bound in the last round
        self._unlistable = -1  # how many arms were open when listing last failed

    def plan(self) -> Plan | None:
        if self._gave_up:
            return None
        notes: dict[str, np.ndarray] = {}
        listed, alive, fixed = self.wealth.listed if self.wealth else None, self.alive, self.fixed
        if listed is None:
            standings = Standings(self.oracle, self.tally.estimates(), fixed)
            fixed, leader = standings.fixed, standings.leader
            if (open_arms := len(standings.arms)) != self._unlistable:
                listed = listed_sets(self.task.sets, fixed, LATER_LISTED if self.round else FIRST_LISTED)
            if listed is None:
                notes["unlistable"] = np.array([open_arms])
                rivals = standings.closest(2 * LANES)
            else:
                notes["listed"], alive = listed.entries, np.arange(len(listed.entries))
        active, progress = alive, 1.0
        if listed is not None:
            active, progress = self._unbeaten(alive)
            current = active[listed.least(self._lengths(fixed), active) >= len(self.schedule.tolerances)]
            current = current if len(current) else active
            best = np.argsort(-listed.totals(self.tally.estimates(), current), kind="stable")[: 2 * LANES]
            leader, *rivals = listed.masks(current[best])
        opponents, gaps, errors = self._line_up(leader, rivals, fixed, listed, active)
        needed = fixed == OPEN
        if listed is not None:
            needed &= (listed.uses(active) > 0) | opponents.any(axis=0)
        arms = np.flatnonzero(needed)
        if not len(arms):
            return None if self.round else Plan(arms, arms)
        if (end := self._end(arms, gaps, errors, progress)) is None:
            return None

        notes |= {"arms": needed, "open": fixed == OPEN, "leader": leader, "opponents": opponents}
        notes["terms"] = np.array([end, self.task.tolerance])
        if self._working_range is not None:
            ends = self._working_range(arms)
            notes["range"] = np.array([ends.low[0], ends.high[0]])
        if not self.round:
            named = not isinstance(self.task.solver, Auto)
            notes["pruning_share"] = np.array([PRUNING_SHARE if listed is None else SOLVER_SHARE * named])
        pruning = self.pruning if self.round else self._pruning_for(notes)[0]
        if pruning and (needed == (fixed == OPEN)).all():
            replicates = end - len(self.schedule.tolerances)
            notes |= pruning.plan(leader, fixed, self._bounds(notes, arms), replicates)
        counts = np.where(
            self._constant[arms], self.streams.lengths[arms] == 0, end - self.streams.lengths[arms]
        )
        return Plan(arms[counts > 0], counts[counts > 0], notes)

    def absorb(self, plan: Plan, values: Vector) -> None:
        notes, streams, start = plan.notes, self.streams, len(self.schedule.tolerances)
        if len(plan.arms):
            self.tally.add(plan.arms, plan.counts, values)
            streams.extend(plan.arms, plan.counts, values)
        self.round += 1
        if "terms" not in notes:
            return
        end, tolerance = int(notes["terms"][0]), float(notes["terms"][1])
        if len(constant := np.flatnonzero(notes["arms"] & self._constant & (streams.lengths < end))):
            missing = end - streams.lengths[constant]
            streams.extend(constant, missing, self.tally.means[constant].repeat(missing))
        self.schedule.extend(end, tolerance, notes["opponents"])
        self._leader, self._worth = notes["leader"], end - start
        self._unlistable = int(notes["unlistable"][0]) if "unlistable" in notes else -1
        if "pruning_share" in notes:
            self.pruning, self.swaps = self._pruning_for(notes)
            self._listed_delta *= 1 - float(notes["pruning_share"][0])
        if (entries := notes.get("listed")) is not None:
            listed = ListedSets(entries) if entries.ndim == 2 else ListedArms(entries, len(self.fixed))
            self.wealth = ListedWealth(listed, streams, LANES, self._listed_delta, kelly_stakes)
            self.alive = np.arange(len(entries))

        arms, noise = np.flatnonzero(notes["open"]), self._duel_noise(notes)
        if (notes["arms"] != notes["open"]).any():  # both need every open arm on every replicate
            self.pruning = self.swaps = None
        if self.pruning:
            self.pruning.absorb(notes, arms, streams.block(arms, start, end).T, self._bounds(notes, arms))
        if self.swaps:
            self.swaps.advance(arms[self._leader[arms]], arms, self.schedule, noise)
        if self.wealth:
            ends = self.wealth.listed.least(self._lengths(np.where(notes["open"], OPEN, OUT)), self.alive)
            self.wealth.advance(self.alive, ends, self.schedule, noise)

    def judge(self) -> Finding:
        fixed, leader = self.fixed, self._leader
        if self.wealth is None:
            standings = Standings(self.oracle, self.tally.estimates(), fixed)
            fixed, leader = standings.fixed, leader if self.swaps else standings.leader
        if self._exact()[fixed == OPEN].all():
            return self._exact_finding(self.tally.means, fixed)
        finding = None
        if self.swaps:
            finding = self._judge_swaps(self.swaps, leader, fixed)
        elif self.pruning:
            bounds = [Bound(*each) for each in self.pruning.constraints(leader, fixed)]
            fixed = self._settle([bound.constraint for bound in bounds], leader, fixed)
            views = [FixedView(leader, bound) for bound in bounds if bound.scale]
            for other in self.pruning.favourites(fixed) if self.task.tolerance else []:
                views += self._pruning_views(other, fixed) if (other != leader).any() else []
            finding = self._best_answer(views, leader, fixed)
        if self.wealth and not (
            finding and finding.max_loss is not None and finding.max_loss <= self.task.tolerance
        ):
            finding = self._judge_listed(self.wealth, finding.fixed if finding else fixed)
        assert finding is not None
        return self._or_earlier(finding)

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        if "alive" in finding.notes:
            self.alive, self._answer = self.alive[finding.notes["alive"]], int(finding.notes["answer"][0])

    def estimates(self) -> Vector:
        means = self.tally.estimates()
        return np.where(self._constant, means, self.streams.paired_means(means))

    def loss_bound(self, chosen: Mask) -> float:
        losses = self._listed_losses(chosen)
        return min(super().loss_bound(chosen), np.inf if losses is None else float(losses.max(initial=0.0)))

    def arm_bounds(self, chosen: Mask) -> Vector | None:
        bounds, losses = super().arm_bounds(chosen), self._listed_losses(chosen)
        if bounds is not None and losses is not None and self.wealth:
            bounds = np.minimum(bounds, self.wealth.listed.most_by_arm(losses, self.alive, chosen))
        return bounds

    def _views_from(self, chosen: Mask) -> Sequence[FixedView]:
        return self._pruning_views(chosen, self.fixed)

    def _pruning_views(self, chosen: Mask, fixed: Face) -> list[FixedView]:
        bounds = [Bound(*each) for each in self.pruning.constraints(chosen, fixed)] if self.pruning else []
        return [FixedView(chosen, bound) for bound in bounds if bound.scale]

    def _judge_swaps(self, swaps: SwapWealth, leader: Mask, fixed: Face) -> Finding:
        from scipy.optimize import linear_sum_assignment

        inside, outside = (np.flatnonzero((fixed == OPEN) & side) for side in (leader, ~leader))
        if not (len(inside) and len(outside)):
            return Finding(leader, leader.astype(np.int8), 0.0)
        gains = swaps.gains(inside, outside)
        if (sure := self._sure_weights(leader)) is not None:
            gains = np.minimum(gains, sure[outside] - sure[inside, None])
        if not (gains < np.inf).all():
            return Finding(leader, fixed, np.inf)
        constraints = []
        for arms, most, sign in (outside, gains.max(axis=0), 1), (inside, gains.max(axis=1), -1):
            if (most < 0).any():
                weights = np.zeros(len(fixed))
                weights[arms] = sign * np.maximum(
                    most, -np.abs(most[np.isfinite(most)]).max(initial=0.0) - 1e-300
                )
                constraints.append(single_steps(Constraint(weights), leader, fixed, 2))
        # A best set is the leader after some swaps with no arm in common.
        gains = gains[:, gains.max(axis=0) > 0].clip(0)
        loss = float(gains[linear_sum_assignment(gains, maximize=True)].sum()) * (
            1 + relative_error(len(gains))
        )
        return Finding(leader, self._settle(constraints, leader, fixed), loss)

    def _judge_listed(self, wealth: ListedWealth, fixed: Face) -> Finding:
        listed, alive = wealth.listed, self.alive
        kept = (log_sum(wealth.logs[:, alive]) < 0) & listed.on_face(fixed, alive)
        numbers = dict.fromkeys(listed.number(each) for each in [self._leader, *self.schedule.spells[-1][1]])
        answers = [number for number in numbers if number is not None]
        for number in answers if self._pool_size or self._ranges_differ() else []:
            kept &= self._sure_gains(listed, number, alive) >= 0
        if not kept.any():  # only where the evidence has misled; keep the set that looks best
            kept = alive == alive[listed.totals(self.estimates(), alive).argmax()]
        alive = alive[kept]
        answers = [number for number in answers if number in alive] or alive[:1].tolist()
        losses = [float(self._losses_to(wealth, number, alive).max(initial=0.0)) for number in answers]
        best = int(np.argmin(losses))
        totals = listed.totals(self.tally.means, np.array(answers))
        answer = answers[
            int((totals + LOYALTY * self.task.tolerance * (np.array(answers) == self._answer)).argmax())
        ]

        uses, fixed = listed.uses(alive), fixed.copy()
        fixed[uses == 0] = OUT
        # An arm that every live set has is still needed against earlier opponents, unless it is up to date.
        up_to_date = len(alive) == 1 or self.streams.lengths >= len(self.schedule.tolerances)
        fixed[(uses == len(alive)) & up_to_date] = IN
        return Finding(
            listed.masks(np.array(answers[best : best + 1]))[0],
            fixed,
            losses[best],
            notes={"alive": kept, "answer": np.array([answer])},
        )

    def _losses_to(self, wealth: ListedWealth, answer: int, sets: Integers) -> Vector:
        """For each set, the most that the answer loses if that one is best."""
        losses = least_loss(wealth.logs[:, sets], wealth.bonus(answer, sets))
        return np.where(
            sets == answer, -np.inf, np.minimum(losses, self._sure_gains(wealth.listed, answer, sets))
        )

    def _listed_losses(self, chosen: Mask) -> Vector | None:
        if self.wealth is None or (number := self.wealth.listed.number(chosen)) is None:
            return None
        return self._losses_to(self.wealth, number, self.alive)

    def _sure_weights(self, answer: Mask) -> Vector | None:
        """The means that are worst for the answer among those that the range and the pool still allow."""
        if self._noise.values is None:
            return None
        low, high = BoundedScores(self.tally, self._noise.values, self.task.pool_sizes).certain()
        weights = np.where(answer, low, -high)
        return np.asarray(weights + np.where(answer, -1, 1) * relative_error(self.round) * np.abs(weights))

    def _sure_gains(self, listed: Listed, answer: int, sets: Integers) -> Vector:
        chosen = listed.masks(np.array([answer]))[0]
        if (weights := self._sure_weights(chosen)) is None:
            return np.full(len(sets), np.inf)
        contrast = listed.contrast(chosen, sets)
        rounding = relative_error(len(contrast.arms)) * contrast.apart(np.abs(weights[contrast.arms]))
        return np.where(sets == answer, 0.0, rounding - contrast.lead(weights[contrast.arms]))

    def _ranges_differ(self) -> bool:
        ends = self._noise.values
        return ends is not None and bool(np.ptp(ends.low) or np.ptp(ends.high))

    def _exact(self) -> Mask:
        counts = self.tally.counts
        exact: Mask = self._constant & (counts > 0) | (counts == self._pool_size)
        return exact

    def _lengths(self, fixed: Face) -> Integers:
        """How many replicates each arm has, where a settled one holds nothing up."""
        return np.where(fixed == OPEN, self.streams.lengths, len(self.schedule.tolerances))

    def _unbeaten(self, alive: Integers) -> tuple[Integers, float]:
        """The sets that the answer has not beaten within the tolerance, and the share that are nearly so."""
        if self.wealth is None or (answer := self._answer) is None:
            return alive, 0.0
        wealth, tolerance = self.wealth, self.task.tolerance
        active = alive[(self._losses_to(wealth, answer, alive) > tolerance) | (alive == answer)]
        rivals = active[active != answer]
        logs = log_sum(wealth.logs[:, rivals] + tolerance * wealth.bonus(answer, rivals))
        return active, float(np.mean(logs > NEARLY * math.log(self._listed_delta))) if len(rivals) else 1.0

    def _line_up(
        self, leader: Mask, rivals: Sequence[Mask], fixed: Face, listed: Listed | None, active: Integers
    ) -> tuple[Mask, Vector, Vector]:
        """The opponent for each lane, and the leader's lead over its closest rivals with its error.

        An opponent keeps its lane, and so its bonus, unless it is clearly behind.
        """
        count = len(self.schedule.tolerances)
        seated = list(self.schedule.spells[-1][1]) if count else []
        allowed = [
            on_face(each, fixed) and (listed is None or listed.number(each) in active) for each in seated
        ]
        others = np.array(
            [*rivals, *(each if ok else leader for each, ok in zip(seated, allowed, strict=True)), leader]
        )
        contrast = Contrast.of_sets(leader, others)
        gaps, errors = np.zeros(len(others)), np.ones(len(others))
        if (seen := int(self.streams.lengths[contrast.arms].min(initial=count))) > 1:
            values = self.streams.block(contrast.arms, 0, seen)
            leads = contrast.lead(np.where(np.isnan(values), self.tally.means[contrast.arms, None], values))
            gaps, errors = (
                leads.mean(axis=1),
                (leads.std(axis=1) + np.abs(leads).max() / seen) / math.sqrt(seen),
            )
        tolerance, close = self.task.tolerance, len(rivals)
        keeps = gaps[close:-1] <= KEEP_ERRORS * errors[close:-1] + KEEP_TOLERANCE * tolerance
        lanes = [each if ok and keep else None for each, ok, keep in zip(seated, allowed, keeps, strict=True)]
        lanes = lanes or [None] * LANES
        plausible = gaps[:close] <= LANE_ERRORS * errors[:close] + LANE_TOLERANCE * tolerance
        two = listed is not None and len(active) == 2
        wanted = [leader, *(each for each, ok in zip(rivals, plausible | two, strict=True) if ok and listed)]
        for each in wanted[:LANES]:
            keys = [None if lane is None else lane.tobytes() for lane in lanes]
            if each.tobytes() not in keys:
                spare = [i for i, key in enumerate(keys) if key is None] or [
                    i for i, key in enumerate(keys) if key in keys[:i]
                ]
                if not spare and each is leader:
                    spare = [int(gaps[close:-1].argmax())] * bool(
                        gaps[close:-1].max() > LANE_TOLERANCE * tolerance
                    )
                if spare:
                    lanes[spare[0]] = each
        return np.array([leader if lane is None else lane for lane in lanes]), gaps[:close], errors[:close]

    def _end(self, arms: Integers, gaps: Vector, errors: Vector, progress: float) -> int | None:
        """The replicate up to which the round measures these arms."""
        task, lengths = self.task, self.streams.lengths[arms]
        start = int(lengths.min())
        supply = task.pool_sizes if task.supply is None else task.supply
        last = math.inf if supply is None else int(supply[arms].min())
        if task.logged is not None and start < task.logged[arms].min():
            last = int(task.logged[arms].min())
        if start >= last:
            return None
        room = Allowance.left_by(task, self.streams.lengths).replicates(arms)
        growth = FAST_STEP + (SLOW_STEP - FAST_STEP) * min(READY * progress, 1)
        if len(gaps) and task.rounds is not None:
            gaps = gaps.clip(0) if start > 1 else gaps - task.tolerance
            growth = paced_growth(task, gaps, errors + 1e-300, self.round, room / max(start, 1)) or growth
        step = max(round(growth * max(start, 1)), -(-task.min_round // len(arms)), 1)
        end = start + (min(step, int(room)) if 1 <= room < step else step)
        if start < (
            ahead := len(self.schedule.tolerances)
        ):  # a paused arm catches up before the others go on
            end = min(max(end, start + start // 4), ahead)
        return int(min(end, last))

    def _pruning_for(self, notes: Notes) -> tuple[Pruning | None, SwapWealth | None]:
        delta = self._listed_delta * float(notes["pruning_share"][0])
        if not delta:
            return None, None
        if (groups := swap_groups(self.task.sets)) is not None:
            return None, SwapWealth(self.streams, groups, notes["leader"], delta, kelly_stakes)
        return Pruning(self.oracle, delta, self._pool_size, self._noise.empirical), None

    def _duel_noise(self, notes: Notes) -> DuelNoise:
        sets, noise = self.task.sets, self._noise
        if "range" in notes:
            ends = Range(*np.repeat(notes["range"][:, None], len(sets.arms), axis=1))
            return DuelNoise(ends, empirical=True, pool_size=self._pool_size)
        if not self._gaussian:
            return DuelNoise(noise.values, noise.sigma, pool_size=self._pool_size)
        # A best set meets at most every other set in the lanes, and each of its swaps.
        arms, size = len(sets.arms), sets.common_size()
        log_sets = arms * math.log(2) if size is None else math.log(math.comb(arms, size))
        return DuelNoise(log_variance_risk=math.log(VARIANCE_SHARE / 2 * self.delta) - log_sets)

    def _bounds(self, notes: Notes, arms: Integers) -> Range | Vector:
        noise = self._duel_noise(notes)
        if noise.ends is not None:
            return Range(noise.ends.low[arms], noise.ends.high[arms])
        if noise.sigma is not None:
            return noise.sigma[arms] ** 2
        risk = VARIANCE_SHARE / 2 * self.delta / len(self.fixed)
        return variance_bound(self.tally.squares[arms], self.tally.counts[arms], math.log(risk))


NEARLY, READY = 0.5, 3.0
LOYALTY = 0.4
