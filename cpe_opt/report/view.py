"""A result as the arrays that pictures are drawn from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Literal, TypeAlias

import numpy as np

from cpe_opt.sets import Limited, PerGroup
from cpe_opt.study import Result, Study
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.errors import Error

Shade: TypeAlias = Literal["estimate", "samples"]


class Standing(IntEnum):
    """Whether an arm is in the chosen set, and whether that is proven."""

    IN = 0
    LEADING = 1
    CONTENDING = 2
    OUT = 3


_WITH_DELTA = ("chosen, settled", "chosen, open", "not chosen, open", "ruled out")
_WITHOUT_DELTA = ("chosen", "chosen", "not chosen", "not chosen")


class View:
    """One moment of a study, in arm order. An arm with no data has a NaN estimate."""

    def __init__(self, source: Study | Result) -> None:
        self.result = source.result() if isinstance(source, Study) else source
        if not isinstance(self.result, Result):
            raise Error(f"pictures need a Study or a Result, not a {type(source).__name__}")
        self.settings, table = self.result.settings, self.result.to_dataframe()
        self.sets = self.result.sets
        while isinstance(self.sets, Limited):
            self.sets = self.sets.parent
        self.arms = self.sets.arms
        self.estimate: Vector = table["estimate"].to_numpy(float)
        self.samples: Integers = table["samples"].to_numpy(np.int64)
        self.chosen: Mask = table["in_best"].to_numpy(bool)
        self.intervals: Vector | None = table[["low", "high"]].to_numpy(float) if "low" in table else None

        # Without delta nothing is proven, so settled arms must not be told from open ones.
        certifies = self.settings.delta is not None
        is_open = (table["state"] == "open").to_numpy() & certifies
        self.wording = _WITH_DELTA if certifies else _WITHOUT_DELTA
        self.standing: Integers = np.where(self.chosen, Standing.IN + is_open, Standing.OUT - is_open)

    @property
    def estimate_title(self) -> str:
        return f"Estimate ({'higher' if self.settings.goal == 'max' else 'lower'} is better)"

    def standings(self) -> Iterator[tuple[Standing, Mask]]:
        """Each standing that occurs, with its arms. The chosen come last, to be drawn on top."""
        for standing in reversed(Standing):
            if (members := self.standing == standing).any():
                yield standing, members

    def groups(self) -> Integers:
        """Each arm's group by number; all 0 for a set without groups."""
        if not isinstance(self.sets, PerGroup):
            return np.zeros(len(self.arms), np.int64)
        sizes = [len(members) for members in self.sets.groups.values()]
        return np.repeat(np.arange(len(sizes)), sizes)

    def ranked(self, within: Integers | None = None) -> Integers:
        """The arms from the best estimate to the worst and then those without one, class by class."""
        worse = -self.settings.sign * self.estimate
        return np.lexsort((self.standing, worse) if within is None else (self.standing, worse, within))

    def number_format(self, digits: int) -> Callable[[float], str]:
        """Writes estimates with `digits` figures, and more if all share their leading ones."""
        known = self.estimate[np.isfinite(self.estimate)]
        if known.size and (spread := np.ptp(known)) > 0:
            digits += min(12, max(0, int(math.log10(np.abs(known).max() / spread))))

        def write(value: float) -> str:
            if math.isnan(value):
                return ""
            text = f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value:,.{digits}g}"
            return text.replace("-", "−").replace("inf", "∞")

        return write


def name(label: object, longest: int = 1000) -> str:
    """A label on one line, with its middle cut out if it is long: names often share a start or an end."""
    text = " · ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"
    return printable(text)


def printable(text: str) -> str:
    """Without control characters and lone surrogates, which neither XML nor UTF-8 can hold."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
