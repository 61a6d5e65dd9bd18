"""What the budget, the cost limit and the pools still allow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_opt.algorithms.base import Plan, Task
from cpe_solvers.arrays import Integers, Vector


@dataclass(frozen=True)
class Limit:
    """What is left of one resource, and how much a draw of each arm takes."""

    price: Vector
    left: float


@dataclass(frozen=True)
class Allowance:
    """The limits, starting with the one that the present mix of arms would reach first."""

    limits: list[Limit]
    room: Vector  # the most further draws of each arm alone

    @classmethod
    def left_by(cls, task: Task, counts: Integers) -> Allowance:
        ones, room = np.ones(len(counts)), np.full(len(counts), np.inf)
        limits = []
        if task.budget is not None:
            limits.append(Limit(ones, float(task.budget - counts.sum())))
        if task.max_cost is not None:
            price = ones if task.price is None else task.price
            # Three draws at 0.1 must fit into 0.3.
            limits.append(Limit(price, task.max_cost * (1 + 1e-14) - float(price @ counts)))
        if task.pool_sizes is not None:
            room = (task.pool_sizes - counts).astype(float)
            limits.append(Limit(ones, float(room.sum())))
        for limit in limits:
            room = np.minimum(room, np.floor(limit.left / limit.price)).clip(0)
        return cls(sorted(limits, key=lambda limit: limit.left / float(limit.price @ (counts + 1))), room)

    @property
    def price(self) -> Vector:
        return self.limits[0].price

    @property
    def left(self) -> float:
        return self.limits[0].left

    def round_off(self, wanted: Vector, rng: np.random.Generator) -> Plan:
        """Whole numbers of draws near `wanted`: at least one in all, and within every limit."""
        arms = rng.permutation(np.flatnonzero(wanted > 0))
        marks = wanted[arms].cumsum()
        marks = np.floor(marks / min(marks[-1], 1) + rng.random())
        draws = np.minimum(np.diff(marks, prepend=0), self.room[arms])
        for limit in self.limits:
            costs = draws * limit.price[arms]
            affordable = np.floor((limit.left - (costs.cumsum() - costs)) / limit.price[arms])
            draws = np.clip(affordable, 0, draws)
        order = np.flatnonzero(draws)[arms[draws > 0].argsort()]
        return Plan(arms[order], draws[order].astype(np.int64))
