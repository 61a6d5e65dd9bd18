"""Conformance cases for paths, limits, binary programs and oracles: each set with its family."""

import itertools

import networkx as nx
import numpy as np
import pulp
from scipy.optimize import LinearConstraint, linear_sum_assignment

import cpe_opt as cpe
from tests.sets import brute_force as brute

COSTS = dict(zip("abcdefg", [0.1, 0.2, 0.3, 0.4, 0.1, 0.7, -0.1], strict=True))
CELLS = list(itertools.product(range(3), range(4)))
MATCHINGS = [frozenset(enumerate(order)) for order in itertools.permutations(range(4), 3)]
SHORTCUTS = dict(enumerate([(0, 1), (0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (0, 4), (1, 5)]))


def path(edges, source, target, directed):
    edges = edges if isinstance(edges, dict) else {edge: edge for edge in edges}
    return cpe.Path(edges, source, target, directed), brute.simple_paths(edges, source, target, directed)


def limit(case, costs, at_most):
    sets, family = case
    costs = costs if isinstance(costs, dict) else dict(zip(sets.arms, itertools.cycle(costs)))
    kept = [members for members in family if sum(costs[arm] for arm in members) <= at_most + 1e-9]
    return sets.limit(costs, at_most=at_most), kept


def top_three():
    return cpe.TopK(list(COSTS), 3), brute.subsets(COSTS, lambda members: len(members) == 3)


def per_group():
    groups = {"x": list("abc"), "y": list("de"), "z": list("fg")}
    return cpe.PerGroup(groups), list(map(frozenset, itertools.product(*groups.values())))


def program(matrix, low, high):
    matrix = np.array(matrix, float)
    arms = range(matrix.shape[1])

    def allowed(members):
        totals = matrix[:, list(members)].sum(axis=1)
        return ((np.array(low) - 1e-9 <= totals) & (totals <= np.array(high) + 1e-9)).all()

    return cpe.BinaryProgram(arms, LinearConstraint(matrix, low, high)), brute.subsets(arms, allowed)


def assignment_program():
    matrix = [
        [cell[side] == node for cell in CELLS] for side, nodes in enumerate((3, 4)) for node in range(nodes)
    ]
    return program(matrix, [1] * 3 + [0] * 4, 1)


def flow_program():
    """With the target's row left out, and another written the other way round."""
    matrix = np.array(
        [[(tail == n) - (head == n) for tail, head in SHORTCUTS.values()] for n in (0, 1, 2, 3, 5)]
    )
    matrix[2] *= -1
    return program(matrix, [1, 0, 0, 0, 0], [1, 0, 0, 0, 0])


def pulp_model(category):
    """Three jobs, from at most two sites, with a further variable for the sum of their sizes."""
    model = pulp.LpProblem("jobs")
    jobs = {job: model.add_variable(f"job{job}", cat="Binary") for job in range(7)}
    sites = [model.add_variable(f"site{site}", cat="Binary") for site in range(3)]
    size = model.add_variable("size", 0, 11 if category == "Integer" else None, category)
    for job, variable in jobs.items():
        model += variable <= sites[job % 3]
    model += pulp.lpSum(sites) <= 2
    model += pulp.lpSum(jobs.values()) == 3
    model += pulp.lpSum(job * variable for job, variable in jobs.items()) == size
    model += size + 1 <= 12
    family = brute.subsets(jobs, lambda s: len(s) == 3 and len({job % 3 for job in s}) <= 2 and sum(s) <= 11)
    return cpe.BinaryProgram.from_pulp(model, jobs), family


def best_matching(weights):
    chosen = np.zeros((3, 4))
    chosen[linear_sum_assignment(weights.reshape(3, 4), maximize=True)] = 1
    return chosen.ravel()


def at_most_three(weights):
    return (weights > 0) & (np.argsort(np.argsort(-weights)) < 3)


def layers():
    return itertools.chain(
        *(itertools.product(*pair) for pair in itertools.pairwise(["s", "ab", "cd", "ef", "t"]))
    )


CASES = {
    "path in layers": lambda: path(layers(), "s", "t", True),
    "path with shortcuts": lambda: path(SHORTCUTS, 0, 4, True),
    "path with cycles": lambda: path(itertools.permutations(range(4), 2), 0, 3, True),
    "undirected path": lambda: path(nx.grid_2d_graph(3, 3).edges, (0, 0), (2, 1), False),
    "undirected path with parallel edges": lambda: path(SHORTCUTS, 0, 4, False),
    "limited top-k": lambda: limit(top_three(), COSTS, 0.6),
    "limited groups": lambda: limit(per_group(), COSTS, 0.7),
    "limited twice": lambda: limit(limit(top_three(), COSTS, 0.7), [3, 1, 2], 6),
    "limited assignment": lambda: limit((cpe.Assignment(CELLS), MATCHINGS), [1, 2, 3, 5, 4], 9),
    "limited undirected path": lambda: limit(path(SHORTCUTS, 0, 4, False), [1, 2], 4),
    "limited oracle": lambda: limit((cpe.OracleSet(CELLS, best_matching), MATCHINGS), [1, 2, 3, 5, 4], 9),
    "program: knapsack": lambda: program([list(COSTS.values())], -np.inf, 0.6),
    "program: covering": lambda: program(
        np.eye(7) + np.roll(np.eye(7), 1, 1) + np.roll(np.eye(7), 3, 1), 1, 3
    ),
    "program: interleaved groups": lambda: program([[1, 0] * 4, [0, 2] * 4], [1, 4], [1, 4]),
    "program: limited groups": lambda: program([[1, 0] * 4, [0, 1] * 4, range(8)], [1, 2, 8], [1, 2, np.inf]),
    "program: assignment": assignment_program,
    "program: flow": flow_program,
    "program: PuLP, whole": lambda: pulp_model("Integer"),
    "program: PuLP, continuous": lambda: pulp_model("Continuous"),
    "oracle: assignment": lambda: (cpe.OracleSet(CELLS, best_matching), MATCHINGS),
    "oracle: at most three": lambda: (
        cpe.OracleSet(range(6), at_most_three),
        brute.subsets(range(6), lambda members: len(members) <= 3),
    ),
}
