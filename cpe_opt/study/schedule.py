"""The order in which a round is handed out, and what comes after it for idle workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np

from cpe_solvers.arrays import Integers, joined_ranges

Marks: TypeAlias = Callable[[], Iterable[tuple[int, int]]]
_SORTED_AT_ONCE = 2**16
# Drift would favour the arms measured last, so no batch holds more than this share of its arm's values.
_LARGEST_SHARE, _SMALLEST_PASS = 1 / 8, 4
# Reading ahead stops at this many rounds' worth of values, or this many values if that is more.
AHEAD_ROUNDS, AHEAD_VALUES = 2, 512
_AHEAD_BATCHES = 128  # at least about this many, so that few open arms can still occupy many workers


class Queue:
    """Marks (arm, position) up to which to hand out values, in order.

    Marks that are already reached are skipped, so it does not matter which process handed out what.
    """

    def __init__(self, issued: list[int], *parts: Marks) -> None:
        self._issued, self._parts = issued, parts
        self._rewind()
        self._head: tuple[int, int] | None = (0, 0)

    def peek(self) -> tuple[int, int] | None:
        """The next arm, and how many of its values to ask for."""
        while self._head is not None:
            arm, mark = self._head
            if (n := mark - self._issued[arm]) > 0:
                return arm, n
            try:
                self._head = next(self._marks, None)
            except BaseException:  # Ctrl-C ends a generator, and the round would never be complete
                self._rewind()
                raise
        return None

    def _rewind(self) -> None:
        self._marks = chain.from_iterable([part() for part in self._parts])


def interleaved(arms: Integers, starts: Integers, ends: Integers, cap: int) -> Iterator[tuple[int, int]]:
    """Marks at most `cap` apart, such that all arms advance in proportion.

    Batches pass over the arms there and back, which cancels a steady drift.
    """
    lengths = np.maximum(ends - starts, 0)
    pieces = -(-lengths // cap)
    if cap > 1:
        passes = np.ceil(lengths / np.maximum(ends * _LARGEST_SHARE, _SMALLEST_PASS)).astype(np.int64)
        pieces = np.maximum(pieces, passes + passes % 2 * (passes > 1))
    if pieces.max(initial=0) <= 1:
        yield from zip(arms.tolist(), ends.tolist(), strict=True)
        return
    sizes, longer = np.divmod(lengths, np.maximum(pieces, 1))
    laps = -(-int(pieces.sum()) // max(_SORTED_AT_ONCE, len(arms)))
    for lap in range(laps):
        first, last = -(-pieces * lap // laps), -(-pieces * (lap + 1) // laps)
        owners, steps = np.arange(len(arms)).repeat(last - first), joined_ranges(first, last - first)
        if cap > 1:
            order = np.lexsort((owners * (1 - steps % 2 * 2), (steps + 0.5) / pieces[owners]))
        else:
            order = np.argsort(steps / pieces[owners], kind="stable")
        owners, done = owners[order], steps[order] + 1
        marks = starts[owners] + done * sizes[owners] + np.minimum(done, longer[owners])
        yield from zip(arms[owners].tolist(), marks.tolist(), strict=True)


def ahead(
    arms: Integers, counts: Integers, ends: Integers, stock: Integers | None, cap: int
) -> Iterator[tuple[int, int]]:
    """Marks past a round's `ends` in the proportions of its `counts`, within each arm's `stock` of items."""
    size = int(counts.sum())
    allowance = max(AHEAD_ROUNDS * size, AHEAD_VALUES)
    further = ends + np.ceil(counts * (allowance / size)).astype(np.int64)
    if stock is not None:
        further = np.minimum(further, stock[arms])
    yield from interleaved(arms, ends, further, min(cap, allowance // _AHEAD_BATCHES))


def fair_share(needs: Integers, share: float) -> Integers:
    """That share of each need, rounded so that the total is that share too."""
    totals: Integers = np.floor(needs.cumsum() * share + 1e-9).astype(np.int64)
    return np.diff(totals, prepend=0)
