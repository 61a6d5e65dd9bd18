"""What the cells of a table mean: which labels they name, and which numbers they hold."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import compress
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    import pandas as pd

DecimalMark: TypeAlias = Literal["point", "comma"]

ABSENT = -1
_AMBIGUOUS = -2
# Control characters but tab and line feed, and the marks that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"['\s]*[-+=@]")
_WORDS = {"": math.nan, "true": 1.0, "false": 0.0}


class CellError(Error):
    """A fault in one of the cells that were given. The caller knows its row."""

    def __init__(self, cell: int, cause: str) -> None:
        super().__init__(cause)
        self.cell = cell


# Labels as text: safe for a terminal and a spreadsheet, and recognised when they come back.


def label_text(label: Any) -> str:
    """A study made in Python may have any labels; a pair becomes `a:b`."""
    return ":".join(map(label_text, label)) if isinstance(label, tuple) else str(label)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal does not obey them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def csv_cell(label: Any) -> str:
    """The label's cell in a CSV. An apostrophe keeps a spreadsheet from running it as a formula."""
    text = printable(label_text(label))
    return "'" + text if _FORMULA.match(text) and as_number(text) is None else text


def composed(text: str) -> str:
    """Equal for texts that differ only in how an accent is encoded."""
    return unicodedata.normalize("NFC", text)


def visible_form(text: str) -> str:
    """Equal for texts that differ in their spaces too."""
    return " ".join(composed(printable(text)).split())


def caseless_form(text: str) -> str:
    """Equal for texts that differ in letter case too."""
    return unicodedata.normalize("NFKC", visible_form(text)).casefold()


def near_form(text: str) -> str:
    """Equal for texts that differ in stray punctuation around them too."""
    return caseless_form(text).rstrip(".,;:").strip("*'\"") or text


def as_number(name: str) -> float | None:
    """The number that a spreadsheet would make of a name."""
    with suppress(ValueError):
        if (
            math.isfinite(number := float(name.replace(",", ".")))
            and "_" not in name
            and name == name.strip()
        ):
            return number
    return None


def abridged(names: Sequence[Any], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + more


class Names:
    """Finds which of a study's arms, or of its items, the cells of a table name."""

    def __init__(self, labels: Iterable[Any], kind: str) -> None:
        self.labels, self._kind = list(labels), kind

    def match(self, cells: Sequence[Hashable], *, by_hand: bool = False) -> list[int]:
        """For each of these distinct cells, its label's index or ABSENT.

        Cells that passed through a spreadsheet or were typed `by_hand` match a label that looks the same,
        and one that is nearly a label is taken for a mistake.
        """
        found = [self._by_label.get(cell, ABSENT) for cell in cells]
        # An apostrophe is the one that `csv_cell` adds, unless the name comes without it too.
        guarded = {cell for cell in cells if str(cell).startswith("'")} if by_hand else set()
        guarded -= {f"'{cell}" for cell in cells} if guarded else set()
        unknown = [place for place, index in enumerate(found) if index == ABSENT or cells[place] in guarded]
        for place in unknown:
            found[place] = self._by_text.get(label_text(cells[place]), ABSENT)
        taken = set(found)
        for place in unknown:
            text = label_text(cells[place])
            if by_hand and found[place] == ABSENT:
                found[place] = self._lookalike(place, text, taken)
            if found[place] == _AMBIGUOUS:
                raise CellError(place, f"more than one {self._kind} is written {text!r:.80}")
        return found

    def _lookalike(self, place: int, text: str, taken: set[int]) -> int:
        index = self._by_looks.get(visible_form(text), ABSENT)
        # Beside a cell that spells the label exactly, other spacing may well mean another prompt.
        if index in taken and index >= 0 and composed(text) != composed(label_text(self.labels[index])):
            index = ABSENT
        if index == ABSENT and (near := self._by_outline.get(_outline(text))):
            cause = f"there is no {self._kind} {text!r}; if it means {near!r}, write it so, or else remove it"
            raise CellError(place, cause)
        return index

    @cached_property
    def _by_label(self) -> dict[Any, int]:
        try:
            return {label: index for index, label in enumerate(self.labels)}
        except TypeError:  # items may be dictionaries, which are then known by their text
            return {}

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return self._index(label_text, str) | self._index(csv_cell, str)

    @cached_property
    def _by_looks(self) -> dict[str, int]:
        return self._index(label_text, visible_form) | self._index(csv_cell, visible_form)

    @cached_property
    def _by_outline(self) -> dict[str | float, str]:
        return {_outline(text): text for text in map(label_text, self.labels)}

    def _index(self, spell: Callable[[Any], str], form: Callable[[str], str]) -> dict[str, int]:
        indices: dict[str, int] = {}
        for index, text in enumerate(map(form, map(spell, self.labels))):
            indices[text] = _AMBIGUOUS if text in indices else index
        return indices


def _outline(text: str) -> str | float:
    """What is left of a name after a slip of the hand or a spreadsheet's conversion."""
    return near_form(text) if (number := as_number(text)) is None else number


# Cells as numbers. Where 1,234 or 1.234 could mean two things, only the other cells decide.


def read_grades(given: Any) -> dict[str, float]:
    """What each grade is worth, by its text in lower case. None stands for a blank, on either side."""
    if not isinstance(given, Mapping) or not all(isinstance(n, Real | None) for n in given.values()):
        raise Error(f'values must map grades to numbers, as in {{"C": 1, "I": 0}}, not {given!r:.80}')
    grades: dict[str, float] = {}
    for grade, worth in given.items():
        if (key := _text(grade).strip().lower()) in grades:
            raise Error(f"values has the grade {grade!r} twice; letter case does not tell grades apart")
        grades[key] = math.nan if worth is None else float(worth)
    return grades


def read_numbers(
    cells: Sequence[Any],
    grades: Mapping[str, float],
    decimal: DecimalMark | None,
    *,
    point_is_likely: bool,
    whole: bool,
) -> Vector:
    """A number for each cell: NaN for a blank, and infinity for anything that is no number.

    With `whole`, 1,200 is 1200, since 1.2 would not do.
    """
    import pandas as pd

    texts = pd.Series(list(map(_text, cells)), dtype="string[pyarrow]").str.strip()
    words, lower = _WORDS | dict(grades), texts.str.lower()
    values, is_word = np.empty(len(cells)), lower.isin(list(words)).to_numpy(bool)
    values[is_word] = [words[word] for word in lower[is_word]]
    is_number = ~is_word & [type(cell) is not str and isinstance(cell, Real | Decimal) for cell in cells]
    values[is_number] = list(compress(cells, is_number))
    if (written := ~(is_word | is_number)).any():
        values[written] = _read_texts(texts[written], decimal, point_is_likely, whole)
    return values


def _text(cell: Any) -> str:
    return "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _read_texts(
    texts: pd.Series[str], stated: DecimalMark | None, point_is_likely: bool, whole: bool
) -> Vector:
    if stated == "point" or (point_is_likely and not stated):
        with suppress(ValueError):  # else they are not all as programs write them
            values = texts.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
            return np.where(np.isnan(values), np.inf, values)  # the text "nan" is no blank
    texts = texts.str.replace("[\xa0\u2009\u202f]", " ", regex=True).str.replace("[−–－]", "-", regex=True)
    signs = [letter for letter in set(texts.str.cat()) if unicodedata.category(letter) == "Sc"]
    if len(signs) == 1:
        texts = texts.str.strip(signs[0] + " ")
    point, comma = _reading(texts, ".", ","), _reading(texts, ",", ".")
    if (neither := np.isnan(point) & np.isnan(comma)).any():
        return np.where(neither, np.inf, 0)
    if stated:
        values = point if stated == "point" else comma
        for cell in np.flatnonzero(np.isnan(values))[:1]:
            raise CellError(texts.index[cell], f"is not a number with a decimal {stated}")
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
    for cell in np.flatnonzero(ambiguous)[:1]:
        low, high = sorted((point[cell], comma[cell]), key=abs)
        remedy = 'add --decimal point or --decimal comma (in Python, decimal="point") to say which'
        raise CellError(texts.index[cell], f"could be {low:g} or {high:g}; {remedy}")
    return np.where(only_comma | is_comma, comma, point)


def _reading(texts: pd.Series[str], decimal: str, thousands: str) -> Vector:
    """Each text's value under one decimal mark, or NaN. pandas' own `thousands` would read 0,5 as 5."""
    grouped = "|".join(f"[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+" for mark in thousands + " '’")
    digits = f"({grouped}|[0-9]+)([{decimal}][0-9]*)?|[{decimal}][0-9]+"
    fits = texts.str.fullmatch(f"[-+]?({digits})([eE][-+]?[0-9]+)?").to_numpy(bool)
    plain = texts[fits].str.replace(f"[{thousands} '’]", "", regex=True).str.replace(",", ".")
    values = np.full(len(texts), np.nan)
    values[fits] = plain.to_numpy(object).astype(float)
    return values
