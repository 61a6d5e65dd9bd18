"""A request for a measurement, and the seed that goes with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_LOW_BITS = 2**31 - 1  # seeds that any library accepts
_RETRY_STEP = 0x4F1BBCDD  # far from the slots of a study's other trials


@dataclass(slots=True, unsafe_hash=True)
class Trial:
    """Measure `arm` `n` times, and tell the study under `id`."""

    id: int
    arm: Any
    n: int
    position: int  # how many values of this arm were asked for before
    _slot: int = field(repr=False)
    _keys: tuple[int, ...] = field(repr=False)
    items: Sequence[Any] | None = field(default=None, compare=False)  # the n items to score, with a pool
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
        """A seed for this trial alone: a keyed bijection of its arm and position."""
        bits = self._slot
        for key in self._keys:
            bits = (bits * (key | 1) + (key >> 32)) & _LOW_BITS
            bits ^= bits >> 15
        return self._slot & ~_LOW_BITS | bits

    @property
    def rng(self) -> np.random.Generator:
        """A generator seeded with `seed`."""
        if self._rng is None:
            self._rng = np.random.default_rng(self.seed)
        return self._rng


def seed_keys(*entropy: int) -> tuple[int, ...]:
    """The keys that turn slots into seeds."""
    return tuple(np.random.SeedSequence(entropy).generate_state(3, np.uint64).tolist())


def retry_slot(slot: int, attempt: int) -> int:
    """A retry needs another seed, or a failure that follows from the seed would only repeat."""
    return slot ^ (attempt * _RETRY_STEP & _LOW_BITS)
