"""Reading a CP-SAT model: the linear rows that it implies, and whether those say it all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from cpe_opt.sets.binary_program.reading import Triple, Variable
from cpe_opt.sets.labels import read_items
from cpe_opt.sets.search.constraints import VIOLATION
from cpe_opt.sets.search.mip import Rules
from cpe_solvers.arrays import Integers, Vector
from cpe_solvers.errors import Error
from cpe_solvers.linear import Rows, rows_at_least

# Floating point holds whole numbers, and a few sums of them, exactly up to here.
_EXACT = 2**50
# Coefficients by variable, and a constant.
_Sum = tuple[dict[int, int], int]
_Goal = Literal["max", "min"]


class Translation(NamedTuple):
    """A model in the terms of `BinaryProgram`, and what those leave out."""

    constraints: list[Triple]
    auxiliary: dict[Hashable, Variable]
    known: dict[Hashable, float]
    goal: _Goal
    rules: Rules | None
    lazy_cuts: Callable[[Vector], Rows | None] | None


@dataclass(frozen=True)
class SatModel:
    """A model in CP-SAT's text format, and the number of each arm's variable in it."""

    text: str
    variables: list[int]

    @classmethod
    def read(cls, model: Any, arms: Any) -> tuple[list[Hashable], Self]:
        """The arms' labels, and the model without what only steers its solver."""
        from ortools.sat.python import cp_model

        if not isinstance(model, cp_model.CpModel):
            raise Error(f"from_ortools takes a cp_model.CpModel, not a {type(model).__name__}")
        if arms is None:
            binary = [
                i for i, variable in enumerate(model.proto.variables) if list(variable.domain) == [0, 1]
            ]
            if not (arms := [model.get_int_var_from_proto_index(index) for index in binary]):
                raise Error("the model has no Boolean variables to serve as arms")
        if not isinstance(arms, Mapping):
            arms = read_items(arms, "arms")
        pairs = list(
            arms.items() if isinstance(arms, Mapping) else ((getattr(v, "name", v), v) for v in arms)
        )
        label: dict[int, Hashable] = {}
        for arm, variable in pairs:
            if not isinstance(variable, cp_model.IntVar) or not set(variable.proto.domain) <= {0, 1}:
                raise Error(f"arm {arm!r} must be a Boolean CP-SAT variable, and not a negated one")
            if variable.model_proto is not model.proto:
                raise Error(f"arm {arm!r} is a variable of another model")
            if label.setdefault(variable.index, arm) != arm:
                raise Error(f"arms {label[variable.index]!r} and {arm!r} are the same variable")
        bare = model.clone()
        bare.clear_hints()
        if assumed := list(bare.proto.assumptions):
            bare.proto.constraints.add().bool_and.literals.extend(assumed)
            bare.clear_assumptions()
        if complaint := bare.validate():
            raise Error(f"CP-SAT refuses the model: {complaint:.300}")
        _name_negated_events(bare)
        _join_rectangles(bare)
        return [arm for arm, _ in pairs], cls(str(bare.proto), [variable.index for _, variable in pairs])

    def as_program(self, arms: Sequence[Hashable]) -> Translation:
        from ortools.sat.python import cp_model

        proto = cp_model.CpModel().proto
        if not proto.parse_text_format(self.text):
            raise Error("this version of OR-Tools cannot read the stored CP-SAT model")
        rows = _Linearisation(proto)
        names: dict[int, Hashable] = dict(zip(self.variables, arms, strict=True))
        others = {index: ("auxiliary", index) for index in range(len(rows.domains)) if index not in names}
        auxiliary: dict[Hashable, Variable] = {
            name: (rows.domains[index][0], rows.domains[index][-1], True) for index, name in others.items()
        }
        for index in self.variables:
            if (domain := rows.domains[index]) != [0, 1]:
                rows.found.append(({index: 1}, domain[0], domain[-1]))
        names |= others
        constraints: list[Triple] = [
            ({names[index]: float(value) for index, value in terms.items()}, low, high)
            for terms, low, high in rows.found
        ]
        costs, goal = _objective(proto)
        known: dict[Hashable, float] = {
            others[index]: cost for index, cost in costs.items() if index in others
        }
        proto.clear_objective()
        proto.clear_floating_point_objective()
        variables = np.array(list(names))
        rules = Rules(str(proto), variables, rows.complete) if rows.circuits or not rows.complete else None
        circuits = [_Circuit(arcs, np.argsort(variables)) for arcs in rows.circuits]
        cuts = partial(_subtour_cuts, circuits) if circuits else None
        return Translation(constraints, auxiliary, known, goal, rules, cuts)


def _name_negated_events(model: Any) -> None:
    """Give each negated literal of a reservoir its own variable. CP-SAT 9.15 can abort the process on one."""
    for index in range(len(model.proto.constraints)):
        if model.proto.constraints[index].has_reservoir():
            literals = model.proto.constraints[index].reservoir.active_literals
            for place, literal in enumerate(list(literals)):
                if literal < 0:
                    active = model.new_bool_var("")
                    literals[place] = active.index
                    model.proto.constraints.add().exactly_one.literals.extend((active.index, ~literal))


def _join_rectangles(model: Any) -> None:
    """Make each rectangle's two sides present together. Otherwise CP-SAT 9.15 proves false optima."""
    constraints = model.proto.constraints
    for index in range(len(constraints)):
        if not constraints[index].has_no_overlap_2d():
            continue
        given = constraints[index].no_overlap_2d
        rectangles = [[x, y] for x, y in zip(given.x_intervals, given.y_intervals, strict=True)]
        for sides in rectangles:
            across, up = (list(constraints[side].enforcement_literal) for side in sides)
            if across != up:
                present = model.new_bool_var("").index
                constraints.add().bool_or.literals.extend([present, *(~each for each in across + up)])
                for literal in across + up:
                    constraints.add().bool_or.literals.extend([~present, literal])
                for place, side in enumerate(sides):
                    sides[place], joined = len(constraints), constraints.add()
                    joined.interval.copy_from(constraints[side].interval)
                    joined.enforcement_literal.append(present)
        # It moves to the end, since intervals must come before their use.
        moved = constraints.add()
        moved.enforcement_literal.extend(list(constraints[index].enforcement_literal))
        moved.no_overlap_2d.x_intervals.extend([x for x, _ in rectangles])
        moved.no_overlap_2d.y_intervals.extend([y for _, y in rectangles])
        constraints[index].copy_from(type(moved)())


def _objective(proto: Any) -> tuple[dict[int, float], _Goal]:
    if proto.has_floating_point_objective():
        given, scale = proto.floating_point_objective, 1.0
        goal: _Goal = "max" if given.maximize else "min"
    else:  # a model that maximises holds the negated objective, and a negative scale
        given = proto.objective
        scale = given.scaling_factor or 1.0
        goal = "max" if scale < 0 else "min"
    costs: dict[int, float] = defaultdict(float)
    for index, cost in zip(given.vars, given.coeffs, strict=True):
        costs[max(index, ~index)] += scale * (cost if index >= 0 else -cost)
    return costs, goal


class _Linearisation:
    """Rows that every solution meets. If `complete`, they rule out all else but subtours of `circuits`."""

    def __init__(self, proto: Any) -> None:
        self.domains: list[list[int]] = [list(variable.domain) for variable in proto.variables]
        if any(max(-domain[0], domain[-1]) > _EXACT for domain in self.domains):
            raise Error(f"a variable of the model ranges beyond ±{_EXACT:.1e}; give it a narrower domain")
        self.found: list[tuple[dict[int, int], int | None, int | None]] = []
        self.circuits: list[Integers] = []  # each has three rows: tails, heads and literals
        self.complete = all(len(domain) == 2 for domain in self.domains)
        for constraint in proto.constraints:
            self._read(constraint)

    def _read(self, constraint: Any) -> None:
        conditions = list(constraint.enforcement_literal)
        if constraint.has_linear():
            linear, domain = constraint.linear, list(constraint.linear.domain) or [1, 0]
            self._add(_weighted(linear.vars, linear.coeffs), domain[0], domain[-1], conditions)
            self.complete &= len(domain) == 2
        elif constraint.has_bool_or():
            self._add(_count(constraint.bool_or.literals), 1, None, conditions)
        elif constraint.has_bool_and():
            for literal in constraint.bool_and.literals:
                self._add(_count([literal]), 1, None, conditions)
        elif constraint.has_at_most_one():
            self._add(_count(constraint.at_most_one.literals), None, 1, conditions)
        elif constraint.has_exactly_one():
            self._add(_count(constraint.exactly_one.literals), 1, 1, conditions)
        elif constraint.has_circuit() and not conditions and len(constraint.circuit.literals):
            self._add_circuit(constraint.circuit)
        else:
            self.complete = False

    def _add_circuit(self, circuit: Any) -> None:
        """Each node is entered once and left once, if only by a loop."""
        self.circuits.append(np.array([list(circuit.tails), list(circuit.heads), list(circuit.literals)]))
        for ends in circuit.tails, circuit.heads:
            arcs: dict[int, list[int]] = {node: [] for node in [*circuit.tails, *circuit.heads]}
            for node, literal in zip(ends, circuit.literals, strict=True):
                arcs[node].append(literal)
            for literals in arcs.values():
                self._add(_count(literals), 1, 1, [])

    def _add(self, total: _Sum, low: int | None, high: int | None, conditions: list[int]) -> None:
        """Each condition that fails moves a side as far as the sum can go."""
        terms, constant = total
        ends = [(value * self.domains[i][0], value * self.domains[i][-1]) for i, value in terms.items()]
        least, most = constant + sum(map(min, ends)), constant + sum(map(max, ends))
        if sum(max(map(abs, pair)) for pair in ends) * (1 + len(conditions)) > _EXACT:
            self.complete = False
            return
        low = None if low is None or low <= least else min(low, most + 1)
        high = None if high is None or high >= most else max(high, least - 1)
        if not conditions:
            sides = (None if side is None else side - constant for side in (low, high))
            self.found.append((terms, next(sides), next(sides)))
            return
        failing, offset = _count(~literal for literal in conditions)
        for side, reach in (low, least), (high, most):
            if side is not None:
                moved = {i: terms.get(i, 0) + (side - reach) * failing.get(i, 0) for i in terms | failing}
                bound = side - constant - (side - reach) * offset
                self.found.append((moved, bound, None) if side > reach else (moved, None, bound))


class _Circuit:
    """The arcs of one circuit constraint. A node with a loop that is taken stays out of the circuit."""

    def __init__(self, arcs: Integers, column_of: Integers) -> None:
        arcs = arcs[:, np.argsort(arcs[0], kind="stable")]
        self._tail, self._head = np.unique(arcs[:2], return_inverse=True)[1].reshape(2, -1)
        self._negated, self._column = arcs[2] < 0, column_of[np.maximum(arcs[2], ~arcs[2])]

    def cuts(self, point: Vector) -> Iterator[tuple[Vector, float]]:
        """Rows with their least totals. A circuit leaves each group that has some of its nodes, not all."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        tail, head, nodes = self._tail, self._head, self._tail.max() + 1
        flow = np.where(self._negated, 1 - point[self._column], point[self._column])
        loop, used = tail == head, flow > VIOLATION
        skipped = np.bincount(tail, flow * loop, nodes)
        layout = head[used].astype(np.int32), tail[used].searchsorted(np.arange(nodes + 1)).astype(np.int32)
        group = connected_components(csr_array((flow[used], *layout), shape=(nodes, nodes)))[1]
        sizes = np.bincount(group)
        for name in np.argsort(sizes, kind="stable")[:-1].tolist():
            inside = group == name
            # The arcs within the group leave room for one that leads out, unless a witness stays out.
            witnesses = [np.where(side, skipped, np.inf).argmin() for side in (inside, ~inside)]
            terms = 1.0 * (loop & np.isin(tail, witnesses)) - (inside[tail] & inside[head])
            if flow @ terms < (least := 1.0 - sizes[name]) - VIOLATION:
                row = np.bincount(self._column, np.where(self._negated, -terms, terms), len(point))
                yield row.astype(float), least - terms @ self._negated


def _subtour_cuts(circuits: list[_Circuit], point: Vector) -> Rows | None:
    cuts = [cut for circuit in circuits for cut in circuit.cuts(point)]
    return rows_at_least(*map(np.array, zip(*cuts, strict=True))) if cuts else None


def _weighted(variables: Iterable[int], values: Iterable[int]) -> _Sum:
    """A negative number ~i stands for minus variable i."""
    terms: dict[int, int] = defaultdict(int)
    for index, value in zip(variables, values, strict=True):
        terms[max(index, ~index)] += value if index >= 0 else -value
    return dict(terms), 0


def _count(literals: Iterable[int]) -> _Sum:
    """How many are true. A negative number ~i stands for "not i"."""
    listed = list(literals)
    return _weighted(listed, [1] * len(listed))[0], sum(literal < 0 for literal in listed)
