"""Measuring a trial by running the user's command."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from cpe_opt.cli import reaper
from cpe_opt.cli.names import label_text
from cpe_opt.cli.numbers import DecimalMark, read_number
from cpe_opt.study import Result, Study, Trial
from cpe_solvers.errors import Error

_PLACEHOLDER = re.compile(r"\{(arm|item|seed)\}")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TAIL_BYTES = 65_536


class CommandError(Error):
    """The command ran, and gave no value."""


class _CannotStart(BaseException):
    """Not an `Exception`, which a study would take for the arm's failure, and might record a number for."""


class Command:
    """A program and its arguments, with placeholders for the trial."""

    def __init__(self, words: Sequence[str], time_limit: float | None, decimal: DecimalMark | None) -> None:
        self._words, self._time_limit, self._decimal = words, time_limit, decimal
        self._starting = threading.Lock()

    def drive(self, study: Study, jobs: int, timeout: float | None) -> Result:
        """Measure until the study is done. No command outlives this call, or this process."""
        self._check(study)
        # In its own session, so that Ctrl-C and a closed terminal do not end it first.
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__],
            stdin=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        # Threads even for one job: only a signal could end a wait in this one, and background jobs ignore it.
        with ThreadPoolExecutor(jobs) as threads:
            try:
                result = study.run(self._measure, n_jobs=jobs, executor=threads, timeout=timeout)
            finally:
                with self._starting:
                    self._reaper.communicate()
        if isinstance(result.error, _CannotStart):
            raise Error(str(result.error))
        return result

    def _check(self, study: Study) -> None:
        """Refuse a command that cannot measure this study's trials."""
        if os.name != "posix":
            raise Error("`cpe-opt run` needs Linux, macOS or WSL; elsewhere use `ask` and `tell`")
        used = {name for word in self._words for name in _PLACEHOLDER.findall(word)}
        if "arm" not in used:
            raise Error("the command needs {arm}, or it would measure the same thing for every arm")
        if study.settings.items is not None and "item" not in used:
            raise Error("this study has items, so the command needs {item}")
        if study.settings.items is None and "item" in used:
            raise Error("the command has {item}, but this study was made without --items")

    def _measure(self, trial: Trial) -> float:
        fields = {"arm": trial.arm, "item": trial.item, "seed": trial.seed}
        words = [_PLACEHOLDER.sub(lambda match: label_text(fields[match[1]]), word) for word in self._words]
        # Files, since a pipe would stay open for as long as anything that the command left running.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            if status := self._run(words, output, errors):
                ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
                raise CommandError(f"{ending}: {_last_line(errors)[:200]}".removesuffix(": "))
            line = _last_line(output)
        if not line:
            raise CommandError("printed nothing; its last line must be the value")
        try:
            return read_number(line, self._decimal)
        except Error as error:
            raise CommandError(f"its last line, {line[:80]!r}, {error}") from None

    def _run(self, words: list[str], output: IO[bytes], errors: IO[bytes]) -> int:
        with self._starting:
            self._report(0)  # raises once the run is over, so that a late thread starts nothing
            try:
                process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
                )
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", error)
                raise _CannotStart(f"cannot run {words[0]!r}: {cause} (no shell is used)") from None
            self._report(process.pid)
        try:
            return process.wait(self._time_limit)
        except subprocess.TimeoutExpired:
            raise CommandError(f"took longer than {self._time_limit:g} s") from None
        finally:
            reaper.end_groups({process.pid}, collect=process.poll)
            process.wait()
            with self._starting, contextlib.suppress(ValueError):
                self._report(-process.pid)

    def _report(self, group: int) -> None:
        print(group, file=self._reaper.stdin, flush=True)


def _last_line(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = _COLOUR.sub("", file.read().decode(errors="replace")).strip().splitlines()
    return lines[-1].strip() if lines else ""
