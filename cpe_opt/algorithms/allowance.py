"""What the budget, the cost limit and the supply of items still allow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_opt.algorithms.base import Plan, Task
from cpe_solvers.arrays import Integers, Vector


@dataclass(frozen=True)
class Limit:
    """What is left of one resource, and how much a draw of each arm takes. A price may be 0."""

    price: Vector
    left: float

    def times(self, draws: Vector) -> float:
        """How many times these draws of each arm fit into what is left."""
        cost = float(self.price @ draws)
        return self.left / cost if cost > 0 else np.inf

    def covers(self, arms: Integers | slice, spent: Vector | float = 0.0) -> Vector:
        """How many draws of each of these arms alone fit, once `spent` is gone."""
        price = self.price[arms]
        fits = np.divide(self.left - spent, price, out=np.full(len(price), np.inf), where=price > 0)
        return np.asarray(np.floor(fits).clip(0))


@dataclass(frozen=True)
class Allowance:
    """The limits, starting with the one that the present mix of arms would reach first."""

    limits: list[Limit]
    room: Vector  # the most further draws of each arm alone; infinite if nothing limits them

    @classmethod
    def left_by(cls, task: Task, counts: Integers) -> Allowance:
        """What is left once each arm has been drawn `counts` times."""
        ones, room = np.ones(len(counts)), np.full(len(counts), np.inf)
        limits = []
        if task.budget is not None:
            limits.append(Limit(ones, max(float(task.budget - counts.sum()), 0.0)))
        if task.max_cost is not None:
            price = ones if task.price is None else task.price
            # Three draws at 0.1 must fit into 0.3.
            limits.append(Limit(price, max(task.max_cost * (1 + 1e-14) - float(price @ counts), 0.0)))
        if task.supply is not None:
            room = (task.supply - counts).astype(float)
            limits.append(Limit(ones, float(room.sum())))
        for limit in limits:
            room = np.minimum(room, limit.covers(slice(None)))
        mix = np.where(room > 0, ones + counts, 0)
        return cls(sorted(limits, key=lambda limit: limit.times(mix)), room)

    @property
    def price(self) -> Vector:
        return self.limits[0].price

    @property
    def left(self) -> float:
        return self.limits[0].left

    def times(self, draws: Vector) -> float:
        """How many times these draws of each arm fit into all limits, `room` aside. May be infinite."""
        return min((limit.times(draws) for limit in self.limits), default=np.inf)

    def replicates(self, arms: Integers) -> float:
        """The most further replicates on which all of these arms can be drawn. Whole, or infinite."""
        one_each = np.bincount(arms, minlength=len(self.room)).astype(float)
        return float(min(np.floor(self.times(one_each)), self.room[arms].min(initial=np.inf)))

    def round_off(self, wanted: Vector, rng: np.random.Generator) -> Plan:
        """Whole numbers of draws near `wanted`: at least one in all, and within every limit."""
        arms = rng.permutation(np.flatnonzero(wanted > 0))
        marks = wanted[arms].cumsum()
        marks = np.floor(marks / min(marks[-1], 1) + rng.random())
        draws = np.minimum(np.diff(marks, prepend=0), self.room[arms])
        for limit in self.limits:
            costs = draws * limit.price[arms]
            draws = np.minimum(draws, limit.covers(arms, costs.cumsum() - costs))
        order = np.flatnonzero(draws)[arms[draws > 0].argsort()]
        return Plan(arms[order], draws[order].astype(np.int64))
