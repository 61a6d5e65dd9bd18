"""Which bets to open and close, and what each stakes in a round."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.bets import Terms
from cpe_opt.algorithms.race.charges import cheapest_pair, least_charge
from cpe_opt.algorithms.race.forecast import LOG_ODDS, Forecast
from cpe_opt.algorithms.race.outlook import Outlook
from cpe_opt.algorithms.race.referee import on_face
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.oracle import Oracle

# Counted bets are sized for the time when the samples have grown this much. A new generation opens
# whenever that halves the stake, and the last few stay live.
HORIZON = 10.0
GENERATIONS = 4
# Shares of the delta that is left: for a counted bet, for a favourite that is surely right, and
# the extra for either once the tolerance is about to end the run. No bet takes it all.
COUNTED_SHARE, FAVOURITE_SHARE, ENDING_SHARE = 0.05, 0.45, 0.25
# The leader is backed once it is this likely to be right, and again when samples have grown this much.
WORTH_BACKING, RENEWAL = 0.3, 6.0
# Stakes on a favourite are this share of the growth-optimal ones, since the gaps are only estimates.
CAUTION = 0.8
ZR=1.0; PK=1.5; RK=2.0; RATE=1.2; FTOL=0.2; KAP=0.5; SOFT=4; JOINT=1.0; SPACING=2.0; CE=1.0; TOPUP=99; PW=1.0; CAP=1.0; HS=1.0


class Staking:
    """The choices of one round, given its sample counts."""

    def __init__(
        self, task: Task, oracle: Oracle, outlook: Outlook, forecast: Forecast, load: Vector, counts: Integers
    ) -> None:
        self._task, self._oracle, self._outlook, self._forecast = task, oracle, outlook, forecast
        weights = load * (counts > 0) / (load @ (counts > 0))
        drawn = np.maximum(counts, 1)
        self._round_errors = forecast.variance / drawn
        # For a typical arm on which challengers differ: its samples, and its squared errors so far and this round.
        self._age = float(weights @ np.maximum(forecast.seen, 1))
        self._error = float(weights @ forecast.errors)
        self._round_error = float(weights @ self._round_errors)
        self._range_error = float(weights @ forecast.range_errors)
        tightest = float((forecast.reach / drawn).max())
        self._cap = CAP / tightest if tightest else np.inf
        self._scores = outlook.gaps / np.sqrt(forecast.gap_errors)

    def new_bets(self, past: list[Terms], live: list[Terms], delta: float) -> list[Terms]:
        """The bets to open, given all `past` ones. Together they never reach `delta`."""
        left = delta - sum(terms.delta for terms in past)
        opened = self._counted_bets(left) if self._generation_is_due(past) else []
        return opened + self._favourite_bets(past, live, left - sum(terms.delta for terms in opened))

    def still_useful(self, live: list[Terms]) -> Mask:
        recent = sorted({terms.age for terms in live if terms.favourite is None})[-GENERATIONS:]
        return np.array(
            [t.age in recent if t.favourite is None else self._is_contender(t) for t in live], dtype=bool
        )

    def stakes(self, bets: list[Terms]) -> Vector:
        wanted = [t.aim / self._round_error if t.favourite is None else self._kelly(t.favourite) for t in bets]
        return np.minimum(wanted, self._cap)

    def _aim(self, charge_per_arm: float) -> float:
        return float(np.sqrt(2 * charge_per_arm * min(self._error / HORIZON, self._round_error)))

    def _generation_is_due(self, past: list[Terms]) -> bool:
        last = next((terms for terms in reversed(past) if terms.favourite is None), None)
        if last is None or self._age > 1.5 * SPACING**2 * last.age:
            return True
        most = self._cap * self._round_error
        return SPACING * min(self._aim(last.charge), most) <= min(last.aim, most)

    def _counted_bets(self, left: float) -> list[Terms]:
        """A bet against each set's neighbours, and one with a flat charge if far rivals make that cheaper."""
        sets, fixed = self._task.sets, self._outlook.fixed
        distance = self._rival_distance()
        resolution = np.sqrt(2 * LOG_ODDS * (distance * self._error / HORIZON + self._range_error / HORIZON**2))
        share = COUNTED_SHARE + CE * ENDING_SHARE * min(self._task.tolerance / resolution, 1) ** 2
        neighbours, rivals = sets.log_neighbour_counts(fixed), sets.log_set_counts(fixed)
        opened = []
        charge, flat = cheapest_pair(rivals, left * share, distance)
        if HS and charge + flat / distance < 0.9 * least_charge(neighbours, left * share):
            opened.append(Terms(left * share, self._age, self._aim(charge + flat / distance), charge, flat))
            share = COUNTED_SHARE
        charge = least_charge(neighbours, left * share)
        return [*opened, Terms(left * share, self._age, self._aim(charge), charge, 0.0)]

    def _favourite_bets(self, past: list[Terms], live: list[Terms], left: float) -> list[Terms]:
        tolerance = self._task.tolerance
        last = max((terms.age for terms in past if terms.favourite is not None), default=1.0)
        if self._age < RATE * last:
            return []
        backed = max((t.delta for t in live if t.favourite is not None and self._age < RENEWAL * t.age and self._deficit(t.favourite) <= FTOL * tolerance), default=0.0)
        # The logistic curve stands in for the Gaussian's. Each challenger counts once, not once an arm.
        odds = np.exp(-1.7 * self._scores)
        chance = np.exp(-PK * (odds / (1 + odds) / self._distances).sum())
        errors = np.sqrt(self._forecast.gap_errors)
        if tolerance:
            regret = (errors * np.log1p(odds) / 1.7 / self._distances).sum()
            chance = max(chance, tolerance / (tolerance + RK * regret))
        if chance < WORTH_BACKING:
            return []
        ending = min(tolerance / errors[self._scores.argmin()], 1) ** 2
        delta = float(left * (FAVOURITE_SHARE * chance**PW + ENDING_SHARE * ending))
        if delta < TOPUP * backed:
            return []
        return [Terms(delta, self._age, 0.0, 0.0, -float(np.log(delta)), self._outlook.leader)]

    def _is_contender(self, terms: Terms) -> bool:
        return terms.favourite is not None and on_face(terms.favourite, self._outlook.fixed) and self._age < RENEWAL**3 * terms.age

    def _kelly(self, favourite: Mask) -> float:
        """The stake that beats the favourite's hardest rivals soonest, if it is going to win."""
        margin = self._task.tolerance - self._deficit(favourite)
        gaps = _hopeful(self._outlook.gaps + margin, self._forecast.gap_errors)
        waits = self._challenger_round_errors / gaps**2
        weights = (waits / waits.max()) ** SOFT
        stake = (weights @ gaps) / (weights @ self._challenger_round_errors)
        if (differs := self._joint_rival).any():
            lead = np.where(self._outlook.leading, self._outlook.means, -self._outlook.means) @ differs
            gap = _hopeful(lead + margin, self._forecast.errors @ differs)
            stake = min(stake, JOINT * gap / (self._round_errors @ differs))
        return float(CAUTION * stake)

    def _deficit(self, chosen: Mask) -> float:
        return float(self._outlook.means @ (1.0 * self._outlook.leading - chosen[self._outlook.arms]))

    def _rival_distance(self) -> float:
        """On about how many arms the rivals that will last longest differ from the leader."""
        weights = np.exp((self._scores.min() ** 2 - self._scores**2) / 2)
        return max(float(weights @ self._distances / weights.sum()), float(self._joint_rival.sum()))

    @cached_property
    def _distances(self) -> Vector:
        return self._outlook.over_challengers(np.ones(len(self._scores)))

    @cached_property
    def _challenger_round_errors(self) -> Vector:
        return self._outlook.over_challengers(self._round_errors)

    @cached_property
    def _joint_rival(self) -> Mask:
        """Where all the close challengers together differ from the leader. A tolerance must cover their sum."""
        outlook = self._outlook
        if self._task.tolerance:
            doubt = np.where(outlook.leading, -ZR, ZR) * np.sqrt(self._forecast.errors)
            if rival := self._oracle.search(outlook.widen(outlook.means + doubt), outlook.fixed):
                differs: Mask = rival.chosen[outlook.arms] != outlook.leading
                return differs
        return np.zeros(len(outlook.arms), dtype=bool)


def _hopeful(gaps: Vector, errors: Vector) -> Vector:
    """About the mean of a gap with this estimate and squared error, given that it is positive."""
    ratio = gaps / (2 * KAP * np.sqrt(errors))
    hopeful: Vector = KAP * np.sqrt(errors) * np.exp(np.arcsinh(ratio))
    return hopeful
