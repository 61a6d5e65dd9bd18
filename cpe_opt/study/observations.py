"""A study's values as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cpe_opt.study.ranges import joined_ranges
from cpe_opt.study.state import State
from cpe_opt.study.values import VALUE

if TYPE_CHECKING:
    import pandas as pd


def observations(state: State) -> pd.DataFrame:
    import pandas as pd

    problem, ledger, history = state.problem, state.ledger, state.problem.history
    offsets = np.array(ledger.offsets, np.int64)
    told = np.flatnonzero(offsets >= 0)
    arms, positions, counts = (
        np.array(each, np.int64)[told] for each in (ledger.arms, ledger.positions, ledger.counts)
    )
    # A retry has a later id than the trials that follow it in its arm's stream.
    places = told.copy()
    places[np.lexsort((positions, arms))] = told[np.argsort(arms, kind="stable")]
    order = np.argsort(places)
    told, arms, positions, counts = told[order], arms[order], positions[order], counts[order]

    ids = np.concatenate([np.full(len(history.values), -1), told.repeat(counts)])
    labels = np.fromiter(problem.arms, object, len(problem.arms))
    values = np.frombuffer(ledger.archived(0, ledger.samples), VALUE)[joined_ranges(offsets[told], counts)]
    columns: dict[str, Any] = {
        "id": pd.arrays.IntegerArray(ids, mask=ids < 0),
        "arm": pd.Series(labels[np.concatenate([history.arms, arms.repeat(counts)])], dtype=object),
    }
    if (pools := problem.pools) is not None:
        items = [pools.items[arm][item] for arm, item in zip(history.arms, history.items, strict=True)]
        for stretch in zip(arms.tolist(), positions.tolist(), counts.tolist(), strict=True):
            items += problem.fresh_items(pools, *stretch)
        columns["item"] = pd.Series(items, dtype=object)
    columns["value"] = np.concatenate([history.values, values])
    columns["failed"] = np.isin(ids, list(state.substituted))
    early = (positions >= np.array(ledger.filled, np.int64)[arms]).repeat(counts)
    columns["early"] = np.concatenate([np.zeros(len(history.values), bool), early])
    return pd.DataFrame(columns)
