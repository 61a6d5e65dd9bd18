"""The wealths for independent values. docs/method.md proves that each is a supermartingale for a best set."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from cpe_opt.evidence.scores import Scores
from cpe_opt.evidence.wealth import Bets, Bound
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.version_space import Constraint

_ARMS_AT_ONCE = 4096  # keeps the temporaries in the processor's cache


class ArmWealth:
    """Bets on single arms, which may be measured in any way at all.

    A set's own arms bet on side 1 and the others on side 0. Each has an e-process E, mixed over the stakes
    as in `log_prior`. A set's wealth is Π (1 + odds·E)/(1 + odds). Where all sets have one size, one side
    may be `summed` instead, as (1 + odds·ΣE)/(1 + odds·arms): cheaper for one swap, dearer for several.
    `odds`, `summed` and `most_arms`, the most arms that can bet on a side, have an entry for each side.
    """

    def __init__(
        self, scores: Scores, delta: float, log_prior: Vector, odds: Vector, most_arms: Vector, summed: Mask
    ) -> None:
        arm_count = len(scores.tally.counts)
        self._scores = scores
        self._log_prior = (log_prior + np.log(odds)[:, None])[..., None]
        self._summed = summed
        # For a best set, Σ max(0, log(odds·E)) stays below this. Of a summed side, one arm counts.
        costs = np.where(summed, np.log1p(odds * most_arms), most_arms * np.log1p(odds))
        self.budget = float(costs.sum()) - math.log(delta)
        # Where the tangents touch. A summed side has the wider bounds, so most of the budget goes there.
        self._levels = self.budget * (np.where(summed, 0.9, 0.1) if summed.any() else np.full(2, 0.2))
        self._parts = np.zeros((scores.parts, *log_prior.shape, arm_count))
        self._staked = np.zeros((*log_prior.shape, arm_count))
        # A line below each log(odds·E), as a function of the mean m: (root − m)/width.
        self.roots = np.full((2, arm_count), -np.inf)
        self.widths = np.zeros((2, arm_count))

    def add(self, arms: Integers, parts: Vector, staked: Vector) -> None:
        columns = _columns(arms, self.roots.shape[1])
        self._parts[..., columns] += parts
        self._staked[..., columns] += staked

    def refresh(self, arms: Integers) -> None:
        """Take new tangents. The function is convex, so any tangent is below it."""
        levels = self._levels
        for first in range(0, len(arms), _ARMS_AT_ONCE):
            some = arms[first : first + _ARMS_AT_ONCE]
            columns = _columns(some, self.roots.shape[1])
            staked = self._staked[..., columns]
            logs = self._scores.total(self._parts[..., columns], some) + self._log_prior
            usable = np.asarray(((staked > 0) & np.isfinite(logs)).all(axis=1))
            if not usable.all():
                staked, logs = np.where(usable[:, None], staked, 1.0), np.where(usable[:, None], logs, 0.0)
            logs -= levels[:, None, None]
            point = (logs / staked).max(axis=1)
            logs -= staked * point[:, None]
            mix = np.exp(logs.clip(-700, 0, out=logs), out=logs)
            total = mix.sum(axis=1)
            widths = total / (mix * staked).sum(axis=1)
            self.roots[:, columns] = np.where(
                usable, point + (levels[:, None] + np.log(total)) * widths, -np.inf
            )
            self.widths[:, columns] = widths

    def edges(self, answer: Mask, arms: Integers, shared_width: float) -> Vector:
        """Signed bounds on the means: from below for the answer's arms, and from above for the others.

        They hold together, but for one shortfall of at most `budget × shared_width` in their sum.
        """
        sides = 1 - answer[arms]
        own = self.budget * np.maximum(self.widths[sides, arms] - shared_width, 0)
        edges: Vector = np.maximum(self.roots[sides, arms] - own, self._scores.certain()[sides, arms])
        return edges

    def bound(self, answer: Mask, arms: Integers, shared_width: float, rounding: float) -> Bound | None:
        edges = self.edges(answer, arms, shared_width)
        if not np.isfinite(edges).all():
            return None
        edges -= rounding * (np.abs(edges) + self.budget * self.widths[1 - answer[arms], arms])
        slack = self.budget * shared_width * (1 + rounding)
        if self._summed.any():  # every rival differs on an arm of that side, and each of them may fall short
            edges, slack = edges - slack * self._summed[1 - answer[arms]], 0.0
        weights = np.zeros(len(answer))
        weights[arms] = np.where(answer[arms], edges, -edges)
        return Bound(Constraint(weights, slack))


@dataclass
class Account:
    """A share of delta, spread over the stakes, with which every set bets against a moving opponent."""

    log_shares: Vector
    parts: Vector
    staked: Vector
    known: Vector  # Σ stake × the opponent's known term
    # For each opponent so far, by its bytes, the stakes of the rounds that it played.
    played: dict[bytes, Vector] = field(default_factory=dict)


class SetWealth:
    """Bets on differences between sets. In a round, every open arm must carry the same total stake."""

    def __init__(self, scores: Scores, arms: Integers, stake_count: int) -> None:
        self._scores, self._arms = scores, arms
        self._shape = (scores.parts, 2, stake_count, len(arms))
        self._place = np.zeros(len(scores.tally.counts), np.int64)
        self._place[arms] = np.arange(len(arms))

    def open(self, log_shares: Vector) -> Account:
        return Account(log_shares, np.zeros(self._shape), *np.zeros((2, len(log_shares))))

    def bet(
        self,
        account: Account,
        arms: Integers,
        parts: Vector,
        stakes: Vector,
        opponent: Mask | None,
        known: float = 0.0,
    ) -> None:
        """Add a round against a set of the face, with its known term, or against all neighbours."""
        if opponent is not None:
            # A set wins on the opponent's arms that it lacks, and loses on its own arms that are not those.
            parts = parts * np.stack([opponent[arms], ~opponent[arms]])[:, None]
            key = opponent.tobytes()
            account.played[key] = account.played.get(key, 0.0) + stakes
            account.known += stakes * known
        account.parts[..., _columns(self._place[arms], len(self._arms))] += parts
        account.staked += stakes

    def against_opponents(
        self, accounts: list[Account], answer: Mask, known: float, rounding: float
    ) -> Bets | None:
        """A row for each account and stake. Only the rounds against the answer earn a bonus."""
        held, rows = answer[self._arms].astype(float), []
        slopes = np.empty((len(accounts), *self._shape[2:]))
        for account, own in zip(accounts, slopes, strict=True):
            lower, upper = totals = self._scores.total(account.parts, self._arms)
            size = np.abs(totals).sum(axis=(0, 2)) + np.abs(account.known) + account.staked * abs(known)
            if not np.isfinite(size).all():  # a variance has no bound yet
                return None
            np.subtract(lower, upper, out=own)
            base = (
                account.log_shares
                + lower @ (1 - held)
                + upper @ held
                + account.known
                - account.staked * known
            )
            bonus = account.played.get(answer.tobytes(), 0 * account.staked)
            rows.append([base - rounding * size, account.staked, bonus])
        base, stakes, bonus = np.concatenate(rows, axis=1)
        return Bets(answer, known, self._arms, base, slopes.reshape(len(base), -1), stakes, bonus, rounding)

    def against_neighbours(
        self, account: Account, answer: Mask, charge: float, nearest: int, rounding: float
    ) -> Bets | None:
        """`charge`, for each arm on which two sets differ, pays for the union over a set's neighbours."""
        totals = self._scores.total(account.parts, self._arms) - charge
        if not np.isfinite(totals).all():
            return None
        slopes = np.where(answer[self._arms], totals[0], -totals[1])
        stakes = account.staked
        return Bets(answer, 0.0, self._arms, account.log_shares, slopes, stakes, stakes, rounding, nearest)


def neighbour_charge(log_counts: Vector, delta: float) -> float:
    """About the least c, and never less, with Σ_d count_d·exp(−c·d) <= delta."""
    distances = np.flatnonzero(log_counts > -np.inf)
    log_ratios = log_counts[distances] - math.log(delta)
    # The largest term alone must fit, and it is enough that each is within an equal share.
    low, high = (((log_ratios + math.log(n)) / distances).max() for n in (1, len(distances)))
    charges = np.linspace(low, high, 48) + 1e-9
    unions = np.logaddexp.reduce(log_ratios - charges[:, None] * distances, axis=1)
    return float(charges[np.argmax(unions <= 0)])


def _columns(arms: Integers, width: int) -> Integers | slice:
    return slice(None) if len(arms) == width else arms  # a slice is far quicker
