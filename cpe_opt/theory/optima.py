"""Oracle calls on a face that is known to hold a set."""

from __future__ import annotations

from typing import TypeVar

from cpe_solvers.arrays import Face, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.oracle import Oracle

Found = TypeVar("Found", Optimum, Margins)


def best_set(oracle: Oracle, weights: Vector, fixed: Face) -> Optimum:
    return _present(oracle.search(weights, fixed))


def challengers(oracle: Oracle, weights: Vector, fixed: Face) -> Margins:
    return _present(oracle.margins(weights, fixed))


def _present(found: Found | None) -> Found:
    if found is None:
        raise Error("the decision set has no feasible set")
    return found
