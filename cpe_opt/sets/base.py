"""The base of all decision sets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cpe_solvers.arrays import Face, Vector
from cpe_solvers.family import Family


@dataclass(frozen=True)
class Recipe:
    """How to build a set again: its class's name and its constructor's keywords.

    The keywords hold only labels, numbers, None, lists, tuples, dicts and other recipes. Studies store them.
    """

    kind: str
    keywords: Mapping[str, Any]


class DecisionSet(Family):
    """The feasible sets of arms. A subclass needs `arms` and `maximize`."""

    def log_set_counts(self, fixed: Face) -> Vector:
        """At index d, the log of a bound on the sets of the face at distance d from any one of them.

        Too high only costs samples; too low voids certificates. Entry 0 is -inf, as is all past the end.
        """
        raise NotImplementedError

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        """The same for a set's neighbours on the face's polytope."""
        return self.log_set_counts(fixed)

    def limit(self, weights: Mapping[Any, float], *, at_most: float) -> DecisionSet:
        """The sets whose total weight is at most `at_most`."""
        raise NotImplementedError

    def recipe(self) -> Recipe | None:
        """None for a set that holds the user's code."""
        return None
