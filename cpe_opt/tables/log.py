"""Tables of recorded values, which serve as history, as pools of items, for `analyze` and for replays."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from cpe_opt.tables.names import ABSENT, Names, NamingError, abridged, label_text, near_form
from cpe_opt.tables.numbers import read_grades
from cpe_opt.tables.reading import read_table
from cpe_opt.tables.table import Labels, Table
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.errors import Error

# Takes an arm's index and its values, and returns them as a study would keep them, or raises an Error.
Check: TypeAlias = Callable[[int, Any], Vector]

_LARGEST_COUNT = 10**12
remark = logging.getLogger("cpe_opt.tables").warning


def read_log(
    data: Any,
    *,
    arm: Hashable = None,
    item: Hashable = None,
    value: Hashable = None,
    values: Mapping[Any, float | None] | None = None,
    decimal: str | None = None,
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
    needed = [name for name in given.values() if name is not None] + [arm_name] * (not is_wide)
    for name in needed:
        table.cells(name)
    return Log(
        table,
        None if is_wide else arm_name,
        item_name if has_items else None,
        value_name,
        None if values is None else read_grades(values),
    )


def read_pool(data: Any, arm: Hashable = None, item: Hashable = None, decimal: str | None = None) -> Log:
    """A table of items. `arm` and `item` may name columns of another file, so the usual names will do too."""
    table = read_table(data, (item or "item",), ("item",), decimal=decimal)
    item = item if item and (table.has(item) or not table.has("item")) else "item"
    if not (arm and table.has(arm)):
        arm = "arm" if _names_arms(table) else None
    return Log(table, arm, item, "value", None)


def _names_arms(table: Table) -> bool:
    """Whether a column `arm` names arms. In a wide table it has the scores of an arm called so."""
    if not table.has("arm"):
        return False
    if table.has("value") or len(table.columns) == 2:
        return True
    try:
        table.numbers("arm")
    except Error:
        return True
    return False


@dataclass(frozen=True)
class Log:
    """A table of recorded values, and which of its columns hold what."""

    table: Table
    arm: Hashable  # None if each arm has a column
    item: Hashable  # None if there are no items
    value: Hashable
    grades: Mapping[str, float] | None

    def __repr__(self) -> str:
        return f"<log of {len(self.table.frame):,} rows from {self.table.name}>"

    @cached_property
    def arms(self) -> list[Hashable]:
        """In the order in which they first appear."""
        if not len(self.table.frame):
            raise Error(f"{self.table.name} has no rows below its header")
        if self.arm is not None:
            labels = self._arm_labels
            self.table.refuse_blanks(labels, self.arm)
            _refuse_slips(self.table, labels)
            return labels.distinct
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
    def items(self) -> Labels:
        return self.table.labels(self.item)

    @cached_property
    def _arm_labels(self) -> Labels:
        return self.table.labels(self.arm)

    def owners(self, arms: Sequence[Hashable]) -> Integers:
        """For each row of a long table, its arm's index or ABSENT."""
        labels = self._arm_labels
        found = match(self.table, labels, Names(arms, "arm"), self.arm)
        self._note_strangers(labels.distinct, found, arms)
        return found[labels.codes]

    def entries(self, arms: Sequence[Hashable], check: Check) -> Entries:
        """The checked values that are recorded for these arms, blanks included."""
        if not len(self.table.frame):
            return Entries(self, np.arange(0), np.arange(0), np.empty(0), None)
        entries = self._wide_entries(arms) if self.arm is None else self._long_entries(arms)
        for arm, own in entries.by_arm().items():
            own = own[~np.isnan(entries.values[own])]
            try:
                entries.values[own] = check(arm, entries.values[own])
            except Error as error:
                raise entries.error(_culprit(entries, arm, own, check), str(error)) from None
        return entries

    def _long_entries(self, arms: Sequence[Hashable]) -> Entries:
        owners = self.owners(arms)
        try:
            values = self.table.numbers(self.value, grades=self.grades)[0]
        except Error as error:
            hint = "; --values (values= in Python) gives grades a worth" * str(error).endswith("a number")
            raise Error(f"{error}{hint}") from None
        counts = self._counts() if self.has_own("count") else None
        return Entries(self, np.arange(len(owners)), owners, values, counts).only(owners != ABSENT)

    def _wide_entries(self, arms: Sequence[Hashable]) -> Entries:
        names = self.table.column_names(but=self.item)
        try:
            found = np.array(Names(arms, "arm").match(names, by_hand=self.table.by_hand), np.int64)
        except NamingError as error:
            raise Error(f"{self.table.name}, header: {error}") from None
        self._note_strangers(names, found, arms)
        columns = np.flatnonzero(found != ABSENT)
        if len(set(found[columns])) < len(columns):
            twice = arms[int(np.bincount(found[columns]).argmax())]
            raise Error(f"{self.table.name} has two columns for arm {twice!r}; keep one")
        values = self.table.numbers(*(names[column] for column in columns), grades=self.grades).T
        rows, places = np.indices(values.shape).reshape(2, -1)
        return Entries(self, rows, found[columns][places], values.flatten(), None)

    def has_own(self, column: str) -> bool:
        """Whether a column such as `count` has its meaning here. Among other names it may count tokens."""
        return (self.arm, self.value) == ("arm", "value") and self.table.has(column)

    def refuse_replayed(self) -> None:
        if self.has_own("replayed") and np.nansum(self.table.numbers("replayed")):
            raise Error(f"{self.table.name} comes from a replay, so its values are no measurements")

    def _counts(self) -> Integers:
        counts = self.table.full_column("count", whole=True)
        for row in np.flatnonzero((counts < 0) | (counts > _LARGEST_COUNT) | (counts % 1 != 0))[:1]:
            cause = f"the count {counts[row]:g} is not a whole number from 0 to 10^12"
            raise self.table.error(int(row), cause)
        return counts.astype(np.int64)

    def _note_strangers(self, names: Sequence[Hashable], found: Integers, arms: Sequence[Hashable]) -> None:
        strangers = [name for name, index in zip(names, found.tolist(), strict=True) if index == ABSENT]
        if len(strangers) == len(names):
            raise Error(
                f"{self.table.name} has none of the study's arms: "
                f"it has {abridged(strangers)}, not {abridged(arms)}"
            )
        if strangers:
            remark("%s: left out %s, not among the study's arms.", self.table.name, abridged(strangers))


def match(table: Table, labels: Labels, names: Names, column: Hashable) -> Integers:
    """Each distinct label's index among the names, or ABSENT. A blank must be one of the names."""
    if None in labels.distinct:
        meant = [label for label in names.labels if label is None or (isinstance(label, str) and not label)]
        meant.sort(key=lambda label: (label is None) == table.by_hand)  # a file spells None out
        if not meant:
            table.refuse_blanks(labels, column)
        labels = Labels(labels.codes, [meant[0] if each is None else each for each in labels.distinct])
    return table.match(labels, names)


@dataclass(frozen=True)
class Entries:
    """An entry for each cell of a log that has, or should have, a value. In the log's order."""

    log: Log
    rows: Integers
    arms: Integers  # indices among the study's arms
    values: Vector  # NaN for a blank
    counts: Integers | None  # how often each value was seen

    def only(self, kept: Mask | Integers) -> Entries:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return replace(self, **{name: array[kept] for name, array in arrays.items() if array is not None})

    def without_blanks(self) -> Entries:
        blank = np.isnan(self.values)
        if blank.any():
            remark("%s: left out %s blank value(s).", self.log.table.name, f"{blank.sum():,}")
        return self.only(~blank)

    def by_arm(self) -> dict[int, Integers]:
        """The entries of each arm that has any."""
        order = np.argsort(self.arms, kind="stable")
        arms, starts = np.unique(self.arms[order], return_index=True)
        return dict(zip(arms.tolist(), np.split(order, starts)[1:], strict=True))

    def items(self) -> Integers:
        """Each entry's index among the log's distinct items."""
        labels = self.log.items
        items = labels.codes[self.rows]
        if None in labels.distinct:
            for entry in np.flatnonzero(items == labels.distinct.index(None))[:1]:
                raise self.error(int(entry), f"the {self.log.item} is blank")
        return items

    def places_in(self, pools: Sequence[Sequence[Any]]) -> Integers:
        """Each entry's index in its arm's pool, or ABSENT."""
        log, places = self.log, np.full(len(self.arms), ABSENT)
        if log.item is None:
            log.table.cells("item")
        shared = all(pool is pools[0] for pool in pools)
        for arm, own in ({0: np.arange(len(places))} if shared else self.by_arm()).items():
            used, codes = np.unique(log.items.codes[self.rows[own]], return_inverse=True)
            row_codes = np.full(len(log.table.frame), ABSENT)
            row_codes[self.rows[own]] = codes
            labels = Labels(row_codes, [log.items.distinct[item] for item in used.tolist()])
            places[own] = match(log.table, labels, Names(pools[arm], "item"), log.item)[codes]
        if len(places) and (places == ABSENT).all():
            raise Error(
                f"{log.table.name} has none of the study's items: "
                f"it has {abridged(log.items.distinct)}, not {abridged(pools[0])}"
            )
        return places

    def error(self, entry: int, cause: str) -> Error:
        return self.log.table.error(int(self.rows[entry]), cause)


def _culprit(entries: Entries, arm: int, own: Integers, check: Check) -> int:
    """The entry that `check` refused: the arm's least value, or else its greatest."""
    least = int(own[entries.values[own].argmin()])
    try:
        check(arm, entries.values[[least]])
    except Error:
        return least
    return int(own[entries.values[own].argmax()])


def _refuse_slips(table: Table, arms: Labels) -> None:
    """A rare name that is nearly a common one would become an arm of its own."""
    rows = np.bincount(arms.codes)
    commonest: dict[str, int] = {}
    for code in np.argsort(-rows, kind="stable").tolist():
        usual = commonest.setdefault(near_form(label_text(arms.distinct[code])), code)
        if 2 * rows[code] < rows[usual]:
            cause = f"{arms.distinct[code]!r} is nearly {arms.distinct[usual]!r}"
            raise table.error(arms.first_row(code), f"{cause}; spell them the same, or tell them apart")
