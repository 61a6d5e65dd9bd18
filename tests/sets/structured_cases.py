"""Small sets with a closed-form oracle, each with its family enumerated from the definition alone."""

from collections import Counter
from functools import partial
from itertools import combinations, product

import networkx as nx
import numpy as np

import cpe_opt as cpe


def subsets(arms, size, feasible=lambda chosen: True):
    return [frozenset(chosen) for chosen in combinations(arms, size) if feasible(chosen)]


def top_k(count, k):
    return cpe.TopK(range(count), k), subsets(range(count), k)


def per_group(groups, k):
    quota = k if isinstance(k, dict) else dict.fromkeys(groups, k)
    picks = product(*(combinations(arms, quota[name]) for name, arms in groups.items()))
    return cpe.PerGroup(groups, k), [frozenset(sum(pick, ())) for pick in picks]


def assignment(pairs, capacity=1):
    edges = {f"e{number}": pair for number, pair in enumerate(pairs)}
    left, right = ({pair[side] for pair in pairs} for side in (0, 1))
    side = int(len(right) < len(left))
    options = [
        combinations([label for label, pair in edges.items() if pair[side] == node], capacity)
        for node in (left, right)[side]
    ]
    picks = (sum(pick, ()) for pick in product(*options))
    family = [frozenset(p) for p in picks if max(Counter(edges[e][1 - side] for e in p).values()) == 1]
    return cpe.Assignment(edges, capacity), family


def grid(rows, columns):
    return list(product(range(rows), range(columns)))


def sparse_pairs(rows, columns, extra, seed, capacity=1):
    """A matching, and random edges that may be parallel."""
    rng = np.random.default_rng(seed)
    base = [(column % rows, column) for column in range(rows * capacity)]
    return base + [(int(rng.integers(rows)), int(rng.integers(columns))) for _ in range(extra)]


def tree(pairs):
    edges = dict(enumerate(pairs))
    nodes = {node for pair in pairs for node in pair}

    def spans(chosen):
        parts = nx.utils.UnionFind(nodes)
        for edge in chosen:
            parts.union(*edges[edge])
        return len({parts[node] for node in nodes}) == 1

    return cpe.SpanningTree(edges), subsets(edges, len(nodes) - 1, spans)


def biclique(rows, columns, shape):
    picks = product(combinations(range(rows), shape[0]), combinations(range(columns), shape[1]))
    return cpe.Biclique(range(rows), range(columns), shape), [frozenset(product(*pick)) for pick in picks]


def named_biclique():
    labels = {f"{column}{row}": (row, column) for column in "cab" for row in (2, 0, 1)}
    picks = product(combinations(range(3), 2), combinations("abc", 2))
    family = [frozenset(f"{column}{row}" for row, column in product(*pick)) for pick in picks]
    return cpe.Biclique(range(3), ["a", "b", "c"], (2, 2), labels), family


def one_block(*blocks):
    return cpe.OneBlock([list(block) for block in blocks]), [frozenset(block) for block in blocks]


def explicit(count, arms, seed):
    rng = np.random.default_rng(seed)
    family = [frozenset(np.flatnonzero(rng.random(arms) < 0.4).tolist()) for _ in range(count)]
    return cpe.Explicit([*family, frozenset()]), [*family, frozenset()]


def matroid(count, rank, independent):
    return cpe.Matroid(range(count), independent), subsets(range(count), rank, independent)


VECTORS = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1], [2, 0, 0], [0, 0, 0], [1, 1, 1], [0, 1, 1]])


def linearly_independent(chosen):
    return not chosen or np.linalg.matrix_rank(VECTORS[list(chosen)]) == len(chosen)


def within_nested_caps(chosen):
    return all(sum(arm in group for arm in chosen) <= cap for group, cap in NESTED_CAPS)


NESTED_CAPS = [(range(3), 1), (range(6), 3), (range(6, 9), 1)]


class AtMostTwo(cpe.DecisionSet):
    """A user's own set, with nothing but what is required."""

    def __init__(self):
        self.arms = list("abcde")

    def maximize(self, weights, fixed):
        chosen = fixed == 1
        for arm in np.argsort(-weights):
            if fixed[arm] == -1 and weights[arm] > 0 and chosen.sum() < 2:
                chosen[arm] = True
        return chosen if chosen.sum() <= 2 else None


CASES = {
    "top-1": partial(top_k, 6, 1),
    "top-3": partial(top_k, 8, 3),
    "top-all": partial(top_k, 3, 3),
    "per-group": partial(per_group, {"x": [1, 2, 3], "y": [4], "z": [5, 6, 7, 8]}, 1),
    "per-group-quotas": partial(per_group, {0: [1, 2, 3, 4], 1: [5, 6], 2: [7, 8, 9]}, {0: 2, 1: 0, 2: 2}),
    "assignment-square": partial(assignment, grid(5, 5)),
    "assignment-wide": partial(assignment, grid(3, 5)),
    "assignment-tall": partial(assignment, grid(4, 2)),
    "assignment-parallel": partial(assignment, grid(3, 3) * 2),
    "assignment-sparse": partial(assignment, sparse_pairs(6, 6, 13, seed=1)),
    "assignment-sparse-wide": partial(assignment, sparse_pairs(5, 8, 12, seed=2)),
    "assignment-ring": partial(assignment, [(i, (i + step) % 7) for i in range(7) for step in (0, 1)]),
    "assignment-capacity": partial(assignment, grid(3, 6), 2),
    "assignment-capacity-spare": partial(assignment, sparse_pairs(3, 8, 12, seed=3, capacity=2), 2),
    "tree-complete": partial(tree, list(combinations(range(5), 2))),
    "tree-blocks": partial(tree, [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 5), (5, 6), (6, 3), (3, 5)]),
    "tree-multigraph": partial(tree, [(0, 1), (1, 0), (1, 1), (1, 2), (2, 3), (3, 0), (2, 3), (0, 2)]),
    "tree-one-node": partial(tree, [(0, 0)]),
    "biclique": partial(biclique, 4, 5, (2, 2)),
    "biclique-transposed": partial(biclique, 6, 3, (3, 2)),
    "biclique-one-row": partial(biclique, 3, 5, (1, 3)),
    "biclique-all-columns": partial(biclique, 5, 2, (2, 2)),
    "biclique-named": named_biclique,
    "one-block": partial(one_block, "ab", "cde", "f", "gh", "ij"),
    "one-block-singles": partial(one_block, *"abcd"),
    "one-block-alone": partial(one_block, "abc"),
    "explicit": partial(explicit, 40, 9, seed=4),
    "matroid-linear": partial(matroid, 8, 3, linearly_independent),
    "matroid-laminar": partial(matroid, 9, 4, within_nested_caps),
    "users-own": lambda: (AtMostTwo(), [s for size in range(3) for s in subsets("abcde", size)]),
}
