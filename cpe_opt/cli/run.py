"""`cpe-opt run` and `time`: measuring each trial with a command."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from cpe_opt.cli import options
from cpe_opt.cli.options import flag, open_for_trials, option
from cpe_opt.cli.output import UsageError, exit_for, remark, say, show_result
from cpe_opt.noise import Empirical
from cpe_opt.sets import TopK
from cpe_opt.study import Result, RunError, Study, Trial
from cpe_opt.study.running import runner
from cpe_opt.study.running.calls import TrialTimeoutError
from cpe_opt.study.running.interface import Options
from cpe_opt.tables.names import label_text
from cpe_opt.tables.numbers import DecimalMark
from cpe_solvers.errors import Error

_RUNS_PER_COMMAND = 1000
_STATUS_OF_TIMEOUT = 124  # with which the program `timeout` reports one
_PLACEHOLDER = re.compile(r"\{(?:arm|item|seed)\}|(?<!\$)\{[^{}]+\}")  # ${name} is a shell's
_LOOKS_LIKE_ONE = re.compile(r"\{[^\W\d][\w -]*\}")
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_SHELL_SYNTAX = re.compile(r"""[;&|<>()$`\\"'*?#\n]""")
_PLAIN_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.ASCII | re.IGNORECASE)

Timeout = Annotated[
    float | None, option(value="SECONDS", min=0, help="Begin no more commands after this long.")
]
TrialTimeout = Annotated[
    float | None,
    option(value="SECONDS", min=0, help="End a command that takes longer, and never run that trial again."),
]
Warmup = Annotated[
    int, option(value="N", min=0, help="Run each arm's command N times before it is first timed.")
]


def run(
    path: options.StudyPath,
    words: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="After --, a program and its arguments.", show_default=False),
    ],
    jobs: Annotated[int, option("--jobs", "-j", value="N", min=1, help="Run N commands at once.")] = 1,
    timed: Annotated[bool, flag("--time", help="The value is the command's wall time, in seconds.")] = False,
    warmup: Warmup = 0,
    timeout: Timeout = None,
    trial_timeout: TrialTimeout = None,
    decimal: Annotated[
        DecimalMark | None,
        option("--decimal", help="The decimal mark that the command prints. Default: point."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure by running a command until the study is done.

    {arm}, {item}, {seed} and any {column} of the arms file are replaced in the arguments, and no shell is used. The last line that the command prints is the value, and an exit status other than 0 is a failure. After Ctrl-C, a crash or a failure, run it again to go on.

    \b
    cpe-opt run prompts.db -j 8 -- python score.py {arm} --seed {seed}
    """  # noqa: E501
    if warmup and not timed:
        raise UsageError("--warmup goes with --time")
    with open_for_trials(path) as study:
        command = Command(study, words, timed=timed, warmup=warmup, decimal=decimal)
        result = command.drive(jobs, timeout, trial_timeout)
        show_result(result, as_json)
        exit_for(result)


def time(
    commands: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND...", help="Shell commands, each in quotes.", show_default=False),
    ],
    warmup: Warmup = 1,
    tolerance: Annotated[
        float | None, option(value="SECONDS", help="Accept a command that is this close to the fastest.")
    ] = None,
    delta: Annotated[
        float | None, option(value="D", help="The chance that the verdict may be wrong. Default: 0.05.")
    ] = None,
    budget: Annotated[
        float | None,
        option(value="N", help=f"The most runs in all. Default: {_RUNS_PER_COMMAND:,} for each command."),
    ] = None,
    timeout: Timeout = None,
    save: Annotated[
        Path | None, option(value="STUDY", help="Keep the study in this file, or go on with it.")
    ] = None,
    as_json: options.Json = False,
) -> NoReturn:
    """Find the fastest of some shell commands.

    Short for a study with --top 1 --minimize --empirical --paired, and `run --time`.

    \b
    cpe-opt time 'gzip -c data' 'bzip2 -c data' 'xz -c data'
    """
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
        result = Command(study, ["sh", "-c", "{arm}"], timed=True, warmup=warmup).drive(1, timeout, None)
        show_result(result, as_json)
        if not as_json:
            for row in (
                result.to_dataframe().dropna(subset="estimate").sort_values("estimate").to_dict("records")
            ):
                say(f"{row['estimate']:10.4g} s {row['samples']:6,} runs   {row['arm']}")
        exit_for(result)


class Command:
    """A program and its arguments, with placeholders for a study's trials."""

    def __init__(
        self,
        study: Study,
        words: Sequence[str],
        *,
        timed: bool,
        warmup: int,
        decimal: DecimalMark | None = None,
    ) -> None:
        self._study, self._words = study, words
        self._timed, self._warmup, self._decimal = timed, warmup, decimal
        arms = study.sets.arms
        columns = {**(study.settings.arm_columns or {}), "arm": [label_text(arm) for arm in arms]}
        self._columns = {
            f"{{{name}}}": dict(zip(arms, texts, strict=True)) for name, texts in columns.items()
        }
        self._check()

    def drive(self, jobs: int, timeout: float | None, trial_timeout: float | None) -> Result:
        """Measure until the study is done."""
        import asyncio

        from cpe_opt.cli.processes import Programs

        warming: dict[object, asyncio.Lock] = {}

        async def measure(trial: Trial) -> float:
            words, cold = self._filled(trial), trial.arm not in warming
            async with warming.setdefault(trial.arm, asyncio.Lock()):
                for _ in range(self._warmup if cold else 0):
                    with contextlib.suppress(TrialTimeoutError):  # only the timed run is the trial
                        await programs.run(words, keep_output=False)
            status, seconds, output, errors = await programs.run(words, keep_output=not self._timed)
            if status:
                ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
                kind = TimeoutError if status == _STATUS_OF_TIMEOUT else Error
                raise kind(f"{ending}: {errors[:200]}".removesuffix(": "))
            return seconds if self._timed else self._number(output)

        with Programs(jobs, trial_timeout) as programs:
            try:
                return runner.run(self._study, Options(measure, jobs, timeout=timeout, shielded=True))
            except RunError as error:
                if not self._study.done:
                    raise
                return error.result  # stopped by a value, just as it will be found when run again

    def _filled(self, trial: Trial) -> list[str]:
        fields = {name: texts[trial.arm] for name, texts in self._columns.items()}
        fields |= {"{item}": label_text(trial.item), "{seed}": str(trial.seed)}
        return [_PLACEHOLDER.sub(lambda match: fields.get(match[0], match[0]), word) for word in self._words]

    def _number(self, line: str) -> float:
        if not line:
            raise Error("printed nothing; its last line must be the value")
        swapped = line.translate(str.maketrans(",.", ".,"))
        plain = swapped if self._decimal is DecimalMark.COMMA else line
        if not _PLAIN_NUMBER.fullmatch(plain):
            hint = "; if that is a decimal comma, add --decimal comma"
            fits = self._decimal is None and _PLAIN_NUMBER.fullmatch(swapped)
            raise Error(f"its last line, {line[:80]!r}, is not a number{hint if fits else ''}")
        return float(plain)

    def _check(self) -> None:
        """Refuse a command that cannot measure this study's trials."""
        items, arms = self._study.settings.items, self._study.sets.arms
        used = {name for word in self._words for name in _PLACEHOLDER.findall(word)}
        known = [*self._columns, "{seed}", "{item}"]
        for name in sorted(filter(_LOOKS_LIKE_ONE.fullmatch, used.difference(known))):
            remark(f"note: nothing fills {name}, so it stays as it is. There are {', '.join(known)}.")
        columns = [texts for name, texts in self._columns.items() if name in used]
        if "{arm}" not in used and len({tuple(texts[arm] for texts in columns) for arm in arms}) < len(arms):
            raise Error("the command needs {arm}, or columns that tell all arms apart")
        if items is not None and "{item}" not in used:
            raise Error("this study has items, so the command needs {item}")
        if items is None and "{item}" in used:
            raise Error("the command has {item}, but this study was made without --items")
        self._check_scripts()

    def _check_scripts(self) -> None:
        """Refuse to put text into a shell's script as code, unless it is the whole script."""
        items, words = self._study.settings.items or (), self._words
        pools = items.values() if isinstance(items, Mapping) else [items]
        texts: dict[str, Iterable[str]] = {name: column.values() for name, column in self._columns.items()}
        texts["{item}"] = (label_text(item) for pool in pools for item in pool)
        from_shell = dropwhile(lambda word: Path(word).name not in _SHELLS, words)
        for switch, script in pairwise(from_shell):
            if re.fullmatch(r"-\w*c", switch) and script not in texts:
                for name in _PLACEHOLDER.findall(script):
                    for text in filter(_SHELL_SYNTAX.search, texts.get(name, ())):
                        advice = f"""give it as an argument, as in: sh -c 'program "$1"' _ {name}"""
                        raise Error(f"the shell would read {name}, {text[:40]!r}, as code; {advice}")
