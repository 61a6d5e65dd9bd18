"""Which trials to hand out next, within the limits: retries, the round, and then values for idle workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import TypeAlias

import numpy as np

from cpe_opt.algorithms.allowance import Limit
from cpe_opt.study.interrupts import uninterrupted
from cpe_opt.study.ledger import Ledger, Span
from cpe_opt.study.problem import Problem
from cpe_opt.study.rounds import Rounds
from cpe_opt.study.settings import Settings
from cpe_solvers.arrays import Integers, joined_ranges

# Arms, and for each a *mark*: a position to reach among its fresh values. Huge rounds come in several laps.
_Lap: TypeAlias = tuple[Integers, Integers]
_SORTED_AT_ONCE = 2**16
# Drift would favour the arms measured last, so no batch holds more than this share of its arm's values.
_LARGEST_SHARE, _SMALLEST_PASS = 1 / 8, 4
# Reading ahead stops at this many rounds' worth of values, or this many values if that is more.
_AHEAD_ROUNDS, _AHEAD_VALUES = 2, 512
_AHEAD_BATCHES = 128  # at least about this many, so that few open arms can still occupy many workers


class Schedule:
    """The values that the guards or the current round need. It only reads the ledger."""

    def __init__(self, problem: Problem, ledger: Ledger, rounds: Rounds, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self._needed = self._round = self._ahead = _NONE
        cap, current = settings.batch_cap, rounds.current
        if rounds.checks:
            arms, ends = np.array(rounds.checks, np.int64).T
            starts = np.minimum([ledger.issued[arm] for arm in arms], ends)
        elif current and len(current.arms) and not (rounds.absorbed or rounds.proven or rounds.halt):
            arms = current.arms
            starts, ends = rounds.fresh(arms, rounds.read[arms], current.counts)
            if settings.reads_ahead:
                self._ahead = _Marks(ledger.issued, _ahead(arms, current.counts, ends, problem.stock, cap))
        else:
            return
        laps = _interleaved(arms, starts, ends, cap)
        if cap > 1 and (part := self._affordable_part(arms, starts, ends, problem)):
            laps = chain(part, laps)
        self._needed, self._round = _Marks(ledger.filled, [(arms, ends)]), _Marks(ledger.issued, laps)

    def awaits(self) -> bool:
        """Whether some of the needed values are not in yet."""
        return self._needed.remain()

    def is_handed_out(self) -> bool:
        return not (self._ledger.retries or self._round.remain())

    def is_unaffordable(self) -> bool:
        """Whether the limits stand in the way of the next trial."""
        return not (self.is_handed_out() or self.next(1, ahead=False))

    def next(self, most: int, ahead: bool) -> list[Span]:
        """Some of the next trials or, once all that are needed are handed out, of those `ahead`."""
        if self._ledger.retries:
            return self._within_limits(list(islice(self._ledger.retries, most)))
        marks = self._ahead if ahead else self._round
        return self._within_limits(marks.spans(most)) if marks.remain() else []

    def _within_limits(self, spans: list[Span]) -> list[Span]:
        ledger, budget, max_cost = self._ledger, self._settings.budget, self._settings.max_cost
        if budget is not None:
            left = budget - ledger.reserved
            for place, (_, _, n) in enumerate(spans):
                if n > left:
                    spans = self._cut(spans, place, left)
                    break
                left -= n
        if max_cost is not None and (prices := ledger.prices) is not None:
            money = Decimal(repr(max_cost)) - ledger.reserved_cost
            for place, (arm, _, n) in enumerate(spans):
                if prices[arm] * n > money:
                    return self._cut(spans, place, int(money // prices[arm]))
                money -= prices[arm] * n
        return spans

    def _cut(self, spans: list[Span], place: int, n: int) -> list[Span]:
        """Those before a place, and `n` values of the one there. A retry is all or nothing."""
        arm, position, _ = spans[place]
        return spans[:place] if n < 1 or self._ledger.retries else [*spans[:place], (arm, position, n)]

    def _affordable_part(
        self, arms: Integers, starts: Integers, ends: Integers, problem: Problem
    ) -> Iterator[_Lap] | None:
        """Marks for a round that the limits will cut, so that its first batches do not take all."""
        ledger, budget, max_cost = self._ledger, self._settings.budget, self._settings.max_cost
        if max_cost is None and (budget is None or ledger.reserved + int((ends - starts).sum()) <= budget):
            return None
        starts = np.array([ledger.issued[arm] for arm in arms.tolist()], np.int64)
        needs, share = np.maximum(ends - starts, 0), 1.0
        if budget is not None:
            share = min(share, Limit(np.ones(len(arms)), budget - ledger.reserved).times(needs))
        if max_cost is not None and problem.price is not None:
            money = Limit(problem.price[arms], max_cost - float(ledger.reserved_cost))
            share = min(share, money.times(needs))
        # Rounding the running totals keeps the sum at that share too.
        totals = np.floor(needs.cumsum() * share + 1e-9).astype(np.int64)
        return _interleaved(arms, starts, starts + np.diff(totals, prepend=0), self._settings.batch_cap)


class _Marks:
    """Marks in order, and how far each arm has `reached`.

    Those that are reached are skipped, so it does not matter which process handed out what.
    """

    def __init__(self, reached: list[int], laps: Iterable[_Lap]) -> None:
        self._reached, self._laps = reached, iter(laps)
        self._arms = self._marks = memoryview(b"")  # of this lap; far quicker to index than arrays
        self._next, self._over = 0, False

    def remain(self) -> bool:
        while not self._over:
            reached, arms, marks, place = self._reached, self._arms, self._marks, self._next
            end = len(marks)
            while place < end and reached[arms[place]] >= marks[place]:
                place += 1
            if place < end:
                self._next = place
                return True
            with uninterrupted():  # Ctrl-C ends a generator, and the round would never be complete
                if (lap := next(self._laps, None)) is None:
                    self._over = True
                else:
                    self._arms, self._marks, self._next = lap[0].data, lap[1].data, 0
        return False

    def spans(self, most: int) -> list[Span]:
        """What it takes to reach the next marks of this lap."""
        reached, arms, marks, spans = self._reached, self._arms, self._marks, []
        further: dict[int, int] = {}
        for place in range(self._next, min(self._next + most, len(marks))):
            arm, mark = arms[place], marks[place]
            if (position := further.get(arm) or reached[arm]) < mark:
                further[arm] = mark
                spans.append((arm, position, mark - position))
        return spans


_NONE = _Marks([], ())


def _interleaved(arms: Integers, starts: Integers, ends: Integers, cap: int) -> Iterator[_Lap]:
    """Marks at most `cap` apart, such that all arms advance in proportion.

    Batches pass over the arms there and back, which cancels a steady drift.
    """
    pieces = lengths = np.maximum(ends - starts, 0)
    if cap > 1:
        passes = np.ceil(lengths / np.maximum(ends * _LARGEST_SHARE, _SMALLEST_PASS)).astype(np.int64)
        pieces = np.maximum((lengths + (cap - 1)) // cap, passes + (passes & (passes > 1)))
    if (total := int(pieces.sum())) == np.count_nonzero(pieces):
        yield arms, ends
        return
    laps = -(-total // max(_SORTED_AT_ONCE, len(arms)))
    first = np.zeros(len(arms), np.int64)
    for lap in range(1, laps + 1):
        last = pieces if lap == laps else -(-pieces * lap // laps)
        counts = last - first
        owners, steps, of = (
            np.arange(len(arms)).repeat(counts),
            joined_ranges(first, counts),
            pieces.repeat(counts),
        )
        if cap > 1:
            order = np.lexsort((np.where(steps & 1, -owners, owners), (steps + 0.5) / of))
        else:
            order = np.argsort(steps / of, kind="stable")
        (sizes, longer), done = np.divmod(lengths[owners], of), steps + 1
        yield arms[owners[order]], (starts[owners] + done * sizes + np.minimum(done, longer))[order]
        first = last


def _ahead(
    arms: Integers, counts: Integers, ends: Integers, stock: Integers | None, cap: int
) -> Iterator[_Lap]:
    """Marks past a round's `ends` in the proportions of its `counts`, within each arm's `stock` of items."""
    size = int(counts.sum())
    allowance = max(_AHEAD_ROUNDS * size, _AHEAD_VALUES)
    further = ends + np.ceil(counts * (allowance / size)).astype(np.int64)
    if stock is not None:
        further = np.minimum(further, stock[arms])
    yield from _interleaved(arms, ends, further, min(cap, allowance // _AHEAD_BATCHES))
