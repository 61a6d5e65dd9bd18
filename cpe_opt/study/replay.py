"""Rehearsing a study: its trials are answered from recorded values."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from cpe_opt.noise import Normal
from cpe_opt.study.facts import Recording
from cpe_opt.study.results.result import Result
from cpe_opt.study.running.runner import display
from cpe_opt.study.study import Study
from cpe_opt.study.trial import Trial
from cpe_opt.study.values import Checker
from cpe_opt.tables.cells import label_text
from cpe_opt.tables.guards import refuse_summaries
from cpe_opt.tables.history import cached_scores
from cpe_opt.tables.log import Entries, Log
from cpe_solvers.arrays import Integers
from cpe_solvers.errors import Error

# Draws from fewer distinct values repeat so soon that no Gaussian could have made them.
_FEWEST_FOR_NORMAL = 30

_Answers: TypeAlias = Callable[[Sequence[Trial]], list[float]]


def replay(study: Study, log: Log) -> Result:
    """Give a study over to a recording, and run it until it is done."""
    arms, settings = study.sets.arms, study.settings
    entries = log.entries(arms, Checker(arms, settings.noise).array).without_blanks()
    counts = np.ones_like(entries.arms) if entries.counts is None else entries.counts
    for arm in np.flatnonzero(np.bincount(entries.arms, counts, len(arms)) == 0)[:1]:
        raise Error(f"{entries.source} has no values for arm {label_text(arms[arm])!r}")
    refuse_summaries(entries)
    if settings.items is not None:
        answers = _look_up(entries, settings.items)
    else:
        if isinstance(settings.noise, Normal):
            _refuse_few_values(entries)
        answers = _draw(entries, counts, bool(settings.paired))

    # Of the values, whatever the file's name and the order of its rows.
    columns = np.array([entries.arms, entries.values, counts], "<f8")
    checksum = zlib.crc32(columns[:, np.lexsort(columns)].tobytes())
    study.mark_replayed(Recording(Path(entries.source).name, int(counts.sum()), checksum))
    with display(study, None) as show_progress:
        while trials := study.ask(reissue=True):
            study.tell_many(zip([trial.id for trial in trials], answers(trials), strict=True))
            show_progress()
    return study.result()


def _look_up(entries: Entries, items: Any) -> _Answers:
    """Each trial gets the value recorded for its item."""
    pools = [items[arm] if isinstance(items, Mapping) else items for arm in entries.names]
    cached, scores = cached_scores(entries, pools), {}
    places = np.split(cached.items, cached.sizes.cumsum()[:-1])
    for arm, pool, own, values in zip(entries.names, pools, places, cached.streams, strict=True):
        for place in np.setdiff1d(np.arange(len(pool)), own)[:1].tolist():
            pair = f"arm {label_text(arm)!r} on item {label_text(pool[place])!r}"
            raise Error(f"{entries.source} has no value for {pair}")
        scores[arm] = dict(zip(map(repr, pool), values[np.argsort(own)].tolist(), strict=True))
    return lambda trials: [scores[trial.arm][repr(trial.item)] for trial in trials]


def _draw(entries: Entries, counts: Integers, paired: bool) -> _Answers:
    """Each trial gets one of its arm's values. Its seed picks it, so resuming changes nothing."""
    by_item = paired and entries.log.item is not None
    # Sorted, so that the order of the file's rows does not change the draws.
    order = _by_shared_items(entries) if by_item else np.lexsort((entries.values, entries.arms))
    values, ends = entries.values[order], counts[order].cumsum()
    totals = np.bincount(entries.arms, counts).astype(np.int64)
    starts, index = totals.cumsum() - totals, {arm: place for place, arm in enumerate(entries.names)}

    def answers(trials: Sequence[Trial]) -> list[float]:
        arms = np.array([index[trial.arm] for trial in trials], np.int64)
        bits = _scramble(np.array([trial.seed for trial in trials], np.uint64))
        if paired and not by_item:  # the same seed must not pick each arm's value of the same rank
            bits = _scramble((bits ^ arms).astype(np.uint64))
        return list(values[ends.searchsorted(starts[arms] + bits % totals[arms], side="right")].tolist())

    return answers


def _refuse_few_values(entries: Entries) -> None:
    for arm, own in entries.by_arm().items():
        if (count := len(np.unique(entries.values[own]))) < _FEWEST_FOR_NORMAL:
            raise Error(
                f"{entries.source} has {count} distinct value(s) for arm {label_text(entries.names[arm])!r}. "
                "A replay draws them again and again, and such repeats are not Gaussian even if the "
                "measurements are. Rehearse with --empirical, --bounds or --sigma in place of --normal"
            )


def _by_shared_items(entries: Entries) -> Integers:
    """An order in which the same rank is the same item for every arm."""
    names = np.array(list(map(label_text, entries.items.distinct)), object)
    ranks = np.argsort(np.argsort(names))[entries.items.codes]
    first, *others = (np.sort(ranks[own]) for own in entries.by_arm().values())
    if not all(np.array_equal(first, other) for other in others):
        raise Error(f"{entries.source} must have every arm on the same items to replay a paired study")
    return np.lexsort((entries.values, ranks, entries.arms))


def _scramble(seeds: Any) -> Integers:
    """SplitMix64's output for each seed, as 63 bits. A generator per trial would be far slower."""
    bits = seeds * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray((bits ^ bits >> np.uint64(31)) >> np.uint64(1), np.int64)
