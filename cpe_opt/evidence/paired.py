"""The wealths for paired values that are made of duels: of each listed set, and of each swap."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from cpe_opt.evidence.duels import Contrast, DuelNoise, Duels, StakeRule
from cpe_opt.evidence.replicates import Streams
from cpe_opt.evidence.wealth import least_loss, log_sum
from cpe_opt.noise import Range
from cpe_solvers.arrays import OUT, Face, Integers, Mask, Vector, on_face
from cpe_solvers.rounding import relative_error

LADDER = tuple(32 * 8**step for step in range(8))


@dataclass(frozen=True)
class ListedSets:
    """Sets by number. Each method takes the numbers of the sets that it is about."""

    entries: Mask  # a row for each set

    def masks(self, sets: Integers) -> Mask:
        return np.asarray(self.entries[sets])

    def number(self, chosen: Mask) -> int | None:
        return self._numbers.get(chosen.tobytes())

    def on_face(self, fixed: Face, sets: Integers) -> Mask:
        return on_face(self.masks(sets), fixed)

    def totals(self, weights: Vector, sets: Integers) -> Vector:
        return np.asarray(self.masks(sets) @ weights)

    def least(self, lengths: Integers, sets: Integers) -> Integers:
        """For each set, the least entry among its arms; the largest of all for the empty set."""
        return np.asarray(np.where(self.masks(sets), lengths, lengths.max()).min(axis=1))

    def uses(self, sets: Integers) -> Integers:
        """For each arm, how many of the sets have it."""
        return np.asarray(self.masks(sets).sum(axis=0))

    def most_by_arm(self, values: Vector, sets: Integers, chosen: Mask) -> Vector:
        """For each arm, the largest value among the sets that differ from `chosen` on it."""
        return np.asarray(np.where(self.masks(sets) != chosen, values[:, None], -np.inf).max(axis=0))

    def contrast(self, opponent: Mask, sets: Integers) -> Contrast:
        return Contrast.of_sets(opponent, self.masks(sets))

    @cached_property
    def _numbers(self) -> dict[bytes, int]:
        return {row.tobytes(): number for number, row in enumerate(self.entries)}

    def __deepcopy__(self, memo: object) -> ListedSets:
        """Each result copies the race, and this part never changes."""
        return self


@dataclass(frozen=True)
class ListedArms:
    """The same for sets of one arm each, with no work that grows as the square of the arms."""

    entries: Integers
    arm_count: int

    def masks(self, sets: Integers) -> Mask:
        return np.asarray(self.entries[sets][:, None] == np.arange(self.arm_count))

    def number(self, chosen: Mask) -> int | None:
        matches = chosen[self.entries]
        return int(matches.argmax()) if matches.any() else None

    def on_face(self, fixed: Face, sets: Integers) -> Mask:
        return np.asarray(fixed[self.entries[sets]] != OUT)

    def totals(self, weights: Vector, sets: Integers) -> Vector:
        return np.asarray(weights[self.entries[sets]])

    def least(self, lengths: Integers, sets: Integers) -> Integers:
        return np.asarray(lengths[self.entries[sets]])

    def uses(self, sets: Integers) -> Integers:
        return np.bincount(self.entries[sets], minlength=self.arm_count)

    def most_by_arm(self, values: Vector, sets: Integers, chosen: Mask) -> Vector:
        most = np.full(self.arm_count, -np.inf)
        most[self.entries[sets]] = values
        most[chosen] = most[~chosen].max(initial=-np.inf)
        return most

    def contrast(self, opponent: Mask, sets: Integers) -> Contrast:
        return Contrast.of_arms(int(opponent.argmax()), self.entries[sets])


Listed: TypeAlias = ListedSets | ListedArms


class Schedule:
    """Each replicate's tolerance, and the opponent in each lane, as they were fixed before it."""

    def __init__(self) -> None:
        self.tolerances: Vector = np.zeros(0)
        self.spells: list[tuple[int, Mask]] = []  # the first replicate of each line-up, with a row per lane

    def extend(self, end: int, tolerance: float, opponents: Mask) -> None:
        if end > (start := len(self.tolerances)):
            self.tolerances = np.append(self.tolerances, np.full(end - start, tolerance))
            if not self.spells or (self.spells[-1][1] != opponents).any():
                self.spells.append((start, opponents))

    def between(self, start: int, end: int) -> list[tuple[int, int, Mask]]:
        stops = [first for first, _ in self.spells[1:]] + [len(self.tolerances)]
        spans = [(max(a, start), min(b, end), each) for (a, each), b in zip(self.spells, stops, strict=True)]
        return [span for span in spans if span[0] < span[1]]


class ListedWealth:
    """Each listed set's own wealth: equal shares of delta in a few lanes, each with a moving opponent."""

    def __init__(self, listed: Listed, streams: Streams, lanes: int, delta: float, rule: StakeRule) -> None:
        self.listed, self._streams, self._rule = listed, streams, rule
        self.logs = np.full((lanes, len(listed.entries)), math.log(delta / lanes))
        self._done = np.zeros(len(listed.entries), np.int64)
        self._duels: dict[bytes, Duels] = {}
        self._played: dict[int, Vector] = {}  # by opponent, the stakes of each lane and set against it

    def advance(self, sets: Integers, ends: Integers, schedule: Schedule, noise: DuelNoise) -> None:
        """Score each set up to its end, against the opponents of the time."""
        starts = self._done[sets]
        spans = starts * (ends.max() + 1) + ends
        for span in np.unique(spans[starts < ends]).tolist():
            group = sets[spans == span]
            for start, end, opponents in schedule.between(*divmod(span, int(ends.max()) + 1)):
                self._play(group, start, schedule.tolerances[start:end], opponents, noise)
        self._done[sets] = np.maximum(starts, ends)
        current = {opponent.tobytes() for opponent in schedule.spells[-1][1]}
        self._duels = {key: duels for key, duels in self._duels.items() if key in current}

    def bonus(self, answer: int, sets: Integers) -> Vector:
        """By lane and set, what each unit of the answer's loss adds to the log wealth."""
        played = self._played.get(answer)
        return np.zeros((len(self.logs), len(sets))) if played is None else played[:, sets]

    def is_out(self, sets: Integers) -> Mask:
        """Whether each set's wealth has reached 1, without any bonus."""
        return log_sum(self.logs[:, sets]) >= 0

    def losses(self, answers: Integers, sets: Integers) -> Vector:
        """By answer and set, the most that the answer loses if that set is best."""
        bonus = np.stack([self.bonus(answer, sets) for answer in answers.tolist()], axis=1)
        return least_loss(self.logs[:, None, sets], bonus)

    def _play(
        self, sets: Integers, start: int, tolerances: Vector, opponents: Mask, noise: DuelNoise
    ) -> None:
        # An opponent is known by the first of its lanes. In each of them it plays the next opponent itself.
        keys = [opponent.tobytes() for opponent in opponents]
        seats = [keys.index(key) for key in keys]
        numbers = {seat: self.listed.number(opponents[seat]) for seat in dict.fromkeys(seats)}
        faced = np.repeat(seats, len(sets)).reshape(len(seats), -1)
        for lane, seat in enumerate(seats):
            following = (other for other in seats[lane:] + seats if other != seat)
            faced[lane, sets == numbers[seat]] = next(following, seat)
        for seat, number in numbers.items():
            if not len(rivals := sets[others := sets != number]):
                continue
            if keys[seat] not in self._duels:
                self._duels[keys[seat]] = Duels(self._streams, len(self._done), self._rule)
            contrast, plays = self.listed.contrast(opponents[seat], rivals), faced[:, others] == seat
            logs, stakes = self._duels[keys[seat]].score(rivals, contrast, start, tolerances, noise)
            self.logs[:, rivals] += np.where(plays, logs, 0)
            if number is not None:
                self._played.setdefault(number, np.zeros(self.logs.shape))[:, rivals] += plays * stakes


def sure_gains(listed: Listed, answers: Integers, sets: Integers, means: Range) -> Vector:
    """By answer and set, a bound on the set's lead that cannot fail, since these `means` cannot."""
    gains = np.full((len(answers), len(sets)), np.inf)
    if np.isfinite(means.low).any():
        for row, answer in zip(gains, listed.masks(answers), strict=True):
            contrast = listed.contrast(answer, sets)
            worst = contrast.worst(means)
            unknown = ~np.isfinite(worst)
            worst[unknown] = 0
            leads = relative_error(len(worst)) * contrast.apart(np.abs(worst)) - contrast.lead(worst)
            row[:] = np.where(contrast.apart(1.0 * unknown) > 0, np.inf, leads) if unknown.any() else leads
    return np.where(sets == answers[:, None], 0.0, gains)


class FixedDuels:
    """A best set's duels with every other set, or with each of its swaps, from the first replicate on.

    Each has the share `delta`, spread over stakes that suit a ladder of lengths, and `log` gives a further
    length and its share. Only the stakes that suit the present length are ever scored.
    """

    def __init__(self, streams: Streams, delta: float, log: tuple[int, float] | None) -> None:
        self._streams, self._delta, self._log = streams, delta, log

    def gains(
        self, listed: Listed, answer: Mask, sets: Integers, lengths: Integers, noise: DuelNoise
    ) -> Vector:
        """For each set, a bound on its lead over the answer, if it is a best one."""
        gains = np.full(len(sets), np.inf)
        ends = np.minimum(listed.least(lengths, sets), lengths[answer].min(initial=lengths.max()))
        for end in np.unique(ends[ends > 0]).tolist():
            group = ends == end
            gains[group] = self._score(listed.contrast(answer, sets[group]), int(group.sum()), end, noise)
        return gains

    def swap_gains(self, groups: Integers, inside: Integers, outside: Integers, noise: DuelNoise) -> Vector:
        """As `SwapWealth.gains`, for any of the open arms."""
        gains, singles = np.full((len(inside), len(outside)), -np.inf), ListedArms(outside, len(groups))
        for row, arm in zip(gains, inside.tolist(), strict=True):
            partners, alone = np.flatnonzero(groups[outside] == groups[arm]), np.arange(len(groups)) == arm
            row[partners] = self.gains(singles, alone, partners, self._streams.lengths, noise)
        return gains

    def _score(self, contrast: Contrast, count: int, end: int, noise: DuelNoise) -> Vector:
        length, delta = min(LADDER, key=lambda each: abs(math.log(each / end))), self._delta / len(LADDER)
        if self._log and self._log[0] / 8 <= end <= 8 * self._log[0]:
            length, delta = self._log

        def stakes(leads: Vector, squared_errors: Vector, variances: Vector) -> Vector:
            return np.asarray(math.sqrt(-2 * math.log(delta) / length) / np.sqrt(variances))

        duels = Duels(self._streams, count, stakes)
        return _gains(duels.score(np.arange(count), contrast, 0, np.zeros(end), noise), delta)


class SwapWealth:
    """Where sets take a fixed number of arms from each group: a duel for each swap within a group.

    Each swap of a best set has the share `delta`, and so gives an upper bound on the gain of undoing it.
    """

    def __init__(
        self, streams: Streams, groups: Integers, places: int, delta: float, rule: StakeRule
    ) -> None:
        self._streams, self._groups, self._places = streams, groups, places
        self._delta, self._rule = delta, rule
        self._by_arm: dict[int, tuple[Duels, Vector]] = {}  # with the scores against all arms
        self._done = 0

    def advance(self, opponents: Integers, arms: Integers, schedule: Schedule, noise: DuelNoise) -> None:
        """Score each of these arms against all open `arms` of its group, from the first replicate on."""
        before, self._by_arm, count = self._by_arm, {}, len(self._groups)
        for arm in opponents.tolist():
            start = self._done * (arm in before)
            duels, scores = before.get(arm) or (Duels(self._streams, count, self._rule), np.zeros((2, count)))
            self._by_arm[arm] = duels, scores
            if len(rivals := arms[(self._groups[arms] == self._groups[arm]) & (arms != arm)]):
                contrast, shared = Contrast.of_arms(arm, rivals), schedule.tolerances[start:] / self._places
                scores[:, rivals] += duels.score(rivals, contrast, start, shared, noise)
        self._done = len(schedule.tolerances)

    def gains(self, inside: Integers, outside: Integers) -> Vector:
        """Bounds on μ[outside] − μ[inside], where a best set has only the former; −inf across groups."""
        scores = np.stack([self._by_arm[arm][1][:, outside] for arm in inside.tolist()], axis=1)
        together = self._groups[inside, None] == self._groups[outside]
        return np.where(together, _gains(scores, self._delta), -np.inf)


def swaps_loss(gains: Vector) -> float:
    """The most that a set loses, given bounds on its swaps, of which a best set makes a matching."""
    from scipy.optimize import linear_sum_assignment

    if not (gains < np.inf).all():
        return np.inf
    gains = gains[:, gains.max(axis=0, initial=0.0) > 0].clip(0)
    return float(gains[linear_sum_assignment(gains, maximize=True)].sum()) * (1 + relative_error(len(gains)))


def _gains(scores: Vector, delta: float) -> Vector:
    """The g at which a duel's e-value reaches 1/delta."""
    logs, stakes = scores
    unbounded = np.full(logs.shape, np.inf)
    return np.asarray(np.divide(-math.log(delta) - logs, stakes, out=unbounded, where=stakes > 0))
