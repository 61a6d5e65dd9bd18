"""Which bets to place on a paired family too large to list. These choices decide only the samples."""

from __future__ import annotations

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from cpe_opt.algorithms.base import Notes
from cpe_opt.evidence.gram import RISK, Centring, FavouriteBet, OpenBet, reach_below
from cpe_opt.evidence.wealth import Bound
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
_BATCH_VALUES = 2**16


class Terms(NamedTuple):
    """Of a bet. Times are in replicates, which count for more as a finite pool runs out."""

    on_favourite: bool  # else it is an open bet, against every opponent
    delta: float
    opened: float
    horizon: float


class Strongest(NamedTuple):
    """The strongest rival when it was last looked at. Bounds and stakes are tuned to it."""

    distance: float = 2.0
    dependence: float = 1.0  # the share of its arms' penalties that it pays against a favourite
    reviewed: float = 0.0

    def charge(self, terms: Terms, arm_count: int) -> float:
        """What a bet charges for each unit of width. An open bet pays for the crowd of arms too."""
        crowd = 1 if terms.on_favourite else max(arm_count / self.distance, 1)
        return math.log(crowd / terms.delta)

    def widths(self, terms: Terms, spreads: Vector, reach: Vector) -> Vector:
        """They make the penalties match the charge at the horizon, as far as the range allows."""
        paid = self.dependence if terms.on_favourite else 1
        ratio = terms.horizon * paid / (2 * self.charge(terms, len(spreads)))
        wanted = np.maximum(spreads * math.sqrt(ratio), reach / RISK)
        return np.asarray(np.maximum(wanted, 1e-6 * wanted.max()))


class Pruning:
    """Bounds the best set of any family from replicates of all open arms, with probability 1 − delta.

    `bounds` is fixed before each round, for each open arm: a range that holds its values (their residuals
    under `projection`, if `empirical`), or a bound on its sub-Gaussian variance. The face may only shrink.
    """

    def __init__(self, oracle: Oracle, delta: float, pool_size: int | None, empirical: bool) -> None:
        self._oracle, self._family, self._delta, self._pool_size = oracle, oracle.family, delta, pool_size
        self._by_exchanges = self._family.is_matroid and not self._family.has_known
        self._centring = Centring(self._family, pool_size, empirical)
        self._open = np.ones(len(self._family.arms), dtype=bool)
        self._bets: dict[OpenBet | FavouriteBet, Terms] = {}  # the live ones
        self._placed = [0, 0]  # open bets and favourites so far
        self._squares, self._weight = np.zeros(len(self._open)), 0.0
        self._strongest = Strongest()

    def plan(self, leader: Mask, fixed: Face, bounds: Range | Vector, replicates: int) -> Notes:
        """The bets and stakes for a round of this many replicates."""
        end, strongest = self._clock(replicates), self._review(leader, fixed)
        spreads, reach = self._spreads(np.flatnonzero(fixed == OPEN), bounds)
        can_bet = bool(np.isfinite(spreads).all() and spreads.any())
        kept = np.array([can_bet and self._is_useful(bet, fixed) for bet in self._bets], dtype=bool)
        bets = dict(compress(self._bets.items(), kept))
        due = self._due(bets, leader) if can_bet else []

        def stretched(terms: Terms) -> Terms:
            return terms._replace(horizon=max(terms.horizon, end - terms.opened))

        # A bet's widths are fixed, so its stake makes up for those that it would be given today.
        stakes = [
            bet.widths[:, fixed[bet.arms] == OPEN].mean()
            / strongest.widths(stretched(terms), spreads, reach).mean()
            for bet, terms in bets.items()
        ]
        return {
            "pruning_kept": kept,
            "pruning_stakes": np.array(stakes + [1.0] * len(due)),
            "pruning_rival": np.array(strongest),
            "pruning_new": np.array([(terms.on_favourite, stretched(terms).horizon) for terms in due]),
            "pruning_widths": np.array([strongest.widths(stretched(terms), spreads, reach) for terms in due]),
        }

    def absorb(self, notes: Notes, leader: Mask, fixed: Face, bounds: Range | Vector, values: Vector) -> None:
        """Take in a round as it was planned, with a row of the open arms' values for each replicate."""
        self._require_within_face(fixed)
        self._open, arms = fixed == OPEN, np.flatnonzero(fixed == OPEN)
        self._strongest = Strongest(*notes["pruning_rival"].tolist())
        self._bets = dict(compress(self._bets.items(), notes["pruning_kept"]))
        for bet in self._bets:
            bet.narrow(arms)
        for (kind, horizon), widths in zip(
            notes["pruning_new"].tolist(), notes["pruning_widths"], strict=True
        ):
            terms = self._next(bool(kind), horizon)
            if terms.on_favourite:
                with_gram = isinstance(bounds, Range) and len(arms) <= MOST_GRAM_ARMS
                self._bets[FavouriteBet(self._family, fixed, widths, terms.delta, leader, with_gram)] = terms
            else:
                self._bets[OpenBet(self._family, fixed, widths, terms.delta)] = terms
            self._placed[terms.on_favourite] += 1
        while len(values):  # in batches, so that a long round improves its centres and takes little memory
            count = self._centring.count
            size = max(min(max(count, 8), _BATCH_VALUES // len(arms)), 1)
            batch, values = self._centring.add(arms, values[:size], bounds), values[size:]
            for bet, stake in zip(self._bets, notes["pruning_stakes"].tolist(), strict=True):
                bet.add(batch, stake)
            # Later replicates weigh more, as their centres are better and their face is more like today's.
            squares = np.square(batch.deviations - batch.common).mean(axis=1)
            self._squares[arms] += count * squares.sum(axis=0)
            self._weight += count * len(squares)

    def bounds(self, answer: Mask, fixed: Face) -> list[Bound]:
        """The most promising bet's constraint, and that of the best one that bounds this answer's loss."""
        self._require_within_face(fixed)
        ranked, found = self._ranked(), []
        open_bets = [bet for bet in ranked if isinstance(bet, OpenBet)]
        if self._by_exchanges and open_bets:
            found.append(Bound(open_bets[0].exchanges(self._oracle, answer, fixed), 0.0))
        bounding = [bet for bet in ranked if isinstance(bet, OpenBet) or (bet.favourite == answer).all()]
        for bet in dict.fromkeys(ranked[:1] + bounding[:1]):
            found.append(Bound(self._constraint(bet, answer), float(bet in bounding)))
        return found

    def favourite(self, fixed: Face) -> Mask | None:
        """An earlier leader, whose loss may have a better bound than the present leader's."""
        bet = _first_favourite(self._ranked())
        return bet.favourite if bet and on_face(bet.favourite, fixed) else None

    def _is_useful(self, bet: OpenBet | FavouriteBet, fixed: Face) -> bool:
        terms = self._bets[bet]
        young = self._clock() - terms.opened <= LIFE * terms.horizon
        if isinstance(bet, FavouriteBet):
            return young and not bet.void and bool(on_face(bet.favourite, fixed))
        return (young or not self._by_exchanges) and not bet.void

    def _due(self, bets: dict[OpenBet | FavouriteBet, Terms], leader: Mask) -> list[Terms]:
        """The bets that should open now, beside these."""
        now, due = self._clock(), []
        opened = [terms.opened for terms in bets.values() if not terms.on_favourite]
        if not opened or (self._by_exchanges and now >= max(OPEN_RENEWAL * opened[-1], FIRST_RENEWAL)):
            due.append(self._next(False, max(OPEN_HORIZON * now, FIRST_HORIZON)))
        renewals = [
            terms.opened * (FAVOURITE_HORIZON if (bet.favourite == leader).all() else FAVOURITE_RENEWAL)
            for bet, terms in bets.items()
            if isinstance(bet, FavouriteBet)
        ]
        if now >= max([FIRST_RENEWAL, *renewals]):
            due.append(self._next(True, FAVOURITE_HORIZON * now))
        return due

    def _next(self, on_favourite: bool, horizon: float) -> Terms:
        """The next bet of a kind, if it opens now."""
        share = MATROID_OPEN_SHARE if self._by_exchanges else OPEN_SHARE
        place = PATIENCE + self._placed[on_favourite]
        delta = self._delta * (1 - share if on_favourite else share) * PATIENCE / (place * (place + 1))
        return Terms(on_favourite, delta, self._clock(), horizon)

    def _constraint(self, bet: OpenBet | FavouriteBet, answer: Mask) -> Constraint:
        tuned = isinstance(bet, OpenBet) or self._wants_gram(bet)
        return bet.constraint(answer, self._strongest.distance if tuned else 1.0)

    def _costs(self, bet: OpenBet | FavouriteBet) -> tuple[float, float]:
        """What the charge and the penalty add to a typical arm's mean."""
        charge = self._strongest.charge(self._bets[bet], len(bet.arms)) * float(bet.widths.mean())
        return charge / bet.stake, float(bet.penalties.mean()) / bet.stake

    def _wants_gram(self, bet: FavouriteBet) -> bool:
        charge, penalty = self._costs(bet)
        return penalty > GRAM_WORTH * charge

    def _ranked(self) -> list[OpenBet | FavouriteBet]:
        """The bets that bound anything, by a guess at the strongest rival's gain."""
        bets = [bet for bet in self._bets if bet.stake and not bet.void]
        means, (distance, dependence, _) = np.where(self._open, self._centring.means(), 0), self._strongest
        totals = {
            bet: float(means @ bet.favourite) + self._family.known(bet.favourite)
            for bet in bets
            if isinstance(bet, FavouriteBet)
        }

        def gain(bet: OpenBet | FavouriteBet) -> float:
            charge, penalty = self._costs(bet)
            if isinstance(bet, OpenBet):
                return distance * (charge + penalty)
            return distance * (charge + dependence * penalty) + max(totals.values()) - totals[bet]

        gains = {bet: gain(bet) for bet in bets}
        return sorted((bet for bet in bets if math.isfinite(gains[bet])), key=gains.__getitem__)

    def _review(self, leader: Mask, fixed: Face) -> Strongest:
        now, (distance, dependence, reviewed) = self._clock(), self._strongest
        if now < REVIEW * reviewed or not (ranked := self._ranked()):
            return self._strongest
        if (bet := _first_favourite(ranked)) and self._wants_gram(bet):
            by_arm, once = bet.split(distance)
            dependence = min((by_arm.mean() + once / distance) / bet.penalties.mean(), 1.0)
        rival = self._oracle.search(self._constraint(ranked[0], leader).weights, fixed)
        opponent = ranked[0].favourite if isinstance(ranked[0], FavouriteBet) else leader
        apart = 0 if rival is None else np.count_nonzero(rival.chosen != opponent)
        return Strongest(max(4.0, float(apart)), dependence, now)

    def _clock(self, further: int = 0) -> float:
        count = self._centring.count + further
        return count if self._pool_size is None else count * self._pool_size / max(self._pool_size - count, 1)

    def _spreads(self, arms: Integers, bounds: Range | Vector) -> tuple[Vector, Vector]:
        """Each arm's spread once what cancels is gone, and how far a value can reach on each side."""
        if not isinstance(bounds, Range):
            return np.sqrt(bounds), np.zeros((2, len(arms)))
        count, centres = self._centring.count, self._centring.centres(arms, bounds)
        guess = (bounds.high - bounds.low) ** 2 / 16
        seen = self._squares[arms] / self._weight if self._weight else guess
        # A few imaginary values guard against an arm that has shown no spread by luck.
        variances = (count * seen + 10 * seen.mean()) / (count + 10) + guess / (4 * count + 4)
        unseen = 1 if self._pool_size is None else 1 - count / self._pool_size
        return unseen * np.sqrt(variances), reach_below(centres, bounds)

    def _require_within_face(self, fixed: Face) -> None:
        if not self._open[fixed == OPEN].all():
            raise ValueError("an arm that has missed replicates cannot open again")


def _first_favourite(bets: list[OpenBet | FavouriteBet]) -> FavouriteBet | None:
    return next((bet for bet in bets if isinstance(bet, FavouriteBet)), None)
