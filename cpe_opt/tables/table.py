"""A user's table, whatever it came in: its columns by name, as labels or as numbers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cpe_opt.tables.cells import (
    CellError,
    DecimalMark,
    Names,
    abridged,
    caseless_form,
    composed,
    label_text,
    read_numbers,
)
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    import pandas as pd

COLUMNS_LISTED = 60


@dataclass(frozen=True)
class Table:
    name: str
    frame: pd.DataFrame  # its index has the row numbers that errors give
    by_hand: bool = False  # a CSV or a workbook: names are text, and may have been typed or converted
    decimal: DecimalMark | None = None
    point_is_likely: bool = True
    trim: Callable[[str], str] = str  # takes away spaces that are only layout
    _found: dict[Hashable, list[NDArray[Any]]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.frame)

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
        for name, cells in dict(self.frame.head(100).items()).items():
            if records := [{str(name): cell} for cell in cells if isinstance(cell, dict)]:
                names += list(pd.json_normalize(records).columns)
            elif name != "":
                names.append(name)
        if but in names:
            return [name for name in names if name != but]
        return [name for name in names if but is None or _key(name) != _key(but)]

    def labels(self, column: Hashable) -> Labels:
        cells = self.cells(column)
        if cells.dtype.kind == "f" and (np.abs(cells) >= 2**53).any():
            raise Error(f"{self.name}: the numbers in column {column!r} are too long to serve as names")
        codes, distinct = _factorize(cells)
        if self.by_hand:
            texts = ["" if cell is None else self.trim(str(cell)) for cell in distinct]
            merged, _ = _factorize(np.array(list(map(composed, texts)), object))
            firsts = np.unique(merged, return_index=True)[1].tolist()
            codes, distinct = merged[codes], [texts[first] or None for first in firsts]
        return Labels(self, column, np.arange(len(codes)), codes, distinct)

    def numbers(
        self,
        *columns: Hashable,
        grades: Mapping[str, float] | None = None,
        whole: bool = False,
        hint: str = "",
    ) -> Vector:
        """An array with a row for each of these columns, and NaN for a blank. They share a decimal mark.

        The `hint` is for a cell that is no number at all.
        """

        def error(cell: Any, cause: str) -> Error:
            column, row = divmod(int(cell), len(self))
            return self.error(
                row, f"{str(parts[column][row]).strip()[:40]!r} in column {columns[column]!r} {cause}"
            )

        parts = [self.cells(column) for column in columns]
        if all(part.dtype.kind in "biuf" for part in parts) and not grades:
            values = np.concatenate(parts, dtype=float)
        else:
            codes, distinct = _factorize(np.concatenate(parts, dtype=object))
            try:
                values = read_numbers(
                    distinct, grades or {}, self.decimal, point_is_likely=self.point_is_likely, whole=whole
                )[codes]
            except CellError as fault:
                raise error(np.argmax(codes == fault.cell), str(fault)) from None
        for cell in np.flatnonzero(np.isinf(values))[:1]:
            raise error(cell, f"is not a number{hint}")
        return values.reshape(len(columns), len(self))

    def full_column(self, column: Hashable, *, whole: bool = False) -> Vector:
        """A column with a number in every row."""
        values: Vector = self.numbers(column, whole=whole)[0]
        for row in np.flatnonzero(np.isnan(values))[:1]:
            raise self.error(row, f"the {column} is blank")
        return values

    def error(self, row: int | np.integer, cause: str) -> Error:
        return Error(f"{self.name}, row {self.frame.index[int(row)]}: {cause}")

    def _find(self, column: Hashable) -> list[NDArray[Any]]:
        """The cells of each column with this name."""
        if column not in self._found:
            alike = self._columns.get(_key(column), [])
            # Beside `value`, a column `Value` is as likely to be meant. Two arms may differ in case alone.
            if not (self.by_hand and column in ("id", "arm", "item", "value")):
                alike = [cells for cells in alike if cells.name == column] or alike
            self._found[column] = list(map(_as_array, alike)) or self._find_nested(str(column))
        return self._found[column]

    def _find_nested(self, dotted: str) -> list[NDArray[Any]]:
        """A field of the records in a column. A field's own name may hold a dot."""
        steps = dotted.split(".")
        for cut in range(len(steps) - 1, 0, -1):
            name = ".".join(steps[cut:])
            for records in self._find(".".join(steps[:cut])):
                inner = np.fromiter((_field(record, name) for record in records), object, len(records))
                if any(cell is not None for cell in inner):
                    return [inner]
        return []

    @cached_property
    def _columns(self) -> dict[str, list[pd.Series[Any]]]:
        """By their names, in any letter case."""
        columns: dict[str, list[pd.Series[Any]]] = {}
        for name, cells in self.frame.items():
            if name != "":
                columns.setdefault(_key(name), []).append(cells)
        return columns


@dataclass(frozen=True)
class Labels:
    """The names in some rows of a column."""

    table: Table
    column: Hashable
    rows: Integers
    codes: Integers  # each row's index in `distinct`
    distinct: list[Any]  # in the order of their first rows in the table; None for a blank

    def only(self, kept: Integers) -> Labels:
        used, codes = np.unique(self.codes[kept], return_inverse=True)
        distinct = [self.distinct[code] for code in used.tolist()]
        return replace(self, rows=self.rows[kept], codes=codes, distinct=distinct)

    def filled(self) -> Labels:
        """These labels, of which none may be blank."""
        if None in self.distinct:
            raise self.error(self.distinct.index(None), f"the {self.column} is blank")
        return self

    def listed(self, kind: str) -> list[Any]:
        """These labels, of which none may come twice."""
        for row in np.flatnonzero(self.codes != np.arange(len(self.codes)))[:1]:
            first = self.codes[row]
            cause = f"{kind} {self.distinct[first]!r} is already in row {self.table.frame.index[first]}"
            raise self.table.error(row, cause)
        return self.distinct

    def texts(self) -> list[str]:
        """One for each row."""
        texts = ["" if label is None else label_text(label) for label in self.distinct]
        return [texts[code] for code in self.codes.tolist()]

    def match(self, names: Names) -> Integers:
        """Each distinct label's index among the names, or ABSENT. A blank must be one of the names."""
        cells, by_hand = self.distinct, self.table.by_hand
        if None in cells:
            meant = [name for name in names.labels if name is None or (isinstance(name, str) and not name)]
            meant.sort(key=lambda name: (name is None) == by_hand)  # a file spells None out
            cells = (
                [meant[0] if cell is None else cell for cell in cells] if meant else self.filled().distinct
            )
        try:
            return np.array(names.match(cells, by_hand=by_hand), np.int64)
        except CellError as error:
            raise self.error(error.cell, str(error)) from None

    def misspelt(self, code: int, usual: Any) -> Error:
        cause = f"{self.distinct[code]!r} is nearly {usual!r}; spell them the same, or tell them apart"
        return self.error(code, cause)

    def error(self, code: int, cause: str) -> Error:
        """About the first row that has this label."""
        return self.table.error(self.rows[np.argmax(self.codes == code)], cause)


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


def _factorize(cells: NDArray[Any]) -> tuple[Integers, list[Any]]:
    """Each cell's index among the distinct ones, and these, with None for a blank."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    except TypeError:  # dictionaries and lists are known by their text
        texts = (cell if pd.api.types.is_hashable(cell) else label_text(cell) for cell in cells)
        codes, distinct = pd.factorize(np.fromiter(texts, object, len(cells)), use_na_sentinel=False)
    return codes.astype(np.int64), np.where(pd.isna(distinct), None, distinct).tolist()  # type: ignore[call-overload]
