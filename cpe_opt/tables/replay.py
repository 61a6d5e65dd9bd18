"""Answering trials from recorded values."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from cpe_opt.tables.history import cached_scores, refuse_summaries
from cpe_opt.tables.log import Check, Entries, Log
from cpe_opt.tables.names import label_text
from cpe_solvers.arrays import Integers
from cpe_solvers.errors import Error

# Draws from fewer distinct values repeat so soon that no Gaussian could have made them.
_FEWEST_FOR_NORMAL = 30


class Asked(Protocol):
    @property
    def arm(self) -> Any: ...
    @property
    def item(self) -> Any: ...
    @property
    def seed(self) -> int: ...


Answers: TypeAlias = Callable[[Sequence[Asked]], list[float]]


class Recorded:
    """The values of a log, for the arms of a study."""

    def __init__(self, log: Log, arms: Sequence[Hashable], check: Check) -> None:
        self._entries = entries = log.entries(arms, check).without_blanks()
        self._arms, self._name = arms, log.table.name
        self._index = {arm: index for index, arm in enumerate(arms)}
        self._repeats = np.ones_like(entries.arms) if entries.counts is None else entries.counts
        self._totals = np.bincount(entries.arms, self._repeats, len(arms)).astype(np.int64)
        for missing in np.flatnonzero(self._totals == 0)[:1].tolist():
            raise Error(f"{self._name} has no values for arm {label_text(arms[missing])!r}")
        refuse_summaries(entries)

    @property
    def size(self) -> int:
        return int(self._totals.sum())

    @property
    def checksum(self) -> int:
        """Of the values, whatever the file's name and the order of its rows."""
        columns = np.array([self._entries.arms, self._entries.values, self._repeats], "<f8")
        return zlib.crc32(columns[:, np.lexsort(columns)].tobytes())

    def look_up(self, items: Any) -> Answers:
        """Each trial gets the value recorded for its item."""
        pools = [items[arm] if isinstance(items, Mapping) else items for arm in self._arms]
        cached = cached_scores(self._entries, self._arms, pools)
        scores = []
        places = np.split(cached.items, cached.sizes.cumsum()[:-1])
        for arm, pool, own, values in zip(self._arms, pools, places, cached.streams, strict=True):
            for place in np.setdiff1d(np.arange(len(pool)), own)[:1].tolist():
                pair = f"arm {label_text(arm)!r} on item {label_text(pool[place])!r}"
                raise Error(f"{self._name} has no value for {pair}")
            scores.append(dict(zip(map(repr, pool), values[np.argsort(own)].tolist(), strict=True)))
        return lambda trials: [scores[self._index[trial.arm]][repr(trial.item)] for trial in trials]

    def draw(self, *, paired: bool, normal: bool) -> Answers:
        """Each trial gets one of its arm's values. Its seed picks it, so resuming changes nothing."""
        entries = self._entries
        if normal:
            self._refuse_few_values()
        by_item = paired and entries.log.item is not None
        # Sorted, so that the order of the file's rows does not change the draws.
        order = _by_shared_items(entries) if by_item else np.lexsort((entries.values, entries.arms))
        values, ends = entries.values[order], self._repeats[order].cumsum()
        starts = self._totals.cumsum() - self._totals

        def answers(trials: Sequence[Asked]) -> list[float]:
            asked = np.array([self._index[trial.arm] for trial in trials], np.int64)
            bits = _scramble(np.array([trial.seed for trial in trials], np.uint64))
            if paired and not by_item:  # the same seed must not pick each arm's value of the same rank
                bits = _scramble((bits ^ asked).astype(np.uint64))
            picks = starts[asked] + bits % self._totals[asked]
            return list(values[ends.searchsorted(picks, side="right")].tolist())

        return answers

    def _refuse_few_values(self) -> None:
        for arm, own in self._entries.by_arm().items():
            if (count := len(np.unique(self._entries.values[own]))) < _FEWEST_FOR_NORMAL:
                raise Error(
                    f"{self._name} has {count} distinct value(s) for arm {label_text(self._arms[arm])!r}. "
                    "A replay draws them again and again, and such repeats are not Gaussian even if the "
                    "measurements are. Rehearse with --empirical, --bounds or --sigma in place of --normal"
                )


def _by_shared_items(entries: Entries) -> Integers:
    """An order in which the same rank is the same item for every arm."""
    names = np.array(list(map(label_text, entries.log.items.distinct)), object)
    ranks = np.argsort(np.argsort(names))[entries.items()]
    order = np.lexsort((entries.values, ranks, entries.arms))
    first, *others = (np.sort(ranks[own]) for own in entries.by_arm().values())
    if not all(np.array_equal(first, other) for other in others):
        raise Error(
            f"{entries.log.table.name} must have every arm on the same items to replay a paired study"
        )
    return order


def _scramble(seeds: Any) -> Integers:
    """SplitMix64's output for each seed, as 63 bits. A generator per trial would be far slower."""
    bits = seeds * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray((bits ^ bits >> np.uint64(31)) >> np.uint64(1), np.int64)
