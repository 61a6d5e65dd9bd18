"""Which bets to place on a paired family too large to list. These choices decide only the samples."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import compress

import numpy as np

from cpe_opt.algorithms.base import Notes
from cpe_opt.evidence.gram import RISK, FavouriteBet, OpenBet, Replicates, reach_below
from cpe_opt.noise import Range
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector, on_face
from cpe_solvers.oracle import Oracle
from cpe_solvers.version_space import Constraint

# A bet is sized for a horizon: this many times the replicates before it. It lives for a few horizons.
OPEN_HORIZON, FAVOURITE_HORIZON, FIRST_HORIZON = 8, 4, 100
LIFE = 4
# The next bet opens once the replicates have grown by these factors, and no earlier than the first renewal.
OPEN_RENEWAL, FAVOURITE_RENEWAL, FIRST_RENEWAL = 3, 2, 16
# The open bets' share of delta. In a matroid they settle arms by exchanges; elsewhere one is a fallback.
OPEN_SHARE, MATROID_OPEN_SHARE = 0.2, 0.6
# Each kind's j-th bet takes PATIENCE / ((PATIENCE + j)(PATIENCE + j + 1)) of its share, and these sum to 1.
PATIENCE = 3
# A favourite's Gram matrices take 4 kB an arm, and up to five favourites are live.
MOST_GRAM_ARMS = 10_000
# The strongest rival is looked at again when the replicates have grown by this factor.
REVIEW = 1.2
# Eigenvalues take time, and are not worth it until the penalties are this share of the charge.
GRAM_WORTH = 0.25
_BLOCK_VALUES = 2**16


@dataclass(frozen=True)
class LiveBet:
    """Times are in replicates, which count for more as a finite pool runs out."""

    bet: OpenBet | FavouriteBet
    opened: float
    horizon: float


class Pruning:
    """Bounds the best set of any family from replicates of all open arms, with probability 1 − delta.

    `bounds` is fixed before each round, for each open arm: a range that holds its values (their residuals
    under `projection`, if `empirical`), or a bound on its sub-Gaussian variance. The face may only shrink.
    """

    def __init__(self, oracle: Oracle, delta: float, pool_size: int | None, empirical: bool) -> None:
        self._oracle, self._family, self._delta, self._pool_size = oracle, oracle.family, delta, pool_size
        self._by_exchanges = self._family.is_matroid and not self._family.has_known
        self._replicates = Replicates(self._family, pool_size, empirical)
        self._open = np.ones(len(self._family.arms), dtype=bool)
        self._live: list[LiveBet] = []
        self._opened: dict[type, int] = {OpenBet: 0, FavouriteBet: 0}
        self._variance_bounds: Vector | None = None
        self._squares, self._weight = np.zeros(len(self._open)), 0.0
        # The strongest rival's distance, the share of its arms' penalties that it pays, and when that was.
        self._distance, self._dependence, self._reviewed = 2.0, 1.0, 0.0

    def plan(self, leader: Mask, fixed: Face, bounds: Range | Vector, replicates: int = 1) -> Notes:
        """The bets and stakes for a round of this many replicates."""
        arms, now, end = np.flatnonzero(fixed == OPEN), self._clock(), self._clock(replicates)
        spreads, reach = self._spreads(arms, bounds)
        can_bet = bool(np.isfinite(spreads).all() and spreads.any())
        kept = np.array([can_bet and self._is_useful(live, fixed) for live in self._live], dtype=bool)
        lives = list(compress(self._live, kept))
        distance, dependence, _ = review = self._review(leader, fixed)

        def widths(kind: type, delta: float, horizon: float) -> Vector:
            """They make the penalties match the charge at the horizon, as far as the range allows."""
            if kind is OpenBet:
                ratio = horizon / (2 * math.log(max(len(arms) / distance, 1) / delta))
            else:
                ratio = horizon * dependence / (2 * math.log(1 / delta))
            wanted = np.maximum(spreads * math.sqrt(ratio), reach / RISK)
            return np.asarray(np.maximum(wanted, 1e-6 * wanted.max()))

        stakes = [
            live.bet.widths[:, np.isin(live.bet.arms, arms)].mean()
            / widths(type(live.bet), live.bet.delta, max(live.horizon, end - live.opened)).mean()
            for live in lives
        ]
        due = self._due(lives, leader) if can_bet else {}
        horizons = {kind: max(horizon, end - now) for kind, horizon in due.items()}
        notes = {
            "pruning_kept": kept,
            "pruning_stakes": np.array(stakes + [1.0] * len(due)),
            "pruning_review": np.array(review),
        }
        for kind, horizon in horizons.items():
            notes[f"pruning_{kind.__name__}"] = widths(kind, self._next_share(kind), horizon)
        if due:
            notes["pruning_horizons"] = np.array(list(horizons.values()), dtype=float)
            notes["pruning_face"], notes["pruning_leader"] = fixed.copy(), leader.copy()
        return notes

    def absorb(self, notes: Notes, arms: Integers, values: Vector, bounds: Range | Vector) -> None:
        """Take in a row of values for each replicate. New bounds on variances also serve for old values."""
        self._require_within_face(arms)
        self._open = np.isin(np.arange(len(self._open)), arms)
        self._live = list(compress(self._live, notes["pruning_kept"]))
        self._distance, self._dependence, self._reviewed = notes["pruning_review"].tolist()
        ends = bounds if isinstance(bounds, Range) else None
        if not isinstance(bounds, Range):
            self._variance_bounds = np.zeros(len(self._open))
            self._variance_bounds[arms] = bounds
        self._open_bets(notes, with_gram=ends is not None and len(arms) <= MOST_GRAM_ARMS)
        for live in self._live:
            live.bet.narrow(arms)
        while len(values):  # in blocks, so that a long round improves its centres and takes little memory
            count = self._replicates.count
            size = max(min(max(count, 8), _BLOCK_VALUES // len(arms)), 1)
            scores, values = self._replicates.add(arms, values[:size], ends), values[size:]
            for live, stake in zip(self._live, notes["pruning_stakes"].tolist(), strict=True):
                live.bet.add(scores, stake)
            # Later replicates weigh more, as their centres are better and their face is more like today's.
            self._squares[arms] += count * np.square(scores.deviations - scores.common).mean(axis=1).sum(
                axis=0
            )
            self._weight += count * len(scores.deviations)

    def constraints(self, leader: Mask, fixed: Face) -> list[tuple[Constraint, float]]:
        """Each with a scale: a best set gains at least that times the leader's loss. The best first."""
        self._require_within_face(np.flatnonzero(fixed == OPEN))
        ranked, found = self._ranked(), []
        open_bets = [bet for bet in ranked if isinstance(bet, OpenBet)]
        if self._by_exchanges and open_bets:
            found.append((open_bets[0].exchanges(self._oracle, leader, fixed, self._variance_bounds), 0.0))
        bounding = [bet for bet in ranked if isinstance(bet, OpenBet) or (bet.favourite == leader).all()]
        for bet in dict.fromkeys(ranked[:1] + bounding[:1]):
            found.append((self._constraint(bet, leader), float(bet in bounding)))
        return found

    def favourites(self, fixed: Face) -> list[Mask]:
        """An earlier leader, if any, whose loss may have a better bound than the present leader's."""
        bets = [bet for bet in self._ranked() if isinstance(bet, FavouriteBet)]
        return [bet.favourite for bet in bets[:1] if on_face(bet.favourite, fixed)]

    def _constraint(self, bet: OpenBet | FavouriteBet, leader: Mask) -> Constraint:
        if isinstance(bet, OpenBet):
            return bet.constraint(leader, self._distance, self._variance_bounds)
        charge, penalty = self._costs(bet)
        distance = self._distance if penalty > GRAM_WORTH * charge else 1.0
        return bet.constraint(self._family, leader, distance, self._variance_bounds)

    def _costs(self, bet: OpenBet | FavouriteBet) -> tuple[float, float]:
        """What the charge and the penalty add to a typical arm's mean."""
        crowd = max(len(bet.arms) / self._distance, 1) if isinstance(bet, OpenBet) else 1
        charge = math.log(crowd / bet.delta) * float(bet.widths.mean())
        return charge / bet.stake, float(bet.penalties(self._variance_bounds).mean()) / bet.stake

    def _ranked(self) -> list[OpenBet | FavouriteBet]:
        """The bets that bound anything, by a guess at the strongest rival's gain."""
        bets = [live.bet for live in self._live if live.bet.stake and not live.bet.void]
        means = np.where(self._open, self._replicates.means(), 0)
        totals = {
            bet: float(means @ bet.favourite) + self._family.known(bet.favourite)
            for bet in bets
            if isinstance(bet, FavouriteBet)
        }

        def gain(bet: OpenBet | FavouriteBet) -> float:
            charge, penalty = self._costs(bet)
            if isinstance(bet, OpenBet):
                return self._distance * (charge + penalty)
            return self._distance * (charge + self._dependence * penalty) + max(totals.values()) - totals[bet]

        return sorted((bet for bet in bets if math.isfinite(gain(bet))), key=gain)

    def _review(self, leader: Mask, fixed: Face) -> tuple[float, float, float]:
        """The strongest rival's distance and dependence, which the bounds and stakes are tuned to."""
        now, ranked = self._clock(), self._ranked()
        if now < REVIEW * self._reviewed or not ranked:
            return self._distance, self._dependence, self._reviewed
        rival = self._oracle.search(self._constraint(ranked[0], leader).weights, fixed)
        opponent = ranked[0].favourite if isinstance(ranked[0], FavouriteBet) else leader
        distance = max(4.0, 0.0 if rival is None else float(np.count_nonzero(rival.chosen != opponent)))
        dependence = self._dependence
        if favourites := [bet for bet in ranked if isinstance(bet, FavouriteBet)]:
            bet = favourites[0]
            charge, penalty = self._costs(bet)
            if penalty > GRAM_WORTH * charge:
                by_arm, once = bet.split(self._distance, self._variance_bounds)
                dependence = min((by_arm.mean() + once / self._distance) / (penalty * bet.stake), 1.0)
        return distance, dependence, now

    def _due(self, lives: list[LiveBet], leader: Mask) -> dict[type, float]:
        """The horizon of each kind of bet that should open now."""
        now = self._clock()
        due: dict[type, float] = {}
        opened = [live.opened for live in lives if isinstance(live.bet, OpenBet)]
        if not opened or (self._by_exchanges and now >= max(OPEN_RENEWAL * opened[-1], FIRST_RENEWAL)):
            due[OpenBet] = max(OPEN_HORIZON * now, FIRST_HORIZON)
        if now >= FIRST_RENEWAL and all(
            now
            >= live.opened
            * (FAVOURITE_HORIZON if (live.bet.favourite == leader).all() else FAVOURITE_RENEWAL)
            for live in lives
            if isinstance(live.bet, FavouriteBet)
        ):
            due[FavouriteBet] = FAVOURITE_HORIZON * now
        return due

    def _open_bets(self, notes: Notes, with_gram: bool) -> None:
        kinds = [kind for kind in self._opened if f"pruning_{kind.__name__}" in notes]
        for kind, horizon in zip(kinds, notes.get("pruning_horizons", ()), strict=True):
            common = notes["pruning_face"], notes[f"pruning_{kind.__name__}"], self._next_share(kind)
            if kind is OpenBet:
                bet: OpenBet | FavouriteBet = OpenBet(self._family, *common)
            else:
                bet = FavouriteBet(notes["pruning_leader"], *common, with_gram)
            self._live.append(LiveBet(bet, self._clock(), float(horizon)))
            self._opened[kind] += 1

    def _is_useful(self, live: LiveBet, fixed: Face) -> bool:
        young = self._clock() - live.opened <= LIFE * live.horizon
        if isinstance(live.bet, FavouriteBet):
            return young and not live.bet.void and bool(on_face(live.bet.favourite, fixed))
        return (young or not self._by_exchanges) and not live.bet.void

    def _next_share(self, kind: type) -> float:
        share = MATROID_OPEN_SHARE if self._by_exchanges else OPEN_SHARE
        place = PATIENCE + self._opened[kind]
        return self._delta * (share if kind is OpenBet else 1 - share) * PATIENCE / (place * (place + 1))

    def _clock(self, further: int = 0) -> float:
        count = self._replicates.count + further
        return count if self._pool_size is None else count * self._pool_size / max(self._pool_size - count, 1)

    def _spreads(self, arms: Integers, bounds: Range | Vector) -> tuple[Vector, Vector]:
        """Each arm's spread once what cancels is gone, and how far a value can reach on each side."""
        if not isinstance(bounds, Range):
            return np.sqrt(bounds), np.zeros((2, len(arms)))
        count, centres = self._replicates.count, self._replicates.centres(arms, bounds)
        guess = (bounds.high - bounds.low) ** 2 / 16
        seen = self._squares[arms] / self._weight if self._weight else guess
        # A few imaginary values guard against an arm that has shown no spread by luck.
        variances = (count * seen + 10 * seen.mean()) / (count + 10) + guess / (4 * count + 4)
        unseen = 1 if self._pool_size is None else 1 - count / self._pool_size
        return unseen * np.sqrt(variances), reach_below(centres, bounds)

    def _require_within_face(self, arms: Integers) -> None:
        if not self._open[arms].all():
            raise ValueError("an arm that has missed replicates cannot open again")
