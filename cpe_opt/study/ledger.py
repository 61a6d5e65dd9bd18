"""Every trial that was handed out, and every value that came back."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error

# Values travel through a study as the bytes of doubles, which are quick to join and to store.
VALUE = np.dtype("<f8")
_WIDTH = VALUE.itemsize
# What a trial asks for: an arm, a position among that arm's fresh values, and how many from there on.
Span: TypeAlias = tuple[int, int, int]


class Ledger:
    """Trials by id, and each arm's fresh values by position.

    A value that overtook an earlier trial of its arm is *early*. It may be untypical, so no round reads it.
    """

    def __init__(self, arm_count: int, price: Vector | None) -> None:
        self.asked = 0  # the next free id
        self.pending: dict[int, Span] = {}
        self.told = array("I")  # ids, in the order in which their values came
        self.replaced: set[int] = set()  # failed trials, whose spans go to retries
        self.retries: dict[Span, int] = {}  # those of them whose retry is yet to be asked for
        self.attempts: dict[int, int] = {}  # of each retry, the failures before it
        self.issued = [0] * arm_count  # positions handed out
        self.filled = [0] * arm_count  # positions told, up to the first gap
        self.early: dict[tuple[int, int], bytes] = {}  # by arm and position
        self.samples = self.reserved = 0
        # Decimals, so that three samples at 0.1 fit a limit of 0.3.
        self.prices = None if price is None else [Decimal(repr(each)) for each in price.tolist()]
        self.reserved_cost = Decimal(0)
        self._spans = array("I")  # three numbers for each trial
        self._streams = [bytearray() for _ in range(arm_count)]  # up to the first gap

    def issue(self, spans: Sequence[Span]) -> None:
        """Make pending trials under the next free ids, and reserve their samples."""
        pending, issued, trial, size = self.pending, self.issued, self.asked, 0
        numbers: list[int] = []
        for span in spans:
            arm, position, n = pending[trial] = span
            if position == issued[arm]:
                issued[arm] = position + n
            else:
                self.attempts[trial] = self.attempts.get(self.retries.pop(span), 0) + 1
            numbers += span
            trial += 1
            size += n
        self._spans.fromlist(numbers)
        self.asked = trial
        self.reserved += size
        if self.prices is not None:
            self.reserved_cost += self._price(spans)

    def record(self, told: Mapping[int, bytes]) -> None:
        """Take in pending trials' values."""
        close, filled, streams, early, size = self.pending.pop, self.filled, self._streams, self.early, 0
        for trial, values in told.items():
            arm, position, n = close(trial)
            if position == filled[arm]:
                streams[arm] += values
                filled[arm] = position + n
                if early:
                    self._close_gap(arm)
            else:
                early[arm, position] = values
            size += n
        self.samples += size
        self.told.fromlist([*told])

    def read(self, arms: Integers, starts: Integers, ends: Integers) -> Vector:
        """A stretch of each arm's values before its first gap, arm after arm."""
        streams, joined = self._streams, bytearray()
        for arm, start, end in zip(arms.data, (starts * _WIDTH).data, (ends * _WIDTH).data, strict=True):
            joined += streams[arm][start:end]
        return np.frombuffer(joined, VALUE)

    def known(self, id: Any) -> int:
        """A trial's id as an int. A whole float will do, since a row of a DataFrame turns ids into floats."""
        is_number = isinstance(id, int | float | np.integer) and not isinstance(id, bool)
        if not (is_number and 0 <= id < self.asked and id == int(id)):
            raise Error(f"no trial has the id {id!r}")
        return int(id)

    def span(self, trial: int) -> Span:
        spans, first = self._spans, 3 * trial
        return spans[first], spans[first + 1], spans[first + 2]

    def arm(self, trial: int) -> int:
        return self._spans[3 * trial]

    def has_values(self, trial: int) -> bool:
        return trial not in self.pending and trial not in self.replaced

    def with_values(self) -> tuple[Integers, Integers]:
        """The ids of the trials that have values, and a row with the span of each."""
        trials = np.delete(np.arange(self.asked), np.array([*self.pending, *self.replaced], np.int64))
        return trials, np.array(self._spans, np.int64).reshape(-1, 3)[trials]

    def values(self, trial: int) -> bytes:
        arm, position, n = self.span(trial)
        if position >= self.filled[arm]:
            return self.early[arm, position]
        return bytes(self._streams[arm][position * _WIDTH : (position + n) * _WIDTH])

    def overwrite(self, trial: int, values: bytes) -> None:
        arm, position, n = self.span(trial)
        if position >= self.filled[arm]:
            self.early[arm, position] = values
        else:
            self._streams[arm][position * _WIDTH : (position + n) * _WIDTH] = values

    def replace(self, trial: int) -> None:
        """Close a failed trial, whose span a retry will take."""
        self.retries[self.pending.pop(trial)] = trial
        self.replaced.add(trial)

    def take_back(self, trials: Collection[int]) -> None:
        """Make told trials pending again. Later values of their arms become early."""
        arms, (told, spans) = {self.arm(trial) for trial in trials}, self.with_values()
        for trial in told[np.isin(spans[:, 0], list(arms))].tolist():
            self.early[self.span(trial)[:2]] = self.values(trial)
        for trial in trials:
            arm, position, n = self.pending[trial] = self.span(trial)
            del self.early[arm, position]
            self.samples -= n
        for arm in arms:
            self.filled[arm], self._streams[arm] = 0, bytearray()
            self._close_gap(arm)

    def cost(self) -> float:
        """The price of all trials that are no longer pending, failed ones too; 1 a sample by default."""
        spent = self.reserved if self.prices is None else self.reserved_cost
        return float(spent - self._price(self.pending.values()))

    def _price(self, spans: Iterable[Span]) -> Decimal | int:
        return sum(n if self.prices is None else self.prices[arm] * n for arm, _, n in spans)

    def _close_gap(self, arm: int) -> None:
        """Move the early values that now follow on into the arm's stream."""
        while values := self.early.pop((arm, self.filled[arm]), None):
            self._streams[arm] += values
            self.filled[arm] += len(values) // _WIDTH
