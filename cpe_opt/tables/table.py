"""A user's table, whatever it came in: its columns by name, as labels or as numbers."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpe_opt.tables.names import Names, NamingError, abridged, caseless_form, label_text
from cpe_opt.tables.numbers import DecimalMark, NumberError, read_numbers
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    import pandas as pd

COLUMNS_LISTED = 60


class Labels(NamedTuple):
    """A column of names."""

    codes: Integers  # each row's index in `distinct`
    distinct: list[Any]  # in the order of their first rows; None for a blank

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))


@dataclass(frozen=True)
class Table:
    name: str
    frame: pd.DataFrame  # its index has the row numbers that errors give
    by_hand: bool = False  # a CSV or a workbook: names are text, and may have been typed or converted
    decimal: DecimalMark | None = None
    point_is_likely: bool = True
    trim: Callable[[str], str] = str  # takes away spaces that are only layout

    @cached_property
    def columns(self) -> dict[Hashable, list[pd.Series[Any]]]:
        """The columns with each name."""
        columns: dict[Hashable, list[pd.Series[Any]]] = {}
        for name, cells in self.frame.items():
            if name != "":
                columns.setdefault(name, []).append(cells)
        return columns

    def has(self, column: Hashable) -> bool:
        return bool(self._find(column))

    def cells(self, column: Hashable) -> NDArray[Any]:
        found = self._find(column)
        if not found:
            listed = abridged(self.column_names(), COLUMNS_LISTED)
            raise Error(f"{self.name} has no column {column!r}; it has {listed}")
        if len(found) > 1:
            raise Error(f"{self.name} has {len(found)} columns called {column!r}; keep one")
        return found[0]

    def column_names(self, but: Hashable = None) -> list[Hashable]:
        """With the fields of nested records, as the first rows have them."""
        import pandas as pd

        names: list[Hashable] = []
        for name, (cells, *_) in self.columns.items():
            records = [{str(name): cell} for cell in cells.iloc[:100] if isinstance(cell, dict)]
            names += list(pd.json_normalize(records).columns) if records else [name]
        if but in names:
            return [name for name in names if name != but]
        return [name for name in names if but is None or _key(name) != _key(but)]

    def labels(self, column: Hashable) -> Labels:
        import pandas as pd

        cells = self.cells(column)
        if cells.dtype.kind == "f" and (np.abs(cells) >= 2**53).any():
            raise Error(f"{self.name}: the numbers in column {column!r} are too long to serve as names")
        try:
            codes, found = pd.factorize(cells, use_na_sentinel=False)
        except TypeError:  # dictionaries and lists are known by their text
            codes, found = pd.factorize(np.array(list(map(label_text, cells)), object))
        distinct = np.where(pd.isna(found), None, found).tolist()  # type: ignore[call-overload]
        if self.by_hand:
            texts = ["" if cell is None else self.trim(str(cell)) for cell in distinct]
            merged, distinct = _merge_encodings(texts)
            codes = merged[codes]
        return Labels(codes.astype(np.int64), distinct)

    def refuse_blanks(self, labels: Labels, column: Hashable) -> None:
        if None in labels.distinct:
            raise self.error(labels.first_row(labels.distinct.index(None)), f"the {column} is blank")

    def refuse_repeats(self, labels: Labels, kind: str) -> None:
        if len(labels.distinct) < len(labels.codes):
            row = int(np.argmax(labels.codes != np.arange(len(labels.codes))))
            first = int(labels.codes[row])
            raise self.error(
                row, f"{kind} {labels.distinct[first]!r} is already in row {self.row_number(first)}"
            )

    def match(self, labels: Labels, names: Names) -> Integers:
        """For each of the distinct labels, its index among the names, or ABSENT."""
        try:
            return np.array(names.match(labels.distinct, by_hand=self.by_hand), np.int64)
        except NamingError as error:
            raise self.error(labels.first_row(error.cell), str(error)) from None

    def numbers(
        self, *columns: Hashable, grades: Mapping[str, float] | None = None, whole: bool = False
    ) -> Vector:
        """An array with a row for each of these columns, and NaN for a blank. They share a decimal mark."""
        parts = [self.cells(column) for column in columns]
        plain = all(part.dtype.kind in "biuf" for part in parts)
        cells = np.concatenate([part if plain else part.astype(object) for part in parts])
        try:
            values = read_numbers(
                cells, self.decimal, point_is_likely=self.point_is_likely, grades=grades, whole=whole
            )
        except NumberError as error:
            column, row = divmod(error.cell, len(self.frame))
            cell = str(cells[error.cell]).strip()[:40]
            raise self.error(row, f"{cell!r} in column {columns[column]!r} {error}") from None
        return values.reshape(len(columns), len(self.frame))

    def full_column(self, column: Hashable, *, whole: bool = False) -> Vector:
        """A column with a number in every row."""
        values: Vector = self.numbers(column, whole=whole)[0]
        for row in np.flatnonzero(np.isnan(values))[:1]:
            raise self.error(int(row), f"the {column} is blank")
        return values

    def row_number(self, row: int) -> Any:
        return self.frame.index[row]

    def error(self, row: int, cause: str) -> Error:
        return Error(f"{self.name}, row {self.row_number(row)}: {cause}")

    @cached_property
    def _find(self) -> Callable[[Hashable], list[NDArray[Any]]]:
        return cache(self._search)

    def _search(self, column: Hashable) -> list[NDArray[Any]]:
        """The cells of each column with this name. A field of a nested record has a dotted name."""
        # Beside `value`, a column `Value` is as likely to be meant. Two arms may well differ in case alone.
        alike = self._names_by_key.get(_key(column), [])
        if column in self.columns and not (self.by_hand and column in ("id", "arm", "item", "value")):
            alike = [column]
        if alike or not isinstance(column, str):
            return [_as_array(cells) for name in alike for cells in self.columns[name]]
        outer, _, field = column.rpartition(".")
        while outer:
            for records in self._find(outer):
                inner = np.fromiter((_field(record, field) for record in records), object, len(records))
                if any(cell is not None for cell in inner):
                    return [inner]
            outer, _, middle = outer.rpartition(".")  # a field's own name may hold a dot
            field = f"{middle}.{field}"
        return []

    @cached_property
    def _names_by_key(self) -> dict[str, list[Hashable]]:
        names: dict[str, list[Hashable]] = {}
        for name in self.columns:
            names.setdefault(_key(name), []).append(name)
        return names


def _key(name: Hashable) -> str:
    return caseless_form(label_text(name))


def _as_array(cells: pd.Series[Any]) -> NDArray[Any]:
    is_plain = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biufO"
    return cells.to_numpy() if is_plain else cells.to_numpy(object)


def _field(record: Any, name: str) -> Any:
    if isinstance(record, Mapping):
        return record.get(name)
    if isinstance(record, list | np.ndarray) and name.isdecimal() and int(name) < len(record):
        return record[int(name)]
    return None


def _merge_encodings(texts: Sequence[str]) -> tuple[Integers, list[str | None]]:
    """Each text's index among those that differ in more than how an accent is encoded, and these."""
    indices: dict[str, int] = {}
    keys = (text if text.isascii() else unicodedata.normalize("NFC", text) for text in texts)
    codes = np.array([indices.setdefault(key, len(indices)) for key in keys], np.int64)
    return codes, [texts[first] or None for first in np.unique(codes, return_index=True)[1].tolist()]
