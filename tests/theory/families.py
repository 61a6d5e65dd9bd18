"""Small families, for checks against enumeration."""

from itertools import combinations, product

import numpy as np

import cpe_opt as cpe


def grid(rows, columns):
    return cpe.Assignment(list(product(range(rows), range(columns))))


def blocks(count, size):
    return cpe.OneBlock([[(block, i) for i in range(size)] for block in range(count)])


SMALL = {
    "top-k": lambda: cpe.TopK(range(7), 3),
    "assignment": lambda: grid(4, 4),
    "tree": lambda: cpe.SpanningTree(list(combinations(range(5), 2))),
    "blocks": lambda: blocks(3, 3),
    "biclique": lambda: cpe.Biclique(range(3), range(4), (2, 2)),
    # The sets differ in size, and every one of them starts with the same edge.
    "path": lambda: cpe.Path([("s", 0), *combinations(range(5), 2)], "s", 4),
    "listed": lambda: cpe.Explicit([[0], [1, 2], [0, 3, 4], [2, 3, 4, 5], [1, 5], [0, 1, 2, 3], [4]]),
}


def all_sets(sets):
    return sets.list_sets(np.full(len(sets.arms), -1, np.int8), 10_000)


def random_means(sets, seed):
    return np.random.default_rng(seed).random(len(sets.arms))
