"""The picture of what a certificate compares: each rival's lead over the answer, against the tolerance."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from cpe_opt.report import style
from cpe_opt.report.view import Rival, Standing, View
from cpe_opt.study.answer import Status

_LOOKS = {
    Status.IN_THE_RUNNING: style.MARKERS[Standing.CONTENDING],
    Status.WITHIN_TOLERANCE: {"marker": "s", "mfc": "white", "mec": style.PROVEN},
    Status.RULED_OUT: style.MARKERS[Standing.OUT],
}


def picture(view: View) -> style.Picture:
    return style.Picture(view, 1.7 + 0.22 * max(len(view.closest_rivals), 2), partial(_draw, view))


def _draw(view: View, figure: style.Canvas) -> None:
    axes, rivals = figure.subplots(), view.closest_rivals
    axes.set_xlabel("Lead over the answer (right is better)")
    style.name_ticks(axes.yaxis, range(len(rivals)), (rival.name for rival in rivals), longest=26)
    axes.set_ylim(max(len(rivals), 1) - 0.4, -0.6)
    if all(np.isnan(rival.gap) for rival in rivals):
        axes.set_xticks([])
        style.leave_empty(axes, "Nothing to compare yet" if rivals else "No other set is feasible")
        return

    tolerance = view.settings.tolerance if view.certifies else 0.0
    left, right = _reach(rivals, tolerance)
    axes.set_xlim(left, right)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x")
    axes.axvline(0, color=style.CHOSEN, linewidth=1.2)
    handles: list[Artist] = []
    if tolerance:
        axes.axvspan(0, tolerance, color=style.PROVEN, alpha=0.1, linewidth=0)
        label = f"tolerance {tolerance:g}"
        handles.append(axes.axvline(tolerance, color=style.INK, linestyle="--", linewidth=1, label=label))
    for status in reversed(Status):
        if rows := [row for row, rival in enumerate(rivals) if rival.status == status]:
            handles.append(_draw_rows(axes, [rivals[row] for row in rows], rows, status))
    if view.certifies:
        style.add_legend(figure, handles)


def _draw_rows(axes: Axes, rivals: list[Rival], rows: list[int], status: Status) -> Artist:
    """A marker at each estimate, and a line on to its bound. What lies past an edge is an arrow there."""
    (left, right), look = axes.get_xlim(), _LOOKS[status]
    leads, bounds = np.array([(-rival.gap, rival.bound) for rival in rivals]).T
    plot = partial(axes.plot, linestyle="", ms=6, mew=1.4, clip_on=False, color=look["mec"])
    if status != Status.RULED_OUT:
        starts = np.nan_to_num(leads, nan=left).clip(left)
        axes.hlines(rows, starts, bounds.clip(max=right), color=look["mec"], alpha=0.5, linewidth=2)
        plot(np.where(bounds <= right, bounds, np.nan), rows, marker="|", label="_bound")
        plot(np.where(bounds > right, right, np.nan), rows, marker="4", ms=9, label="_beyond")
    plot(np.where(leads < left, left, np.nan), rows, marker="3", ms=9, label="_beyond")
    return plot(np.where(leads >= left, leads, np.nan), rows, label=str(status), **look)[0]


def _reach(rivals: list[Rival], tolerance: float) -> tuple[float, float]:
    """Wide enough for the open rivals. Those ruled out by far must not squeeze them together."""
    gaps, bounds, statuses = np.array([(rival.gap, rival.bound, rival.status) for rival in rivals]).T
    right = max(tolerance, -np.nanmin(gaps), bounds[np.isfinite(bounds)].max(initial=0))
    known = np.sort(gaps[~np.isnan(gaps)])
    needed = max(known[0], gaps[~np.isnan(gaps) & (statuses != Status.RULED_OUT)].max(initial=0), right)
    left = max(0, known[known <= 8 * (needed or known[-1])].max(initial=0))
    room = 0.08 * (left + right or 1)
    return -left - room, right + room * (4 if np.isinf(bounds).any() else 1)
