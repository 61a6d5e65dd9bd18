"""How many more samples each tolerance would take, found by playing the rest of the run on made-up values."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cpe_opt.algorithms.base import Algorithm, Plan
from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import ArmNoise, Range
from cpe_opt.study.answer import best_set, gather_evidence
from cpe_opt.study.settings import real_number
from cpe_opt.study.state import State
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error
from cpe_solvers.screen import Screen

if TYPE_CHECKING:
    import pandas as pd

_PLAYS = 15
_SECONDS = 5.0  # no play starts after this, and none goes on past twice this
_VALUES_PER_PLAY = 3_000_000  # or as many again as the study has; beyond that, samples grow as 1/tolerance²
_RUNGS = 6


@dataclass(frozen=True)
class _World:
    """Means and spreads that fit the values so far."""

    means: Vector
    spreads: Vector
    bounds: Range | None
    rng: np.random.Generator

    def draw(self, plan: Plan) -> Vector:
        owners = plan.arms.repeat(plan.counts)
        if self.bounds is None:
            return self.rng.normal(self.means[owners], self.spreads[owners])
        low, width = self.bounds.low, np.maximum(self.bounds.high - self.bounds.low, 1e-300)
        share = ((self.means - low) / width).clip(1e-9, 1 - 1e-9)
        # A beta distribution with this mean and, as nearly as it can, this spread.
        weight = (share * (1 - share) / np.maximum((self.spreads / width) ** 2, 1e-18) - 1).clip(0.01, 1e12)
        shares = self.rng.beta((share * weight)[owners], ((1 - share) * weight)[owners])
        values: Vector = low[owners] + width[owners] * shares
        return values


def forecast(state: State, tolerances: Iterable[float] | None) -> pd.DataFrame:
    import pandas as pd

    noise, own = state.rounds.task.noise, state.settings.tolerance
    if state.settings.delta is None or noise is None:
        raise Error("a plan is about certificates, so it needs a study with delta")
    if state.rounds.halt:
        raise Error(f"the study is halted, so no number of samples would certify it: {state.rounds.halt}")
    tally = gather_evidence(state).everything
    spreads = _spreads(tally, noise)
    if tolerances is None:
        loss = best_set(state, tally)[1] or 0.0
        tolerances = [own, *_ladder(loss if math.isfinite(loss) else 2 * float(spreads.mean()))]
    wanted = np.unique([real_number(each, "a tolerance", least=0) for each in tolerances])[::-1]
    if not wanted.size:
        raise Error("give at least one tolerance, or None for a choice of them")

    began, plays = time.monotonic(), []
    for play in range(_PLAYS):
        world = _guess_world(tally, spreads, noise, np.random.default_rng([state.settings.seed, play]))
        plays.append(_play(state, tally, world, wanted, began + 2 * _SECONDS))
        if time.monotonic() > began + _SECONDS:
            break
    low, middle, high = np.quantile(plays, [0.1, 0.5, 0.9], axis=0, method="nearest")
    columns = {"more_samples": middle[0].round(), "low": low[0].round(), "high": high[0].round()}
    return pd.DataFrame({"tolerance": wanted, **columns, "more_cost": middle[1]})


def _ladder(loss: float) -> list[float]:
    """Round numbers below the present bound."""
    if loss <= 0:
        return []
    top = math.floor(math.log10(loss))
    rungs = [float(f"{digit}e{power}") for power in range(top, top - _RUNGS, -1) for digit in (5, 2, 1)]
    return [rung for rung in rungs if rung < loss][:_RUNGS]


def _spreads(tally: Tally, noise: ArmNoise) -> Vector:
    """Each arm's standard deviation, drawn towards that of all arms while it has few values."""
    if noise.sigma is not None and noise.values is None:
        return noise.sigma
    freedom = np.maximum(tally.counts - 1, 0)
    if tally.squares.any():
        typical = tally.squares.sum() / freedom.sum()
    elif noise.sigma is not None:
        typical = noise.sigma**2
    else:
        raise Error("a plan needs a few values of each arm first, to see how large the noise is")
    spreads: Vector = np.sqrt((tally.squares + typical) / (freedom + 1))
    return spreads


def _guess_world(tally: Tally, spreads: Vector, noise: ArmNoise, rng: np.random.Generator) -> _World:
    """Means from the posterior under a Gaussian prior fitted to all arms. With no values, all arms tie."""
    seen = tally.counts > 0
    errors = spreads**2 / np.maximum(tally.counts, 1)
    centre, variance = (
        0.0 if noise.means is None else float((noise.means.low + noise.means.high).mean() / 2),
        0.0,
    )
    if seen.any():
        centre, blur = float(tally.means[seen].mean()), float(errors[seen].mean())
        variance = max(float(tally.means[seen].var()) - blur, blur / math.sqrt(seen.sum()))
    trust = seen * variance / np.maximum(variance + errors, 1e-300)
    means = rng.normal(centre + trust * (tally.means - centre), np.sqrt((1 - trust) * variance))
    return _World(means, spreads, noise.values, rng)


def _play(state: State, have: Tally, world: _World, tolerances: Vector, deadline: float) -> Vector:
    """For each of the descending tolerances, the further samples (first row) and their cost (second)."""
    algorithm, own = _understudy(state), state.settings.tolerance
    price = state.problem.price
    weights = np.ones((2, len(have.counts))) if price is None else np.stack([np.ones(len(price)), price])
    most = have.counts.sum() + max(_VALUES_PER_PLAY, int(have.counts.sum()))
    needed = np.full((2, len(tolerances)), np.inf)
    while True:
        finding, counts = algorithm.finding, algorithm.tally.counts
        loss = np.inf if finding is None or finding.max_loss is None else finding.max_loss
        reached = (loss <= tolerances) & np.isinf(needed[0])
        needed[:, reached] = (weights @ np.maximum(counts - have.counts, 0))[:, None]
        if loss <= tolerances[-1] or counts.sum() > most or time.monotonic() > deadline:
            break
        algorithm.task.tolerance = own if own < loss else float(tolerances[-1])
        if (finding and finding.halt) or (plan := algorithm.plan()) is None:
            return needed
        algorithm.absorb(plan, world.draw(plan))
        algorithm.adopt(algorithm.judge())
    beyond = np.isinf(needed[0]) & (tolerances > 0) & math.isfinite(loss)
    for place in np.flatnonzero(beyond):
        grown = np.where(algorithm.fixed < 0, counts * (loss / tolerances[place]) ** 2, counts)
        needed[:, place] = weights @ np.maximum(np.minimum(grown, _stock(algorithm)) - have.counts, 0)
    return needed


def _stock(algorithm: Algorithm) -> Vector | float:
    sizes = algorithm.task.pool_sizes
    return np.inf if sizes is None else sizes.astype(float)


def _understudy(state: State) -> Algorithm:
    """A copy of the algorithm without limits, on the cheapest test."""
    task = state.rounds.task
    shared = {id(task.sets): task.sets}
    swapped = {id(task.solver): task.solver and Screen(), id(task.queries): None}
    algorithm = copy.deepcopy(state.rounds.algorithm, {**shared, **swapped})
    algorithm.task.budget = algorithm.task.max_cost = None
    return algorithm
