"""What all pictures share: colours, markers, ticks and the treatment of users' text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from cpe_opt.report.view import Standing, View, name

Canvas: TypeAlias = Figure | SubFigure

# Inches. Narrow enough to read when a phone scales it down; a desktop shows two abreast.
WIDTH = 5.2
# More marks than this go into a bitmap inside the SVG, to keep pages small and quick.
MOST_VECTOR_MARKS = 1500

# Vermilion, blue and green are from the Okabe-Ito palette for colour-blind readers.
CHOSEN, OPEN, PROVEN = "#d55e00", "#0072b2", "#009e73"
OUT, INK, FAINT = "#8a939c", "#1f2933", "#e3e7eb"
COLOURS = {Standing.IN: CHOSEN, Standing.LEADING: CHOSEN, Standing.CONTENDING: OPEN, Standing.OUT: OUT}
MARKERS: dict[Standing, dict[str, Any]] = {
    Standing.IN: {"marker": "o", "mfc": CHOSEN, "mec": CHOSEN},
    Standing.LEADING: {"marker": "o", "mfc": "white", "mec": CHOSEN},
    Standing.CONTENDING: {"marker": "^", "mfc": "white", "mec": OPEN},
    Standing.OUT: {"marker": "x", "mec": OUT},
}
# Keywords for any text that holds a user's label, in which "$" is only a dollar sign.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

# Fonts that macOS, Windows and Linux have for the scripts that matplotlib's own font lacks.
_WIDE_FONTS = ("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "Noto Sans CJK JP")
_THEME: dict[Any, Any] = {
    "font.size": 10,
    "axes.labelsize": 10,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.edgecolor": OUT,
    "grid.color": FAINT,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
}


@dataclass(frozen=True)
class Picture:
    """How to draw something, and the height in inches that it wants."""

    view: View
    height: float
    draw: Callable[[Canvas], None]

    @property
    def figure_options(self) -> dict[str, Any]:
        return {"figsize": (WIDTH, self.height), "layout": "constrained"}


def paint(picture: Picture, figure: Canvas | None) -> Canvas:
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(**picture.figure_options)
    installed = set(font_manager.get_font_names())
    fonts = [*mpl.rcParams["font.family"], *(font for font in _WIDE_FONTS if font in installed)]
    with mpl.rc_context(_THEME | {"font.family": fonts}):
        picture.draw(figure)
        if picture.view.result.replayed:
            figure.suptitle("Replay: recorded values, not measurements", size=9, color=CHOSEN)
    return figure


def mark(axes: Axes, view: View, standing: Standing, x: Any, y: Any, size: float) -> Line2D:
    """Put the marker of a standing at each point."""
    (line,) = axes.plot(x, y, linestyle="", ms=size, mew=min(1.4, size / 4), **MARKERS[standing])
    line.set(
        clip_on=False, in_layout=False, label=view.wording[standing], rasterized=len(x) > MOST_VECTOR_MARKS
    )
    return line


def add_legend(figure: Canvas, handles: Sequence[Artist]) -> None:
    """`handles` are in the order of drawing, the chosen last."""
    legend = figure.legend(
        handles=handles[::-1],
        loc="outside lower center",
        ncols=4 if sum(len(str(handle.get_label())) for handle in handles) < 54 else 2,
        columnspacing=1,
        handletextpad=0.4,
        handlelength=1.4,
    )
    for line in legend.get_lines():
        line.set(markersize=6, markeredgewidth=1.4, rasterized=False)


def name_ticks(
    axis: Axis, places: Iterable[float], labels: Iterable[object], longest: int, **text: Any
) -> None:
    axis.set_ticks(list(places), [name(label, longest) for label in labels], **LITERAL, **text)
    axis.set_tick_params(length=0)


def count_ticks(axis: Axis, bins: int = 4) -> None:
    """Whole numbers on a linear axis, as 500, 20k or 3M."""
    axis.set_major_locator(ticker.MaxNLocator(bins, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter(ticker.EngFormatter(sep=""))


def log_ticks(axis: Axis, low: float, high: float, counts: bool = True) -> None:
    """Plain numbers on a logarithmic axis, at 1, 2 and 5 if it spans few decades."""
    axis.set_major_locator(
        ticker.LogLocator(subs=(1, 2, 5) if np.log10(high / low) < 2.2 else (1,), numticks=7)
    )
    axis.set_major_formatter(ticker.EngFormatter(sep="") if counts else ticker.StrMethodFormatter("{x:,.9g}"))
    axis.set_minor_locator(ticker.NullLocator())


def leave_empty(axes: Axes, reason: str) -> None:
    axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center", color=OUT)
    axes.grid(False)
