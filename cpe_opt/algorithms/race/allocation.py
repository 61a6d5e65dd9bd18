"""How large a round of independent values is, and how it is shared among all open arms. It only steers."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.standings import Standings
from cpe_opt.evidence.scores import Scores
from cpe_solvers.arrays import Integers, Mask, Vector

# A value at the end of the range may yet come, so the variance counts this much of one.
UNSEEN_EXTREME = 0.15
# In standard errors: the gaps that may be noise, that begin to ripen, that may settle soon, and that do.
DOUBT, RIPENING, RIPE, VERDICT = 0.75, 1.5, 2.5, 4.0
# A certificate is out of reach if the closest gap, with so many errors more, will not come to so many.
HOPE, REACH = 0.5, 3.0
# The most that a round adds to the open arms' samples, while gaps ripen and before. A log has its own steps.
SLOW_GROWTH, FAST_GROWTH, LOG_GROWTH = 0.12, 0.45, 0.2
# By passing a verdict, or by missing one that came and went, a round may waste this share of all samples;
# and this many for each arm, since that is about what a round costs in time.
WASTE, WASTE_EACH = 0.007, 2.0
# A wealth grows by about this many nats for each e-fold of samples, and is then near its verdict.
NATS = 5.0
# With a set number of rounds, they grow no faster than would reach this many samples an arm.
LONG_RUN = 1e4
# Φ(z) is close to the logistic function of this multiple of z.
LOGISTIC = 1.7


class Errors:
    """How noisy each open arm, and its gap to its challenger, is likely to be."""

    def __init__(self, standings: Standings, scores: Scores, pool_sizes: Integers | None) -> None:
        self._standings, arms = standings, standings.arms
        self.seen: Integers = scores.tally.counts[arms]
        counts = np.maximum(self.seen, 1.0)
        # Variances of pools carry the square of the unseen share; a mean's error carries it once.
        worth = counts
        if pool_sizes is not None:
            worth = counts * np.maximum(pool_sizes[arms] - self.seen, 1) / pool_sizes[arms]

        # How far a value can fall short on the side that is bet on, where that limits the stakes.
        self.reach: Vector | None = None
        variance = scores.variance(arms)
        if (sides := scores.reach(arms)) is not None:
            # The leader's arms need bounds from below, the others from above, and contested arms both.
            reach = np.where(standings.leading, sides[0], sides[1])
            errors = (variance + UNSEEN_EXTREME * reach**2 / counts) / worth
            contested = standings.gaps <= RIPE * np.sqrt(standings.over_challengers(errors))
            self.reach = np.where(contested, sides.max(axis=0), reach)
            variance = variance + UNSEEN_EXTREME * self.reach**2 / counts
        self.variance: Vector = np.maximum(variance, 1e-12 * variance.max() or 1.0)
        # The squared standard error of each mean, and the same widened by what the range adds to a radius.
        self.of_means: Vector = self.variance / worth
        self.uncertainty = self.of_means if self.reach is None else self.of_means + (self.reach / worth) ** 2

    @cached_property
    def of_gaps(self) -> Vector:
        """The standard error of each gap to a challenger."""
        return np.sqrt(self._standings.over_challengers(self.of_means) + 1e-300)

    @cached_property
    def gap_uncertainty(self) -> Vector:
        if self.reach is None:
            return self.of_gaps
        return np.sqrt(self._standings.over_challengers(self.uncertainty) + 1e-300)


class Resources:
    """What each open arm costs, and what the limits still allow."""

    def __init__(self, task: Task, standings: Standings, drawn: Integers, exact: Mask) -> None:
        self._task, self._standings, self._drawn, arms = task, standings, drawn, standings.arms
        supply = np.inf if task.supply is None else (task.supply - drawn)[arms]
        self.left: Vector = np.where(exact[arms], 0.0, supply)
        self.active: Mask = self.left > 0
        self.price: Vector = np.ones(len(arms))
        if task.price is not None:
            # A nearly free arm gets at most a hundred times the samples of a dear one.
            self.price = np.maximum(task.price[arms], 1e-4 * task.price[arms].max() or 1.0)
        self._seen: Vector = np.maximum(drawn[arms], 1.0) * self.active
        # What the arms that can still be measured have cost so far, and what all arms have.
        self.held = float(self._seen @ self.price)
        self.spent = max(float(drawn.sum() if task.price is None else drawn @ task.price), self.held)
        # Limits are left out of account while they allow a hundred times the samples so far.
        ample = task.budget is None or task.budget > 100 * (int(drawn.sum()) + len(arms) + task.min_round)
        self.limited = task.max_cost is not None or (not ample) or bool(task.budget and task.rounds)

    def times(self, draws: Vector | Mask) -> float:
        """How many times these draws of each open arm fit into the limits."""
        return self._allowance.times(self._standings.widen(draws)) if self.limited else np.inf

    def room(self, rates: Vector) -> float:
        """The largest multiple of `rates` that the limits allow, even if each count is raised to 1.

        If it is not positive, the round is planned as usual: history or a raised limit may yet complete it.
        """
        ones = self.times(self.active)
        return self.times(rates) * (1 - 1 / ones) if ones > 1 else 0.0

    def out_of_reach(self, errors: Errors) -> bool:
        """Whether the limits seem too tight to tell the leader from its closest challenger."""
        task = self._task
        if not self.limited or task.logged is not None or task.rounds is not None:
            return False
        room, scores = self.times(self._seen), (self._standings.gaps + task.tolerance) / errors.of_gaps
        return bool(room > 0 and errors.seen.all() and (scores.min() + HOPE) * np.sqrt(1 + room) < REACH)

    @cached_property
    def _allowance(self) -> Allowance:
        return Allowance.left_by(self._task, self._drawn)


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


def _wastes(growths: Vector, deficits: Vector) -> Vector:
    """By growth and by nats short of a verdict: the share of an arm's samples that one round wastes.

    A log wealth is about a Brownian motion, and one that is looked at in steps overshoots by 0.58 of a step's
    spread (Siegmund).
    """
    drift = NATS * growths[:, None]
    spread = np.sqrt(2 * drift)
    crossing = np.minimum(2 / (1 + np.exp(LOGISTIC * (deficits - drift) / spread)), 1)
    return np.asarray(crossing * (0.58 * spread + drift / 2) / NATS)


_GROWTHS, _BINS_PER_NAT, _BINS = FAST_GROWTH * 0.8 ** np.arange(22), 6, 48
_WASTES = _wastes(_GROWTHS, (np.arange(_BINS) + 0.5) / _BINS_PER_NAT)


def thrifty_growth(counts: Integers, arms: Integers, deficits: Vector, excess: float) -> float:
    """The largest growth that wastes little, given all arms' counts and the nats that the open ones lack.

    `excess` is the share of the bound's radius that stands between it and the tolerance.
    """
    bins = np.minimum(np.maximum(deficits, 0) * _BINS_PER_NAT, _BINS - 1).astype(np.intp)
    at_stake = np.bincount(bins, (held := counts[arms]) * (deficits > 0), _BINS)
    if excess > 0:  # the verdict on the whole run
        at_stake[min(int(1.6 * NATS * excess * _BINS_PER_NAT), _BINS - 1)] += held.sum()
    too_large = np.count_nonzero(_WASTES @ at_stake > WASTE * counts.sum() + WASTE_EACH * len(counts))
    return float(_GROWTHS[min(int(too_large), len(_GROWTHS) - 1)])


class SteadyRound:
    """A round with some of every open arm, as bets between sets need.

    An arm's *load* is about how many of the close challengers differ from the leader on it.
    """

    def __init__(
        self,
        task: Task,
        standings: Standings,
        errors: Errors,
        resources: Resources,
        done: int,
        last_load: Vector,
    ) -> None:
        self._task, self._standings, self._errors, self._resources = task, standings, errors, resources
        self._paced = None
        if task.rounds is not None:
            ones = resources.active.astype(float)
            affordable = resources.room(ones) * float(resources.price @ ones) / resources.held
            self._paced = paced_growth(task, standings.gaps, errors.gap_uncertainty, done, affordable)
        self.load = self._smoothed_load(last_load, self._paced or 0.0) if done else last_load

    def counts(self, most_growth: float) -> Vector:
        standings, errors, task, resources = self._standings, self._errors, self._task, self._resources
        if task.logged is not None:
            unread = (task.logged[standings.arms] - errors.seen).clip(0) * resources.active
            if unread.any():  # a log is free, so all of it is read, in step, before anything is measured
                share = max(LOG_GROWTH * errors.seen.sum(), len(unread)) / unread.sum()
                return np.asarray(np.minimum(np.ceil(share * unread), unread))
        rates = self._rates(self._paced or 0.0)
        total = float(rates.sum())
        if (growth := self._paced) is None:
            ripe = ((standings.gaps + task.tolerance) / errors.of_gaps - RIPENING).clip(0, 1)
            ripeness = min(3 * float(rates @ ripe) / total, 1.0)
            growth = min(FAST_GROWTH + (SLOW_GROWTH - FAST_GROWTH) * ripeness, most_growth)
        # Below one sample for the typical arm, rounding would undo the allocation.
        active = rates[resources.active]
        typical = max(median(active), total / len(active) / 4)
        size = max(growth * resources.held / float(rates @ resources.price), 1 / typical)
        least, room = task.min_round / total, resources.room(rates)
        if max(size, least) > room > 0:
            # Only whole rounds count towards a certificate, so the last one is cut to fit.
            counts = np.floor(room * rates)
        else:
            counts = np.maximum(np.rint(size * rates), np.ceil(least * rates))
        return np.minimum(np.maximum(counts, 1), resources.left)

    def _smoothed_load(self, last_load: Vector, growth: float) -> Vector:
        standings, error = self._standings, self._errors.gap_uncertainty
        # A challenger matters less the further it trails what this round can resolve.
        resolution = self._task.tolerance + RIPE / (1 + growth) ** 0.5 * error
        surplus = np.maximum(standings.gaps - DOUBT * error, 0)
        importance = (resolution / (resolution + 3 * surplus)) ** 2 + 1e-12
        load = standings.load(importance)
        # The challengers crowd on whichever arm looks weakest today, so half the load goes to its peers.
        side = standings.leading.astype(np.intp)
        even = importance * np.bincount(side, load)[side] / np.bincount(side, importance)[side]
        memory = 0.35 / (1 + growth)
        smoothed: Vector = memory * last_load + (1 - memory) / 2 * (load + even)
        return smoothed

    def _rates(self, growth: float) -> Vector:
        """Samples per unit of stake: Neyman's allocation, and no fewer than the range asks for."""
        errors = self._errors
        rates: Vector = np.sqrt(self.load * errors.variance / self._resources.price)
        if errors.reach is not None:
            # The gap per arm that the bets now nearest to a verdict aim at.
            weights = self.load / self.load.sum()
            aim = RIPENING * np.sqrt(weights @ errors.uncertainty / (1 + growth))
            rates = np.hypot(rates * float(weights @ (errors.variance / rates) / aim), errors.reach)
        return rates * self._resources.active


def median(values: Vector | Integers) -> float:
    """The upper one, several times quicker than NumPy's on small arrays."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
