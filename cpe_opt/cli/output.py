"""What commands print, where they write it, and how they exit."""

from __future__ import annotations

import json
import math
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

import typer

from cpe_opt.study import Result
from cpe_opt.tables.cells import printable
from cpe_opt.tables.files import csv_text, whole_file, write_table

_ARMS_PRINTED = 20


class ExitCode(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    UNCERTIFIED = 3
    FAILED = 4
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class UsageError(typer.TyperException):
    """Options that do not go together."""

    exit_code = ExitCode.USAGE


def say(text: str) -> None:
    """Print to standard output. Only on a terminal are long lines broken, between words."""
    lines = printable(text).split("\n")
    if sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        wrapper = textwrap.TextWrapper(
            width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
        )
        lines = [wrapper.fill(line) for line in lines]
    print(*lines, sep="\n")


def remark(text: str) -> None:
    """A line for the person, kept out of what a pipe carries."""
    print(printable(text).replace("\n", "\\n"), file=sys.stderr)


def say_json(fields: Any) -> None:
    print(json.dumps(fields, indent=2, allow_nan=False))


def finite_or_none(number: float | None) -> float | None:
    """JSON has no infinity."""
    return number if number is not None and math.isfinite(number) else None


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table of our own text, flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.rjust, row, widths)).rstrip() for row in rows)


def show_result(result: Result, as_json: bool, **more: Any) -> None:
    """`more` adds fields to the JSON."""
    if as_json:
        say_json(result.to_dict() | {"done": result.study.done, "replay": result.origin} | more)
        return
    say(str(result))
    if len(result.best) > _ARMS_PRINTED:
        say("For the whole set, use --json or `cpe-opt export --estimates`.")
    if result.stop_reason in ("budget", "max_cost") and result.study.path:
        say("To go on, raise the limit with `cpe-opt update`.")


def exit_for(result: Result) -> NoReturn:
    """End a command that drove the study as far as it could."""
    if result.stop_reason == "interrupted":
        raise typer.Exit(ExitCode.INTERRUPTED)
    if result.stop_reason in ("failure", "halted"):
        remark(f"error: {result.message}")
        raise typer.Exit(ExitCode.FAILED)
    unfinished = not result.certified and (result.settings.delta is not None or not result.study.done)
    raise typer.Exit(ExitCode.UNCERTIFIED if unfinished else ExitCode.OK)


@contextmanager
def table_output(path: Path | None) -> Iterator[Callable[[Mapping[str, Sequence[Any]]], None]]:
    """A function that writes columns to the file, or to standard output. A bad path fails at once."""
    if path is None:
        yield lambda columns: print(csv_text(columns), end="", flush=True)
    else:
        with whole_file(path) as draft:
            yield lambda columns: write_table(columns, draft)
