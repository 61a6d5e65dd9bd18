"""`cpe-opt status`, `plan`, `update`, `report` and `export`: looking at a study and changing its limits."""

from math import isfinite
from pathlib import Path
from typing import Annotated

from cpe_opt.cli import options
from cpe_opt.cli.measuring import sheets_of
from cpe_opt.cli.options import flag, option
from cpe_opt.cli.output import aligned, finite_or_none, say, say_json, show_result, table_output
from cpe_opt.report import write_html
from cpe_opt.study import Study
from cpe_opt.tables.arms import ArmsTable
from cpe_opt.tables.files import protect_data


def status(path: options.StudyPath, as_json: options.Json = False) -> None:
    """Show the verdict, the best set so far and what it rests on."""
    with Study.open(path) as study:
        show_result(study.result(), as_json)


def plan(
    path: options.StudyPath,
    tolerance: Annotated[
        list[float] | None, option(value="E", help="A tolerance to estimate for. Repeatable.")
    ] = None,
    as_json: options.Json = False,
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


def update(
    path: options.StudyPath,
    noise: options.NoiseOptions,
    tolerance: options.Tolerance = None,
    budget: options.Budget = None,
    max_cost: options.MaxCost = None,
    on_failure: options.OnFailure = None,
    as_json: options.Json = False,
) -> None:
    """Change a study's limits or what it assumes of the noise, and let it go on.

    Limits are totals, and `inf` removes one. Under a new noise model all values are read again, also one that was out of bounds. With no option, this lifts a stop for a failure.
    """  # noqa: E501
    with Study.open(path) as study:
        model = None
        if noise.check(required=False):
            model = noise.model(ArmsTable.kept(study.sets.arms, study.settings.arm_columns).number_or_column)
        policy = options.failure_policy(on_failure)
        study.update(noise=model, tolerance=tolerance, budget=budget, max_cost=max_cost, on_failure=policy)
        show_result(study.result(), as_json)


def report(
    path: options.StudyPath,
    output: Annotated[Path, option("--output", "-o", value="FILE", help="The HTML file to write.")],
) -> None:
    """Write a self-contained HTML report, with pictures."""
    protect_data(output)
    with Study.open(path) as study:
        write_html(study.result(), output, title=path.name)
    say(f"Wrote {output}.")


def export(
    path: options.StudyPath,
    estimates: Annotated[
        bool, flag("--estimates", help="A row per arm instead: its estimate, and whether it is chosen.")
    ] = False,
    output: Annotated[
        Path | None,
        option("--output", "-o", value="FILE", help="Write a file: a workbook if it ends in .xlsx."),
    ] = None,
) -> None:
    """Write every observation as a table, fit for another study's --history."""
    if output is not None:
        protect_data(output)
    with Study.open(path) as study:
        frame = study.result().to_dataframe() if estimates else study.observations()
        if not estimates:  # spreadsheets translate True and False
            frame = frame.astype({"early": int})
        if "replayed" in frame:  # so that they cannot pass for measurements anywhere
            frame = frame.drop(columns="replayed").rename(columns={"value": "replayed"})
        columns = {
            str(name): frame[name].astype(object).where(frame[name].notna(), None).tolist() for name in frame
        }
        if "id" in columns:
            sheets = sheets_of(study)
            columns["id"] = [None if trial is None else sheets.id_of(trial) for trial in columns["id"]]
    with table_output(output) as write:
        write(columns)
