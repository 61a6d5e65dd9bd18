"""The e-process for paired values: a rival bets on an opponent's lead over it, one replicate at a time.

Nothing is assumed about how arms depend on each other within a replicate. docs/method.md has the proof.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from cpe_opt.evidence.replicates import Streams
from cpe_opt.evidence.scores import chi_square_floor
from cpe_opt.noise import Range
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.rounding import relative_error

# From each duel's mean lead, with the tolerance, its squared standard error and the variance of one more
# replicate, a stake. Any rule will do, since it sees only earlier replicates.
StakeRule: TypeAlias = Callable[[Vector, Vector, Vector], Vector]

# Of a wealth, on one replicate; more where the range is a working one, whose ends no value has reached.
MOST_AT_RISK, PADDED_AT_RISK = 0.88, 0.99
# The variance counts one lead of this share of the worst, which may yet come; less where that is padded.
UNSEEN_LEAD, PADDED_LEAD = 0.6, 0.25
WARM_UP = 4  # replicates that give an unknown variance its first, cautious term
_CELLS_AT_ONCE = 1 << 14


class Contrast(NamedTuple):
    """An opponent less each of some rivals, on the arms where any of them differs."""

    arms: Integers
    held: Mask  # which of them the opponent has
    matrix: Vector | None  # None if all are single arms: the opponent first, and then a rival each

    @classmethod
    def of_arms(cls, opponent: int, rivals: Integers) -> Contrast:
        return cls(np.append(opponent, rivals), np.arange(len(rivals) + 1) == 0, None)

    @classmethod
    def of_sets(cls, opponent: Mask, rivals: Mask) -> Contrast:
        arms = np.flatnonzero((rivals != opponent).any(axis=0))
        return cls(arms, opponent[arms], 1.0 * opponent[arms] - rivals[:, arms])

    def lead(self, values: Vector) -> Vector:
        """⟨x, u − v⟩ for each rival v."""
        return values[0] - values[1:] if self.matrix is None else self.matrix @ values

    def apart(self, values: Vector) -> Vector:
        """The sum over the arms on which each rival differs."""
        return values[0] + values[1:] if self.matrix is None else np.abs(self.matrix) @ values

    def worst(self, ends: Range) -> Vector:
        """The end of each arm's range that is worse for the opponent."""
        return np.where(self.held, ends.low[self.arms], ends.high[self.arms])


@dataclass(frozen=True)
class DuelNoise:
    """What is known of a lead: a range for each arm, or a sub-Gaussian scale, or only that it is Gaussian."""

    ends: Range | None = None
    sigma: Vector | None = None
    log_variance_risk: float = 0.0  # for Gaussian leads, of the chance that a duel underrates its variance
    # The ends are a working range for what is left of the values once their common part is taken off.
    empirical: bool = False
    pool_size: int | None = None


class _Stretch(NamedTuple):
    """Some replicates of a contrast's duels. Each is a column, and each rival a row."""

    leads: Vector  # D
    tolerances: Vector  # ε
    # What came before each replicate: how many others, and the sums of their D and D².
    counts: Integers
    totals: Vector
    squares: Vector


class Duels:
    """Scores one opponent against rivals, which are numbered. It remembers their sums, and nothing else."""

    def __init__(self, streams: Streams, rival_count: int, rule: StakeRule) -> None:
        self._streams, self._rule = streams, rule
        self._done = np.zeros(rival_count, np.int64)
        self._sums = np.zeros((2, rival_count))  # of the lead and of its square, over so many replicates

    def score(
        self, rivals: Integers, contrast: Contrast, start: int, tolerances: Vector, noise: DuelNoise
    ) -> Vector:
        """The log factor and the stake, in two rows, over a replicate for each tolerance from `start` on.

        If the opponent's mean trails a rival's by g, of either sign, exp(log factor + stake·g) is an e-value.
        """
        end, step = start + len(tolerances), max(_CELLS_AT_ONCE // len(rivals), 1)
        sums, scores = self._sums[:, rivals], np.zeros((2, len(rivals)))
        if (self._done[rivals] != start).any():
            sums[:] = 0
            for first in range(0, start, 8 * step):
                leads = contrast.lead(self._values(contrast, first, min(first + 8 * step, start), noise))
                sums += [leads.sum(axis=1), np.square(leads).sum(axis=1)]
        bet = self._gaussian if noise.ends is None else self._bounded
        for first in range(start, end, step):
            last = min(first + step, end)
            leads = contrast.lead(values := self._values(contrast, first, last, noise))
            running = np.empty((2, len(rivals), last - first + 1))
            running[..., 0], running[0, :, 1:], running[1, :, 1:] = sums, leads, leads * leads
            sums = running.cumsum(axis=2, out=running)[..., -1]
            slack, counts = tolerances[first - start : last - start], np.arange(first, last)
            logs, stakes = bet(contrast, _Stretch(leads, slack, counts, *running[..., :-1]), noise)
            staked, size = stakes.sum(axis=1), contrast.apart(np.abs(values).max(axis=1))
            rounding = relative_error(len(contrast.arms) + last * (noise.pool_size is not None))
            scores[0] += logs.sum(axis=1) - staked * size * rounding
            scores[1] += staked
        self._done[rivals], self._sums[:, rivals] = end, sums
        return scores

    def _values(self, contrast: Contrast, start: int, end: int, noise: DuelNoise) -> Vector:
        """A missing value is at its worst, which can only lower a factor."""
        values = self._streams.block(contrast.arms, start, end)
        if noise.ends is not None and (missing := np.isnan(values)).any():
            return np.where(missing, contrast.worst(noise.ends)[:, None], values)
        return values

    def _bounded(self, contrast: Contrast, stretch: _Stretch, noise: DuelNoise) -> tuple[Vector, Vector]:
        """A factor is e^(−θε)·(1 + θ(D + ε)), which is Kelly's bet where g is the tolerance ε."""
        assert noise.ends is not None
        leads, slack, counts, totals, squares = stretch
        reach = -contrast.lead(contrast.worst(noise.ends))[:, None]  # R
        if noise.empirical:
            reach = np.maximum(reach, -leads.min(axis=1, keepdims=True))
        width = contrast.apart((noise.ends.high - noise.ends.low)[contrast.arms])[:, None]
        at_risk, unseen = (PADDED_AT_RISK, PADDED_LEAD) if noise.empirical else (MOST_AT_RISK, UNSEEN_LEAD)
        seen = np.maximum(counts, 1.0)
        means = totals / seen
        variances = (np.maximum(squares - totals * means, 0) + (unseen / 2 * width) ** 2) / seen
        weights: Vector | float = 1.0
        if noise.pool_size is not None:  # what the items still to come must average, if the pool's mean is −g
            weights = noise.pool_size / (left := noise.pool_size - counts)
            leads, reach = leads + totals / left, reach - totals / left
        # A rival that cannot gain on this replicate is still staked against as if it could, a little.
        reach = np.maximum(reach, 1e-3 * width + 1e-9 * np.abs(reach))
        slack = np.minimum(slack * weights, reach / 2)
        stakes = self._rule(means * weights + slack, variances * (weights / seen), variances + 1e-300)
        stakes = np.minimum(stakes, at_risk / np.maximum(reach - slack, 1e-150))
        return np.log1p(stakes * (leads + slack)) - stakes * slack, stakes * weights

    def _gaussian(self, contrast: Contrast, stretch: _Stretch, noise: DuelNoise) -> tuple[Vector, Vector]:
        """A factor is exp(θD − θ²s²/2), where s bounds the lead's sub-Gaussian scale."""
        leads, slack, counts, totals, squares = stretch
        seen = np.maximum(counts, 1.0)
        means = totals / seen
        usable: Mask | bool = True
        if noise.sigma is not None:
            variances = contrast.apart(noise.sigma[contrast.arms])[:, None] ** 2
        elif counts[-1] < WARM_UP:
            return np.zeros_like(leads), np.zeros_like(leads)
        else:
            # The arms' own spread counts once, or a run of equal leads would pass for no variance at all.
            first = contrast.apart(np.ptp(self._streams.block(contrast.arms, 0, WARM_UP), axis=1))[:, None]
            squares = squares * (1 + relative_error(int(counts[-1]))) - totals * means
            floor = chi_square_floor(counts - 1, noise.log_variance_risk)
            usable = (counts >= WARM_UP) & (floor > 0) & (first > 1e-100)
            variances = (np.maximum(squares, 0) + (UNSEEN_LEAD * first) ** 2) / np.where(floor > 0, floor, 1)
        variances = np.maximum(variances, 1e-12 * (means**2 + slack**2) + 1e-200)
        stakes = self._rule(means + slack, variances / seen, variances) * usable
        return stakes * (leads - stakes * variances / 2), stakes
