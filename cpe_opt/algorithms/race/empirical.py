"""The race with no stated range. It bets within a working range, and starts again if a value is beyond it.

Nothing here is proven: the verdict assumes that values far outside those seen are too rare to matter.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.algorithms.race.independent import IndependentRace
from cpe_opt.algorithms.race.paired import PairedRace, swap_groups
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.evidence.replicates import Projector, Rereading, Streams
from cpe_opt.noise import ArmNoise, Range
from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import OPEN, Integers, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.oracle import best_set

# A working range is wider than the values by this share of their width at each end, and by up to
# TAIL_MARGIN more where the most extreme value carries all of the variance.
MARGIN, TAIL_MARGIN = 0.1, 4.0
# The answer rests on enough values of each of its arms to show, with chance 1 − delta, any kind of value
# that is this common; and on more, up to so many times, where the values' kurtosis points to rarer ones.
COMMON, LEAST_VALUES, PER_KURTOSIS, MOST_TIMES = 0.015, 150, 4.0, 5
# Any arm's worth may lie in a rare value. So before the first bet the arms share twice as many values as
# an answer's arm needs, and none gets fewer than this.
FEWEST_VALUES = 20
SIDES = np.array([-1.0, 1.0])


class EmpiricalRace(Algorithm):
    """Keeps every value, and has an inner race read them. A new inner race reads them all again."""

    tests_disagreement = True

    def __init__(self, task: Task, noise: ArmNoise) -> None:
        super().__init__(task)
        self._noise, self._log_risk = noise, -math.log(needs.delta(task, "race"))
        self._least = math.ceil(max(self._log_risk / COMMON, LEAST_VALUES))
        self._streams = Streams(len(task.sets.arms))
        self._first = np.zeros_like(
            self.tally.counts
        )  # the values that each arm needs before it is dismissed
        self._race: IndependentRace | PairedRace | None = None
        self._absorbed = False  # the inner race has a round to judge
        self._ends = np.zeros(2)  # the working range of the values themselves, when that race began
        self._residuals = ResidualRange(task.sets, self._streams) if task.paired else None

    def plan(self) -> Plan | None:
        lengths, race = self._streams.lengths, self._race
        if race is None:
            contested = Standings(self.oracle, np.zeros(len(lengths)), self.fixed).fixed == OPEN
            first = np.clip(2 * self._least // max(contested.sum() - 2, 1), FEWEST_VALUES, self._least)
            first = first * (contested | ~contested.any())
            plan = self._top_up(first)
            return plan and replace(plan, notes={"first": first})
        found = race.finding
        done = found and found.max_loss is not None and found.max_loss <= self.task.tolerance
        if done or (plan := race.plan()) is None:
            return self._confirm(found.best) if found else None
        fresh = (race.tally.counts - lengths)[plan.arms] + plan.counts
        notes = {**plan.notes, "inner": np.stack([plan.arms, plan.counts])}
        return Plan(plan.arms[fresh > 0], fresh[fresh > 0], notes)

    def absorb(self, plan: Plan, values: Vector) -> None:
        self.round, self._absorbed = self.round + 1, False
        if np.isnan(values).any():
            raise Error("a missing value has no worst case without a range: give noise=Bounded(low, high)")
        if len(plan.arms):
            self.tally.add(plan.arms, plan.counts, values)
            self._streams.extend(plan.arms, plan.counts, values)
        notes = dict(plan.notes)
        inner = notes.pop("inner", None)
        if self._residuals and "range" in notes:
            self._residuals.rely_on(notes["range"])
        if (race := self._race) is None:
            self._first = notes["first"]
            if self._streams.lengths[self._first > 0].all():
                self._start_again()
        elif len(values) and self._revokes(plan, values):
            self._start_again()
        elif inner is not None:
            arms, counts = inner
            race.absorb(Plan(arms, counts, notes), self._streams.read(arms, race.tally.counts[arms], counts))
            self._absorbed = True

    def judge(self) -> Finding:
        race, whole = self._race, whole_face(len(self.fixed))
        finding = None if race is None else race.judge() if self._absorbed else race.finding
        if finding is None:
            return Finding(best_set(self.oracle, self.estimates(), whole).chosen, whole, np.inf)
        max_loss = finding.max_loss if self._rests_on_enough(finding.best) else np.inf
        notes = {**finding.notes, "inner_loss": np.array([finding.max_loss])}
        return replace(finding, max_loss=max_loss, notes=notes)

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        if self._race and self._absorbed:
            self._race.adopt(replace(finding, max_loss=float(finding.notes["inner_loss"][0])))

    def estimates(self) -> Vector:
        means = self.tally.estimates()
        return self._streams.paired_means(means) if self.task.paired else means

    def loss_bound(self, chosen: Mask) -> float:
        return self._race.loss_bound(chosen) if self._race and self._rests_on_enough(chosen) else np.inf

    def arm_bounds(self, chosen: Mask) -> Vector | None:
        return self._race.arm_bounds(chosen) if self._race and self._rests_on_enough(chosen) else None

    def working_range(self) -> Range | None:
        if self._race is None:
            return None
        return self._for_each_arm(widened(self._streams.values) if self.task.paired else self._ends)

    def working_spread(self) -> float | None:
        spread = float(np.ptp(self._residuals.narrowest)) if self._residuals else np.inf
        return spread if math.isfinite(spread) else None

    # The working range

    def _start_again(self) -> None:
        self._ends = widened(self._streams.values)
        if residuals := self._residuals:
            residuals.narrowest = SIDES * np.inf
            self._race = PairedRace(self.task, self._noise, Rereading(self._streams), residuals.for_round)
        else:
            ends = self._for_each_arm(self._ends)
            self._race = IndependentRace(self.task, ArmNoise((ends.high - ends.low) / 2, ends, ends))
        self._race.oracle = self.oracle

    def _revokes(self, plan: Plan, values: Vector) -> bool:
        """Whether a fresh value is beyond a range that the inner race has relied on, or is about to."""
        if self._residuals is None:
            return _beyond(_extremes(values), self._ends)
        return self._residuals.is_exceeded(plan, values - values.clip(*self._ends))

    def _for_each_arm(self, ends: Vector) -> Range:
        return Range(*ends[:, None].repeat(len(self.fixed), axis=1))

    # Enough values for an answer

    def _rests_on_enough(self, chosen: Mask) -> bool:
        lengths = self._streams.lengths
        if (lengths >= self._wanted(chosen, MOST_TIMES * self._least)).all():  # whatever the kurtosis is
            return True
        return bool((lengths >= self._wanted(chosen, self._enough(chosen))).all())

    def _enough(self, chosen: Mask) -> int:
        """How many values of each of its arms an answer needs, as far as those so far show."""
        lengths, least = self._streams.lengths, self._least
        if (lengths[chosen & (lengths > 0)] < least).any():
            return least
        tail = kurtosis(self._streams.values - self.tally.means.repeat(lengths))
        return min(max(math.ceil(PER_KURTOSIS * self._log_risk * tail), least), MOST_TIMES * least)

    def _wanted(self, chosen: Mask, count: int) -> Integers:
        """This count for the answer's arms that were in doubt, and their first values for all."""
        wanted, sizes = (
            np.maximum(count * (chosen & (self._streams.lengths > 0)), self._first),
            self.task.pool_sizes,
        )
        return np.asarray(wanted if sizes is None else np.minimum(wanted, sizes))

    def _confirm(self, chosen: Mask) -> Plan | None:
        """Measure the answer's arms further; in a matroid with a rival's, to have something to compare."""
        wanted, lengths = self._wanted(chosen, self._enough(chosen)), self._streams.lengths
        if (lengths >= wanted).all():
            return None
        if self.task.sets.is_matroid:
            rival = best_set(self.oracle, np.where(chosen, -1.0, lengths), whole_face(len(lengths))).chosen
            wanted = np.maximum(wanted, wanted.max() * (rival & (lengths > 0)))
        return self._top_up(wanted)

    def _top_up(self, wanted: Integers) -> Plan | None:
        supply, logged, lengths = self.task.supply, self.task.logged, self._streams.lengths
        if logged is not None and (np.minimum(wanted, logged) > lengths).any():
            supply = logged
        counts = (wanted if supply is None else np.minimum(wanted, supply)) - lengths
        return Plan(np.flatnonzero(counts > 0), counts[counts > 0]) if (counts > 0).any() else None


class ResidualRange:
    """The working range for paired values: of what is left of them once what cancels between sets is gone."""

    def __init__(self, sets: DecisionSet, streams: Streams) -> None:
        self._sets, self._streams, self._project = sets, streams, Projector(sets)
        self._groups = swap_groups(sets)
        self.narrowest = SIDES * np.inf  # of those that the inner race has used
        # For each round of fresh values: where it ended, the arms that it compared, and their extremes.
        self._rounds: list[tuple[int, Mask, Vector]] = []

    def for_round(self, arms: Integers) -> Vector:
        """For the next round on these arms, from all values that there are, read by the inner race or not."""
        count = int(self._streams.lengths[arms].min())
        residuals, ends = self._residuals(arms, values := self._streams.block(arms, 0, count))
        later = [each for end, among, each in self._rounds if end > count and among[arms].any()]
        ends = widened(np.append(residuals, later), _extremes(np.array([ends, *later])))
        # Arms that have mostly agreed may yet differ by as much as values do.
        agreeing = np.ptp(residuals, axis=0) <= 1e-9 * np.abs(values).max()
        if count < FEWEST_VALUES or agreeing.mean() > 0.5:
            width = np.ptp(widened(values if np.ptp(values) else self._streams.values))
            ends = SIDES * np.maximum(SIDES * ends, width / 2) if residuals.any() else SIDES * width / 2
        return ends

    def rely_on(self, ends: Vector) -> None:
        self.narrowest = SIDES * np.minimum(SIDES * self.narrowest, SIDES * ends)

    def is_exceeded(self, plan: Plan, excess: Vector) -> bool:
        """Take note of a round's fresh values, which pass the values' own working range by `excess`."""
        lengths = self._streams.lengths
        start, end = int((lengths[plan.arms] - plan.counts).min()), int(lengths[plan.arms].min())
        # Without an inner round, an answer is being confirmed, and any arm will do to compare it with.
        arms = np.flatnonzero(among := plan.notes.get("arms", True) & (lengths >= end))
        _, ends = self._residuals(arms, self._streams.block(arms, start, end))
        if "inner" not in plan.notes and not self._sets.is_matroid:
            # Its own arms may leave no residual, so a value also counts by how far it is out of line.
            ends = _extremes(np.append(ends, excess))
        self._rounds.append((end, among, ends))
        return _beyond(ends, self.narrowest)

    def _residuals(self, arms: Integers, values: Vector) -> tuple[Vector, Vector]:
        """Of a row of values for each of these arms; and a range for them."""
        if self._groups is not None and not np.ptp(self._groups[arms]):
            # Only differences within a replicate are bet on, so the widest of those is all that matters.
            return values - values.mean(axis=0), SIDES * np.ptp(values, axis=0).max() / 2
        residuals = self._project(arms, values.T).T
        return residuals, _extremes(residuals)


def widened(values: Vector, ends: Vector | None = None) -> Vector:
    """The working range for these values, around their extremes or the given `ends`. It is never empty."""
    extremes = _extremes(values)
    ends = extremes if ends is None else ends
    if not (width := extremes[1] - extremes[0]):
        return np.asarray(ends + SIDES * (abs(extremes[0]) or 1.0) / 2)
    centre = values.mean()
    shares = np.square((extremes - centre) / width) / np.square((values - centre) / width).sum()
    return np.asarray(ends + SIDES * (MARGIN + TAIL_MARGIN * shares) * (ends[1] - ends[0]))


def kurtosis(deviations: Vector) -> float:
    squares = np.square(deviations / (np.abs(deviations).max(initial=0.0) or 1.0))
    return float(np.square(squares).sum() * squares.size / squares.sum() ** 2) if squares.any() else 0.0


def _extremes(values: Vector) -> Vector:
    return np.array([values.min(), values.max()])


def _beyond(extremes: Vector, ends: Vector) -> bool:
    return bool((SIDES * extremes > SIDES * ends).any())
