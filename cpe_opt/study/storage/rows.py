"""Facts as rows and back again, bit for bit, with users' labels as JSON and no pickles."""

from __future__ import annotations

import json
import math
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from cpe_opt.algorithms.base import Finding, Plan
from cpe_opt.noise import Noise
from cpe_opt.sets.base import Recipe
from cpe_opt.study import facts
from cpe_opt.study.storage.database import Row
from cpe_solvers.oracle import Stats

Arrays = Mapping[str, NDArray[Any]]
_NOTE = "."  # starts the name of an array that is the algorithm's own
_WORK = ("oracle_calls", "oracle_seconds", "solver_calls", "solver_seconds", "cuts")
_KINDS: dict[str, Callable[..., facts.Fact]] = {kind.__name__.lower(): kind for kind in get_args(facts.Fact)}
_NOISES: dict[str, Callable[..., Noise]] = {kind.__name__: kind for kind in get_args(Noise)}
_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "set": frozenset,
    "dict": dict,
    "bytes": bytes.fromhex,
    "opaque": str,
}
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class OpaqueError(Exception):
    """A stored object can be recognised by its description, but not built again."""


def to_row(fact: facts.Fact) -> Row:
    kind = type(fact).__name__.lower()
    match fact:
        case facts.Asked():
            return Row(kind, _to_json(fact.trials))
        case facts.Told() | facts.Refused() | facts.Corrected():
            sizes = [[trial, len(values)] for trial, values in fact.values.items()]
            return Row(kind, _to_json(sizes), b"".join(fact.values.values()))
        case facts.Updated(changes={"noise": noise}):
            fact = facts.Updated({**fact.changes, "noise": encode_noise(noise)}, fact.declared)
        case facts.Planned(plan=plan):
            arrays = {} if plan is None else {"arms": plan.arms, "counts": plan.counts, **_marked(plan.notes)}
            return with_arrays(kind, {"work": _work(fact.work)}, arrays)
        case facts.Judged(finding=finding):
            head = {"work": _work(fact.work), "max_loss": encode(finding.max_loss), "halt": finding.halt}
            arrays = {"best": finding.best, "fixed": finding.fixed, **_marked(finding.notes)}
            return with_arrays(kind, head, arrays)
    return Row(kind, _to_json({field.name: getattr(fact, field.name) for field in fields(fact)}))


def from_row(row: Row) -> facts.Fact:
    kind, head = _KINDS[row.kind], json.loads(row.head)
    match row.kind:
        case "asked":
            return kind(list(map(tuple, head)))
        case "told" | "refused" | "corrected":
            values, start = {}, 0
            for trial, size in head:
                values[trial], start = row.body[start : start + size], start + size
            return kind(values)
        case "replayed":
            head["recording"] = facts.Recording(*head["recording"])
        case "updated" if "noise" in head["changes"]:
            head["changes"]["noise"] = decode_noise(head["changes"]["noise"])
        case "planned" | "judged":
            arrays, work = arrays_of(head, row.body), Stats(**dict(zip(_WORK, head["work"], strict=True)))
            notes = {name[len(_NOTE) :]: array for name, array in arrays.items() if name.startswith(_NOTE)}
            if row.kind == "planned":
                return kind(Plan(arrays["arms"], arrays["counts"], notes) if arrays else None, work)
            return kind(
                Finding(arrays["best"], arrays["fixed"], decode(head["max_loss"]), head["halt"], notes), work
            )
    return kind(**head)


def with_arrays(kind: str, head: Mapping[str, Any], arrays: Arrays) -> Row:
    """The head lists the arrays, and the body holds their bytes, compressed."""
    listed = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    body = zlib.compress(b"".join(array.tobytes() for array in arrays.values()), level=1)
    return Row(kind, _to_json({**head, "arrays": listed}), body)


def arrays_of(head: Mapping[str, Any], body: bytes) -> dict[str, Any]:
    arrays, raw, start = {}, zlib.decompress(body), 0
    for name, dtype, shape in head["arrays"]:
        arrays[name] = np.frombuffer(raw, dtype, math.prod(shape), start).reshape(shape).copy()
        start += arrays[name].nbytes
    return arrays


def encode(value: Any) -> Any:
    """Lists and scalars stand for themselves; anything else is an object with one key, its type."""
    if type(value) in (str, int, bool, type(None)):
        return value
    match value:
        case float():
            return float(value) if math.isfinite(value) else {"float": str(float(value))}
        case np.generic() | np.ndarray() if value.dtype.kind in "biufUO" and value.dtype != np.longdouble:
            return encode(value.tolist())
        case list():
            return [encode(part) for part in value]
        case tuple():
            return {"tuple": [encode(part) for part in value]}
        case frozenset() | set():
            return {"set": sorted((encode(part) for part in value), key=json.dumps)}
        case Mapping():
            return {"dict": [[encode(key), encode(part)] for key, part in value.items()]}
        case bytes():
            return {"bytes": value.hex()}
        case Recipe():
            return {"recipe": [value.kind, {name: encode(part) for name, part in value.keywords.items()}]}
    return {"opaque": re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))}


def decode(value: Any, *, describe: bool = False) -> Any:
    """The inverse of `encode`. With `describe`, an opaque object becomes its description."""
    if isinstance(value, list):
        return [decode(part, describe=describe) for part in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag == "recipe":
        return Recipe(
            content[0], {name: decode(part, describe=describe) for name, part in content[1].items()}
        )
    if tag == "opaque" and not describe:
        raise OpaqueError(content)
    return _BUILDERS[tag](decode(content, describe=describe))


def encode_noise(noise: Noise) -> list[Any]:
    """For a model in the form that `plain_noise` gives."""
    return [type(noise).__name__, *vars(noise).values()]


def decode_noise(described: list[Any]) -> Noise:
    return _NOISES[described[0]](*described[1:])


def _marked(notes: Arrays) -> Arrays:
    return {_NOTE + name: np.asarray(array) for name, array in notes.items()}


def _work(stats: Stats) -> list[float]:
    return [encode(round(getattr(stats, name), 6)) for name in _WORK]
