"""Tables of recorded values, which serve as history, as item pools and for replays.

They are long (`arm,value`, perhaps with `item` or `count`) or wide (`item` and a column per arm).
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from cpe_opt.cli.names import Names, label_text
from cpe_opt.cli.numbers import DecimalMark, read_full_column, read_numbers
from cpe_opt.cli.output import remark
from cpe_opt.cli.tables import Table, read_table
from cpe_opt.noise import Noise
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error

Items: TypeAlias = Sequence[Any] | Mapping[Any, Sequence[Any]]  # one pool, or one for each arm

_LARGEST_COUNT = 10**12


@dataclass(frozen=True)
class Records:
    """An entry per recorded value, in the file's order."""

    table: Table
    rows: Integers  # each entry's place in the table
    arms: Integers  # indices among the study's arms
    values: Vector
    counts: Integers | None

    @property
    def repeats(self) -> Integers:
        """How often each entry was seen."""
        return np.ones_like(self.arms) if self.counts is None else self.counts

    @property
    def size(self) -> int:
        return int(self.repeats.sum())

    @property
    def checksum(self) -> int:
        entries = np.array([self.arms, self.values, self.repeats], "<f8")
        return zlib.crc32(entries[:, np.lexsort(entries)].tobytes())

    def error(self, entry: int, cause: str) -> Error:
        return self.table.error(int(self.rows[entry]), cause)

    def by_item(self, arms: Sequence[Hashable], pools: Items) -> dict[Hashable, dict[Hashable, float]]:
        """Each arm's value on each item of the pools."""
        listed = pools.values() if isinstance(pools, Mapping) else [pools]
        names = Names(dict.fromkeys(item for pool in listed for item in pool), "item")
        places = positions(self.table, "item", names)[self.rows].tolist()
        scores: dict[Hashable, dict[Hashable, float]] = {arm: {} for arm in arms}
        entries = zip(self.arms.tolist(), places, self.values.tolist(), strict=True)
        for entry, (arm, place, value) in enumerate(entries):
            if place >= 0 and scores[arms[arm]].setdefault(names.labels[place], value) != value:
                pair = f"arm {label_text(arms[arm])!r} on item {label_text(names.labels[place])!r}"
                raise self.error(entry, f"an earlier row has another value for {pair}")
        if not any(scores.values()):
            raise Error(f"{self.table.name} has none of the study's items, such as {names.labels[0]!r}")
        return scores


def read_records(
    path: Path, arms: Sequence[Hashable], noise: Noise | None, decimal: DecimalMark | None
) -> Records:
    """The values recorded for these arms. Each lies within the bounds of `noise`."""
    table = read_table(path, ("arm", "value"), ("item",))
    names = Names(arms, "arm")
    is_long = table.has("arm") and (table.has("value") or names.find("arm") is None)
    records = (_read_long if is_long else _read_wide)(table, names, decimal)
    if not len(records.values):
        raise Error(f"{table.name} has no values for any arm of the study, such as {label_text(arms[0])!r}")
    if noise is not None and (bounds := noise.for_arms(arms).values) is not None:
        low, high = bounds.low[records.arms], bounds.high[records.arms]
        for entry in np.flatnonzero((records.values < low) | (records.values > high))[:1]:
            raise records.error(
                int(entry),
                f"the value {records.values[entry]:.15g} of arm {label_text(arms[records.arms[entry]])!r} "
                f"is outside the bounds {low[entry]:.15g} to {high[entry]:.15g}",
            )
    if names.skipped:
        more = f" and {len(names.skipped) - 3:,} more" if len(names.skipped) > 3 else ""
        shown = ", ".join(repr(name[:40]) for name in names.skipped[:3])
        remark(f"{table.name}: left out {shown}{more}, not among the study's arms.")
    return records


def read_pools(path: Path, arms: Sequence[Hashable]) -> Items:
    """The column `item`: one pool for all arms or, beside a column `arm`, a pool for each."""
    table = read_table(path, ("item",))
    if not table.has("arm"):
        return table.distinct_texts("item")
    pools: dict[Hashable, dict[str, None]] = {arm: {} for arm in arms}
    owners = positions(table, "arm", Names(arms, "arm")).tolist()
    for row, (owner, item) in enumerate(zip(owners, table.labels("item"), strict=True)):
        if owner >= 0:
            if item in pools[arms[owner]]:
                raise table.error(row, f"item {item!r} is listed twice for arm {arms[owner]!r}")
            pools[arms[owner]][item] = None
    return {arm: list(pool) for arm, pool in pools.items()}


def positions(table: Table, column: str, names: Names) -> Integers:
    """Which label each row names, or -1 for none."""
    cells = table.texts(column)
    found = {}
    for cell in dict.fromkeys(cells):
        try:
            found[cell] = names.find_or_skip(cell)
        except Error as error:
            raise table.error(cells.index(cell), str(error)) from None
    return np.array([found[cell] for cell in cells], np.int64)


def _read_long(table: Table, names: Names, decimal: DecimalMark | None) -> Records:
    arms = positions(table, "arm", names)
    values = read_full_column(table, "value", decimal)
    rows = np.flatnonzero(arms >= 0)
    counts = _read_counts(table, decimal)[rows] if table.has("count") else None
    return Records(table, rows, arms[rows], values[rows], counts)


def _read_counts(table: Table, decimal: DecimalMark | None) -> Integers:
    counts = read_full_column(table, "count", decimal, whole=True)
    for row in np.flatnonzero((counts < 0) | (counts > _LARGEST_COUNT) | (counts % 1 != 0))[:1]:
        raise table.error(int(row), f"the count {counts[row]:g} is not a whole number from 0 to 10^12")
    return counts.astype(np.int64)


def _read_wide(table: Table, names: Names, decimal: DecimalMark | None) -> Records:
    columns: dict[int, int] = {}  # by arm
    for column in table.other_columns("item"):
        try:
            arm = names.find_or_skip(table.header[column])
        except Error as error:
            raise Error(f"{table.name}, header: {error}") from None
        if arm >= 0 and columns.setdefault(arm, column) != column:
            raise Error(f"{table.name} has two columns called {table.header[column]!r}; keep one")
    values = read_numbers(table, list(columns.values()), decimal).T
    rows, places = np.nonzero(~np.isnan(values))
    return Records(table, rows, np.array(list(columns), np.int64)[places], values[rows, places], None)
