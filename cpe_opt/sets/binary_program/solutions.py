"""The general case of a binary program, which no built-in family matches."""

from __future__ import annotations

import numpy as np

from cpe_opt.sets import counts
from cpe_opt.sets.base import DecisionSet
from cpe_opt.sets.engines.branching import level
from cpe_opt.sets.engines.program import Program
from cpe_opt.sets.structure import probing
from cpe_opt.sets.structure.groups import Grouping
from cpe_opt.sets.structure.rows import flow_envelope, groups_in
from cpe_solvers.arrays import Face, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription


class Solutions(DecisionSet):
    """The sets of a description in which only the `whole` columns need be whole."""

    def __init__(self, description: LinearDescription, arm_count: int) -> None:
        self.arms = range(arm_count)
        self._program = Program(description, arm_count, all_whole=bool(description.whole.all()))
        self._size: int | None = None
        rows = description.rows
        if (rows.low > rows.high).any() or self.search(np.zeros(arm_count), whole_face(arm_count)) is None:
            raise Error("no set meets all the constraints")
        all_arms = probing.all_arms(self)
        if all_arms.least == all_arms.most:
            self._size = all_arms.most
        self._grouping = Grouping([all_arms, *groups_in(rows, arm_count)], arm_count)
        # A built-in family that has all these sets.
        self.envelope = flow_envelope(rows, arm_count) or self._grouping.envelope()

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        return self._program.maximize(level(weights, fixed, self._size), fixed)

    def search(self, weights: Vector, fixed: Face) -> Optimum | None:
        return self._program.search(level(weights, fixed, self._size), fixed)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        return self._program.margins(level(weights, fixed, self._size), fixed)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        return (
            self._program.list_sets(fixed, limit)
            if self._program.is_plain
            else super().list_sets(fixed, limit)
        )

    def common_size(self) -> int | None:
        return self._size

    def linear(self) -> LinearDescription | None:
        return self._program.description if self._program.is_plain else None

    def _log_set_bound(self, fixed: Face) -> Vector:
        inherited = self.envelope.log_set_counts(fixed) if self.envelope else None
        return counts.least(self._grouping.log_set_counts(fixed), inherited)
