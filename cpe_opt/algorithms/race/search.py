"""The search: with many arms to few places, measure only those with the most hopeful bounds. It only steers.

The *few* are the leader's arms, and the *crowd* is the others; if most arms are chosen, it is the reverse.
"""

from __future__ import annotations

import math

import numpy as np

from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.allocation import Errors, Resources, median
from cpe_opt.algorithms.race.standings import Standings
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector

# A search needs this many open arms, and this many for each place; the square of that among several groups.
MANY, PER_PLACE = 16, 8
# With a tolerance: the most places, and the least arms per place × (tolerance per place / sigma)².
# With so many arms for each place, neither matters.
MOST_PLACES, WIDE, THRONG = 10, 0.5, 128
# It ends once the mean count is this many medians, if the closest gap is within so many standard errors,
# and that error is this many tolerances.
CROWDING, UNRIPE, STILL_FAR = 3.0, 3.0, 0.5
# The arm that looks best is mostly lucky, so the leader is picked at so many standard errors less; and at
# so many more each time that all places have been filled with promoted arms again.
CAUTION, MORE_CAUTION = 0.5, 0.5

# A round takes this share of the work that seems left, within these shares of the samples so far.
STRIDE, LEAST_GROWTH, MOST_GROWTH = 0.4, 0.025, 0.3
FEWEST_EACH, MOST_EACH = 0.4, 4.0  # samples for each open arm: the least, and the most beyond those shares
ARM_GROWTH = 1.5  # the most that one arm may add to its own
# To narrow a radius in the crowd by a share s takes SLOPE·s + CURVE·s² of its samples, and a little more.
# That is less than for a true mean, since those that look good are mostly lucky.
SLOPE, CURVE, OVERSHOOT = 1.8, 2.0, 0.07
# The shares of their radius that the few may have to lose.
CUTS = 1 - np.array([1, 0.96, 0.9, 0.82, 0.72, 0.6, 0.48, 0.36, 0.25, 0.16, 0.1])[:, None]
DEFERRAL = 1.3  # the few may yet change, so they do this power of the round's share of their work
# One of the few is promoted while it has between these shares of the samples that it seems to need, if it
# stands this many standard errors higher than luck would put one of the crowd.
EARLIEST, LATEST, CLEAR = 0.16, 0.4, 1.2


def is_a_search(task: Task, fixed: Face, variance: float) -> bool:
    """Whether few places go to many open arms, so that ruling those out is likely to be most of the work."""
    sets, is_open = task.sets, fixed == OPEN
    if not sets.is_matroid or task.rounds is not None or task.logged is not None:
        return False
    arms, places = int(is_open.sum()), (sets.common_size() or 0) - int((fixed == IN).sum())
    few, groups = max(min(places, arms - places), 1), sets.quota_groups()
    one_crowd = arms > 0 and groups is not None and not np.ptp(groups[is_open])
    if arms < max(MANY, few * (PER_PLACE if one_crowd else PER_PLACE**2)):
        return False
    if not task.tolerance or arms >= THRONG * few:
        return arms >= 3 * MANY
    # A fine tolerance makes the last rivals dearer than all the rest, and many swaps must share a wide one.
    return few <= MOST_PLACES and arms / few * (task.tolerance / few) ** 2 >= WIDE * variance


def search_is_over(standings: Standings, errors: Errors, means: Vector, tolerance: float) -> bool:
    """Whether a few arms have had most samples, and may need several times as many again."""
    leading = standings.leading
    counts = errors.seen[leading if 2 * np.count_nonzero(leading) > len(leading) else ~leading]
    few = len(leading) - len(counts)
    if len(leading) >= max(MANY, PER_PLACE * few) and counts.sum() < CROWDING * median(counts) * len(counts):
        return False
    swap = standings.differing(closest := int(standings.gaps.argmin()))
    gap, error = -float(standings.signs[swap] @ means[standings.arms[swap]]), errors.of_gaps[closest]
    # Bounds on single arms add up over the swaps, where bets between sets would add in squares.
    return bool(error > STILL_FAR * tolerance / few**1.5 and gap + tolerance / few < UNRIPE * error)


def caution(sides: Vector, promotions: int) -> float:
    """The standard errors to take off each mean. Many promotions show a crowd of near ties.

    `sides` are the numbers of arms in the answer and outside it.
    """
    few, crowd = sorted(sides.tolist())
    return min(CAUTION + MORE_CAUTION * max(promotions / few - 1, 0), math.sqrt(2 * math.log(few + crowd)))


class SearchRound:
    """Lowers each arm's `gains`, the most that its best swap may gain, by narrowing its radius.

    It finds how the few and the crowd would share the rest of the run at the least cost, and does a part of
    that. In the crowd the highest gains go first, as in LUCB. `seen` counts the values that each bound uses.
    """

    def __init__(
        self, resources: Resources, is_few: Mask, gains: Vector, radii: Vector, seen: Vector, enough: float
    ) -> None:
        self._resources, self._gains, self._radii, self._seen = resources, gains, radii, seen
        self._enough, self._costs = enough, seen * resources.price * resources.active
        self._few, self._crowd = few, crowd = is_few.nonzero()[0], (~is_few).nonzero()[0]
        # A row for each amount by which the few may lower the highest gain. The crowd does the rest.
        behind = gains[few].max() - gains[few]
        cuts = CUTS * (radii[few] * resources.active[few] + behind).min()
        ours = (1 - np.maximum(cuts - behind, 0) / radii[few]) ** -2 - 1
        theirs = np.minimum(np.maximum(gains[crowd] - enough - cuts, 0) / radii[crowd], 2)
        theirs *= SLOPE + CURVE * theirs
        our_work, their_work = ours @ self._costs[few], theirs @ self._costs[crowd]
        best = (our_work + their_work).argmin()
        # By what share each arm's samples must still grow, and what that costs.
        self._ours, self._theirs = ours[best], theirs[best]
        self._their_work, self._work = float(their_work[best]), float(our_work[best] + their_work[best])

        one_each = float(resources.price.sum())
        size = max(STRIDE * self._work, LEAST_GROWTH * resources.spent, FEWEST_EACH * one_each)
        self._size = min(size, MOST_GROWTH * resources.held + MOST_EACH * one_each)
        part = min(self._size / max(self._work, 1e-300), 2.0)
        # An arm whose need is within an equal share of the round does not wait.
        cheap = np.minimum(self._ours, self._size / len(seen) / (seen * resources.price)[few])
        self._our_growth = np.minimum(np.maximum(self._ours * part**DEFERRAL, cheap), ARM_GROWTH)

    def promotions(self, eligible: Mask, worths: Vector, errors: Vector) -> tuple[Integers, float]:
        """The places of the arms to promote now, and the radius that they will need.

        `worths` are the means, with the sign that puts the few on top.
        """
        few, crowd, needed = self._few, self._crowd, 1 + self._ours
        due = eligible[few] & (LATEST * needed > 1) & (1 + self._our_growth > EARLIEST * needed)
        if due.any():
            weights = self._theirs * self._costs[crowd] + 1e-300
            weights /= weights.sum()
            luck = math.sqrt(2 * math.log1p(1 / float(weights @ weights) / len(few)))
            due &= worths[few] - weights @ worths[crowd] + self._enough > (luck + CLEAR) * errors[few]
            # Its bound starts afresh, so the supply and the limits must allow all that it needs.
            draws = np.zeros(len(self._seen))
            draws[few] = needed * self._seen[few]
            due &= (self._resources.left[few] >= draws[few]) & (self._resources.times(draws) >= 1)
        return few[due], median((self._radii[few] / np.sqrt(needed))[due]) if due.any() else 0.0

    def counts(self, promoted: Integers, min_round: int) -> Vector:
        resources, seen, crowd = self._resources, self._seen, self._crowd
        growth = np.zeros(len(seen))
        growth[self._few] = self._our_growth
        growth[promoted] = np.maximum(growth[promoted], 1.0)
        # No arm is taken further than the certificate needs, unless the round would be too small.
        size = self._size * self._their_work / max(self._work, 1e-300)
        needs = self._theirs + OVERSHOOT * (self._theirs > 0)
        stretch = min(max(size / max(float(needs @ self._costs[crowd]), 1e-300), 1.0), 4.0)
        growth[crowd] = np.minimum(stretch * needs, ARM_GROWTH)
        wanted = np.minimum(np.ceil(growth * seen), resources.left)
        slopes = SLOPE * seen[crowd] / self._radii[crowd]
        wanted[crowd] = _levelled(self._gains[crowd], slopes, wanted[crowd], resources.price[crowd], size)

        if not wanted.any():  # arms that have run out stand in the way, or all seems done
            hopeful = self._gains >= min(self._enough, median(self._gains[resources.active]))
            wanted = np.ceil(MOST_GROWTH * seen) * (hopeful & resources.active)
        wanted = np.minimum(np.ceil(wanted * max(min_round / wanted.sum(), 1.0)), resources.left)
        fitted: Vector = np.floor(wanted * min(resources.times(wanted), 1.0))
        return fitted if fitted.any() else wanted


def _levelled(heights: Vector, slopes: Vector, most: Vector, price: Vector, cost: float) -> Vector:
    """The samples that lower the highest heights to one level. Each takes `slopes` a unit, up to `most`."""
    if most @ price <= cost:
        return most
    depths, rates = heights.max() - heights, price * slopes
    # The cost is piecewise linear in the level, and bends where an arm starts or stops growing.
    bends = np.concatenate([depths, depths + most / slopes])
    order = bends.argsort(kind="stable")
    bends, rates = bends[order], np.concatenate([rates, -rates])[order[:-1]].cumsum()
    rounding = np.concatenate([price * (most > 0) / 2, 0 * price])[order[:-1]]
    costs = np.zeros(len(bends))
    (np.maximum(rates, 0) * (bends[1:] - bends[:-1]) + rounding).cumsum(out=costs[1:])
    # Heights that tie take their first sample one after another.
    started = np.zeros(len(bends), dtype=bool)
    started[order[: costs.searchsorted(cost)]] = True
    added = np.ceil((np.interp(cost, costs, bends) - depths) * slopes)
    return np.asarray(np.minimum(np.maximum(added, started[: len(depths)]), most))
