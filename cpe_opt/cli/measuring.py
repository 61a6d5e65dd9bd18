"""`cpe-opt ask`, `tell`, `fail`, `run`, `time` and `replay`: values from sheets, commands and recordings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cpe_opt.cli.options import DECIMAL, JSON, STUDY, ColumnOptions, argument, flag, option
from cpe_opt.cli.output import UsageError, exit_for, remark, say, show_result, table_output
from cpe_opt.noise import Empirical
from cpe_opt.sets import TopK
from cpe_opt.study import Study
from cpe_opt.study.replay import replay as replay_log
from cpe_opt.study.results.wording import counted
from cpe_opt.study.sheets import blank_sheet, find_trial, tell_sheet
from cpe_opt.tables.cells import DecimalMark
from cpe_solvers.errors import Error

_RUNS_PER_COMMAND = 1000
_TIMEOUT = option("SECONDS", "Begin no more commands after this long.", min=0)
_WARMUP = "Run each arm's command N times before it is first timed."


def ask(
    path: Path = STUDY,
    n: int | None = option("N", "At most N trials. Default: this round's, up to 10,000.", names="-n", min=1),
    pending: bool = flag("--pending", "List the trials that still await a value, and hand out no new ones."),
    output: Path | None = option(
        "FILE", "Write a new file: a workbook if it ends in .xlsx.", names="--output -o"
    ),
) -> None:
    """Hand out trials, as a sheet with a blank column `value`.

    Measure each row's arm once, fill in the value, and pass the sheet to `tell`.
    """
    if output and output.is_file():
        raise Error(f"{output} already exists and may hold measurements; remove it or choose another name")
    with _open_for_trials(path) as study:
        waiting = study.pending
        with table_output(output) as write:
            write(blank_sheet(study, waiting[:n] if pending else study.ask(n)))
        if study.done:
            remark("The study has stopped; `cpe-opt status` shows why.")
        elif waiting and not pending:
            earlier = counted(len(waiting), "earlier trial")
            remark(f"{earlier} still pending; `cpe-opt ask --pending` lists them.")


def tell(
    path: Path = STUDY,
    file: Path = argument("FILE", "A filled sheet, or - for standard input."),
    correct: bool = flag("--correct", "Replace values that were mistyped. Measuring again is no correction."),
    decimal: DecimalMark | None = DECIMAL,
    as_json: bool = JSON,
) -> None:
    """Take the values of a filled sheet: all of them, or none.

    Rows left blank stay pending. A sheet sent twice is harmless.
    """
    with _open_for_trials(path) as study:
        told = tell_sheet(study, file, correct=correct, decimal=decimal)
        if not as_json:
            others = {"already known": told.known, "blank": told.blank}
            extras = "".join(f", {number:,} {kind}" for kind, number in others.items() if number)
            say(f"Took {counted(told.new, 'new or corrected value' if correct else 'new value')}{extras}.")
        show_result(study.result(), as_json, **told._asdict())


def fail(
    path: Path = STUDY,
    ids: list[str] = argument("ID", "Ids from a sheet."),
    reason: str = option("TEXT", "What went wrong, for `status` to show.", default=""),
    as_json: bool = JSON,
) -> None:
    """Report trials that gave no value.

    The study's --on-failure says what follows. To lift a stop, `tell` a value or `update` the study.
    """
    with _open_for_trials(path) as study:
        trials = {given: find_trial(study, given).id for given in ids}
        for given, trial in trials.items():
            if not study.is_pending(trial):
                raise Error(f"id {given} is not pending: it has a value, or has failed already")
        for trial in trials.values():
            study.fail(trial, reason)
        show_result(study.result(), as_json)


def run(
    path: Path = STUDY,
    words: list[str] = argument("COMMAND", "After --, a program and its arguments."),
    jobs: int = option("N", "Run N commands at once.", default=1, names="--jobs -j", min=1),
    timed: bool = flag("--time", "The value is the command's wall time, in seconds."),
    warmup: int = option("N", _WARMUP, default=0, min=0),
    timeout: float | None = _TIMEOUT,
    trial_timeout: float | None = option(
        "SECONDS", "End a command that takes longer, and never run that trial again.", min=0
    ),
    decimal: DecimalMark | None = option(None, "The decimal mark that the command prints. Default: point."),
    as_json: bool = JSON,
) -> None:
    """Measure by running a command until the study is done.

    {arm}, {item}, {seed} and any {column} of the arms file are replaced in the arguments, and no shell is used. The last line that the command prints is the value, and an exit status other than 0 is a failure. After Ctrl-C, a crash or a failure, run it again to go on.

    \b
    cpe-opt run prompts.db -j 8 -- python score.py {arm} --seed {seed}
    """  # noqa: E501
    from cpe_opt.study.running.commands import Command  # asyncio is slow to import

    if warmup and not timed:
        raise UsageError("--warmup goes with --time")
    with _open_for_trials(path) as study:
        result = Command(words, timed, warmup, decimal, trial_timeout).run(study, jobs, timeout)
        show_result(result, as_json)
        exit_for(result)


def time(
    commands: list[str] = argument("COMMAND...", "Shell commands, each in quotes."),
    warmup: int = option("N", _WARMUP, default=1, min=0),
    tolerance: float | None = option("SECONDS", "Accept a command that is this close to the fastest."),
    delta: float | None = option("D", "The chance that the verdict may be wrong. Default: 0.05."),
    budget: float | None = option(
        "N", f"The most runs in all. Default: {_RUNS_PER_COMMAND:,} for each command."
    ),
    timeout: float | None = _TIMEOUT,
    save: Path | None = option("STUDY", "Keep the study in this file, or go on with it."),
    as_json: bool = JSON,
) -> None:
    """Find the fastest of some shell commands.

    Short for a study with --top 1 --minimize --empirical --paired, and `run --time`.

    \b
    cpe-opt time 'gzip -c data' 'bzip2 -c data' 'xz -c data'
    """
    from cpe_opt.study.running.commands import Command

    if len(commands) < 2:
        raise UsageError("give at least two commands, each in quotes")
    if not (save and save.exists()):
        delta = 0.05 if delta is None else delta
        budget = _RUNS_PER_COMMAND * len(commands) if budget is None else budget
    with Study(
        TopK(commands, 1),
        goal="min",
        noise=Empirical(),
        paired=True,  # the runs of a replicate are mostly close in time, and meet the same load
        delta=delta,
        tolerance=tolerance,
        budget=budget,
        storage=save,
    ) as study:
        result = Command(["sh", "-c", "{arm}"], timed=True, warmup=warmup).run(study, 1, timeout)
        show_result(result, as_json)
        if not as_json:
            times = result.to_dataframe().dropna(subset="estimate").sort_values("estimate")
            for row in times.to_dict("records"):
                say(f"{row['estimate']:10.4g} s {row['samples']:6,} runs   {row['arm']}")
        exit_for(result)


def replay(
    *,
    path: Path = STUDY,
    file: Path = argument("FILE", "`arm,value`, perhaps with `count`; or `item` and a column per arm."),
    columns: ColumnOptions,
    as_json: bool = JSON,
) -> None:
    """Rehearse a study on recorded values.

    Draws with replacement, so it shows what a study would cost, and is no evidence beyond the file. A study with items looks each one up instead. The study must be new, and takes no measurements afterwards.
    """  # noqa: E501
    with _open_for_trials(path, real=False) as study:
        result = replay_log(study, columns.read(file))
        show_result(result, as_json)
        if result.stop_reason == "halted" and study.settings.items is None:
            remark("The cause may be the replay itself, which repeats values that were measured only once.")
        exit_for(result)


@contextmanager
def _open_for_trials(path: Path, *, real: bool = True) -> Iterator[Study]:
    """A study whose trials each take one value: a measured one if `real`, else a replayed one."""
    with Study.open(path) as study:
        if study.settings.batched:
            raise Error(f"{path} was made with batched trials, which only Python can answer")
        if real and study.replayed:
            raise Error(
                f"this study is a replay of {study.replayed.name}, so it takes no measurements; "
                "make a new one with `cpe-opt init`"
            )
        yield study
