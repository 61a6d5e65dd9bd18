"""How large a round is, and how its samples are shared among the open arms."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.forecast import Forecast
from cpe_opt.algorithms.race.outlook import Outlook
from cpe_solvers.arrays import Integers, Vector

# Roughly the log-odds that a bet must reach: the log of 1/delta, and its charges.
LOG_ODDS = 8.0
# A round adds this share to the open arms' samples: little when arms are about to settle, since
# half a round is wasted on each, and more before that, to save time.
SLOW_GROWTH, FAST_GROWTH = 0.06, 0.3
# In standard errors, the gaps that may be noise, and those that may settle soon.
DOUBT, RIPE = 1.5, 2.5
# How much of the last round's load is kept.
MEMORY = 0.5


def loads(outlook: Outlook, forecast: Forecast, tolerance: float, earlier: Vector) -> Vector:
    """For each open arm, about how many of the close challengers differ from the leader on it."""
    error = forecast.gap_uncertainty
    resolution = tolerance + RIPE * error
    surplus = np.maximum(outlook.gaps - DOUBT * error, 0)
    importance = (resolution / (resolution + 2 * surplus)) ** 2
    load = outlook.load(importance)
    # The challengers crowd on whichever arm looks weakest today, so half the load goes to its peers.
    side = outlook.leading.astype(np.intp)
    even = importance * np.bincount(side, load)[side] / np.bincount(side, importance)[side]
    smoothed: Vector = MEMORY * earlier + (1 - MEMORY) * (load + even) / 2
    return smoothed


def sample_counts(
    task: Task, outlook: Outlook, forecast: Forecast, load: Vector, seen: Integers, done: int
) -> Integers:
    """Each open arm's samples, after `done` rounds have drawn `seen`. 0 for an exhausted pool."""
    price = np.ones(len(load))
    if task.price is not None and task.price.any():
        price = np.maximum(task.price[outlook.arms], 1e-3 * task.price.mean())
    active = forecast.left > 0
    rates = _rates(forecast, load, price) * active
    held = float(np.maximum(forecast.seen, 1) @ (price * active) / (rates @ price))
    room = _room(task, outlook, rates, seen)
    if task.rounds is not None and room > 0:
        size = held * (_paced_growth(task, outlook, forecast, done, room / held) - 1)
    else:
        size = held * _growth(task, outlook, forecast, rates)
    # Below one sample for the typical arm, rounding would undo the allocation.
    size = max(size, 1 / max(_middle(rates[active]), float(rates[active].mean()) / 4))
    least = task.min_round / rates.sum()
    if max(size, least) > room > 0:
        # Only whole rounds count towards a certificate, so the last one is cut to fit.
        counts = np.floor(room * rates)
    else:
        counts = np.maximum(np.rint(size * rates), np.ceil(least * rates))
    limited: Vector = np.minimum(np.maximum(counts, 1), forecast.left)
    return limited.astype(np.int64)


def _middle(values: Vector) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _rates(forecast: Forecast, load: Vector, price: Vector) -> Vector:
    """Samples per unit of stake: Neyman's allocation, and no fewer than the range asks for."""
    neyman = np.sqrt(load * forecast.variance / price)
    if not forecast.reach.any():
        return neyman
    # Scaled to the stake that the bets now nearest to a verdict have.
    aim = np.sqrt(LOG_ODDS / 2 * (load @ forecast.uncertainty) / load.sum())
    scale = float(load @ (forecast.variance / neyman) / load.sum() / aim)
    return np.hypot(scale * neyman, forecast.reach)


def _growth(task: Task, outlook: Outlook, forecast: Forecast, rates: Vector) -> float:
    ripe = outlook.gaps + task.tolerance > RIPE * np.sqrt(forecast.gap_errors)
    readiness = min(3 * (rates @ ripe) / rates.sum(), 1.0)
    return float(FAST_GROWTH + (SLOW_GROWTH - FAST_GROWTH) * readiness)


def _paced_growth(task: Task, outlook: Outlook, forecast: Forecast, done: int, affordable: float) -> float:
    """The factor by which samples must grow each round for the run to end in about `task.rounds`."""
    error = forecast.gap_uncertainty
    # A gap that is still lost in the noise is taken to be a tenth of it.
    gaps = np.maximum(task.tolerance + np.maximum(outlook.gaps - error / 2, 0), error / 10)
    needed = min(2 * LOG_ODDS * float((error / gaps).max()) ** 2, 1 + affordable)
    return float(max(needed, 1.5) ** (1 / max((task.rounds or 1) - done, 1)))


def _room(task: Task, outlook: Outlook, rates: Vector, seen: Integers) -> float:
    """The largest multiple of `rates` that the limits allow, even if each count is raised to 1.

    If that is not positive, the round is planned as usual: history or a raised limit may yet complete it.
    """
    room = np.inf
    if task.budget is not None:
        room = (task.budget - seen.sum() - len(rates)) / rates.sum()
    if task.max_cost is not None and task.price is not None and (price := task.price[outlook.arms]) @ rates:
        room = min(room, (task.max_cost - task.price @ seen - price.sum()) / (price @ rates))
    return float(room)
