"""A picture as an SVG element inside a page."""

from __future__ import annotations

import html
import io
import re
import warnings

import matplotlib as mpl
import matplotlib.style
from matplotlib.figure import Figure

from cpe_opt.report import style


def inline(picture: style.Picture, description: str) -> str:
    """The same on any machine, whatever its matplotlib settings. `description` must be unique on the page."""
    text = io.StringIO()
    # Text stays text, for the browser to draw in fonts that have the glyphs which matplotlib's lack.
    settings = {"svg.fonttype": "none", "svg.hashsalt": description}
    with mpl.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(**picture.figure_options)
        style.paint(picture, figure)
        figure.savefig(
            text, format="svg", dpi=170, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    # Groups are numbered alike in every figure, and ids must be unique on a page.
    element = re.sub(r'<g id="[^"]*"', "<g", text.getvalue().partition("<svg")[2])
    return f'<svg role="img" aria-label="{html.escape(description)}"{element}'
