"""Running the user's programs, none of which outlives its trial or this process."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

from cpe_opt.cli import reaper
from cpe_opt.study.running.calls import CannotMeasureError, TrialTimeoutError
from cpe_solvers.errors import Error

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TAIL_BYTES = 65_536
_PIPE_BYTES = 2**20  # the most that a pipe holds


class Ending(NamedTuple):
    status: int
    seconds: float
    output: str  # the last line that is not blank
    errors: str  # the same, of standard error


class Programs:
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

    async def run(self, words: list[str], *, keep_output: bool) -> Ending:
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
            return Ending(process.returncode, ended.result() - began, output.last_line(), errors.last_line())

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
