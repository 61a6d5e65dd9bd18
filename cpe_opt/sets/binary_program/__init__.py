"""The 0/1 solutions of a program, and the known terms of its objective."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe, SearchedSet
from cpe_opt.sets.binary_program.reading import (
    Variable,
    read_constraints,
    read_known,
    read_pulp,
    read_variable,
)
from cpe_opt.sets.binary_program.sat_model import SatModel
from cpe_opt.sets.labels import check_size, read_arms
from cpe_opt.sets.recognition import Group, Grouping, flow_envelope, groups_in, recognise
from cpe_opt.sets.search import counts
from cpe_opt.sets.search.constraints import forgiving
from cpe_opt.sets.search.program import Program
from cpe_solvers.arrays import Face, Integers, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.linear import LinearDescription

MAX_VARIABLES, MAX_COEFFICIENTS = 50_000, 2_000_000


class BinaryProgram(SearchedSet):
    """The sets whose 0/1 vectors meet `constraints`.

    A constraint is a SciPy `LinearConstraint`, or `({arm: coefficient}, low, high)` with None for no bound.
    `auxiliary` maps the names of further variables, whose columns follow the arms', to `(low, high, whole)`.
    `known` maps some of those to their coefficients in the objective, whose sense is `goal`.

    >>> import cpe_opt as cpe
    >>> needs = [({"a": 1, "b": 1, "licence": -2}, None, 0)]
    >>> cpe.BinaryProgram(["a", "b"], needs, {"licence": (0, 1, True)}, known={"licence": -3}, goal="max")
    BinaryProgram(2 arms, 1 constraints, 1 auxiliary variables, with known terms)
    """

    def __init__(
        self,
        arms: Iterable[Hashable],
        constraints: Any,
        auxiliary: Mapping[Any, Variable] | None = None,
        *,
        known: Mapping[Any, float] | None = None,
        goal: Literal["max", "min"] | None = None,
    ) -> None:
        self.arms = read_arms(arms)
        self._model = constraints if isinstance(constraints, SatModel) else None
        rules = lazy_cuts = None
        if self._model is not None:
            constraints, auxiliary, known, goal, rules, lazy_cuts = self._model.as_program(self.arms)
        if not isinstance(auxiliary, Mapping | None):
            raise Error("auxiliary must be a mapping from name to (low, high, whole)")
        self._auxiliary = {name: read_variable(name, given) for name, given in (auxiliary or {}).items()}
        self._columns = read_arms([*self.arms, *self._auxiliary], "arms and auxiliary variables")
        check_size(len(self._columns), MAX_VARIABLES, "variables")
        self._rows = read_constraints(constraints, self._columns)
        check_size(self._rows.matrix.nnz, MAX_COEFFICIENTS, "coefficients")
        self._costs = read_known(known, goal, self._auxiliary)
        self.has_known, self._goal = bool(self._costs), goal if self._costs else None

        count, description = len(self.arms), replace(self._description(), lazy_cuts=lazy_cuts)
        program = Program(description, count, rules)
        crossed = (description.rows.low > description.rows.high).any()
        if crossed or program.without_known().search(np.zeros(count), whole_face(count)) is None:
            raise Error("no set meets all the constraints")
        program.require_bounded()
        self._engine, self._size = program, program.common_size()
        if not self._auxiliary and rules is None and self._envelope is not None:
            self._engine = recognise(self._envelope, self._rows, description.rows) or program
        self.is_matroid = self._engine.is_matroid

    @classmethod
    def from_pulp(cls, problem: Any, arms: Mapping[Any, Any] | Iterable[Any] | None = None) -> Self:
        """The solutions of a PuLP model.

        `arms` is a list of its binary variables, labelled by name, or a mapping from label to variable. By
        default it is all that appear in a constraint or the objective. The objective's terms on the other
        variables are known terms. Its terms on arms are left out, since the measured means take their place.

        >>> import cpe_opt as cpe, pulp
        >>> model = pulp.LpProblem("depot", pulp.LpMinimize)
        >>> direct, by_depot, depot = (model.add_variable(name, cat="Binary") for name in "abc")
        >>> model += 5 * depot
        >>> model += direct + by_depot == 1
        >>> model += by_depot <= depot
        >>> cpe.BinaryProgram.from_pulp(model, {"direct": direct, "by depot": by_depot})
        BinaryProgram(2 arms, 2 constraints, 1 auxiliary variables, with known terms)
        """
        return cls(**read_pulp(problem, arms))

    @classmethod
    def from_ortools(cls, model: Any, arms: Mapping[Any, Any] | Iterable[Any] | None = None) -> Self:
        """The solutions of a CP-SAT model, with any of its kinds of constraint. Otherwise as `from_pulp`.

        >>> import cpe_opt as cpe
        >>> from ortools.sat.python import cp_model
        >>> model = cp_model.CpModel()
        >>> legs = {(a, b): model.new_bool_var(f"{a}{b}") for a in range(4) for b in range(4) if a != b}
        >>> _ = model.add_circuit([(a, b, taken) for (a, b), taken in legs.items()])
        >>> cpe.BinaryProgram.from_ortools(model, legs).common_size()
        4
        """
        return cls(*SatModel.read(model, arms))

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        return self._engine.list_sets(fixed, limit)

    def quota_groups(self) -> Integers | None:
        return self._engine.quota_groups() if isinstance(self._engine, DecisionSet) else None

    def common_size(self) -> int | None:
        return self._size

    def linear(self) -> LinearDescription | None:
        return self._engine.linear()

    def _description(self) -> LinearDescription:
        low, high, whole = np.array(
            [(0, 1, 1)] * len(self.arms) + [*self._auxiliary.values()], float
        ).T.copy()
        costs = np.array([self._costs.get(name, 0.0) for name in self._columns])
        known = None if self._goal is None else costs if self._goal == "max" else -costs
        return LinearDescription(
            forgiving(self._rows), low, high, whole > 0, known=known, continuous=not whole.all()
        )

    @cached_property
    def _grouping(self) -> Grouping:
        count, size = len(self.arms), self._size
        everything = [] if size is None else [Group(np.arange(count), size, size)]
        return Grouping([*everything, *groups_in(forgiving(self._rows), count)], count)

    @cached_property
    def _envelope(self) -> DecisionSet | None:
        """A built-in family that has all these sets."""
        return flow_envelope(forgiving(self._rows), len(self.arms)) or self._grouping.envelope()

    def _log_set_bound(self, fixed: Face) -> Vector:
        inherited = self._envelope.log_set_counts(fixed) if self._envelope else None
        return counts.least(self._grouping.log_set_counts(fixed), inherited)

    def _recipe(self) -> Recipe:
        if self._model is not None:
            return Recipe("SatModel", {"arms": list(self.arms), **vars(self._model)})
        constraints = [
            (
                dict(zip(map(self._columns.__getitem__, columns), values, strict=True)),
                _bound(low),
                _bound(high),
            )
            for columns, values, low, high in self._rows.each()
        ]
        auxiliary = {
            name: (_bound(low), _bound(high), whole) for name, (low, high, whole) in self._auxiliary.items()
        }
        keywords = {"arms": list(self.arms), "constraints": constraints, "auxiliary": auxiliary}
        return Recipe(
            "BinaryProgram", keywords | ({"known": self._costs, "goal": self._goal} if self._costs else {})
        )

    def _describe(self) -> str:
        rules = "a CP-SAT model" if self._model else f"{len(self._rows.low):,} constraints"
        auxiliary = f", {len(self._auxiliary):,} auxiliary variables" if self._auxiliary else ""
        known = ", with known terms" if self.has_known else ""
        return f"BinaryProgram({len(self.arms):,} arms, {rules}{auxiliary}{known})"


def _bound(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
