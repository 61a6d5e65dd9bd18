"""Reading structure off linear constraints."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from cpe_opt.sets.base import DecisionSet, Limited
from cpe_opt.sets.path import MAX_EDGES, Path
from cpe_opt.sets.search.groups import Group
from cpe_solvers.arrays import Vector, whole_face
from cpe_solvers.linear import Rows


def groups_in(rows: Rows, arm_count: int) -> list[Group]:
    """From the rows that give some arms one common coefficient. Rows on the same arms are merged."""
    groups: dict[bytes, Group] = {}
    for (start, end), low, high in zip(
        pairwise(rows.matrix.indptr.tolist()), rows.low, rows.high, strict=True
    ):
        arms, values = rows.matrix.indices[start:end].astype(np.int64), rows.matrix.data[start:end]
        if len(arms) and arms.max() < arm_count and (values == values[0]).all():
            low, high = np.sort(np.array([low, high]) / values[0])
            known = groups.get(arms.tobytes(), Group(arms, 0, len(arms)))
            least, most = max(known.least, np.ceil(low - 1e-9)), min(known.most, np.floor(high + 1e-9))
            groups[arms.tobytes()] = Group(arms, int(least), int(most))
    return list(groups.values())


def flow_envelope(rows: Rows, arm_count: int) -> Path | None:
    """The paths of a graph without cycles, if the equalities say that the arms carry one unit through it."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    equal = np.flatnonzero(rows.low == rows.high)
    matrix, supply, nodes = rows.matrix[equal].tocsc(), rows.low[equal], len(equal)
    entries = np.diff(matrix.indptr)
    if len(entries) != arm_count or arm_count > MAX_EDGES or (np.abs(matrix.data) != 1).any():
        return None
    if entries.min() < 1 or entries.max() != 2:
        return None

    # Each row may be written as out − in or as in − out. Turn rows until every column's signs are opposite.
    first, last = matrix.indptr[:-1], matrix.indptr[1:] - 1
    one, other = matrix.indices[first], matrix.indices[last]
    clash = (entries == 2) & (matrix.data[first] == matrix.data[last])
    links = np.append(one, one + nodes), np.append(other + nodes * clash, other + nodes * ~clash)
    side = connected_components(csr_array((np.ones(2 * arm_count), links), shape=(2 * nodes,) * 2))[1]
    if (side[:nodes] == side[nodes:]).any():
        return None
    turn = np.where(side[:nodes] < side[nodes:], 1, -1)

    # One row follows from the others, so it may have been left out.
    other = np.where(entries == 2, other, nodes)
    supply = np.append(supply * turn, -supply @ turn)
    leaves = matrix.data[first] * turn[one] > 0
    tail, head = np.where(leaves, one, other), np.where(leaves, other, one)
    graph = csr_array((np.ones(arm_count), (tail, head)), shape=(nodes + 1,) * 2)
    if sorted(supply[supply != 0]) != [-1, 1] or connected_components(graph, connection="strong")[0] <= nodes:
        return None
    edges = dict(enumerate(zip(tail.tolist(), head.tolist(), strict=True)))
    return Path(edges, int(supply.argmax()), int(supply.argmin()))


def recognise(envelope: DecisionSet, rows: Rows, forgiven: Rows) -> DecisionSet | None:
    """A built-in family that is exactly the rows' solutions, given one that has them all.

    That is `envelope` if all its sets meet the rows, and `envelope` under a limit if just one side is missed.
    """
    missed = list(islice(_sides_missed(envelope, rows, forgiven), 2))
    if len(missed) == 1:
        return Limited(envelope, dict(enumerate(missed[0][0].tolist())), missed[0][1])
    return None if missed else envelope


def _sides_missed(envelope: DecisionSet, rows: Rows, forgiven: Rows) -> Iterator[tuple[Vector, float]]:
    everything = whole_face(len(envelope.arms))
    for row, (start, end) in enumerate(pairwise(rows.matrix.indptr.tolist())):
        for sign, side, allowed in (1, rows.high, forgiven.high), (-1, rows.low, forgiven.low):
            costs = np.zeros(len(everything))
            costs[rows.matrix.indices[start:end]] = sign * rows.matrix.data[start:end]
            if costs.clip(min=0).sum() > sign * allowed[row]:
                dearest = envelope.maximize(costs, everything)
                if dearest is not None and costs @ dearest > sign * allowed[row]:
                    yield costs, sign * side[row]
