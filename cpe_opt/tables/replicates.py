"""A log as the replicates of a study: in a random order, with repeats averaged and missing cells marked."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cpe_opt.tables.guards import are_shared_items
from cpe_opt.tables.history import LARGEST_COUNTED, Earlier, expanded, item_means, random_order, without_early
from cpe_opt.tables.log import Check, Entries, Log, remark
from cpe_opt.tables.names import Names, label_text
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error


@dataclass(frozen=True)
class Replicates:
    history: Earlier
    items: list[Any]  # the item of each replicate; empty unless the arms share their items
    seed: int

    def with_pool(self, further: Any) -> tuple[Earlier, list[Any]]:
        """The history and the pool of a study that, after the log's items, goes on with others."""
        if not self.items:
            raise Error("items can only follow a log in which the arms share a column of items")
        if isinstance(further, Mapping) or not isinstance(further, Iterable):
            raise Error("after a log, items must be one sequence for all arms")
        further = further.tolist() if hasattr(further, "tolist") else list(further)
        found = Names(further, "item").match(self.items, by_hand=False)
        logged = [
            item if place < 0 else further[place] for item, place in zip(self.items, found, strict=True)
        ]
        new = [further[place] for place in np.setdiff1d(np.arange(len(further)), found).tolist()]
        pool = logged + [new[place] for place in random_order(new, self.seed).tolist()]
        places = np.tile(np.arange(len(logged)), np.count_nonzero(self.history.sizes))
        return replace(self.history, items=places), pool


def arrange(
    log: Log,
    arms: Sequence[Hashable],
    check: Check,
    *,
    skip_missing: bool,
    has_range: bool,
    paired: bool | None,
    seed: int,
) -> Replicates:
    """The order of the log's rows changes nothing. A cell with no value is NaN, unless it is skipped."""
    name = log.table.name
    log.refuse_replayed()
    entries = without_early(log.entries(arms, check))
    if np.isnan(entries.values).all():
        raise Error(f"{name} has no values")
    for arm in np.flatnonzero(np.bincount(entries.arms, minlength=len(arms)) == 0)[:1].tolist():
        remark("%s has no values for arm %r, so it has yet to be measured.", name, label_text(arms[arm]))

    items: list[Any] = []
    if log.item is None:
        if paired:
            raise Error(f"{name} has no column of items to pair the values by; name it")
        if paired is None and entries.counts is None:
            _refuse_unnamed_items(entries)
        entries = expanded(entries)
        order = _shuffled_values(entries, seed)
        history = _unpaired(len(arms), entries.arms[order], entries.values[order], skip_missing)
    else:
        order = random_order(log.items.distinct, seed)
        ranks = np.argsort(order)[entries.items()]
        owners, ranks, values = item_means(entries.arms, ranks, entries.values, skip_blanks=skip_missing)
        if log.arm is None and not paired and np.bincount(ranks[~np.isnan(values)], minlength=1).max() == 1:
            # A wide A/B test: a blank only says that the item went to another arm.
            own = ~np.isnan(values)
            owners, ranks, values = owners[own], ranks[own], values[own]
        if np.bincount(ranks).max() == 1 and not paired:
            history = _unpaired(len(arms), owners, values, skip_missing)
        elif paired is False:
            raise Error(f"{name} has several arms on the same items, so it cannot be read as unpaired")
        else:
            history, kept = _paired(len(arms), owners, ranks, values, skip_missing)
            items = [log.items.distinct[item] for item in order[kept].tolist()]

    if not has_range and (gaps := np.isnan(history.values)).any():
        arm = int(history.sizes.cumsum().searchsorted(gaps.argmax(), side="right"))
        raise Error(
            f"{name} lacks {gaps.sum():,} value(s), some of arm {label_text(arms[arm])!r}. They may be "
            "failures, and with no range there is no worst case to count them as. State the range "
            "(--bounds, or Bounded); fill them in; or, if they are missing at random, give --missing skip "
            '(missing="skip")'
        )
    return Replicates(history, items, seed)


def _refuse_unnamed_items(entries: Entries) -> None:
    """Scores on the same items depend on each other, and an item's repeats would count as many items."""
    import pandas as pd

    log, table = entries.log, entries.log.table
    for column in table.column_names(but=log.value):
        try:
            labels = pd.factorize(table.cells(column)[entries.rows], use_na_sentinel=False)[0]
        except (Error, TypeError):  # it cannot hold names
            continue
        if are_shared_items(entries.arms, labels):
            raise Error(
                f"{table.name}: the column {column!r} looks like items that the arms share. If so, give "
                f"--item {column} (item={column!r}); if all values are independent, --unpaired (paired=False)"
            )


def _shuffled_values(entries: Entries, seed: int) -> Integers:
    """A random order for values that have no items.

    They are sorted first, so the shuffle is keyed by them. With one shuffle for all logs of a length, an
    unlucky one would put the same arm's best values first every time.
    """
    order = np.lexsort((entries.values, entries.arms))
    content = np.nan_to_num(entries.values[order]).astype("<f8").tobytes()
    key = hashlib.sha256(f"cpe-opt log {seed}".encode() + content).hexdigest()
    return order[np.argsort(np.random.PCG64(int(key, 16)).random_raw(len(order)), kind="stable")]


def _unpaired(arm_count: int, owners: Integers, values: Vector, skip_missing: bool) -> Earlier:
    kept = ~(np.isnan(values) & skip_missing)
    history = Earlier.gather(arm_count, owners[kept], values[kept])
    # Independent values may always be read as paired, and only then can the worst case stand in for one.
    has_gaps = bool(np.isnan(history.values).any())
    return replace(history, paired=has_gaps, is_log=True, missing_skipped=int((~kept).sum()))


def _paired(
    arm_count: int, owners: Integers, ranks: Integers, values: Vector, skip_missing: bool
) -> tuple[Earlier, Integers]:
    """Also gives the ranks of the items that are kept."""
    (logged, rows), (used, columns) = (np.unique(each, return_inverse=True) for each in (owners, ranks))
    if len(logged) * len(used) > LARGEST_COUNTED:
        raise Error(f"{len(logged):,} arms times {len(used):,} items pass the limit of {LARGEST_COUNTED:,}")
    scores = np.full((len(logged), len(used)), np.nan)
    scores[rows, columns] = values
    kept = ~(np.isnan(scores).any(axis=0) & skip_missing)
    if not kept.any():
        raise Error("no item has a value for every arm, so skipping those with missing values leaves none")
    sizes = np.zeros(arm_count, np.int64)
    sizes[logged] = kept.sum()
    skipped = int((~kept).sum())
    return Earlier(sizes, scores[:, kept].ravel(), paired=True, is_log=True, missing_skipped=skipped), used[
        kept
    ]
