"""Any family under a knapsack limit."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cpe_opt.noise import in_arm_order, is_labelled
from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.engines.branching import level
from cpe_opt.sets.engines.decimals import forgiving, read_decimal
from cpe_opt.sets.engines.knapsack import Knapsack
from cpe_opt.sets.engines.lagrangian import Priced
from cpe_opt.sets.engines.program import Program
from cpe_solvers.arrays import Face, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription, Rows, stack_rows
from cpe_solvers.rows import widened


class Limited(DecisionSet):
    """The sets of `parent` whose `weights` total at most `at_most`."""

    def __init__(self, parent: DecisionSet, weights: Mapping[Any, float], at_most: float) -> None:
        from scipy.sparse import csr_array

        if not isinstance(parent, DecisionSet):
            raise Error(f"only a decision set can be limited, not a {type(parent).__name__}")
        self.arms, self.amounts = parent.arms, parent.amounts
        self.parent = parent if parent.amounts is None else parent._with_amounts(None)
        self.weights = _read_weights(weights, parent)
        self.at_most = read_decimal(at_most, "at_most")
        costs = np.array(list(self.weights.values()))
        row = forgiving(Rows(csr_array(costs[None]), np.array([-np.inf]), np.array([self.at_most])))
        self._priced = Priced(parent, costs, float(row.high[0]))
        inherited = parent.linear()
        self._linear = inherited and _with_row(inherited, row)
        self._engine: Priced | Program | Knapsack = self._priced
        if inherited and self._linear and not parent.is_matroid:
            self._engine = Program(self._linear, len(costs))
        elif inherited and self._linear and _is_quotas(inherited, len(costs)):
            group, quotas = inherited.rows.matrix.tocsc().indices, inherited.rows.high
            program = Program(self._linear, len(costs))
            self._engine = Knapsack(self._priced, group.astype(np.int64), quotas.astype(np.int64), program)
        self._require_a_set()

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        return self._engine.maximize(level(weights, fixed, self.common_size()), fixed)

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        return self._engine.search(level(weights, fixed, self.common_size()), fixed)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        return self._engine.margins(level(weights, fixed, self.common_size()), fixed)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        sets = self._engine.list_sets(fixed, limit)
        return self._priced.list_sets(fixed, limit) if sets is None else sets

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


def _is_quotas(description: LinearDescription, arm_count: int) -> bool:
    """Whether the rows are equalities that count each arm once."""
    rows = description.rows
    counted_once = np.array_equal(np.sort(rows.matrix.indices), np.arange(arm_count))
    equalities = np.array_equal(rows.low, rows.high)
    return description.is_hull and counted_once and equalities and bool((rows.matrix.data == 1).all())
