"""`cpe-opt replay`: driving a study to its end."""

from pathlib import Path
from typing import Annotated

import typer

from cpe_opt.cli import options
from cpe_opt.cli.draws import draw_with_replacement, look_up
from cpe_opt.cli.options import open_for_trials
from cpe_opt.cli.output import exit_for, show_result
from cpe_opt.cli.records import read_records
from cpe_opt.cli.rehearsal import Recording, mark
from cpe_opt.study.running.display import display


def replay(
    path: options.StudyPath,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="`arm,value`, perhaps with `count`; or `item` and a column per arm."
        ),
    ],
    decimal: options.Decimal = None,
    as_json: options.Json = False,
) -> None:
    """Rehearse a study on recorded values.

    Draws with replacement, so it shows what a study would cost, and is no evidence beyond the file. A study with items looks each one up instead. The study must be new, and takes no measurements afterwards.
    """  # noqa: E501
    with open_for_trials(path, real=False) as study:
        arms, pools = study.sets.arms, study.settings.items
        records = read_records(file, arms, study.settings.noise, decimal)
        answers = draw_with_replacement(records, arms) if pools is None else look_up(records, arms, pools)
        mark(study, Recording(Path(records.table.name).name, records.size, records.checksum))
        with display(study, None) as show_progress:
            while trials := study.ask(reissue=True):
                study.tell_many(zip([trial.id for trial in trials], answers(trials), strict=True))
                show_progress()
        result = study.result()
        show_result(result, as_json)
        exit_for(result)
