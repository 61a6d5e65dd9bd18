"""Reading a PuLP 3 or 4 model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from cpe_opt.sets.binary_program.reading import Variable
from cpe_opt.sets.labels import read_items
from cpe_solvers.errors import Error

Triple = tuple[dict[Hashable, float], float | None, float | None]


def read_model(problem: Any, arms: Any) -> tuple[list[Hashable], list[Triple], dict[Hashable, Variable]]:
    """The arms, constraints and auxiliary variables of a `BinaryProgram`."""
    import pulp

    if not isinstance(problem, pulp.LpProblem):
        raise Error(f"from_pulp takes a pulp.LpProblem, not a {type(problem).__name__}")
    if getattr(problem, "sos1", None) or getattr(problem, "sos2", None):
        raise Error("special ordered sets are not supported; write them as linear constraints")
    variables = {variable.name: variable for variable in problem.variables()}
    if len(variables) < len(problem.variables()):
        raise Error("the model has two variables with the same name")
    if arms is None:
        chosen = [(name, variable) for name, variable in variables.items() if _is_binary(variable)]
        if not chosen:
            raise Error("the model has no binary variables to serve as arms")
    elif isinstance(arms, Mapping):
        chosen = list(arms.items())
    else:
        chosen = [(getattr(variable, "name", variable), variable) for variable in read_items(arms, "arms")]

    label: dict[str, Hashable] = {}
    constraints: list[Triple] = []
    for arm, variable in chosen:
        if not isinstance(variable, pulp.LpVariable) or not _is_binary(variable):
            raise Error(f"arm {arm!r} must be a binary PuLP variable")
        if label.setdefault(variable.name, arm) != arm:
            raise Error(f"arms {label[variable.name]!r} and {arm!r} are the same variable")
        if (variable.lowBound, variable.upBound) != (0, 1):
            constraints.append(({arm: 1.0}, variable.lowBound, variable.upBound))
    auxiliary: dict[Hashable, Variable] = {}
    for constraint in problem.constraints():
        terms = {}
        for variable, coefficient in constraint.items():
            if variable.name not in label:
                label[variable.name] = name = ("auxiliary", variable.name)
                auxiliary[name] = variable.lowBound, variable.upBound, variable.cat != pulp.LpContinuous
            terms[label[variable.name]] = coefficient
        side, sense = -constraint.constant, constraint.sense
        constraints.append(
            (
                terms,
                None if sense == pulp.LpConstraintLE else side,
                None if sense == pulp.LpConstraintGE else side,
            )
        )
    return [arm for arm, _ in chosen], constraints, auxiliary


def _is_binary(variable: Any) -> bool:
    bounds = variable.lowBound, variable.upBound
    return variable.cat != "Continuous" and all(bound in (0, 1) for bound in bounds)
