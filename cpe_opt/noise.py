"""What the user states about the noise. Certificates rest on it, so it is never guessed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error

# One number for all arms, a mapping from arm to number, or numbers in arm order.
PerArm: TypeAlias = float | Mapping[Any, float] | ArrayLike

# Squares and sums of values must stay far from overflow.
LARGEST_VALUE = 1e100


def is_labelled(given: Any) -> bool:
    """Whether this is a mapping or a pandas Series, which are read by label and never by position."""
    return hasattr(given, "keys")


def by_label(given: Any, name: str) -> dict[Hashable, Any]:
    entries = dict(given)
    if len(entries) < len(given.keys()):
        raise Error(f"{name} has more than one entry for {Counter(given.keys()).most_common(1)[0][0]!r}")
    return entries


def in_arm_order(given: Any, arms: Sequence[Hashable], name: str) -> list[Any]:
    """The entries of something labelled. Other labels are ignored."""
    entries = by_label(given, name)
    if missing := [arm for arm in arms if arm not in entries]:
        raise Error(f"{name} has no number for arm {missing[0]!r}")
    return [entries[arm] for arm in arms]


def per_arm(given: Any, arms: Sequence[Hashable], name: str) -> Vector:
    """Finite numbers in arm order, or an error about the setting called `name`."""
    if is_labelled(given):
        given = in_arm_order(given, arms, name)
    numbers = _numbers(given, name)
    if numbers.shape not in ((), (len(arms),)):
        raise Error(f"{name} needs one number, or one for each of the {len(arms)} arms, not {numbers.size}")
    return np.broadcast_to(numbers, len(arms)).copy()


def _numbers(given: Any, name: str) -> Vector:
    if is_labelled(given):
        given = list(by_label(given, name).values())
    try:
        numbers = np.asarray(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise Error(f"{name} must be a number, or one per arm: {error}") from None
    if (bad := numbers[~(np.abs(numbers) <= LARGEST_VALUE)]).size:
        raise Error(f"{name} must be finite and within ±{LARGEST_VALUE:g}, not {bad[0]}")
    return numbers


@dataclass(frozen=True)
class Range:
    """An interval for each arm."""

    low: Vector
    high: Vector

    @classmethod
    def of(cls, low: PerArm, high: PerArm, arms: Sequence[Hashable], name: str) -> Range:
        lows, highs = per_arm(low, arms, f"{name}: low"), per_arm(high, arms, f"{name}: high")
        for arm in np.flatnonzero(lows > highs)[:1]:
            raise Error(f"{name}: low {lows[arm]:g} is above high {highs[arm]:g} for arm {arms[arm]!r}")
        return cls(lows, highs)

    def negated(self) -> Range:
        return Range(-self.high, -self.low)


@dataclass(frozen=True)
class ArmNoise:
    """A noise model as arrays in arm order."""

    sigma: Vector | None  # the sub-Gaussian scale; None for Gaussian noise of unknown size
    means: Range | None = None
    values: Range | None = None
    empirical: bool = False  # nothing is stated, and the values' range is learnt

    def __post_init__(self) -> None:
        if self.sigma is not None and ((self.sigma > 0) & (self.sigma < 1 / LARGEST_VALUE)).any():
            raise Error(f"noise below {1 / LARGEST_VALUE:g} is too small to compute with; use larger units")

    def negated(self) -> ArmNoise:
        """The model of the negated values, since algorithms only maximise."""
        return replace(
            self, means=self.means and self.means.negated(), values=self.values and self.values.negated()
        )

    def plus(self, amounts: Vector) -> ArmNoise:
        """The model of the values with a known amount added for each arm."""
        if (
            self.sigma is not None
            and ((self.sigma > 0) & (np.spacing(np.abs(amounts)) > self.sigma / 1e3)).any()
        ):
            raise Error(
                "a known amount is so large that it would round the values away; take off what all share"
            )
        means, values = (r and Range(r.low + amounts, r.high + amounts) for r in (self.means, self.values))
        return replace(self, means=means, values=values)


@dataclass(frozen=True)
class Bounded:
    """Every value lies in [low, high]. Runs adapt to the spread that the values really have.

    >>> import cpe_opt as cpe
    >>> noise = cpe.Bounded(0, {"near": 50, "far": 400})  # each number may be given for each arm
    >>> ms = lambda trial: trial.rng.uniform(0, noise.high[trial.arm])
    >>> sets = cpe.TopK(["near", "far"], 1)
    >>> cpe.explore(sets, ms, goal="min", noise=noise, delta=0.05, tolerance=1, seed=0).best
    ('near',)
    """

    low: PerArm
    high: PerArm

    def __post_init__(self) -> None:
        low, high = _numbers(self.low, "Bounded: low"), _numbers(self.high, "Bounded: high")
        if low.ndim == high.ndim == 0 and low >= high:
            raise Error(f"Bounded needs low below high, not {low:g} and {high:g}")

    def for_arms(self, arms: Sequence[Hashable]) -> ArmNoise:
        values = Range.of(self.low, self.high, arms, "Bounded")
        return ArmNoise((values.high - values.low) / 2, values, values)


@dataclass(frozen=True)
class SubGaussian:
    """Tails no heavier than a Gaussian's with standard deviation `sigma`, which is 0 for an exact value.

    `means_within=(low, high)` bounds the means, for the algorithms that make up values.
    """

    sigma: PerArm
    means_within: tuple[PerArm, PerArm] | None = None

    def __post_init__(self) -> None:
        if (sigma := _numbers(self.sigma, "SubGaussian: sigma")).min(initial=1) < 0:
            raise Error(f"SubGaussian needs a sigma of 0 or more, not {sigma.min():g}")
        within: Any = self.means_within
        if within is not None and not (isinstance(within, tuple | list) and len(within) == 2):
            raise Error(f"means_within must be a pair (low, high), not {within!r}")

    def for_arms(self, arms: Sequence[Hashable]) -> ArmNoise:
        means = self.means_within and Range.of(*self.means_within, arms, "means_within")
        return ArmNoise(per_arm(self.sigma, arms, "SubGaussian: sigma"), means)


@dataclass(frozen=True)
class Normal:
    """Gaussian noise whose size is unknown and may differ between arms."""

    def for_arms(self, arms: Sequence[Hashable]) -> ArmNoise:
        return ArmNoise(None)


@dataclass(frozen=True)
class Empirical:
    """No range is stated: values far outside those seen are taken to be too rare to matter.

    >>> import cpe_opt as cpe
    >>> wait = lambda trial: trial.rng.exponential(trial.arm)
    >>> result = cpe.explore(
    ...     cpe.TopK([1, 3], 1), wait, goal="min", noise=cpe.Empirical(), delta=0.05, tolerance=0.1, seed=0
    ... )
    >>> result.best, "rests on a learnt range" in result.verdict
    ((1,), True)
    """

    def for_arms(self, arms: Sequence[Hashable]) -> ArmNoise:
        return ArmNoise(None, empirical=True)


Noise: TypeAlias = Bounded | SubGaussian | Normal | Empirical


def plain_noise(noise: Noise, arms: Sequence[Hashable]) -> Noise:
    """The same model with its numbers in arm order, so that it can be compared and stored."""
    given = noise.for_arms(arms)
    if given.values is not None:
        low, high = shortest(given.values.low), shortest(given.values.high)
        # Bounded takes equal ends only arm by arm.
        return Bounded(low, high) if low != high else Bounded(*[given.values.low.tolist()] * 2)
    if given.sigma is not None:
        within: Any = given.means and [shortest(given.means.low), shortest(given.means.high)]
        return SubGaussian(shortest(given.sigma), within)
    return noise


def shortest(numbers: Vector) -> Any:
    return float(numbers[0]) if (numbers == numbers[0]).all() else numbers.tolist()
