"""`cpe-opt run` and `replay`: driving a study to its end."""

from pathlib import Path
from typing import Annotated

import typer

from cpe_opt.cli import options
from cpe_opt.cli.draws import draw_with_replacement, look_up
from cpe_opt.cli.options import open_for_trials, option
from cpe_opt.cli.output import exit_for, show_result
from cpe_opt.cli.processes import Command
from cpe_opt.cli.records import read_records
from cpe_opt.cli.rehearsal import Recording, mark
from cpe_opt.study.running.display import display


def run(
    path: options.StudyPath,
    words: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="After --, a program and its arguments.", show_default=False),
    ],
    jobs: Annotated[int, option("--jobs", "-j", value="N", min=1, help="Run N commands at once.")] = 1,
    timeout: Annotated[
        float | None, option(value="SECONDS", min=0, help="End the whole run after this long.")
    ] = None,
    trial_timeout: Annotated[
        float | None, option(value="SECONDS", min=0, help="A command that takes longer has failed.")
    ] = None,
    decimal: options.Decimal = None,
    as_json: options.Json = False,
) -> None:
    """Measure by running a command until the study is done.

    {arm}, {item} and {seed} in the arguments are replaced, and no shell is used. The last line that the command prints is the value, and an exit status other than 0 is a failure. After Ctrl-C, a crash or a failure, run it again to go on.

    \b
    cpe-opt run prompts.db -j 8 -- python score.py {arm} --seed {seed}
    """  # noqa: E501
    with open_for_trials(path) as study:
        result = Command(words, trial_timeout, decimal).drive(study, jobs, timeout)
        show_result(result, as_json)
        exit_for(result)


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
