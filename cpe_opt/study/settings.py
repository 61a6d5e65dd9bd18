"""A study's settings, checked before anything is sampled."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.noise import LARGEST_VALUE, Noise, PerArm
from cpe_solvers.errors import Error
from cpe_solvers.solver import Solver

LARGEST_BATCH = 1_000_000
LARGEST_COUNT = 10**18
DEFAULT_WITH_DELTA, DEFAULT_WITHOUT_DELTA = "race", "challenger"
_NOISES = "Bounded(low, high), SubGaussian(sigma), Normal() or Empirical()"
# The settings that a script may change when it resumes a study.
ADJUSTABLE = ("budget", "max_cost", "tolerance", "on_failure")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `Study`, with their defaults filled in."""

    goal: str
    seed: int
    noise: Noise | None = None
    delta: float | None = None
    tolerance: float = 0.0
    budget: int | None = None
    max_cost: float | None = None
    price: PerArm | None = None
    algorithm: str = ""
    solver: str | Solver | None = None
    items: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None
    paired: bool | None = None  # None only until the study has decided
    population: bool = False
    batched: bool | int = False
    min_round: int = 1
    rounds: int | None = None
    on_failure: str | float = "stop"
    arm_columns: Mapping[str, Sequence[str]] | None = None

    def __post_init__(self) -> None:
        for name, value in self._normalised().items():
            object.__setattr__(self, name, value)
        self._check_choices()
        self._check_combination()

    @property
    def sign(self) -> float:
        """Algorithms maximise `sign` times the values."""
        return 1.0 if self.goal == "max" else -1.0

    @property
    def batch_cap(self) -> int:
        """The most values that one trial asks for."""
        return LARGEST_BATCH if self.batched is True else max(1, self.batched)

    @property
    def reads_ahead(self) -> bool:
        """Whether idle workers may be given values that no round has asked for yet.

        Not where rounds are scarce, nor where a schedule has a use for every sample of the budget.
        """
        return self.rounds is None and (self.delta is not None or self.algorithm == DEFAULT_WITHOUT_DELTA)

    def _normalised(self) -> dict[str, Any]:
        default = DEFAULT_WITHOUT_DELTA if self.delta is None else DEFAULT_WITH_DELTA
        recorded = not isinstance(self.on_failure, str)
        return {
            "algorithm": self.algorithm or default,
            "seed": whole_number(self.seed, "seed", least=0, most=math.inf),
            "delta": None if self.delta is None else real_number(self.delta, "delta"),
            "tolerance": real_number(self.tolerance, "tolerance", least=0),
            "budget": None if _unlimited(self.budget) else whole_number(self.budget, "budget", least=0),
            "max_cost": None if _unlimited(self.max_cost) else real_number(self.max_cost, "max_cost", 0),
            "batched": bool(self.batched)
            if isinstance(self.batched, bool | np.bool_)
            else whole_number(self.batched, "batched", least=0, most=LARGEST_BATCH),
            "paired": None if self.paired is None else _truth(self.paired, "paired"),
            "population": _truth(self.population, "population"),
            "min_round": whole_number(self.min_round, "min_round", least=1),
            "rounds": None if self.rounds is None else whole_number(self.rounds, "rounds", least=1),
            "on_failure": real_number(self.on_failure, "on_failure") if recorded else self.on_failure,
        }

    def _check_choices(self) -> None:
        if self.goal not in ("max", "min"):
            raise Error(f'goal must be "max" or "min", not {self.goal!r}')
        if not isinstance(self.algorithm, str) or self.algorithm not in ALGORITHMS:
            raise Error(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {self.algorithm!r}")
        if not isinstance(self.noise, Noise | None):
            raise Error(f"noise must be {_NOISES}, not {self.noise!r}")
        if self.delta is not None and not 0 < self.delta < 1:
            raise Error(f"delta is a chance of error, above 0 and below 1, not {self.delta:g}")
        if isinstance(self.on_failure, str) and self.on_failure not in ("stop", "retry"):
            raise Error(f'on_failure must be "stop", "retry" or a number to record, not {self.on_failure!r}')

    def _check_combination(self) -> None:
        limited = self.budget is not None or self.max_cost is not None
        if self.delta is None and not limited:
            raise Error("give delta, to certify an answer, or a budget or max_cost, to do the best within it")
        if self.delta is not None and self.noise is None:
            raise Error(f"delta needs noise: {_NOISES}")
        if self.population and self.items is None:
            raise Error("population says what the items stand for, so it needs items")
        if self.max_cost is not None and self.price is None:
            raise Error("max_cost needs price, the cost of one sample of each arm")
        if self.solver is not None and not ALGORITHMS[self.algorithm].tests_disagreement:
            raise Error(f"algorithm {self.algorithm!r} tests no disagreement, so it takes no solver")


def real_number(given: Any, name: str, least: float = -LARGEST_VALUE) -> float:
    """`given` as a finite float, or an error about the setting called `name`."""
    if isinstance(given, np.generic):  # a narrow type would overflow in the comparisons
        given = given.item()
    if (
        isinstance(given, bool)
        or not isinstance(given, numbers.Real)
        or not abs(cast(float, given)) <= LARGEST_VALUE
    ):
        raise Error(f"{name} must be a finite number, not {given!r}")
    if given < least:
        raise Error(f"{name} must be at least {least:g}, not {given}")
    return float(given)


def whole_number(given: Any, name: str, least: int, most: float = LARGEST_COUNT) -> int:
    """`given` as an int; 1e6 will do."""
    if real_number(given, name, least) % 1:
        raise Error(f"{name} must be a whole number, not {given}")
    if int(given) > most:
        raise Error(f"{name} must be at most {most:,}, not {given}")
    return int(given)


def _truth(given: Any, name: str) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise Error(f"{name} must be True or False, not {given!r}")
    return bool(given)


def _unlimited(limit: Any) -> bool:
    return limit is None or (isinstance(limit, float) and limit == math.inf)
