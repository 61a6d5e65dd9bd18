"""Writing tables and other files: whole or not at all, with names kept as text, and over nothing precious."""

from __future__ import annotations

import csv
import io
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from cpe_opt.tables.cells import csv_cell, label_text, printable
from cpe_opt.tables.reading import read_table
from cpe_solvers.errors import Error

_SQLITE_MAGIC = b"SQLite format 3\0"
_SIDE_FILES = ("-wal", "-shm", "-journal", "-running")
_NAME_COLUMNS = ("arm", "item")
_EXPORT_HEADERS = (("arm", "failed", "early"), ("arm", "estimate", "in_best"))
_WORKBOOK_ROWS, _WORKBOOK_LETTERS = 1_048_575, 32_767


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A new, empty file to write to, which takes the place of `path` once all went well."""
    _protect_studies(path)
    if path.exists() and not path.is_file():  # a pipe or a device
        yield path
        return
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(4)}{target.suffix}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)


def _protect_studies(path: Path) -> None:
    """Refuse to write over any study, under whatever name it is reached."""
    name = str(path.resolve())
    for file in {Path(name.removesuffix(suffix)) for suffix in ("", *_SIDE_FILES)}:
        if file.is_file():
            with file.open("rb") as stream:
                if stream.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC:
                    raise Error(f"{path} holds a study or another database; write to another file")


def protect_data(path: Path) -> None:
    """An export or a report may replace an earlier one, but no file that may be the only copy of its data."""
    _protect_studies(path)
    if not (path.is_file() and path.stat().st_size) or path.suffix.lower() in (".html", ".htm"):
        return
    with suppress(Error):
        table = read_table(path, *_EXPORT_HEADERS)
        if any(all(map(table.has, header)) for header in _EXPORT_HEADERS):
            return
    raise Error(f"{path} already exists and may hold measurements; remove it or choose another name")


def csv_text(columns: Mapping[str, Sequence[Any]]) -> str:
    """None is a blank."""
    cells = [
        list(map(csv_cell, column)) if name in _NAME_COLUMNS else column for name, column in columns.items()
    ]
    text = io.StringIO()
    plain, quoting = (
        csv.writer(text, lineterminator="\n", quoting=rule) for rule in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    )
    plain.writerow(columns)
    names = (column for name, column in zip(columns, cells, strict=True) if name in _NAME_COLUMNS)
    # Spaces around a name are its own only within quotes.
    padded = any(name != name.strip() for column in names for name in set(column))
    (quoting if padded else plain).writerows(zip(*cells, strict=True))
    return text.getvalue()


def write_table(columns: Mapping[str, Sequence[Any]], path: Path) -> None:
    """A workbook if the path ends in .xlsx, else CSV with the mark by which spreadsheets know UTF-8."""
    if path.suffix.lower() == ".xlsx":
        _write_workbook(columns, path)
    else:
        path.write_text(csv_text(columns), encoding="utf-8-sig", newline="")


def _write_workbook(columns: Mapping[str, Sequence[Any]], path: Path) -> None:
    from openpyxl import Workbook  # type: ignore[import-untyped]
    from openpyxl.cell import WriteOnlyCell  # type: ignore[import-untyped]

    if len(next(iter(columns.values()))) > _WORKBOOK_ROWS:
        raise Error(f"a workbook holds at most {_WORKBOOK_ROWS:,} rows; write a CSV")
    texts = {
        name: [None if cell is None and name == "id" else printable(label_text(cell)) for cell in column]
        for name, column in columns.items()
        if name in ("id", "seed", *_NAME_COLUMNS)
    }
    if any(len(text or "") > _WORKBOOK_LETTERS for column in texts.values() for text in column):
        raise Error(f"a workbook's cell holds at most {_WORKBOOK_LETTERS:,} characters; write a CSV")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("cpe-opt")
    sheet.freeze_panes = "A2"
    for letter, name in zip("ABCDEFGHIJKLMNOP", columns, strict=False):
        longest = max((len(text or "") for text in texts.get(name, ())), default=0)
        sheet.column_dimensions[letter].width = min(max(longest + 2, 12), 60)

    def as_text(text: str | None) -> Any:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type, cell.number_format = "s", "@"  # not a formula, and still text after an edit
        return cell

    cells = (map(as_text, texts[name]) if name in texts else column for name, column in columns.items())
    with closing(sheet):  # or, on a full disk, its writer would complain when it is collected
        sheet.append(list(columns))
        for row in zip(*cells, strict=True):
            sheet.append(row)
    book.save(path)
