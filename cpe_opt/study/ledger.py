"""Every trial that was handed out, and every value that came back."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterable
from decimal import Decimal

import numpy as np

from cpe_opt.study.values import VALUE
from cpe_solvers.arrays import Vector

PENDING, REPLACED = -1, -2  # in place of a rank, for a trial without values
_WIDTH = VALUE.itemsize


class Ledger:
    """Trials by id, and each arm's fresh values by position.

    Ctrl-C strikes only at a call or where a loop turns, so `issue` and `record` have neither in the middle of
    a change. Holding it back instead would cost more than they do.
    """

    def __init__(self, arm_count: int, price: Vector | None) -> None:
        self.arms, self.positions, self.counts = array("i"), array("q"), array("i")
        self.ranks = array("q")  # how many trials were told before each
        self.told = 0
        self.pending: dict[int, None] = {}  # an ordered set
        self.attempts: dict[int, int] = {}  # of each retry, the failures before it
        self.issued = [0] * arm_count  # positions handed out
        self.filled = [0] * arm_count  # positions told, up to the first gap
        self.past_gaps: dict[tuple[int, int], bytes] = {}  # the early values, by arm and position
        self.samples = 0
        self.reserved = 0
        # Decimals, so that three samples at 0.1 fit a limit of 0.3.
        self.prices = None if price is None else [Decimal(repr(each)) for each in price.tolist()]
        self.reserved_cost = Decimal(0)
        self.awaited = 0  # arms that have not reached their target
        self._targets = [0] * arm_count
        self._streams = [bytearray() for _ in range(arm_count)]  # up to the first gap

    def issue(self, arm: int, position: int, n: int) -> int:
        """Reserve a trial's samples, and return its id."""
        trial = len(self.arms)
        try:
            self.arms.append(arm)
            self.positions.append(position)
            self.counts.append(n)
            self.ranks.append(PENDING)
        except BaseException:
            del self.arms[trial:], self.positions[trial:], self.counts[trial:], self.ranks[trial:]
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
        del self.pending[trial]
        self.ranks[trial] = self.told
        self.told += 1
        self.samples += n
        if before != self.filled[arm]:
            self.past_gaps[arm, before] = values
            return
        self._streams[arm] += values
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
        self.ranks[trial] = REPLACED

    def values(self, trial: int) -> bytes:
        arm, position = self.arms[trial], self.positions[trial]
        if self.is_early(arm, position):
            return self.past_gaps[arm, position]
        return bytes(self._streams[arm][position * _WIDTH : (position + self.counts[trial]) * _WIDTH])

    def overwrite(self, trial: int, values: bytes) -> None:
        arm, position = self.arms[trial], self.positions[trial]
        if self.is_early(arm, position):
            self.past_gaps[arm, position] = values
        else:
            self._streams[arm][position * _WIDTH : position * _WIDTH + len(values)] = values

    def take_back(self, trials: Collection[int]) -> None:
        """Make told trials pending again. Later values of their arms become early."""
        arms = {self.arms[trial] for trial in trials}
        told = [trial for trial, rank in enumerate(self.ranks) if rank >= 0 and self.arms[trial] in arms]
        self.past_gaps |= {(self.arms[trial], self.positions[trial]): self.values(trial) for trial in told}
        for trial in trials:
            del self.past_gaps[self.arms[trial], self.positions[trial]]
            self.ranks[trial], self.pending[trial] = PENDING, None
            self.samples -= self.counts[trial]
        for arm in arms:
            self.filled[arm], self._streams[arm] = 0, bytearray()
            self._close_gap(arm)

    def is_early(self, arm: int, position: int) -> bool:
        """Whether a value overtook an earlier trial of its arm. It may be untypical, so no round reads it."""
        return position >= self.filled[arm]

    def expect(self, targets: Iterable[tuple[int, int]]) -> None:
        """Count in `awaited` until each of these arms is filled up to its target."""
        self.awaited, self._targets = 0, [0] * len(self.filled)
        for arm, target in targets:
            self._targets[arm] = target
            self.awaited += self.filled[arm] < target

    def read(self, arms: Iterable[int], starts: Iterable[int], ends: Iterable[int]) -> Vector:
        """A stretch of each arm's values before its first gap, arm after arm."""
        spans = zip(arms, starts, ends, strict=True)
        stretches = (self._streams[arm][start * _WIDTH : end * _WIDTH] for arm, start, end in spans)
        return np.frombuffer(bytearray().join(stretches), VALUE)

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
            self._streams[arm] += values
            del self.past_gaps[arm, before]
            if before < self._targets[arm] <= after:
                self.awaited -= 1
