"""Reading the constraints and variables of a binary program, as given or from a PuLP 3 or 4 model."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from cpe_opt.sets.labels import LARGEST, read_decimal, read_items
from cpe_solvers.errors import Error
from cpe_solvers.linear import Rows, stack_rows

# Its least value, its greatest, and whether it is whole. None is no bound.
Variable = tuple[float | None, float | None, bool]
Triple = tuple[dict[Hashable, float], float | None, float | None]


def read_variable(name: Hashable, variable: Any) -> tuple[float, float, bool]:
    what = f"auxiliary variable {name!r}"
    if not isinstance(variable, Sequence) or len(variable) != 3 or variable[2] not in (True, False):
        raise Error(f"{what} must be given as (low, high, whole), not {variable!r}")
    low, high = _read_sides(variable[0], variable[1], what)
    if variable[2]:
        low, high = float(np.ceil(low)), float(np.floor(high))
    if low > high:
        raise Error(f"{what} has no value within its bounds")
    return low, high, bool(variable[2])


def read_known(known: Any, goal: Any, auxiliary: Mapping[Hashable, Any]) -> dict[Hashable, float]:
    """The coefficients that are not 0."""
    if not isinstance(known, Mapping | None):
        raise Error("known must be a mapping from auxiliary variable to coefficient")
    if others := [name for name in known or {} if name not in auxiliary]:
        raise Error(f"known names {others[0]!r}, which is no auxiliary variable; for an arm, use .plus()")
    costs = {name: read_decimal(cost, f"the known term of {name!r}") for name, cost in (known or {}).items()}
    if any(costs.values()) and goal not in ("max", "min"):
        raise Error(f"with known terms, goal must be 'max' or 'min', not {goal!r}")
    return {name: cost for name, cost in costs.items() if cost}


def read_constraints(constraints: Any, columns: Sequence[Hashable]) -> Rows:
    """From one SciPy `LinearConstraint`, or several, or triples `({column: coefficient}, low, high)`."""
    from scipy.sparse import csr_array

    given = [constraints] if hasattr(constraints, "A") else read_items(constraints, "constraints")
    place = {name: index for index, name in enumerate(columns)}
    blocks = [_read_matrix(item, len(columns)) for item in given if hasattr(item, "A")]
    triples = [_read_triple(item, place) for item in given if not hasattr(item, "A")]
    starts = np.cumsum([0, *(len(terms) for terms, _, _ in triples)])
    indices = np.array([column for terms, _, _ in triples for column in terms], np.int64)
    values = np.array([value for terms, _, _ in triples for value in terms.values()], float)
    low, high = np.array([sides for _, *sides in triples], float).reshape(-1, 2).T
    matrix = csr_array((values, indices, starts), shape=(len(triples), len(columns)))
    rows = stack_rows([*blocks, Rows(matrix, low, high)])
    rows.matrix.sum_duplicates()
    rows.matrix.eliminate_zeros()
    return rows


def _read_matrix(constraint: Any, width: int) -> Rows:
    from scipy.sparse import csr_array

    if not hasattr(constraint, "lb"):
        raise Error(f"a constraint must be a SciPy LinearConstraint, not a {type(constraint).__name__}")
    matrix = csr_array(constraint.A, dtype=np.float64)
    if matrix.shape[1] != width:
        raise Error(f"a constraint has {matrix.shape[1]} columns, but there are {width} variables")
    if not (np.abs(matrix.data) <= LARGEST).all():
        raise Error("a constraint has a coefficient that is not a finite number")
    low, high = (np.array(side, float) for side in (constraint.lb, constraint.ub))
    if not ((low < np.inf) & (high > -np.inf)).all():
        raise Error("a constraint has a bound that is NaN, or infinite on the wrong side")
    return Rows(matrix, low, high)


def _read_triple(triple: Any, place: Mapping[Hashable, int]) -> tuple[dict[int, float], float, float]:
    if not isinstance(triple, Sequence) or len(triple) != 3 or not isinstance(triple[0], Mapping):
        raise Error(
            "a constraint must be a SciPy LinearConstraint or ({arm: coefficient}, low, high), "
            f"not {triple!r:.200}"
        )
    terms, low, high = triple
    if unknown := [name for name in terms if name not in place]:
        raise Error(f"a constraint names {unknown[0]!r}, which is not an arm")
    values = {
        place[name]: read_decimal(value, f"the coefficient of {name!r}") for name, value in terms.items()
    }
    return values, *_read_sides(low, high, "a constraint")


def _read_sides(low: Any, high: Any, what: str) -> tuple[float, float]:
    return (
        -math.inf if low is None or low == -math.inf else read_decimal(low, f"the lower bound of {what}"),
        math.inf if high is None or high == math.inf else read_decimal(high, f"the upper bound of {what}"),
    )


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
