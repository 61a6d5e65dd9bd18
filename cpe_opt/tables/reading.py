"""The one reader of users' tables: DataFrames, CSV, JSON Lines, xlsx and Parquet."""

from __future__ import annotations

import csv
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, TypeAlias, get_args

from cpe_opt.tables.cells import DecimalMark, abridged, caseless_form
from cpe_opt.tables.table import COLUMNS_LISTED, Table
from cpe_solvers.errors import Error

Headers: TypeAlias = Sequence[Sequence[Hashable]]
Row: TypeAlias = tuple[Any, ...]

_MAX_BYTES = 10**9
_LARGE_JSON_BYTES = 5 * 10**6
_HEADER_WITHIN_ROWS = 100
_SEPARATORS = ",;\t"
_TOTALS = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_CUT_NUMBER = re.compile(r"[-+−]?\d+,(\d+([eE][-+]?\d+)?|\d{3}\.\d+)")
_QUOTED = re.compile(r'(?:^|[,;\t\r]) *"((?:[^"]|"")*+)"', re.MULTILINE)


def is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) or hasattr(source, "columns")


def read_table(source: Any, *headers: Sequence[Hashable], decimal: DecimalMark | None = None) -> Table:
    """A DataFrame or a file as a table. The path `-` is standard input.

    In a CSV or a workbook, the header is the first row that has all the names of any of `headers`.
    """
    if decimal not in (None, *get_args(DecimalMark)):
        raise Error(f'decimal must be "point" or "comma", not {decimal!r}')
    if not is_table(source):
        raise Error(f"a table must be a DataFrame or the path of a file, not a {type(source).__name__}")
    table = _from_frame(source) if hasattr(source, "columns") else _from_file(Path(source), headers)
    return replace(table, decimal=decimal)


def _from_frame(frame: Any) -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise Error(f"a table must be a pandas DataFrame, not a {type(frame).__module__} one; convert it")
    return Table("the table", _with_named_index(frame))


def _with_named_index(frame: Any) -> Any:
    """A pivot leaves the items in the index."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    # Copied, or pandas would warn that a wide frame is fragmented.
    return frame.copy().reset_index(levels) if levels else frame


def _from_file(path: Path, headers: Headers) -> Table:
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with sys.stdin.buffer if str(path) == "-" else path.expanduser().open("rb") as file:
            too_large = path.is_file() and path.stat().st_size > _MAX_BYTES
            content = b"" if too_large else file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise Error(f"{name}: {error.strerror or error}") from None
    if too_large or len(content) > _MAX_BYTES:
        raise Error(f"{name} is larger than the limit of {_MAX_BYTES // 10**9} GB")
    # By content: a pipe has no name, and version 0.1 wrote a sheet as CSV whatever it was called.
    if content.startswith(b"PK\x03\x04"):
        return _from_workbook(content, name, headers)
    if content.startswith(b"PAR1\x15"):
        return _from_parquet(content, name)
    if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', content) or path.suffix in (".json", ".jsonl"):
        return _from_json(content, name)
    return _from_csv(_decode(content, name, "'CSV UTF-8' or as xlsx"), name, headers)


def _decode(content: bytes, name: str, remedy: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Error(f"{name}, line {line}: not UTF-8 text; save the file as {remedy}") from None


def _from_parquet(content: bytes, name: str) -> Table:
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import parquet

    try:
        return _from_arrow(parquet.read_table(pa.BufferReader(content)), name)
    except (pa.ArrowException, OSError) as error:
        raise Error(f"{name} cannot be read as Parquet: {error}") from None


def _from_arrow(records: Any, name: str) -> Table:
    import pyarrow as pa

    while any(pa.types.is_struct(field.type) for field in records.schema):
        records = records.flatten()
    frame = _with_named_index(records.to_pandas(integer_object_nulls=True, maps_as_pydicts="lossy"))
    return Table(name, frame.set_axis(range(1, len(frame) + 1)))


def _from_json(content: bytes, name: str) -> Table:
    """A record on each line, or one array of records."""
    import pandas as pd

    if len(content) > _LARGE_JSON_BYTES and (regular := _read_regular_json(content)) is not None:
        return _from_arrow(regular, name)
    text = _decode(content, name, "UTF-8")
    is_array = text.lstrip().startswith("[")
    records: dict[int, Any] = {}
    for number, line in enumerate([text] if is_array else text.split("\n"), start=1):
        try:
            if line.strip():
                records[number] = json.loads(line)
        except json.JSONDecodeError as error:
            cause = f"{error.msg}; the file must have one JSON record on each line, or be an array of them"
            raise Error(f"{name}, line {number + error.lineno - 1}: {cause}") from None
    if is_array:
        records = dict(enumerate(records[1], start=1))
    if not records:
        raise Error(f"{name} is empty")
    for number, record in records.items():
        if not isinstance(record, dict):
            raise Error(f"{name}, row {number}: {record!r:.40} is not a record with named fields")
    return Table(name, pd.DataFrame(list(records.values()), index=list(records), dtype=object))


def _read_regular_json(content: bytes) -> Any:
    """Arrow is five times as fast as `json`, but takes only files in which each field keeps its type."""
    import pyarrow as pa
    from pyarrow import json as arrow_json

    def with_dates_as_text(kind: Any) -> Any:
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(with_dates_as_text(field.type)) for field in kind])
        return pa.string() if pa.types.is_timestamp(kind) else kind

    try:
        records = arrow_json.read_json(pa.BufferReader(content))
        if (schema := pa.schema(with_dates_as_text(pa.struct(records.schema)))) != records.schema:
            options = arrow_json.ParseOptions(explicit_schema=schema)
            records = arrow_json.read_json(pa.BufferReader(content), parse_options=options)
        records.validate(full=True)
    except pa.ArrowException:
        return None
    return records


def _from_workbook(content: bytes, name: str, headers: Headers) -> Table:
    # Not through pandas, which would read #DIV/0! as a blank.
    import openpyxl  # type: ignore[import-untyped]

    sheets: dict[str, list[Row]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and charts
            for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True):
                sheet.reset_dimensions()  # some programs state them wrongly
                sheets[sheet.title] = [tuple(map(_workbook_cell, row)) for row in sheet.values]
    except Exception as error:  # a damaged file may raise anything
        raise Error(f"{name} cannot be read as an xlsx workbook: {error}") from None
    found = _header_rows(name, sheets, headers)
    if len(found) > 1:
        raise Error(f"{name} has the table's header on several sheets, {abridged(list(found))}; keep one")
    [(title, start)] = found.items()
    width = max(map(len, sheets[title]))
    rows = [row + ("",) * (width - len(row)) for row in sheets[title]]
    return _below_header(name, rows, start, [str(cell) for cell in rows[start]], None)


def _workbook_cell(cell: Any) -> Any:
    if isinstance(cell, bool):
        return str(cell)
    return "" if cell is None else int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _from_csv(text: str, name: str, headers: Headers) -> Table:
    # Not through pandas, which hides how many cells a row had, and so that a number was cut at its comma.
    def parse(text: str, separator: str, *, strict: bool) -> Iterator[Row]:
        lines = io.StringIO(text, newline="")
        return map(tuple, csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict))

    @cache
    def quoted() -> set[str]:
        return {cell.replace('""', '"') for cell in _QUOTED.findall(text)}

    def trim(cell: str) -> str:
        return cell if cell == cell.strip() or cell in quoted() else cell.strip()

    csv.field_size_limit(_MAX_BYTES)  # a row read with the wrong separator is a single cell
    tops = {
        each: list(islice(parse(text[: 10**6], each, strict=False), _HEADER_WITHIN_ROWS))
        for each in _SEPARATORS
    }
    starts = _header_rows(name, tops, headers)
    separator = min(starts, key=starts.__getitem__)
    rows: list[Row] = []
    try:
        # Strict, or an unclosed quote would swallow the rows after it.
        rows.extend(parse(text, separator, strict=True))
    except csv.Error as error:
        raise Error(f"{name}, row {len(rows) + 1}: check the quotation marks ({error})") from None
    table = _below_header(name, rows, starts[separator], list(map(trim, rows[starts[separator]])), separator)
    return replace(table, trim=trim)


def _header_rows(name: str, readings: Mapping[str, list[Row]], headers: Headers) -> dict[str, int]:
    """The header's place in each reading of a file that has it. A reading is a sheet, or a separator's."""
    wanted = [{caseless_form(str(column)) for column in header} for header in headers]
    found = {}
    for key, rows in readings.items():
        for place, row in enumerate(rows[:_HEADER_WITHIN_ROWS]):
            if any(map({caseless_form(str(cell)) for cell in row}.issuperset, wanted)):
                found[key] = place
                break
    if not found:
        raise _no_header(name, [rows[:_HEADER_WITHIN_ROWS] for rows in readings.values()], headers)
    return found


def _no_header(name: str, readings: list[list[Row]], headers: Headers) -> Error:
    fullest = max(readings, key=lambda rows: sum(cell != "" for row in rows for cell in row), default=[])
    filled = [cells for row in fullest if (cells := [cell for cell in row if str(cell).strip()])]
    if not filled:
        return Error(f"{name} is empty")
    # The header is the first wide row. It may lack a name for an index.
    width = max(map(len, filled))
    header = next(cells for cells in filled if len(cells) >= min(width, max(width - 1, 2)))
    wanted = " or ".join(repr(",".join(map(str, names))) for names in dict.fromkeys(map(tuple, headers)))
    return Error(f"{name} needs a header row with {wanted}; it has {abridged(header, COLUMNS_LISTED)}")


def _below_header(name: str, rows: list[Row], start: int, header: list[str], separator: str | None) -> Table:
    import pandas as pd

    width = len(header)
    named = max(place for place, column in enumerate(header) if column.strip()) + 1
    # Most rows are plain. Looking at their length and first cell is all that a large file has time for.
    openings = {"", "```", header[0].strip()}
    odd = [i for i, row in enumerate(rows) if len(row) != named or str(row[0]).strip() in openings]
    skipped = set(range(start + 1))
    for place in odd:
        row = rows[place]
        # Files joined end to end repeat their header, but in a list of names "arm" is just a name.
        if "".join(map(str, row)).strip() in ("", "```") or (row == rows[start] and width > 1):
            skipped.add(place)
        elif place > start and separator and len(row) > named and _is_shifted(row, width, named, separator):
            raise Error(
                f"{name}, row {place + 1}: {len(row)} cells under {named} column names; "
                f"put quotation marks around a name or number that holds {separator!r}"
            )
    for place in odd:
        rows[place] = (rows[place] + ("",) * named)[:named]
    frame = pd.DataFrame(rows, index=range(1, len(rows) + 1), columns=header[:named], dtype=object)
    table = Table(
        name, frame.drop([place + 1 for place in skipped]), by_hand=True, point_is_likely=separator == ","
    )
    _refuse_totals(table)
    return table


def _is_shifted(row: Row, width: int, named: int, separator: str) -> bool:
    """Whether a cell past the named ones may have been pushed there by an unquoted separator."""
    suspects = row if len(row) > width else row[named - 1 : named + 1]
    cut = separator == "," and any(_CUT_NUMBER.fullmatch(",".join(pair)) for pair in pairwise(suspects))
    return cut or bool("".join(row[width:]).strip())


def _refuse_totals(table: Table) -> None:
    cells = table.frame.to_numpy()
    label = next((text for cell in cells[-1:].flat if (text := str(cell).strip())), "")
    if _TOTALS.fullmatch(label) and (cells == label).any(axis=1).sum() <= 1:
        raise table.error(-1, f"{label!r} looks like a row of totals; delete it, or move it up if it is data")
