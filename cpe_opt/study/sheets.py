"""A study as tables for people: the sheets that `ask` writes and `tell` reads, and exports."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from math import isnan
from typing import Any, NamedTuple

from cpe_opt.study.study import Study
from cpe_opt.study.trial import Trial
from cpe_opt.study.values import TrialError
from cpe_opt.tables.cells import (
    ABSENT,
    CellError,
    DecimalMark,
    Names,
    as_number,
    caseless_form,
    csv_cell,
    label_text,
    printable,
)
from cpe_opt.tables.reading import read_table
from cpe_opt.tables.table import Table
from cpe_solvers.errors import Error

# With five check digits, the first million ids stay within the 11 digits that spreadsheets save unrounded.
_CHECK = 10**5
_ID = re.compile(r"(\d{1,18})([.,]0+)?", re.ASCII)
_DATE_PART = r"(\d{1,4}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_DATE_OR_TIME = re.compile(rf"{_DATE_PART}([-/:. ]?{_DATE_PART}){{1,5}}( [ap]m)?", re.IGNORECASE)


class ValueCounts(NamedTuple):
    """How many of a sheet's values were of each kind."""

    new: int
    known: int
    blank: int


def sheet_id(study: Study, trial: int) -> int:
    """The trial's own id, then check digits that tie it to this study."""
    return trial * _CHECK + zlib.crc32(f"{trial} {study.id}".encode()) % _CHECK


def find_trial(study: Study, cell: str) -> Trial:
    """The trial that has this id in sheets."""
    if not (match := _ID.fullmatch(cell.strip())):
        raise Error(f"{cell[:40]!r} is not an id; ids are the whole numbers that `cpe-opt ask` wrote")
    trial = int(match[1]) // _CHECK
    if sheet_id(study, trial) != int(match[1]):
        raise Error(f"id {cell} is not one of this study's: it belongs to another study, or was changed")
    try:
        return study.trial(trial)
    except Error:
        raise Error(f"id {cell} has not been handed out from this copy of the study") from None


def blank_sheet(study: Study, trials: Sequence[Trial]) -> dict[str, list[Any]]:
    columns = {"id": [sheet_id(study, trial.id) for trial in trials], "arm": [trial.arm for trial in trials]}
    if study.settings.items is not None:
        columns["item"] = [trial.item for trial in trials]
    elif study.settings.paired:
        columns["seed"] = [trial.seed for trial in trials]
    return columns | {"value": [None] * len(trials)}


def exported(study: Study, *, estimates: bool) -> dict[str, list[Any]]:
    """The columns of the study's observations or estimates, with None for a blank."""
    # Spreadsheets translate True and False, and `early` must be read back.
    frame = study.result().to_dataframe() if estimates else study.observations().astype({"early": int})
    if "replayed" in frame:  # so that they cannot pass for measurements anywhere
        frame = frame.drop(columns="replayed").rename(columns={"value": "replayed"})
    columns = {
        str(name): cells.astype(object).where(cells.notna(), None).tolist() for name, cells in frame.items()
    }
    if "id" in columns:
        columns["id"] = [None if trial is None else sheet_id(study, trial) for trial in columns["id"]]
    return columns


def tell_sheet(study: Study, source: Any, *, correct: bool, decimal: DecimalMark | None) -> ValueCounts:
    """Tell all the values of a filled sheet, or none."""
    table = read_table(source, ("id", "arm", "value"), decimal=decimal)
    values = table.numbers("value")[0].tolist()
    rows: dict[int, int] = {}  # each trial's first row with a value
    for row, trial in enumerate(_checked_trials(study, table)):
        if not isnan(values[row]) and values[first := rows.setdefault(trial.id, row)] != values[row]:
            raise table.error(row, f"row {table.frame.index[first]} has this id with another value")
    try:
        new = study.tell_many({trial: values[row] for trial, row in rows.items()}, correct=correct)
    except TrialError as error:
        raise table.error(rows[error.trial], str(error)) from None
    return ValueCounts(new, len(rows) - new, sum(map(isnan, values)))


def _checked_trials(study: Study, table: Table) -> Iterator[Trial]:
    """The trial that each row's id names, which must have the row's arm and item."""
    arms = Names(study.sets.arms, "arm")
    items = table.labels("item").texts() if study.settings.items is not None and table.has("item") else None

    @cache
    def names_arm(cell: str, arm: Any) -> bool:
        # Where a spreadsheet has made one arm's name of another's, nobody can know which was measured.
        try:
            return _spells(cell, arm) or (_could_be_saved_as(arm, cell) and arms.match([cell]) == [ABSENT])
        except CellError:
            return False

    for row, (id, arm) in enumerate(
        zip(table.labels("id").texts(), table.labels("arm").texts(), strict=True)
    ):
        try:
            trial = find_trial(study, id)
        except Error as error:
            raise table.error(row, str(error)) from None
        if not names_arm(arm, trial.arm):
            raise table.error(row, f"id {id} is for arm {label_text(trial.arm)!r}, not {arm!r}")
        if items and not (_spells(items[row], trial.item) or _could_be_saved_as(trial.item, items[row])):
            raise table.error(row, f"id {id} is for item {label_text(trial.item)!r}, not {items[row]!r}")
        yield trial


def _spells(cell: str, label: Any) -> bool:
    text = label_text(label)
    return cell == text or cell in (csv_cell(label), printable(text))


def _could_be_saved_as(label: Any, cell: str) -> bool:
    """Whether a spreadsheet may have made `cell` of the label: 7 of 007, TRUE of true, 2-Jan of 1-2."""
    text = label_text(label)
    if (number := as_number(text)) is not None and (saved := as_number(cell)) is not None:
        # Long numbers are saved as they are shown, 1.23457E+11.
        digits = sum(map(str.isdigit, cell.upper().split("E")[0])) if "E" in cell.upper() else 15
        return f"{number:.{digits - 1}e}" == f"{saved:.{digits - 1}e}"
    if caseless_form(cell) in (caseless_form(text), caseless_form(csv_cell(label))):
        return True
    return all(_DATE_OR_TIME.fullmatch(each) and not each.isdigit() for each in (text, cell))
