"""Values kept by replicate, and the part of a replicate that cancels between sets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cpe_solvers.arrays import Integers, Vector, joined_ranges
from cpe_solvers.family import Family

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Lets redundant equations be solved. Each is scaled to length 1.
_RIDGE = 1e-10


class Streams:
    """Every arm's values so far, arm after arm. Rounds grow, so copying them in each costs little."""

    def __init__(self, arm_count: int) -> None:
        self.values: Vector = np.zeros(0)
        self.starts: Integers = np.zeros(arm_count, np.int64)
        self.lengths: Integers = np.zeros(arm_count, np.int64)

    def extend(self, arms: Integers, counts: Integers, values: Vector) -> None:
        self.values = np.insert(self.values, (self.starts + self.lengths)[arms].repeat(counts), values)
        self.lengths[arms] += counts
        self.starts = self.lengths.cumsum() - self.lengths

    def read(self, arms: Integers, positions: Integers, counts: Integers) -> Vector:
        """A stretch of each arm's values, arm after arm."""
        return self.values[joined_ranges(self.starts[arms] + positions, counts)]

    def block(self, arms: Integers, start: int, end: int) -> Vector:
        """A row for each arm, and a column for each of these replicates."""
        if (self.lengths[arms] < end).any():
            raise ValueError("an arm has not been measured on all of these replicates")
        # A view of every stretch of that length, so that rows are copied whole and not value by value.
        shape, strides = (len(self.values) - (end - start) + 1, end - start), 2 * (self.values.itemsize,)
        return np.ndarray(shape, float, self.values, strides=strides)[self.starts[arms] + start]

    def paired_means(self, means: Vector) -> Vector:
        """The arms' `means`, less the luck that the longest-measured arms had on each one's replicates."""
        if not (longest := int(self.lengths.max())):
            return means
        full = np.flatnonzero(self.lengths == longest)
        luck = np.nan_to_num(self.block(full, 0, longest) - means[full, None]).mean(axis=0)
        adjusted: Vector = means - np.append(0, luck.cumsum())[self.lengths] / np.maximum(self.lengths, 1)
        return adjusted


class Rereading(Streams):
    """Other streams as far as they have been read again. It keeps no copy of the values."""

    def __init__(self, source: Streams) -> None:
        super().__init__(len(source.lengths))
        self._source = source

    def extend(self, arms: Integers, counts: Integers, values: Vector) -> None:
        self.values, self.starts = self._source.values, self._source.starts
        self.lengths[arms] += counts


def equations(family: Family, arms: Integers) -> csr_array[np.float64, tuple[int, int]]:
    """Rows of length 1, on which any two sets that differ only on `arms` have the same total."""
    from scipy.sparse import csr_array, vstack

    blocks = [csr_array(np.ones((int(family.common_size() is not None), len(arms))))]
    if (linear := family.linear()) is not None:
        rows = linear.rows
        on_arms_alone = abs(rows.matrix[:, len(family.arms) :]).sum(axis=1) == 0
        blocks.append(rows.matrix[np.flatnonzero((rows.low == rows.high) & on_arms_alone)][:, arms])
    stacked = csr_array(vstack(blocks))
    lengths = np.sqrt(stacked.multiply(stacked).sum(axis=1))
    kept = np.flatnonzero(lengths)
    return csr_array(stacked[kept].multiply(1 / lengths[kept, None]))


def projection(family: Family, arms: Integers) -> Callable[[Vector], Vector]:
    """A function that takes from values what cancels between any two sets that differ only on `arms`.

    It takes and returns a column for each of `arms`, and a row for each replicate or a single vector. What it
    subtracts is a combination of the family's equations, so ⟨X, u − v⟩ is kept however inexact the solve is.
    """
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import splu

    rows: Any = equations(family, arms)
    if not rows.shape[0]:
        return lambda values: values
    columns = rows.T.tocsr()
    normal = rows @ columns + _RIDGE * eye_array(rows.shape[0])
    solve: Callable[..., Any] = splu(normal.tocsc(), "MMD_AT_PLUS_A").solve

    def residuals(values: Vector) -> Vector:
        for _ in range(2):  # the second pass takes what the ridge left of a large common level
            values = values - (columns @ solve(rows @ values.T)).T
        return values

    return residuals


class Projector:
    """`projection` for a face that changes now and then. It is built again only when the arms differ."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._last: tuple[Integers, Callable[[Vector], Vector]] | None = None

    def __call__(self, arms: Integers, values: Vector) -> Vector:
        if self._last is None or not np.array_equal(self._last[0], arms):
            self._last = arms, projection(self._family, arms)
        return self._last[1](values)
