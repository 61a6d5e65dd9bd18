"""The one reader of users' tables: finds the header and the separator, and keeps every cell as text."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from cpe_opt.cli.names import exact_form, loose_form, near_form
from cpe_solvers.errors import Error

_SEPARATORS = ",;\t"
_HEADER_WITHIN_ROWS = 100
_MAX_BYTES = 500_000_000
_TOTALS = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_CUT_NUMBER = re.compile(r"[-+−]?\d+,(\d+([eE][-+]?\d+)?|\d{3}\.\d+)")


@dataclass(frozen=True)
class Table:
    name: str
    separator: str
    header: list[str]
    rows: list[tuple[str, ...]]  # each at least as long as the header
    row_numbers: list[int]  # as a spreadsheet shows them

    def has(self, column: str) -> bool:
        return loose_form(column) in map(loose_form, self.header)

    def position(self, column: str) -> int:
        found = [i for i, name in enumerate(self.header) if loose_form(name) == loose_form(column)]
        if not found:
            raise Error(f"{self.name} has no column {column!r}; its header is {_abridged(self.header)}")
        if len(found) > 1:
            raise Error(f"{self.name} has {len(found)} columns called {column!r}; keep one")
        return found[0]

    def cells(self, position: int) -> list[str]:
        return [row[position].strip() for row in self.rows]

    def texts(self, column: str) -> list[str]:
        """A column in which no cell may be blank."""
        cells = self.cells(self.position(column))
        if "" in cells:
            raise self.error(cells.index(""), f"the {column} is blank")
        return cells

    def labels(self, *columns: str) -> list[str]:
        """Names that may repeat, each in its first spelling, column after column."""
        cells = [cell for column in columns for cell in self.texts(column)]
        first: dict[str, str] = {}
        spellings = {cell: first.setdefault(near_form(cell), cell) for cell in dict.fromkeys(cells)}
        for cell, spelling in spellings.items():
            if cell != spelling and exact_form(cell) != exact_form(spelling):
                cause = f"{cell!r} is nearly {spelling!r}; spell them the same, or tell them apart"
                raise self.error(cells.index(cell) % len(self.rows), cause)
        return [spellings[cell] for cell in cells]

    def distinct_texts(self, column: str) -> list[str]:
        """A column in which no name may repeat."""
        cells = self.texts(column)
        first_rows: dict[str, int] = {}
        for row, cell in enumerate(cells):
            if (first := first_rows.setdefault(exact_form(cell), row)) != row:
                raise self.error(row, f"{column} {cell!r} is already in row {self.row_numbers[first]}")
        return cells

    def other_columns(self, column: str) -> list[int]:
        """The positions of all named columns but this one."""
        skipped = self.position(column)
        return [position for position, name in enumerate(self.header) if name and position != skipped]

    def error(self, row: int, cause: str) -> Error:
        return Error(f"{self.name}, row {self.row_numbers[row]}: {cause}")


def read_table(path: Path, *headers: Sequence[str]) -> Table:
    """The rows below the first one that holds all the column names of any of `headers`. `-` is stdin."""
    name = "standard input" if str(path) == "-" else str(path)
    text = _read_text(path, name)
    separator, header, header_row = _find_header(text, name, headers)
    table = Table(name, separator, [cell.strip() for cell in header], [], [])
    number = 0
    try:
        # Strict, or an unclosed quote would swallow the rows after it.
        for number, row in enumerate(_parse(text, separator, strict=True), start=1):
            # Files joined end to end repeat their header, but in a list of names "arm" is just a name.
            is_header = number <= header_row or (row == header and len(row) > 1)
            if not is_header and "".join(row).strip() not in ("", "```"):
                table.rows.append(tuple(row))  # the garbage collector would keep scanning lists
                table.row_numbers.append(number)
    except csv.Error as error:
        raise Error(f"{name}, row {number + 1}: check the quotation marks ({error})") from None
    _square_rows(table)
    _refuse_totals(table)
    return table


def _read_text(path: Path, name: str) -> str:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise Error(f"{name} is larger than the limit of {_MAX_BYTES // 10**6} MB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Error(f"{name}, line {line}: not UTF-8 text; save the file as 'CSV UTF-8'") from None


def _parse(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )


def _find_header(text: str, name: str, headers: Sequence[Sequence[str]]) -> tuple[str, list[str], int]:
    """The separator, the header and its row number."""
    # The parser refuses longer cells, and a row read with the wrong separator is a single cell.
    csv.field_size_limit(_MAX_BYTES)
    readings = [
        islice(_parse(text[: 10**7], each, strict=False), _HEADER_WITHIN_ROWS) for each in _SEPARATORS
    ]
    first_row: list[str] = []
    for number, splits in enumerate(zip(*readings, strict=False), start=1):
        for separator, row in zip(_SEPARATORS, splits, strict=True):
            if any(set(columns) <= set(map(loose_form, row)) for columns in headers):
                return separator, row, number
        if not "".join(first_row).strip():
            first_row = max(splits, key=len)
    if not "".join(first_row).strip():
        raise Error(f"{name} is empty")
    wanted = " or ".join(repr(",".join(columns)) for columns in headers)
    raise Error(f"{name} needs a header row with {wanted}; its first row is {_abridged(first_row)}")


def _square_rows(table: Table) -> None:
    """Pad short rows, and refuse those in which an unquoted separator may have shifted the cells."""
    width = len(table.header)
    named = max(i for i, column in enumerate(table.header) if column) + 1
    for index, row in enumerate(table.rows):
        if len(row) < width:
            table.rows[index] = row + ("",) * (width - len(row))
        elif len(row) > named:
            # A cell past the named ones may have been pushed there by a number that was cut at its comma.
            suspects = row if len(row) > width else row[named - 1 : named + 1]
            if "".join(row[width:]).strip() or (table.separator == "," and _holds_cut_number(suspects)):
                raise table.error(
                    index,
                    f"{len(row)} cells under {named} column names; "
                    f"put quotation marks around a name or number that holds {table.separator!r}",
                )


def _holds_cut_number(cells: Sequence[str]) -> bool:
    return any(_CUT_NUMBER.fullmatch(f"{whole},{rest}") for whole, rest in pairwise(cells))


def _refuse_totals(table: Table) -> None:
    label = next((cell.strip() for cell in table.rows[-1] if cell.strip()), "") if table.rows else ""
    if _TOTALS.fullmatch(label) and sum(label in row for row in table.rows) <= 1:
        raise table.error(-1, f"{label!r} looks like a row of totals; delete it, or move it up if it is data")


def _abridged(cells: list[str]) -> str:
    text = ",".join(cells)
    return repr(text if len(text) <= 80 else text[:77] + "...")
