"""The base of all decision sets."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cpe_opt.noise import PerArm
from cpe_opt.sets import counts
from cpe_opt.sets.faces import per_face
from cpe_opt.sets.labels import read_amounts
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.family import Family, Optimum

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

    # Known amounts that are added to each arm's worth, in the user's units. A study adds them to the values.
    amounts: Vector | None = None

    def log_set_counts(self, fixed: Face) -> Vector:
        """At index d, the log of a bound on the sets of the face at distance d from any one of them.

        Too high only costs samples; too low voids certificates. Entry 0 is -inf, as is all past the end.
        """
        return self._set_counts(fixed).copy()

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        """The same for a set's neighbours on the face's polytope."""
        face, listed = self._survey(fixed)
        every_set = self.log_set_counts(fixed)
        if self.is_matroid:
            every_set = every_set[:3]  # its neighbours are single swaps
        if listed is None:
            return counts.least(every_set, self._log_neighbour_bound(face))
        if len(listed) < 4 or self.is_matroid:
            return every_set
        found = counts.count_listed(listed, counts.possible_neighbours(listed))
        return counts.least(every_set, found, self._log_neighbour_bound(face))

    def limit(self, weights: Mapping[Any, float], *, at_most: float) -> DecisionSet:
        """The sets whose total weight is at most `at_most`."""
        from cpe_opt.sets.limited import Limited  # a subclass of this class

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
        """The family as algorithms search it: its known terms count, times `sign`."""
        return self

    def quota_groups(self) -> Integers | None:
        """Each arm's group, if the sets are exactly those with a fixed number of arms from each group."""
        return None

    def refute(self, weights: Vector, fixed: Face, floor: float) -> Optimum | None:
        return self.thorough().search(weights, fixed)

    def thorough(self) -> DecisionSet:
        """The same family, with `search` and `margins` working harder to leave no excess."""
        return self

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
        changed.amounts = amounts
        return changed

    def _recipe(self) -> Recipe | None:
        """The recipe without the amounts."""
        return None

    def _describe(self) -> str:
        return f"{type(self).__name__}({len(self.arms):,} arms)"

    def _log_set_bound(self, fixed: Face) -> Vector | None:
        """Counts from the family's structure, for a face on which every open arm can be in or out."""
        return None

    def _log_neighbour_bound(self, fixed: Face) -> Vector | None:
        """The same for neighbours."""
        return None

    @per_face
    def _set_counts(self, fixed: Face) -> Vector:
        face, listed = self._survey(fixed)
        if listed is not None:
            return counts.count_listed(listed)
        open_arms = int((face == OPEN).sum())
        if (size := self.common_size()) is None:
            generic = counts.log_binomials(open_arms, open_arms)
            generic[0] = -np.inf
        else:
            inside = size - int((face == IN).sum())
            generic = counts.by_distance(counts.log_swaps(inside, open_arms - inside))
        return counts.least(generic, self._log_set_bound(face))

    @per_face
    def _survey(self, fixed: Face) -> tuple[Face, Mask | None]:
        """The tightest description of the face, and its sets if they are few."""
        listed = self.list_sets(fixed, _COUNTED_SETS)
        if listed is None:
            return self._tighten(fixed), None
        varying = listed.any(axis=0) & ~listed.all(axis=0)
        return np.where(varying, OPEN, listed.any(axis=0)).astype(np.int8), listed

    @per_face
    def _tighten(self, fixed: Face) -> Face:
        """The same face, with every arm fixed on which all its sets agree."""
        margins = self.margins(np.zeros(len(fixed)), fixed)
        if margins is None:
            return fixed.copy()
        return np.where(np.isinf(margins.loss), margins.chosen, fixed).astype(np.int8)
