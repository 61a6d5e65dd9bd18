"""Ask a disagreement test directly, and replay a run's queries on several tests."""

from __future__ import annotations

from dataclasses import dataclass

from cpe_opt.sets.base import DecisionSet
from cpe_solvers.solver import Query


@dataclass(frozen=True, slots=True)
class RecordedQuery:
    """A query that a run asked, with the family that it was about."""

    sets: DecisionSet
    query: Query
