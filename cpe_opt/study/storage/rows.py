"""Facts as rows, and back again, bit for bit."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpe_opt.algorithms.base import Finding, Plan
from cpe_opt.study.facts import Asked, Fact, Failed, Judged, Planned, Told, Updated
from cpe_opt.study.storage.database import Row
from cpe_opt.study.storage.labels import decode, encode
from cpe_solvers.oracle import Stats

Arrays = Mapping[str, NDArray[Any]]
_NOTE = "."  # starts the name of an array that is the algorithm's own
_WORK = ("oracle_calls", "oracle_seconds", "solver_calls", "solver_seconds", "cuts")
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def to_row(fact: Fact) -> Row:
    match fact:
        case Asked():
            return Row("asked", _to_json(fact.trials))
        case Told():
            sizes = [[trial, len(values)] for trial, values in fact.values.items()]
            return Row("told", _to_json(sizes), b"".join(fact.values.values()))
        case Failed():
            return Row("failed", _to_json({"trial": fact.trial, "reason": fact.reason}))
        case Updated():
            return Row("updated", _to_json({"changes": fact.changes, "declared": fact.declared}))
        case Planned(plan=plan):
            arrays = {} if plan is None else {"arms": plan.arms, "counts": plan.counts, **_marked(plan.notes)}
            return with_arrays("planned", {"work": _work(fact.work)}, arrays)
        case Judged(finding=finding):
            head = {"work": _work(fact.work), "max_loss": encode(finding.max_loss), "halt": finding.halt}
            return with_arrays(
                "judged", head, {"best": finding.best, "fixed": finding.fixed, **_marked(finding.notes)}
            )


def from_row(row: Row) -> Fact:
    head = json.loads(row.head)
    match row.kind:
        case "asked":
            return Asked(head)
        case "told":
            values, start = {}, 0
            for trial, size in head:
                values[trial], start = row.body[start : start + size], start + size
            return Told(values)
        case "failed":
            return Failed(**head)
        case "updated":
            return Updated(**head)
    arrays, work = arrays_of(head, row.body), Stats(**dict(zip(_WORK, head["work"], strict=True)))
    notes = {name.removeprefix(_NOTE): array for name, array in arrays.items() if name.startswith(_NOTE)}
    match row.kind:
        case "planned":
            return Planned(Plan(arrays["arms"], arrays["counts"], notes) if arrays else None, work)
        case "judged":
            return Judged(
                Finding(arrays["best"], arrays["fixed"], decode(head["max_loss"]), head["halt"], notes), work
            )
    raise ValueError(f"unknown kind of fact {row.kind!r}")


def with_arrays(kind: str, head: Mapping[str, Any], arrays: Arrays) -> Row:
    """The head lists the arrays, and the body holds their bytes, compressed."""
    listed = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    body = zlib.compress(b"".join(array.tobytes() for array in arrays.values()), level=1)
    return Row(kind, _to_json({**head, "arrays": listed}), body)


def arrays_of(head: Mapping[str, Any], body: bytes) -> Arrays:
    arrays, raw, start = {}, zlib.decompress(body), 0
    for name, dtype, shape in head["arrays"]:
        arrays[name] = np.frombuffer(raw, dtype, math.prod(shape), start).reshape(shape).copy()
        start += arrays[name].nbytes
    return arrays


def _marked(notes: Arrays) -> Arrays:
    return {_NOTE + name: np.asarray(array) for name, array in notes.items()}


def _work(stats: Stats) -> list[float]:
    return [encode(round(getattr(stats, name), 6)) for name in _WORK]
