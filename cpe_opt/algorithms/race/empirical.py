"""The race with no stated range. It bets within a working range, and starts again if a value is beyond it.

Nothing here is proven: the verdict assumes that values far outside those seen are too rare to matter.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.algorithms.race.independent import IndependentRace
from cpe_opt.algorithms.race.paired import PairedRace
from cpe_opt.evidence.duels import Streams
from cpe_opt.evidence.gram import projection
from cpe_opt.noise import ArmNoise, Range
from cpe_solvers.arrays import OPEN, Integers, Mask, Vector
from cpe_solvers.errors import Error

# A working range is wider than the values by this share of their width at each end, and by up to
# TAIL_MARGIN more where the most extreme value carries all of the variance.
MARGIN, TAIL_MARGIN = 0.1, 2.0
# The answer rests on enough values of each of its arms to show, with chance 1 − delta, any kind of value
# that is this common; and on more, up to so many times, where the values' kurtosis points to rarer ones.
COMMON, LEAST_VALUES, PER_KURTOSIS, MOST_TIMES = 0.015, 150, 2.0, 5
FIRST_VALUES = 5  # of each arm, before there is a range
SHORT = 20  # fewer replicates than this do not show how far arms differ within one


def widened(values: Vector) -> tuple[float, float]:
    """The working range for these values. It is never empty."""
    low, high, centre = float(values.min()), float(values.max()), float(values.mean())
    if low == high:
        return low - (abs(low) or 1.0) / 2, high + (abs(high) or 1.0) / 2
    width = high - low
    squares = float(np.square((values - centre) / width).sum())
    below, above = (MARGIN + TAIL_MARGIN * ((end - centre) / width) ** 2 / squares for end in (low, high))
    return low - below * width, high + above * width


def kurtosis(deviations: Vector) -> float:
    squares = np.square(deviations / (np.abs(deviations).max(initial=0.0) or 1.0))
    return float(np.square(squares).sum() * squares.size / squares.sum() ** 2) if squares.any() else 0.0


class EmpiricalRace(Algorithm):
    """Keeps every value, and has an inner race read them. A new inner race reads them all again."""

    tests_disagreement = True

    def __init__(self, task: Task, noise: ArmNoise) -> None:
        super().__init__(task)
        if task.delta is None:
            raise Error("algorithm 'race' needs delta; for a budget alone use 'challenger'")
        self._noise, self._log_risk = noise, -math.log(task.delta)
        self._streams = Streams(len(task.sets.arms))
        self._race: IndependentRace | PairedRace | None = None
        self._read = np.zeros(len(task.sets.arms), np.int64)  # by the inner race
        self._ends = (0.0, 0.0)  # the working range of the values themselves
        self._kurtosis = 0.0
        self._absorbed = False  # the inner race has a round to judge
        # Paired: the narrowest range that the inner race has used, and each stretch of replicates' own.
        self._narrowest = (-math.inf, math.inf)
        self._stretches: list[tuple[int, Mask, float, float]] = []

    def plan(self) -> Plan | None:
        lengths, race = self._streams.lengths, self._race
        if race is None:
            return self._top_up(np.full(len(lengths), FIRST_VALUES))
        done = (
            race.finding
            and race.finding.max_loss is not None
            and race.finding.max_loss <= self.task.tolerance
        )
        if done or (plan := race.plan()) is None:
            return self._top_up(self._wanted(race.finding.best, witnesses=True)) if race.finding else None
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
            if self._race is None or self._revokes(plan, values, before):
                self._start_again()
                return
        if self._race is not None and "inner" in plan.notes:
            arms, counts = plan.notes["inner"]
            if "range" in plan.notes:
                low, high = plan.notes["range"].tolist()
                self._narrowest = max(self._narrowest[0], low), min(self._narrowest[1], high)
            self._race.absorb(
                Plan(arms, counts, plan.notes), self._streams.read(arms, self._read[arms], counts)
            )
            self._read[arms] += counts
            self._absorbed = True

    def judge(self) -> Finding:
        race = self._race
        finding = None if race is None else race.judge() if self._absorbed else race.finding
        if finding is None:
            found = self.oracle.search(self.estimates(), np.full(len(self.fixed), OPEN, np.int8))
            assert found is not None
            return Finding(found.chosen, np.full(len(self.fixed), OPEN, np.int8), np.inf)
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
        spread = self._narrowest[1] - self._narrowest[0]
        return spread if math.isfinite(spread) else None

    def _all_values(self) -> Vector:
        return self._streams.read(np.arange(len(self.fixed)), 0, self._streams.lengths)

    def _start_again(self) -> None:
        self._ends, self._narrowest = widened(self._all_values()), (-math.inf, math.inf)
        self._read[:] = 0
        if self.task.paired:
            self._race = PairedRace(self.task, self._noise, self._paired_range)
        else:
            ends = Range(*(np.full(len(self.fixed), end) for end in self._ends))
            self._race = IndependentRace(self.task, ArmNoise((ends.high - ends.low) / 2, ends, ends))
        self._race.oracle = self.oracle

    def _revokes(self, plan: Plan, values: Vector, before: Integers) -> bool:
        """Whether a fresh value is beyond a range that the inner race has relied on, or is about to."""
        if not self.task.paired:
            return bool(values.min() < self._ends[0] or values.max() > self._ends[1])
        lengths = self._streams.lengths
        start, end = int(before[plan.arms].min()), int(lengths[plan.arms].min())
        arms = np.flatnonzero(plan.notes["arms"]) if "arms" in plan.notes else plan.arms
        low, high = self._narrowest
        if "range" in plan.notes:
            low, high = max(low, plan.notes["range"][0]), min(high, plan.notes["range"][1])
        arms = arms[lengths[arms] >= end]
        residuals = self._residuals(arms, start, end)
        if "inner" not in plan.notes and not self.task.sets.is_matroid:
            # An answer's own arms may leave no residual, so here a value counts by how far it is out of line.
            beyond = values - values.clip(*self._ends)
            residuals = np.append(residuals, beyond)
        least, most = float(residuals.min()), float(residuals.max())
        self._stretches.append((end, np.isin(np.arange(len(lengths)), arms), least, most))
        return least < low or most > high

    def _residuals(self, arms: Integers, start: int, end: int) -> Vector:
        """The values of these arms and replicates, less what cancels between sets."""
        values, sets = self._streams.block(arms, start, end), self.task.sets
        groups = sets.quota_groups()
        if groups is not None and not np.ptp(groups[arms]):
            residuals: Vector = values - values.mean(axis=0)
            return residuals
        return projection(sets, arms)(values.T).T

    def _paired_range(self, arms: Integers) -> Range:
        """For the next round on these arms, from all values that there are, read by the inner race or not."""
        count = int(self._streams.lengths[arms].min())
        residuals, values = self._residuals(arms, 0, count), self._streams.block(arms, 0, count)
        measured = np.isin(np.arange(len(self.fixed)), arms)
        later = [ends for end, among, *ends in self._stretches if end > count and (among & measured).any()]
        low, high = widened(np.append(residuals, later))
        # Arms that have mostly agreed may yet differ by as much as values do.
        agreeing = np.ptp(residuals, axis=0) <= 1e-9 * np.abs(values).max()
        if count < SHORT or agreeing.mean() > 0.5:
            least, most = widened(values if np.ptp(values) else self._all_values())
            low, high = min(low, (least - most) / 2), max(high, (most - least) / 2)
        return Range(np.full(1, low), np.full(1, high))

    def _wanted(self, chosen: Mask, witnesses: bool = False) -> Integers:
        """How many values of each arm an answer needs; with those of a rival, to compare them with."""
        lengths, sets = self._streams.lengths, self.task.sets
        least = max(self._log_risk / COMMON, LEAST_VALUES)
        needed = chosen.copy()
        if witnesses and sets.is_matroid:
            rival = self.oracle.search(np.where(chosen, -1.0, lengths), np.full(len(lengths), OPEN, np.int8))
            needed |= rival is not None and rival.chosen
        count = math.ceil(min(max(least, PER_KURTOSIS * self._log_risk * self._tail()), MOST_TIMES * least))
        wanted = np.where(needed, count, 0)
        return wanted if self.task.pool_sizes is None else np.minimum(wanted, self.task.pool_sizes)

    def _tail(self) -> float:
        """The kurtosis of all arms' values, each about its own mean."""
        lengths = self._streams.lengths
        deviations = self._all_values() - self.tally.means.repeat(lengths)
        return kurtosis(deviations)

    def _rests_on_enough(self, chosen: Mask) -> bool:
        least = min(
            max(self._log_risk / COMMON, LEAST_VALUES),
            math.inf if self.task.pool_sizes is None else self.task.pool_sizes.min(),
        )
        lengths = self._streams.lengths
        return bool((lengths[chosen] >= least).all() and (lengths >= self._wanted(chosen)).all())

    def _top_up(self, wanted: Integers) -> Plan | None:
        task = self.task
        supply = task.pool_sizes if task.supply is None else task.supply
        counts = (wanted if supply is None else np.minimum(wanted, supply)) - self._streams.lengths
        return Plan(np.flatnonzero(counts > 0), counts[counts > 0]) if (counts > 0).any() else None
