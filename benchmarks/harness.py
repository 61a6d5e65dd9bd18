"""What all benchmarks share: saved rows, resuming, time limits and tables in the docs."""

from __future__ import annotations

import argparse
import json
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"


def command_line(description: str | None) -> argparse.ArgumentParser:
    """A parser with the options that `Benchmark` reads. Add a script's own to it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a short trial that leaves the docs alone")
    parser.add_argument("--fresh", action="store_true", help="discard saved rows instead of resuming")
    parser.add_argument(
        "--results", type=Path, default=ROOT / "benchmarks" / "results", help="the folder for raw rows"
    )
    return parser


class _TimeUp(BaseException):
    """Not an `Exception`, so that the code being timed does not catch it."""


class Benchmark:
    """Runs jobs, and saves each one's row at once as a line of `<results>/<name>.jsonl`."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.quick: bool = options.quick
        self.path: Path = options.results / f"{name}{'.quick' * self.quick}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        resume = self.path.exists() and not (options.fresh or self.quick)
        # A last line with no end was cut short by a crash.
        lines = self.path.read_text("utf-8").split("\n")[:-1] if resume else []
        self.path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        self._saved = {_identity(entry["key"]): entry["row"] for entry in map(json.loads, lines)}
        self._rows: list[dict[str, Any]] = []

    def run(
        self, key: Mapping[str, Any], job: Callable[[], Mapping[str, Any]], limit: float | None = None
    ) -> dict[str, Any]:
        """The row for `key`: the saved one, or else what `job` returns, with `seconds` and `timed_out`.

        A job may report `seconds` itself. One that passes `limit` seconds is stopped and charged the limit.
        """
        identity = _identity(key)
        if identity not in self._saved:
            line = json.dumps({"key": key, "row": _timed(job, limit)}, default=lambda number: number.item())
            with self.path.open("a", encoding="utf-8") as file:
                file.write(f"{line}\n")
            self._saved[identity] = json.loads(line)["row"]
        self._rows.append({**key, **self._saved[identity]})
        return self._rows[-1]

    def frame(self, **where: Any) -> pd.DataFrame:
        """The rows that this run asked for, or those of them with the given values."""
        return pd.DataFrame([row for row in self._rows if where.items() <= row.items()])

    def publish(self, page: Path, section: str, text: str) -> None:
        """Print `text`; a full run also puts it between `<!-- section -->` and `<!-- /section -->`."""
        print(f"\n{section}\n\n{text}", flush=True)
        if self.quick:
            return
        start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
        span = re.compile(f"{re.escape(start)}.*?{re.escape(end)}", re.DOTALL)
        updated, found = span.subn(lambda _: f"{start}\n{text}\n{end}", page.read_text("utf-8"))
        if not found:
            raise LookupError(f"{page} has no {start} ... {end}")
        page.write_text(updated, "utf-8")

    def image_path(self, name: str) -> Path:
        """Where to save a picture: with the docs, or after a quick run with the rows."""
        folder = self.path.parent if self.quick else DOCS / "images"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name


def markdown_table(table: pd.DataFrame, formats: Mapping[str, str] | None = None) -> str:
    """The columns, without the index. `formats` maps a column to a format spec, such as ".1%"."""
    specs = [(formats or {}).get(column) for column in table.columns]
    rule = ["---:" if pd.api.types.is_numeric_dtype(kind) else "---" for kind in table.dtypes]
    body = [list(map(format_cell, row, specs)) for row in table.itertuples(index=False)]
    lines: list[Sequence[str]] = [list(map(str, table.columns)), rule, *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_cell(value: Any, spec: str | None = None) -> str:
    """Three significant digits unless `spec` says otherwise, and a dash for a missing value."""
    if isinstance(value, str | bool):
        return str(value).replace("|", r"\|")
    if pd.isna(value):
        return "–"
    return format(value, spec or (",.0f" if abs(value) >= 100 else ".3g"))


def _identity(key: Mapping[str, Any]) -> str:
    return json.dumps(key, sort_keys=True, default=lambda number: number.item())


def _timed(job: Callable[[], Mapping[str, Any]], limit: float | None) -> dict[str, Any]:
    def stop(*_: object) -> None:
        raise _TimeUp

    previous = signal.signal(signal.SIGALRM, stop)
    began = perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, limit or 0)
        row = job()
        return {"seconds": perf_counter() - began, "timed_out": False, **row}
    except _TimeUp:
        return {"seconds": limit, "timed_out": True}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
