"""The things that happen to a study. Its state follows from them alone, so they are what a file stores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from cpe_opt.algorithms.base import Finding, Plan
from cpe_opt.study.ledger import Span
from cpe_solvers.oracle import Stats

# The less a failure can be unrelated to the value, the more it takes to have the trial measured again.
FailureKind: TypeAlias = Literal["error", "lost", "timeout"]


class Recording(NamedTuple):
    """A file of recorded values, from which a replay answers trials."""

    name: str
    size: int
    checksum: int  # of the values, whatever the file's name and the order of its rows


@dataclass(slots=True)
class Asked:
    """Trials were handed out, under the next free ids."""

    trials: Sequence[Span]


@dataclass(slots=True)
class Reissued:
    """Pending trials were handed out once more."""

    trials: Sequence[int]


@dataclass(slots=True)
class Told:
    """Pending trials got their values."""

    values: Mapping[int, bytes]


@dataclass(slots=True)
class Refused:
    """Pending trials got values outside the stated range. Dropping them would choose values by their size."""

    values: Mapping[int, bytes]


@dataclass(slots=True)
class Corrected:
    """Trials that had values got others."""

    values: Mapping[int, bytes]


@dataclass(slots=True)
class Failed:
    """A pending trial gave no value. What follows depends on `on_failure`."""

    trial: int
    reason: str
    kind: FailureKind = "error"


@dataclass(slots=True)
class Abandoned:
    """Pending trials were given up while they ran."""

    trials: Sequence[int]
    reason: str


@dataclass(slots=True)
class Updated:
    """Settings changed, and a stop for errors was lifted."""

    changes: Mapping[str, Any]
    # They came as keywords of the constructor, which a script repeats each time that it starts.
    declared: bool


@dataclass(slots=True)
class Replayed:
    """All of the study's values come from a recording."""

    recording: Recording


@dataclass(slots=True)
class Planned:
    """The algorithm chose a round, or had nothing more to do."""

    plan: Plan | None
    work: Stats


@dataclass(slots=True)
class Judged:
    """The planned round was complete, and the algorithm drew its conclusions."""

    finding: Finding
    work: Stats


@dataclass(slots=True)
class Checked:
    """The guards looked at the values."""

    doubt: str | None  # why the study must halt
    wanted: Sequence[tuple[int, int]]  # arms, and how many fresh values each must have before the next look
    final: bool  # a certificate was waiting for this


@dataclass(slots=True)
class Outage:
    """So many trials failed in a row that the fault is not the arms'. They lose the value of `on_failure`."""

    trials: Sequence[int]


@dataclass(slots=True)
class Restarted:
    """A new run of the algorithm reads all values again, under the earlier tolerances."""

    tolerances: Sequence[tuple[int, float]]  # each held until that many values had been read


Choice: TypeAlias = Planned | Judged | Checked | Outage | Restarted
Fact: TypeAlias = (
    Asked | Reissued | Told | Refused | Corrected | Failed | Abandoned | Updated | Replayed | Choice
)
