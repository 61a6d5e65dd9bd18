"""The colour scale of grids and graphs: darker is better, or more sampled."""

from __future__ import annotations

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from cpe_opt.report import style
from cpe_opt.report.view import Shade, View
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error

_BLUES = mpl.colormaps["Blues"](np.linspace(0.17, 0.95, 256))


class Shading:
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

    def add_scale(self, figure: style.Canvas, axes: Axes) -> None:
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
