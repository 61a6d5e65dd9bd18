"""The table of arms, and the decision sets that it can describe."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from cpe_opt import sets
from cpe_opt.tables.log import Log
from cpe_opt.tables.names import ABSENT, Names, label_text, near_form, visible_form
from cpe_opt.tables.reading import read_table
from cpe_opt.tables.table import Labels, Table
from cpe_solvers.errors import Error


class ArmsTable:
    """Arms as text, with the columns that describe them. In a log, an arm has many rows, or a column."""

    def __init__(self, table: Table, column: Hashable, log: Log | None = None) -> None:
        self._table, self._column, self._log = table, column, log
        if not len(table.frame):
            raise Error(f"{table.name} has no rows below its header")

    @classmethod
    def read(cls, source: Any, column: str | None, decimal: str | None) -> ArmsTable:
        """`column` may name the arms of another file of the same command, so `arm` will do too."""
        table = read_table(source, (column or "arm",), ("arm",), decimal=decimal)
        column = column if column and (table.has(column) or not table.has("arm")) else "arm"
        is_long = column != "arm" or table.has("item") or table.has("value")
        return cls(table, column, Log(table, column, None, "value", None) if is_long else None)

    @classmethod
    def of(cls, log: Log) -> ArmsTable:
        return cls(log.table, log.arm, log)

    @classmethod
    def kept(cls, arms: Sequence[Hashable], columns: Mapping[str, Sequence[str]] | None) -> ArmsTable:
        """The table again, from the `texts` that a study has kept."""
        import pandas as pd

        frame = pd.DataFrame({**(columns or {}), "arm": list(map(label_text, arms))}, range(1, len(arms) + 1))
        return cls(Table("the study's table of arms", frame), "arm")

    @cached_property
    def names(self) -> list[str]:
        if self._log is not None:
            return list(map(label_text, self._log.arms))
        self._table.refuse_repeats(self._rows, "arm")
        return self._rows.distinct

    def numbers(self, column: str) -> dict[str, float]:
        return self._by_arm(column, self._table.full_column(column).tolist())

    def number_or_column(self, given: str, option: str) -> float | dict[str, float]:
        """An option's value: one number for all arms, or the name of a column with one for each."""
        try:
            return float(given)
        except ValueError:
            if self._column is not None and self._table.has(given):
                return self.numbers(given)
        raise Error(f"{option} takes a number such as 0.5, or a column of {self._table.name}, not {given!r}")

    def amounts(self, given: str, option: str) -> float | dict[str, float]:
        """Like `number_or_column`, but a blank is 0."""
        if self._column is None or not self._table.has(given):
            return self.number_or_column(given, option)
        return self._by_arm(given, np.nan_to_num(self._table.numbers(given)[0]).tolist())

    def texts(self, arms: Sequence[Hashable]) -> dict[str, list[str]] | None:
        """The other columns that hold one text for each arm, in the order of `arms`."""
        if self._column is None:
            return None
        codes, columns = self._rows.codes, {}
        first_rows = dict(zip(self._rows.distinct, np.unique(codes, return_index=True)[1], strict=True))
        for name in self._table.column_names(but=self._column):
            try:
                cells = self._table.labels(name)
            except Error:  # two columns have this name
                continue
            if len(np.unique(codes << 32 | cells.codes)) == len(first_rows):
                texts = ["" if cell is None else label_text(cell) for cell in cells.distinct]
                columns[label_text(name).strip()] = [texts[cells.codes[first_rows[arm]]] for arm in arms]
        return columns or None

    def groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for arm, group in self._by_arm("group", *self._labels("group")).items():
            groups.setdefault(group, []).append(arm)
        return groups

    def listed_sets(self) -> sets.DecisionSet:
        members: dict[str, dict[str, None]] = {}
        for owner, arm in zip(*self._labels("set"), *self._labels(self._column), strict=True):
            members.setdefault(owner, {})[arm] = None
        return sets.Explicit({owner: list(arms) for owner, arms in members.items()})

    def cells(self) -> dict[str, tuple[str, str]]:
        """Each arm's `left` and `right`, which are separate kinds of name."""
        pairs = zip(*self._labels("left"), *self._labels("right"), strict=True)
        return self._by_arm("left or right", list(pairs))

    def links(self) -> dict[str, tuple[str, str]]:
        """Each arm's `source` and `target`."""
        return self._by_arm("source or target", list(zip(*self._labels("source", "target"), strict=True)))

    def path(self, ends: Sequence[str], directed: bool) -> sets.DecisionSet:
        links = self.links()
        nodes = Names(dict.fromkeys(node for link in links.values() for node in link), "node")
        found = nodes.match(ends, by_hand=True)
        if ABSENT in found:
            end = ends[found.index(ABSENT)]
            raise Error(f"no arm in {self._table.name} has {end!r} as its source or target")
        return sets.Path(links, nodes.labels[found[0]], nodes.labels[found[1]], directed=directed)

    def biclique(self, shape: Sequence[int]) -> sets.DecisionSet:
        cells = self.cells()
        rows, columns = (list(dict.fromkeys(side)) for side in zip(*cells.values(), strict=True))
        present = set(cells.values())
        if missing := next((cell for cell in product(rows, columns) if cell not in present), None):
            raise Error(f"{self._table.name} has no arm with left {missing[0]!r} and right {missing[1]!r}")
        return sets.Biclique(rows, columns, (shape[0], shape[1]), labels=cells)

    @cached_property
    def _rows(self) -> Labels:
        """Each row's arm."""
        if self._column is None:
            raise Error(
                f"{self._table.name} has a column for each arm; describe the arms in a file for --arms"
            )
        return self._filled(self._column)

    def _filled(self, column: Hashable) -> Labels:
        labels = self._table.labels(column)
        self._table.refuse_blanks(labels, column)
        return Labels(labels.codes, list(map(label_text, labels.distinct)))

    def _by_arm(self, what: str, cells: list[Any]) -> dict[str, Any]:
        """Each arm's cell, which all its rows must agree on."""
        arms, by_arm = self._rows.distinct, dict[str, Any]()
        for row, (code, cell) in enumerate(zip(self._rows.codes.tolist(), cells, strict=True)):
            if by_arm.setdefault(arms[code], cell) != cell:
                raise self._table.error(row, f"an earlier row gives arm {arms[code]!r} another {what}")
        return by_arm

    def _labels(self, *columns: Hashable) -> list[list[str]]:
        """Columns of names that may repeat, each name in its first spelling."""
        first: dict[str, str] = {}
        result = []
        for labels in map(self._filled, columns):
            spellings = [first.setdefault(near_form(name), name) for name in labels.distinct]
            for code, (name, spelling) in enumerate(zip(labels.distinct, spellings, strict=True)):
                if visible_form(name) != visible_form(spelling):
                    cause = f"{name!r} is nearly {spelling!r}; spell them the same, or tell them apart"
                    raise self._table.error(labels.first_row(code), cause)
            result.append([spellings[code] for code in labels.codes.tolist()])
        return result
