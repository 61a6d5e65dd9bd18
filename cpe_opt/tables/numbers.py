"""Cells as numbers. Where 1,234 or 1.234 could mean two things, only the other cells decide."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from enum import StrEnum
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    import pandas as pd

_WORDS = {"": math.nan, "true": 1.0, "false": 0.0}
_PLAIN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class NumberError(Error):
    """Its message goes on from the cell's content: "is not a number"."""

    def __init__(self, cell: int, cause: str) -> None:
        super().__init__(cause)
        self.cell = cell


def read_grades(given: Any) -> dict[str, float]:
    """What each grade is worth, by its text in lower case. None stands for a blank, on either side."""
    if not isinstance(given, Mapping) or not all(isinstance(n, Real | None) for n in given.values()):
        raise Error(f'values must map grades to numbers, as in {{"C": 1, "I": 0}}, not {given!r:.80}')
    grades: dict[str, float] = {}
    for grade, worth in given.items():
        if (key := _word(grade)) in grades:
            raise Error(f"values has the grade {grade!r} twice; letter case does not tell grades apart")
        grades[key] = math.nan if worth is None else float(worth)
    return grades


def read_numbers(
    cells: NDArray[Any],
    decimal: DecimalMark | None,
    *,
    point_is_likely: bool,
    grades: Mapping[str, float] | None = None,
    whole: bool = False,
) -> Vector:
    """A number for each cell, and NaN for a blank. With `whole`, 1,200 is 1200, since 1.2 would not do."""
    import pandas as pd

    if cells.dtype.kind in "biuf" and not grades:
        values = cells.astype(float)
    else:
        try:
            codes, distinct = pd.factorize(cells.astype(object), use_na_sentinel=False)
        except TypeError:
            nested = next(i for i, cell in enumerate(cells) if not pd.api.types.is_hashable(cell))
            raise NumberError(nested, "is not a number") from None
        try:
            values = _read_distinct(distinct, decimal, point_is_likely, grades or {}, whole)[codes]
        except NumberError as error:
            raise NumberError(int(np.argmax(codes == error.cell)), str(error)) from None
    _refuse(np.isinf(values), "is not a number")
    return values


def _read_distinct(
    cells: NDArray[Any],
    decimal: DecimalMark | None,
    point_is_likely: bool,
    grades: Mapping[str, float],
    whole: bool,
) -> Vector:
    import pandas as pd

    is_text = np.fromiter((isinstance(cell, str) for cell in cells), bool, len(cells))
    texts = pd.Series(np.where(is_text, cells, ""), dtype="string[pyarrow]").str.strip()
    words, lower = _WORDS | dict(grades), texts.str.lower()
    values = np.full(len(cells), np.nan)
    is_word = is_text & lower.isin(list(words)).to_numpy(bool)
    values[is_word] = [words[word] for word in lower[is_word]]
    for place in np.flatnonzero(~is_text).tolist():
        cell = None if pd.isna(cells[place]) is True else cells[place]
        if not isinstance(cell, Real | Decimal | np.bool_ | None):
            raise NumberError(place, "is not a number")
        values[place] = words.get(_word(cell), cell) if grades or cell is None else cell
    if len(written := np.flatnonzero(is_text & ~is_word)):
        try:
            values[written] = _read_texts(texts.iloc[written], decimal, point_is_likely, whole)
        except NumberError as error:
            raise NumberError(int(written[error.cell]), str(error)) from None
    return values


def _read_texts(
    texts: pd.Series[str], stated: DecimalMark | None, point_is_likely: bool, whole: bool
) -> Vector:
    if (stated is DecimalMark.POINT or (point_is_likely and not stated)) and _matches(texts, _PLAIN).all():
        return texts.to_numpy(object).astype(float)  # as programs write them
    texts = texts.str.replace("[\xa0\u2009\u202f]", " ", regex=True).str.replace("[−–－]", "-", regex=True)
    signs = [letter for letter in set(texts.str.cat()) if unicodedata.category(letter) == "Sc"]
    if len(signs) == 1:
        texts = texts.str.strip(signs[0] + " ")
    point, comma = _reading(texts, ".", ","), _reading(texts, ",", ".")
    _refuse(np.isnan(point) & np.isnan(comma), "is not a number")
    if stated:
        values = point if stated is DecimalMark.POINT else comma
        _refuse(np.isnan(values), f"is not a number with a decimal {stated}")
        return values
    if whole:
        point[(point % 1 > 0) & (comma % 1 == 0)] = np.nan
        comma[(comma % 1 > 0) & (point % 1 == 0)] = np.nan

    only_point, only_comma = np.isnan(comma), np.isnan(point)
    ambiguous = ~only_point & ~only_comma & (point != comma)
    is_comma = only_comma.any() and not only_point.any()
    if is_comma or (not only_comma.any() and (only_point.any() or point_is_likely)):
        # Who types 0.5 in one row may type 1,250 for 1.25 in the next, so thousands need their own proof.
        grouped = texts.str.contains("." if is_comma else ",", regex=False).to_numpy(bool)
        ambiguous &= grouped & ~(grouped & (only_point | only_comma)).any()
    for cell in np.flatnonzero(ambiguous)[:1].tolist():
        low, high = sorted((point[cell], comma[cell]), key=abs)
        remedy = 'add --decimal point or --decimal comma (in Python, decimal="point") to say which'
        raise NumberError(cell, f"could be {low:g} or {high:g}; {remedy}")
    return np.where(only_comma | is_comma, comma, point)


def _reading(texts: pd.Series[str], decimal: str, thousands: str) -> Vector:
    """Each text's value under one decimal mark, or NaN."""
    grouped = "|".join(f"[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+" for mark in thousands + " '’")
    digits = f"({grouped}|[0-9]+)([{decimal}][0-9]*)?|[{decimal}][0-9]+"
    fits = _matches(texts, f"[-+]?({digits})([eE][-+]?[0-9]+)?")
    plain = texts[fits].str.replace(f"[{thousands} '’]", "", regex=True).str.replace(",", ".")
    values = np.full(len(texts), np.nan)
    values[fits] = plain.to_numpy(object).astype(float)
    return values


def _matches(texts: pd.Series[str], pattern: str) -> Mask:
    return texts.str.fullmatch(pattern).to_numpy(bool)


def _refuse(faulty: Mask, cause: str) -> None:
    if faulty.any():
        raise NumberError(int(faulty.argmax()), cause)


def _word(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else str(cell).strip().lower()
