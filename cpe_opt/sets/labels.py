"""Reading the labels and numbers that define a set."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from cpe_opt.noise import by_label, is_labelled, per_arm
from cpe_solvers.arrays import Vector
from cpe_solvers.errors import Error

MAX_ARMS, MAX_ITEMS = 1_000_000, 2_000_000
LARGEST = 1e100
_NUMPY_LABELS = np.number, np.str_


def each_item(items: Any, what: str, most: int) -> Iterator[Any]:
    """The members of a collection, in an order that is the same in every process."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise Error(f"{what} must be a collection such as a list, not {items!r}")
    if hasattr(items, "columns"):  # it would yield its columns
        raise Error(f"{what} must be a collection such as a list, not a table; pass a column, or its rows")
    if isinstance(items, range):
        check_size(max((items.stop - items.start) // items.step, 0), most, what)
    for count, item in enumerate(
        sorted(items, key=_sort_key) if isinstance(items, set | frozenset) else items
    ):
        if count == most:
            raise Error(f"too many {what}: the limit is {most:,}")
        yield item.item() if isinstance(item, _NUMPY_LABELS) else item


def read_items(items: Any, what: str, most: int = MAX_ITEMS) -> list[Any]:
    return list(each_item(items, what, most))


def read_arms(arms: Any, what: str = "arms", *, may_be_empty: bool = False) -> tuple[Hashable, ...]:
    """Hashable, distinct labels."""
    labels = read_items(arms, what, MAX_ARMS)
    if not labels and not may_be_empty:
        raise Error(f"{what} must not be empty")
    try:
        distinct = set(labels)
    except TypeError as error:
        raise Error(f"{what} must be hashable, like strings or tuples ({error})") from None
    if len(distinct) < len(labels):
        raise Error(f"{Counter(labels).most_common(1)[0][0]!r} appears more than once among the {what}")
    if any(map(_is_nan, labels)):
        raise Error(f"one of the {what} is NaN, which cannot serve as a label")
    return tuple(labels)


def read_members(arms: Any, what: str, *, may_be_empty: bool = False) -> tuple[Hashable, ...]:
    """The arms of one set. All keys of a mapping would count, even those that it maps to 0."""
    if isinstance(arms, Mapping):
        raise Error(f"{what} must be listed, not given as a mapping such as {arms!r:.100}")
    return read_arms(arms, what, may_be_empty=may_be_empty)


def read_amounts(amounts: Any, arms: Sequence[Hashable]) -> Vector:
    """A mapping may leave arms out or name other labels. One that does both has likely misspelt an arm."""
    if is_labelled(amounts):
        given, labels = by_label(amounts, "plus"), set(arms)
        if (others := [label for label in given if label not in labels]) and not labels <= given.keys():
            raise Error(f"plus names {others[0]!r}, which is not an arm")
        amounts = [given.get(arm, 0.0) for arm in arms]
    return per_arm(amounts, arms, "plus")


def is_missing(label: Hashable) -> bool:
    return label is None or _is_nan(label)


def read_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Error(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise Error(f"too many {what}: {count:,}, and the limit is {most:,}")


def _is_nan(label: Hashable) -> bool:
    same: object = label == label
    return same is not True and same is not np.True_  # pandas' NA gives neither True nor False


def _sort_key(label: Any) -> tuple[int, Any]:
    """A total order on labels of mixed types, free of string hashes, which differ between processes."""
    if isinstance(label, Real):
        return 0, label
    if isinstance(label, str):
        return 1, label
    if isinstance(label, tuple):
        return 2, [_sort_key(part) for part in label]
    if isinstance(label, frozenset):
        return 3, sorted(map(_sort_key, label))
    return 4, repr(label)


def read_decimal(value: Any, name: str) -> float:
    if isinstance(value, int) and abs(value) > LARGEST:  # it may be past the range of floats
        raise Error(f"{name} must be within ±{LARGEST:g}")
    if not isinstance(value, Real | Decimal | np.bool_) or not abs(float(value)) <= LARGEST:
        raise Error(f"{name} must be a finite number, not {value!r}")
    # A float32 holds 0.1 to seven digits only; its text says what was meant.
    return float(str(value) if isinstance(value, np.floating) else value)
