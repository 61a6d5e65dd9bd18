"""The picture of a set whose arms are the edges of a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import Normal, Stroke
from scipy.sparse import csgraph, csr_array

from cpe_opt.report import style
from cpe_opt.report.view import View, name
from cpe_opt.sets import Path, SpanningTree
from cpe_opt.sets.graphs import number_nodes
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.errors import Error

_MOST_NAMED_NODES = 30
_MOST_DETAILED_EDGES = 150  # bowed apart where they share their ends, and given arrows
_MOST_EDGES = 20_000  # besides the chosen ones
_MOST_CASED = 500
_CASING = "#f5a25d"  # light enough for any shade to show inside it
_UNBROKEN = {"dash_offset": 0, "dash_list": None}
_ARROW: dict[str, Any] = {
    "units": "inches",
    "width": 0.02,
    "scale": 8.5,
    "pivot": "mid",
    "headwidth": 5,
    "headlength": 6,
    "headaxislength": 5,
}
_PIVOTS = 30
_MOST_REFINED = 200
_REFINEMENTS = 150

_Links: TypeAlias = "csr_array[np.float64, tuple[int, int]]"


def picture(
    view: View, shading: style.Shading, sets: Path | SpanningTree, positions: Mapping[Any, Any] | None
) -> style.Picture:
    graph = _Graph(sets, view.chosen, positions)
    width, height = np.ptp(graph.points, axis=0)
    return style.Picture(
        view, 1.2 + 4 * float(np.clip(height / (width or 1), 0.55, 0.9)), partial(_draw, view, shading, graph)
    )


class _Graph:
    def __init__(self, sets: Path | SpanningTree, chosen: Mask, positions: Mapping[Any, Any] | None) -> None:
        ends, self.nodes = number_nodes(chain.from_iterable(sets.edges.values()))
        self.ends = ends.reshape(-1, 2)
        self.directed = isinstance(sets, Path) and sets.directed
        self.terminals = (
            (self.nodes.index(sets.source), self.nodes.index(sets.target)) if isinstance(sets, Path) else None
        )
        self.points = (
            place_nodes(self.ends, chosen, self.terminals)
            if positions is None
            else _read_positions(positions, self.nodes)
        )
        self.detailed = len(self.ends) <= _MOST_DETAILED_EDGES
        self.curves = _bowed(self.points, self.ends) if self.detailed else self.points[self.ends]
        self.pen = float(np.clip(9 / len(self.ends) ** 0.5, 0.25, 1.3))  # the unit of line widths, in points


def _draw(view: View, shading: style.Shading, graph: _Graph, figure: style.Canvas) -> None:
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


def _draw_edges(
    axes: Axes, view: View, shading: style.Shading, graph: _Graph, drawn: Integers
) -> list[Line2D]:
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
    axes.quiver(*at.T, *heading.T, color=colours, angles="xy", zorder=3, in_layout=False, **_ARROW)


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
    for number in np.flatnonzero(~np.isfinite(points).all(axis=1))[:1]:
        raise Error(f"positions needs two finite numbers for node {nodes[number]!r}")
    return points


def place_nodes(ends: Integers, chosen: Mask, terminals: tuple[int, int] | None) -> Vector:
    """An (x, y) for each node; `ends` has a row per edge. A path's terminals lie left and right.

    Distances on the page follow distances in hops. NetworkX's layout of that kind takes seconds at 900 nodes.
    """
    count = int(ends.max()) + 1
    links = _links(ends, count)
    if links.nnz > 0.7 * count * (count - 1):  # nearly complete: on a circle, no edge passes through a node
        order = np.arange(count)
        if terminals is None:  # in depth-first order, a tree's edges do not cross
            order = np.argsort(csgraph.depth_first_order(_links(ends[chosen], count), 0)[0])
        points = np.exp(2j * np.pi * order / count)
    else:
        points = _project(links, count)
        if count <= _MOST_REFINED:
            points = _refine(points, _hops(links, np.arange(count)))
    if terminals is not None:
        source, target = terminals
        points = points * np.exp(-1j * np.angle(points[target] - points[source]))
    return np.column_stack([points.real, points.imag]).astype(float)


def _links(ends: Integers, count: int) -> _Links:
    both_ways = np.vstack([ends, ends[:, ::-1]])
    return csr_array((np.ones(len(both_ways)), (both_ways[:, 0], both_ways[:, 1])), shape=(count, count))


def _hops(links: _Links, sources: Integers) -> Vector:
    """Nodes out of reach lie just beyond the farthest."""
    hops: Vector = csgraph.dijkstra(links, unweighted=True, indices=sources)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    return hops


def _project(links: _Links, count: int) -> np.ndarray:
    """Multidimensional scaling of the distances to a few far-apart nodes. Points are complex numbers."""
    rows = [_hops(links, np.array([0]))[0]]
    nearest = rows[0]
    for _ in range(min(_PIVOTS, count) - 1):
        rows.append(_hops(links, np.array([nearest.argmax()]))[0])
        nearest = np.minimum(nearest, rows[-1])
    squares = np.array(rows).T ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    axes, lengths, _ = np.linalg.svd(squares, full_matrices=False)
    points = axes[:, :2] * np.sqrt(lengths[:2]) @ [1, 1j]
    # Nodes with the same neighbours would coincide.
    jitter = np.random.default_rng(0).normal(size=(count, 2)) @ [1, 1j]
    return np.asarray(points * (rows[1].max() / (2 * np.abs(points).max())) + 0.1 * jitter)


def _refine(points: np.ndarray, hops: Vector) -> np.ndarray:
    """Stress majorisation, with weights of 1 / hops²."""
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in range(_REFINEMENTS):
        apart = points[:, None] - points
        points = inverse @ (weights * hops / np.maximum(np.abs(apart), 1e-9) * apart).sum(axis=1)
    return points
