"""`cpe-opt ask`, `tell`, `fail` and `replay`: values from sheets and from recordings."""

from pathlib import Path
from typing import Annotated

import typer

from cpe_opt.cli import options
from cpe_opt.cli.options import flag, open_for_trials, option
from cpe_opt.cli.output import exit_for, remark, say, show_result, table_output
from cpe_opt.noise import Normal
from cpe_opt.study import Recording, Study, TrialError
from cpe_opt.study.running.display import display
from cpe_opt.study.values import Checker
from cpe_opt.study.wording import counted
from cpe_opt.tables.replay import Recorded
from cpe_opt.tables.sheets import Sheets
from cpe_solvers.errors import Error


def sheets_of(study: Study) -> Sheets:
    settings = study.settings
    return Sheets(study.id, study.sets.arms, study.trial, settings.items is not None, bool(settings.paired))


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
        option("--output", "-o", value="FILE", help="Write a new file: a workbook if it ends in .xlsx."),
    ] = None,
) -> None:
    """Hand out trials, as a sheet with a blank column `value`.

    Measure each row's arm once, fill in the value, and pass the sheet to `tell`.
    """
    if output is not None and output.is_file():
        raise Error(f"{output} already exists and may hold measurements; remove it or choose another name")
    with open_for_trials(path) as study:
        waiting = study.pending
        with table_output(output) as write:
            write(sheets_of(study).blank(waiting[:n] if pending else study.ask(n)))
        if study.done:
            remark("The study has stopped; `cpe-opt status` shows why.")
        elif waiting and not pending:
            earlier = counted(len(waiting), "earlier trial")
            remark(f"{earlier} still pending; `cpe-opt ask --pending` lists them.")


def tell(
    path: options.StudyPath,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A filled sheet, or - for standard input.")],
    correct: Annotated[
        bool, flag("--correct", help="Replace values that were mistyped. Measuring again is no correction.")
    ] = False,
    decimal: options.Decimal = None,
    as_json: options.Json = False,
) -> None:
    """Take the values of a filled sheet: all of them, or none.

    Rows left blank stay pending. A sheet sent twice is harmless.
    """
    with open_for_trials(path) as study:
        sheet = sheets_of(study).read(file, decimal)
        try:
            new = study.tell_many(sheet.values, correct=correct)
        except TrialError as error:
            raise sheet.table.error(sheet.rows[error.trial], str(error)) from None
        known = len(sheet.values) - new
        if not as_json:
            others = {"already known": known, "blank": sheet.blanks}
            extras = "".join(f", {number:,} {kind}" for kind, number in others.items() if number)
            say(f"Took {counted(new, 'new or corrected value' if correct else 'new value')}{extras}.")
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
    with open_for_trials(path) as study:
        trials = {given: sheets_of(study).find(given).id for given in ids}
        for given, trial in trials.items():
            if not study.is_pending(trial):
                raise Error(f"id {given} is not pending: it has a value, or has failed already")
        for trial in trials.values():
            study.fail(trial, reason)
        show_result(study.result(), as_json)


def replay(
    path: options.StudyPath,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="`arm,value`, perhaps with `count`; or `item` and a column per arm."
        ),
    ],
    columns: options.ColumnOptions,
    as_json: options.Json = False,
) -> None:
    """Rehearse a study on recorded values.

    Draws with replacement, so it shows what a study would cost, and is no evidence beyond the file. A study with items looks each one up instead. The study must be new, and takes no measurements afterwards.
    """  # noqa: E501
    with open_for_trials(path, real=False) as study:
        arms, settings, log = study.sets.arms, study.settings, columns.read(file)
        recorded = Recorded(log, arms, Checker(arms, settings.noise).array)
        if settings.items is None:
            answers = recorded.draw(paired=bool(settings.paired), normal=isinstance(settings.noise, Normal))
        else:
            answers = recorded.look_up(settings.items)
        study.mark_replayed(Recording(Path(log.table.name).name, recorded.size, recorded.checksum))
        with display(study, None) as show_progress:
            while trials := study.ask(reissue=True):
                study.tell_many(zip([trial.id for trial in trials], answers(trials), strict=True))
                show_progress()
        result = study.result()
        show_result(result, as_json)
        if result.stop_reason == "halted" and settings.items is None:
            remark("The cause may be the replay itself, which repeats values that were measured only once.")
        exit_for(result)
