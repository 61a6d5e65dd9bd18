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
from cpe_opt.evidence.duels import Streams
from cpe_opt.evidence.gram import Projector
from cpe_opt.noise import ArmNoise, Range
from cpe_solvers.arrays import OPEN, Integers, Mask, Vector, whole_face
from cpe_solvers.errors import Error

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


def widened(values: Vector, ends: Vector | None = None) -> Vector:
    """The working range for these values, around their extremes or the given `ends`. It is never empty."""
    extremes = np.array([values.min(), values.max()])
    ends = extremes if ends is None else ends
    if not (width := extremes[1] - extremes[0]):
        return np.asarray(ends + SIDES * (abs(extremes[0]) or 1.0) / 2)
    centre = values.mean()
    shares = np.square((extremes - centre) / width) / np.square((values - centre) / width).sum()
    return np.asarray(ends + SIDES * (MARGIN + TAIL_MARGIN * shares) * (ends[1] - ends[0]))


def kurtosis(deviations: Vector) -> float:
    squares = np.square(deviations / (np.abs(deviations).max(initial=0.0) or 1.0))
    return float(np.square(squares).sum() * squares.size / squares.sum() ** 2) if squares.any() else 0.0


class EmpiricalRace(Algorithm):
    """Keeps every value, and has an inner race read them. A new inner race reads them all again."""

    tests_disagreement = True

    def __init__(self, task: Task, noise: ArmNoise) -> None:
        super().__init__(task)
        self._noise, self._log_risk = noise, -math.log(needs.delta(task, "race"))
        self._least = math.ceil(max(self._log_risk / COMMON, LEAST_VALUES))
        self._streams = Streams(len(task.sets.arms))
        self._race: IndependentRace | PairedRace | None = None
        self._read = np.zeros(len(task.sets.arms), np.int64)  # by the inner race
        self._first = np.zeros_like(self._read)  # the values that each arm needs before it is dismissed
        self._ends = np.zeros(2)  # the working range of the values themselves
        self._project = Projector(task.sets)
        self._absorbed = False  # the inner race has a round to judge
        # Paired: the narrowest range that the inner race has used, and each stretch of replicates' own.
        self._narrowest = SIDES * np.inf
        self._stretches: list[tuple[int, Mask, Vector]] = []

    def plan(self) -> Plan | None:
        lengths, race = self._streams.lengths, self._race
        if race is None:
            contested = Standings(self.oracle, np.zeros(len(lengths)), self.fixed).fixed == OPEN
            first = np.clip(2 * self._least // max(contested.sum() - 2, 1), FEWEST_VALUES, self._least)
            first = first * (contested | ~contested.any())
            plan = self._top_up(first)
            return plan and replace(plan, notes={"first": first})
        done = (
            race.finding
            and race.finding.max_loss is not None
            and race.finding.max_loss <= self.task.tolerance
        )
        if done or (plan := race.plan()) is None:
            return self._confirm(race.finding.best) if race.finding else None
        fresh = self._read[plan.arms] + plan.counts - lengths[plan.arms]
        notes = {**plan.notes, "inner": np.stack([plan.arms, plan.counts])}
        return Plan(plan.arms[fresh > 0], fresh[fresh > 0], notes)

    def absorb(self, plan: Plan, values: Vector) -> None:
        self.round, self._absorbed = self.round + 1, False
        if np.isnan(values).any():
            raise Error("a missing value has no worst case without a range: give noise=Bounded(low, high)")
        if len(plan.arms):
            before = self._streams.lengths.copy()
            self.tally.add(plan.arms, plan.counts, values)
            self._streams.extend(plan.arms, plan.counts, values)
            if self._race is None:
                self._first = plan.notes["first"]
                if self._streams.lengths[self._first > 0].all():
                    self._start_again()
                return
            if self._revokes(plan, values, before):
                self._start_again()
                return
        if self._race is not None and "inner" in plan.notes:
            arms, counts = plan.notes["inner"]
            if "range" in plan.notes:
                self._narrowest = _narrower(self._narrowest, plan.notes["range"])
            self._race.absorb(
                Plan(arms, counts, plan.notes), self._streams.read(arms, self._read[arms], counts)
            )
            self._read[arms] += counts
            self._absorbed = True

    def judge(self) -> Finding:
        race = self._race
        finding = None if race is None else race.judge() if self._absorbed else race.finding
        if finding is None:
            found = self.oracle.search(self.estimates(), whole_face(len(self.fixed)))
            assert found is not None
            return Finding(found.chosen, whole_face(len(self.fixed)), np.inf)
        notes = {**finding.notes, "inner_loss": np.array([finding.max_loss])}
        return replace(
            finding, max_loss=finding.max_loss if self._rests_on_enough(finding.best) else np.inf, notes=notes
        )

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        if self._race is not None and self._absorbed:
            self._race.adopt(replace(finding, max_loss=float(finding.notes["inner_loss"][0])))

    def estimates(self) -> Vector:
        if self.task.paired:
            return self._streams.paired_means(self.tally.estimates())
        return self.tally.estimates()

    def loss_bound(self, chosen: Mask) -> float:
        return self._race.loss_bound(chosen) if self._race and self._rests_on_enough(chosen) else np.inf

    def arm_bounds(self, chosen: Mask) -> Vector | None:
        return self._race.arm_bounds(chosen) if self._race and self._rests_on_enough(chosen) else None

    def working_range(self) -> Range | None:
        if self._race is None:
            return None
        ends = widened(self._all_values()) if self.task.paired else self._ends
        return Range(*(np.full(len(self.fixed), end) for end in ends))

    def working_spread(self) -> float | None:
        spread = float(np.ptp(self._narrowest))
        return spread if math.isfinite(spread) else None

    def _all_values(self) -> Vector:
        return self._streams.read(np.arange(len(self.fixed)), 0, self._streams.lengths)

    def _start_again(self) -> None:
        self._ends, self._narrowest = widened(self._all_values()), SIDES * np.inf
        self._read[:] = 0
        if self.task.paired:
            self._race = PairedRace(self.task, self._noise, self._paired_range)
        else:
            ends = Range(*(np.full(len(self.fixed), end) for end in self._ends))
            self._race = IndependentRace(self.task, ArmNoise((ends.high - ends.low) / 2, ends, ends))
        self._race.oracle = self.oracle

    def _revokes(self, plan: Plan, values: Vector, before: Integers) -> bool:
        """Whether a fresh value is beyond a range that the inner race has relied on, or is about to."""
        ends, relied_on = np.array([values.min(), values.max()]), self._ends
        if self.task.paired:
            lengths = self._streams.lengths
            start, end = int(before[plan.arms].min()), int(lengths[plan.arms].min())
            # Without an inner round, an answer is being confirmed, and any arm will do to compare it with.
            among = plan.notes.get("arms", True) & (lengths >= end)
            ends = self._residuals(np.flatnonzero(among), start, end)[1]
            if "inner" not in plan.notes and not self.task.sets.is_matroid:
                # Its own arms may leave no residual, so a value also counts by how far it is out of line.
                beyond = np.append(ends, values - values.clip(*self._ends))
                ends = np.array([beyond.min(), beyond.max()])
            self._stretches.append((end, among, ends))
            relied_on = _narrower(self._narrowest, plan.notes.get("range", self._narrowest))
        return bool((SIDES * ends > SIDES * relied_on).any())

    def _residuals(self, arms: Integers, start: int, end: int) -> tuple[Vector, Vector]:
        """The values of these arms and replicates less what cancels between sets, and a range for that."""
        values, groups = self._streams.block(arms, start, end), self.task.sets.quota_groups()
        if groups is not None and not np.ptp(groups[arms]) and swap_groups(self.task.sets) is not None:
            # Only differences within a replicate are bet on, so the widest of those is all that matters.
            return values - values.mean(axis=0), SIDES * np.ptp(values, axis=0).max() / 2
        residuals = self._project(arms, values.T).T
        return residuals, np.array([residuals.min(), residuals.max()])

    def _paired_range(self, arms: Integers) -> Vector:
        """For the next round on these arms, from all values that there are, read by the inner race or not."""
        count = int(self._streams.lengths[arms].min())
        (residuals, ends), values = self._residuals(arms, 0, count), self._streams.block(arms, 0, count)
        later = [each for end, among, each in self._stretches if end > count and among[arms].any()]
        ends = widened(np.append(residuals, later), SIDES * (SIDES * [ends, *later]).max(axis=0))
        # Arms that have mostly agreed may yet differ by as much as values do.
        agreeing = np.ptp(residuals, axis=0) <= 1e-9 * np.abs(values).max()
        if count < FEWEST_VALUES or agreeing.mean() > 0.5:
            width = np.ptp(widened(values if np.ptp(values) else self._all_values()))
            ends = SIDES * np.maximum(SIDES * ends, width / 2) if residuals.any() else SIDES * width / 2
        return ends

    def _wanted(self, chosen: Mask) -> Integers:
        """How many values of each arm an answer needs: of those of its own that were in doubt."""
        lengths = self._streams.lengths
        count = self._least
        if (lengths[chosen & (lengths > 0)] >= count).all():
            tail = kurtosis(self._all_values() - self.tally.means.repeat(lengths))
            count = math.ceil(np.clip(PER_KURTOSIS * self._log_risk * tail, count, MOST_TIMES * count))
        wanted = np.maximum(count * (chosen & (lengths > 0)), self._first)
        sizes = self.task.pool_sizes
        return np.asarray(wanted if sizes is None else np.minimum(wanted, sizes))

    def _rests_on_enough(self, chosen: Mask) -> bool:
        return bool((self._streams.lengths >= self._wanted(chosen)).all())

    def _confirm(self, chosen: Mask) -> Plan | None:
        """Measure the answer's arms further; in a matroid with a rival's, to have something to compare."""
        wanted, lengths = self._wanted(chosen), self._streams.lengths
        if (lengths >= wanted).all():
            return None
        if self.task.sets.is_matroid:
            rival = self.oracle.search(np.where(chosen, -1.0, lengths), whole_face(len(lengths)))
            wanted = np.maximum(wanted, wanted.max() * (rival is not None and rival.chosen & (lengths > 0)))
        return self._top_up(wanted)

    def _top_up(self, wanted: Integers) -> Plan | None:
        task, lengths = self.task, self._streams.lengths
        supply = task.supply
        if task.logged is not None and (np.minimum(wanted, task.logged) > lengths).any():
            supply = task.logged
        counts = (wanted if supply is None else np.minimum(wanted, supply)) - lengths
        return Plan(np.flatnonzero(counts > 0), counts[counts > 0]) if (counts > 0).any() else None


def _narrower(first: Vector, second: Vector) -> Vector:
    return np.asarray(SIDES * np.minimum(SIDES * first, SIDES * second))
