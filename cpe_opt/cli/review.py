"""`cpe-opt status`, `plan`, `update`, `report` and `export`: looking at a study and changing its limits."""

from math import isfinite
from pathlib import Path

from cpe_opt.cli.options import JSON, STUDY, LimitOptions, NoiseOptions, flag, option
from cpe_opt.cli.output import aligned, finite_or_none, say, say_json, show_result, table_output
from cpe_opt.report import write_html
from cpe_opt.study import Study
from cpe_opt.study.sheets import exported
from cpe_opt.tables.arms import ArmsTable
from cpe_opt.tables.files import protect_data


def status(path: Path = STUDY, as_json: bool = JSON) -> None:
    """Show the verdict, the best set so far and what it rests on."""
    with Study.open(path) as study:
        show_result(study.result(), as_json)


def plan(
    path: Path = STUDY,
    tolerance: list[float] | None = option("E", "A tolerance to estimate for. Repeatable."),
    as_json: bool = JSON,
) -> None:
    """Estimate how many more samples each tolerance would take."""
    with Study.open(path) as study:
        rows = study.plan(tolerance).to_dict("records")
        priced = study.settings.price is not None
    if as_json:
        say_json([{name: finite_or_none(value) for name, value in row.items()} for row in rows])
        return
    extras = ["more_items"] * ("more_items" in rows[0]) + ["more_cost"] * priced
    lines = [
        ["Tolerance", "More samples", "Likely range", *(n.replace("_", " ").capitalize() for n in extras)]
    ]
    for row in rows:
        samples, low, high, *more = (_roughly(row[name]) for name in ("more_samples", "low", "high", *extras))
        lines.append([f"{row['tolerance']:g}", samples, f"{low} to {high}", *more])
    say(aligned(lines))
    say("Estimated by simulation from the values so far. `cpe-opt update --tolerance E` picks one.")


def _roughly(estimate: float) -> str:
    return f"{float(f'{estimate:.2g}'):,.15g}" if isfinite(estimate) else "unknown"


def update(*, path: Path = STUDY, noise: NoiseOptions, limits: LimitOptions, as_json: bool = JSON) -> None:
    """Change a study's limits or what it assumes of the noise, and let it go on.

    Limits are totals, and `inf` removes one. Under a new noise model all values are read again, also one that was out of bounds. With no option, this lifts a stop for a failure.
    """  # noqa: E501
    with Study.open(path) as study:
        arms = noise.given() and ArmsTable.kept(study.sets.arms, study.settings.arm_columns)
        study.update(noise=noise.model(arms) if arms else None, **limits.keywords())
        show_result(study.result(), as_json)


def report(
    path: Path = STUDY,
    output: Path = option("FILE", "The HTML file to write.", default=..., names="--output -o"),
) -> None:
    """Write a self-contained HTML report, with pictures."""
    protect_data(output)
    with Study.open(path) as study:
        write_html(study.result(), output, title=path.name)
    say(f"Wrote {output}.")


def export(
    path: Path = STUDY,
    estimates: bool = flag("--estimates", "A row per arm instead: its estimate, and whether it is chosen."),
    output: Path | None = option(
        "FILE", "Write a file: a workbook if it ends in .xlsx.", names="--output -o"
    ),
) -> None:
    """Write every observation as a table, fit for another study's --history."""
    if output is not None:
        protect_data(output)
    with Study.open(path) as study:
        columns = exported(study, estimates=estimates)
    with table_output(output) as write:
        write(columns)
