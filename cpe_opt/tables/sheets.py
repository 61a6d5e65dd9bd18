"""The sheets that `ask` writes and `tell` reads."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import isnan
from typing import Any

from cpe_opt.tables.names import (
    ABSENT,
    Names,
    NamingError,
    could_be_saved_as,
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


@dataclass(frozen=True)
class FilledSheet:
    table: Table
    values: dict[int, float]  # by trial id
    rows: dict[int, int]  # by trial id, its place in the table
    blanks: int


@dataclass(frozen=True)
class Sheets:
    """What ties the rows of a sheet to the trials of one study."""

    study_id: str
    arms: Sequence[Hashable]
    trial: Callable[[int], Any]  # the trial with an id
    has_items: bool
    paired: bool

    def id_of(self, trial_id: int) -> int:
        """The trial's own id, then check digits that tie it to this study."""
        return trial_id * _CHECK + zlib.crc32(f"{trial_id} {self.study_id}".encode()) % _CHECK

    def find(self, cell: str) -> Any:
        """The trial that has this id in sheets."""
        if not (match := _ID.fullmatch(cell.strip())):
            raise Error(f"{cell[:40]!r} is not an id; ids are the whole numbers that `cpe-opt ask` wrote")
        trial_id = int(match[1]) // _CHECK
        if self.id_of(trial_id) != int(match[1]):
            raise Error(f"id {cell} is not one of this study's: it belongs to another study, or was changed")
        try:
            return self.trial(trial_id)
        except Error:
            raise Error(f"id {cell} has not been handed out from this copy of the study") from None

    def blank(self, trials: Sequence[Any]) -> dict[str, list[Any]]:
        columns = {"id": [self.id_of(trial.id) for trial in trials], "arm": [trial.arm for trial in trials]}
        if self.has_items:
            columns["item"] = [trial.item for trial in trials]
        elif self.paired:
            columns["seed"] = [trial.seed for trial in trials]
        return columns | {"value": [None] * len(trials)}

    def read(self, source: Any, decimal: str | None) -> FilledSheet:
        """A filled sheet, with every row checked against the trial that its id names."""
        table = read_table(source, ("id", "arm", "value"), decimal=decimal)
        numbers = table.numbers("value")[0].tolist()
        values: dict[int, float] = {}
        rows: dict[int, int] = {}
        for row, (trial, value) in enumerate(zip(self._checked_trials(table), numbers, strict=True)):
            if isnan(value):
                continue
            if values.setdefault(trial.id, value) != value:
                raise table.error(
                    row, f"row {table.row_number(rows[trial.id])} has this id with another value"
                )
            rows.setdefault(trial.id, row)
        return FilledSheet(table, values, rows, sum(map(isnan, numbers)))

    def _checked_trials(self, table: Table) -> Iterator[Any]:
        arms = Names(self.arms, "arm")
        items = _texts(table, "item") if self.has_items and table.has("item") else None

        @cache
        def names_arm(cell: str, arm: Any) -> bool:
            # Where a spreadsheet has made one arm's name of another's, nobody can know which was measured.
            try:
                return _spells(cell, arm) or (
                    could_be_saved_as(arm, cell) and arms.match([cell], by_hand=False) == [ABSENT]
                )
            except NamingError:
                return False

        for row, (given_id, arm) in enumerate(zip(_texts(table, "id"), _texts(table, "arm"), strict=True)):
            try:
                trial = self.find(given_id)
            except Error as error:
                raise table.error(row, str(error)) from None
            if not names_arm(arm, trial.arm):
                raise table.error(row, f"id {given_id} is for arm {label_text(trial.arm)!r}, not {arm!r}")
            if items and not (_spells(items[row], trial.item) or could_be_saved_as(trial.item, items[row])):
                cause = f"id {given_id} is for item {label_text(trial.item)!r}, not {items[row]!r}"
                raise table.error(row, cause)
            yield trial


def _texts(table: Table, column: str) -> list[str]:
    codes, distinct = table.labels(column)
    texts = ["" if cell is None else label_text(cell) for cell in distinct]
    return [texts[code] for code in codes.tolist()]


def _spells(cell: str, label: Any) -> bool:
    text = label_text(label)
    return cell == text or cell in (csv_cell(label), printable(text))
