"""Which bets to open and close, and what each stakes in a round."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.bets import Terms
from cpe_opt.algorithms.race.charges import cheapest_pair, least_charge
from cpe_opt.algorithms.race.forecast import RIPE, Forecast
from cpe_opt.algorithms.race.outlook import Outlook
from cpe_opt.algorithms.race.referee import on_face
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.oracle import Oracle

# Counted bets are sized for the time when the samples have grown this much. A new generation opens
# whenever that halves the stake, and the last two stay live.
HORIZON = 10.0
GENERATIONS = 2
# Shares of the delta that is left: for a counted bet, and for a favourite that is surely right. A round
# opens at most three counted bets and one favourite, so it never takes all.
COUNTED_SHARE, FAVOURITE_SHARE = 0.03, 0.55
# A solver that decides alone leaves no room for favourites, so the counted bets take more.
SHARE_WITHOUT_FAVOURITES = 0.1
# The leader is backed once it is this likely to be right.
WORTH_BACKING = 0.25
# How much the samples must grow before another set is backed, and before the same one is backed again.
PAUSE, RENEWAL = 1.2, 4.0
# Stakes on a favourite are this share of the growth-optimal ones, since the gaps are only estimates.
CAUTION = 0.8
# Φ(z) is close to the logistic function of this multiple of z.
LOGISTIC = 1.7


class Staking:
    """The choices of one round, given its sample counts."""

    def __init__(
        self, task: Task, oracle: Oracle, outlook: Outlook, forecast: Forecast, load: Vector, counts: Integers
    ) -> None:
        self._task, self._oracle, self._outlook, self._forecast = task, oracle, outlook, forecast
        weights = load * (counts > 0) / (load @ (counts > 0))
        drawn = np.maximum(counts, 1)
        self._round_errors = forecast.variance / drawn
        # For a typical contested arm: its samples, and its squared errors so far and in this round alone.
        self._age = float(weights @ np.maximum(forecast.seen, 1))
        self._error = float(weights @ forecast.errors)
        self._round_error = float(weights @ self._round_errors)
        tightest = float((forecast.reach / drawn).max())
        self._cap = 1 / tightest if tightest else np.inf
        self._scores = outlook.gaps / np.sqrt(forecast.gap_errors)

    def still_useful(self, live: list[Terms]) -> Mask:
        recent = sorted({terms.age for terms in live if terms.favourite is None})[-GENERATIONS:]
        useful = [
            terms.age in recent
            if terms.favourite is None
            else on_face(terms.favourite, self._outlook.fixed) and self._age < RENEWAL**4 * terms.age
            for terms in live
        ]
        return np.array(useful, dtype=bool)

    def new_bets(self, past: list[Terms], live: list[Terms], delta: float) -> list[Terms]:
        """The bets to open. With all `past` ones, they never use up `delta`."""
        left = math.fsum([delta, *(-terms.delta for terms in past)])
        alone = self._task.solver is not None and self._task.solver.decides_alone
        share = SHARE_WITHOUT_FAVOURITES if alone else COUNTED_SHARE
        opened = self._counted_bets(left * share) if self._generation_is_due(past) else []
        if not past:
            # Gaps far above the noise can be settled by the first value or two, at a stake to match.
            near = opened[-1]
            opened.insert(0, replace(near, aim=self._aim(near.charge, horizon=1.5)))
        if not alone and self._leader_is_unbacked(past, live) and (share := self._favourite_share()):
            risk = left * share
            opened.append(Terms(risk, self._age, 0.0, 0.0, -math.log(risk), self._outlook.leader))
        return opened

    def stakes(self, bets: list[Terms]) -> Vector:
        wanted = [
            t.aim / self._round_error if t.favourite is None else self._kelly(t.favourite, t.flat_charge)
            for t in bets
        ]
        return np.minimum(wanted, self._cap)

    def _aim(self, charge_per_arm: float, horizon: float = HORIZON) -> float:
        return math.sqrt(2 * charge_per_arm * min(self._error / horizon, self._round_error))

    def _generation_is_due(self, past: list[Terms]) -> bool:
        last = next((terms for terms in reversed(past) if terms.favourite is None), None)
        # Where the range holds stakes down they never halve, but a smaller face still lowers the charge.
        if last is None or self._age > HORIZON / 2 * last.age:
            return True
        most = self._cap * self._round_error
        return 2 * min(self._aim(last.charge), most) <= min(last.aim, most)

    def _counted_bets(self, risk: float) -> list[Terms]:
        """A bet against each set's neighbours, and one with a flat charge if far rivals pay less so."""
        sets, fixed = self._task.sets, self._outlook.fixed
        near = least_charge(sets.log_neighbour_counts(fixed), risk)
        opened = [Terms(risk, self._age, self._aim(near), near, 0.0)]
        closeness = np.exp((self._scores.min() ** 2 - self._scores**2) / 2)
        distance = max(float(closeness @ self._distances / closeness.sum()), float(self._joint_rival.sum()))
        if distance > 2:
            charge, flat = cheapest_pair(sets.log_set_counts(fixed), risk, distance)
            if (far := charge + flat / distance) < 0.9 * near:
                opened.insert(0, Terms(risk, self._age, self._aim(far), charge, flat))
        return opened

    def _leader_is_unbacked(self, past: list[Terms], live: list[Terms]) -> bool:
        if self._age < PAUSE * max((terms.age for terms in past if terms.favourite is not None), default=1):
            return False
        return not any(
            self._age < RENEWAL * terms.age and self._deficit(terms.favourite) <= self._task.tolerance / 5
            for terms in live
            if terms.favourite is not None
        )

    def _favourite_share(self) -> float:
        """More of delta the likelier the leader is to be the answer."""
        tolerance = self._task.tolerance
        # Each challenger counts once, not once for each of its arms. Rivals that are no arm's
        # challenger add about half as much again.
        odds = np.exp(-LOGISTIC * self._scores)
        chance = math.exp(-1.5 * (odds / (1 + odds) / self._distances).sum())
        if tolerance:
            errors = np.sqrt(self._forecast.gap_errors)
            regret = float((errors * np.log1p(odds) / self._distances).sum()) / LOGISTIC
            chance = max(chance, tolerance / (tolerance + 2 * regret))
        return FAVOURITE_SHARE * chance if chance >= WORTH_BACKING else 0.0

    def _kelly(self, favourite: Mask, charge: float) -> float:
        """The stake that beats the favourite's hardest rivals soonest, if it is going to win."""
        margin = self._task.tolerance - self._deficit(favourite)
        gaps = _if_positive(self._outlook.gaps + margin, self._forecast.gap_errors)
        waits = self._gap_round_errors / gaps / gaps
        hardest = (waits / waits.max()) ** 4
        rivals = [((hardest @ gaps) / hardest.sum(), (hardest @ self._gap_round_errors) / hardest.sum())]
        if (differs := self._joint_rival).any():
            lead = self._deficit(self._outlook.leader ^ self._outlook.widen(differs).astype(bool))
            gap = _if_positive(np.array(lead + margin), self._forecast.errors @ differs)
            rivals.append((gap, self._round_errors @ differs))
        # A gap that one round can show needs no more than the stake that gives it the narrowest radius.
        return min(min(float(CAUTION * gap / error), math.sqrt(2 * charge / error)) for gap, error in rivals)

    def _deficit(self, chosen: Mask) -> float:
        """How far a set trails the leader at the plain estimates."""
        return float(self._outlook.means @ (1.0 * self._outlook.leading - chosen[self._outlook.arms]))

    @cached_property
    def _distances(self) -> Vector:
        return self._outlook.over_challengers(np.ones(len(self._scores)))

    @cached_property
    def _gap_round_errors(self) -> Vector:
        return self._outlook.over_challengers(self._round_errors)

    @cached_property
    def _joint_rival(self) -> Mask:
        """Where the close challengers together differ from the leader. A tolerance must cover their sum."""
        outlook = self._outlook
        if self._task.tolerance:
            doubt = np.where(outlook.leading, -RIPE, RIPE) * np.sqrt(self._forecast.errors)
            if rival := self._oracle.search(outlook.widen(outlook.means + doubt), outlook.fixed):
                differs: Mask = rival.chosen[outlook.arms] != outlook.leading
                return differs
        return np.zeros(len(outlook.arms), dtype=bool)


def _if_positive(gaps: Vector, squared_errors: Vector) -> Vector:
    """About what to expect of a gap with this estimate, given that it is positive."""
    errors = np.sqrt(squared_errors)
    expected: Vector = errors / 2 * np.exp(np.arcsinh(gaps / errors))
    return expected
