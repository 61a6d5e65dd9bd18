"""The picture of the loss bound and the open arms over time."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from cpe_opt.report import style
from cpe_opt.report.view import View
from cpe_solvers.arrays import Vector


def picture(view: View) -> style.Picture:
    return style.Picture(view, 4.4, partial(_draw, view))


def _draw(view: View, figure: style.Canvas) -> None:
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
        style.leave_empty(
            loss_axes, "No bound without delta" if view.settings.delta is None else "No bound yet"
        )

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
        axes.axhline(
            tolerance, color=style.INK, linestyle="--", linewidth=1, label=f"tolerance {tolerance:g}"
        )
        axes.legend(loc="best")


def _draw_steps(axes: Axes, samples: Vector, values: Vector, colour: str) -> None:
    axes.step(
        samples, values, "o-", where="post", color=colour, markevery=[-1], ms=5, clip_on=False, zorder=3
    )
