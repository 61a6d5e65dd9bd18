"""How many more samples each tolerance would take, found by playing the rest of the run on made-up values."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from cpe_opt.algorithms.base import Algorithm
from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import ArmNoise
from cpe_opt.study.problem import STRIDE
from cpe_opt.study.results.answer import Answer, copy_of
from cpe_opt.study.results.estimates import Estimates
from cpe_opt.study.rounds import Rounds, Values, max_loss_of
from cpe_opt.study.settings import real_number
from cpe_opt.study.state import State
from cpe_solvers.arrays import OPEN, Integers, Vector, joined_ranges
from cpe_solvers.errors import Error
from cpe_solvers.registry import resolve_solver

if TYPE_CHECKING:
    import pandas as pd

SECONDS = 5.0
_PLAYS, _LEAST_PLAYS = 15, 8
_VALUES_PER_PLAY = 3_000_000  # beyond that, the rest is worked out from the bound
_PRICE_OF_PEEKING = 1.0  # about the standard errors that a bound for all times adds to one for a single time
_RUNGS = 6
_FEW = 10  # the values from which an arm's own noise, or its replicates, can be told

_Draw: TypeAlias = Callable[[Integers, Integers], Vector]  # makes up a value for each arm and position


class _World(NamedTuple):
    """A truth that fits the values so far."""

    means: Vector
    spreads: Vector  # of what a value does not share with its replicate
    draw: _Draw


def plan(state: State, tolerances: float | Iterable[float] | None, seconds: float) -> pd.DataFrame:
    """A play that outlasts its share of `seconds` is cut short, and the rest worked out from its bound."""
    import pandas as pd

    rounds, task, seconds = state.rounds, state.rounds.task, real_number(seconds, "seconds", least=0)
    if task.delta is None or task.noise is None:
        raise Error("a plan is about certificates, so it needs a study with delta")
    if state.in_doubt and not rounds.checks_awaited:
        raise Error(f"the study is halted, so no number of samples would certify it: {state.message()}")
    estimates = Estimates.of(rounds)
    spreads = _spreads(estimates.everything, task.noise)
    if tolerances is None:
        loss = Answer.of(state, nullcontext()).max_loss or 0.0
        tolerances = [task.tolerance, *_ladder(loss if math.isfinite(loss) else 2 * float(spreads.mean()))]
    given = tolerances if np.iterable(tolerances) and not isinstance(tolerances, str) else [tolerances]
    wanted = np.unique([real_number(each, "a tolerance", least=0) for each in given])[::-1]
    if not wanted.size:
        raise Error("give at least one tolerance, or None for a choice of them")

    streams = _Streams(rounds.values_from(rounds.read), len(spreads))
    guess_world = _fit(rounds, estimates, spreads, task.noise)
    began, plays = time.monotonic(), list[Vector]()
    for play in range(_PLAYS):
        late = bool(plays) and time.monotonic() > began + seconds
        if late and (play >= _LEAST_PLAYS or not math.isfinite(max_loss_of(rounds.algorithm))):
            break
        world = guess_world(np.random.default_rng([task.seed, play]))
        plays.append(_play(rounds, streams, world, wanted, 0.0 if late else seconds))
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
        self._keys = np.append(cells.arms * STRIDE + cells.positions, np.iinfo(np.int64).max)
        self._values = np.append(cells.values, np.nan)

    def read(self, arms: Integers, positions: Integers, otherwise: _Draw) -> tuple[Vector, Integers]:
        """The values, and the arm of each one that had to be made up."""
        places = self._keys.searchsorted(keys := arms * STRIDE + positions)
        values, new = self._values[places], self._keys[places] != keys
        if new.any():
            values[new] = otherwise(arms[new], positions[new])
        return values, arms[new]


def _play(rounds: Rounds, unread: _Streams, world: _World, tolerances: Vector, seconds: float) -> Vector:
    """A column for each of the descending tolerances: more samples, their cost, and the most for one arm."""
    algorithm, read = _understudy(rounds.algorithm), rounds.read.copy()
    task = algorithm.task
    own, least, read_then = task.tolerance, np.inf, read
    price = np.ones(len(read)) if task.price is None else task.price
    made_up, had = np.zeros(len(read), np.int64), read + unread.counts

    def effort(counts: Integers | Vector) -> tuple[float, float, float]:
        return counts.sum(), float(counts[price > 0] @ price[price > 0]), counts.max()

    began, needed = time.monotonic(), np.full((len(tolerances), 3), np.inf)
    while True:
        loss = max_loss_of(algorithm)
        needed[(loss <= tolerances) & np.isinf(needed[:, 0])] = effort(made_up)
        if loss < least:  # it rises again while `Empirical` values are read anew
            least, read_then = loss, read.copy()
        if loss <= tolerances[-1]:
            return needed.T
        late = time.monotonic() - began > (seconds / _LEAST_PLAYS if math.isfinite(least) else seconds)
        if made_up.sum() > _VALUES_PER_PLAY or late:
            break
        task.tolerance = own if own < loss else float(tolerances[-1])
        if (algorithm.finding and algorithm.finding.halt) or (step := algorithm.plan()) is None:
            return needed.T
        positions = joined_ranges(read[step.arms], step.counts)
        values, new = unread.read(step.arms.repeat(step.counts), positions, world.draw)
        made_up += np.bincount(new, minlength=len(read))
        read[step.arms] += step.counts
        algorithm.absorb(step, values)
        algorithm.adopt(algorithm.judge())

    if math.isfinite(least) and (rest := np.isinf(needed[:, 0])).any():
        totals = _extrapolated(algorithm, world, least, read_then, tolerances[rest])
        needed[rest] = [effort(np.maximum(total - had, made_up)) for total in totals]
    return needed.T


def _extrapolated(
    algorithm: Algorithm, world: _World, loss: float, read: Integers, tolerances: Vector
) -> Vector:
    """Each arm's values in all, a row per tolerance, given that `read` of them bound the loss by `loss`.

    Bounds narrow as 1/√n. An arm is done once either that bound, or one on its own gap, is narrow enough.
    """
    task, is_open = algorithm.task, algorithm.fixed == OPEN
    margins = task.sets.margins(world.means, algorithm.fixed)
    assert margins is not None and task.delta is not None
    gaps = (margins.loss if margins.found_loss is None else margins.found_loss).clip(0)
    arms, others = margins.differences()
    errors = np.sqrt(np.bincount(arms, world.spreads[others] ** 2, len(gaps)))
    radii = errors * (math.sqrt(2 * math.log(len(gaps) / task.delta)) + _PRICE_OF_PEEKING)
    steps = min(task.sets.common_size() or len(gaps), int(is_open.sum())) or 1  # they share the tolerance
    with np.errstate(all="ignore"):
        by_loss = np.maximum(read, 1) * ((loss + gaps.min(initial=loss)) / (gaps + tolerances[:, None])) ** 2
        by_gap = np.where(errors > 0, radii / (gaps + tolerances[:, None] / steps), np.inf) ** 2
    totals: Vector = np.ceil(
        np.fmin(np.fmin(by_loss, by_gap), np.inf if task.pool_sizes is None else task.pool_sizes)
    )
    return totals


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
    rounds: Rounds, estimates: Estimates, spreads: Vector, noise: ArmNoise
) -> Callable[[np.random.Generator], _World]:
    """A source of worlds: replicates drawn again if there are enough, or else independent arms."""
    counts = estimates.everything.counts
    paired = rounds.algorithm.task.paired and counts.min() > 0 and counts.max() >= _FEW
    if not (paired or noise.empirical):
        return lambda rng: _independent(estimates.everything, spreads, noise, None, rng)
    cells = rounds.values_from(np.zeros_like(rounds.read))
    cells = cells.where(~np.isnan(cells.values))
    if paired:
        alike = noise.values is None or not (np.ptp(noise.values.low) or np.ptp(noise.values.high))
        return _Replicates(
            cells, estimates.means, np.flatnonzero((rounds.algorithm.fixed == OPEN) & alike)
        ).world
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
        return _World(means, spreads, gaussian)
    # A beta distribution with this mean and, as nearly as it can, this spread.
    low, width = noise.values.low, np.maximum(noise.values.high - noise.values.low, 1e-100)
    share = ((means - low) / width).clip(1e-9, 1 - 1e-9)
    weight = (share * (1 - share) / (spreads / width).clip(1e-9, 1) ** 2 - 1).clip(0.01, 1e12)
    ups, downs, span = share * weight, (1 - share) * weight, noise.values.high - low
    return _World(
        low + span * share, spreads, lambda arms, _: low[arms] + span[arms] * rng.beta(ups[arms], downs[arms])
    )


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

    An arm that lacks a replicate gets its own value on one that was about as good for all arms. The
    bootstrap adds noise to gaps that have some already, so `peers` trade values on some replicates,
    which draws their means together again.
    """

    def __init__(self, cells: Values, means: Vector, peers: Integers) -> None:
        _, rows, sizes = np.unique(cells.positions, return_inverse=True, return_counts=True)
        self._table = _Streams(cells._replace(positions=rows), len(means))
        self._arms, self._rows, self._means, self._peers = cells.arms, rows, means, peers
        deviations, counts = cells.values - means[cells.arms], self._table.counts
        effects = np.bincount(rows, deviations) / sizes
        self._ranks = (effects.argsort().argsort() + 0.5) / len(effects)
        self._donors = cells.values[np.argsort(cells.arms + self._ranks[rows])]
        self._first = counts.cumsum() - counts
        # What is each value's own. Taking off the replicate's mean took a share of that too.
        self._own = deviations - effects[rows]
        squares = np.bincount(cells.arms, self._own**2 * (sizes / np.maximum(sizes - 1, 1))[rows])
        self._errors = np.maximum(squares / counts**2, 1e-200)

    def world(self, rng: np.random.Generator) -> _World:
        weights, counts, peers = rng.dirichlet(np.ones(len(self._ranks))), self._table.counts, self._peers
        of_cells = weights[self._rows]
        means = self._means + np.bincount(self._arms, of_cells * self._own) / np.bincount(
            self._arms, of_cells
        )
        kept = 1.0
        if len(peers) > 1:
            _, variance = _likely_prior(self._means[peers], self._errors[peers], rng)
            kept = math.sqrt(variance / (variance + 2 * self._errors[peers].mean()))
            means[peers] += (1 - kept) * (means[peers].mean() - means[peers])
        # An arm with few values is less well known than its many stand-ins suggest, so they lean one way.
        lean = rng.normal(size=len(counts)) / np.sqrt(12 * counts)
        seats, steps = np.full(len(counts), -1), weights.cumsum()
        seats[peers] = np.arange(len(peers))
        rows = turns = np.empty(0, np.int64)  # by position: the replicate, and by how many seats peers move

        def stand_in(arms: Integers, lacking: Integers) -> Vector:
            place = ((self._ranks[lacking] + lean[arms]) * counts[arms]).astype(np.int64)
            values: Vector = self._donors[self._first[arms] + place.clip(0, counts[arms] - 1)]
            return values

        def draw(arms: Integers, positions: Integers) -> Vector:
            nonlocal rows, turns
            if (more := positions.max() + 1 - len(rows)) > 0:
                rows = np.append(rows, steps.searchsorted(rng.random(more) * steps[-1]))
                turns = np.append(turns, (rng.random(more) > kept) * rng.integers(len(peers) or 1, size=more))
            if kept < 1:
                arms = np.where(seats[arms] < 0, arms, peers[(seats[arms] + turns[positions]) % len(peers)])
            return self._table.read(arms, rows[positions], stand_in)[0]

        return _World(means, np.sqrt(self._errors * counts), draw)
