"""How many more samples each tolerance would take, found by playing the rest of the run on made-up values."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from cpe_opt.algorithms.base import Algorithm
from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import ArmNoise
from cpe_opt.study.answer import Answer, copy_of
from cpe_opt.study.estimates import Estimates
from cpe_opt.study.settings import real_number
from cpe_opt.study.snapshot import Snapshot, Values
from cpe_solvers.arrays import OPEN, Integers, Vector
from cpe_solvers.errors import Error
from cpe_solvers.registry import resolve_solver

if TYPE_CHECKING:
    import pandas as pd

SECONDS = 5.0
_PLAYS = 15
_VALUES_PER_PLAY = 3_000_000  # or as many again as the study has; beyond that, samples grow as 1/tolerance²
_GROWTH = 0.15
_RUNGS = 6
_FEW = 10  # the values from which an arm's own noise, or its replicates, can be told
_STRIDE = 2**40  # arm * _STRIDE + position sorts by arm, then position

# A world that fits the values so far: it makes up a value for each arm and position.
_World: TypeAlias = Callable[[Integers, Integers], Vector]


def plan(
    snapshot: Snapshot, tolerances: float | Iterable[float] | None, seconds: float = SECONDS
) -> pd.DataFrame:
    """No play starts after `seconds`, and none goes on past twice that."""
    import pandas as pd

    task, seconds = snapshot.algorithm.task, real_number(seconds, "seconds", least=0)
    if task.delta is None or task.noise is None:
        raise Error("a plan is about certificates, so it needs a study with delta")
    if snapshot.halted and not snapshot.account.checks:
        raise Error(
            f"the study is halted, so no number of samples would certify it: {snapshot.account.message}"
        )
    estimates = Estimates.of(snapshot)
    spreads = _spreads(estimates.everything, task.noise)
    if tolerances is None:
        loss = Answer.of(snapshot).max_loss or 0.0
        tolerances = [task.tolerance, *_ladder(loss if math.isfinite(loss) else 2 * float(spreads.mean()))]
    given = tolerances if np.iterable(tolerances) and not isinstance(tolerances, str) else [tolerances]
    wanted = np.unique([real_number(each, "a tolerance", least=0) for each in given])[::-1]
    if not wanted.size:
        raise Error("give at least one tolerance, or None for a choice of them")

    began, plays = time.monotonic(), []
    streams = _Streams(snapshot.values_from(snapshot.read), len(spreads))
    guess_world = _fit(snapshot, estimates, spreads, task.noise)
    for play in range(_PLAYS):
        world = guess_world(np.random.default_rng([task.seed, play]))
        plays.append(_play(snapshot, streams, world, wanted, began + 2 * seconds))
        if time.monotonic() > began + seconds:
            break
    low, middle, high = np.quantile(plays, [0.1, 0.5, 0.9], axis=0, method="nearest")
    columns = {"more_samples": middle[0], "low": low[0], "high": high[0], "more_cost": middle[1]}
    items = {"more_items": middle[2], "items_low": low[2], "items_high": high[2]}
    return pd.DataFrame({"tolerance": wanted, **columns, **items})


def _ladder(loss: float) -> list[float]:
    """Round numbers below the present bound."""
    if loss <= 0:
        return []
    top = math.floor(math.log10(loss))
    rungs = [float(f"{digit}e{power}") for power in range(top, top - _RUNGS, -1) for digit in (5, 2, 1)]
    return [rung for rung in rungs if rung < 0.99 * loss][:_RUNGS]


class _Streams:
    """Some cells of the arms' streams, to look up."""

    def __init__(self, cells: Values, arm_count: int) -> None:
        self.counts = np.bincount(cells.arms, minlength=arm_count)
        # A last key beyond all others, so that every search lands on one.
        self._keys = np.append(cells.arms * _STRIDE + cells.positions, np.iinfo(np.int64).max)
        self._values = np.append(cells.values, np.nan)

    def read(self, arms: Integers, positions: Integers, otherwise: _World) -> tuple[Vector, Integers]:
        """The values, and the arm of each one that had to be made up."""
        places = self._keys.searchsorted(keys := arms * _STRIDE + positions)
        values, new = self._values[places], self._keys[places] != keys
        if new.any():
            values[new] = otherwise(arms[new], positions[new])
        return values, arms[new]


def _play(snapshot: Snapshot, unread: _Streams, world: _World, tolerances: Vector, deadline: float) -> Vector:
    """A column for each of the descending tolerances: more samples, their cost, and the most for one arm."""
    algorithm, read = _understudy(snapshot.algorithm), snapshot.read.copy()
    task = algorithm.task
    own, least_round = task.tolerance, task.min_round
    price = 1.0 if task.price is None else task.price
    made_up, had = np.zeros(len(read), np.int64), read + unread.counts

    def effort(counts: Integers) -> tuple[float, float, float]:
        return counts.sum(), float((counts * price).sum()), counts.max()

    needed = np.full((len(tolerances), 3), np.inf)
    while True:
        finding = algorithm.finding
        loss = np.inf if finding is None or finding.max_loss is None else finding.max_loss
        needed[(loss <= tolerances) & np.isinf(needed[:, 0])] = effort(made_up)
        if loss <= tolerances[-1]:
            return needed.T
        if made_up.sum() > max(_VALUES_PER_PLAY, had.sum()) or time.monotonic() > deadline:
            break
        # Fewer, larger rounds than a real run's: they add a little to its samples, and save most of the time.
        task.min_round = max(least_round, int(_GROWTH * read[algorithm.fixed == OPEN].sum()))
        task.tolerance = own if own < loss else float(tolerances[-1])
        if (finding and finding.halt) or (step := algorithm.plan()) is None:
            return needed.T
        arms = step.arms.repeat(step.counts)
        positions = np.arange(len(arms)) + (read[step.arms] + step.counts - step.counts.cumsum()).repeat(
            step.counts
        )
        values, new = unread.read(arms, positions, world)
        made_up += np.bincount(new, minlength=len(read))
        read[step.arms] += step.counts
        algorithm.absorb(step, values)
        algorithm.adopt(algorithm.judge())

    stock = np.inf if task.pool_sizes is None else task.pool_sizes
    for place in np.flatnonzero(np.isinf(needed[:, 0]) & math.isfinite(loss)):
        growth = (loss / tolerances[place]) ** 2 if tolerances[place] else np.inf
        grown = np.minimum(np.where(algorithm.fixed == OPEN, np.maximum(read, 1) * growth, read), stock)
        needed[place] = effort(np.maximum(grown.round() - had, made_up))
    return needed.T


def _understudy(algorithm: Algorithm) -> Algorithm:
    """A copy with the default solver, and no limit but the end of a pool."""
    algorithm = copy_of(algorithm)
    task = algorithm.task
    task.solver = task.solver and resolve_solver("auto")
    task.budget = task.max_cost = None
    task.supply = task.pool_sizes
    return algorithm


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
    spreads: Vector = np.sqrt((tally.squares + _FEW * typical) / (freedom + _FEW))
    return spreads if noise.sigma is None else np.minimum(spreads, noise.sigma)


def _fit(
    snapshot: Snapshot, estimates: Estimates, spreads: Vector, noise: ArmNoise
) -> Callable[[np.random.Generator], _World]:
    """A source of worlds: replicates drawn again if there are enough, or else independent arms."""
    counts = estimates.everything.counts
    paired = snapshot.algorithm.task.paired and counts.min() > 0 and counts.max() >= _FEW
    if not (paired or noise.empirical):
        return lambda rng: _independent(estimates.everything, spreads, noise, None, rng)
    cells = snapshot.values_from(np.zeros_like(snapshot.read))
    cells = cells.where(~np.isnan(cells.values))
    if paired:
        return _Replicates(cells, estimates.means).world
    return lambda rng: _independent(estimates.everything, spreads, noise, cells, rng)


def _independent(
    tally: Tally, spreads: Vector, noise: ArmNoise, cells: Values | None, rng: np.random.Generator
) -> _World:
    """Given `cells`, an arm's noise is drawn from its own, so that it keeps its tails."""
    means = _likely_means(tally, spreads, noise, rng)

    def gaussian(arms: Integers, _: Integers) -> Vector:
        values = rng.normal(means[arms], spreads[arms])
        if cells is not None:
            own = arms[rich := tally.counts[arms] >= _FEW]
            picks = cells.arms.searchsorted(own) + rng.integers(tally.counts[own])
            values[rich] = cells.values[picks] + (means - tally.means)[own]
        return values

    if noise.values is None:
        return gaussian
    # A beta distribution with this mean and, as nearly as it can, this spread.
    low, width = noise.values.low, np.maximum(noise.values.high - noise.values.low, 1e-100)
    share = ((means - low) / width).clip(1e-9, 1 - 1e-9)
    weight = (share * (1 - share) / (spreads / width).clip(1e-9, 1) ** 2 - 1).clip(0.01, 1e12)
    ups, downs, span = share * weight, (1 - share) * weight, noise.values.high - low
    return lambda arms, _: low[arms] + span[arms] * rng.beta(ups[arms], downs[arms])


def _likely_means(tally: Tally, spreads: Vector, noise: ArmNoise, rng: np.random.Generator) -> Vector:
    """From the posterior, if the arms' means are Gaussian about a common centre. With no values, all tie."""
    if not (seen := tally.counts > 0).any():
        return np.full(
            len(seen), 0.0 if noise.means is None else (noise.means.low + noise.means.high).mean() / 2
        )
    errors = np.maximum(spreads**2 / np.maximum(tally.counts, 1), 1e-200)
    centre, variance = _likely_prior(tally.means[seen], errors[seen], rng)
    trust = seen * variance / (variance + errors)
    means: Vector = rng.normal(centre + trust * (tally.means - centre), np.sqrt((1 - trust) * variance))
    return means


def _likely_prior(means: Vector, errors: Vector, rng: np.random.Generator) -> tuple[float, float]:
    """By likelihood. The means' own spread is too wide, since unlucky arms are the first to be left alone."""
    variances = (means.var() + errors.mean()) * np.geomspace(1e-3, 10, 25)
    centres, scores = [], []
    for variance in variances:
        weights = 1 / (variance + errors)
        centres.append(centre := float(np.average(means, weights=weights)))
        # Flat priors on the centre and on the standard deviation.
        fit = np.log(weights).sum() - weights @ (means - centre) ** 2
        scores.append(fit + np.log(variance) - np.log(weights.sum()))
    drawn = (np.array(scores) / 2 + rng.gumbel(size=len(scores))).argmax()
    return centres[drawn], variances[drawn]


class _Replicates:
    """Rubin's Bayesian bootstrap of whole replicates, which keeps the values' range, tails and dependence.

    An arm that lacks a replicate gets its own value on one that was about as good for all arms.
    """

    def __init__(self, cells: Values, means: Vector) -> None:
        _, rows, sizes = np.unique(cells.positions, return_inverse=True, return_counts=True)
        self._table = _Streams(cells._replace(positions=rows), len(means))
        effects = np.bincount(rows, cells.values - means[cells.arms]) / sizes
        self._ranks = (effects.argsort().argsort() + 0.5) / len(effects)
        self._donors = cells.values[np.argsort(cells.arms + self._ranks[rows])]
        self._first = self._table.counts.cumsum() - self._table.counts

    def world(self, rng: np.random.Generator) -> _World:
        weights, counts = rng.dirichlet(np.ones(len(self._ranks))).cumsum(), self._table.counts
        # An arm with few values is less well known than its many stand-ins suggest, so they lean one way.
        lean = rng.normal(size=len(counts)) / np.sqrt(12 * counts)
        drawn = np.empty(0, np.int64)

        def stand_in(arms: Integers, rows: Integers) -> Vector:
            place = ((self._ranks[rows] + lean[arms]) * counts[arms]).astype(np.int64)
            values: Vector = self._donors[self._first[arms] + place.clip(0, counts[arms] - 1)]
            return values

        def draw(arms: Integers, positions: Integers) -> Vector:
            nonlocal drawn
            if positions.max() >= len(drawn):
                more = rng.random(2 * positions.max() + 1 - len(drawn)) * weights[-1]
                drawn = np.append(drawn, weights.searchsorted(more))
            return self._table.read(arms, drawn[positions], stand_in)[0]

        return draw
