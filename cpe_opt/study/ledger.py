"""Every trial that was handed out, and every value that came back."""

from __future__ import annotations

import contextlib
import tempfile
import weakref
from array import array
from decimal import Decimal
from typing import IO

import numpy as np

from cpe_opt.study.values import VALUE
from cpe_solvers.arrays import Vector

PENDING, REPLACED = -1, -2  # in place of an offset, for a trial without values
_WIDTH = VALUE.itemsize
_KEPT_IN_MEMORY = 64 * 2**20  # bytes of values; more go to a temporary file


class Ledger:
    """Trials by id, and each arm's fresh values by position.

    Ctrl-C strikes only at a call or where a loop turns, so `issue` and `record` have neither in the middle of
    a change. Holding it back instead would cost more than they do.
    """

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
        # The archive has all values in the order in which they were told: first on disk, then in memory.
        self._file: IO[bytes] | None = None
        self._bytes_on_disk = 0
        self._recent = bytearray()

    def issue(self, arm: int, position: int, n: int) -> int:
        """Reserve a trial's samples, and return its id."""
        trial = len(self.arms)
        try:
            self.arms.append(arm)
            self.positions.append(position)
            self.counts.append(n)
            self.offsets.append(PENDING)
        except BaseException:
            del self.arms[trial:], self.positions[trial:], self.counts[trial:], self.offsets[trial:]
            raise
        self.pending[trial] = None
        if position == self.issued[arm]:  # else a retry
            self.issued[arm] = position + n
        self.reserved += n
        if self.prices is not None:
            self.reserved_cost += self.prices[arm] * n
        return trial

    def record(self, trial: int, values: bytes) -> None:
        """Take in a pending trial's values."""
        arm, before, n = self.arms[trial], self.positions[trial], self.counts[trial]
        self._recent += values
        self.offsets[trial] = self.samples
        self.samples += n
        del self.pending[trial]
        if before != self.filled[arm]:
            self.past_gaps[arm, before] = values
            return
        self._unread[arm] += values
        self.filled[arm] = after = before + n
        if before < self._targets[arm] <= after:
            self.awaited -= 1
        if self.past_gaps and (arm, after) in self.past_gaps:
            try:
                self._close_gap(arm)
            except BaseException:
                self._close_gap(arm)
                raise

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
        if len(self._recent) > _KEPT_IN_MEMORY:
            self._spill()
        return np.frombuffer(values, VALUE)

    def unread(self) -> Vector:
        """The values before each arm's first gap that no round has read, arm after arm."""
        return np.frombuffer(b"".join(self._unread), VALUE)

    def archived(self, offset: int, count: int) -> bytes:
        """A stretch of all values, in the order in which they were told."""
        start, end = (place * _WIDTH - self._bytes_on_disk for place in (offset, offset + count))
        recent = bytes(self._recent[max(start, 0) : max(end, 0)])
        if start >= 0 or self._file is None:
            return recent
        self._file.seek(offset * _WIDTH)
        return np.fromfile(self._file, np.uint8, min(end, 0) - start).tobytes() + recent

    def cost(self) -> float:
        """The price of all trials that are no longer pending, failed ones too; 1 a sample by default."""
        if self.prices is None:
            return float(self.reserved - sum(self.counts[trial] for trial in self.pending))
        held = sum(self.prices[self.arms[trial]] * self.counts[trial] for trial in self.pending)
        return float(self.reserved_cost - held)

    def _close_gap(self, arm: int) -> None:
        """Move the values that now follow on into the arm's stream."""
        while values := self.past_gaps.get((arm, before := self.filled[arm])):
            self.filled[arm] = after = before + len(values) // _WIDTH
            self._unread[arm] += values
            del self.past_gaps[arm, before]
            if before < self._targets[arm] <= after:
                self.awaited -= 1

    def _spill(self) -> None:
        """What does not fit on the disk stays in memory."""
        with contextlib.suppress(OSError):
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self._bytes_on_disk)
            written = self._file.write(self._recent)
            self._bytes_on_disk += written
            del self._recent[:written]
