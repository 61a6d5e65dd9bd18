"""Numbers as people write them. Where 1,234 or 1.234 could mean two things, only evidence decides."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from enum import StrEnum

import numpy as np

from cpe_opt.cli.tables import Table
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


def _notation(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?P<thousands>[{thousands} '’])\d{{3}}(?:(?P=thousands)\d{{3}})*|\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_NOTATIONS = {DecimalMark.POINT: _notation(".", ","), DecimalMark.COMMA: _notation(",", ".")}
_TO_PYTHON = {
    DecimalMark.POINT: str.maketrans("", "", ", '’"),
    DecimalMark.COMMA: str.maketrans(",", ".", ". '’"),
}
_THOUSANDS = {DecimalMark.POINT: ",", DecimalMark.COMMA: "."}
_NOT_PLAIN = re.compile(r"[^-+.0-9eE]")


def read_number(text: str, decimal: DecimalMark | None) -> float:
    """One number that a program printed. An error's message goes on from the text: "is not a number"."""
    return _interpret([text], decimal, plain_means_point=True, whole=False)[text]


def read_numbers(
    table: Table, positions: Sequence[int], decimal: DecimalMark | None, *, whole: bool = False
) -> Vector:
    """An array with a row for each of these columns, and NaN for a blank cell.

    With `whole`, 1,200 is 1200, since 1.2 would not do.
    """
    cells = [cell for position in positions for cell in table.cells(position)]
    plain_means_point = decimal is DecimalMark.POINT or (decimal is None and table.separator == ",")
    values = _read_plain(cells) if plain_means_point else None
    if values is None:
        try:
            by_text = _interpret(filter(None, dict.fromkeys(cells)), decimal, plain_means_point, whole)
        except _UnreadableError as error:
            column, row = divmod(cells.index(error.text), len(table.rows))
            where = f"{error.text[:40]!r} in column {table.header[positions[column]]!r}"
            raise table.error(row, f"{where} {error}") from None
        values = np.array([by_text.get(cell, np.nan) for cell in cells])
    return values.reshape(len(positions), len(table.rows))


def read_full_column(
    table: Table, column: str, decimal: DecimalMark | None, *, whole: bool = False
) -> Vector:
    """A column with a number in every row."""
    values: Vector = read_numbers(table, [table.position(column)], decimal, whole=whole)[0]
    for row in np.flatnonzero(np.isnan(values))[:1]:
        raise table.error(int(row), f"the {column} is blank")
    return values


class _UnreadableError(Error):
    def __init__(self, text: str, cause: str) -> None:
        super().__init__(cause)
        self.text = text


def _read_plain(cells: list[str]) -> Vector | None:
    """The fast way, for numbers as programs write them."""
    if _NOT_PLAIN.search("".join(cells)):
        return None
    try:
        values = np.array([float(cell or "nan") for cell in cells])
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


def _interpret(
    texts: Iterable[str], stated: DecimalMark | None, plain_means_point: bool, whole: bool
) -> dict[str, float]:
    options = {text: _readings(number, whole) for text, number in _without_currency(list(texts)).items()}
    for text, values in options.items():
        if not values:
            raise _UnreadableError(text, "is not a number")
        if stated and stated not in values:
            raise _UnreadableError(text, f"is not a number with a decimal {stated}")
    if stated:
        return {text: values[stated] for text, values in options.items()}

    telling = {text: next(iter(values)) for text, values in options.items() if len(values) == 1}
    marks = set(telling.values()) or ({DecimalMark.POINT} if plain_means_point else set())
    mark = marks.pop() if len(marks) == 1 else None
    # Someone who types 0.5 in one row may type 1,250 for 1.25 in the next, so thousands need their own proof.
    shows_thousands = mark and any(_THOUSANDS[mark] in text for text in telling)
    for text, values in options.items():
        if len(set(values.values())) > 1 and not (mark and (shows_thousands or _THOUSANDS[mark] not in text)):
            low, high = sorted(values.values(), key=abs)
            raise _UnreadableError(
                text, f"could be {low:g} or {high:g}; add --decimal point or --decimal comma to say which"
            )
    return {text: values[mark] if mark in values else values.popitem()[1] for text, values in options.items()}


def _readings(text: str, whole: bool) -> dict[DecimalMark, float]:
    """The value of `text` under each decimal mark with which it is a finite number."""
    text = re.sub(r"[−–－]", "-", re.sub(r"\s", " ", text))
    values = {
        mark: float(text.translate(_TO_PYTHON[mark]))
        for mark, notation in _NOTATIONS.items()
        if notation.fullmatch(text)
    }
    finite = {mark: value for mark, value in values.items() if abs(value) < np.inf}
    return {mark: value for mark, value in finite.items() if whole and value.is_integer()} or finite


def _without_currency(texts: list[str]) -> dict[str, str]:
    """Each text without its currency sign, if all use the same one."""
    signs = [letter for letter in set("".join(texts)) if unicodedata.category(letter) == "Sc"]
    return {text: text.strip(signs[0]).strip() if len(signs) == 1 else text for text in texts}
