"""The HTML report."""

from __future__ import annotations

import html
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from importlib import resources

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from cpe_opt.report import charts, structure, style
from cpe_opt.report.view import Rival, Standing, View, name, printable, typeset
from cpe_opt.study.results import wording
from cpe_opt.study.results.answer import Status

MOST_ROWS = 5_000
_MOST_CHIPS = 24
_LONG_VERDICT = 200  # characters
_SYMBOLS = "●○△×"  # by standing, as in the pictures
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def render(view: View, title: str | None) -> str:
    heading = _text("Replay: " * view.result.replayed + (title or "cpe-opt report"))
    verdict = _text(view.result.verdict)
    looks = " certified" * view.result.certified + " long" * (len(verdict) > _LONG_VERDICT)
    sheet = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{heading}</title>
<style>{sheet}</style>
</head>
<body>
<header>
<h1>{heading}</h1>
<p>{_text(repr(view.result.sets))}, for the {"highest" if view.settings.goal == "max" else "lowest"} total</p>
</header>
<main>
<p class="verdict{looks}">{verdict}</p>
{_answer(view)}
{_basis(view)}
{_rivals(view)}
{"".join(_pictures(view))}
{_table(view)}
</main>
</body>
</html>
"""


def _answer(view: View) -> str:
    members = view.chosen_in_order()
    chips = [f"<li>{_symbol(view, arm)}{_label(view.arms[arm], 80)}</li>" for arm in members[:_MOST_CHIPS]]
    if len(members) > _MOST_CHIPS:
        chips.append(f'<li class="more">and {len(members) - _MOST_CHIPS:,} more</li>')
    body = f'<ul class="chips">{"".join(chips)}</ul>' if members else "<p>The empty set.</p>"
    if members and not np.isnan(total := view.worth[members].sum()):
        known = ", with the known amounts" * (view.amounts is not None)
        known += ", before the model's known terms" * view.result.sets.has_known
        body += _note(f"Estimated total{known}: {view.number_format(3)(total)}")
    for limit in view.limits:
        used = sum(limit.weights[arm] for arm in view.result.best)
        body += _note(f"Limit: it takes {used:,.10g} of at most {limit.at_most:,.10g}.")
    if view.result.certified and view.is_open.any():
        body += _note(
            f"Open arms: {view.is_open.sum():,}. Another choice among them may be better, "
            "but not by more than the verdict says."
        )
    if view.safer_set:
        body += _note(f"Safer: {view.safer_set}.")
    body += _note(wording.ties(view.result.ties, view.settings.tolerance)) + _note(view.result.advice)
    return _section("Best set" if view.result.certified else "Best set so far", body)


def _basis(view: View) -> str:
    settings = view.settings
    names = ("delta", "tolerance", "budget", "max_cost")
    numbers = [f"{key} {value:,.10g}" for key in names if (value := getattr(settings, key))]
    numbers += [f"algorithm {settings.algorithm}", *["paired"] * view.result.paired]
    sentences = "".join(f"<li>{_text(sentence)}</li>" for sentence in view.result.assumptions)
    facts = _note(f"Samples: {view.effort}.") + _note(f"Settings: {', '.join(numbers)}.")
    return _section("What it assumes", f"<ul>{sentences}</ul>{facts}")


def _rivals(view: View) -> str:
    shown, statuses = view.closest_rivals, view.rival_statuses
    if all(np.isnan(rival.gap) for rival in shown):
        return ""
    note = "Each marker is a rival's estimated lead over the answer, the orange line."
    if view.certifies:
        note += (
            " Its line ends at the most that it can be ahead, if it is the best set. "
            "A certificate needs all within the tolerance."
        )

    def cells(rival: Rival) -> Iterator[str]:
        yield _label(rival.name, 80)
        yield str(rival.status) * view.certifies
        yield "" if np.isnan(rival.gap) else typeset(f"{rival.gap:.3g}")
        if view.certifies:
            yield typeset(f"≤ {wording.rounded_up(rival.bound):g}") * (rival.status != Status.RULED_OUT)

    heads = ["Rival", "Status" * view.certifies, "Behind", *["If best, ahead"] * view.certifies]
    about = f"The closest {len(shown)} of {len(statuses):,} rivals" if len(statuses) > len(shown) else ""
    if about and view.certifies:
        about += f" ({wording.by_status(statuses)})"
    about += ". " * bool(about)
    if view.sets.common_size() != 1:
        about += "A rival is the best other set with, or without, the arm that it names."
    table = _grid(heads, map(cells, shown)) + _note(about.strip())
    return _figure("Closest rivals", charts.rivals(view), note) + _section("Rivals in figures", table)


def _pictures(view: View) -> Iterator[str]:
    if by_estimate := structure.picture(view, "estimate"):
        yield _figure("The chosen set", by_estimate)
        if view.samples.any() and (by_samples := structure.picture(view, "samples")):
            yield _figure("Where the samples went", by_samples)
    note = ""
    if view.intervals is not None and view.samples.any():
        note = (
            "Lines are intervals for single arms; one with no cap goes on past the edge. "
            "The verdict is about differences between sets, so it can hold while they overlap."
        )
    if view.result.paired and view.samples.any():
        note += " Where arms saw different items or seeds, their estimates allow for that."
    yield _figure("Estimates and samples", charts.arms(view), note)
    if view.certifies or len({point.open_arms for point in view.result.trace}) > 1:
        yield _figure("Progress", charts.progress(view))


def _figure(heading: str, picture: style.Picture, note: str = "") -> str:
    return _section(heading, _svg(picture, heading) + _note(note))


def _svg(picture: style.Picture, description: str) -> str:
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


def _table(view: View) -> str:
    write, order = view.number_format(3), view.ranked(view.standing)
    heads = ["Arm", "State", "Estimate", "Samples", *["Interval"] * (view.intervals is not None)]
    heads += ["Known amount"] * (view.amounts is not None)

    def cells(arm: int) -> Iterator[str]:
        yield _label(view.arms[arm], 300)
        yield _symbol(view, arm) + view.wording[view.standing[arm]]
        yield write(view.estimate[arm])
        yield f"{view.samples[arm]:,}"
        if view.intervals is not None:
            yield " to ".join(map(write, view.intervals[arm]))
        if view.amounts is not None:
            yield typeset(f"{view.amounts[arm]:+.10g}")

    body = _grid(heads, map(cells, order[:MOST_ROWS]))
    if len(order) > MOST_ROWS:
        body += _note(f"The first {MOST_ROWS:,} of {len(order):,} arms. Result.to_dataframe() has them all.")
    return _section("Arms", body, "wide")


def _grid(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    body = "".join(_row("td", cells) for cells in rows)
    table = f"<table><thead>{_row('th', heads)}</thead><tbody>{body}</tbody></table>"
    return f'<div class="scroll" tabindex="0">{table}</div>'


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>\n"


def _section(heading: str, body: str, kind: str = "half") -> str:
    return f'<section class="{kind}">\n<h2>{heading}</h2>\n{body}\n</section>\n'


def _note(text: str) -> str:
    return f'<p class="note">{_text(text)}</p>' if text else ""


def _symbol(view: View, arm: int) -> str:
    standing = Standing(view.standing[arm])
    return f'<i class="{standing.name.lower()}" title="{view.wording[standing]}">{_SYMBOLS[standing]}</i>'


def _label(label: object, longest: int) -> str:
    """Isolated, so that a right-to-left name does not reorder the text around it."""
    return f"<bdi>{html.escape(name(label, longest))}</bdi>"


def _text(text: str) -> str:
    return html.escape(printable(text))
