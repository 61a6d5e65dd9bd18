"""Labels as text: safe for a terminal and a spreadsheet, and recognised when they come back."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

from cpe_solvers.errors import Error

ABSENT = -1
_AMBIGUOUS = -2
# Control characters but tab and line feed, and the marks that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"['\s]*[-+=@]")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DATE_PART = r"(\d{1,4}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_DATE_OR_TIME = re.compile(rf"{_DATE_PART}([-/:. ]?{_DATE_PART}){{1,5}}( [ap]m)?", re.IGNORECASE)


def label_text(label: Any) -> str:
    """A study made in Python may have any labels; a pair becomes `a:b`."""
    return ":".join(map(label_text, label)) if isinstance(label, tuple) else str(label)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal does not obey them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def csv_cell(label: Any) -> str:
    """The label's cell in a CSV. An apostrophe keeps a spreadsheet from running it as a formula."""
    text = printable(label_text(label))
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def visible_form(text: str) -> str:
    """Equal for texts that look the same, however their accents and spaces are encoded."""
    if text.isascii() and text.isprintable() and " " not in text:
        return text
    return " ".join(unicodedata.normalize("NFC", printable(text)).split())


def caseless_form(text: str) -> str:
    """Equal for texts that differ in letter case too."""
    return unicodedata.normalize("NFKC", visible_form(text)).casefold()


def near_form(text: str) -> str:
    """Equal for texts that differ in stray punctuation around them too."""
    return caseless_form(text).rstrip(".,;:").strip("*'\"") or text


def could_be_saved_as(label: Any, cell: str) -> bool:
    """Whether a spreadsheet may have made `cell` of the label: 7 of 007, TRUE of true, 2-Jan of 1-2."""
    text = label_text(label)
    if _NUMBER.fullmatch(text) and _NUMBER.fullmatch(cell):
        # Long numbers are saved as they are shown, 1.23457E+11.
        digits = len(re.sub(r"\D", "", cell.upper().split("E")[0])) if "E" in cell.upper() else 15
        return f"{_number(text):.{digits - 1}e}" == f"{_number(cell):.{digits - 1}e}"
    if caseless_form(cell) in (caseless_form(text), caseless_form(csv_cell(label))):
        return True
    return all(_DATE_OR_TIME.fullmatch(each) and not each.isdigit() for each in (text, cell))


def abridged(names: Sequence[Any], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + more


class NamingError(Error):
    """A cell that may or may not mean one of the labels."""

    def __init__(self, cell: int, cause: str) -> None:
        super().__init__(cause)
        self.cell = cell


class Names:
    """Finds which of a study's arms, or of its items, the cells of a table name."""

    def __init__(self, labels: Iterable[Any], kind: str) -> None:
        self.labels, self._kind = list(labels), kind

    def match(self, cells: Sequence[Hashable], *, by_hand: bool) -> list[int]:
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
                raise NamingError(place, f"more than one {self._kind} is written {text!r:.80}")
        return found

    def _lookalike(self, place: int, text: str, taken: set[int]) -> int:
        index = self._by_looks.get(visible_form(text), ABSENT)
        # Beside a cell that spells the label exactly, other spacing may well mean another prompt.
        if index in taken and index >= 0 and _composed(text) != _composed(label_text(self.labels[index])):
            index = ABSENT
        if index == ABSENT and (near := self._by_outline.get(_outline(text))):
            cause = f"there is no {self._kind} {text!r}; if it means {near!r}, write it so, or else remove it"
            raise NamingError(place, cause)
        return index

    @cached_property
    def _by_label(self) -> dict[Any, int]:
        try:
            return {label: index for index, label in enumerate(self.labels)}
        except TypeError:  # items may be dictionaries, which are then known by their text
            return {}

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return self._index(label_text) | self._index(csv_cell)

    @cached_property
    def _by_looks(self) -> dict[str, int]:
        plain, guarded = (self._index(spell, visible_form) for spell in (label_text, csv_cell))
        return plain | guarded

    @cached_property
    def _by_outline(self) -> dict[str | float, str]:
        return {_outline(text): text for text in map(label_text, self.labels)}

    def _index(self, spell: Callable[[Any], str], form: Callable[[str], str] = str) -> dict[str, int]:
        indices: dict[str, int] = {}
        for index, text in enumerate(map(form, map(spell, self.labels))):
            indices[text] = _AMBIGUOUS if text in indices else index
        return indices


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _outline(text: str) -> str | float:
    """What is left of a name after a slip of the hand or a spreadsheet's conversion."""
    return _number(text) if _NUMBER.fullmatch(text) else near_form(text)
