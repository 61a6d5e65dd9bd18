"""`cpe-opt ask`, `tell` and `fail`: measuring by spreadsheet or by script."""

from pathlib import Path
from typing import Annotated

import typer

from cpe_opt.cli import options
from cpe_opt.cli.options import flag, open_for_trials, option
from cpe_opt.cli.output import csv_output, remark, say, show_result
from cpe_opt.cli.rehearsal import require_real
from cpe_opt.cli.sheets import find_trial, read_sheet, tell_sheet, write_sheet
from cpe_opt.study import Study
from cpe_opt.study.wording import counted
from cpe_solvers.errors import Error


def ask(
    path: options.StudyPath,
    n: Annotated[
        int | None,
        option("-n", value="N", min=1, help="At most N trials. Default: this round's, up to 10,000."),
    ] = None,
    pending: Annotated[
        bool, flag("--pending", help="List the trials that still await a value, and hand out no new ones.")
    ] = False,
    output: Annotated[
        Path | None,
        option("--output", "-o", value="FILE", help="Write a new file that Excel opens as UTF-8."),
    ] = None,
) -> None:
    """Hand out trials, as a CSV with a blank column `value`.

    Measure each row's arm once, fill in the value, and pass the sheet to `tell`.
    """
    if output is not None and output.is_file():
        raise Error(f"{output} already exists and may hold measurements; remove it or choose another name")
    with open_for_trials(path) as study, csv_output(output) as file:
        waiting = study.pending
        trials = waiting[:n] if pending else study.ask(n)
        write_sheet(file, study, trials)
        if study.done:
            remark("The study has stopped; `cpe-opt status` shows why.")
        elif waiting and not pending:
            earlier = counted(len(waiting), "earlier trial")
            remark(f"{earlier} still pending; `cpe-opt ask --pending` lists them.")


def tell(
    path: options.StudyPath,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A filled sheet, or - for standard input.")],
    decimal: options.Decimal = None,
    as_json: options.Json = False,
) -> None:
    """Take the values of a filled sheet: all of them, or none.

    Rows left blank stay pending. A sheet sent twice is harmless.
    """
    with open_for_trials(path) as study:
        sheet = read_sheet(file, study, decimal)
        new = tell_sheet(sheet, study)
        known = len(sheet.values) - new
        if not as_json:
            others = {"already known": known, "blank": sheet.blanks}
            extras = "".join(f", {number:,} {kind}" for kind, number in others.items() if number)
            say(f"Took {counted(new, 'new value')}{extras}.")
        show_result(study.result(), as_json, new=new, known=known, blank=sheet.blanks)


def fail(
    path: options.StudyPath,
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="Ids from a sheet.")],
    reason: Annotated[str, option(value="TEXT", help="What went wrong, for `status` to show.")] = "",
    as_json: options.Json = False,
) -> None:
    """Report trials that gave no value.

    The study's --on-failure says what follows. To lift a stop, `tell` a value or `update` the study.
    """
    with Study.open(path) as study:
        require_real(study)
        trials = {given: find_trial(study, given).id for given in ids}
        for given, trial in trials.items():
            if not study.is_pending(trial):
                raise Error(f"id {given} is not pending: it has a value, or has failed already")
        for trial in trials.values():
            study.fail(trial, reason)
        show_result(study.result(), as_json)
