"""The sheets that `ask` writes and `tell` reads."""

from __future__ import annotations

import csv
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import isnan
from pathlib import Path
from typing import Any, TextIO

from cpe_opt.cli.names import Names, could_be_saved_as, exact_form, label_text, sheet_cell
from cpe_opt.cli.numbers import DecimalMark, read_numbers
from cpe_opt.cli.tables import Table, read_table
from cpe_opt.study import Study, Trial, TrialError
from cpe_solvers.errors import Error

# With five check digits, the first million ids stay within the 11 digits that spreadsheets save unrounded.
_CHECK = 10**5
_ID = re.compile(r"(\d{1,18})([.,]0+)?", re.ASCII)


def sheet_id(study: Study, trial_id: int) -> int:
    """The trial's own id, then check digits that tie it to this study."""
    return trial_id * _CHECK + zlib.crc32(f"{trial_id} {study.id}".encode()) % _CHECK


def find_trial(study: Study, cell: str) -> Trial:
    """The trial that has this id in sheets."""
    if not (match := _ID.fullmatch(cell)):
        raise Error(f"{cell[:40]!r} is not an id; ids are the whole numbers that `cpe-opt ask` wrote")
    trial_id = int(match[1]) // _CHECK
    if sheet_id(study, trial_id) != int(match[1]):
        raise Error(f"id {cell} is not one of this study's: it belongs to another study, or was changed")
    try:
        return study.trial(trial_id)
    except Error:
        raise Error(f"id {cell} has not been handed out from this copy of the study") from None


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)


def write_sheet(file: TextIO, study: Study, trials: Sequence[Trial]) -> None:
    has_items = study.settings.items is not None
    rows = (
        [sheet_id(study, trial.id), sheet_cell(trial.arm), *map(sheet_cell, trial.items or ()), ""]
        for trial in trials
    )
    write_csv(file, ["id", "arm", "item", "value"] if has_items else ["id", "arm", "value"], rows)


@dataclass(frozen=True)
class Sheet:
    table: Table
    values: dict[int, float]  # by trial id
    rows: dict[int, int]  # by trial id, its place in the table
    blanks: int


def read_sheet(path: Path, study: Study, decimal: DecimalMark | None) -> Sheet:
    """A filled sheet, with every row checked against the trial that its id names."""
    table = read_table(path, ("id", "arm", "value"))
    numbers = read_numbers(table, [table.position("value")], decimal)[0].tolist()
    values: dict[int, float] = {}
    rows: dict[int, int] = {}
    for row, (trial, value) in enumerate(zip(_checked_trials(table, study), numbers, strict=True)):
        if isnan(value):
            continue
        if values.setdefault(trial.id, value) != value:
            raise table.error(row, f"row {table.row_numbers[rows[trial.id]]} has this id with another value")
        rows.setdefault(trial.id, row)
    return Sheet(table, values, rows, sum(map(isnan, numbers)))


def tell_sheet(sheet: Sheet, study: Study) -> int:
    """Tell all its values or none, and return how many were new."""
    try:
        return study.tell_many(sheet.values)
    except TrialError as error:
        raise sheet.table.error(sheet.rows[error.trial], str(error)) from None


def _checked_trials(table: Table, study: Study) -> Iterator[Trial]:
    arms = Names(study.sets.arms, "arm")
    items = table.texts("item") if study.settings.items is not None and table.has("item") else None

    @cache
    def names_arm(cell: str, arm: Any) -> bool:
        # Where a spreadsheet has made one arm's name of another's, nobody can know which was measured.
        return _spells(cell, arm) or (could_be_saved_as(arm, cell) and arms.find(cell) is None)

    for row, (given_id, arm) in enumerate(zip(table.texts("id"), table.texts("arm"), strict=True)):
        try:
            trial = find_trial(study, given_id)
        except Error as error:
            raise table.error(row, str(error)) from None
        if arm != trial.arm and not names_arm(arm, trial.arm):
            raise table.error(row, f"id {given_id} is for arm {label_text(trial.arm)!r}, not {arm!r}")
        if items and not (_spells(items[row], trial.item) or could_be_saved_as(trial.item, items[row])):
            raise table.error(
                row, f"id {given_id} is for item {label_text(trial.item)!r}, not {items[row]!r}"
            )
        yield trial


def _spells(cell: str, label: Any) -> bool:
    return cell == label or exact_form(cell) in (exact_form(sheet_cell(label)), exact_form(label_text(label)))
