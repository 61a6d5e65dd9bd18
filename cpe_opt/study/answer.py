"""The best set that a study can name at any moment, and the evidence for it."""

from __future__ import annotations

import copy
from dataclasses import dataclass

import numpy as np

from cpe_opt.evidence.tally import Tally
from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.state import State
from cpe_opt.study.values import VALUE
from cpe_solvers.arrays import Face, Mask, Vector, lead


@dataclass(frozen=True)
class Evidence:
    """Tallies of the values as the algorithm sees them: negated, if the goal is to minimise."""

    everything: Tally
    # Each arm's values up to its first gap. Those past a gap came back sooner, so may not be typical.
    unbroken: Tally


def gather_evidence(state: State) -> Evidence:
    ledger, rounds, history, sign = state.ledger, state.rounds, state.problem.history, state.settings.sign
    unbroken = copy.deepcopy(rounds.algorithm.tally)
    counts = history.reach(np.array(ledger.filled, np.int64)) - rounds.read
    if (arms := np.flatnonzero(counts)).size:
        unread = history.merge(arms, rounds.read[arms], counts[arms], ledger.unread())
        unbroken.add(arms, counts[arms], sign * unread)
    if not ledger.past_gaps:
        return Evidence(unbroken, unbroken)
    everything, places = copy.deepcopy(unbroken), sorted(ledger.past_gaps)
    batches = [ledger.past_gaps[place] for place in places]
    owners = np.repeat([arm for arm, _ in places], [len(batch) // VALUE.itemsize for batch in batches])
    everything.add(*np.unique(owners, return_counts=True), sign * np.frombuffer(b"".join(batches), VALUE))
    return Evidence(everything, unbroken)


def best_set(state: State, tally: Tally) -> tuple[Mask, float | None]:
    """The answer, and a bound on its loss."""
    rounds, algorithm = state.rounds, state.rounds.algorithm
    finding = algorithm.finding
    if finding is not None and (rounds.certified or (rounds.finished and state.settings.delta is None)):
        return finding.best, finding.max_loss
    chosen = _leader(state.problem.sets, _estimates(state, tally), algorithm.fixed)
    if state.settings.delta is None:
        return chosen, None
    if rounds.halt:  # the noise model is in doubt, and so is any bound
        return chosen, np.inf
    bounds: list[float | None] = [_loss_within_range(state, chosen)]
    if not rounds.absorbed:  # else a solver was cut short, and the algorithm stands between two findings
        bounds.append(algorithm.loss_bound(chosen))
    if finding is not None and (finding.best == chosen).all():
        bounds.append(finding.max_loss)
    return chosen, min(bound for bound in bounds if bound is not None)


def _leader(sets: DecisionSet, means: Vector, fixed: Face) -> Mask:
    found = sets.search(means, fixed)
    if found is not None and found.excess > 0:
        found = sets.thorough().search(means, fixed)
    if found is None:
        raise ValueError("the algorithm settled arms in a way that no set allows")
    return found.chosen


def _estimates(state: State, tally: Tally) -> Vector:
    """The tally's estimates, with those of arms without values kept within the means' range."""
    estimates, measured, noise = tally.estimates(), tally.counts > 0, state.rounds.task.noise
    if noise is None or noise.means is None:
        return estimates
    low, high = noise.means.low, noise.means.high
    return np.where(measured, estimates, estimates.clip(low, high) if measured.any() else (low + high) / 2)


def _loss_within_range(state: State, chosen: Mask) -> float:
    """The most that `chosen` can lose, whatever the means are within their range."""
    noise = state.rounds.task.noise
    if noise is None or noise.means is None:
        return np.inf
    worst = np.where(chosen, noise.means.low, noise.means.high)
    rival = state.problem.sets.search(worst, state.rounds.algorithm.fixed)
    if rival is None:
        return np.inf
    return max(0.0, lead(worst, rival.chosen, chosen) + rival.excess)
