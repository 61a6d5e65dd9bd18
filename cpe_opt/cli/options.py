"""The arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from cpe_opt.cli.numbers import DecimalMark
from cpe_opt.cli.rehearsal import require_real
from cpe_opt.study import Study
from cpe_solvers.errors import Error
from cpe_solvers.registry import SOLVER_NAMES

WHEN_TO_STOP = "When to stop"


def option(*names: str, help: str, value: str | None = None, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=value, rich_help_panel=panel, show_default=False, **more)


def flag(name: str, **more: Any) -> Any:
    return option(name, value=" ", **more)  # or the help would show <bool>, as if it took a value


StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's file.", show_default=False)]
Json = Annotated[bool, flag("--json", help="Print JSON.")]
Decimal = Annotated[
    DecimalMark | None,
    option("--decimal", help="The decimal mark, where a number like 1,234 leaves it open."),
]
Solver = Annotated[
    str | None, option(value="NAME", help=f"The disagreement test: {', '.join(SOLVER_NAMES)}. Default: auto.")
]
Tolerance = Annotated[
    float | None,
    option(value="E", panel=WHEN_TO_STOP, help="How far the chosen set's total may be from the best."),
]
Budget = Annotated[float | None, option(value="N", panel=WHEN_TO_STOP, help="The most samples to take.")]
MaxCost = Annotated[
    float | None, option(value="AMOUNT", panel=WHEN_TO_STOP, help="The most to spend, at each arm's --price.")
]
OnFailure = Annotated[
    str | None,
    option(
        value="stop|retry|NUMBER",
        panel=WHEN_TO_STOP,
        help="After a failed trial: stop (the default), record this number, or retry. "
        "Retry only if failures are unrelated to the values.",
    ),
]


def failure_policy(given: str | None) -> str | float | None:
    try:
        return None if given is None else float(given)
    except ValueError:
        return given


@contextmanager
def open_for_trials(path: Path, *, real: bool = True) -> Iterator[Study]:
    """A study whose trials each take one value: a measured one if `real`, else a replayed one."""
    with Study.open(path) as study:
        if study.settings.batched:
            raise Error(f"{path} was made with batched trials, which only Python can answer")
        if real:
            require_real(study)
        yield study
