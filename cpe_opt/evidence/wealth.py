"""What all wealths share: a sum of bets that is below 1 for a best set, and the constraints that follow."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.version_space import Constraint


class Bound(NamedTuple):
    """Taken from an answer: a best set other than it gains at least `scale` times the answer's loss."""

    constraint: Constraint
    scale: float = 1.0

    def loss(self, gain: float | Vector) -> Vector:
        """The most that the answer can lose to a best set with at most this gain; below 0 if it is none."""
        if self.scale > 0:
            return np.asarray(np.divide(gain, self.scale))
        return np.where(np.less(gain, 0), gain, np.inf)


@dataclass(frozen=True)
class Bets:
    """A row for each bet. If v is a best set, their wealths sum to less than 1, and with x = v − answer

    log wealth(v) ≥ base − ⟨slopes, x⟩ − stakes·(known(v) − known(answer)) + bonus·(the answer's loss).
    """

    answer: Mask
    known: float  # the answer's known term
    arms: Integers  # the columns of `slopes`
    base: Vector
    slopes: Vector
    stakes: Vector
    bonus: Vector
    rounding: float  # the relative error that the sums may have gathered
    # If above 0, this holds only for neighbours of v, which differ from it on at least so many arms.
    nearest: int = 0

    def log_wealth(self, rival: Mask, known: float) -> Vector:
        change = rival[self.arms] - 1.0 * self.answer[self.arms]
        return self.base - self.slopes @ change - self.stakes * (known - self.known)

    def best_mix(self, rival: Mask, known: float) -> Vector:
        """Close to the mixture for `bound` that leaves the least loss to this rival."""
        logs, earning = self.log_wealth(rival, known), self.bonus > 0
        loss = max(float((logs[earning] / -self.bonus[earning]).min()), 0.0) if earning.any() else 0.0
        for _ in range(3):  # Newton's steps, towards the loss whose bonus takes the summed wealth to 1
            mix = logs + self.bonus * loss
            top = float(mix.max())
            total = float((mix := np.exp(np.maximum(mix - top, -700))).sum())
            if not loss or (excess := top + math.log(total)) < 0.02:
                break
            loss = max(loss - excess * total / max(float(mix @ self.bonus), 1e-300), 0.0)
        return mix / total

    def joined(self, other: Bets) -> Bets:
        """The sum of both wealths, for a face on which any two sets are neighbours."""
        names = "base", "slopes", "stakes", "bonus"
        rows: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names
        }
        return replace(self, **rows)

    def bound(self, mix: Vector) -> Bound:
        """The constraint from any mixture of the rows: Σ mix·log(wealth/mix) ≤ log Σ wealth < 0."""
        used = (mix > 1e-9).nonzero()[0]
        mix = mix[used] / mix[used].sum()
        stake, slopes = float(mix @ self.stakes[used]), self.slopes[used]
        slack = float(mix @ (np.log(mix) - self.base[used] + self.rounding * np.abs(self.base[used]))) / stake
        margin = self.rounding / stake * (mix @ np.abs(slopes))
        if self.nearest:  # every set is a sum of steps to neighbours, and each step pays the slack
            margin, slack = margin + max(slack, 0.0) / self.nearest, 0.0
        weights = np.zeros(len(self.answer))
        weights[self.arms] = mix @ slopes / stake + np.where(self.answer[self.arms], -margin, margin)
        return Bound(Constraint(weights, slack), float(mix @ self.bonus[used]) / stake)


def log_sum(logs: Vector) -> Vector:
    """log Σ exp along the first axis, several times quicker than SciPy's on small arrays."""
    top = np.maximum(logs.max(axis=0), -1e300)
    return np.asarray(np.log(np.exp(np.maximum(logs - top, -700)).sum(axis=0)) + top)


def least_loss(log_wealth: Vector, bonus: Vector) -> Vector:
    """Along the first axis, about the least loss whose bonus takes the summed wealth to 1, and never less."""
    earning = bonus > 0
    alone = np.divide(-log_wealth, bonus, out=np.full(earning.shape, np.inf), where=earning)
    loss: Vector = alone.min(axis=0)
    finite = np.isfinite(loss)
    loss = np.where(finite, np.maximum(loss, 0), 0.0)
    for _ in range(2):  # Newton's steps on a convex function stay above its root
        logs = log_wealth + bonus * loss
        total = log_sum(logs)
        slope = (np.exp(logs - total) * bonus).sum(axis=0)
        loss = np.maximum(loss - np.maximum(total, 0) / np.maximum(slope, 1e-300).clip(total * 1e-300), 0)
    return np.where(finite, loss, np.where(log_sum(log_wealth) >= 0, 0.0, np.inf))
