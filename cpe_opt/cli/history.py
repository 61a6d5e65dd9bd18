"""A file of earlier observations as a study's `history`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cpe_opt.cli.output import remark
from cpe_opt.cli.records import Items, Records
from cpe_solvers.arrays import Integers, Vector

# Values in the order of their measurement are refused as sorted in at most this share of files.
_FALSE_ALARM = 1e-6


def as_history(records: Records, arms: Sequence[Hashable], pools: Items | None) -> Any:
    if pools is not None:
        return records.by_item(arms, pools)
    records = _without_early(records)
    if records.counts is not None:
        import pandas as pd

        labels = np.fromiter(arms, object, len(arms))[records.arms]
        return pd.DataFrame({"arm": labels, "value": records.values, "count": records.counts})
    order = np.argsort(records.arms, kind="stable")
    _refuse_sorted(records, order, arms)
    entries = np.split(order, np.bincount(records.arms, minlength=len(arms)).cumsum()[:-1])
    return {arm: records.values[own] for arm, own in zip(arms, entries, strict=True) if len(own)}


def _without_early(records: Records) -> Records:
    """An export marks the values that overtook a pending trial. With them, lateness would choose the data."""
    if not records.table.has("early"):
        return records
    marks = np.array(records.table.texts("early"))[records.rows]
    for entry in np.flatnonzero(~np.isin(marks, ["", "0", "1"]))[:1]:
        raise records.error(int(entry), f"the column `early` takes 0 or 1, not {str(marks[entry])!r}")
    kept = marks != "1"
    if early := int((~kept).sum()):
        remark(f"{records.table.name}: left out {early:,} early value(s), told before an earlier trial's.")
    columns = {name: getattr(records, name) for name in ("rows", "arms", "values", "counts")}
    return replace(records, **{name: column[kept] for name, column in columns.items() if column is not None})


def _refuse_sorted(records: Records, order: Integers, arms: Sequence[Hashable]) -> None:
    """A study reads history from the top, so one click on a spreadsheet's Sort would void its certificate."""
    owners, values = records.arms[order], records.values[order]
    steps = np.diff(values) * (owners[1:] == owners[:-1])
    rises, falls = (
        np.bincount(owners[1:][moves], minlength=len(arms)) > 0 for moves in (steps > 0, steps < 0)
    )
    one_way = np.flatnonzero(rises != falls)
    starts, ends = owners.searchsorted(one_way), owners.searchsorted(one_way, side="right")
    surprises = [_log_orderings(values[start:end]) for start, end in zip(starts, ends, strict=True)]
    # Many short arms can show together what none shows alone.
    together = sum(surprises) if not (rises.any() and falls.any()) else 0.0
    if surprises and max(together, max(surprises) - math.log(len(arms))) > math.log(4 / _FALSE_ALARM):
        worst = int(np.argmax(surprises))
        raise records.error(
            int(order[starts[worst]]),
            f"the values of arm {arms[one_way[worst]]!r} are sorted, which would void the certificate; "
            "list them as they were measured, or add a column `count` of ones to have them shuffled",
        )


def _log_orderings(values: Vector) -> float:
    repeats = np.unique(values, return_counts=True)[1]
    return math.lgamma(len(values) + 1) - sum(math.lgamma(count + 1) for count in repeats[repeats > 1])
