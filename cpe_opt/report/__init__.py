"""Pictures of a study: matplotlib figures, and one HTML page that holds them all.

Each function takes a `Study` or a `Result`. Each `plot_` function draws on `figure`, an empty figure or
subfigure, or else on a new pyplot figure, and returns it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cpe_opt.report.view import Shade, View
from cpe_opt.tables.files import whole_file
from cpe_solvers.errors import Error

if TYPE_CHECKING:
    from cpe_opt.report.style import Canvas
    from cpe_opt.study import Result, Study

__all__ = ["plot_arms", "plot_progress", "plot_rivals", "plot_structure", "write_html"]


def write_html(source: Study | Result, path: str | os.PathLike[str], title: str | None = None) -> Path:
    """Write the verdict, the pictures and a table of the arms as one page that needs no other file.

    >>> import pathlib, tempfile, cpe_opt as cpe
    >>> result = cpe.explore(cpe.TopK([1, 2, 3], 1), lambda trial: trial.arm, goal="max", budget=30)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cpe.report.write_html(result, pathlib.Path(folder, "report.html")).name
    'report.html'
    """
    view, path = _view(source), Path(path)
    from cpe_opt.report import page

    with whole_file(path) as draft:
        draft.write_text(page.render(view, title), encoding="utf-8")
    return path


def plot_rivals(source: Study | Result, *, figure: Canvas | None = None) -> Canvas:
    """The closest rivals' leads over the answer, with their bounds, against the tolerance."""
    view = _view(source)
    from cpe_opt.report import charts, style

    return style.paint(charts.rivals(view), figure)


def plot_arms(source: Study | Result, *, figure: Canvas | None = None) -> Canvas:
    """Each arm's estimate, sample count and state, best first."""
    view = _view(source)
    from cpe_opt.report import charts, style

    return style.paint(charts.arms(view), figure)


def plot_progress(source: Study | Result, *, figure: Canvas | None = None) -> Canvas:
    """The loss bound and the number of open arms after each round."""
    view = _view(source)
    from cpe_opt.report import charts, style

    return style.paint(charts.progress(view), figure)


def plot_structure(
    source: Study | Result,
    shade: Shade = "estimate",
    *,
    positions: Mapping[Any, tuple[float, float]] | None = None,
    figure: Canvas | None = None,
) -> Canvas:
    """The grid or the graph with the chosen set marked, shaded by "estimate" or by "samples".

    `positions` maps each node of a path's or a tree's graph to its (x, y).
    """
    view = _view(source)
    from cpe_opt.report import structure, style

    if (picture := structure.picture(view, shade, positions)) is None:
        raise Error(f"{view.sets!r} is neither a grid nor a graph; plot_arms shows any set")
    return style.paint(picture, figure)


def _view(source: Study | Result) -> View:
    if find_spec("matplotlib") is None:
        raise Error('pictures need matplotlib: install the plot extra, or run "pip install matplotlib"')
    return View(source)
