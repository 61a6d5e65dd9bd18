"""Arithmetic on counts of sets.

A vector of counts holds logs, and stands for a polynomial whose coefficients past its end are 0.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from math import exp, log

import numpy as np

from cpe_solvers.arrays import Mask, Vector

_EXACT_TERMS = 96
_BLOCK_ROWS = 64


def log_binomials(n: int, up_to: int) -> Vector:
    """C(n, i) for i from 0 to `up_to`, which is at most n."""
    i = np.arange(1, up_to + 1)
    return np.concatenate([[0.0], np.cumsum(np.log((n - i + 1) / i))])


def log_swaps(inside: int, outside: int) -> Vector:
    """The ways to swap i arms inside a set for i arms outside it, from i = 0."""
    most = min(inside, outside)
    return log_binomials(inside, most) + log_binomials(outside, most)


def log_of(counts: Iterable[float]) -> Vector:
    """Also for Python's integers beyond the range of floats."""
    return np.array([log(count) if count else -np.inf for count in counts])


def by_distance(by_swaps: Vector) -> Vector:
    """Counts by the number of arms swapped, from 0, as counts of *other* sets by distance."""
    counts = np.full(2 * len(by_swaps) - 1, -np.inf)
    counts[2::2] = by_swaps[1:]
    return counts


def least(*bounds: Vector | None) -> Vector:
    """The tightest of several bounds at each index."""
    given = [bound for bound in bounds if bound is not None]
    length = min(map(len, given))
    return np.asarray(np.min([bound[:length] for bound in given], axis=0))


def log_product(factors: Iterable[Vector]) -> Vector:
    """Counts for independent choices, each with a constant term of 1.

    The first terms are exact. Later ones would take quadratic time, so they get Chernoff's bound.
    """
    repeats = Counter(factor.tobytes() for factor in factors if len(factor) > 1)
    powers = [(np.frombuffer(factor), times) for factor, times in repeats.items()]
    if repeats.total() == 1:
        return powers[0][0].copy()
    head = np.zeros(1)
    for factor, times in powers:
        while times:
            head = _first_terms(head, factor) if times % 2 else head
            times //= 2
            factor = _first_terms(factor, factor) if times else factor
    degree = sum((len(factor) - 1) * times for factor, times in powers)
    if degree < len(head):
        return head
    later = np.arange(len(head), degree + 1)
    # For every x > 0, the coefficient of x^i is at most P(x) / x^i.
    log_x = np.linspace(-24, 24, 385)
    log_p = np.sum([times * _evaluate(factor, log_x) for factor, times in powers], axis=0)
    best = np.searchsorted(np.diff(log_p) / np.diff(log_x), later)
    return np.concatenate([head, log_p[best] - later * log_x[best]])


def log_swap_product(inside: Iterable[int], outside: Iterable[int]) -> Vector:
    """`log_swaps` for several groups together."""
    groups = Counter(zip(inside, outside, strict=True))
    return log_product(factor for group, times in groups.items() for factor in [log_swaps(*group)] * times)


def log_collections(pieces: Vector) -> Vector:
    """From counts of pieces P(x) by size, those of their collections by total size: at most exp(P(x))."""
    sizes = np.arange(len(pieces))
    total = np.zeros(len(pieces))
    marked = pieces + log_of(sizes)
    for size in range(1, min(len(pieces), _EXACT_TERMS)):  # from the derivative of exp(P)
        total[size] = np.logaddexp.reduce(marked[1 : size + 1] + total[size - 1 :: -1]) - log(size)
    if len(pieces) > _EXACT_TERMS:
        # For every x > 0, the coefficient of x^i is at most exp(P(x)) / x^i.
        bounds = np.full(len(pieces), np.inf)
        for log_x in -np.append(0, np.geomspace(0.02, 16, 40)):
            value = exp(min(np.logaddexp.reduce(pieces + sizes * log_x), 700))
            bounds = np.minimum(bounds, value - sizes * log_x)
        total[_EXACT_TERMS:] = bounds[_EXACT_TERMS:]
    total[0] = -np.inf
    return total


def _first_terms(first: Vector, second: Vector) -> Vector:
    first, second = first[:_EXACT_TERMS], second[:_EXACT_TERMS]
    rows = np.arange(len(second))[:, None]
    shifted = np.full((len(second), len(first) + len(second) - 1), -np.inf)
    shifted[rows, rows + np.arange(len(first))] = second[:, None] + first
    return np.asarray(np.logaddexp.reduce(shifted[:, :_EXACT_TERMS], axis=0))


def _evaluate(polynomial: Vector, log_x: Vector) -> Vector:
    degrees = np.arange(len(polynomial))
    blocks = np.array_split(log_x, 1 + len(polynomial) // 4096)  # bounds the memory
    return np.concatenate([np.logaddexp.reduce(polynomial + np.outer(x, degrees), axis=1) for x in blocks])


def count_listed(sets: Mask) -> Vector:
    """By distance, the most sets around any one of the rows."""
    varying = sets[:, (sets != sets[:1]).any(axis=0)].astype(np.float32)  # exact below 2^24
    sizes = varying.sum(axis=1)
    width = int(2 * sizes.max(initial=0)) + 1
    most = np.zeros(width, dtype=np.int64)
    for start in range(0, len(sets), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        distance = (sizes[block, None] + sizes - 2 * varying[block] @ varying.T).astype(np.int64)
        cells = distance + width * np.arange(len(distance))[:, None]
        around = np.bincount(cells.ravel(), minlength=width * len(distance)).reshape(-1, width)
        np.maximum(most, around.max(axis=0), out=most)
    most[0] = 0
    return log_of(most)
