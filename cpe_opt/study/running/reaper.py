"""A script that ends the commands of `cpe-opt run`, also when that process dies by `kill -9`.

It reads a process group's id from standard input when the group starts, and its negative when it must end.
"""

import os
import signal
import sys
import threading

_GRACE_SECONDS = 2.0


def _end(group: int) -> None:
    """Ask a process group to end, and kill what is left of it a little later."""
    if _reached(group, signal.SIGTERM):
        threading.Timer(_GRACE_SECONDS, _reached, (group, signal.SIGKILL)).start()


def _reached(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    running: set[int] = set()
    for line in sys.stdin:
        if (group := int(line)) > 0:
            running.add(group)
        elif -group in running:
            running.remove(-group)
            _end(-group)
    for group in running:
        _end(group)
