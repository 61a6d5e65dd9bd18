"""Which decision sets are drawn as a grid, and which as a graph."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from cpe_opt.report import graph, grid, style
from cpe_opt.report.view import Shade, View
from cpe_opt.sets import Assignment, Biclique, DecisionSet, Path, PerGroup, SpanningTree
from cpe_solvers.errors import Error


def picture(view: View, shade: Shade, positions: Mapping[Any, Any] | None = None) -> style.Picture | None:
    """None for a set with no structure to draw."""
    sets, shading = view.sets, style.Shading(view, shade)
    if isinstance(sets, Path | SpanningTree):
        return graph.picture(view, shading, sets, positions)
    if positions is not None:
        raise Error(f"positions are for the nodes of a path or a tree, and {sets!r} has none")
    cells = _cells(sets)
    return None if cells is None else grid.picture(view, shading, cells)


def _cells(sets: DecisionSet) -> list[Any] | None:
    """Each arm's row and column."""
    if isinstance(sets, Assignment):
        return list(sets.edges.values())
    if isinstance(sets, Biclique):
        return list(sets.cells.values())
    if isinstance(sets, PerGroup) and all(
        _is_option(arm, group) for group, arms in sets.groups.items() for arm in arms
    ):
        return list(sets.arms)
    return None


def _is_option(arm: Hashable, group: Hashable) -> bool:
    return isinstance(arm, tuple) and len(arm) == 2 and arm[0] == group
