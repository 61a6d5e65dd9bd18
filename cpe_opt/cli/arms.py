"""The file of arms, and the decision sets that it can describe."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from pathlib import Path

from cpe_opt import sets
from cpe_opt.cli.names import Names
from cpe_opt.cli.numbers import DecimalMark, read_full_column, read_numbers
from cpe_opt.cli.tables import read_table
from cpe_solvers.errors import Error


class ArmsFile:
    """A row per arm. If the file `holds_scores` too, it may have `item` and a column per arm instead."""

    def __init__(self, path: Path, decimal: DecimalMark | None, holds_scores: bool) -> None:
        headers = [("arm",), ("item",)] if holds_scores else [("arm",)]
        self._table, self._decimal = read_table(path, *headers), decimal
        if not self._table.rows:
            raise Error(f"{self._table.name} has no rows below its header")

    @cached_property
    def names(self) -> list[str]:
        table = self._table
        if table.has("arm"):
            return table.distinct_texts("arm")
        columns = table.other_columns("item")
        try:
            read_numbers(table, columns, self._decimal)  # a column of notes must not become an arm
        except Error as error:
            raise Error(f"{error} (as --arms, each column but `item` is an arm)") from None
        return [table.header[column] for column in columns]

    def numbers(self, column: str) -> dict[str, float]:
        values = read_full_column(self._table, column, self._decimal).tolist()
        by_arm: dict[str, float] = {}
        # An arm has several rows where the file lists sets.
        for row, (arm, value) in enumerate(zip(self._table.texts("arm"), values, strict=True)):
            if by_arm.setdefault(arm, value) != value:
                raise self._table.error(row, f"an earlier row gives arm {arm!r} another {column}")
        return by_arm

    def number_or_column(self, given: str, option: str) -> float | dict[str, float]:
        """An option's value: one number for all arms, or the name of a column with one for each."""
        try:
            return float(given)
        except ValueError:
            if self._table.has(given):
                return self.numbers(given)
        raise Error(f"{option} takes a number such as 0.5, or a column of {self._table.name}, not {given!r}")

    def groups(self) -> dict[str, list[str]]:
        return self._members("group", self.names)

    def listed_sets(self) -> sets.DecisionSet:
        return sets.Explicit(self._members("set", self._table.labels("arm")))

    def cells(self) -> dict[str, tuple[str, str]]:
        """Each arm's `left` and `right`, which are separate kinds of name."""
        pairs = zip(self._table.labels("left"), self._table.labels("right"), strict=True)
        return dict(zip(self.names, pairs, strict=True))

    def links(self) -> dict[str, tuple[str, str]]:
        """Each arm's `source` and `target`."""
        nodes, count = self._table.labels("source", "target"), len(self.names)
        return dict(zip(self.names, zip(nodes[:count], nodes[count:], strict=True), strict=True))

    def path(self, ends: Sequence[str], directed: bool) -> sets.DecisionSet:
        links = self.links()
        nodes = Names(dict.fromkeys(node for link in links.values() for node in link), "node")
        source, target = (self._node(nodes, end) for end in ends)
        return sets.Path(links, source, target, directed=directed)

    def biclique(self, shape: Sequence[int]) -> sets.DecisionSet:
        cells = self.cells()
        rows, columns = (list(dict.fromkeys(side)) for side in zip(*cells.values(), strict=True))
        present = set(cells.values())
        if missing := next((cell for cell in product(rows, columns) if cell not in present), None):
            raise Error(f"{self._table.name} has no arm with left {missing[0]!r} and right {missing[1]!r}")
        return sets.Biclique(rows, columns, (shape[0], shape[1]), labels=cells)

    def _members(self, column: str, arms: list[str]) -> dict[str, list[str]]:
        members: dict[str, list[str]] = {}
        for owner, arm in zip(self._table.labels(column), arms, strict=True):
            members.setdefault(owner, []).append(arm)
        return members

    def _node(self, nodes: Names, name: str) -> str:
        if (position := nodes.find_or_skip(name)) < 0:
            raise Error(f"no arm in {self._table.name} has {name!r} as its source or target")
        return str(nodes.labels[position])
