"""A study's `history` and `items`, read from mappings and tables and checked."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from cpe_opt.tables import guards
from cpe_opt.tables.log import Check, Entries, Log, read_log, read_pool, remark
from cpe_opt.tables.names import ABSENT, Names, abridged, label_text
from cpe_opt.tables.reading import is_table
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error

Pools: TypeAlias = Sequence[Sequence[Any]]  # each arm's items; a shared pool is one object

LARGEST_COUNTED = 100_000_000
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
    def gather(
        cls, arm_count: int, owners: Integers, values: Vector, items: Integers | None = None
    ) -> Earlier:
        """From values that each name their arm. Each arm's keep their order."""
        order = np.argsort(owners, kind="stable")
        places = np.empty(0, np.int64) if items is None else items[order]
        return cls(np.bincount(owners, minlength=arm_count), values[order], places)

    @property
    def streams(self) -> list[Vector]:
        return np.split(self.values, self.sizes.cumsum()[:-1])


def read_items(given: Any, arms: Sequence[Hashable]) -> Any:
    """`items` given as a table, as one pool or as a pool for each arm. Anything else is returned as it is."""
    if not (is_table(given) or isinstance(given, Log)):
        return given
    log = given if isinstance(given, Log) else read_pool(given)
    table = log.table
    if log.item is None:
        table.cells("item")
    codes, items = log.items
    table.refuse_blanks(log.items, log.item)
    if log.arm is None:
        if not table.has(log.value):
            table.refuse_repeats(log.items, "item")
        return items
    owners = log.owners(arms)
    cells = (owners * len(items) + codes)[owners != ABSENT]
    cells = cells[np.sort(np.unique(cells, return_index=True)[1])]
    owners, codes = np.divmod(cells, len(items))
    users = np.bincount(codes, minlength=len(items))
    if np.isin(users, (0, len(arms))).all():
        return [items[code] for code in np.flatnonzero(users).tolist()]
    own: dict[Hashable, list[Any]] = {arm: [] for arm in arms}
    for owner, code in zip(owners.tolist(), codes.tolist(), strict=True):
        own[arms[owner]].append(items[code])
    return own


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
        if pools is None:
            _guard_order(earlier, arms, paired, None)
        return earlier
    if not (is_table(given) or isinstance(given, Log)):
        raise Error(f"history must map arms to values, or be a table, not a {type(given).__name__}")
    log = read_log(given)
    log.refuse_replayed()
    entries = log.entries(arms, check)
    if pools is None and (paired or log.item is not None):
        entries = _without_holes(entries)
    entries = entries.without_blanks()
    if entries.counts is not None:
        entries = entries.only(entries.counts > 0)
    if pools is not None:
        return cached_scores(entries, arms, pools)
    entries = without_early(entries)
    if not len(entries.values):
        return Earlier.gather(len(arms), entries.arms, entries.values)
    if entries.log.item is not None:
        return _from_items(entries, arms, paired, seed)
    if entries.log.has_own("replicate") and entries.log.has_own("early"):
        return _from_replicates(entries, arms, paired)
    if entries.counts is not None:
        # Counts have no order, and a sorted one would void the certificate.
        entries = expanded(entries)
        order = np.random.default_rng(seed).permutation(len(entries.values))
        return Earlier.gather(len(arms), entries.arms[order], entries.values[order])
    earlier = Earlier.gather(len(arms), entries.arms, entries.values)
    _guard_order(earlier, arms, paired, entries)
    return earlier


def cached_scores(entries: Entries, arms: Sequence[Hashable], pools: Pools) -> Earlier:
    """Each arm's value on the items of its pool. There, an item is scored once."""
    places = entries.places_in(pools)
    entries, places = entries.only(places != ABSENT), places[places != ABSENT]
    _, first, cells = np.unique(entries.arms * _STRIDE + places, return_index=True, return_inverse=True)
    for entry in np.flatnonzero(entries.values != entries.values[first][cells])[:1].tolist():
        arm, values = entries.arms[entry], entries.values[[first[cells[entry]], entry]].tolist()
        raise entries.error(
            entry,
            f"arm {arms[arm]!r} has two values for item {pools[arm][places[entry]]!r:.80}: "
            f"{values[0]!r} and {values[1]!r}; give their mean, or use `analyze`, which averages repeats",
        )
    first.sort()
    return Earlier.gather(len(arms), entries.arms[first], entries.values[first], places[first])


def expanded(entries: Entries) -> Entries:
    """An entry for each time that a value was seen."""
    if entries.counts is None:
        return entries
    if entries.counts.sum(dtype=float) > LARGEST_COUNTED:
        raise Error(
            f"{entries.log.table.name}: the counts add up to more than the limit of {LARGEST_COUNTED:,}"
        )
    refuse_summaries(entries)
    return entries.only(np.arange(len(entries.counts)).repeat(entries.counts))


def refuse_summaries(entries: Entries) -> None:
    if entries.counts is not None and guards.are_summaries(entries.arms, entries.values, entries.counts):
        entry = int(entries.counts.argmax())
        raise entries.error(
            entry,
            f"these look like summaries, but `count` says that {entries.values[entry]:.15g} itself was seen "
            f"{entries.counts[entry]:,} times. A mean hides the spread, so give the count of each value "
            "(of 0 and of 1, for a rate), or a row for each measurement",
        )


def random_order(items: Sequence[Any], seed: int) -> Integers:
    """An order that depends on the items' names and the seed alone, and so not on how a file was sorted."""
    from pandas.util import hash_array

    key = hashlib.sha256(f"cpe-opt log {seed}".encode()).hexdigest()[:16]
    names = np.array(list(map(label_text, items)), object)
    return np.argsort(hash_array(names, hash_key=key, categorize=False), kind="stable")


def item_means(
    arms: Integers, items: Integers, values: Vector, *, skip_blanks: bool = False
) -> tuple[Integers, Integers, Vector]:
    """An arm's repeats on an item count once, as their mean. Sorted by arm, then by item.

    A blank among the repeats makes their mean a blank, unless it is skipped.
    """
    import pandas as pd

    cells, codes = np.unique(arms * _STRIDE + items, return_inverse=True)
    means = np.empty(len(cells))
    if len(cells) == len(values):
        means[codes] = values
    else:
        repeats = pd.Series(values).groupby(codes)
        means[:] = np.clip(repeats.mean(), repeats.min(), repeats.max())  # rounding must not pass a bound
        if not skip_blanks:
            means[codes[np.isnan(values)]] = np.nan
    return cells // _STRIDE, cells % _STRIDE, means


def _arms_per_item(arms: Integers, items: Integers) -> Integers:
    return np.bincount(np.unique(arms * _STRIDE + items) % _STRIDE, minlength=1)


def _from_items(entries: Entries, arms: Sequence[Hashable], paired: bool | None, seed: int) -> Earlier:
    """History that names its items, for a study that has none. Arms that share items are paired."""
    name = entries.log.table.name
    items = entries.items()
    users = _arms_per_item(entries.arms, items)
    is_shared = users.max() > 1
    is_ragged = is_shared and len(set(users[users > 0].tolist())) > 1
    if is_shared and paired is False:
        raise Error(f"{name} has several arms on the same items, so it cannot be read as unpaired")
    # Files are often sorted by subject or score. But where arms dropped out, the order is part of the record.
    ranks = np.arange(len(users)) if is_ragged else np.argsort(random_order(entries.log.items.distinct, seed))
    owners, places, values = item_means(entries.arms, ranks[items], entries.values)
    earlier = Earlier.gather(len(arms), owners, values)
    positions = np.arange(len(owners)) - owners.searchsorted(owners)
    if is_shared and (np.unique(places, return_inverse=True)[1] != positions).any():
        raise Error(
            f"{name}: the arms share some items and not others, so their values are neither independent nor "
            "paired. Give the study these `items` too, or use `analyze`, which allows for missing values"
        )
    if is_ragged:
        _guard_order(earlier, arms, True, entries)
    return Earlier(earlier.sizes, earlier.values, paired=bool(is_shared))


def _from_replicates(entries: Entries, arms: Sequence[Hashable], paired: bool | None) -> Earlier:
    """The observations of a study on shared seeds."""
    name = entries.log.table.name
    if paired is False:
        raise Error(f"{name} comes from a paired study, so it cannot be read as unpaired")
    replicates = entries.log.table.full_column("replicate")[entries.rows]
    order = np.lexsort((replicates, entries.arms))
    owners, ranks = entries.arms[order], np.unique(replicates, return_inverse=True)[1][order]
    for place in np.flatnonzero(ranks != np.arange(len(owners)) - owners.searchsorted(owners))[:1].tolist():
        cause = f"arm {arms[owners[place]]!r} lacks an earlier replicate that others have, or has one twice"
        raise entries.error(order[place], cause)
    return replace(Earlier.gather(len(arms), owners, entries.values[order]), paired=True)


def _from_mapping(
    given: Mapping[Any, Any], arms: Sequence[Hashable], pools: Pools | None, check: Check
) -> Earlier:
    known = [(index, arm) for index, arm in enumerate(arms) if arm in given] if given else []
    if given and not known:
        raise Error(
            f"history has none of the study's arms: it has {abridged(list(given))}, not {abridged(arms)}"
        )
    if len(known) < len(given):
        members = set(arms)
        strangers = [arm for arm in given if arm not in members]
        remark("history: left out %s, not among the study's arms.", abridged(strangers))
    sizes, values, items = np.zeros(len(arms), np.int64), [np.empty(0)], [np.empty(0, np.int64)]
    names: dict[int, Names] = {}
    for index, arm in known:
        seen = given[arm]
        try:
            if pools is not None:
                if id(pools[index]) not in names:
                    names[id(pools[index])] = Names(pools[index], "item")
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
    scores = dict(zip(pool.match(list(scores), by_hand=False), scores.values(), strict=True))
    scores.pop(ABSENT, None)
    if len(seen) and not scores:
        raise Error(f"no item of arm {arm!r} is in its pool, such as {next(iter(seen.keys()))!r}")
    return list(scores.values()), np.array(list(scores), np.int64)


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
        replicates = entries.items()
        cells = entries.arms * _STRIDE + replicates
        holes &= ~np.isin(cells, cells[~blank])  # a repeat has the value
        if _arms_per_item(entries.arms[~blank], replicates[~blank]).max() < 2:
            return entries  # no item is shared
    if len(lost := np.unique(replicates[holes])):
        remark(
            "%s: left out %s item(s) on which an arm has a blank.", entries.log.table.name, f"{len(lost):,}"
        )
    return entries.only(~np.isin(replicates, lost))


def without_early(entries: Entries) -> Entries:
    """An export marks the values that overtook a pending trial. With them, lateness would choose the data."""
    table = entries.log.table
    if not entries.log.has_own("early"):
        return entries
    marks = np.nan_to_num(table.numbers("early")[0])[entries.rows]
    for entry in np.flatnonzero(~np.isin(marks, (0, 1)))[:1].tolist():
        raise entries.error(entry, f"the column `early` takes 0 or 1, not {marks[entry]:g}")
    if early := int(marks.sum()):
        remark("%s: left out %s early value(s), told before an earlier trial's.", table.name, f"{early:,}")
    return entries.only(marks == 0)


def _guard_order(
    earlier: Earlier, arms: Sequence[Hashable], paired: bool | None, entries: Entries | None
) -> None:
    def error(arm: int, cause: str) -> Error:
        return (
            Error(f"history: {cause}")
            if entries is None
            else entries.error(int(np.argmax(entries.arms == arm)), cause)
        )

    if not len(earlier.values):
        return
    streams = earlier.streams
    if (arm := guards.sorted_arm(streams)) is not None:
        raise error(
            arm,
            f"the values of arm {arms[arm]!r} are sorted, which would void the certificate; list them as "
            "they were measured, or give a table with a column `count` of ones to have them shuffled",
        )
    if not paired and (pair := guards.dependent_arms(streams)) is not None:
        raise error(
            pair[0],
            f"the values of arms {arms[pair[0]]!r} and {arms[pair[1]]!r} depend on each other, place by "
            "place. If all arms were measured on the same items or seeds in the same order, "
            "give paired=True (--paired); or name the items in a column `item`",
        )
