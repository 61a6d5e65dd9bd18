"""Labels as text: safe for a terminal and a spreadsheet, and recognised when they come back."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Iterable
from functools import cached_property

from cpe_solvers.errors import Error

# Control characters but tab and line feed, and the marks that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"['\s]*[-+=@]")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DATE_PART = r"(\d{1,4}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_DATE_OR_TIME = re.compile(rf"{_DATE_PART}([-/:. ]?{_DATE_PART}){{1,5}}( [ap]m)?", re.IGNORECASE)


def label_text(label: Hashable) -> str:
    """A study made in Python may have any labels; a pair becomes `a:b`."""
    return ":".join(map(label_text, label)) if isinstance(label, tuple) else str(label)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal does not obey them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def sheet_cell(label: Hashable) -> str:
    """The label's cell in a sheet. An apostrophe keeps a spreadsheet from running it as a formula."""
    text = printable(label_text(label))
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def exact_form(text: str) -> str:
    """Equal for texts that look the same, however their accents and spaces are encoded."""
    if text.isascii() and text.isprintable() and " " not in text:
        return text
    return " ".join(unicodedata.normalize("NFC", printable(text)).split())


def loose_form(text: str) -> str:
    """Equal for texts that differ in letter case too."""
    return unicodedata.normalize("NFKC", exact_form(text)).casefold()


def near_form(text: str) -> str:
    """Equal for texts that differ by a slip of the hand: letter case, or stray punctuation around them."""
    return loose_form(text).rstrip(".,;:").strip("*'\"") or text


def could_be_saved_as(label: Hashable, cell: str) -> bool:
    """Whether a spreadsheet may have made `cell` of the label: 7 of 007, TRUE of true, 2-Jan of 1-2."""
    text = label_text(label)
    if _NUMBER.fullmatch(text) and _NUMBER.fullmatch(cell):
        # Long numbers are saved as they are shown, 1.23457E+11.
        digits = len(re.sub(r"\D", "", cell.upper().split("E")[0])) if "E" in cell.upper() else 15
        return f"{_number(text):.{digits - 1}e}" == f"{_number(cell):.{digits - 1}e}"
    if loose_form(text) == loose_form(cell):
        return True
    return all(_DATE_OR_TIME.fullmatch(each) and not each.isdigit() for each in (text, cell))


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _outline(text: str) -> str | float:
    """What is left of a name after a slip of the hand or a spreadsheet's conversion."""
    return _number(text) if _NUMBER.fullmatch(text) else near_form(text)


class Names:
    """Finds which of the labels a cell names."""

    def __init__(self, labels: Iterable[Hashable], kind: str) -> None:
        self.labels, self.kind = list(labels), kind
        self.skipped: list[str] = []

    def find(self, cell: str) -> int | None:
        return self._positions.get(exact_form(cell))

    def find_or_skip(self, cell: str) -> int:
        """-1 for a name that is plainly another; one that is nearly a label is taken for a mistake."""
        if (position := self.find(cell)) is not None:
            return position
        if near := self._by_outline.get(_outline(cell)):
            raise Error(
                f"there is no {self.kind} {cell!r}; if it means {near!r}, write it so, or else remove it"
            )
        self.skipped.append(cell)
        return -1

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {
            exact_form(spell(label)): position
            for spell in (label_text, sheet_cell)
            for position, label in enumerate(self.labels)
        }

    @cached_property
    def _by_outline(self) -> dict[str | float, str]:
        return {_outline(text): text for text in map(label_text, self.labels)}
