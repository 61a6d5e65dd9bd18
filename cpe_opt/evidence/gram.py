"""Paired evidence for families too large to list: an e-process for each side of each arm.

Within a replicate the arms may depend on each other in any way, so e-processes are averaged and never
multiplied. What cancels between sets is projected away first. docs/method.md has the proof.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpe_opt.evidence.replicates import Projector
from cpe_opt.evidence.scores import SIGNS
from cpe_opt.noise import Range
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector, lead
from cpe_solvers.family import Family
from cpe_solvers.oracle import Oracle
from cpe_solvers.rounding import relative_error, rounding_allowance
from cpe_solvers.version_space import Constraint

# The share of an e-process that the worst value may take, before and after its common part is subtracted.
RISK, MOST_RISK = 0.8, 0.92
# Gram matrices are kept for blocks of this many arms, so that time and memory grow only as the arms do.
GRAM_BLOCK = 512


def reach_below(centres: Vector, ends: Range) -> Vector:
    """How far each side's signed value can be below its centre."""
    return np.stack([centres - ends.low, ends.high - centres])


@dataclass(frozen=True)
class Batch:
    """Replicates as bets read them. Arrays are indexed by replicate, side and arm, or by the last two."""

    centres: Vector  # signed, and known before the batch
    # One of the two: how far a value can be below its centre, or a bound on each sub-Gaussian variance.
    reach: Vector | None
    variances: Vector | None
    deviations: Vector  # of the signed values from the centres; a missing value is at its worst
    common: Vector  # a part of the deviations that cancels between sets
    weight: float  # how many times the batch counts the means: once a replicate, or more in a finite pool
    earlier: Vector  # in a finite pool, what the earlier items add to the batch's total
    magnitude: float  # of the numbers that went into the above, for rounding


class Centring:
    """The open arms' totals so far, from which each batch's centres are taken."""

    def __init__(self, family: Family, pool_size: int | None, empirical: bool) -> None:
        self._pool_size, self._empirical = pool_size, empirical
        self.count = 0  # replicates
        self._totals = np.zeros((2, len(family.arms)))  # signed, with missing values at their worst
        self._project = Projector(family)

    def means(self) -> Vector:
        """For the open arms. A missing value counts as the middle of its range."""
        return np.asarray((self._totals[0] - self._totals[1]) / (2 * max(self.count, 1)))

    def centres(self, arms: Integers, ends: Range) -> Vector:
        """What the next values of these arms, or their residuals, are expected to be."""
        if not self.count:
            return (ends.low + ends.high) / 2
        means = self.means()[arms]
        return (self._project(arms, means) if self._empirical else means).clip(ends.low, ends.high)

    def add(self, arms: Integers, values: Vector, bounds: Range | Vector) -> Batch:
        """Take in replicates, one a row. A range holds the values, or their residuals if `empirical`."""
        reach = variances = None
        if isinstance(bounds, Range):
            centres = self.centres(arms, bounds)
            reach = reach_below(centres, bounds)
        else:
            centres, variances = self.means()[arms], bounds
        missing = np.isnan(values)
        filled = np.where(missing, centres, values)
        deviations = (self._project(arms, filled) if self._empirical else filled) - centres
        common = np.zeros_like(deviations)
        if reach is not None and not self._empirical:
            common = deviations - self._project(arms, deviations)
        shortfall = 0.0 if reach is None else missing[:, None] * reach
        signed = SIGNS * filled[:, None] - shortfall

        weights, earlier = np.ones(len(values)), np.zeros((2, len(arms)))
        if self._pool_size is not None:
            # An item's expected value is (N·mean − the total of the earlier ones) / the items left.
            left = self._pool_size - self.count - np.arange(len(values))
            before = self._totals[:, arms] + signed.cumsum(axis=0) - signed
            weights, earlier = self._pool_size / left, np.tensordot(1 / left, before, 1)
        self._totals[:, arms] += signed.sum(axis=0)
        self.count += len(values)
        magnitude = len(values) * float(np.abs(signed).max() + np.abs(centres).max()) + np.abs(earlier).max()
        return Batch(
            SIGNS * centres,
            reach,
            variances,
            SIGNS * deviations[:, None] - shortfall,
            SIGNS * common[:, None],
            float(weights.sum()),
            earlier,
            float(magnitude),
        )


class Bet:
    """An e-process for each side of each open arm. All gain the same stake, divided by a width of their own.

    With probability 1 − delta, at all times, each bound below holds for the best set.
    """

    def __init__(self, fixed: Face, widths: Vector, delta: float) -> None:
        self.arms, self.widths, self.delta = np.flatnonzero(fixed == OPEN), widths, delta
        self.count = 0  # replicates
        self.stake = 0.0  # B
        self.void = False  # a value was outside its range
        self._sums = np.zeros_like(widths)  # S = Σ stake × signed value
        self.penalties = np.zeros_like(widths)  # Λ = S less width × log e-value, were the means 0
        self._squares = 0.0  # Σ stake²/2, which gives the penalties of sub-Gaussian values
        self._magnitude = 0.0

    def narrow(self, arms: Integers) -> None:
        """Keep only these arms, as the others are settled."""
        if len(arms) < len(self.arms):
            self._keep(np.isin(self.arms, arms))

    def add(self, batch: Batch, stake: float) -> None:
        """Bet on a batch, at a stake that was chosen before it."""
        deviations = batch.deviations
        if batch.variances is not None:  # the latest bounds serve for the earlier values too
            self._squares += len(deviations) * stake**2 / 2
            self.penalties = self._squares * batch.variances / self.widths
        if batch.reach is not None:
            rates = stake / self.widths
            # Where the stake would risk too much, the centre moves toward the end of the range.
            returns = rates * deviations + np.maximum(rates * batch.reach - RISK, 0)
            if returns.min() <= -MOST_RISK:
                self.void = True
                return
            # Any share of the common part may go, so each replicate loses as much of it as is safe.
            strain = (rates * batch.common / (returns + MOST_RISK)).max(axis=(1, 2), keepdims=True)
            common = batch.common / np.maximum(strain, 1)
            deviations = deviations - common
            self._penalise(returns - rates * common)
        self._sums += stake * (deviations.sum(axis=0) + len(deviations) * batch.centres + batch.earlier)
        self._magnitude += stake * batch.magnitude
        self.stake += stake * batch.weight
        self.count += len(deviations)

    def _penalise(self, returns: Vector) -> None:
        self.penalties += self.widths * (returns - np.log1p(returns)).sum(axis=0)

    def _keep(self, kept: Mask) -> None:
        self.arms, self.widths = self.arms[kept], self.widths[:, kept]
        self._sums, self.penalties = self._sums[:, kept], self.penalties[:, kept]

    def _bounds(self, costs: Vector, arm_count: int) -> tuple[Vector, Vector]:
        """A lower and an upper end for each arm, once these costs are taken from the sums."""
        rounding = relative_error(self.count + len(self.arms)) * (self._magnitude + np.abs(costs))
        ends = np.zeros((2, arm_count))
        ends[:, self.arms] = SIGNS * (self._sums - costs - rounding) / self.stake
        return ends[0], ends[1]


class OpenBet(Bet):
    """Holds against any opponent: it averages the best set's upper sides and the other arms' lower ones."""

    def __init__(self, family: Family, fixed: Face, widths: Vector, delta: float) -> None:
        super().__init__(fixed, widths, delta)
        # Each e-process has the weight width / mass in the average, and the weights sum to at most 1.
        self._masses = np.full((2, 1), widths.max(axis=0).sum())
        if (size := family.common_size()) is not None:
            inside = size - np.count_nonzero(fixed == IN)
            lower, upper = np.sort(widths)[:, ::-1]
            outside = len(self.arms) - inside
            self._masses = 2 * np.array([[lower[: max(outside, 1)].sum()], [upper[: max(inside, 1)].sum()]])

    def constraint(self, leader: Mask, distance: float) -> Constraint:
        """Its gain is at least the leader's loss. It is tightest for rivals at about this distance."""
        low, high, slack = self._box(len(leader), distance)
        return Constraint(np.where(leader, low, high), slack)

    def exchanges(self, oracle: Oracle, leader: Mask, fixed: Face) -> Constraint:
        """For a matroid, whose best base wins every single exchange. A set loses 1 for each wrong arm."""
        low, high, slack = self._box(len(leader), 2)
        reach = high - low + slack + rounding_allowance(np.abs(low) + np.abs(high), fixed, 2)
        weights = np.zeros(len(leader))
        if (at_low := oracle.margins(low, fixed)) and (at_high := oracle.margins(high, fixed)):
            weights[(fixed == OPEN) & ~at_low.chosen & (at_low.loss > reach)] = -1
            weights[(fixed == OPEN) & at_high.chosen & (at_high.loss > reach)] = 1
        return Constraint(weights, lead(weights, leader, weights > 0))

    def _box(self, arm_count: int, distance: float) -> tuple[Vector, Vector, float]:
        # From log y <= y − 1, at the point where the e-values of that many arms hold all of the average.
        slack = distance * float(self.widths.mean())
        charges = self.widths * (np.log(self._masses / (slack * self.delta)) - 1)
        return *self._bounds(self.penalties + charges, arm_count), slack / self.stake


class FavouriteBet(Bet):
    """Holds against one opponent, the favourite, so it pays nothing for the number of arms.

    A rival stakes on its difference from the favourite, in inverse proportion to their distance in widths.
    The favourite must be on the face in every round that is added.
    """

    def __init__(
        self, family: Family, fixed: Face, widths: Vector, delta: float, favourite: Mask, with_gram: bool
    ) -> None:
        super().__init__(fixed, widths, delta)
        self._family, self.favourite = family, favourite
        blocks = np.array_split(self.arms, -(-len(self.arms) // GRAM_BLOCK)) if with_gram else []
        self._grams: list[Vector] = [np.zeros((len(block), len(block))) for block in blocks]
        self._last_split: tuple[tuple[int, int, float], tuple[Vector, float]] | None = None

    def constraint(self, leader: Mask, distance: float) -> Constraint:
        """Its gain is at least the favourite's loss. It is tightest for rivals at about this distance."""
        penalties, shared = self.split(distance)
        low, high = self._bounds(penalties - np.log(self.delta) * self.widths, len(leader))
        weights, slack = np.where(self.favourite, low, high), shared / self.stake
        if (leader != self.favourite).any():
            known = self._family.known(leader), self._family.known(self.favourite)
            slack += lead(weights, leader, self.favourite) + known[0] - known[1]
            slack += relative_error(len(self.arms)) * float(np.abs(weights).sum() + np.abs(known).sum())
        return Constraint(weights, slack)

    def split(self, distance: float) -> tuple[Vector, float]:
        """A rival's penalty, as a part for each arm on which it differs and a part that it pays once.

        The arms' own penalties allow for any dependence. The Gram matrix shows how much there has been.
        """
        own = self._own_side(self.penalties)
        if not self._grams or distance <= 2 * len(self._grams):
            return own, 0.0
        key = self.count, len(self.arms), distance
        if self._last_split is None or self._last_split[0] != key:
            rank, terms = int(len(self.arms) / distance), self.count + len(self.arms)
            parts, levels = zip(*(_spikes(gram, rank, terms) for gram in self._grams), strict=True)
            self._last_split = key, (np.concatenate(parts), sum(levels))
        spikes, level = self._last_split[1]
        return (spikes, level) if spikes.mean() + level / distance < own.mean() else (own, 0.0)

    def _penalise(self, returns: Vector) -> None:
        super()._penalise(returns)
        if self._grams:
            returns = self._own_side(returns)
            # For y >= −r, y − log(1 + y) <= y²·(−log(1 − r) − r)/r² (Fan, Grama and Liu 2015).
            worst = np.maximum(-returns.min(axis=1, keepdims=True), 0.01)
            curvature = (-np.log1p(-worst) - worst) / worst**2 * (1 + 1e-12)
            rows = returns * np.sqrt(curvature * self._own_side(self.widths))
            for gram, block in zip(self._grams, self._by_block(rows), strict=True):
                gram += block.T @ block

    def _keep(self, kept: Mask) -> None:
        super()._keep(kept)
        blocks = zip(self._grams, self._by_block(kept), strict=False)
        self._grams = [gram[np.ix_(block, block)] for gram, block in blocks if block.any()]

    def _by_block(self, columns: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(columns, np.cumsum([len(gram) for gram in self._grams[:-1]], dtype=int), axis=-1)

    def _own_side(self, both: Vector) -> Vector:
        return np.where(self.favourite[self.arms], both[..., 0, :], both[..., 1, :])


def _spikes(gram: Vector, rank: int, terms: int) -> tuple[Vector, float]:
    """Diag(S) and a level with gram <= S + level·I, where S is positive semidefinite and of this rank."""
    from scipy.linalg import eigh

    size = len(gram)
    values, vectors = eigh(gram, subset_by_index=(max(size - 1 - rank, 0), size - 1), check_finite=False)
    rounding = size * relative_error(terms) * float(np.trace(gram))
    return vectors**2 @ (values - values[0]), float(values[0]) + rounding
