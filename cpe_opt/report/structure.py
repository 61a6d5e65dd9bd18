"""The picture of the chosen set within its grid or its graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import Normal, Stroke

from cpe_opt.report import style
from cpe_opt.report.layout import place_nodes
from cpe_opt.report.style import Canvas, Picture
from cpe_opt.report.view import Shade, Standing, View, name
from cpe_opt.sets import Assignment, Biclique, DecisionSet, Path, PerGroup, SpanningTree
from cpe_opt.sets.graphs import Pair, number_nodes
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.errors import Error

_BLUES = mpl.colormaps["Blues"](np.linspace(0.17, 0.95, 256))

# Grids
_MOST_PIXELS = 300  # along a side; past it, cells share a pixel
_MOST_LABELS = 20
_LONGEST_LABEL = 16
_GRID_POINTS = 290  # about the width left for the cells
_CHARACTER_POINTS = 5.6
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2

# Graphs
_MOST_NAMED_NODES = 30
_MOST_DETAILED_EDGES = 150  # bowed apart where they share their ends, and given arrows
_MOST_EDGES = 20_000  # besides the chosen ones
_MOST_CASED = 500
_CASING = "#f5a25d"  # light enough for any shade to show inside it
_UNBROKEN = {"dash_offset": 0, "dash_list": None}
_ARROW: dict[str, Any] = {"units": "inches", "width": 0.02, "scale": 8.5, "pivot": "mid", "angles": "xy"}
_ARROW |= {"headwidth": 5, "headlength": 6, "headaxislength": 5}


def picture(view: View, shade: Shade, positions: Mapping[Any, Any] | None = None) -> Picture | None:
    """None for a set with no structure to draw."""
    sets, shading = view.sets, Shading(view, shade)
    if isinstance(sets, Path | SpanningTree):
        graph = _Graph(sets, view.chosen, positions)
        return Picture(view, graph.height, partial(_draw_graph, view, shading, graph))
    if positions is not None:
        raise Error(f"positions are for the nodes of a path or a tree, and {sets!r} has none")
    if (cells := _cells(sets)) is None:
        return None
    grid = _Grid(cells)
    return Picture(view, grid.height, partial(_draw_grid, view, shading, grid))


class Shading:
    """The colour scale of grids and graphs: darker is better, or more sampled."""

    def __init__(self, view: View, shade: Shade) -> None:
        if shade not in ("estimate", "samples"):
            raise Error(f'shade must be "estimate" or "samples", not {shade!r}')
        self.counts = shade == "samples"
        self._title = "Samples" if self.counts else view.estimate_title
        self.values: Vector = np.where(
            view.samples > 0, view.samples if self.counts else view.estimate, np.nan
        )
        self.write = _write_count if self.counts else view.number_format(2)

        known = self.values[view.samples > 0]
        low, high = (known.min(), known.max()) if known.size else (0.0, 1.0)
        low = 0.0 if self.counts else low
        spare = (abs(high) or 1.0) / 10 if low == high else 0.0
        self._norm = Normalize(low - spare, high + spare)
        self._reversed = not self.counts and view.settings.goal == "min"
        fraction = (self.values - low + spare) / (high - low + 2 * spare)
        # From 0 to 1; NaN for an arm with no data.
        self.darkness: Vector = 1 - fraction if self._reversed else fraction
        self.colours: Vector = ListedColormap(_BLUES).with_extremes(bad=style.FAINT)(self.darkness)

    def lightest_first(self) -> np.ndarray:
        return np.argsort(np.nan_to_num(self.darkness, nan=-1), kind="stable")

    def add_scale(self, figure: Canvas, axes: Axes) -> None:
        if np.isnan(self.values).all():
            axes.set_title("No measurements yet", color=style.OUT)
            return
        scale = ScalarMappable(self._norm, ListedColormap(_BLUES[::-1] if self._reversed else _BLUES))
        bar = figure.colorbar(
            scale, ax=axes, location="top", shrink=0.7, aspect=30, pad=0.03, label=self._title
        )
        bar.ax.spines[:].set_visible(False)
        if self.counts:
            style.count_ticks(bar.ax.xaxis)
        else:
            bar.ax.locator_params(axis="x", nbins=5)


def _write_count(count: float) -> str:
    """In at most four characters, to fit a cell."""
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * unit:
            return f"{count / unit:.{int(count < 9.95 * unit)}f}{suffix}"
    return "" if np.isnan(count) else f"{count:.0f}"


# Grids


def _cells(sets: DecisionSet) -> list[Any] | None:
    """Each arm's row and column."""
    if isinstance(sets, Assignment):
        return list(sets.edges.values())
    if isinstance(sets, Biclique):
        return list(sets.cells.values())
    if isinstance(sets, PerGroup) and all(
        isinstance(arm, tuple) and len(arm) == 2 and arm[0] == group
        for group, arms in sets.groups.items()
        for arm in arms
    ):
        return list(sets.arms)
    return None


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


def _draw_grid(view: View, shading: Shading, grid: _Grid, figure: Canvas) -> None:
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


def _mark_standings(figure: Canvas, axes: Axes, view: View, grid: _Grid, numbered: bool) -> None:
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


def _fill_cells(axes: Axes, shading: Shading, grid: _Grid) -> Integers:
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


def _write_values(axes: Axes, shading: Shading, grid: _Grid, shown: Integers) -> bool:
    """Write each cell's number in it, if they all fit."""
    texts = [shading.write(value) for value in shading.values[shown]]
    if not 0 < max(map(len, texts)) * _CHARACTER_POINTS <= grid.cell_width - 10 or grid.cell_height < 13:
        return False
    for arm, text in zip(shown, texts, strict=True):
        colour = "white" if shading.darkness[arm] > 0.55 else style.INK
        x, y = grid.column[arm], grid.row[arm]
        axes.text(x, y, text, ha="center", va="center_baseline", size=9, color=colour, in_layout=False)
    return True


def _label(axis: Axis, labels: Sequence[Hashable], **text: object) -> None:
    step = math.ceil(len(labels) / _MOST_LABELS)
    style.name_ticks(axis, range(0, len(labels), step), labels[::step], _LONGEST_LABEL, **text)


# Graphs


class _Graph:
    def __init__(self, sets: Path | SpanningTree, chosen: Mask, positions: Mapping[Any, Any] | None) -> None:
        ends, self.nodes = number_nodes(chain.from_iterable(sets.edges.values()))
        self.ends = ends.reshape(-1, 2)
        self.directed = isinstance(sets, Path) and sets.directed
        self.terminals = None
        if isinstance(sets, Path):
            self.terminals = self.nodes.index(sets.source), self.nodes.index(sets.target)
        if positions is None:
            self.points = place_nodes(self.ends, chosen, self.terminals)
        else:
            self.points = _read_positions(positions, self.nodes)
        self.detailed = len(self.ends) <= _MOST_DETAILED_EDGES
        self.curves = _bowed(self.points, self.ends) if self.detailed else self.points[self.ends]
        self.pen = float(np.clip(9 / len(self.ends) ** 0.5, 0.25, 1.3))  # the unit of line widths, in points
        width, height = np.ptp(self.points, axis=0)
        self.height = 1.2 + 4 * float(np.clip(height / (width or 1), 0.55, 0.9))


def _draw_graph(view: View, shading: Shading, graph: _Graph, figure: Canvas) -> None:
    axes = figure.subplots()
    axes.set_axis_off()
    shading.add_scale(figure, axes)
    drawn = shading.lightest_first()
    if len(drawn) > _MOST_EDGES:
        drawn = drawn[-_MOST_EDGES:]
        axes.set_title(f"Of {len(view.arms):,} edges, the {_MOST_EDGES:,} darkest are shaded", size=9)
    if view.chosen.sum() <= _MOST_CASED:
        style.add_legend(figure, _draw_edges(axes, view, shading, graph, drawn))
    else:  # too fine for dashes and casings: a chosen edge shows either its count or that it is chosen
        _add_lines(
            axes, graph.curves[drawn], colors=shading.colours[drawn], lw=graph.pen * (1 + 3 * shading.counts)
        )
        if not shading.counts:
            _add_lines(axes, graph.curves[view.chosen], colors=style.CHOSEN, lw=3 * graph.pen)
            style.add_legend(figure, [Line2D([], [], color=style.CHOSEN, lw=3, label="chosen")])
    if graph.directed and graph.detailed:
        _draw_arrows(axes, graph, shading.colours)
    _draw_nodes(axes, graph)
    axes.margins(0.08)
    axes.autoscale_view()  # now, or the layout would measure the names against stale limits


def _draw_edges(axes: Axes, view: View, shading: Shading, graph: _Graph, drawn: Integers) -> list[Line2D]:
    """Darker edges are thicker, open ones are dashed, and chosen ones have a casing. Returns the key."""
    widths, key = graph.pen * (0.9 + 1.6 * np.nan_to_num(shading.darkness)), []
    for standing, members in view.standings():
        dashes: Any = (0, (2, 1.2)) if standing.is_open else "solid"
        arms, casing = drawn[members[drawn]], []
        if standing.is_chosen:
            arms = np.flatnonzero(members)
            _add_lines(axes, graph.curves[arms], colors=_CASING, lw=widths[arms] + max(3.6 * graph.pen, 2.4))
            casing = [Stroke(linewidth=6, foreground=_CASING, dashes=_UNBROKEN, capstyle="butt"), Normal()]
        else:  # in a dense graph they would bury the chosen edges
            widths[arms] *= np.clip(2.5 * len(graph.nodes) / len(graph.ends), 0.3, 1)
        _add_lines(axes, graph.curves[arms], colors=shading.colours[arms], lw=widths[arms], ls=dashes)
        key.append(
            Line2D([], [], color=style.OPEN, ls=dashes, path_effects=casing, label=view.wording[standing])
        )
    return key


def _add_lines(axes: Axes, curves: Vector, **options: Any) -> None:
    rasterized = len(curves) > style.MOST_VECTOR_MARKS
    axes.add_collection(LineCollection(list(curves), rasterized=rasterized, **options))


def _draw_arrows(axes: Axes, graph: _Graph, colours: Vector) -> None:
    """Past the middle of each edge, where two that cross do not share a place."""
    at, heading = graph.curves[:, 6], graph.curves[:, 7] - graph.curves[:, 5]
    heading /= np.maximum(np.hypot(*heading.T), 1e-300)[:, None]
    axes.quiver(*at.T, *heading.T, color=colours, zorder=3, in_layout=False, **_ARROW)


def _draw_nodes(axes: Axes, graph: _Graph) -> None:
    count, terminals = len(graph.nodes), graph.terminals or ()
    if count <= style.MOST_VECTOR_MARKS:
        axes.plot(*graph.points.T, "o", ms=np.clip(25 / count**0.5, 1, 4), mew=0, color=style.INK, zorder=4)
    else:
        axes.update_datalim(graph.points)
    for node in range(count) if count <= _MOST_NAMED_NODES else terminals:
        fill, ink = (style.INK, "white") if node in terminals else ("white", style.INK)
        box = {"boxstyle": "round,pad=0.25", "fc": fill, "ec": style.OUT, "lw": 0.6}
        x, y = graph.points[node]
        label = name(graph.nodes[node], 12)
        axes.text(
            x, y, label, ha="center", va="center", size=8.5, color=ink, bbox=box, zorder=5, **style.LITERAL
        )


def _bowed(points: Vector, ends: Integers) -> Vector:
    """A parabola for each edge, straight unless another edge joins the same nodes."""
    pairs = [(min(pair), max(pair)) for pair in ends.tolist()]
    totals, seen, bows = Counter(pairs), Counter[tuple[int, int]](), []
    for pair in pairs:
        bows.append((seen[pair] - (totals[pair] - 1) / 2) * 0.3 / totals[pair])
        seen[pair] += 1
    start, span = points[ends[:, 0]], points[ends[:, 1]] - points[ends[:, 0]]
    sideways = span[:, ::-1] * (-1, 1) * (np.sign(ends[:, 1] - ends[:, 0]) * bows)[:, None]
    along = np.linspace(0, 1, 10)[:, None]
    return np.asarray(start[:, None] + along * span[:, None] + 4 * along * (1 - along) * sideways[:, None])


def _read_positions(positions: Mapping[Any, Any], nodes: Sequence[Hashable]) -> Vector:
    points = np.empty((len(nodes), 2))
    for number, node in enumerate(nodes):
        try:
            x, y = positions[node]
            points[number] = x, y
        except (LookupError, TypeError, ValueError):
            points[number] = np.nan
        if not np.isfinite(points[number]).all():
            raise Error(f"positions needs two finite numbers for node {node!r}")
    return points
