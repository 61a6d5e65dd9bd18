"""Earlier values as a study's streams: its `history`, and the log that `analyze` judges."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cpe_opt.tables import guards
from cpe_opt.tables.cells import ABSENT, Names, label_text
from cpe_opt.tables.log import Check, Entries, Log, Pools, note_strangers, read_log, remark
from cpe_opt.tables.reading import is_table
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.errors import Error

_MOST_VALUES = 100_000_000
_STRIDE = 2**32  # arm * _STRIDE + item names a cell, and sorts by arm and then by item


@dataclass(frozen=True)
class Earlier:
    """Earlier observations, arm after arm."""

    sizes: Integers
    values: Vector
    # Each value's index in its arm's pool; empty without pools.
    items: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    paired: bool = False  # the i-th values of all arms share an item
    is_log: bool = False  # for `analyze`: NaN is a missing cell, and a pool is visited as it is listed
    missing_skipped: int = 0  # items, or unpaired values, that were left out as missing at random

    @classmethod
    def of(cls, entries: Entries, places: Integers | None = None, **more: Any) -> Earlier:
        """Each arm's entries keep their order."""
        order = np.argsort(entries.arms, kind="stable")
        items = np.empty(0, np.int64) if places is None else places[order]
        return cls(
            np.bincount(entries.arms, minlength=len(entries.names)), entries.values[order], items, **more
        )

    @property
    def streams(self) -> list[Vector]:
        return np.split(self.values, self.sizes.cumsum()[:-1])


# A study's history.


def read_history(
    given: Any, arms: Sequence[Hashable], *, pools: Pools | None, paired: bool | None, seed: int, check: Check
) -> Earlier:
    """Check the `history` setting. Arms and items that the study does not have are left out.

    With pools, history is a cache that the study reads in its own order, so it needs no guards.
    """
    if isinstance(given, Earlier):
        return given
    if given is None:
        return Earlier(np.zeros(len(arms), np.int64), np.empty(0))
    if isinstance(given, Mapping):
        earlier = _from_mapping(given, arms, pools, check)
        if pools is None and (fault := guards.fault_in_order(earlier.streams, arms, paired)):
            raise Error(f"history: {fault.cause}")
        return earlier
    if not (is_table(given) or isinstance(given, Log)):
        raise Error(f"history must map arms to values, or be a table, not a {type(given).__name__}")
    log = read_log(given)
    guards.refuse_replayed(log)
    entries = log.entries(arms, check)
    if pools is None and (paired or log.item is not None):
        entries = _without_holes(entries)
    entries = entries.without_blanks()
    if entries.counts is not None:
        entries = entries.only(entries.counts > 0)
    if pools is not None:
        return cached_scores(entries, pools)
    if not len(entries := _without_early(entries)):
        return Earlier.of(entries)
    if log.item is not None:
        return _from_items(entries, paired, seed)
    if log.has_own("replicate") and log.has_own("early"):
        return _from_replicates(entries, paired)
    if entries.counts is not None:  # counts have no order, and a sorted one would void the certificate
        entries = _expanded(entries)
        return Earlier.of(entries.only(np.random.default_rng(seed).permutation(len(entries))))
    return _in_order(entries, paired)


def cached_scores(entries: Entries, pools: Pools) -> Earlier:
    """Each arm's value on the items of its pool. There, an item is scored once."""
    places = entries.places_in(pools)
    entries, places = entries.only(places != ABSENT), places[places != ABSENT]
    _, first, cells = np.unique(entries.arms * _STRIDE + places, return_index=True, return_inverse=True)
    for entry in np.flatnonzero(entries.values != entries.values[first][cells])[:1]:
        arm, values = entries.arms[entry], entries.values[[first[cells[entry]], entry]].tolist()
        raise entries.error(
            entry,
            f"arm {entries.names[arm]!r} has two values for item {pools[arm][places[entry]]!r:.80}: "
            f"{values[0]!r} and {values[1]!r}; give their mean, or use `analyze`, which averages repeats",
        )
    first.sort()
    return Earlier.of(entries.only(first), places[first])


def _from_mapping(
    given: Mapping[Any, Any], arms: Sequence[Hashable], pools: Pools | None, check: Check
) -> Earlier:
    members = set(arms)
    note_strangers("history", list(given), [arm for arm in given if arm not in members], arms)
    sizes, values, items = np.zeros(len(arms), np.int64), [np.empty(0)], [np.empty(0, np.int64)]
    distinct_pools = {id(pool): pool for pool in pools or ()}
    names = {key: Names(pool, "item") for key, pool in distinct_pools.items()}
    for index, arm in enumerate(arms):
        if arm in given:
            try:
                seen = given[arm]
                if pools is not None:
                    seen, places = _in_pool(seen, names[id(pools[index])], arm)
                    items.append(places)
                values.append(check(index, seen))
            except Error as error:
                raise Error(f"history: {error}") from None
            sizes[index] = len(values[-1])
    return Earlier(sizes, np.concatenate(values), np.concatenate(items))


def _in_pool(seen: Any, pool: Names, arm: Hashable) -> tuple[list[Any], Integers]:
    if not hasattr(seen, "items"):
        raise Error(f"with items, arm {arm!r} needs a mapping from item to value")
    scores = dict(seen.items())
    scores = dict(zip(pool.match(list(scores)), scores.values(), strict=True))
    scores.pop(ABSENT, None)
    if len(seen) and not scores:
        raise Error(f"no item of arm {arm!r} is in its pool, such as {next(iter(seen.keys()))!r}")
    return list(scores.values()), np.array(list(scores), np.int64)


def _from_items(entries: Entries, paired: bool | None, seed: int) -> Earlier:
    """History that names its items, for a study that has none. Arms that share items are paired."""
    users = _arms_per_item(entries.arms, entries.items.codes)
    is_shared = _is_shared(entries, users, paired)
    # Files are often sorted by subject or score. But where arms dropped out, the order is part of the record.
    is_ragged = is_shared and users.min() < users.max()
    order = np.arange(len(users)) if is_ragged else _random_order(entries.items.distinct, seed)
    means, ranks = _item_means(entries, order)
    if is_shared and _out_of_step(means.arms, ranks).any():
        raise Error(
            f"{entries.source}: the arms share some items and not others, so their values are neither "
            "independent nor paired. Give the study these `items` too, or use `analyze`, which allows for "
            "missing values"
        )
    return replace(_in_order(means, True) if is_ragged else Earlier.of(means), paired=is_shared)


def _from_replicates(entries: Entries, paired: bool | None) -> Earlier:
    """The observations of a study on shared seeds."""
    if paired is False:
        raise Error(f"{entries.source} comes from a paired study, so it cannot be read as unpaired")
    ranks = np.unique(entries.log.table.full_column("replicate")[entries.rows], return_inverse=True)[1]
    entries = entries.only(order := np.lexsort((ranks, entries.arms)))
    for entry in np.flatnonzero(_out_of_step(entries.arms, ranks[order]))[:1]:
        arm = entries.names[entries.arms[entry]]
        raise entries.error(
            entry, f"arm {arm!r} lacks an earlier replicate that others have, or has one twice"
        )
    return Earlier.of(entries, paired=True)


def _in_order(entries: Entries, paired: bool | None) -> Earlier:
    """Values that are read as they stand, which must be as they were measured."""
    earlier = Earlier.of(entries)
    if fault := guards.fault_in_order(earlier.streams, entries.names, paired):
        raise entries.error(np.argmax(entries.arms == fault.arm), fault.cause)
    return earlier


def _out_of_step(arms: Integers, ranks: Integers) -> Mask:
    """Where an arm's i-th value is not on the i-th replicate. The values are sorted by arm and rank."""
    return np.asarray(ranks != np.arange(len(arms)) - arms.searchsorted(arms))


def _without_holes(entries: Entries) -> Entries:
    """Leaving out a blank must keep the arms in step, so its replicate goes for all of them."""
    blank = np.isnan(entries.values)
    if not blank.any():
        return entries
    replicates, holes = np.empty_like(entries.arms), np.zeros(len(blank), bool)
    for own in entries.by_arm().values():
        replicates[own] = np.arange(len(own))
        holes[own] = blank[own] & (np.cumsum(~blank[own][::-1])[::-1] > 0)  # blanks at the end do no harm
    if entries.log.item is not None:
        replicates = entries.items.codes
        cells = entries.arms * _STRIDE + replicates
        holes &= ~np.isin(cells, cells[~blank])  # a repeat has the value
        if _arms_per_item(entries.arms[~blank], replicates[~blank]).max() < 2:
            return entries  # no item is shared
    if len(lost := np.unique(replicates[holes])):
        remark("%s: left out %s item(s) on which an arm has a blank.", entries.source, f"{len(lost):,}")
    return entries.only(~np.isin(replicates, lost))


# The log that `analyze` judges.


def read_sample(
    log: Log, arms: Sequence[Hashable], *, skip_missing: bool, paired: bool | None, seed: int, check: Check
) -> tuple[Earlier, list[Any]]:
    """A log in a random order, whatever that of its rows. A cell with no value is NaN, unless it is skipped.

    If the arms share their items, it also gives the item of each replicate.
    """
    guards.refuse_replayed(log)
    entries = _without_early(log.entries(arms, check))
    if np.isnan(entries.values).all():
        raise Error(f"{entries.source} has no values")
    for arm in np.flatnonzero(np.bincount(entries.arms, minlength=len(arms)) == 0)[:1]:
        remark(
            "%s has no values for arm %r, so it has yet to be measured.",
            entries.source,
            label_text(arms[arm]),
        )

    if log.item is None:
        if paired:
            raise Error(f"{entries.source} has no column of items to pair the values by; name it")
        if paired is None and entries.counts is None:
            guards.refuse_unnamed_items(entries)
        return _unpaired(_shuffled(_expanded(entries), seed), skip_missing), []
    order = _random_order(entries.items.distinct, seed)
    means, ranks = _item_means(entries, order, skip_blanks=skip_missing)
    scored = ~np.isnan(means.values)
    if log.arm is None and not paired and np.bincount(ranks[scored], minlength=1).max() == 1:
        # A wide A/B test: a blank only says that the item went to another arm.
        return _unpaired(means.only(scored), skip_missing), []
    if not (_is_shared(entries, np.bincount(ranks), paired) or paired):
        return _unpaired(means, skip_missing), []
    earlier, kept = _paired(means, ranks, skip_missing)
    return earlier, [entries.items.distinct[item] for item in order[kept].tolist()]


def with_pool(earlier: Earlier, logged: list[Any], further: Any, seed: int) -> tuple[Earlier, list[Any]]:
    """The history and the pool of a study that, after the items of a log, goes on with others."""
    if not logged:
        raise Error("items can only follow a log in which the arms share a column of items")
    if isinstance(further, Mapping) or not isinstance(further, Iterable):
        raise Error("after a log, items must be one sequence for all arms")
    further = further.tolist() if hasattr(further, "tolist") else list(further)
    found = Names(further, "item").match(logged)
    old = [item if place == ABSENT else further[place] for item, place in zip(logged, found, strict=True)]
    new = [further[place] for place in np.setdiff1d(np.arange(len(further)), found).tolist()]
    places = np.tile(np.arange(len(old)), np.count_nonzero(earlier.sizes))
    return replace(earlier, items=places), old + [new[place] for place in _random_order(new, seed).tolist()]


def _shuffled(entries: Entries, seed: int) -> Entries:
    """Values that have no items, in a random order.

    They are sorted first, so the shuffle is keyed by them. With one shuffle for all logs of a length, an
    unlucky one would put the same arm's best values first every time.
    """
    order = np.lexsort((entries.values, entries.arms))
    key = _shuffle_key(seed, np.nan_to_num(entries.values[order]).astype("<f8").tobytes())
    return entries.only(
        order[np.argsort(np.random.PCG64(int(key, 16)).random_raw(len(order)), kind="stable")]
    )


def _unpaired(entries: Entries, skip_missing: bool) -> Earlier:
    gaps = np.isnan(entries.values)
    if skip_missing:
        return Earlier.of(entries.only(~gaps), is_log=True, missing_skipped=int(gaps.sum()))
    # Independent values may always be read as paired, and only then can the worst case stand in for one.
    return Earlier.of(entries, paired=bool(gaps.any()), is_log=True)


def _paired(means: Entries, ranks: Integers, skip_missing: bool) -> tuple[Earlier, Mask]:
    """Also tells which of the ranked items are kept."""
    (logged, rows), item_count = np.unique(means.arms, return_inverse=True), int(ranks.max()) + 1
    if len(logged) * item_count > _MOST_VALUES:
        raise Error(f"{len(logged):,} arms times {item_count:,} items pass the limit of {_MOST_VALUES:,}")
    scores = np.full((len(logged), item_count), np.nan)
    scores[rows, ranks] = means.values
    kept = ~(np.isnan(scores).any(axis=0) & skip_missing)
    if not kept.any():
        raise Error("no item has a value for every arm, so skipping those with missing values leaves none")
    sizes, skipped = np.zeros(len(means.names), np.int64), int((~kept).sum())
    sizes[logged] = kept.sum()
    return Earlier(sizes, scores[:, kept].ravel(), paired=True, is_log=True, missing_skipped=skipped), kept


# What both do.


def _without_early(entries: Entries) -> Entries:
    """An export marks the values that overtook a pending trial. With them, lateness would choose the data."""
    if not entries.log.has_own("early"):
        return entries
    marks = np.nan_to_num(entries.log.table.numbers("early")[0])[entries.rows]
    for entry in np.flatnonzero(~np.isin(marks, (0, 1)))[:1]:
        raise entries.error(entry, f"the column `early` takes 0 or 1, not {marks[entry]:g}")
    if early := int(marks.sum()):
        remark(
            "%s: left out %s early value(s), told before an earlier trial's.", entries.source, f"{early:,}"
        )
    return entries.only(marks == 0)


def _expanded(entries: Entries) -> Entries:
    """An entry for each time that a value was seen."""
    if entries.counts is None:
        return entries
    if entries.counts.sum(dtype=float) > _MOST_VALUES:
        raise Error(f"{entries.source}: the counts add up to more than the limit of {_MOST_VALUES:,}")
    guards.refuse_summaries(entries)
    return entries.only(np.arange(len(entries)).repeat(entries.counts))


def _arms_per_item(arms: Integers, items: Integers) -> Integers:
    return np.bincount(np.unique(arms * _STRIDE + items) % _STRIDE, minlength=1)


def _is_shared(entries: Entries, arms_per_item: Integers, paired: bool | None) -> bool:
    if (is_shared := bool(arms_per_item.max() > 1)) and paired is False:
        raise Error(f"{entries.source} has several arms on the same items, so it cannot be read as unpaired")
    return is_shared


def _item_means(entries: Entries, order: Integers, *, skip_blanks: bool = False) -> tuple[Entries, Integers]:
    """An arm's repeats on an item count once, as their mean. A blank among them spoils it, or is skipped.

    They are sorted by arm, and then by their items' ranks in `order`, which come with them.
    """
    import pandas as pd

    ranks = np.argsort(order)[entries.items.codes]
    _, first, cells = np.unique(entries.arms * _STRIDE + ranks, return_index=True, return_inverse=True)
    means = entries.only(first)
    if len(means) < len(entries):
        repeats = pd.Series(entries.values).groupby(cells)
        means.values[:] = np.clip(
            repeats.mean(), repeats.min(), repeats.max()
        )  # rounding must not pass a bound
        if not skip_blanks:
            means.values[cells[np.isnan(entries.values)]] = np.nan
    return means, ranks[first]


def _random_order(items: Sequence[Any], seed: int) -> Integers:
    """An order that depends on the items' names and the seed alone, and so not on how a file was sorted."""
    from pandas.util import hash_array

    names = np.array(list(map(label_text, items)), object)
    return np.argsort(hash_array(names, hash_key=_shuffle_key(seed)[:16], categorize=False), kind="stable")


def _shuffle_key(seed: int, content: bytes = b"") -> str:
    return hashlib.sha256(f"cpe-opt log {seed}".encode() + content).hexdigest()
