"""The 0/1 solutions of linear constraints."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.binary_program.from_pulp import read_model
from cpe_opt.sets.binary_program.reading import Variable, read_constraints, read_variable
from cpe_opt.sets.binary_program.solutions import Solutions
from cpe_opt.sets.engines.decimals import forgiving
from cpe_opt.sets.labels import check_size, read_arms
from cpe_opt.sets.structure.rows import recognise
from cpe_solvers.arrays import Face, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription

MAX_VARIABLES, MAX_COEFFICIENTS = 50_000, 2_000_000


class BinaryProgram(DecisionSet):
    """The sets whose 0/1 vectors meet `constraints`.

    A constraint is a SciPy `LinearConstraint`, or `({arm: coefficient}, low, high)` with None for no bound.
    `auxiliary` maps the names of further variables, whose columns follow the arms', to `(low, high, whole)`.
    """

    def __init__(
        self, arms: Iterable[Hashable], constraints: Any, auxiliary: Mapping[Any, Variable] | None = None
    ) -> None:
        self.arms = read_arms(arms)
        if not isinstance(auxiliary, Mapping | None):
            raise Error("auxiliary must be a mapping from name to (low, high, whole)")
        self._auxiliary = {name: read_variable(name, given) for name, given in (auxiliary or {}).items()}
        self._columns = read_arms([*self.arms, *self._auxiliary], "arms and auxiliary variables")
        check_size(len(self._columns), MAX_VARIABLES, "variables")
        self._rows = read_constraints(constraints, self._columns)
        check_size(self._rows.matrix.nnz, MAX_COEFFICIENTS, "coefficients")

        low, high, whole = np.array(
            [(0, 1, 1)] * len(self.arms) + [*self._auxiliary.values()], float
        ).T.copy()
        description = LinearDescription(forgiving(self._rows), low, high, whole > 0)
        solutions = Solutions(description, len(self.arms))
        self._family: DecisionSet = solutions
        if solutions.envelope is not None and not self._auxiliary:
            self._family = recognise(solutions.envelope, self._rows, description.rows) or solutions
        self.is_matroid = self._family.is_matroid

    @classmethod
    def from_pulp(cls, problem: Any, arms: Mapping[Any, Any] | Iterable[Any] | None = None) -> Self:
        """The solutions of a PuLP model, whose objective is ignored.

        `arms` is a list of its binary variables, labelled by name, or a mapping from label to variable. By
        default it is all that appear in a constraint or the objective. The other variables are auxiliary.
        """
        return cls(*read_model(problem, arms))

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        return self._family.maximize(weights, fixed)

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        return self._family.search(weights, fixed)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        return self._family.margins(weights, fixed)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        return self._family.list_sets(fixed, limit)

    def log_set_counts(self, fixed: Face) -> Vector:
        return self._family.log_set_counts(fixed)

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        return self._family.log_neighbour_counts(fixed)

    def common_size(self) -> int | None:
        return self._family.common_size()

    def linear(self) -> LinearDescription | None:
        return self._family.linear()

    def _recipe(self) -> Recipe:
        matrix = self._rows.matrix
        terms = list(
            zip((self._columns[i] for i in matrix.indices.tolist()), matrix.data.tolist(), strict=True)
        )
        spans = zip(pairwise(matrix.indptr.tolist()), self._rows.low, self._rows.high, strict=True)
        constraints = [
            (dict(terms[start:end]), _bound(low), _bound(high)) for (start, end), low, high in spans
        ]
        auxiliary = {
            name: (_bound(low), _bound(high), whole) for name, (low, high, whole) in self._auxiliary.items()
        }
        return Recipe(
            "BinaryProgram", {"arms": list(self.arms), "constraints": constraints, "auxiliary": auxiliary}
        )

    def _describe(self) -> str:
        auxiliary = f", {len(self._auxiliary):,} auxiliary variables" if self._auxiliary else ""
        return f"BinaryProgram({len(self.arms):,} arms, {len(self._rows.low):,} constraints{auxiliary})"


def _bound(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
