"""How delta is shared among the wealths for independent values, and what they stake. It only steers.

A stored study is replayed with `arm_stakes`, so changing that needs a new file format.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.allocation import RIPE, UNSEEN_EXTREME, Errors
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.evidence.scores import Scores
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector, on_face
from cpe_solvers.oracle import Oracle

# Each wealth mixes stakes that suit these gaps per arm, in standard deviations.
GAPS = 2.0 ** np.array([2, 1, 0, -1, -2, -3, -4, -5, -6.5, -8.5, -11.5])
# The gap that a mixture expects, and its spread in octaves. An account expects the gap that it sees.
ARM_GAP, ARM_SPREAD = 0.25, 0.8
NEIGHBOUR_GAP, NEIGHBOUR_SPREAD = 0.06, 1.6
ACCOUNT_SPREAD = 0.8
# A stake between sets risks at most this share of a wealth on one value.
CAP = 0.7

# A search needs this many open arms, and this many for each place; the square of that among several groups.
MANY, PER_PLACE = 16, 8
# With a tolerance: the most places, and the least arms per place × (tolerance per place / sigma)².
MOST_PLACES, WIDE = 10, 0.5
# It ends once the mean count is this many medians, if the closest gap's error is this many tolerances.
CROWDING, STILL_FAR = 3.0, 0.6
# The odds on all arms of a side together: on that with many arms, and on that with few.
MANY_ODDS, FEW_ODDS = 0.2, 10.0
# The shares of the tolerance that are added to the gaps of the lower and the upper side.
FLOOR_LOW, FLOOR_HIGH = 0.15, 0.5

# Shares of delta for single arms: in a search, where neighbours cannot be counted, and otherwise.
SEARCH_SHARE, UNCOUNTED_SHARE, ARM_SHARE = 0.95, 0.3, 0.01
NEIGHBOUR_SHARE = 0.1  # and more the fewer they are, up to nearly all
# An account takes this share of what is left, times the root of the chance that its opponent is the answer.
ACCOUNT_SHARE, LEAST_LEFT = 0.95, 1e-3
WORTH_BACKING = 0.5  # the least such chance
# How much the samples must grow before another account opens, and before one opens on the same opponent.
PAUSE, RENEWAL = 1.2, 16.0
MOST_ACCOUNTS = 4
PATIENCE = 0.5  # an opponent stays while it trails the leader by less than this share of the tolerance
# Φ(z) is close to the logistic function of this multiple of z.
LOGISTIC = 1.7


def log_prior(gap: float, spread: float, gaps: Vector = GAPS) -> Vector:
    """Weights on the gaps around this one, with tails that are heavy in octaves."""
    octaves = np.log2(gaps)
    weights = -np.gradient(octaves) * (1 + ((octaves - math.log2(gap)) / spread) ** 2 / 5) ** -3
    return np.asarray(np.log(weights / weights.sum()))


def is_a_search(task: Task, sigma: Vector | None, fixed: Face) -> bool:
    """Whether few places go to many open arms, so that ruling those out is likely to be most of the work."""
    sets, is_open = task.sets, fixed == OPEN
    if not sets.is_matroid or task.rounds is not None or task.logged is not None:
        return False
    arms, places = int(is_open.sum()), (sets.common_size() or 0) - int((fixed == IN).sum())
    few, groups = max(min(places, arms - places), 1), sets.quota_groups()
    one_crowd = arms > 0 and groups is not None and not np.ptp(groups[is_open])
    if arms < max(MANY, few * (PER_PLACE if one_crowd else PER_PLACE**2)):
        return False
    if not task.tolerance:
        return len(fixed) >= 3 * MANY
    # A fine tolerance makes the last rivals dearer than all the rest, and many swaps must share a wide one.
    wide = sigma is None or len(fixed) / few * (task.tolerance / few) ** 2 >= WIDE * float(np.mean(sigma**2))
    return wide and few <= MOST_PLACES


def search_is_over(standings: Standings, errors: Errors, tolerance: float) -> bool:
    """Whether a few of the many have had most samples, and may need several times as many again."""
    leading = standings.leading
    counts = errors.seen[leading if 2 * leading.sum() > len(leading) else ~leading]
    error = math.sqrt(errors.of_gaps[standings.gaps.argmin()])
    return bool(counts.mean() >= CROWDING * np.median(counts)) and error > STILL_FAR * tolerance


def shares(log_neighbours: Vector | None, search: bool) -> tuple[float, float]:
    """Of delta, for the wealth of single arms and for that against neighbours. The rest is for opponents."""
    if search:
        return SEARCH_SHARE, 0.0
    if log_neighbours is None:
        return UNCOUNTED_SHARE, 0.0
    neighbours = math.exp(min(np.logaddexp.reduce(log_neighbours), 100))
    return ARM_SHARE, NEIGHBOUR_SHARE + (1 - 2 * ARM_SHARE - NEIGHBOUR_SHARE) / max(neighbours, 1) ** 1.5


def arm_terms(task: Task) -> Vector:
    """For each side of the wealth of single arms, in rows: the odds, the most arms, and 1 if summed."""
    arm_count, size = len(task.sets.arms), task.sets.common_size()
    most = np.array([arm_count, arm_count] if size is None else [arm_count - size, size], dtype=float)
    few = np.arange(2) == 1 - most[::-1].argmin()
    summed = few & (size is not None)
    return np.stack([np.where(summed, FEW_ODDS, MANY_ODDS) / most, most, summed])


def arm_grid(most_arms: Vector, share: float) -> Vector:
    """In rows: the gaps that the wealth of single arms stakes on, and each side's log prior on them.

    The side with few arms measures each more, and so shows the smaller part of a gap. A wealth that is
    only a fallback makes do with few stakes.
    """
    gaps = GAPS if share > ARM_SHARE else GAPS[1::3]
    centres = ARM_GAP * (most_arms.min() / most_arms) ** (1 / 3)
    spread = ARM_SPREAD if share == SEARCH_SHARE else NEIGHBOUR_SPREAD
    return np.stack([gaps, *(log_prior(centre, spread, gaps) for centre in centres)])


def floors(task: Task, open_arms: int) -> Vector:
    """On each side of one arm, the least gap that a certificate within the tolerance has to show."""
    share = task.tolerance / (task.sets.common_size() or open_arms)
    return np.array([FLOOR_LOW * share, FLOOR_HIGH * share])


def arm_stakes(scores: Scores, arms: Integers, grid: Vector, floors: Vector) -> Vector:
    """The stake on each value, by side, gap and arm. `floors` is added to the gaps of each side."""
    reach, counts = scores.reach(arms), np.maximum(scores.tally.counts[arms], 1)
    # These stakes are never renewed, so a first value near one end must not make them huge.
    variance = scores.variance(arms) + UNSEEN_EXTREME * (
        reach**2 / counts + (reach.sum(axis=0) / counts) ** 2
    )
    gaps = grid[:, None] * np.sqrt(variance)[:, None] + floors[:, None, None]
    limits = variance[:, None] + gaps * reach[:, None]
    stakes: Vector = np.divide(gaps, limits, out=np.zeros_like(gaps), where=limits > 0)
    return stakes


class Staking:
    """The choices of a round that measures every open arm."""

    def __init__(self, task: Task, oracle: Oracle, standings: Standings, errors: Errors) -> None:
        self._task, self._oracle, self._standings, self._errors = task, oracle, standings, errors
        self._scores = standings.gaps / np.sqrt(errors.of_gaps)
        closeness = np.exp((self._scores.min() ** 2 - self._scores**2) / 2) * errors.active + 1e-300
        self._weights = closeness / closeness.sum()
        # About how many samples a contested arm has.
        self.age = float(self._weights @ np.maximum(errors.seen, 1))

    def stakes(self, counts: Integers, load: Vector) -> Vector:
        """The total stake on each arm, for each of GAPS."""
        errors, drawn = self._errors, np.maximum(counts, 1)
        weights = load * (counts > 0) / (load @ (counts > 0))
        gaps = GAPS * math.sqrt(weights @ errors.variance)
        if self._task.tolerance:
            gaps = np.maximum(gaps, self._task.tolerance / self._joint_distance)
        stakes: Vector = gaps / (weights @ (errors.variance / drawn))
        tightest = float((errors.reach / drawn).max())
        return np.minimum(stakes, CAP / tightest) if tightest else stakes

    def prior(self) -> Vector:
        """For an account that opens now: around the gap per arm that its hardest rivals seem to have."""
        standings, errors = self._standings, self._errors
        spread = np.sqrt(errors.of_gaps)
        # About what to expect of a gap with this estimate, given that it is positive.
        gaps = spread / 2 * np.exp(np.arcsinh((standings.gaps + self._task.tolerance) / spread))
        waits = (spread / gaps) ** 2
        hardest = (waits / waits.max()) ** 4
        gap = (
            (hardest @ (gaps / standings.distances))
            / hardest.sum()
            / math.sqrt(self._weights @ errors.variance)
        )
        return log_prior(min(max(0.8 * gap, GAPS[-1]), GAPS[0]), ACCOUNT_SPREAD)

    def leader_needs_backing(self, seats: list[tuple[Mask, float]]) -> bool:
        """Whether to open an account, given each live one's opponent and age at its opening."""
        if self.age < PAUSE * max((age for _, age in seats), default=1.0):
            return False
        margin = self._task.tolerance / 20
        backed = any(self.age < RENEWAL * age and self._deficit(each) <= margin for each, age in seats)
        return not backed and self._chance >= WORTH_BACKING

    def opening_share(self) -> float:
        return ACCOUNT_SHARE * math.sqrt(self._chance)

    def next_opponent(self, opponent: Mask) -> Mask:
        """A change of opponent forfeits the bonus, so one that is nearly as good as the leader stays."""
        return (
            opponent if self._deficit(opponent) <= PATIENCE * self._task.tolerance else self._standings.leader
        )

    @cached_property
    def _chance(self) -> float:
        """About how likely the leader is to be the answer."""
        tolerance, distances = self._task.tolerance, self._standings.distances
        # Each challenger counts once, not once for each of its arms. Rivals that are no arm's
        # challenger add about half as much again.
        odds = np.exp(-LOGISTIC * self._scores)
        chance = math.exp(-1.5 * (odds / (1 + odds) / distances).sum())
        if tolerance:
            regret = float((np.sqrt(self._errors.of_gaps) * np.log1p(odds) / distances).sum()) / LOGISTIC
            chance = max(chance, tolerance / (tolerance + 2 * regret))
        return chance

    def _deficit(self, chosen: Mask) -> float:
        """How far a set trails the leader at the estimates; infinitely, if it has left the face."""
        standings = self._standings
        if not on_face(chosen, standings.fixed):
            return np.inf
        lead = float(standings.means @ (1.0 * standings.leading - chosen[standings.arms]))
        return lead + standings.known - self._oracle.family.known(chosen)

    @cached_property
    def _joint_distance(self) -> float:
        """On how many arms the close challengers together differ from the leader."""
        standings = self._standings
        doubt = standings.signs * RIPE * np.sqrt(self._errors.of_means)
        rival = self._oracle.search(standings.widen(standings.means + doubt), standings.fixed)
        apart = 0 if rival is None else int((rival.chosen != standings.leader).sum())
        return max(float(self._weights @ standings.distances), apart)
