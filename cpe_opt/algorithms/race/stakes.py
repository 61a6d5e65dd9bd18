"""How delta is shared among the wealths for independent values, and what they stake. It only steers.

A stored study is replayed with `arm_stakes`, so changing that needs a new file format.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.allocation import LOGISTIC, RIPE, Errors
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.evidence.scores import Scores
from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector, on_face
from cpe_solvers.oracle import Oracle

# Each wealth mixes stakes that suit these gaps per arm, in standard deviations.
GAPS = 2.0 ** np.array([2, 1, 0, -1, -2, -3, -4, -5, -6.5, -8.5, -11.5])
# The gap that a mixture expects, and its spread in octaves.
ARM_GAP, ARM_SPREAD = 0.25, 1.0
NEIGHBOUR_GAP, NEIGHBOUR_SPREAD = 0.09, 1.35
# One that starts late expects this share of the gap that it sees, and is surer of it.
LATE_GAP, LATE_SPREAD = 0.6, 0.8
# A stake between sets risks at most this share of a wealth on one value.
CAP = 0.9
# Single arms' stakes count this much of a value at the end of the range, and add this share of the tolerance.
ARM_EXTREME, FLOOR = 0.15, 0.4

# The odds on all arms of a side together: on that with few arms, and on that with many. Those are lower in a
# search, where the arms that matter are promoted, at these odds times the cube root of their share.
FEW_ODDS, MANY_ODDS, SEARCH_ODDS, PROMOTION_ODDS = 10.0, 0.2, 0.03, 0.7

# Shares of delta for single arms: in a search, where neighbours cannot be counted, and otherwise.
SEARCH_SHARE, UNCOUNTED_SHARE, ARM_SHARE = 0.95, 0.3, 0.01
# The neighbours get as little, or this where each step is judged on its own; and more the fewer they are.
# So few get nearly all.
STEP_SHARE, FEW_NEIGHBOURS = 0.1, 1.5
FALLBACK = 0.05  # a part with a smaller share is worked out only when there is no other
# An account takes this share of what is left, times the root of the chance that its opponent is the answer.
ACCOUNT_SHARE, LEAST_LEFT = 0.95, 2e-3
WORTH_BACKING = 0.38  # the least such chance
# Among few arms that chance is high with no evidence, so it counts half until samples × arms come to this.
EARLY = 1000
# How much the samples must grow before another account opens, and before one opens on the same opponent.
# With no tolerance there is no bonus to start earning, so a new account matters less.
PAUSE, EXACT_PAUSE, RENEWAL = 1.3, 2.5, 30.0
PATIENCE = 0.5  # an opponent stays while it trails the leader by less than this share of the tolerance


class Seat(NamedTuple):
    """An account's present opponent, and about how many samples each contested arm had when it opened."""

    opponent: Mask
    age: float


def log_prior(gap: float, spread: float, gaps: Vector = GAPS) -> Vector:
    """Weights on the gaps around this one, with tails that are heavy in octaves."""
    octaves = np.log2(gaps)
    centre = math.log2(min(max(gap, gaps[-1]), gaps[0]))
    weights = -np.gradient(octaves) * (1 + ((octaves - centre) / spread) ** 2 / 5) ** -3
    return np.asarray(np.log(weights / weights.sum()))


def shares(log_neighbours: Vector | None, search: bool, by_steps: bool) -> tuple[float, float]:
    """Of delta, for the wealth of single arms and for that against neighbours. The rest is for opponents."""
    if search:
        return SEARCH_SHARE, 0.0
    if log_neighbours is None:
        return UNCOUNTED_SHARE, 0.0
    neighbours = math.exp(min(np.logaddexp.reduce(log_neighbours), 100))
    least = STEP_SHARE if by_steps else ARM_SHARE
    return ARM_SHARE, least + (1 - 2 * ARM_SHARE - least) / max(neighbours / FEW_NEIGHBOURS, 1)


class Sides(NamedTuple):
    """For each side of the wealth of single arms: the most arms that bet on it, and whether it is summed."""

    most: Vector
    summed: Mask

    @classmethod
    def of(cls, sets: DecisionSet, fixed: Face) -> Sides:
        """If all sets have one size, the side with fewer arms is summed. Only open arms bet."""
        arms = np.count_nonzero(fixed == OPEN)
        if (size := sets.common_size()) is None:
            return cls(np.full(2, float(arms)), np.zeros(2, dtype=bool))
        places = size - np.count_nonzero(fixed == IN)
        # A hard oracle may leave arms open that have no place to go to.
        return cls(np.maximum([arms - places, places], 1.0), np.arange(2) == (2 * places <= arms))

    @property
    def sign(self) -> int:
        """That of the means which puts the few arms on top."""
        return -1 if self.summed[0] else 1

    def odds(self, search: bool) -> Vector:
        return np.where(self.summed, FEW_ODDS, SEARCH_ODDS if search else MANY_ODDS) / self.most

    def grid(self, share: float) -> Vector:
        """In rows: the gaps to stake on, and each side's log prior on them.

        The side with few arms measures each more, and so shows the smaller part of a gap. A wealth that is
        only a fallback makes do with few stakes.
        """
        gaps = GAPS if share > ARM_SHARE else GAPS[1::3]
        centres = ARM_GAP * (self.most.min() / self.most) ** (1 / 3)
        spread = ARM_SPREAD if share == SEARCH_SHARE else NEIGHBOUR_SPREAD
        return np.stack([gaps, *(log_prior(centre, spread, gaps) for centre in centres)])

    def floors(self, tolerance: float) -> Vector:
        """The part of the tolerance that is added to an arm's gaps, all on the crowd's side."""
        floor = FLOOR * tolerance / min(self.most.tolist())
        return np.array([floor, 0.0] if self.summed[0] else [0.0, floor])

    def promotion(self, number: int, gap: float, grid: Vector) -> Vector:
        """The odds, and then the log prior, for the arm promoted as the `number`-th that must show this gap.

        Every rival pays for all promotions, so the odds fall once there are more of them than places.
        """
        few = self.most.min()
        odds = PROMOTION_ODDS * (few / self.most.sum()) ** (1 / 3) / max(number, few)
        return np.append(odds, log_prior(LATE_GAP * gap, LATE_SPREAD, grid))


def arm_stakes(scores: Scores, arms: Integers, grid: Vector, floors: Vector) -> Vector:
    """The stake on each value, by side, gap and arm. `floors` is added to the gaps of each side."""
    variance, reach = scores.variance(arms)[None], scores.reach(arms)
    if reach is not None:
        # These stakes are never renewed, so a first value near one end must not make them huge.
        counts = np.maximum(scores.tally.counts[arms], 1)
        variance = variance + ARM_EXTREME * (reach**2 / counts + (reach.sum(axis=0) / counts) ** 2)
    gaps = grid[:, None] * np.sqrt(variance)[:, None] + floors[:, None, None]
    limits = variance[:, None] if reach is None else variance[:, None] + gaps * reach[:, None]
    stakes: Vector = gaps / (limits if limits.all() else np.where(limits > 0, limits, np.inf))
    return stakes


class Staking:
    """The choices of a round that measures every open arm."""

    def __init__(
        self, task: Task, oracle: Oracle, standings: Standings, errors: Errors, active: Mask
    ) -> None:
        self._task, self._oracle, self._standings, self._errors = task, oracle, standings, errors
        self._scores = standings.gaps / errors.of_gaps
        closeness = np.exp((self._scores.min() ** 2 - self._scores**2) / 2) * active + 1e-300
        self._weights = closeness / closeness.sum()
        # About how many samples a contested arm has.
        self.age = max(float(self._weights @ errors.seen), 1.0)

    def stakes(self, counts: Vector, load: Vector) -> Vector:
        """The total stake on each arm, for each of GAPS."""
        errors, drawn, weights = self._errors, np.maximum(counts, 1), load * (counts > 0)
        weights /= weights.sum()
        gaps = GAPS * math.sqrt(weights @ errors.variance)
        if self._task.tolerance:
            gaps = np.maximum(gaps, self._task.tolerance / self._joint_distance())
        stakes: Vector = gaps / (weights @ (errors.variance / drawn))
        tightest = 0.0 if errors.reach is None else float((errors.reach / drawn).max())
        return np.minimum(stakes, CAP / tightest) if tightest else stakes

    def prior(self) -> Vector:
        """For an account that opens now: around the gap per arm that its hardest rivals seem to have."""
        standings, spread = self._standings, self._errors.of_gaps
        # About what to expect of a gap with this estimate, given that it is positive.
        gaps = spread / 2 * np.exp(np.arcsinh((standings.gaps + self._task.tolerance) / spread))
        waits = (spread / gaps) ** 2
        hardest = (waits / waits.max()) ** 4
        gap = hardest @ (gaps / standings.distances) / hardest.sum()
        return log_prior(LATE_GAP * gap / math.sqrt(self._weights @ self._errors.variance), LATE_SPREAD)

    def leader_needs_backing(self, seats: list[Seat]) -> bool:
        """Whether to open an account."""
        if self.age < (PAUSE if self._task.tolerance else EXACT_PAUSE) * (seats[-1].age if seats else 1.0):
            return False
        margin = self._task.tolerance / 20
        backed = any(self.age < RENEWAL * age and self._deficit(each) <= margin for each, age in seats)
        return not backed and self._chance >= WORTH_BACKING

    def opening_share(self) -> float:
        evidence = int(self._errors.seen.sum()) * len(self._errors.seen)
        return ACCOUNT_SHARE * math.sqrt(self._chance * evidence / (evidence + EARLY))

    def next_opponent(self, opponent: Mask) -> Mask:
        """A change of opponent forfeits the bonus, so one that is nearly as good as the leader stays."""
        tolerance = self._task.tolerance
        stays = tolerance and self._deficit(opponent) <= PATIENCE * tolerance
        return opponent if stays else self._standings.leader

    @cached_property
    def _chance(self) -> float:
        """About how likely the leader is to be the answer."""
        tolerance, distances = self._task.tolerance, self._standings.distances
        # Each challenger counts once, not once for each of its arms.
        odds = np.exp(-LOGISTIC * self._scores)
        chance = math.exp(-(odds / (1 + odds) / distances).sum())
        if tolerance:
            regret = float((self._errors.of_gaps * np.log1p(odds) / distances).sum()) / LOGISTIC
            chance = max(chance, tolerance / (tolerance + 2 * regret))
        return chance

    def _deficit(self, chosen: Mask) -> float:
        """How far a set trails the leader at the estimates; infinitely, if it has left the face."""
        standings = self._standings
        if (chosen == standings.leader).all():
            return 0.0
        if not on_face(chosen, standings.fixed):
            return np.inf
        lead = float(standings.means @ (1.0 * standings.leading - chosen[standings.arms]))
        return lead + standings.known - self._oracle.family.known(chosen)

    def _joint_distance(self) -> float:
        """On how many arms the close challengers together differ from the leader."""
        standings = self._standings
        doubt = standings.signs * RIPE * np.sqrt(self._errors.of_means)
        rival = self._oracle.search(standings.widen(standings.means + doubt), standings.fixed)
        apart = 0 if rival is None else int((rival.chosen != standings.leader).sum())
        return max(float(self._weights @ standings.distances), apart)
