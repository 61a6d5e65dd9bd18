"""Users' labels and settings as JSON, without pickles."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cpe_opt.noise import Bounded, Empirical, Noise, Normal, SubGaussian
from cpe_opt.sets.base import Recipe

_PLAIN = (str, int, bool, type(None))
_NOISES = {kind.__name__: kind for kind in (Bounded, SubGaussian, Normal, Empirical)}
_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "set": frozenset,
    "dict": dict,
    "bytes": bytes.fromhex,
    "opaque": str,
}


class OpaqueError(Exception):
    """A stored object can be recognised by its description, but not built again."""


def encode(value: Any) -> Any:
    """Lists and scalars stand for themselves; anything else is an object with one key, its type."""
    if type(value) in _PLAIN:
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
    kind, *numbers = described
    noise: Noise = _NOISES[kind](*numbers)
    return noise
