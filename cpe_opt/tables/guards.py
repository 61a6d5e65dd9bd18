"""Signs that earlier values are not independent draws in the order of their measurement.

The tests for order and dependence are exact, and together refuse at most 1 in 9,000 honest histories.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cpe_opt.tables.log import Entries, Log
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error

_FALSE_ALARM_SORTED = 1e-5
_FALSE_ALARM_DEPENDENT = 1e-4
_ARMS_COMPARED, _POSITIONS_COMPARED = 50, 20_000
_MANY = 10


class Fault(NamedTuple):
    arm: int
    cause: str


def fault_in_order(streams: Sequence[Vector], arms: Sequence[Hashable], paired: bool | None) -> Fault | None:
    """Why the arms' values cannot be read in the order in which they stand."""
    if (arm := _sorted_arm(streams)) is not None:
        return Fault(
            arm,
            f"the values of arm {arms[arm]!r} are sorted, which would void the certificate; list them as "
            "they were measured, or give a table with a column `count` of ones to have them shuffled",
        )
    if not paired and (pair := _dependent_arms(streams)):
        return Fault(
            pair[0],
            f"the values of arms {arms[pair[0]]!r} and {arms[pair[1]]!r} depend on each other, place by "
            "place. If all arms were measured on the same items or seeds in the same order, "
            "give paired=True (--paired); or name the items in a column `item`",
        )
    return None


def _sorted_arm(streams: Sequence[Vector]) -> int | None:
    """An arm whose values only rise or only fall, if chance cannot explain it.

    A study reads history from the top, so one click on a spreadsheet's Sort would void its certificate.
    """
    owners = np.arange(len(streams)).repeat([len(stream) for stream in streams])
    steps = np.diff(np.concatenate(streams)) * (owners[1:] == owners[:-1])
    rises, falls = (
        np.bincount(owners[1:][moves], minlength=len(streams)) > 0 for moves in (steps > 0, steps < 0)
    )
    one_way = np.flatnonzero(rises != falls)
    if not len(one_way):
        return None
    surprises = [_log_orderings(streams[arm]) for arm in one_way.tolist()]
    # Many short arms can show together what none shows alone.
    together = 0.0 if rises.any() and falls.any() else sum(surprises)
    is_plain = max(together, max(surprises) - math.log(len(streams))) > math.log(4 / _FALSE_ALARM_SORTED)
    return int(one_way[np.argmax(surprises)]) if is_plain else None


def _log_orderings(values: Vector) -> float:
    repeats = np.unique(values, return_counts=True)[1]
    return math.lgamma(len(values) + 1) - sum(math.lgamma(count + 1) for count in repeats[repeats > 1])


def _dependent_arms(streams: Sequence[Vector]) -> list[int] | None:
    """Two arms whose i-th values move together, or against each other, as on shared items.

    Fisher's exact test on which values are above their arm's median, for each pair of the longest arms.
    """
    lengths = np.array([len(stream) for stream in streams])
    longest = np.argsort(-lengths, kind="stable")[:_ARMS_COMPARED]
    arms = longest[lengths[longest] >= _MANY].tolist()
    if len(arms) < 2:
        return None
    present, high = np.zeros((2, len(arms), min(lengths[arms[1]], _POSITIONS_COMPARED)))
    for row, arm in enumerate(arms):
        values = streams[arm][: high.shape[1]]
        middle = np.median(values)
        present[row, : len(values)] = 1
        high[row, : len(values)] = values > middle if middle < values.max() else values >= middle
    first, second = np.triu_indices(len(arms), 1)
    highs = high @ present.T
    n, both = (present @ present.T)[first, second], (high @ high.T)[first, second]
    ours, theirs = highs[first, second], highs[second, first]
    variance = ours * theirs * (n - ours) * (n - theirs) / (n * n * (n - 1))
    suspects = np.flatnonzero((both - ours * theirs / n) ** 2 > 12 * variance + 1e-9)
    if not len(suspects):
        return None
    from scipy.stats import hypergeom

    table = [each[suspects].astype(np.int64) for each in (n, ours, theirs)]
    chances = np.minimum(hypergeom.cdf(both[suspects], *table), hypergeom.sf(both[suspects] - 1, *table))
    pair = suspects[chances.argmin()]
    is_plain = 2 * len(first) * chances.min() < _FALSE_ALARM_DEPENDENT
    return sorted((arms[first[pair]], arms[second[pair]])) if is_plain else None


def refuse_unnamed_items(entries: Entries) -> None:
    """Scores on the same items depend on each other, and an item's repeats would count as many items."""
    import pandas as pd

    table = entries.log.table
    for column in table.column_names(but=entries.log.value):
        try:
            labels = pd.factorize(table.cells(column)[entries.rows], use_na_sentinel=False)[0]
        except (Error, TypeError):  # it cannot hold names
            continue
        if _are_shared_items(entries.arms, labels):
            raise Error(
                f"{table.name}: the column {column!r} looks like items that the arms share. If so, give "
                f"--item {column} (item={column!r}); if all values are independent, --unpaired (paired=False)"
            )


def _are_shared_items(arms: Integers, labels: Integers) -> bool:
    """Whether a column, as codes from 0, looks like items: arms have most labels, equally often."""
    arm_count, label_count = np.count_nonzero(np.bincount(arms)), labels.max() + 1
    most_cells = 0.75 * arm_count * label_count
    if arm_count < 2 or label_count < _MANY or len(labels) < most_cells:
        return False
    repeats = np.unique(arms * label_count + labels, return_counts=True)[1]
    return bool(len(repeats) >= most_cells and np.bincount(repeats).max() >= 0.9 * len(repeats))


def refuse_summaries(entries: Entries) -> None:
    if entries.counts is not None and _are_summaries(entries.arms, entries.values, entries.counts):
        entry = entries.counts.argmax()
        raise entries.error(
            entry,
            f"these look like summaries, but `count` says that {entries.values[entry]:.15g} itself was seen "
            f"{entries.counts[entry]:,} times. A mean hides the spread, so give the count of each value "
            "(of 0 and of 1, for a rate), or a row for each measurement",
        )


def _are_summaries(arms: Integers, values: Vector, counts: Integers) -> bool:
    """Whether rows of `arm,value,count` give means, and not values that were each seen `count` times."""
    arms, values, counts = arms[counts > 0], values[counts > 0], counts[counts > 0]
    if not len(arms) or counts.max() < _MANY or np.isin(values, (0, 1)).all():
        return False
    if len(set(arms.tolist())) == len(arms):
        return True
    # Means of batches: no value is rare, hardly any is round, and hardly any comes up in a second row.
    is_round = np.isclose(values * 20, np.round(values * 20), rtol=0, atol=1e-9)
    is_new = len(np.unique(values)) > 0.9 * len(values)
    return bool(counts.min() >= _MANY and is_new and is_round.mean() < 0.5 and len(set(arms.tolist())) > 1)


def refuse_replayed(log: Log) -> None:
    if log.has_own("replayed") and np.nansum(log.table.numbers("replayed")):
        raise Error(f"{log.table.name} comes from a replay, so its values are no measurements")
