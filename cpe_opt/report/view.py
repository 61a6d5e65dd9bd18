"""A result as the arrays that pictures are drawn from."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from cpe_opt.sets import Limited, Path, PerGroup, Subset
from cpe_opt.study import Result, Study
from cpe_opt.study.results.answer import Rivals, Status
from cpe_opt.study.results.wording import effort, rival_prefix, safer_set
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.errors import Error

Shade: TypeAlias = Literal["estimate", "samples"]

_RIVALS_SHOWN = 12


class Standing(IntEnum):
    """Whether an arm is in the chosen set, and whether that is proven."""

    IN = 0
    LEADING = 1
    CONTENDING = 2
    OUT = 3

    @property
    def is_chosen(self) -> bool:
        return self in (Standing.IN, Standing.LEADING)

    @property
    def is_open(self) -> bool:
        return self in (Standing.LEADING, Standing.CONTENDING)


_WITH_DELTA = ("chosen, settled", "chosen, open", "not chosen, open", "ruled out")
_WITHOUT_DELTA = ("chosen", "chosen", "not chosen", "not chosen")


class Rival(NamedTuple):
    name: str
    gap: float
    bound: float  # NaN without delta
    status: Status


class View:
    """One moment of a study, in arm order. An arm with no data has a NaN estimate."""

    def __init__(self, source: Study | Result) -> None:
        self.result = source.result() if isinstance(source, Study) else source
        if not isinstance(self.result, Result):
            raise Error(f"pictures need a Study or a Result, not a {type(source).__name__}")
        self.settings, table = self.result.settings, self.result.to_dataframe()
        self.sets = self.result.sets
        self.limits: list[Limited] = []
        while isinstance(self.sets, Limited):
            self.limits.insert(0, self.sets)
            self.sets = self.sets.parent
        self.arms = self.sets.arms
        self.estimate: Vector = table["estimate"].to_numpy(float)
        self.amounts = self.result.sets.amounts
        self.worth: Vector = self.estimate if self.amounts is None else self.estimate + self.amounts
        self.samples: Integers = table["samples"].to_numpy(np.int64)
        self.chosen: Mask = table["in_best"].to_numpy(bool)
        self.intervals: Vector | None = table[["low", "high"]].to_numpy(float) if "low" in table else None

        # Without delta nothing is proven, so settled arms must not be told from open ones.
        self.certifies = certifies = self.settings.delta is not None
        self.is_open: Mask = (table["state"] == "open").to_numpy() & certifies
        self.wording = _WITH_DELTA if certifies else _WITHOUT_DELTA
        self.standing: Integers = np.where(
            self.chosen, Standing.IN + self.is_open, Standing.OUT - self.is_open
        )

    @property
    def estimate_title(self) -> str:
        return f"Estimate ({'higher' if self.settings.goal == 'max' else 'lower'} is better)"

    @property
    def effort(self) -> str:
        return effort(self.result, self.result._answer.only_log)

    @property
    def safer_set(self) -> str:
        return safer_set(self.result, self.result._answer)

    @property
    def threshold(self) -> float | None:
        """What every arm of a `Subset` has to beat, if that is one number."""
        if not isinstance(self.result.sets, Subset) or (self.amounts is not None and np.ptp(self.amounts)):
            return None
        return 0.0 if self.amounts is None else 0.0 - float(self.amounts[0])

    @property
    def rival_statuses(self) -> Integers:
        return self._rivals.status[self._rivals.closest]

    @cached_property
    def closest_rivals(self) -> list[Rival]:
        rivals = self._rivals
        return [
            Rival(
                rival_prefix(self.result, self.chosen[arm]) + name(self.arms[arm], 300),
                rivals.gaps[arm],
                rivals.bounds[arm] if self.certifies else np.nan,
                Status(rivals.status[arm]),
            )
            for arm in rivals.closest[:_RIVALS_SHOWN].tolist()
        ]

    def closest_arms(self, count: int) -> Integers:
        """The arms nearest to the cut: half of them chosen, or as near to half as there are."""
        order = np.lexsort((self._rivals.gaps, self._rivals.status != Status.IN_THE_RUNNING))
        chosen, others = order[self.chosen[order]], order[~self.chosen[order]]
        chosen = chosen[: max(count // 2, count - len(others))]
        return np.concatenate([chosen, others[: count - len(chosen)]])

    @property
    def _rivals(self) -> Rivals:
        return self.result._answer.rivals()

    def standings(self) -> Iterator[tuple[Standing, Mask]]:
        """Each standing that occurs, with its arms. The chosen come last, to be drawn on top."""
        for standing in reversed(Standing):
            if (members := self.standing == standing).any():
                yield standing, members

    def chosen_in_order(self) -> list[int]:
        """A path's edges from its source to its target, and any other set's arms in arm order."""
        members: list[int] = np.flatnonzero(self.chosen).tolist()
        if not isinstance(self.sets, Path):
            return members
        touching = defaultdict(set)
        for arm in members:
            for node in self.sets.edges[self.arms[arm]]:
                touching[node].add(arm)
        walk: list[int] = []
        here = self.sets.source
        while here != self.sets.target:
            (arm,) = touching[here].difference(walk[-1:])
            (here,) = set(self.sets.edges[self.arms[arm]]) - {here}
            walk.append(arm)
        return walk

    def groups(self) -> Integers:
        """Each arm's group by number; all 0 for a set without groups."""
        if not isinstance(self.sets, PerGroup):
            return np.zeros(len(self.arms), np.int64)
        sizes = [len(members) for members in self.sets.groups.values()]
        return np.repeat(np.arange(len(sizes)), sizes)

    def ranked(self, within: Integers | None = None) -> Integers:
        """The arms from the best estimate to the worst and then those without one, class by class."""
        worse = -self.settings.sign * self.worth
        return np.lexsort((self.standing, worse) if within is None else (self.standing, worse, within))

    def number_format(self, digits: int) -> Callable[[float], str]:
        """Writes all estimates to one decimal place: that which gives their spread `digits` figures."""
        known = self.estimate[np.isfinite(self.estimate)]
        # The nearer half sets the place, so that a few outliers do not round the rest to nothing.
        offsets = np.abs(known - np.median(known)) if known.size else np.zeros(1)
        largest = np.abs(known).max(initial=0)
        spread = max(4 * np.median(offsets) or offsets.max() or largest or 1, 1e-11 * largest)
        places = max(0, digits - math.ceil(math.log10(spread) - 0.3))
        figures = digits + max(0, int(math.log10(max(largest / spread, 1))))
        form = f"z,.{places}f" if places <= 7 and largest < 1e15 else f"z.{figures}g"
        return lambda value: "" if math.isnan(value) else typeset(f"{value:{form}}")


def typeset(number: str) -> str:
    return number.replace("-", "−").replace("inf", "∞")


def name(label: object, longest: int) -> str:
    """A label on one line, with its middle cut out if it is long: names often share a start or an end."""
    text = str(label)
    if isinstance(label, tuple) and any(isinstance(part, str | tuple) for part in label):
        text = " · ".join(map(str, label))
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"
    return printable(text)


def printable(text: str) -> str:
    """Without control characters and lone surrogates, which neither XML nor UTF-8 can hold."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
