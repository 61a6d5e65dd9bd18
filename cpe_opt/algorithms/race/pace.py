"""How fast the rounds grow."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.race.forecast import RIPE, VERDICT, Forecast
from cpe_opt.algorithms.race.outlook import Outlook
from cpe_solvers.arrays import Vector

# A round adds this share to the open arms' samples: little when arms are about to settle, since
# half a round is wasted on each, and more before that, to save time.
SLOW_GROWTH, FAST_GROWTH = 0.06, 0.3
# With a set number of rounds, they grow no faster than would reach this many samples an arm.
LONG_RUN = 1e4


def free_growth(outlook: Outlook, forecast: Forecast, tolerance: float, rates: Vector) -> float:
    ripe = outlook.gaps + tolerance > RIPE * np.sqrt(forecast.gap_errors)
    readiness = min(float(3 * (rates @ ripe) / rates.sum()), 1.0)
    return FAST_GROWTH + (SLOW_GROWTH - FAST_GROWTH) * readiness


def paced_growth(
    outlook: Outlook, forecast: Forecast, tolerance: float, rounds: int, done: int, affordable: float
) -> float:
    """The share that each round must add for the run to end after about `rounds`."""
    error = forecast.gap_uncertainty
    # A gap that is still lost in the noise is taken to be at least a tenth of it.
    gaps = np.maximum(tolerance + outlook.gaps, error / 10)
    needed = min(float(VERDICT * (error / gaps).max()) ** 2, 1 + affordable)
    return float(min(max(needed, 1.5) ** (1 / max(rounds - done, 1)), LONG_RUN ** (1 / rounds)) - 1)
