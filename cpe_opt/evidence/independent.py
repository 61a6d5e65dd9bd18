"""The wealths for independent values. docs/method.md proves that each is a supermartingale for a best set."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from cpe_opt.evidence.scores import Scores
from cpe_opt.evidence.wealth import Bets, Bound
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.version_space import Constraint

ARMS_AT_ONCE = 2048  # keeps the temporaries in the processor's cache


@dataclass(frozen=True, slots=True)
class Box:
    """Signed bounds on some arms' means: from below for the answer's arms, and from above for the others.

    Each mean is at least `certain`, and at least root − x·width, where the x ≥ 0 sum to less than `budget`.
    Of the `summed` arms, only the largest x counts in that sum.
    """

    answer: Mask
    arms: Integers
    roots: Vector
    widths: Vector
    certain: Vector
    summed: Mask
    budget: float

    def edges(self, shared_width: float) -> Vector:
        """Bounds that hold together, but for one shortfall of `budget × shared_width` in their sum."""
        return np.maximum(self.roots - self.budget * np.maximum(self.widths - shared_width, 0), self.certain)

    def bound(self, shared_width: float, rounding: float) -> Bound | None:
        edges = self.edges(shared_width)
        if not np.isfinite(edges).all():
            return None
        edges -= rounding * (np.abs(edges) + self.budget * self.widths)
        slack = self.budget * shared_width * (1 + rounding)
        if self.summed.any():  # every rival differs on such an arm, and each of them may fall short
            edges, slack = edges - slack * self.summed, 0.0
        weights = np.zeros(len(self.answer))
        weights[self.arms] = np.where(self.answer[self.arms], edges, -edges)
        return Bound(Constraint(weights, slack))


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
        self._scores, self._summed = scores, summed
        # For a best set, Σ max(0, log(odds·E)) stays below this. Of a summed side, one arm counts.
        costs = np.where(summed, np.log1p(odds * most_arms), most_arms * np.log1p(odds))
        self._budget = float(costs.sum()) - math.log(delta)
        # Where the tangents touch. A summed side has the wider bounds, so most of the budget goes there.
        self._levels = self._budget * (np.where(summed, 0.9, 0.1) if summed.any() else np.full(2, 0.2))
        self._parts = np.zeros((scores.parts, *log_prior.shape, arm_count))
        self._parts[0] = (log_prior + np.log(odds)[:, None])[..., None]
        self._staked = np.zeros((*log_prior.shape, arm_count))
        # A line below each log(odds·E), as a function of the mean m: (root − m)/width.
        self._roots, self._widths = np.full((2, arm_count), -np.inf), np.zeros((2, arm_count))
        self._stale = np.zeros((2, arm_count), dtype=bool)

    def add(self, arms: Integers, parts: Vector, staked: Vector) -> None:
        columns = _columns(arms)
        self._parts[..., columns] += parts
        self._staked[..., columns] += staked
        self._stale[:, columns] = True

    def promote(self, arms: Integers, odds: float, log_prior: Vector) -> None:
        """On the side that is not summed, give up these arms' bets and stake their cash at these odds."""
        side = int(self._summed.argmin())
        self._budget += len(arms) * math.log1p(odds)
        self._parts[:, side][..., arms] = 0.0
        self._parts[0, side][:, arms] = (log_prior + math.log(odds))[:, None]
        self._staked[side][:, arms] = 0.0
        self._stale[side, arms] = True

    def box(self, answer: Mask, arms: Integers) -> Box:
        sides = 1 - answer[arms]
        cells = sides * len(answer) + arms
        stale = self._stale.take(cells).nonzero()[0]
        for first in range(0, len(stale), ARMS_AT_ONCE):
            some = stale[first : first + ARMS_AT_ONCE]
            self._take_tangents(sides[some], arms[some])
        lines = self._roots.take(cells), self._widths.take(cells)
        certain = self._scores.certain().take(cells)
        return Box(answer, arms, *lines, certain, self._summed[sides], self._budget)

    def _take_tangents(self, sides: Integers, arms: Integers) -> None:
        """The function is convex, so any tangent is below it."""
        # Each arm's stakes lie in a row, so that its sums come out the same whichever arms are taken with it.
        staked, levels = self._staked[sides, :, arms], self._levels[sides]
        logs = self._scores.total(self._parts[:, sides, :, arms].transpose(1, 2, 0), arms).T - levels[:, None]
        usable: Mask | bool = True
        if not (staked.all() and np.isfinite(logs).all()):
            usable = np.asarray(((staked > 0) & np.isfinite(logs)).all(axis=1))
            staked, logs = np.where(usable[:, None], staked, 1.0), np.where(usable[:, None], logs, 0.0)
        point = (logs / staked).max(axis=1)
        mix = np.exp(np.minimum(np.maximum(logs - staked * point[:, None], -700), 0), order="C")
        total = mix.sum(axis=1)
        widths = total / np.multiply(mix, staked, order="C").sum(axis=1)
        self._roots[sides, arms] = np.where(usable, point + (levels + np.log(total)) * widths, -np.inf)
        self._widths[sides, arms] = widths * usable
        self._stale[sides, arms] = False


class SetWealth:
    """Bets on differences between sets. In a round, every open arm must carry the same total stake.

    An *account* is a share of delta, spread over the stakes. With it every set bets against a moving
    opponent, or against all of its neighbours. Arrays have the axes part × side × account × stake × arm.
    """

    def __init__(self, scores: Scores, arms: Integers, stake_count: int) -> None:
        self._scores, self._arms = scores, arms
        self._parts = np.zeros((scores.parts, 2, 0, stake_count, len(arms)))
        # By account and stake: the log share, the total stake, and what no open arm changes: the settled
        # arms' scores and Σ stake × the opponent's known term, with the size of those terms.
        self._log_shares, self._staked, self._sure, self._sure_size = np.zeros((4, 0, stake_count))
        # For each opponent so far, by its bytes, the stakes of the rounds that it played in each account.
        self._played: list[dict[bytes, Vector]] = []
        self._sides = np.zeros((2, 0, len(arms)), dtype=bool)  # on which each account bets in this round

    def open(self, log_shares: Vector) -> None:
        self._parts = np.pad(self._parts, [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)])
        self._log_shares = np.vstack([self._log_shares, log_shares])
        sums = self._staked, self._sure, self._sure_size
        self._staked, self._sure, self._sure_size = (np.vstack([each, 0 * log_shares]) for each in sums)
        self._played.append({})

    def stake(self, stakes: Vector, opponents: list[Mask | None], known: list[float]) -> None:
        """Begin a round. Each account's opponent is a set of the face, or None for all neighbours.

        The scores of every open arm must then be added.
        """
        self._sides = np.ones((2, len(opponents), len(self._arms)), dtype=bool)
        self._staked += stakes
        for account, (opponent, term) in enumerate(zip(opponents, known, strict=True)):
            if opponent is not None:
                # A set wins on the opponent's arms that it lacks, and loses on its own that are not those.
                self._sides[0, account] = held = opponent[self._arms]
                self._sides[1, account] = ~held
                played, key = self._played[account], opponent.tobytes()
                played[key] = played.get(key, 0.0) + stakes
                self._sure[account] += stakes * term
                self._sure_size[account] += stakes * abs(term)

    def add(self, arms: Integers, parts: Vector) -> None:
        columns = _columns(self._arms.searchsorted(arms))
        self._parts[..., columns] += parts[:, :, None] * self._sides[:, :, None, columns]

    def narrow(self, fixed: Face) -> None:
        """From now on, speak only of the sets of this face."""
        states = fixed[self._arms]
        if (is_open := states == OPEN).all():
            return
        lower, upper = self._scores.total(self._parts[..., ~is_open], self._arms[~is_open])
        earned = np.where(states[~is_open] == IN, upper, lower)
        self._sure += earned.sum(axis=-1)
        self._sure_size += np.abs(earned).sum(axis=-1)
        self._parts, self._arms = self._parts.compress(is_open, axis=-1), self._arms[is_open]

    def against_opponents(self, accounts: slice, answer: Mask, known: float, rounding: float) -> Bets | None:
        """A row for each account and stake. Only the rounds against the answer earn a bonus."""
        lower, upper = self._scores.total(self._parts[:, :, accounts], self._arms)
        staked, earned = self._staked[accounts], np.where(answer[self._arms], upper, lower)
        if not np.isfinite(lower.sum() + upper.sum() + self._sure_size[accounts].sum()):
            return None  # a variance has no bound yet
        size = np.abs(earned).sum(axis=-1) + self._sure_size[accounts] + staked * abs(known)
        base = self._log_shares[accounts] + earned.sum(axis=-1) + self._sure[accounts] - staked * known
        key, none = answer.tobytes(), np.zeros(staked.shape[1])
        bonus = np.concatenate([played.get(key, none) for played in self._played[accounts]])
        slopes = (lower - upper).reshape(len(bonus), -1)
        base -= rounding * size
        return Bets(answer, known, self._arms, base.ravel(), slopes, staked.flatten(), bonus, rounding)

    def against_neighbours(
        self, account: int, answer: Mask, charge: float, nearest: int, rounding: float
    ) -> Bets | None:
        """`charge`, for each arm on which two sets differ, pays for the union over a set's neighbours."""
        lower, upper = self._scores.total(self._parts[:, :, account], self._arms)
        slopes, stakes = np.where(answer[self._arms], lower - charge, charge - upper), self._staked[account]
        if not (stakes.all() and np.isfinite(slopes).all()):
            return None
        stakes = stakes.copy()
        return Bets(
            answer, 0.0, self._arms, self._log_shares[account], slopes, stakes, stakes, rounding, nearest
        )


def neighbour_charge(log_counts: Vector, delta: float) -> float:
    """About the least c, and never less, with Σ_d count_d·exp(−c·d) <= delta."""
    distances = np.flatnonzero(log_counts > -np.inf)
    log_ratios = log_counts[distances] - math.log(delta)
    # The largest term alone must fit, and it is enough that each is within an equal share.
    low, high = (((log_ratios + math.log(n)) / distances).max() for n in (1, len(distances)))
    charges = np.linspace(low, high, 48) + 1e-9
    unions = np.logaddexp.reduce(log_ratios - charges[:, None] * distances, axis=1)
    return float(charges[np.argmax(unions <= 0)])


def _columns(places: Integers) -> Integers | slice:
    """Ascending places, as a slice if they have no gap, which is far quicker."""
    first, last = int(places[0]), int(places[-1])
    return slice(first, last + 1) if last - first == len(places) - 1 else places
