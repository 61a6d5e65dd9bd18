"""Tables of recorded values, which serve as history, as pools of items, for `analyze` and for replays."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from cpe_opt.tables.cells import (
    ABSENT,
    CellError,
    DecimalMark,
    Names,
    abridged,
    label_text,
    near_form,
    read_grades,
)
from cpe_opt.tables.reading import is_table, read_table
from cpe_opt.tables.table import Labels, Table
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.errors import Error

# Takes an arm's index and its values, and returns them as a study would keep them, or raises an Error.
Check: TypeAlias = Callable[[int, Any], Vector]
Pools: TypeAlias = Sequence[Sequence[Any]]  # each arm's items; a shared pool is one object

_LARGEST_COUNT = 10**12
remark = logging.getLogger("cpe_opt.tables").warning


def read_log(
    data: Any,
    *,
    arm: Hashable = None,
    item: Hashable = None,
    value: Hashable = None,
    values: Mapping[Any, float | None] | None = None,
    decimal: DecimalMark | None = None,
) -> Log:
    """A table of recorded values under its own column names, to give as `history` or `items`.

    Args:
        data: a DataFrame, or the path of a CSV, JSON Lines, xlsx or Parquet file. It is long, with a row
            for each value, or wide, with a row for each item and a column for each arm.
        arm, item, value: the columns, if not called so. A dotted name reaches into nested records.
        values: what each grade is worth.
        decimal: "point" or "comma", where a number like 1,234 leaves it open.

    >>> import pandas as pd
    >>> import cpe_opt as cpe
    >>> grades = pd.DataFrame({"model": ["a", "b", "a"], "grade": ["C", "I", "C"]})
    >>> log = cpe.read_log(grades, arm="model", value="grade", values={"C": 1, "I": 0})
    >>> cpe.Study(cpe.TopK(log.arms, 1), goal="max", budget=10, history=log).result().history_size
    3
    """
    if isinstance(data, Log):
        if any(each is not None for each in (arm, item, value, values, decimal)):
            raise Error("this log has been read already; name its columns in read_log")
        return data
    given = {"arm": arm, "item": item, "value": value}
    arm_name, item_name, value_name = (usual if name is None else name for usual, name in given.items())
    table = read_table(data, (arm_name, value_name), (item_name,), decimal=decimal)
    has_items = table.has(item_name)
    is_wide = has_items and arm is None and not (table.has(value_name) or _names_arms(table))
    for needed in [name for name in given.values() if name is not None] + [arm_name] * (not is_wide):
        table.cells(needed)
    grades = None if values is None else read_grades(values)
    return Log(table, None if is_wide else arm_name, item_name if has_items else None, value_name, grades)


def read_list(data: Any, kind: str, column: Hashable, decimal: DecimalMark | None) -> tuple[Table, Hashable]:
    """A table of arms or of items, and its column of them. `column` may be meant for another file."""
    table = read_table(data, (column or kind,), (kind,), decimal=decimal)
    return table, column if column and (table.has(column) or not table.has(kind)) else kind


def read_pool(
    data: Any, arm: Hashable = None, item: Hashable = None, decimal: DecimalMark | None = None
) -> Log:
    table, item = read_list(data, "item", item, decimal)
    return Log(table, arm if arm and table.has(arm) else "arm" if _names_arms(table) else None, item)


def read_items(given: Any, arms: Sequence[Hashable]) -> Any:
    """`items` given as a table, as one pool or as a pool for each arm. Anything else is returned as it is."""
    log = read_pool(given) if is_table(given) else given
    if not isinstance(log, Log):
        return given
    items = log.items.filled()
    if log.arm is None:
        return items.distinct if log.table.has(log.value) else items.listed("item")
    pools: list[dict[int, Any]] = [{} for _ in arms]
    for owner, code in zip(log.owners(arms).tolist(), items.codes.tolist(), strict=True):
        if owner != ABSENT:
            pools[owner][code] = items.distinct[code]
    if all(pool.keys() == pools[0].keys() for pool in pools):
        return [items.distinct[code] for code in sorted(pools[0])]
    return {arm: list(pool.values()) for arm, pool in zip(arms, pools, strict=True)}


def _names_arms(table: Table) -> bool:
    """Whether a column `arm` names arms. In a wide table it has the scores of an arm called so."""
    if not table.has("arm"):
        return False
    if table.has("value") or len(table.column_names()) == 2:
        return True
    try:
        table.numbers("arm")
    except Error:
        return True
    return False


def note_strangers(source: str, names: Sequence[Any], strangers: list[Any], arms: Sequence[Hashable]) -> None:
    """Arms that the study lacks are left out, but some must be left in."""
    if strangers and len(strangers) == len(names):
        raise Error(f"{source} has none of the study's arms: it has {abridged(names)}, not {abridged(arms)}")
    if strangers:
        remark("%s: left out %s, not among the study's arms.", source, abridged(strangers))


@dataclass(frozen=True)
class Log:
    """A table of recorded values, and which of its columns hold what."""

    table: Table
    arm: Hashable  # None if each arm has a column
    item: Hashable = None  # None if there are no items
    value: Hashable = "value"
    grades: Mapping[str, float] | None = None

    def __repr__(self) -> str:
        return f"<log of {len(self.table):,} rows from {self.table.name}>"

    @cached_property
    def arms(self) -> list[Hashable]:
        """In the order in which they first appear."""
        if not len(self.table):
            raise Error(f"{self.table.name} has no rows below its header")
        if self.arm is not None:
            _refuse_slips(self.arm_labels.filled())
            return self.arm_labels.distinct
        names = [name for name in self.table.column_names(but=self.item) if name != "Unnamed: 0"]
        if not names:
            raise Error(f"{self.table.name} has no column but {self.item!r}")
        try:
            self.table.numbers(*names, grades=self.grades)  # a column of notes must not become an arm
        except Error as error:
            raise Error(
                f"{error}. With no column of arms, each column but {self.item!r} is taken for an arm: "
                f"{abridged(names, 20)}. If a row holds one value, name the columns of the arm and the value"
            ) from None
        return names

    @cached_property
    def arm_labels(self) -> Labels:
        if self.arm is None:
            raise Error(
                f"{self.table.name} has a column for each arm; describe the arms in a file for --arms"
            )
        return self.table.labels(self.arm)

    @cached_property
    def items(self) -> Labels:
        return self.table.labels("item" if self.item is None else self.item)

    def has_own(self, column: str) -> bool:
        """Whether a column such as `count` has its meaning here. Among other names it may count tokens."""
        return (self.arm, self.value) == ("arm", "value") and self.table.has(column)

    def owners(self, arms: Sequence[Hashable]) -> Integers:
        """For each row of a long table, its arm's index or ABSENT."""
        labels = self.arm_labels
        found = labels.match(Names(arms, "arm"))
        self._note_strangers(labels.distinct, found, arms)
        return found[labels.codes]

    def entries(self, arms: Sequence[Hashable], check: Check) -> Entries:
        """The checked values that are recorded for these arms, blanks included."""
        if not len(self.table):
            return Entries(self, arms, np.arange(0), np.arange(0), np.empty(0))
        entries = self._wide_entries(arms) if self.arm is None else self._long_entries(arms)
        for arm, own in entries.by_arm().items():
            own = own[~np.isnan(entries.values[own])]
            try:
                entries.values[own] = check(arm, entries.values[own])
            except Error as error:
                raise entries.error(own[_culprit(entries.values[own], arm, check)], str(error)) from None
        return entries

    def _long_entries(self, arms: Sequence[Hashable]) -> Entries:
        owners, hint = self.owners(arms), "; --values (values= in Python) gives grades a worth"
        values = self.table.numbers(self.value, grades=self.grades, hint=hint)[0]
        counts = self._counts() if self.has_own("count") else None
        return Entries(self, arms, np.arange(len(owners)), owners, values, counts).only(owners != ABSENT)

    def _wide_entries(self, arms: Sequence[Hashable]) -> Entries:
        names = self.table.column_names(but=self.item)
        try:
            found = np.array(Names(arms, "arm").match(names, by_hand=self.table.by_hand), np.int64)
        except CellError as error:
            raise Error(f"{self.table.name}, header: {error}") from None
        self._note_strangers(names, found, arms)
        if not len(columns := np.flatnonzero(found != ABSENT)):
            raise Error(f"{self.table.name} has no column but {self.item!r}")
        if len(set(found[columns])) < len(columns):
            twice = arms[int(np.bincount(found[columns]).argmax())]
            raise Error(f"{self.table.name} has two columns for arm {twice!r}; keep one")
        values = self.table.numbers(*(names[column] for column in columns), grades=self.grades).T
        rows, places = np.indices(values.shape).reshape(2, -1)
        return Entries(self, arms, rows, found[columns][places], values.flatten())

    def _counts(self) -> Integers:
        counts = self.table.full_column("count", whole=True)
        for row in np.flatnonzero((counts < 0) | (counts > _LARGEST_COUNT) | (counts % 1 != 0))[:1]:
            raise self.table.error(row, f"the count {counts[row]:g} is not a whole number from 0 to 10^12")
        return counts.astype(np.int64)

    def _note_strangers(self, names: Sequence[Hashable], found: Integers, arms: Sequence[Hashable]) -> None:
        strangers = [names[place] for place in np.flatnonzero(found == ABSENT).tolist()]
        note_strangers(self.table.name, names, strangers, arms)


@dataclass(frozen=True)
class Entries:
    """An entry for each cell of a log that has, or should have, a value."""

    log: Log
    names: Sequence[Hashable]  # the study's arms
    rows: Integers
    arms: Integers  # indices in `names`
    values: Vector  # NaN for a blank
    counts: Integers | None = None  # how often each value was seen

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def source(self) -> str:
        return self.log.table.name

    @cached_property
    def items(self) -> Labels:
        return self.log.items.only(self.rows).filled()

    def only(self, kept: Mask | Integers) -> Entries:
        counts = None if self.counts is None else self.counts[kept]
        return replace(
            self, rows=self.rows[kept], arms=self.arms[kept], values=self.values[kept], counts=counts
        )

    def without_blanks(self) -> Entries:
        if (blank := np.isnan(self.values)).any():
            remark("%s: left out %s blank value(s).", self.source, f"{blank.sum():,}")
        return self.only(~blank)

    def by_arm(self) -> dict[int, Integers]:
        """The entries of each arm that has any."""
        order = np.argsort(self.arms, kind="stable")
        arms, starts = np.unique(self.arms[order], return_index=True)
        return dict(zip(arms.tolist(), np.split(order, starts)[1:], strict=True))

    def places_in(self, pools: Pools) -> Integers:
        """Each entry's index in its arm's pool, or ABSENT."""
        items, places = self.log.items, np.full(len(self), ABSENT)
        shared = all(pool is pools[0] for pool in pools)
        for arm, own in ({0: np.arange(len(self))} if shared else self.by_arm()).items():
            labels = items.only(self.rows[own])
            places[own] = labels.match(Names(pools[arm], "item"))[labels.codes]
        if len(self) and (places == ABSENT).all():
            found = f"it has {abridged(items.distinct)}, not {abridged(pools[0])}"
            raise Error(f"{self.source} has none of the study's items: {found}")
        return places

    def error(self, entry: int | np.integer, cause: str) -> Error:
        return self.log.table.error(self.rows[entry], cause)


def _culprit(values: Vector, arm: int, check: Check) -> np.integer:
    """Which of an arm's values `check` refused: the least, or else the greatest."""
    try:
        check(arm, values.min(keepdims=True))
    except Error:
        return values.argmin()
    return values.argmax()


def _refuse_slips(arms: Labels) -> None:
    """A rare name that is nearly a common one would become an arm of its own."""
    rows = np.bincount(arms.codes)
    commonest: dict[str, int] = {}
    for code in np.argsort(-rows, kind="stable").tolist():
        usual = commonest.setdefault(near_form(label_text(arms.distinct[code])), code)
        if 2 * rows[code] < rows[usual]:
            raise arms.misspelt(code, arms.distinct[usual])
