"""A script that ends the commands of `cpe-opt run` when that process ends, even by `kill -9`.

It reads a process group's id from standard input when the group starts, and its negative when it is gone.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable

_GRACE_SECONDS = 2.0


def end_groups(groups: set[int], collect: Callable[[], object] = lambda: None) -> None:
    """Ask the process groups to end, and kill those that do not. `collect` clears away ended children."""
    deadline = time.monotonic() + _GRACE_SECONDS
    groups = _signal(groups, signal.SIGTERM)
    while groups and time.monotonic() < deadline:
        time.sleep(0.02)
        collect()
        groups = _signal(groups, 0)
    _signal(groups, signal.SIGKILL)


def _signal(groups: set[int], number: int) -> set[int]:
    """The groups that were still there to receive the signal."""
    reached = set()
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, number)
            reached.add(group)
    return reached


if __name__ == "__main__":
    running: set[int] = set()
    for line in sys.stdin:
        if (group := int(line)) > 0:
            running.add(group)
        else:
            running.discard(-group)
    end_groups(running)
