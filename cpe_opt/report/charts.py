"""The pictures that suit any set: the closest rivals, the arms, and the progress of the run."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from cpe_opt.report import style
from cpe_opt.report.style import Canvas, Picture
from cpe_opt.report.view import Rival, Standing, View
from cpe_opt.study.results.answer import Status
from cpe_solvers.arrays import Integers, Vector

_MOST_NAMED = 30
_NAMED_AMONG_MANY = 20
_OVERVIEW_HEIGHT = 2.2
# Past this the ranks go on a logarithmic axis, where the few arms at the top stay apart.
_MOST_EVENLY_SPACED = 400
_LEVEL: dict[str, Any] = {"color": style.INK, "linestyle": "--", "linewidth": 1}  # a tolerance or a threshold
_LOOKS = {
    Status.IN_THE_RUNNING: style.MARKERS[Standing.CONTENDING],
    Status.WITHIN_TOLERANCE: {"marker": "s", "mfc": "white", "mec": style.PROVEN},
    Status.RULED_OUT: style.MARKERS[Standing.OUT],
}


def rivals(view: View) -> Picture:
    """What a certificate compares: each rival's lead over the answer, against the tolerance."""
    return Picture(view, 1.7 + 0.22 * max(len(view.closest_rivals), 2), partial(_draw_rivals, view))


def _draw_rivals(view: View, figure: Canvas) -> None:
    axes, shown = figure.subplots(), view.closest_rivals
    axes.set_xlabel("Lead over the answer (right is better)")
    style.name_ticks(axes.yaxis, range(len(shown)), (rival.name for rival in shown), longest=26)
    axes.set_ylim(max(len(shown), 1) - 0.4, -0.6)
    if all(np.isnan(rival.gap) for rival in shown):
        axes.set_xticks([])
        style.leave_empty(axes, "Nothing to compare yet" if shown else "No other set is feasible")
        return

    tolerance = view.settings.tolerance if view.certifies else 0.0
    left, right = _reach(shown, tolerance)
    axes.set_xlim(left, right)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x")
    axes.axvline(0, color=style.CHOSEN, linewidth=1.2)
    handles: list[Artist] = []
    if tolerance:
        axes.axvspan(0, tolerance, color=style.PROVEN, alpha=0.1, linewidth=0)
        handles.append(axes.axvline(tolerance, label=f"tolerance {tolerance:g}", **_LEVEL))
    for status in reversed(Status):
        if rows := [row for row, rival in enumerate(shown) if rival.status == status]:
            handles.append(_draw_rows(axes, [shown[row] for row in rows], rows, status))
    if view.certifies:
        style.add_legend(figure, handles)


def _draw_rows(axes: Axes, shown: list[Rival], rows: list[int], status: Status) -> Artist:
    """A marker at each estimate, and a line on to its bound. What lies past an edge is an arrow there."""
    (left, right), look = axes.get_xlim(), _LOOKS[status]
    leads, bounds = np.array([(-rival.gap, rival.bound) for rival in shown]).T
    plot = partial(axes.plot, linestyle="", ms=6, mew=1.4, clip_on=False, color=look["mec"])
    if status != Status.RULED_OUT:
        starts = np.nan_to_num(leads, nan=left).clip(left)
        axes.hlines(rows, starts, bounds.clip(max=right), color=look["mec"], alpha=0.5, linewidth=2)
        plot(np.where(bounds <= right, bounds, np.nan), rows, marker="|", label="_bound")
        plot(np.where(bounds > right, right, np.nan), rows, marker="4", ms=9, label="_beyond")
    plot(np.where(leads < left, left, np.nan), rows, marker="3", ms=9, label="_beyond")
    return plot(np.where(leads >= left, leads, np.nan), rows, label=str(status), **look)[0]


def _reach(shown: list[Rival], tolerance: float) -> tuple[float, float]:
    """Wide enough for the open rivals. Those ruled out by far must not squeeze them together."""
    gaps, bounds, statuses = np.array([(rival.gap, rival.bound, rival.status) for rival in shown]).T
    right = max(tolerance, -np.nanmin(gaps), bounds[np.isfinite(bounds)].max(initial=0))
    known = np.sort(gaps[~np.isnan(gaps)])
    needed = max(known[0], gaps[~np.isnan(gaps) & (statuses != Status.RULED_OUT)].max(initial=0), right)
    left = max(0, known[known <= 8 * (needed or known[-1])].max(initial=0))
    room = 0.08 * (left + right or 1)
    return -left - room, right + room * (4 if np.isinf(bounds).any() else 1)


def arms(view: View) -> Picture:
    """All arms by name or, if they are many, the closest to the cut by name and below them all by rank."""
    many = len(view.arms) > _MOST_NAMED
    named = view.ranked(view.groups())
    if many:
        named = named[np.isin(named, view.closest_arms(_NAMED_AMONG_MANY))]
    heights = [max(1.4, 0.18 * len(named)), *[_OVERVIEW_HEIGHT] * many]
    return Picture(view, 1.2 + 0.6 * many + sum(heights), partial(_draw_arms, view, named, heights))


def _draw_arms(view: View, named: Integers, heights: list[float], figure: Canvas) -> None:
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
        handles[label] = estimates.axvline(reference, label=label, **_LEVEL)
    elif view.amounts is not None and np.ptp(view.amounts) and view.samples.any():
        worth = np.where(view.amounts != 0, view.worth, np.nan)[arms]
        label = "plus its known amount"
        (handles[label],) = estimates.plot(worth, rows, "+", color=style.INK, label=label)
    for standing, members in view.standings():
        if (shown := members[arms]).any():
            these, at = arms[shown], rows[shown]
            handles[standing] = style.mark(estimates, view, standing, view.estimate[these], at, 6)
            samples.barh(at, view.samples[these], 0.6, color=style.COLOURS[standing])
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
        estimates.axvline(view.threshold, **_LEVEL)
    estimates.set_title(f"All {count:,} arms, by rank")
    if count > _MOST_EVENLY_SPACED:
        estimates.set(yscale="log", ylim=(1.2 * count, 0.8))
        style.log_ticks(estimates.yaxis, 1, count)
    else:
        estimates.set_ylim(1.02 * count + 1, -0.02 * count)
        estimates.set_yticks([1, *(tick for tick in estimates.get_yticks() if 1 < tick <= count)])
    return handles


def progress(view: View) -> Picture:
    """The loss bound and the open arms, against the samples."""
    return Picture(view, 4.4, partial(_draw_progress, view))


def _draw_progress(view: View, figure: Canvas) -> None:
    rounds = [(point.samples, point.max_loss, point.open_arms) for point in view.result.trace]
    samples, losses, open_arms = np.array([(0, None, len(view.arms)), *rounds], dtype=float).T
    loss_axes, open_axes = figure.subplots(2, sharex=True, gridspec_kw={"hspace": 0.08})
    for axes in (loss_axes, open_axes):
        axes.grid(axis="y")

    loss_axes.set_title("Loss bound: how much better another set could be")
    if np.isfinite(losses).any():
        _draw_losses(loss_axes, samples, losses, view.settings.tolerance)
    else:
        loss_axes.set_yticks([])
        style.leave_empty(loss_axes, "No bound yet" if view.certifies else "No bound without delta")

    open_axes.set_title("Open arms: not yet settled in or out")
    open_axes.set(xlabel="Samples", xlim=(0, 1.05 * max(1, samples[-1])), ylim=(0, 1.08 * len(view.arms)))
    style.count_ticks(open_axes.xaxis, bins=6)
    style.count_ticks(open_axes.yaxis)
    if rounds:
        open_axes.fill_between(samples, open_arms, step="post", color=style.OPEN, alpha=0.12, linewidth=0)
        _draw_steps(open_axes, samples, open_arms, style.OPEN)
    else:
        style.leave_empty(open_axes, "No round is complete yet")


def _draw_losses(axes: Axes, samples: Vector, losses: Vector, tolerance: float) -> None:
    """On a logarithmic scale, whose floor stands for a bound of 0."""
    known = np.isfinite(losses)
    samples, losses = samples[known], losses[known]
    levels = [level for level in (*losses, tolerance) if level > 0] or [1.0]
    floor, ceiling = min(levels) / 2.5, max(levels) * 1.5
    axes.set(yscale="log", ylim=(floor, ceiling))
    style.log_ticks(axes.yaxis, floor, ceiling, counts=False)
    _draw_steps(axes, samples, np.maximum(losses, floor), style.CHOSEN)
    if losses[-1] <= 0:
        axes.annotate("0", (samples[-1], floor), (4, 3), textcoords="offset points")
    if tolerance > 0:
        axes.axhline(tolerance, label=f"tolerance {tolerance:g}", **_LEVEL)
        axes.legend(loc="best")


def _draw_steps(axes: Axes, samples: Vector, values: Vector, colour: str) -> None:
    axes.step(samples, values, "o-", where="post", c=colour, markevery=[-1], ms=5, clip_on=False, zorder=3)
