"""Answering trials from recorded values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from cpe_opt.cli.names import label_text
from cpe_opt.cli.records import Items, Records
from cpe_opt.study import Trial
from cpe_solvers.arrays import Integers
from cpe_solvers.errors import Error

Answers: TypeAlias = Callable[[Sequence[Trial]], list[float]]


def look_up(records: Records, arms: Sequence[Hashable], pools: Items) -> Answers:
    """Each trial gets the value recorded for its item."""
    scores = records.by_item(arms, pools)
    for arm in arms:
        for item in pools[arm] if isinstance(pools, Mapping) else pools:
            if item not in scores[arm]:
                pair = f"arm {label_text(arm)!r} on item {label_text(item)!r}"
                raise Error(f"{records.table.name} has no value for {pair}")
    return lambda trials: [scores[trial.arm][trial.item] for trial in trials]


def draw_with_replacement(records: Records, arms: Sequence[Hashable]) -> Answers:
    """Each trial gets one of its arm's values. Its seed picks it, so resuming changes nothing."""
    # Sorted, so that the order of the file's rows does not change the draws.
    order = np.lexsort((records.values, records.arms))
    values, ends = records.values[order], records.repeats[order].cumsum()
    totals = np.bincount(records.arms, records.repeats, len(arms)).astype(np.int64)
    for missing in np.flatnonzero(totals == 0)[:1]:
        raise Error(f"{records.table.name} has no values for arm {label_text(arms[missing])!r}")
    starts = totals.cumsum() - totals
    index = {arm: position for position, arm in enumerate(arms)}

    def answers(trials: Sequence[Trial]) -> list[float]:
        asked = np.array([index[trial.arm] for trial in trials], np.int64)
        picks = _scramble([trial.seed for trial in trials]) % totals[asked]
        return list(values[ends.searchsorted(starts[asked] + picks, side="right")].tolist())

    return answers


def _scramble(seeds: list[int]) -> Integers:
    """SplitMix64's output for each seed, as 63 bits. A generator per trial would be far slower."""
    bits = np.array(seeds, np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray((bits ^ bits >> np.uint64(31)) >> np.uint64(1), np.int64)
