"""The `cpe-opt` program: its commands, and what becomes of their errors."""

from __future__ import annotations

import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

import typer

from cpe_opt.cli import demo, measuring, review, starting
from cpe_opt.cli.options import flag, with_groups
from cpe_opt.cli.output import ExitCode, remark, say
from cpe_solvers.errors import Error


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, RuntimeError):  # a run's word on Ctrl-C may break into another write
            remark(record.getMessage())


_REMARKS = _Remarks()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code."""
    if sys.stdout is None:  # closed by the caller
        sys.stdout = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Sheets are read as UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.getLogger("cpe_opt").addHandler(_REMARKS)
    try:
        code = _invoke(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
        sys.stdout.flush()
    except typer.TyperException as error:
        return _report(error.format_message(), error.exit_code)
    except Error as error:
        return _report(str(error), ExitCode.ERROR)
    except BrokenPipeError:
        _drop_unwritten_output()
        return ExitCode.CLOSED_PIPE
    except OSError as error:
        if error.filename is None:
            _drop_unwritten_output()
        return _report(f"{error.filename or 'cannot write'}: {error.strerror or error}", ExitCode.ERROR)
    except KeyboardInterrupt:
        remark("Interrupted.")
        return ExitCode.INTERRUPTED
    finally:
        logging.getLogger("cpe_opt").removeHandler(_REMARKS)
    return code


def _invoke(arguments: list[str]) -> int:
    program = typer.main.get_command(_build_app())
    try:
        with program.make_context("cpe-opt", arguments) as context:
            program.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    return ExitCode.OK


def _build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode="rich" if sys.stdout.isatty() else None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_program)
    app.command()(demo.demo)
    for start in (starting.analyze, starting.init):
        app.command(cls=starting.WithLimits)(with_groups(start))
    for command in (
        *(measuring.ask, measuring.tell, measuring.fail, measuring.run, measuring.time, measuring.replay),
        *(review.status, review.plan, review.update, review.report, review.export),
    ):
        app.command()(with_groups(command))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"cpe-opt {version('cpe-opt')}")
        raise typer.Exit


def _program(version: bool = flag("--version", "Show the version.", callback=_show_version)) -> None:
    """Find and certify the best set from few noisy measurements.

    Try `demo`, or `analyze` results that you have. Or make a study with `init`, measure with `ask` and `tell`
    or with `run`, and read `status`.

    Exit codes: 0 done, 1 bad input, 2 bad usage, 3 no certificate, 4 a measurement failed, 130 interrupted.
    """


def _report(cause: str, code: int) -> int:
    remark(f"error: {cause}")
    return code


def _drop_unwritten_output() -> None:
    """Python would otherwise try again as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
