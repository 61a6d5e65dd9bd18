"""How a round's samples are shared among the open arms."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race import pace
from cpe_opt.algorithms.race.forecast import DOUBT, RIPE, VERDICT, Forecast
from cpe_opt.algorithms.race.outlook import Outlook
from cpe_solvers.arrays import Integers, Vector


class Allocation:
    """The loads and sample counts of the round after `done` others, which drew `seen` of every arm.

    An open arm's load is about how many of the close challengers differ from the leader on it. Its
    count is 0 only if its pool is exhausted.
    """

    def __init__(
        self, task: Task, outlook: Outlook, forecast: Forecast, last_load: Vector, seen: Integers, done: int
    ) -> None:
        self._task, self._outlook, self._forecast = task, outlook, forecast
        self._active = forecast.left > 0
        self._price = np.ones(len(last_load)) if task.price is None else task.price[outlook.arms]
        held = float(np.maximum(forecast.seen, 1) @ (self._price * self._active))
        samples_left = np.inf if task.budget is None else task.budget - int(seen.sum())
        cost_left = np.inf
        if task.max_cost is not None:
            cost_left = task.max_cost - float(seen.sum() if task.price is None else task.price @ seen)

        growth = None
        if (
            task.rounds is not None
            and (room := self._room(self._active.astype(float), samples_left, cost_left)) > 0
        ):
            affordable = room * float(self._price @ self._active) / held
            growth = pace.paced_growth(outlook, forecast, task.tolerance, task.rounds, done, affordable)
        self.load = self._smoothed_load(last_load, growth or 0.0) if done else last_load
        rates = self._rates(growth or 0.0)
        if growth is None:
            growth = pace.free_growth(outlook, forecast, task.tolerance, rates)
        size = growth * held / float(rates @ self._price)
        self.counts = self._whole_counts(rates, size, self._room(rates, samples_left, cost_left))

    def _smoothed_load(self, last_load: Vector, growth: float) -> Vector:
        outlook, error = self._outlook, self._forecast.gap_uncertainty
        # A challenger matters less the further it trails what this round can resolve.
        resolution = self._task.tolerance + RIPE * error / np.sqrt(1 + growth)
        surplus = np.maximum(outlook.gaps - DOUBT * error, 0)
        importance = (resolution / (resolution + 2 * surplus)) ** 2
        load = outlook.load(importance)
        # The challengers crowd on whichever arm looks weakest today, so half the load goes to its peers.
        side = outlook.leading.astype(np.intp)
        even = importance * np.bincount(side, load)[side] / np.bincount(side, importance)[side]
        memory = 0.5 / (1 + growth)
        smoothed: Vector = memory * last_load + (1 - memory) * (load + even) / 2
        return smoothed

    def _rates(self, growth: float) -> Vector:
        """Samples per unit of stake: Neyman's allocation, and no fewer than the range asks for."""
        forecast, weights = self._forecast, self.load / self.load.sum()
        # A nearly free arm gets at most a hundred times the samples of a dear one.
        rates: Vector = np.sqrt(
            self.load * forecast.variance / np.maximum(self._price, 1e-4 * self._price.max())
        )
        if forecast.reach.any():
            # The gap per arm that the bets now nearest to a verdict aim at.
            aim = VERDICT / 2 * np.sqrt(weights @ forecast.uncertainty / (1 + growth))
            rates = np.hypot(rates * float(weights @ (forecast.variance / rates) / aim), forecast.reach)
        return rates * self._active

    def _room(self, rates: Vector, samples_left: float, cost_left: float) -> float:
        """The largest multiple of `rates` that the limits allow, even if each count is raised to 1.

        If it is not positive, the round is planned as usual: history or a raised limit may yet complete it.
        """
        by_samples = (samples_left - len(rates)) / rates.sum()
        return min(float(by_samples), float((cost_left - self._price.sum()) / (self._price @ rates)))

    def _whole_counts(self, rates: Vector, size: float, room: float) -> Integers:
        # Below one sample for the typical arm, rounding would undo the allocation.
        active = rates[self._active]
        median = np.partition(active, len(active) // 2)[len(active) // 2]
        size = max(size, 1 / max(median, active.sum() / len(active) / 4))
        least = self._task.min_round / rates.sum()
        if max(size, least) > room > 0:
            # Only whole rounds count towards a certificate, so the last one is cut to fit.
            counts = np.floor(room * rates)
        else:
            counts = np.maximum(np.rint(size * rates), np.ceil(least * rates))
        limited: Vector = np.minimum(np.maximum(counts, 1), self._forecast.left)
        return limited.astype(np.int64)
