"""`cpe-opt status`, `plan`, `update`, `report` and `export`: looking at a study and changing its limits."""

from math import isfinite
from pathlib import Path
from typing import Annotated

from cpe_opt.cli import options
from cpe_opt.cli.names import sheet_cell
from cpe_opt.cli.options import flag, option
from cpe_opt.cli.output import aligned, csv_output, say, say_json, show_result
from cpe_opt.cli.rehearsal import as_shown, recording_of
from cpe_opt.cli.sheets import sheet_id, write_csv
from cpe_opt.cli.wording import naming_options
from cpe_opt.report import write_html
from cpe_opt.study import Study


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
    with Study.open(path) as study, naming_options():
        rows = study.plan(tolerance).to_dict("records")
        priced = study.settings.price is not None
    if as_json:
        say_json([{name: value if isfinite(value) else None for name, value in row.items()} for row in rows])
        return
    lines = [["Tolerance", "More samples", "Likely range", *["More cost"] * priced]]
    for row in rows:
        samples, low, high, cost = (
            _roughly(row[name]) for name in ("more_samples", "low", "high", "more_cost")
        )
        lines.append([f"{row['tolerance']:g}", samples, f"{low} to {high}", *[cost] * priced])
    say(aligned(lines))
    say("Estimated by simulation from the values so far. `cpe-opt update --tolerance E` picks one.")


def _roughly(estimate: float) -> str:
    return f"{float(f'{estimate:.2g}'):,.15g}" if isfinite(estimate) else "unknown"


def update(
    path: options.StudyPath,
    tolerance: options.Tolerance = None,
    budget: options.Budget = None,
    max_cost: options.MaxCost = None,
    on_failure: options.OnFailure = None,
    as_json: options.Json = False,
) -> None:
    """Change a study's limits, and let it go on.

    Limits are totals, and `inf` removes one. With no option, this lifts a stop for a failure.
    """
    with Study.open(path) as study, naming_options():
        policy = options.failure_policy(on_failure)
        study.update(tolerance=tolerance, budget=budget, max_cost=max_cost, on_failure=policy)
        show_result(study.result(), as_json)


def report(
    path: options.StudyPath,
    output: Annotated[Path, option("--output", "-o", value="FILE", help="The HTML file to write.")],
) -> None:
    """Write a self-contained HTML report, with pictures."""
    with Study.open(path) as study:
        write_html(as_shown(study.result()), output, title=path.name)
    say(f"Wrote {output}.")


def export(
    path: options.StudyPath,
    estimates: Annotated[
        bool, flag("--estimates", help="A row per arm instead: its estimate, and whether it is chosen.")
    ] = False,
    output: Annotated[
        Path | None, option("--output", "-o", value="FILE", help="Write a file that Excel opens as UTF-8.")
    ] = None,
) -> None:
    """Write every observation as CSV, fit for another study's --history."""
    with Study.open(path) as study:
        frame = study.result().to_dataframe() if estimates else study.observations()
        if not estimates:  # spreadsheets translate True and False
            frame = frame.astype({"early": int})
        if recording_of(study):  # so that they cannot pass for measurements in a --history
            frame = frame.rename(columns={"value": "replayed"})
        columns = dict(zip(frame.columns, frame.to_numpy(object, na_value="").T.tolist(), strict=True))
        if "id" in columns:
            columns["id"] = [trial if trial == "" else sheet_id(study, trial) for trial in columns["id"]]
    for name in columns.keys() & {"arm", "item"}:
        columns[name] = list(map(sheet_cell, frame[name]))
    with csv_output(output) as file:
        write_csv(file, list(columns), zip(*columns.values(), strict=True))
