"""A line of progress on standard error."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from cpe_opt.study.running.interface import Runnable

_REFRESH_SECONDS = 0.1
_LONG_SOLVE_SECONDS = 1.0


@contextlib.contextmanager
def display(study: Runnable, wanted: bool | None) -> Iterator[Callable[..., None]]:
    """Yields a function that brings the line up to date. In the middle of a solve, give it `solving=True`."""
    if not (sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted):
        yield lambda solving=False: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # What `measure` prints must stay on standard output.
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        counts, counted_at = _describe(study), time.monotonic()
        task = progress.add_task(counts, total=None)

        def show(solving: bool = False) -> None:
            nonlocal counts, counted_at
            age = time.monotonic() - counted_at
            if solving and age > _LONG_SOLVE_SECONDS:  # the study is busy, and must not be read
                progress.update(task, description=f"{counts} · solving for {age:.0f} s")
            elif not solving and age > _REFRESH_SECONDS:
                counts, counted_at = _describe(study), time.monotonic()
                progress.update(task, description=counts)

        yield show
        progress.update(task, description=_describe(study), total=1, completed=1)


def _describe(study: Runnable) -> str:
    now, settings = study.progress, study.settings
    budget = "" if settings.budget is None else f" of {settings.budget:,}"
    parts = [f"{now.samples:,}{budget} samples", f"round {now.rounds:,}"]
    if settings.delta is not None:
        parts.append(f"{now.open_arms:,} of {len(study.sets.arms):,} arms open")
    if now.max_loss is not None and math.isfinite(now.max_loss):
        parts.append(f"loss ≤ {now.max_loss:.3g} (aim {settings.tolerance:g})")
    return " · ".join(parts)
