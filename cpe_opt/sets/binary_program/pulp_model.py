"""Reading a PuLP 3 or 4 model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from cpe_opt.sets.binary_program.reading import Triple, Variable
from cpe_opt.sets.labels import read_items
from cpe_solvers.errors import Error


def read_pulp(problem: Any, arms: Any) -> dict[str, Any]:
    """The keywords of a `BinaryProgram`."""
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

    def column(variable: Any) -> Hashable:
        if variable.name not in label:
            label[variable.name] = name = ("auxiliary", variable.name)
            auxiliary[name] = variable.lowBound, variable.upBound, variable.cat != pulp.LpContinuous
        return label[variable.name]

    for constraint in problem.constraints():
        terms = {column(variable): coefficient for variable, coefficient in constraint.items()}
        side, sense = -constraint.constant, constraint.sense
        constraints.append(
            (
                terms,
                None if sense == pulp.LpConstraintLE else side,
                None if sense == pulp.LpConstraintGE else side,
            )
        )
    objective = [] if problem.objective is None else problem.objective.items()
    # PuLP pads an empty objective with a variable that is fixed at 0.
    costs = {column(v): cost for v, cost in objective if cost and (v.lowBound, v.upBound) != (0, 0)}
    return {
        "arms": [arm for arm, _ in chosen],
        "constraints": constraints,
        "auxiliary": auxiliary,
        "known": {name: cost for name, cost in costs.items() if name in auxiliary},
        "goal": "max" if problem.sense == pulp.LpMaximize else "min",
    }


def _is_binary(variable: Any) -> bool:
    bounds = variable.lowBound, variable.upBound
    return variable.cat != "Continuous" and all(bound in (0, 1) for bound in bounds)
