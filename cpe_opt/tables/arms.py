"""The table of arms, and the decision sets that it can describe."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from cpe_opt import sets
from cpe_opt.tables.cells import ABSENT, DecimalMark, Names, label_text, near_form, visible_form
from cpe_opt.tables.log import Log, read_list
from cpe_opt.tables.table import Table
from cpe_solvers.errors import Error


class ArmsTable:
    """Arms as text, with the columns that describe them. In a log, an arm has many rows, or a column."""

    def __init__(self, log: Log, *, is_list: bool = False) -> None:
        self._log, self._table, self._is_list = log, log.table, is_list
        if not len(log.table):
            raise Error(f"{log.table.name} has no rows below its header")

    @classmethod
    def read(cls, source: Any, column: Hashable, decimal: DecimalMark | None) -> ArmsTable:
        table, column = read_list(source, "arm", column, decimal)
        return cls(
            Log(table, column), is_list=column == "arm" and not (table.has("item") or table.has("value"))
        )

    @classmethod
    def kept(cls, arms: Sequence[Hashable], columns: Mapping[str, Sequence[str]] | None) -> ArmsTable:
        """The table again, from the `texts` that a study has kept."""
        import pandas as pd

        frame = pd.DataFrame({**(columns or {}), "arm": list(map(label_text, arms))}, range(1, len(arms) + 1))
        return cls(Log(Table("the study's table of arms", frame), "arm"))

    def names(self) -> list[str]:
        log = self._log
        return list(map(label_text, log.arm_labels.filled().listed("arm") if self._is_list else log.arms))

    def numbers(self, column: str) -> dict[str, float]:
        return self._by_arm(column, self._table.full_column(column).tolist())

    def number_or_column(self, given: str, option: str) -> float | dict[str, float]:
        """An option's value: one number for all arms, or the name of a column with one for each."""
        try:
            return float(given)
        except ValueError:
            if self._describes(given):
                return self.numbers(given)
        raise Error(f"{option} takes a number such as 0.5, or a column of {self._table.name}, not {given!r}")

    def amounts(self, given: str, option: str) -> float | dict[str, float]:
        """Like `number_or_column`, but a blank is 0."""
        if not self._describes(given):
            return self.number_or_column(given, option)
        return self._by_arm(given, np.nan_to_num(self._table.numbers(given)[0]).tolist())

    def texts(self, arms: Sequence[Hashable]) -> dict[str, list[str]] | None:
        """The other columns that hold one text for each arm, in the order of `arms`."""
        if self._log.arm is None:
            return None
        owners, columns = self._log.arm_labels.filled(), {}
        first_rows = np.unique(owners.codes, return_index=True)[1]
        row_of = dict(zip(map(label_text, owners.distinct), first_rows.tolist(), strict=True))
        rows = np.array([row_of[label_text(arm)] for arm in arms])
        for name in self._table.column_names(but=self._log.arm):
            try:
                cells = self._table.labels(name)
            except Error:  # two columns have this name
                continue
            if (cells.codes == cells.codes[first_rows][owners.codes]).all():
                columns[label_text(name).strip()] = cells.only(rows).texts()
        return columns or None

    def groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for arm, group in self._by_arm("group", *self._labels("group")).items():
            groups.setdefault(group, []).append(arm)
        return groups

    def listed_sets(self) -> sets.DecisionSet:
        members: dict[str, dict[str, None]] = {}
        for owner, arm in zip(*self._labels("set"), *self._labels(self._log.arm_labels.column), strict=True):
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

    def _describes(self, column: str) -> bool:
        return self._log.arm is not None and self._table.has(column)

    def _by_arm(self, what: str, cells: list[Any]) -> dict[str, Any]:
        """Each arm's cell, which all its rows must agree on."""
        by_arm: dict[str, Any] = {}
        for row, (arm, cell) in enumerate(zip(self._log.arm_labels.filled().texts(), cells, strict=True)):
            if by_arm.setdefault(arm, cell) != cell:
                raise self._table.error(row, f"an earlier row gives arm {arm!r} another {what}")
        return by_arm

    def _labels(self, *columns: Hashable) -> list[list[str]]:
        """Columns of names that may repeat, each name in its first spelling."""
        first: dict[str, str] = {}
        result = []
        for labels in (self._table.labels(column).filled() for column in columns):
            names = list(map(label_text, labels.distinct))
            spellings = [first.setdefault(near_form(name), name) for name in names]
            for code, (name, spelling) in enumerate(zip(names, spellings, strict=True)):
                if visible_form(name) != visible_form(spelling):
                    raise labels.misspelt(code, spelling)
            result.append([spellings[code] for code in labels.codes.tolist()])
        return result
