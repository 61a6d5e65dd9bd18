"""A request for a measurement, and the seeds that go with it."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cpe_solvers.arrays import Integers

_LOW_BITS = 2**31 - 1  # seeds that any library accepts
_RETRY_STEP = 0x4F1BBCDD  # far from the slots of a study's other trials
_Slots = TypeVar("_Slots", int, Integers)


class Seeder(NamedTuple):
    """Gives each arm and position a slot, and each slot a seed by a keyed bijection."""

    keys: tuple[int, ...]
    arm_count: int
    common: bool  # all arms share the seed of a replicate

    @classmethod
    def of(cls, seed: int, arm_count: int, salt: int, common: bool) -> Seeder:
        keys = np.random.SeedSequence((seed, arm_count, salt)).generate_state(3, np.uint64)
        return cls(tuple(keys.tolist()), arm_count, common)

    def own(self, arm: int, positions: _Slots, attempt: int) -> _Slots:
        """A retry gets another seed, or a failure that follows from the seed would only repeat."""
        slots = positions * (self.arm_count + self.common) + arm
        return self._scramble(slots ^ (attempt * _RETRY_STEP & _LOW_BITS))

    def shared(self, replicates: _Slots) -> _Slots:
        return self.own(self.arm_count, replicates, 0)

    def _scramble(self, slots: _Slots) -> _Slots:
        bits = slots & _LOW_BITS
        for key in self.keys:
            bits = (bits * (key & _LOW_BITS | 1) + (key >> 32)) & _LOW_BITS
            bits ^= bits >> 15
        return slots & ~_LOW_BITS | bits


@dataclass(slots=True, unsafe_hash=True)
class Trial:
    """Measure `arm` `n` times, and tell the study under `id`.

    >>> import cpe_opt as cpe
    >>> study = cpe.Study(cpe.TopK(["a", "b"], 1), goal="max", budget=100, paired=True)
    >>> seeds = {trial.arm: trial.seed for trial in study.ask() if trial.position == 0}
    >>> seeds["a"] == seeds["b"]
    True
    """

    id: int
    arm: Any
    n: int
    position: int  # how many values of this arm were asked for before
    _arm_index: int = field(repr=False)
    _seeder: Seeder = field(repr=False)
    attempt: int = 0  # how many times these values failed before
    items: Sequence[Any] | None = field(default=None, compare=False)  # the n items to score, with a pool
    # With common seeds or a pool, its places in the stream, history included.
    _replicates: Sequence[int] = field(default=(), repr=False, compare=False)
    _rng: np.random.Generator | None = field(default=None, repr=False, compare=False)

    @property
    def item(self) -> Any:
        """The item to score. None without a pool; a batch of several has only `items`."""
        if self.items is None:
            return None
        if self.n > 1:
            raise AttributeError(f"this trial has {self.n} items: use trial.items")
        return self.items[0]

    @property
    def seed(self) -> int:
        """A seed for this trial alone or, in a paired study, for its replicate.

        A paired batch spans replicates, so its seed is its own. If arms shared it, one arm's third value
        might draw the numbers of another's fourth, and replicates would depend on each other.
        """
        if self._seeder.common and self.n == 1:
            return self._seeder.shared(self._replicates[0])
        return self._seeder.own(self._arm_index, self.position, self.attempt)

    @property
    def seeds(self) -> list[int]:
        """A seed for each of the `n` values, which does not depend on how batches are cut."""
        if self._seeder.common:
            seeds = self._seeder.shared(np.array(self._replicates, np.int64))
        else:
            positions = np.arange(self.position, self.position + self.n, dtype=np.int64)
            seeds = self._seeder.own(self._arm_index, positions, self.attempt)
        return list(seeds.tolist())

    @property
    def rng(self) -> np.random.Generator:
        """A generator seeded with `seed`."""
        if self._rng is None:
            if self._seeder.common and self.n > 1:
                _remark_on_batches()
            self._rng = np.random.default_rng(self.seed)
        return self._rng


@functools.cache
def _remark_on_batches() -> None:
    logging.getLogger("cpe_opt").warning(
        "A batch's trial.rng is not shared between arms. To pair them, draw each value from trial.seeds."
    )
