"""Facts as rows, and back again, bit for bit."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpe_opt.algorithms.base import Finding, Plan
from cpe_opt.study.facts import (
    Abandoned,
    Asked,
    Checked,
    Corrected,
    Fact,
    Failed,
    Judged,
    Outage,
    Planned,
    Recording,
    Refused,
    Reissued,
    Replayed,
    Restarted,
    Told,
    Updated,
)
from cpe_opt.study.storage.database import Row
from cpe_opt.study.storage.labels import decode, decode_noise, encode, encode_noise
from cpe_solvers.oracle import Stats

Arrays = Mapping[str, NDArray[Any]]
_NOTE = "."  # starts the name of an array that is the algorithm's own
_WORK = ("oracle_calls", "oracle_seconds", "solver_calls", "solver_seconds", "cuts")
_to_json = json.JSONEncoder(separators=(",", ":")).encode
_WITH_VALUES: dict[str, Callable[..., Fact]] = {"told": Told, "refused": Refused, "corrected": Corrected}
# The head of each of these holds its fields.
_PLAIN: dict[str, Callable[..., Fact]] = {
    kind.__name__.lower(): kind for kind in (Reissued, Failed, Abandoned, Updated, Checked, Outage, Restarted)
}


def to_row(fact: Fact) -> Row:
    kind = type(fact).__name__.lower()
    match fact:
        case Asked():
            return Row(kind, _to_json(fact.trials))
        case Told() | Refused() | Corrected():
            sizes = [[trial, len(values)] for trial, values in fact.values.items()]
            return Row(kind, _to_json(sizes), b"".join(fact.values.values()))
        case Updated(changes={"noise": noise}):
            changes = {**fact.changes, "noise": encode_noise(noise)}
            return Row(kind, _to_json({"changes": changes, "declared": fact.declared}))
        case Planned(plan=plan):
            arrays = {} if plan is None else {"arms": plan.arms, "counts": plan.counts, **_marked(plan.notes)}
            return with_arrays(kind, {"work": _work(fact.work)}, arrays)
        case Judged(finding=finding):
            head = {"work": _work(fact.work), "max_loss": encode(finding.max_loss), "halt": finding.halt}
            return with_arrays(
                kind, head, {"best": finding.best, "fixed": finding.fixed, **_marked(finding.notes)}
            )
    return Row(kind, _to_json({field.name: getattr(fact, field.name) for field in fields(fact)}))


def from_row(row: Row) -> Fact:
    head = json.loads(row.head)
    if row.kind in _WITH_VALUES:
        values, start = {}, 0
        for trial, size in head:
            values[trial], start = row.body[start : start + size], start + size
        return _WITH_VALUES[row.kind](values)
    if row.kind == "asked":
        return Asked(list(map(tuple, head)))
    if row.kind == "replayed":
        return Replayed(Recording(*head["recording"]))
    if row.kind == "updated" and "noise" in head["changes"]:
        head["changes"]["noise"] = decode_noise(head["changes"]["noise"])
    if row.kind in _PLAIN:
        return _PLAIN[row.kind](**head)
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
