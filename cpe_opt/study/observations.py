"""What a study's state shows to its readers: a snapshot for results, and its values as a table."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from cpe_opt.study.ledger import VALUE
from cpe_opt.study.snapshot import Account, Snapshot
from cpe_opt.study.state import State
from cpe_solvers.arrays import joined_ranges

if TYPE_CHECKING:
    import pandas as pd


def take_snapshot(state: State, lock: AbstractContextManager[Any]) -> Snapshot:
    problem, ledger, rounds, stop_reason = state.problem, state.ledger, state.rounds, state.stop_reason
    rounds.check_intact()
    account = Account(
        certified=stop_reason == "certified",
        stop_reason=stop_reason,
        message=message(state),
        samples=ledger.samples,
        history_size=len(problem.history.values) - problem.missing,
        cost=ledger.cost(),
        pending=len(ledger.pending),
        failures=state.failures.count,
        substituted=len(state.failures.substituted),
        abandoned=state.failures.abandonments,
        reissued=len(state.reissued),
        checks=sum(max(end - ledger.filled[arm], 0) for arm, end in rounds.checks),
        corrected=len(state.corrected),
        missing=problem.missing,
        skipped=problem.origin.earlier.missing_skipped,
        restated=state.restated,
        replayed=state.recording is not None,
        recording=state.recording,
        trace=tuple(rounds.trace),
        sets=problem.sets,
        settings=state.settings,
        **asdict(state.work),
    )
    return Snapshot(
        account=account,
        algorithm=rounds.algorithm,
        read=rounds.read,
        values_from=rounds.values_from,
        feasible=problem.origin.feasible,
        judged=not rounds.absorbed,
        finished=rounds.finished,
        # A bound within the tolerance is a certificate in all but name, so it too waits for the guards.
        halted=stop_reason == "halted" or rounds.suspended or (rounds.proven and not account.certified),
        lock=lock,
    )


def message(state: State, refused: int | None = None) -> str:
    """Why the study has stopped before its end, and how to go on."""
    if state.refused:
        trial = next(iter(state.refused)) if refused is None else refused
        return (
            f"Trial {trial} of {state.refused[trial]}. The value is kept, and nothing is certified until you "
            "widen the range, with update(noise=...) or `cpe-opt update --bounds`, or mend a typo, "
            "with correct(id, value) or `cpe-opt tell --correct`."
        )
    if state.rounds.halt or not state.failures.blocking:
        return state.rounds.halt or ""
    failure = next(iter(state.failures.blocking.values()))
    text = f"Trial {failure.trial} of arm {state.problem.arms[state.ledger.arm(failure.trial)]!r} failed"
    text += f": {failure.reason}" if failure.reason else "."
    advice = state.failures.advice(failure)
    return f"{text.removesuffix('.')}. {advice}" if advice else text


def observations(state: State) -> pd.DataFrame:
    import pandas as pd

    problem, ledger, history = state.problem, state.ledger, state.problem.history
    told, spans = ledger.with_values()
    arms, positions, counts = spans.T
    # A retry has a later id than the trials that follow it in its arm's stream.
    places = told.copy()
    places[np.lexsort((positions, arms))] = told[np.argsort(arms, kind="stable")]
    order = np.argsort(places)
    told, arms, positions, counts = told[order], arms[order], positions[order], counts[order]
    early = positions >= np.array(ledger.filled)[arms]
    values = np.frombuffer(b"".join(map(ledger.values, told.tolist())), VALUE)

    ids = np.append(np.full(len(history.values), -1), told.repeat(counts))
    owners = np.append(history.arms, arms.repeat(counts))
    places = np.append(
        history.positions, history.position_of(arms.repeat(counts), joined_ranges(positions, counts))
    )
    columns: dict[str, Any] = {
        "id": pd.arrays.IntegerArray(ids, mask=ids < 0),
        "arm": pd.Series(np.fromiter(problem.arms, object, len(problem.arms))[owners], dtype=object),
    }
    if problem.pools is not None:
        by_arm = np.argsort(owners, kind="stable")
        stretches = np.split(places[by_arm], np.bincount(owners).cumsum()[:-1])
        items = [item for arm, stretch in enumerate(stretches) for item in problem.items_at(arm, stretch)]
        columns["item"] = pd.Series(items, by_arm, dtype=object).sort_index()
    elif state.settings.paired:
        columns["replicate"] = places
    columns["value"] = np.append(history.values, values)
    columns["failed"] = np.isin(ids, list(state.failures.substituted))
    columns["early"] = np.append(np.zeros(len(history.values), bool), early.repeat(counts))
    if state.recording is not None:
        columns["replayed"] = True
    return pd.DataFrame(columns)
