"""Small families, seeded regions in whole numbers, and the definition of disagreement in exact arithmetic."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import numpy as np
from scipy.sparse import csr_array

import cpe_opt as cpe
from cpe_solvers.arrays import OPEN, whole_face
from cpe_solvers.family import Optimum
from cpe_solvers.linear import LinearDescription, Rows
from cpe_solvers.oracle import Oracle
from cpe_solvers.registry import resolve_solver
from cpe_solvers.solver import Query
from cpe_solvers.version_space import Constraint, Region, VersionSpace


def assignment(rows, columns=None):
    return cpe.Assignment(list(product(range(rows), range(columns or rows))))


FAMILIES = {
    "top-k": lambda: cpe.TopK(range(7), 3),
    "groups": lambda: cpe.PerGroup({"a": [0, 1, 2], "b": [3, 4], "c": [5, 6, 7]}),
    "assignment": lambda: assignment(4),
    "wide assignment": lambda: assignment(3, 4),
    "tree": lambda: cpe.SpanningTree(list(combinations(range(5), 2))),
    "path": lambda: cpe.Path(list(combinations(range(6), 2)), 0, 5),
    "path with cycles": lambda: cpe.Path(list(combinations(range(5), 2)), 0, 4, directed=False),
    "biclique": lambda: cpe.Biclique(range(3), range(4), (2, 2)),
    "knapsack": lambda: cpe.TopK(range(8), 3).limit({arm: 0.1 * (arm + 1) for arm in range(8)}, at_most=1.2),
    "listed": lambda: cpe.Explicit([[0], [1, 2], [0, 3, 4], [2, 3], [1, 4, 5], [0, 1, 2, 5], [3, 5]]),
}
HULLS = ["top-k", "assignment", "wide assignment", "path"]


@cache
def family(name):
    return FAMILIES[name]()


@dataclass
class Case:
    sets: cpe.DecisionSet
    centre: np.ndarray
    radius: np.ndarray
    slack: int
    fixed: np.ndarray

    def query(self, unit=1.0, offset=0.0):
        region = Region(offset + unit * self.centre, unit * self.radius, unit * self.slack)
        return Query(region, self.fixed, worth=np.inf)

    def decide(self, solver, **units):
        return resolve_solver(solver).decide(Oracle(self.sets), self.query(**units))

    def face(self):
        return self.sets.list_sets(self.fixed, 10_000)

    def members(self):
        sets = self.face()
        totals = sets @ self.centre
        allowed = (sets[:, None] != sets) @ self.radius + self.slack
        return sets[(totals - totals[:, None] <= allowed).all(axis=1)]

    def in_disagreement(self, leader):
        return (self.members() != leader).any(axis=0)


def random_case(sets, seed):
    """Every other case has numbers so coarse that many sets tie, or lie exactly on the boundary."""
    rng = np.random.default_rng(seed)
    count, top = len(sets.arms), (8, 1000)[seed % 2]
    widest = int(top * rng.choice([0.15, 0.3, 0.5]))
    some_set = sets.maximize(rng.random(count), whole_face(count))
    fixed = np.where(rng.random(count) < rng.choice([0, 0.2]), some_set, OPEN).astype(np.int8)
    slack = int(rng.integers(widest + 1)) if seed % 3 == 0 else 0
    return Case(sets, rng.integers(-top, top, count), rng.integers(widest + 1, size=count), slack, fixed)


class Sloppy(cpe.DecisionSet):
    """Another family's sets, behind an oracle that returns the second best and admits what that may lose."""

    def __init__(self, parent):
        self.parent, self.arms = parent, parent.arms

    def maximize(self, weights, fixed):
        return self.parent.maximize(weights, fixed)

    def search(self, weights, fixed):
        sets = self.parent.list_sets(fixed, 10_000)
        if not len(sets):
            return None
        totals = sets @ weights
        pick = np.argsort(-totals)[:2][-1]
        return Optimum(sets[pick], totals.max() - totals[pick])

    def linear(self):
        return self.parent.linear()


class Known(cpe.DecisionSet):
    """Another family's sets, each with a known term of a whole number."""

    has_known = True

    def __init__(self, parent, seed):
        self.parent, self.arms, self.seed = parent, parent.arms, seed

    @cache  # noqa: B019
    def _known(self, members):
        return float(np.random.default_rng([self.seed, *members]).integers(-6, 6))

    def known(self, chosen):
        return self._known(tuple(np.flatnonzero(chosen)))

    def list_sets(self, fixed, limit):
        return self.parent.list_sets(fixed, limit)

    def maximize(self, weights, fixed):
        sets = self.list_sets(fixed, 10_000)
        return max(sets, key=lambda chosen: chosen @ weights + self.known(chosen), default=None)

    def common_size(self):
        return self.parent.common_size()

    def linear(self):
        """A column for each set, exactly one of which is 1."""
        sets = self.list_sets(whole_face(len(self.arms)), 10_000)
        count, width = len(self.arms), len(self.arms) + len(sets)
        matrix = np.block([[np.eye(count), -1.0 * sets.T], [np.zeros(count), np.ones(len(sets))]])
        sides = np.append(np.zeros(count), 1.0)
        known = np.append(np.zeros(count), [self.known(chosen) for chosen in sets])
        box = np.zeros(width), np.ones(width)
        return LinearDescription(
            Rows(csr_array(matrix), sides, sides), *box, np.ones(width, bool), known=known
        )


def random_space(sets, seed):
    """Constraints in whole numbers, so that the brute force is exact and some sets lie on the boundary."""
    rng, case = np.random.default_rng(seed), random_case(sets, seed)
    count, top = len(sets.arms), (8, 1000)[seed % 2]
    leader = sets.maximize(case.centre.astype(float), case.fixed)
    constraints = tuple(
        Constraint(
            (case.centre + 2 * rng.integers(-top, top, count)).astype(float),
            float(rng.integers(-top, top // 2)),
        )
        for _ in range((2, 3, 1, 4, 3)[seed % 5])
    )
    return VersionSpace(leader, case.fixed, constraints, worth=np.inf)


def rivals_and_gains(sets, space):
    """The face's other sets, and the gain of each (a column) under each constraint (a row)."""
    rivals = sets.list_sets(space.fixed, 10_000)
    rivals = rivals[(rivals != space.leader).any(axis=1)]
    steps = rivals.astype(float) - space.leader
    known = np.array([sets.known(rival) - sets.known(space.leader) for rival in rivals])
    return rivals, np.array([steps @ each.weights + known + each.slack for each in space.constraints])
