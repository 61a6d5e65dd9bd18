"""A snapshot of the state."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import numpy as np

from cpe_opt.study.ranges import joined_ranges
from cpe_opt.study.snapshot import Account, Snapshot, TracePoint, Values
from cpe_opt.study.state import State
from cpe_opt.study.values import VALUE
from cpe_solvers.arrays import Integers


def take_snapshot(state: State, lock: AbstractContextManager[Any]) -> Snapshot:
    problem, ledger, rounds, history = state.problem, state.ledger, state.rounds, state.problem.history
    rounds.check_intact()

    def values_from(starts: Integers) -> Values:
        offsets = np.array(ledger.offsets, np.int64)
        arms, fresh, counts = (
            np.array(each, np.int64)[offsets >= 0] for each in (ledger.arms, ledger.positions, ledger.counts)
        )
        told = np.frombuffer(ledger.archived(0, ledger.samples), VALUE)
        values = np.append(history.values, told[joined_ranges(offsets[offsets >= 0], counts)])
        arms, fresh = arms.repeat(counts), joined_ranges(fresh, counts)
        earlier = history._fresh_needed.searchsorted(arms * 2**40 + fresh, "right") - history._first[arms]
        arms, positions = np.append(history.arms, arms), np.append(history.positions, fresh + earlier)
        kept = np.flatnonzero(positions >= starts[arms])
        kept = kept[np.lexsort((positions[kept], arms[kept]))]
        return Values(arms[kept], positions[kept], state.settings.sign * values[kept])

    failed = [
        f"Trial {trial} of arm {problem.arms[ledger.arms[trial]]!r} failed"
        + (f": {reason}" if reason else ".")
        for trial, reason in state.blocking.items()
    ]
    account = Account(
        certified=rounds.certified,
        stop_reason=state.stop_reason,
        samples=ledger.samples,
        cost=ledger.cost(),
        pending=len(ledger.pending),
        failures=state.failures,
        substituted=len(state.substituted),
        history_size=len(history.values),
        message=rounds.halt or next(iter(failed), ""),
        trace=tuple(TracePoint(*point) for point in rounds.trace),
        sets=problem.sets,
        settings=state.settings,
        **asdict(rounds.work),
    )
    return Snapshot(
        account=account,
        algorithm=rounds.algorithm,
        read=rounds.read,
        values_from=values_from,
        judged=not rounds.absorbed,
        finished=rounds.finished,
        halted=bool(rounds.halt),
        lock=lock,
    )
