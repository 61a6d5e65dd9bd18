"""The picture of each arm's estimate, sample count and state."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from cpe_opt.report import style
from cpe_opt.report.view import View
from cpe_solvers.arrays import Integers

MOST_NAMED = 50
# Past this the ranks go on a logarithmic axis, where the few arms at the top stay apart.
_MOST_EVENLY_SPACED = 400


def picture(view: View) -> style.Picture:
    count = len(view.arms)
    return style.Picture(max(2.6, 1.2 + 0.18 * count) if count <= MOST_NAMED else 4.4, partial(_draw, view))


def _draw(view: View, figure: style.Canvas) -> None:
    named = len(view.arms) <= MOST_NAMED
    order = view.ranked(view.groups() if named else None)
    rank = np.argsort(order) + 1
    estimates, samples = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1], gridspec_kw={"wspace": 0.06})
    estimates.set_xlabel(view.estimate_title)
    estimates.locator_params(axis="x", nbins=4)
    samples.set_xlabel("Samples")
    samples.tick_params(axis="y", length=0)
    for axes in (estimates, samples):
        axes.grid(axis="x")

    size, handles = 6 if named else 4, []
    for standing, members in view.standings():
        handles.append(style.mark(estimates, view, standing, view.estimate[members], rank[members], size))
        if named:
            samples.barh(rank[members], view.samples[members], 0.6, color=style.COLOURS[standing])
        else:
            style.mark(samples, view, standing, view.samples[members], rank[members], size)
    style.add_legend(figure, handles)

    style.count_ticks(samples.xaxis, bins=3)
    samples.set_xlim(0, 1.08 * max(1, int(view.samples.max())))
    if not view.samples.any():
        estimates.set_xticks([])
        style.leave_empty(estimates, "No measurements yet")
    elif named:
        _draw_intervals(estimates, view, rank)
    if named:
        _name_rows(estimates, samples, view, order)
    else:
        _number_rows(estimates, len(order))


def _draw_intervals(axes: Axes, view: View, rank: Integers) -> None:
    """Wide intervals run off the edge, with no cap, so as not to squeeze the estimates together."""
    if view.intervals is None:
        return
    seen = view.samples > 0
    least, most = view.estimate[seen].min(), view.estimate[seen].max()
    room = 0.4 * (most - least or abs(most) or 1)
    low, high = ends = np.clip(view.intervals[seen], least - room, most + room).T
    colours = [style.COLOURS[standing] for standing in view.standing[seen]]
    axes.hlines(rank[seen], low, high, colors=colours, alpha=0.4, linewidth=2, zorder=1.5)
    for end, true_end in zip(ends, view.intervals[seen].T, strict=True):
        axes.scatter(
            np.where(end == true_end, end, np.nan), rank[seen], 25, colours, marker="|", linewidths=0.8
        )
    axes.set_xlim(max(axes.get_xlim()[0], least - room), min(axes.get_xlim()[1], most + room))


def _name_rows(estimates: Axes, samples: Axes, view: View, order: Integers) -> None:
    style.name_ticks(estimates.yaxis, range(1, len(order) + 1), (view.arms[arm] for arm in order), longest=22)
    estimates.set_ylim(len(order) + 0.6, 0.4)
    for last_of_group in np.flatnonzero(np.diff(view.groups()[order])):
        for axes in (estimates, samples):
            axes.axhline(last_of_group + 1.5, color=style.OUT, linewidth=0.5)


def _number_rows(axes: Axes, count: int) -> None:
    axes.set_ylabel(f"Rank among {count:,} arms")
    if count > _MOST_EVENLY_SPACED:
        axes.set(yscale="log", ylim=(1.2 * count, 0.8))
        style.log_ticks(axes.yaxis, 1, count)
    else:
        axes.set_ylim(1.02 * count + 1, -0.02 * count)
        axes.set_yticks([1, *(tick for tick in axes.get_yticks() if 1 < tick <= count)])
