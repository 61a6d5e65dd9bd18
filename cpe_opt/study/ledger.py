"""Every trial that was handed out, and every value that came back."""

from __future__ import annotations

import tempfile
import weakref
from array import array
from decimal import Decimal

import numpy as np

from cpe_opt.study.values import VALUE
from cpe_solvers.arrays import Vector

PENDING, REPLACED = -1, -2  # in place of an offset, for a trial without values
_WIDTH = VALUE.itemsize
_KEPT_IN_MEMORY = 64 * 2**20  # bytes of values; more go to a temporary file


class Ledger:
    """Trials by id, and each arm's fresh values by position."""

    def __init__(self, arm_count: int, price: Vector | None) -> None:
        self.arms, self.positions, self.counts = array("i"), array("q"), array("i")
        self.offsets = array("q")  # where each trial's values lie in the archive
        self.pending: dict[int, None] = {}  # an ordered set
        self.attempts: dict[int, int] = {}  # of each retry, the failures before it
        self.issued = [0] * arm_count  # positions handed out
        self.filled = [0] * arm_count  # positions told, up to the first gap
        self.past_gaps: dict[tuple[int, int], bytes] = {}  # by arm and position
        self.samples = 0
        self.reserved = 0
        # Decimals, so that three samples at 0.1 fit a limit of 0.3.
        self.prices = None if price is None else [Decimal(repr(each)) for each in price.tolist()]
        self.reserved_cost = Decimal(0)
        self.awaited = 0  # arms that have not reached their target
        self._targets = [0] * arm_count
        self._unread = [bytearray() for _ in range(arm_count)]
        self._archive = tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._archive.close)

    def issue(self, arm: int, position: int, n: int) -> int:
        """Reserve a trial's samples, and return its id."""
        trial = len(self.arms)
        self.arms.append(arm)
        self.positions.append(position)
        self.counts.append(n)
        self.offsets.append(PENDING)
        self.pending[trial] = None
        if position == self.issued[arm]:  # else a retry
            self.issued[arm] = position + n
        self.reserved += n
        if self.prices is not None:
            self.reserved_cost += self.prices[arm] * n
        return trial

    def record(self, trial: int, values: bytes) -> None:
        """Take in a pending trial's values."""
        self._archive.write(values)
        self.offsets[trial] = self.samples
        self.samples += self.counts[trial]
        del self.pending[trial]
        arm, before = self.arms[trial], self.positions[trial]
        if before != self.filled[arm]:
            self.past_gaps[arm, before] = values
            return
        after = before
        while values:
            self._unread[arm] += values
            after += len(values) // _WIDTH
            values = self.past_gaps.pop((arm, after), b"") if self.past_gaps else b""
        self.filled[arm] = after
        if before < self._targets[arm] <= after:
            self.awaited -= 1

    def replace(self, trial: int) -> None:
        """Close a failed trial, whose positions a retry will take."""
        del self.pending[trial]
        self.offsets[trial] = REPLACED

    def expect(self, arms: list[int], targets: list[int]) -> None:
        """Count in `awaited` until each arm is filled up to its target."""
        self.awaited = 0
        for arm, target in zip(arms, targets, strict=True):
            self._targets[arm] = target
            self.awaited += self.filled[arm] < target

    def read(self, arms: list[int], counts: list[int]) -> Vector:
        """Take the next values off each arm's stream."""
        values = bytearray()
        for arm, count in zip(arms, counts, strict=True):
            unread = self._unread[arm]
            values += unread[: count * _WIDTH]
            del unread[: count * _WIDTH]
        return np.frombuffer(values, VALUE)

    def unread(self) -> Vector:
        """The values before each arm's first gap that no round has read, arm after arm."""
        return np.frombuffer(b"".join(self._unread), VALUE)

    def archived(self, offset: int, count: int) -> bytes:
        """A stretch of all values, in the order in which they were told."""
        try:
            self._archive.seek(offset * _WIDTH)
            return self._archive.read(count * _WIDTH)
        finally:
            self._archive.seek(self.samples * _WIDTH)

    def cost(self) -> float:
        """The price of all trials that are no longer pending, failed ones too; 1 a sample by default."""
        if self.prices is None:
            return float(self.reserved - sum(self.counts[trial] for trial in self.pending))
        held = sum(self.prices[self.arms[trial]] * self.counts[trial] for trial in self.pending)
        return float(self.reserved_cost - held)
