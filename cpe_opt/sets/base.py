"""The base of all decision sets, the two kinds that the built-in ones are, and any set under a limit."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cpe_opt.noise import PerArm, in_arm_order, is_labelled
from cpe_opt.sets.labels import read_amounts, read_decimal
from cpe_opt.sets.search import counts
from cpe_opt.sets.search.constraints import forgiving
from cpe_opt.sets.search.faces import Restriction, level, levelled, per_face
from cpe_opt.sets.search.knapsack import Knapsack
from cpe_opt.sets.search.lagrangian import Priced
from cpe_opt.sets.search.program import Program
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector, face_around, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Family, Margins, Optimum
from cpe_solvers.linear import LinearDescription, Rows, stack_rows, widened

# Faces with at most this many sets are counted exactly. The work grows with its square.
_COUNTED_SETS = 512


@dataclass(frozen=True)
class Recipe:
    """How to build a set again: its class's name and its constructor's keywords.

    The keywords hold only labels, numbers, None, lists, tuples, dicts and other recipes. Studies store them.
    """

    kind: str
    keywords: Mapping[str, Any]


class DecisionSet(Family):
    """The feasible sets of arms. A subclass needs `arms` and `maximize`."""

    _plus_amounts: Vector | None = None

    @property
    def amounts(self) -> Vector | None:
        """What `plus` adds to each arm's worth, in the user's units. A study adds them to the values."""
        return self._plus_amounts

    @amounts.setter
    def amounts(self, _: object) -> None:
        # A subclass's own attribute of this name would silently change which set is best.
        raise Error("a decision set's `amounts` come only from plus(); give your attribute another name")

    def log_set_counts(self, fixed: Face) -> Vector:
        """At index d, the log of a bound on the sets of the face at distance d from any one of them.

        Too high only costs samples; too low voids certificates. Entry 0 is -inf, as is all past the end.
        """
        if (listed := self.list_sets(fixed, _COUNTED_SETS)) is not None:
            return counts.count_listed(listed)
        face = self._tighten(fixed)
        open_arms = int((face == OPEN).sum())
        if (size := self.common_size()) is None:
            generic = counts.log_binomials(open_arms, open_arms)
            generic[0] = -np.inf
        else:
            inside = size - int((face == IN).sum())
            generic = counts.by_distance(counts.log_swaps(inside, open_arms - inside))
        return counts.least(generic, self._log_set_bound(face))

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        """The same for a set's neighbours on the face's polytope.

        The nearest sets decide what a race pays, and those are all neighbours, so finer counts save nothing.
        """
        every_set = self.log_set_counts(fixed)
        return every_set[:3] if self.is_matroid else every_set  # a matroid's neighbours are single swaps

    def limit(self, weights: Mapping[Any, float], *, at_most: float) -> DecisionSet:
        """The sets whose total weight is at most `at_most`.

        >>> import cpe_opt as cpe
        >>> cpe.TopK(["a", "b", "c"], 2).limit({"a": 1, "b": 2, "c": 5}, at_most=6)
        TopK(2 of 3 arms).limit(at_most=6)
        """
        return Limited(self, weights, at_most)

    def plus(self, amounts: PerArm) -> Self:
        """The same sets, with a known amount added to each arm's worth, in the units of its values.

        `amounts` is one number, a number for each arm, or a mapping in which arms that are left out get 0.

        >>> import cpe_opt as cpe
        >>> cpe.TopK(["incumbent", "challenger"], 1).plus({"incumbent": 0.02}).amounts
        array([0.02, 0.  ])
        """
        added = read_amounts(amounts, self.arms)
        return self._with_amounts(added if self.amounts is None else self.amounts + added)

    def for_goal(self, sign: float) -> DecisionSet:
        """The family as one run searches it. `sign` is 1 to maximise and −1 to minimise."""
        return self.quick()

    def quota_groups(self) -> Integers | None:
        """Each arm's group, if the sets are exactly those with a fixed number of arms from each group."""
        return None

    def recipe(self) -> Recipe | None:
        """None for a set that holds the user's code."""
        plain = self._recipe()
        if plain is None or self.amounts is None:
            return plain
        return Recipe("Plus", {"sets": plain, "amounts": self.amounts.tolist()})

    def __repr__(self) -> str:
        if self.amounts is None:
            return self._describe()
        return f"{self._describe()}.plus({'...' if np.ptp(self.amounts) else f'{self.amounts[0]:.15g}'})"

    def _with_amounts(self, amounts: Vector | None) -> Self:
        changed = copy.copy(self)
        changed._plus_amounts = amounts
        return changed

    def _recipe(self) -> Recipe | None:
        """The recipe without the amounts."""
        return None

    def _describe(self) -> str:
        return f"{type(self).__name__}({len(self.arms):,} arms)"

    def _log_set_bound(self, fixed: Face) -> Vector | None:
        """Counts from the family's structure, for a face on which every open arm can be in or out."""
        return None

    @per_face
    def _tighten(self, fixed: Face) -> Face:
        """The same face, with every arm fixed on which all its sets agree."""
        margins = self.margins(np.zeros(len(fixed)), fixed)
        if margins is None:
            return fixed.copy()
        return face_around(margins.chosen, ~np.isinf(margins.loss))


class StructuredSet(DecisionSet):
    """A family with an algorithm of its own, which works on what a face leaves of its structure."""

    @abstractmethod
    def _restrict(self, fixed: Face) -> Restriction | None:
        """None if the face plainly has no set."""

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        best = self.search(weights, fixed)
        return None if best is None else best.chosen

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        return sets.search(weights) if (sets := self._on(fixed)) else None

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        return sets.margins(weights) if (sets := self._on(fixed)) else None

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        return sets.list_sets(limit) if (sets := self._on(fixed)) else np.empty((0, len(fixed)), dtype=bool)

    def _log_set_bound(self, fixed: Face) -> Vector | None:
        return sets.log_set_bound() if (sets := self._on(fixed)) else None

    @per_face
    def _on(self, fixed: Face) -> Restriction | None:
        return self._restrict(fixed)


class SearchedSet(DecisionSet):
    """A family with no algorithm of its own. Its answers come from an *engine*, one of those in search/."""

    _engine: Family
    # With known terms, the goal that they serve. The engine maximises them, or their negatives.
    _goal: str | None = None

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        return self._engine.maximize(level(weights, fixed, self.common_size()), fixed)

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        return self._engine.search(level(weights, fixed, self.common_size()), fixed)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        return self._engine.margins(level(weights, fixed, self.common_size()), fixed)

    def screen(self, weights: Vector, fixed: Face, floor: float) -> Margins | None:
        return self._engine.screen(*levelled(weights, fixed, self.common_size(), floor))

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        return self._engine.refute(*levelled(weights, fixed, self.common_size(), floor))

    def refute_others(self, weights: Vector, fixed: Face, floor: float, leader: Mask) -> Optimum | None:
        return self._engine.refute_others(*levelled(weights, fixed, self.common_size(), floor), leader)

    def known(self, chosen: Mask) -> float:
        return self._engine.known(chosen)

    def for_goal(self, sign: float) -> DecisionSet:
        if self._goal is not None and self._goal != (asked := "max" if sign > 0 else "min"):
            raise Error(
                f"the goal is {asked!r}, but the model's objective is to {self._goal}imise its known terms. "
                "Give both the same sense, or take those terms out of the objective"
            )
        return self.quick()

    def quick(self) -> Self:
        return self._with_engine(self._engine.quick())

    def thorough(self) -> Self:
        return self._with_engine(self._engine.thorough())

    def _with_engine(self, engine: Family) -> Self:
        view = copy.copy(self)
        view._engine = engine
        return view


class Limited(SearchedSet):
    """The sets of `parent` whose `weights` total at most `at_most`."""

    def __init__(self, parent: DecisionSet, weights: Mapping[Any, float], at_most: float) -> None:
        from scipy.sparse import csr_array

        if not isinstance(parent, DecisionSet):
            raise Error(f"only a decision set can be limited, not a {type(parent).__name__}")
        self.arms, self._plus_amounts, self.has_known = parent.arms, parent.amounts, parent.has_known
        self.parent = parent = parent if parent.amounts is None else parent._with_amounts(None)
        self.weights = _read_weights(weights, parent)
        self.at_most = read_decimal(at_most, "at_most")
        costs = np.array(list(self.weights.values()))
        row = forgiving(Rows(csr_array(costs[None]), np.array([-np.inf]), np.array([self.at_most])))
        if isinstance(parent, SearchedSet) and isinstance(parent._engine, Program):
            self._priced = Priced(parent._engine.without_known(), costs, float(row.high[0]))
            self._engine, self._goal = parent._engine.within(row), parent._goal
            self._linear = self._engine.linear()
        elif parent.has_known:
            raise Error(f"{parent!r} has known terms of its own, so it must keep to the limit itself")
        else:
            self._engine = self._priced = Priced(parent, costs, float(row.high[0]))
            self._linear = (inherited := parent.linear()) and _with_row(inherited, row)
            if self._linear and (group := parent.quota_groups()) is not None:
                member = parent.maximize(costs, whole_face(len(costs)))
                quotas = np.bincount(group, member).astype(np.int64)
                self._engine = Knapsack(self._priced, group, quotas, Program(self._linear, len(costs)))
            elif self._linear and not parent.is_matroid:
                self._engine = Program(self._linear, len(costs))
        self._require_a_set()

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        sets, source = self._engine.list_sets(fixed, limit), self._priced.parent
        if sets is None and not isinstance(source, Program):  # a program has just tried all that it can
            return self._priced.list_sets(fixed, limit)
        return sets

    def calls_made(self) -> int | None:
        return self.parent.calls_made() if self._engine is self._priced else None

    def common_size(self) -> int | None:
        return self.parent.common_size()

    def linear(self) -> LinearDescription | None:
        return self._linear

    def _recipe(self) -> Recipe | None:
        parent = self.parent.recipe()
        return parent and Recipe(
            "Limited", {"parent": parent, "weights": self.weights, "at_most": self.at_most}
        )

    def _describe(self) -> str:
        return f"{self.parent!r}.limit(at_most={self.at_most:.15g})"

    def _log_set_bound(self, fixed: Face) -> Vector:
        return self.parent.log_set_counts(fixed)

    def _require_a_set(self) -> None:
        priced, count = self._priced, len(self.arms)
        if (cheapest := priced.cheapest()) is None:
            raise Error("the decision set to be limited has no set")
        if (least := priced.costs @ cheapest.chosen) <= priced.limit:
            return
        if (self._engine if cheapest.excess else priced).search(np.zeros(count), whole_face(count)) is None:
            raise Error(
                f"no set meets the limit of {self.at_most:.15g}: the lowest total found is {least:.15g}"
            )


def _read_weights(weights: Any, parent: DecisionSet) -> dict[Hashable, float]:
    """In arm order. Weights of other labels are ignored, so that one price list serves many sets."""
    if not is_labelled(weights):
        raise Error(f"weights must be a mapping from arm to number, not a {type(weights).__name__}")
    given = zip(parent.arms, in_arm_order(weights, parent.arms, "the limit"), strict=True)
    return {arm: read_decimal(weight, f"the weight of arm {arm!r}") for arm, weight in given}


def _with_row(description: LinearDescription, row: Rows) -> LinearDescription:
    rows = stack_rows([description.rows, widened(row, len(description.low))])
    return replace(description, rows=rows, is_hull=False)
