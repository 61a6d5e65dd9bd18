"""The picture of each arm's estimate, sample count and state."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from cpe_opt.report import style
from cpe_opt.report.view import View
from cpe_solvers.arrays import Integers

_MOST_NAMED = 30
_NAMED_AMONG_MANY = 20
_OVERVIEW_HEIGHT = 2.2
# Past this the ranks go on a logarithmic axis, where the few arms at the top stay apart.
_MOST_EVENLY_SPACED = 400


def picture(view: View) -> style.Picture:
    """All arms by name or, if they are many, the closest to the cut by name and below them all by rank."""
    many = len(view.arms) > _MOST_NAMED
    named = view.ranked(view.groups())
    if many:
        named = named[np.isin(named, view.closest_arms(_NAMED_AMONG_MANY))]
    heights = [max(1.4, 0.18 * len(named)), *[_OVERVIEW_HEIGHT] * many]
    return style.Picture(view, 1.2 + 0.6 * many + sum(heights), partial(_draw, view, named, heights))


def _draw(view: View, named: Integers, heights: list[float], figure: style.Canvas) -> None:
    grid = figure.subplots(
        len(heights), 2, sharey="row", squeeze=False, width_ratios=[2, 1], height_ratios=heights
    )
    for estimates, samples in grid:
        estimates.locator_params(axis="x", nbins=4)
        style.count_ticks(samples.xaxis, bins=3)
        samples.set_xlim(0, 1.08 * max(1, int(view.samples.max())))
        samples.tick_params(axis="y", length=0)
        for axes in (estimates, samples):
            axes.grid(axis="x")
        if not view.samples.any():
            estimates.set_xticks([])
            style.leave_empty(estimates, "No measurements yet")
    grid[-1, 0].set_xlabel(view.estimate_title)
    grid[-1, 1].set_xlabel("Samples")
    handles = _draw_named(view, named, *grid[0])
    if len(grid) > 1:
        grid[0, 0].set_title("Chosen arms and closest rivals")
        handles |= _draw_overview(view, *grid[1])
    style.add_legend(figure, list(handles.values()))


def _draw_named(view: View, arms: Integers, estimates: Axes, samples: Axes) -> dict[object, Artist]:
    rows, handles = np.arange(1, len(arms) + 1), dict[object, Artist]()
    if (reference := view.threshold) is not None:
        label = f"threshold {reference:g}"
        handles[label] = estimates.axvline(reference, color=style.INK, linestyle="--", lw=1, label=label)
    elif view.amounts is not None and np.ptp(view.amounts) and view.samples.any():
        worth = np.where(view.amounts != 0, view.worth, np.nan)[arms]
        label = "plus its known amount"
        (handles[label],) = estimates.plot(worth, rows, "+", color=style.INK, label=label)
    for standing, members in view.standings():
        if (shown := members[arms]).any():
            handles[standing] = style.mark(
                estimates, view, standing, view.estimate[arms[shown]], rows[shown], 6
            )
            samples.barh(rows[shown], view.samples[arms[shown]], 0.6, color=style.COLOURS[standing])
    if view.intervals is not None and (seen := view.samples[arms] > 0).any():
        _draw_intervals(estimates, view, arms[seen], rows[seen])

    style.name_ticks(estimates.yaxis, rows, (view.arms[arm] for arm in arms), longest=22)
    estimates.set_ylim(len(arms) + 0.6, 0.4)
    for last_of_group in np.flatnonzero(np.diff(view.groups()[arms])):
        for axes in (estimates, samples):
            axes.axhline(last_of_group + 1.5, color=style.OUT, linewidth=0.5)
    return handles


def _draw_intervals(axes: Axes, view: View, arms: Integers, rows: Integers) -> None:
    """Wide intervals run off the edge, with no cap, so as not to squeeze the estimates together."""
    assert view.intervals is not None
    intervals, (least, most) = view.intervals[arms], axes.dataLim.intervalx
    narrowest = np.diff(intervals).min()
    room = max(0.4 * (most - least), 0.7 * narrowest if np.isfinite(narrowest) else 0) or abs(most) or 1
    low, high = ends = np.clip(intervals, least - room, most + room).T
    colours = [style.COLOURS[standing] for standing in view.standing[arms]]
    axes.hlines(rows, low, high, colors=colours, alpha=0.4, linewidth=2, zorder=1.5)
    for end, true_end in zip(ends, intervals.T, strict=True):
        axes.scatter(np.where(end == true_end, end, np.nan), rows, 25, colours, marker="|", linewidths=0.8)
    axes.set_xlim(max(axes.get_xlim()[0], least - room), min(axes.get_xlim()[1], most + room))


def _draw_overview(view: View, estimates: Axes, samples: Axes) -> dict[object, Artist]:
    count, rank, handles = len(view.arms), np.argsort(view.ranked()) + 1, dict[object, Artist]()
    for standing, members in view.standings():
        handles[standing] = style.mark(estimates, view, standing, view.estimate[members], rank[members], 4)
        style.mark(samples, view, standing, view.samples[members], rank[members], 4)
    if view.threshold is not None:
        estimates.axvline(view.threshold, color=style.INK, linestyle="--", linewidth=1)
    estimates.set_title(f"All {count:,} arms, by rank")
    if count > _MOST_EVENLY_SPACED:
        estimates.set(yscale="log", ylim=(1.2 * count, 0.8))
        style.log_ticks(estimates.yaxis, 1, count)
    else:
        estimates.set_ylim(1.02 * count + 1, -0.02 * count)
        estimates.set_yticks([1, *(tick for tick in estimates.get_yticks() if 1 < tick <= count)])
    return handles
