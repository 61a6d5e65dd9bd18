"""The picture of a set whose arms are the cells of a grid."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from cpe_opt.report import style
from cpe_opt.report.view import Standing, View, name
from cpe_opt.sets.graphs import Pair, number_nodes
from cpe_solvers.arrays import Integers

_MOST_PIXELS = 300  # along a side; past it, cells share a pixel
_MOST_LABELS = 20
_LONGEST_LABEL = 16
_GRID_POINTS = 290  # about the width left for the cells
_CHARACTER_POINTS = 5.6
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2


def picture(view: View, shading: style.Shading, cells: Sequence[Pair]) -> style.Picture:
    grid = _Grid(cells)
    return style.Picture(view, grid.height, partial(_draw, view, shading, grid))


class _Grid:
    """Where each arm lies, and how much room there is, in points."""

    def __init__(self, cells: Sequence[Pair]) -> None:
        self.row, self.rows = number_nodes(cell[0] for cell in cells)
        self.column, self.columns = number_nodes(cell[1] for cell in cells)
        self.cell_width = _GRID_POINTS / len(self.columns)
        self.cell_height = min(float(np.clip(self.cell_width, 18, 34)), _GRID_POINTS / len(self.rows))
        self.side = min(self.cell_width, self.cell_height)
        label = _CHARACTER_POINTS * max(len(name(column, _LONGEST_LABEL)) for column in self.columns)
        self.slanted = label > _GRID_POINTS / min(len(self.columns), _MOST_LABELS)
        self.height = 1.45 + (len(self.rows) * self.cell_height + self.slanted * 0.7 * label) / 72


def _draw(view: View, shading: style.Shading, grid: _Grid, figure: style.Canvas) -> None:
    axes = figure.subplots()
    shown = _fill_cells(axes, shading, grid)
    shading.add_scale(figure, axes)
    if roomy := grid.side >= 11:
        axes.hlines(np.arange(len(grid.rows)) + 0.5, -0.5, len(grid.columns), "white", linewidth=1.5)
        axes.vlines(np.arange(len(grid.columns)) + 0.5, -0.5, len(grid.rows), "white", linewidth=1.5)
        outlines = np.column_stack([grid.column, grid.row])[view.chosen, None] + _CORNERS
        axes.add_collection(
            PolyCollection(list(outlines), fc="none", ec=style.CHOSEN, lw=2, zorder=2, clip_on=False)
        )
    numbered = roomy and _write_values(axes, shading, grid, shown)

    _mark_standings(figure, axes, view, grid, numbered)

    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if grid.slanted else {}
    _label(axes.xaxis, grid.columns, **slant)
    _label(axes.yaxis, grid.rows)
    axes.set(xlim=(-0.5, len(grid.columns) - 0.5), ylim=(len(grid.rows) - 0.5, -0.5), frame_on=False)


def _mark_standings(figure: style.Canvas, axes: Axes, view: View, grid: _Grid, numbered: bool) -> None:
    """Of the arms not chosen, the commoner kind goes unmarked. Markers move aside for numbers."""
    x = grid.column + numbered * (6.5 / grid.cell_width - 0.5)
    y = grid.row + numbered * (6.5 / grid.cell_height - 0.5)
    unmarked = max(Standing.OUT, Standing.CONTENDING, key=lambda standing: (view.standing == standing).sum())
    handles: list[Artist] = []
    for standing, members in view.standings():
        if standing == unmarked:
            handles.insert(0, Patch(color="none", label=f"unmarked: {view.wording[standing]}"))
            continue
        least = 4.5 if standing.is_chosen and members.sum() <= _MOST_PIXELS else 1.5
        size = 5 if numbered else float(np.clip(0.45 * grid.side, least, 7))
        if size >= 4:  # a white rim, to stand out on dark cells
            rim = style.mark(axes, view, standing, x[members], y[members], size)
            rim.set(markeredgecolor="white", markeredgewidth=size / 2, label="_rim")
        handles.append(style.mark(axes, view, standing, x[members], y[members], size))
    style.add_legend(figure, handles)


def _fill_cells(axes: Axes, shading: style.Shading, grid: _Grid) -> Integers:
    """Where arms share a cell or a pixel, the darkest shows. Returns the arms that show."""
    height, width = min(len(grid.rows), _MOST_PIXELS), min(len(grid.columns), _MOST_PIXELS)
    pixel = grid.row * height // len(grid.rows) * width + grid.column * width // len(grid.columns)
    darkest_first = shading.lightest_first()[::-1]
    shown: Integers = darkest_first[np.unique(pixel[darkest_first], return_index=True)[1]]
    image = np.ones((height * width, 4))
    image[pixel[shown]] = shading.colours[shown]
    extent = (-0.5, len(grid.columns) - 0.5, len(grid.rows) - 0.5, -0.5)
    axes.imshow(image.reshape(height, width, 4), extent=extent, aspect="auto", interpolation="none")
    return shown


def _write_values(axes: Axes, shading: style.Shading, grid: _Grid, shown: Integers) -> bool:
    """Write each cell's number in it, if they all fit."""
    texts = [shading.write(value) for value in shading.values[shown]]
    if not 0 < max(map(len, texts)) * _CHARACTER_POINTS <= grid.cell_width - 10 or grid.cell_height < 13:
        return False
    for arm, text in zip(shown, texts, strict=True):
        colour = "white" if shading.darkness[arm] > 0.55 else style.INK
        axes.text(
            grid.column[arm],
            grid.row[arm],
            text,
            ha="center",
            va="center_baseline",
            size=9,
            color=colour,
            in_layout=False,
        )
    return True


def _label(axis: Axis, labels: Sequence[Hashable], **text: object) -> None:
    step = math.ceil(len(labels) / _MOST_LABELS)
    style.name_ticks(axis, range(0, len(labels), step), labels[::step], _LONGEST_LABEL, **text)
