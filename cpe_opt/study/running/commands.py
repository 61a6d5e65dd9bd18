"""Measuring with a command: its placeholders, and its processes, none of which outlives its trial or ours."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import NamedTuple, Self

from cpe_opt.study.results.result import Result, RunError
from cpe_opt.study.running import reaper
from cpe_opt.study.running.calls import CannotMeasureError, TrialTimeoutError
from cpe_opt.study.running.dispatcher import Runnable, log
from cpe_opt.study.running.runner import Options, run
from cpe_opt.study.trial import Trial
from cpe_opt.tables.cells import DecimalMark, label_text
from cpe_solvers.errors import Error

_PLACEHOLDER = re.compile(r"\{(?:arm|item|seed)\}|(?<!\$)\{[^{}]+\}")  # ${name} is a shell's
_LOOKS_LIKE_ONE = re.compile(r"\{[^\W\d][\w -]*\}")
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_SHELL_SYNTAX = re.compile(r"""[;&|<>()$`\\"'*?#\n]""")
_STATUS_OF_TIMEOUT = 124  # with which the program `timeout` reports one
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TAIL_BYTES = 65_536
_PIPE_BYTES = 2**20  # the most that a pipe holds


@dataclass(frozen=True)
class Command:
    words: Sequence[str]  # a program and its arguments, with placeholders
    timed: bool  # the value is its wall time, and not the last line of its output
    warmup: int  # untimed runs before each arm's first trial
    decimal: DecimalMark | None = None
    time_limit: float | None = None

    def run(self, study: Runnable, jobs: int, timeout: float | None) -> Result:
        """Measure until the study is done."""
        template = _Template(self.words, study)
        warming: dict[object, asyncio.Lock] = {}

        async def measure(trial: Trial) -> float:
            words, cold = template.filled(trial), trial.arm not in warming
            async with warming.setdefault(trial.arm, asyncio.Lock()):
                for _ in range(self.warmup if cold else 0):
                    with contextlib.suppress(TrialTimeoutError):  # only the timed run is the trial
                        await programs.run(words, keep_output=False)
            return self._value(await programs.run(words, keep_output=not self.timed))

        with _Programs(jobs, self.time_limit) as programs:
            try:
                return run(study, Options(measure, jobs, timeout=timeout, shielded=True))
            except RunError as error:
                if not study.done:
                    raise
                return error.result  # stopped by a value, just as it will be found when run again

    def _value(self, ending: _Ending) -> float:
        status, seconds, line, errors = ending
        if status:
            how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
            kind = TimeoutError if status == _STATUS_OF_TIMEOUT else Error
            raise kind(f"{how}: {errors[:200]}".removesuffix(": "))
        if self.timed:
            return seconds
        if not line:
            raise Error("printed nothing; its last line must be the value")
        point, comma = _plain_number(line), _plain_number(line.translate(str.maketrans(",.", ".,")))
        if (value := comma if self.decimal == "comma" else point) is None:
            hint = "; if that is a decimal comma, add --decimal comma" * (
                not self.decimal and comma is not None
            )
            raise Error(f"its last line, {line[:80]!r}, is not a number{hint}")
        return value


def _plain_number(text: str) -> float | None:
    try:
        return float(text) if text.isascii() and "_" not in text else None
    except ValueError:
        return None


class _Template:
    """A command's words. They are refused if they cannot measure this study's trials."""

    def __init__(self, words: Sequence[str], study: Runnable) -> None:
        items, arms = study.settings.items, study.sets.arms
        columns = {**(study.settings.arm_columns or {}), "arm": list(map(label_text, arms))}
        # {item} and {seed} are the trial's, whatever columns the arms have.
        columns = {name: texts for name, texts in columns.items() if name not in ("item", "seed")}
        self._words = words
        self._columns = {
            f"{{{name}}}": dict(zip(arms, texts, strict=True)) for name, texts in columns.items()
        }
        used = {name for word in words for name in _PLACEHOLDER.findall(word)}
        known = [*self._columns, "{seed}", "{item}"]
        for name in sorted(filter(_LOOKS_LIKE_ONE.fullmatch, used.difference(known))):
            log.warning("note: nothing fills %s, so it stays as it is. There are %s.", name, ", ".join(known))
        in_use = [texts.values() for name, texts in self._columns.items() if name in used]
        if "{arm}" not in used and max(1, len(set(zip(*in_use, strict=True)))) < len(arms):
            raise Error("the command needs {arm}, or columns that tell all arms apart")
        if items is not None and "{item}" not in used:
            raise Error("this study has items, so the command needs {item}")
        if items is None and "{item}" in used:
            raise Error("the command has {item}, but this study was made without --items")
        self._refuse_text_as_code(items.values() if isinstance(items, Mapping) else [items or ()])

    def filled(self, trial: Trial) -> list[str]:
        fields = {name: texts[trial.arm] for name, texts in self._columns.items()}
        fields |= {"{item}": label_text(trial.item), "{seed}": str(trial.seed)}
        return [_PLACEHOLDER.sub(lambda match: fields.get(match[0], match[0]), word) for word in self._words]

    def _refuse_text_as_code(self, pools: Iterable[Iterable[object]]) -> None:
        """In a shell's script, that is, unless the text is the whole script."""
        texts: dict[str, Iterable[str]] = {name: column.values() for name, column in self._columns.items()}
        texts["{item}"] = (label_text(item) for pool in pools for item in pool)
        from_shell = dropwhile(lambda word: Path(word).name not in _SHELLS, self._words)
        for switch, script in pairwise(from_shell):
            if re.fullmatch(r"-\w*c", switch) and script not in texts:
                for name in _PLACEHOLDER.findall(script):
                    for text in filter(_SHELL_SYNTAX.search, texts.get(name, ())):
                        advice = f"""give it as an argument, as in: sh -c 'program "$1"' _ {name}"""
                        raise Error(f"the shell would read {name}, {text[:40]!r}, as code; {advice}")


class _Ending(NamedTuple):
    status: int
    seconds: float
    output: str  # the last line that is not blank
    errors: str  # the same, of standard error


class _Programs:
    """Runs up to `jobs` programs at once, each in a session of its own, which Ctrl-C does not reach."""

    def __init__(self, jobs: int, time_limit: float | None) -> None:
        if os.name != "posix":
            raise Error("running commands needs Linux, macOS or WSL; elsewhere use `ask` and `tell`")
        self._time_limit = time_limit
        self._waiters = ThreadPoolExecutor(jobs)
        self._reporting = threading.Lock()

    def __enter__(self) -> Self:
        script = [sys.executable, "-I", "-S", reaper.__file__]
        self._reaper = subprocess.Popen(
            script,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            bufsize=1,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        with self._reporting:
            assert self._reaper.stdin is not None
            self._reaper.stdin.close()
        threading.Thread(target=self._reaper.wait, daemon=True).start()  # it may linger, to kill strays
        self._waiters.shutdown()

    async def run(self, words: list[str], *, keep_output: bool) -> _Ending:
        """Raises if the program cannot start, or passes the time limit."""
        with contextlib.ExitStack() as cleanup:
            try:
                output, errors = cleanup.enter_context(_Tail()), cleanup.enter_context(_Tail())
                with self._reporting:
                    self._report(0)  # raises once the run is over, so that a late trial starts nothing
                    began = time.perf_counter()
                    process = subprocess.Popen(
                        words,
                        stdin=subprocess.DEVNULL,
                        stdout=output.inlet if keep_output else subprocess.DEVNULL,
                        stderr=errors.inlet,
                        start_new_session=True,
                    )
                    self._report(process.pid)
                cleanup.callback(self._end, process.pid)
                ended = asyncio.wrap_future(self._waiters.submit(_wait, process))
            except (OSError, ValueError, RuntimeError) as error:
                cause = getattr(error, "strerror", error)
                raise CannotMeasureError(f"cannot run {words[0]!r}: {cause} (no shell is used)") from None
            if (await asyncio.wait([ended], timeout=self._time_limit))[1]:
                self._end(process.pid)
                await ended
                raise TrialTimeoutError(f"took longer than {self._time_limit:g} s")
            return _Ending(process.returncode, ended.result() - began, output.last_line(), errors.last_line())

    def _end(self, group: int) -> None:
        with self._reporting, contextlib.suppress(ValueError):  # else the reaper has ended all
            self._report(-group)

    def _report(self, group: int) -> None:
        print(group, file=self._reaper.stdin)


def _wait(process: subprocess.Popen[bytes]) -> float:
    process.wait()
    return time.perf_counter()


class _Tail:
    """The end of what a program writes. It waits for no end of file, which a stray child could hold up."""

    def __enter__(self) -> Self:
        self._outlet, self.inlet = os.pipe()
        self._bytes = b""
        os.set_blocking(self._outlet, False)
        asyncio.get_running_loop().add_reader(self._outlet, self._read)
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.get_running_loop().remove_reader(self._outlet)
        os.close(self._outlet)
        os.close(self.inlet)

    def last_line(self) -> str:
        self._read()
        lines = _COLOUR.sub("", self._bytes.decode(errors="replace")).strip().splitlines()
        return lines[-1].strip() if lines else ""

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._bytes = (self._bytes + os.read(self._outlet, _PIPE_BYTES))[-_TAIL_BYTES:]
