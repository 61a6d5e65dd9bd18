"""What algorithms need from a task. Each check names what to do instead."""

from __future__ import annotations

from cpe_opt.algorithms.base import Task
from cpe_opt.noise import Range
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error


def no_delta(task: Task, name: str) -> None:
    if task.delta is not None:
        raise Error(f"algorithm {name!r} certifies nothing, so it takes no delta; drop delta or use 'race'")


def delta(task: Task, name: str) -> float:
    if task.delta is None:
        raise Error(f"algorithm {name!r} needs delta; for a budget alone use 'challenger'")
    return task.delta


def sigma(task: Task, name: str) -> Vector:
    if task.noise is None or task.noise.sigma is None:
        raise Error(f"algorithm {name!r} needs noise of known size, Bounded or SubGaussian; or use 'race'")
    return task.noise.sigma


def means_range(task: Task, name: str) -> Range:
    if task.noise is None or task.noise.means is None:
        raise Error(
            f"algorithm {name!r} makes up values, so it needs the means' range: "
            "give noise=Bounded(low, high) or SubGaussian(sigma, means_within=(low, high))"
        )
    return task.noise.means


def budget(task: Task, name: str, least: int) -> int:
    if task.budget is None:
        raise Error(
            f"algorithm {name!r} divides a number of samples, so it needs a budget; or use 'challenger'"
        )
    if task.budget < least:
        raise Error(
            f"algorithm {name!r} needs a budget of at least {least:,} for {len(task.sets.arms):,} arms, "
            f"not {task.budget:,}; 'challenger' works with any"
        )
    return task.budget
