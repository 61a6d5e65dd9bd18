"""How large a round of independent values is, and how it is shared among the open arms. It only steers."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.evidence.scores import Scores
from cpe_solvers.arrays import Integers, Mask, Vector

# A value at the end of the range may yet come, so the variance counts this much of one.
UNSEEN_EXTREME = 0.25
# In standard errors: the gaps that may be noise, that begin to ripen, that may settle soon, and that do.
DOUBT, RIPENING, RIPE, VERDICT = 0.75, 1.5, 2.5, 4.0
# A certificate is out of reach if the closest gap, with so many errors more, will not come to so many.
HOPE, REACH = 0.5, 3.0
# A round adds this share to the open arms' samples: little when arms are about to settle, since
# half a round is wasted on each, and more before that, to save time. A log is read in steps of its own.
SLOW_GROWTH, FAST_GROWTH, LOG_GROWTH = 0.03, 0.25, 0.2

# The same in a search, where the end is far while the typical bound must fall by this share of its radius.
SEARCH_GROWTH, FAR_GROWTH, FAR = 0.03, 0.08, 0.7
LEAST_ROUND, MOST_GROWTH = 0.4, 2.0  # samples for each open arm; what one arm may add to its own
# To narrow a radius by a share takes this many times that share in samples, and a little more.
SLOPE, OVERSHOOT = 1.7, 0.07
# The side with few arms gets at most this share of a round, and less by this power of its relative cost.
MOST_SHARE, BALANCE = 0.35, 4.0

# With a set number of rounds, they grow no faster than would reach this many samples an arm.
LONG_RUN = 1e4


class Errors:
    """How noisy each open arm, and its gap to its challenger, is likely to be."""

    def __init__(
        self, standings: Standings, scores: Scores, pool_sizes: Integers | None, exact: Mask
    ) -> None:
        arms = standings.arms
        self.seen: Integers = scores.tally.counts[arms]
        self.active: Mask = ~exact[arms]
        counts = np.maximum(self.seen, 1.0)
        # Variances of pools carry the square of the unseen share; a mean's error carries it once.
        worth = counts
        if pool_sizes is not None:
            worth = counts * np.maximum(pool_sizes[arms] - self.seen, 1) / pool_sizes[arms]

        # The leader's arms need bounds from below, the others from above, and contested arms both.
        below, above = scores.reach(arms)
        spread, reach = scores.variance(arms), np.where(standings.leading, below, above)
        if below.any() or above.any():
            errors = (spread + UNSEEN_EXTREME * reach**2 / counts) / worth
            contested = standings.gaps <= RIPE * np.sqrt(standings.over_challengers(errors))
            reach = np.where(contested, np.maximum(below, above), reach)
        self.reach: Vector = reach

        variance = spread + UNSEEN_EXTREME * reach**2 / counts
        self.variance: Vector = np.maximum(variance, 1e-12 * variance.max() or 1.0)
        # The squared standard error of each mean, and of each gap to a challenger.
        self.of_means: Vector = self.variance / worth
        self.of_gaps: Vector = standings.over_challengers(self.of_means) + 1e-300
        # The same, widened by what the range adds to a radius; for the gaps, no longer squared.
        self.uncertainty: Vector = self.of_means + (reach / worth) ** 2
        self.gap_uncertainty: Vector = np.sqrt(standings.over_challengers(self.uncertainty)) + 1e-150


def paced_growth(
    task: Task, gaps: Vector | None, errors: Vector | None, done: int, affordable: float
) -> float | None:
    """With `rounds`, the share that each must add for the run to end after about that many."""
    if task.rounds is None or affordable <= 0:
        return None
    # A gap that is still lost in the noise is taken to be at least a tenth of it.
    hardest = 10.0
    if gaps is not None and errors is not None:
        hardest = float((errors / np.maximum(task.tolerance + gaps, errors / 10)).max())
    needed = max(min((VERDICT * hardest) ** 2, 1 + affordable), 1.5)
    return float(min(needed ** (1 / max(task.rounds - done, 1)), LONG_RUN ** (1 / task.rounds)) - 1)


class Allocation:
    """The two ways to share a round. Each gives a count for every open arm."""

    def __init__(self, task: Task, standings: Standings, errors: Errors, drawn: Integers, done: int) -> None:
        self._task, self._standings, self._errors, self._done = task, standings, errors, done
        self._allowance = Allowance.left_by(task, drawn)
        self.left: Vector = np.where(
            errors.active, np.inf if task.supply is None else (task.supply - drawn)[standings.arms], 0.0
        )
        self._active = self.left > 0
        price = np.ones(len(self.left)) if task.price is None else task.price[standings.arms]
        # A nearly free arm gets at most a hundred times the samples of a dear one.
        self._price: Vector = np.maximum(price, 1e-4 * price.max() or 1.0)
        self._held = float(np.maximum(errors.seen, 1) @ (self._price * self._active))

    def out_of_reach(self) -> bool:
        """Whether the limits seem too tight to tell the leader from its closest challenger."""
        task, errors = self._task, self._errors
        if (
            (task.budget is None and task.max_cost is None)
            or task.logged is not None
            or task.rounds is not None
        ):
            return False
        seen = np.maximum(errors.seen, 1.0) * self._active
        room = self._allowance.times(self._standings.widen(seen))
        scores = (self._standings.gaps + task.tolerance) / np.sqrt(errors.of_gaps)
        return bool(room > 0 and errors.seen.all() and (scores.min() + HOPE) * np.sqrt(1 + room) < REACH)

    def steady(self, last_load: Vector) -> tuple[Integers, Vector]:
        """Some of every arm, as bets between sets need, and the arms' loads.

        An arm's load is about how many of the close challengers differ from the leader on it.
        """
        standings, errors, task = self._standings, self._errors, self._task
        growth = None
        if task.rounds is not None:
            affordable = (
                self._room(self._active.astype(float)) * float(self._price @ self._active) / self._held
            )
            growth = paced_growth(task, standings.gaps, errors.gap_uncertainty, self._done, affordable)
        load = self._smoothed_load(last_load, growth or 0.0) if self._done else last_load
        if (
            task.logged is not None
            and (unread := (task.logged[standings.arms] - errors.seen).clip(0) * self._active).any()
        ):
            # A log is free, so all of it is read, in step, before anything is measured.
            share = max(LOG_GROWTH * errors.seen.sum(), len(unread)) / unread.sum()
            return np.minimum(np.ceil(share * unread), unread).astype(np.int64), load
        rates = self._rates(load, growth or 0.0)
        if growth is None:
            ripe = ((standings.gaps + task.tolerance) / np.sqrt(errors.of_gaps) - RIPENING).clip(0, 1)
            growth = FAST_GROWTH + (SLOW_GROWTH - FAST_GROWTH) * min(3 * (rates @ ripe) / rates.sum(), 1.0)
        # Below one sample for the typical arm, rounding would undo the allocation.
        active = rates[self._active]
        typical = max(np.partition(active, len(active) // 2)[len(active) // 2], active.mean() / 4)
        size = max(growth * self._held / float(rates @ self._price), 1 / typical)
        least, room = task.min_round / rates.sum(), self._room(rates)
        if max(size, least) > room > 0:
            # Only whole rounds count towards a certificate, so the last one is cut to fit.
            counts = np.floor(room * rates)
        else:
            counts = np.maximum(np.rint(size * rates), np.ceil(least * rates))
        return np.minimum(np.maximum(counts, 1), self.left).astype(np.int64), load

    def optimistic(self, gains: Vector, radii: Vector) -> Integers:
        """Lower the highest `gains`, each by narrowing the radius of its arm, as LUCB does.

        The leader's arms and the others share the round so that a sample lowers either side as much.
        """
        leading, seen, price = self._standings.leading, np.maximum(self._errors.seen, 1.0), self._price
        few, many = sorted((np.flatnonzero(self._active & side) for side in (leading, ~leading)), key=len)
        radii = np.maximum(radii, np.sqrt(self._errors.uncertainty))
        slopes, wanted = SLOPE * seen / radii, np.zeros(len(seen))
        enough = self._task.tolerance / max(len(few), 1)
        far = np.median((gains - enough)[many] / radii[many]) > FAR
        size = (FAR_GROWTH if far else SEARCH_GROWTH) * self._held
        size = max(size, max(self._task.min_round, LEAST_ROUND * len(seen)) * float(price.mean()))

        # No arm is taken further than the certificate needs, since the last ones are slow to follow.
        needs = np.where(gains > enough, slopes * (gains - enough) + OVERSHOOT * seen, 0)[many]
        most = np.ceil(np.minimum(needs if needs.any() else np.inf, MOST_GROWTH * seen[many]))
        crowd = _WaterLevel(gains[many], slopes[many], np.minimum(most, self.left[many]), price[many])
        if len(few):
            # The few can wait while the others' bounds are above their own.
            level = max(crowd.level(size), enough)
            room = gains[few] - gains[few].max() + level - radii[few] - enough
            growth = (radii[few] / np.maximum(room, 1e-3 * radii[few])) ** 2 - 1
            most = np.minimum(np.ceil(seen[few] * growth.clip(0, MOST_GROWTH)), self.left[few])
            leaders = _WaterLevel(gains[few], slopes[few], most, price[few])
            costs = slopes * price
            theirs = float(costs[many] @ (gains[many] >= level))
            ours = float(costs[few] @ (gains[few] >= leaders.level(size / 4)))
            share = 1 / (1 + (ours / max(theirs, 1e-9 * ours, 1e-300)) ** BALANCE)
            wanted[few] = leaders.added(size * min(share, MOST_SHARE))
        wanted[many] = crowd.added(size - float(wanted @ price))
        fits = self._allowance.times(self._standings.widen(wanted))
        if fits < 1 and (cut := np.floor(wanted * fits)).any():
            wanted = cut
        return wanted.astype(np.int64)

    def _smoothed_load(self, last_load: Vector, growth: float) -> Vector:
        standings, error = self._standings, self._errors.gap_uncertainty
        # A challenger matters less the further it trails what this round can resolve.
        resolution = self._task.tolerance + RIPE * error / np.sqrt(1 + growth)
        surplus = np.maximum(standings.gaps - DOUBT * error, 0)
        importance = (resolution / (resolution + 3 * surplus)) ** 2 + 1e-12
        load = standings.load(importance)
        # The challengers crowd on whichever arm looks weakest today, so half the load goes to its peers.
        side = standings.leading.astype(np.intp)
        even = importance * np.bincount(side, load)[side] / np.bincount(side, importance)[side]
        memory = 0.35 / (1 + growth)
        smoothed: Vector = memory * last_load + (1 - memory) * (load + even) / 2
        return smoothed

    def _rates(self, load: Vector, growth: float) -> Vector:
        """Samples per unit of stake: Neyman's allocation, and no fewer than the range asks for."""
        errors, weights = self._errors, load / load.sum()
        rates: Vector = np.sqrt(load * errors.variance / self._price)
        if errors.reach.any():
            # The gap per arm that the bets now nearest to a verdict aim at.
            aim = VERDICT / 2 * np.sqrt(weights @ errors.uncertainty / (1 + growth))
            rates = np.hypot(rates * float(weights @ (errors.variance / rates) / aim), errors.reach)
        return rates * self._active

    def _room(self, rates: Vector) -> float:
        """The largest multiple of `rates` that the budget and cost allow, even if each count is raised to 1.

        If it is not positive, the round is planned as usual: history or a raised limit may yet complete it.
        """
        task, widen = self._task, self._standings.widen
        if task.budget is None and task.max_cost is None:
            return np.inf
        ones = self._allowance.times(widen(self._active))
        return self._allowance.times(widen(rates)) * (1 - 1 / ones) if ones > 1 else 0.0


class _WaterLevel:
    """Lowers the highest of some heights to one level. Each takes `slopes` samples a unit, up to `most`."""

    def __init__(self, heights: Vector, slopes: Vector, most: Vector, price: Vector) -> None:
        self._top = float(heights.max())
        self._depths, self._slopes, self._most = self._top - heights, slopes, most
        # The cost is piecewise linear in the level, and bends where an arm starts or stops growing.
        bends = np.concatenate([self._depths, self._depths + most / slopes])
        order = bends.argsort(kind="stable")
        rates = np.concatenate([price * slopes, -price * slopes])[order].cumsum().clip(0)
        rounding = np.concatenate([price * (most > 0) / 2, 0 * price])[order]
        self._bends = bends[order]
        self._costs = np.append(0, (rates[:-1] * np.diff(self._bends) + rounding[:-1]).cumsum())
        self._starts = np.empty(len(bends))
        self._starts[order] = self._costs

    def level(self, cost: float) -> float:
        return self._top - float(np.interp(cost, self._costs, self._bends))

    def added(self, cost: float) -> Vector:
        depth = self._top - self.level(cost)
        # Heights that tie take their first sample one after another.
        started = self._starts[: len(self._depths)] < cost
        return np.asarray(
            np.clip(np.ceil((depth - self._depths) * self._slopes), started, None).clip(0, self._most)
        )
