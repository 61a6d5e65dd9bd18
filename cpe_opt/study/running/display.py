"""A line of progress on standard error."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cpe_opt.study.study import Study

_REFRESH_SECONDS = 0.1


@contextlib.contextmanager
def display(study: Study, wanted: bool | None) -> Iterator[Callable[[], None]]:
    """Yields a function that brings the line up to date."""
    if not (sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # What `measure` prints must stay on standard output.
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(_describe(study), total=None)
        due = 0.0

        def show() -> None:
            nonlocal due
            if (now := time.monotonic()) >= due:
                due = now + _REFRESH_SECONDS
                progress.update(task, description=_describe(study))

        yield show
        progress.update(task, description=_describe(study), total=1, completed=1)


def _describe(study: Study) -> str:
    now, settings = study.progress, study.settings
    budget = "" if settings.budget is None else f" of {settings.budget:,}"
    parts = [f"{now.samples:,}{budget} samples", f"round {now.rounds:,}"]
    if settings.delta is not None:
        parts.append(f"{now.open_arms:,} of {len(study.sets.arms):,} arms open")
    if now.max_loss is not None and math.isfinite(now.max_loss):
        parts.append(f"loss ≤ {now.max_loss:.3g} (aim {settings.tolerance:g})")
    return " · ".join(parts)
