"""The default for a budget alone: spend it where the leader is most likely to be beaten."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.evidence.replicates import Streams, equations
from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins
from cpe_solvers.oracle import Oracle, best_set, challengers

# A step adds a share to the spending, which falls from the first figure to the second: about 50 steps in all.
FIRST_GROWTH, LAST_GROWTH = 0.3, 0.04
# No arm falls below this share of an even split, so a misjudged mean or spread is put right in the end.
LEAST_SHARE = 0.1
# The worth of one more draw falls about as this power of the count: 2 from the variance, and 1 from the tail.
STIFFNESS = 3
# Paired leads are widened by less than a standard error, as each is judged by its least drawn arm.
PAIRED_WIDENING = 0.5
# A free arm is steered as if it cost this share of the cheapest other.
FREE_PRICE = 0.01
# Challengers further behind than this many standard errors are all alike.
_HOPELESS = 1e3
# Paired values: the most entries of a working matrix, and the most effects that are fitted to a replicate.
_MOST_ENTRIES, _MOST_EFFECTS = 2**21, 256
_TINY = 1e-300

# From the arms' counts to the log of the fall in risk for one more draw of each, up to a constant.
LogWorth: TypeAlias = Callable[[Vector], Vector]


class Challenger(Algorithm):
    """A heuristic, so it certifies nothing. It learns the spreads from the values alone."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        needs.no_delta(task, "challenger")
        if np.isinf(Allowance.left_by(task, self.tally.counts).room).all():
            raise Error("algorithm 'challenger' needs an end: a budget, items, or a max_cost and prices")
        sigma = task.noise.sigma if task.noise else None
        self._exact = np.zeros(len(self.fixed), dtype=bool) if sigma is None else np.equal(sigma, 0)
        self._fit = PairedFit.empty(task.sets, self._exact) if task.paired else None
        self._surprise = 0.0  # the farthest that any value has been from its arm's mean

    @classmethod
    def taking_over(cls, other: Algorithm) -> Challenger:
        """One that stands where another algorithm on independent values does, only to plan its next round."""
        heir = cls(replace(other.task, delta=None))
        heir.oracle, heir.tally, heir.fixed, heir.round = other.oracle, other.tally, other.fixed, other.round
        return heir

    @classmethod
    def pairs_by_default(cls, sets: DecisionSet) -> bool:
        """For these, pairing costs next to nothing even if the arms share nothing."""
        return sets.quota_groups() is not None

    def plan(self) -> Plan | None:
        counts = self._counts
        allowance = Allowance.left_by(self.task, counts)
        if not allowance.room.any():
            return None
        margins = challengers(self.oracle, self.estimates(), self.fixed)
        ceiling = self._ceiling(allowance, margins)
        wanted = ceiling > counts
        if not wanted.any() or (counts[wanted].all() and np.isinf(allowance.times(wanted.astype(float)))):
            return None  # arms that are free and endless are drawn only while others are
        log_worth: LogWorth = _evenly
        if counts[ceiling > 0].all():
            log_worth = self._paired_risk(margins, self._fit, allowance) if self._fit else self._risk(margins)
        rng = np.random.default_rng([self.task.seed, self.round, 0])  # a resumed run must repeat it
        return allowance.round_off(self._share(log_worth, allowance, ceiling) - counts, rng)

    def absorb(self, plan: Plan, values: Vector) -> None:
        super().absorb(plan, values)
        if self._fit is None:
            deviations = values - self.tally.means[plan.arms].repeat(plan.counts)
            self._surprise = max(self._surprise, float(np.abs(deviations).max()))
        else:
            self._fit.streams.extend(plan.arms, plan.counts, values)
            self._fit = replace(self._fit, means=self.tally.estimates())

    def judge(self) -> Finding:
        is_last = not Allowance.left_by(self.task, self._counts).room[self._counts > 0].any()
        oracle = Oracle(self.task.sets.thorough(), self.oracle.stats) if is_last else self.oracle
        return Finding(best_set(oracle, self.estimates(), self.fixed).chosen, self.fixed)

    def estimates(self) -> Vector:
        return super().estimates() if self._fit is None else self._fit.estimates

    @property
    def _counts(self) -> Integers:
        """With the values that are missing, which only paired ones can be."""
        return self.tally.counts if self._fit is None else self._fit.streams.lengths

    def _ceiling(self, allowance: Allowance, margins: Margins) -> Vector:
        """The most that each arm's count may be after this round."""
        counts, logged = self._counts, self.task.logged
        # An arm that is in every set, or in none, cannot change the answer.
        ceiling = np.where(np.isfinite(margins.loss), counts + allowance.room, counts)
        ceiling = np.where(self._exact, np.clip(1, counts, ceiling), ceiling)
        if logged is not None and (np.minimum(ceiling, logged) > counts).any():
            return np.asarray(np.clip(logged, counts, ceiling))
        return ceiling

    def _risk(self, margins: Margins) -> LogWorth:
        """Σ exp(−z²/2) over the arms' challengers, where z is the leader's lead in standard errors."""
        tally, (owners, members) = self.tally, margins.differences()
        typical, variances = _shrunk(tally.squares, tally.counts, self._surprise, tally.means)

        def variance_of_leads(counts: Vector | float) -> Vector:
            of_means = np.where(self._exact, 0, variances) * self._variance_of_mean(counts)
            return np.asarray(np.bincount(owners, of_means[members], len(of_means)), dtype=float)

        leads = _leads(margins) / np.sqrt(typical) + np.sqrt(variance_of_leads(self._typical_count()))

        def log_worth(counts: Vector) -> Vector:
            own = _log_fall(leads, variance_of_leads(counts))
            top = own.max()
            total = np.bincount(members, np.exp(own - top)[owners], len(counts))
            # Where the sum underflows, the arm's own challenger stands for it.
            pressure = np.where(total > _TINY, np.log(total + _TINY) + top, own)
            return np.asarray(pressure + np.log(variances / counts**2))

        return log_worth

    def _paired_risk(self, margins: Margins, fit: PairedFit, allowance: Allowance) -> LogWorth:
        """On shared replicates a lead is as good as its least drawn arm, so its arms go together."""
        owners, members = margins.differences()
        squares, shared, surprise = fit.spreads(owners, members, margins.chosen)
        typical, variances = _shrunk(squares, shared, surprise, self.estimates())
        finest = PAIRED_WIDENING * np.sqrt(variances * self._variance_of_mean(self._typical_count()))
        leads = (_leads(margins) / np.sqrt(typical) + finest)[owners]
        price = _steering_price(allowance)
        log_shares = np.log(price[members] / np.bincount(owners, price[members])[owners])

        def log_worth(counts: Vector) -> Vector:
            variance = variances[owners] * self._variance_of_mean(counts)[members]
            each = _log_fall(leads, variance) + np.log(variances[owners] / counts[members] ** 2) + log_shares
            worth = np.full(len(counts), each.min())
            np.maximum.at(worth, members, each)
            return worth

        return log_worth

    def _variance_of_mean(self, counts: Vector | float) -> Vector:
        """For values of variance 1. A mean of n out of N items has 1/n − 1/N."""
        whole = np.zeros(len(self.fixed)) if self.task.pool_sizes is None else 1 / self.task.pool_sizes
        return np.maximum(1 / counts - whole, 0)

    def _typical_count(self) -> float:
        """That of the arm which a random draw went to.

        Each lead is widened by its standard error at this count. Otherwise a pair that looks tied takes every
        draw, although no affordable number would separate a pair as close as it looks.
        """
        counts = self._counts.astype(float)
        return float(counts @ counts / counts.sum())

    def _share(self, log_worth: LogWorth, allowance: Allowance, ceiling: Vector) -> Vector:
        """Each arm's count after the round. A long round is shared in steps, as if the means stayed put."""
        task, counts, price = self.task, self._counts, _steering_price(allowance)
        before = float(price @ counts)
        total = before + allowance.left
        size = _step(before, total)
        if task.rounds is not None:
            size = allowance.left / max(task.rounds - self.round, 1)
        planned: Vector = np.clip(1.0, counts, ceiling)
        spent = 0.0
        while price @ planned > (1 + 1e-9) * spent:  # until all arms are at their ceilings
            spent, added = float(price @ planned), planned - counts
            missing = max(np.ceil(task.min_round - added.sum() - 1e-6), 0)
            wanted = (
                min(max(size, float(price @ added + missing * price.mean())), allowance.left) - price @ added
            )
            if added.any() and wanted <= 1e-9 * spent:
                break
            step = min(float(wanted), _step(spent, total) + price.min())
            planned = np.clip(LEAST_SHARE * spent / price.sum(), planned, ceiling)
            step -= float(price @ planned) - spent
            urgency = (log_worth(np.maximum(planned, 1)) - np.log(price)) / STIFFNESS
            planned = _raise_most_urgent(planned, urgency, ceiling, price, step)
        return planned


@dataclass(frozen=True)
class PairedFit:
    """What paired values say of the means and of the leads' spreads, after one round."""

    exact: Mask  # arms whose one value is their mean
    effects: Vector  # a row for each group of arms that may move together within a replicate
    streams: Streams
    means: Vector  # the plain ones

    @classmethod
    def empty(cls, sets: DecisionSet, exact: Mask) -> PairedFit:
        """The groups are all arms, and those of each of the family's equations, unless there are too many."""
        width = len(exact)
        effects, rows = np.full((1, width), width**-0.5), equations(sets, np.arange(width))
        rows = rows[np.flatnonzero(abs(rows).sum(axis=1) == rows.sum(axis=1))]  # a balance is no group
        if 1 < rows.shape[0] <= min(_MOST_EFFECTS, _MOST_ENTRIES // width):
            effects = np.vstack([effects, rows.toarray()])
        return cls(exact, effects, Streams(width), np.zeros(width))

    @cached_property
    def estimates(self) -> Vector:
        """Each arm's mean, less the luck of its replicates, which the arms that have had more of them show.

        This is the least-squares fit of a mean to each arm and of effects to each replicate.
        """
        means, deviations = self._centred
        counts, sums = np.where(self.exact, 0, self.streams.lengths), np.append(0, deviations.cumsum())
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        starts, effects = self.streams.starts[order], self.effects[:, order]
        cuts = [0, *(np.flatnonzero(np.diff(counts[order])) + 1).tolist(), len(order)]
        luck, normal = np.zeros(len(order)), 1e-9 * np.eye(len(effects))
        for before, first, end in zip(cuts, cuts[1:], cuts[2:], strict=False):
            normal += effects[:, before:first] @ effects[:, before:first].T
            count = counts[order[first]]
            surplus = (sums[starts[:first] + count] - sums[starts[:first]]) / count + luck[:first]
            luck[first:end] = np.linalg.solve(normal, effects[:, :first] @ surplus) @ effects[:, first:end]
        return np.asarray(means - np.bincount(order, luck, len(means)))

    def spreads(self, owners: Integers, members: Integers, leader: Mask) -> tuple[Vector, Integers, float]:
        """For each lead, Σ (D − mean)² and the replicates that its arms share; and the largest |D − mean|."""
        counts = self.streams.lengths
        varying = np.flatnonzero((~self.exact & (counts > 0))[members])
        varying = varying[owners[varying].argsort(kind="stable")]
        owners, members = owners[varying], members[varying]
        shared = np.zeros(len(leader), dtype=np.int64)
        shared[owners] = counts.max()
        np.minimum.at(shared, owners, counts[members])
        squares, surprise, deviations = np.zeros(len(leader)), 0.0, self._centred[1]
        for count in np.unique(shared[owners]).tolist():
            leads, arms = (column[shared[owners] == count] for column in (owners, members))
            leads, firsts = np.unique(leads, return_index=True)
            shared[leads] = used = min(count, max(_MOST_ENTRIES // len(arms), 2))
            block = deviations[self.streams.starts[arms, None] + np.arange(used)]
            differences = np.add.reduceat(block * (2.0 * leader[arms, None] - 1), firsts)
            differences -= differences.mean(axis=1, keepdims=True)
            squares[leads] = np.square(differences).sum(axis=1)
            surprise = max(surprise, float(np.abs(differences).max()))
        return squares, shared, surprise

    @cached_property
    def _centred(self) -> tuple[Vector, Vector]:
        """The means, and the values less their means. A missing value is as the others on its replicate."""
        means, counts = self.means, self.streams.lengths
        deviations = self.streams.values - means.repeat(counts)
        if (missing := np.isnan(deviations)).any():
            arms = np.arange(len(means)).repeat(counts)
            places = np.arange(len(arms)) - self.streams.starts[arms]
            deviations[missing] = 0
            for _ in range(30):  # alternating least squares
                deviations[missing] = (np.bincount(places, deviations) / np.bincount(places))[places[missing]]
                shift = np.bincount(arms, deviations, len(means)) / np.maximum(counts, 1)
                means, deviations = means + shift, deviations - shift[arms]
        return means, deviations


def _leads(margins: Margins) -> Vector:
    """The leader's lead over each arm's challenger, or over the best that a slow oracle has found."""
    found = margins.loss if margins.found_loss is None else margins.found_loss
    return np.where(np.isfinite(found), found, margins.loss).clip(0)


def _log_fall(leads: Vector, variance: Vector) -> Vector:
    """The log of the fall in exp(−z²/2) with the variance of a lead, up to a slowly changing factor."""
    error = np.sqrt(variance + _TINY)
    return np.asarray(-((np.minimum(leads, _HOPELESS * error) / error) ** 2) / 2 - 2 * np.log(error))


def _shrunk(squares: Vector, counts: Integers, surprise: float, means: Vector) -> tuple[float, Vector]:
    """The typical variance, and each one over it, drawn towards 1. Until any spread shows, that of `means`.

    A run of equal values proves little where others show rare jumps. So each variance is given imaginary
    values of the typical one, whose squares add up to that of the largest deviation seen anywhere.
    """
    repeated = counts > 1
    typical = (
        (squares[repeated] / (counts[repeated] - 1)).mean() if squares.any() else means[counts > 0].var()
    )
    typical = float(typical) + _TINY
    imaginary = max(surprise**2 / typical, 1)
    return typical, (squares / typical + imaginary) / (np.maximum(counts - 1, 0) + imaginary)


def _steering_price(allowance: Allowance) -> Vector:
    price = allowance.price
    return np.where(price > 0, price, FREE_PRICE * price[price > 0].min())


def _step(spent: float, total: float) -> float:
    """Early steps can be coarse, since what they misplace is small beside the total."""
    return min(FIRST_GROWTH * spent, LAST_GROWTH * math.sqrt(spent * total))


def _evenly(counts: Vector) -> Vector:
    """The log worth of a draw while all arms look alike: the fall in 1/n."""
    return -2 * np.log(counts)


def _raise_most_urgent(
    counts: Vector, urgency: Vector, ceiling: Vector, price: Vector, step: float
) -> Vector:
    """Spend `step`: each count grows by the share (urgency − level), at most to double or to its ceiling."""
    most = np.minimum(ceiling / np.maximum(counts, 1) - 1, 1).clip(0)
    # The cost is piecewise linear in the level, and bends where an arm starts or stops growing.
    bends = np.concatenate([-urgency, most - urgency])
    order = bends.argsort()
    slopes = np.concatenate([price * counts, -price * counts])[order].cumsum().clip(0)
    costs = np.concatenate([[0], (slopes[:-1] * np.diff(bends[order])).cumsum()])
    growth: Vector = np.clip(urgency + np.interp(step, costs, bends[order]), 0, 1)
    return np.minimum(counts * (1 + growth), ceiling)
