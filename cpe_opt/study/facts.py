"""The things that happen to a study. Its state follows from them alone, so they are what a file stores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from cpe_opt.algorithms.base import Finding, Plan
from cpe_solvers.oracle import Stats


@dataclass(slots=True)
class Asked:
    """Trials were handed out, as (arm, position, n), under the next free ids."""

    trials: Sequence[tuple[int, int, int]]


@dataclass(slots=True)
class Told:
    """Pending trials got their values."""

    values: Mapping[int, bytes]


@dataclass(slots=True)
class Failed:
    """A pending trial failed. What follows depends on `on_failure`."""

    trial: int
    reason: str


@dataclass(slots=True)
class Planned:
    """The algorithm chose a round, or had nothing more to do."""

    plan: Plan | None
    work: Stats


@dataclass(slots=True)
class Judged:
    """The planned round was complete, and the algorithm drew its conclusions."""

    finding: Finding
    work: Stats


@dataclass(slots=True)
class Updated:
    """Settings changed, and a stop for failures was lifted."""

    changes: Mapping[str, Any]
    # They came as keywords of the constructor, which a script repeats each time that it starts.
    declared: bool


Fact: TypeAlias = Asked | Told | Failed | Planned | Judged | Updated
