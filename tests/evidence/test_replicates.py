"""The store of paired values, against plain lists."""

import numpy as np
import pytest

from cpe_opt.evidence.replicates import Rereading, Streams


def test_uneven_rounds_keep_each_arm_s_values_in_order():
    rng, streams, lists = np.random.default_rng(0), Streams(5), [[] for _ in range(5)]
    for _ in range(30):
        arms = np.flatnonzero(rng.random(5) < 0.5)
        counts = rng.integers(1, 4, len(arms))
        streams.extend(arms, counts, values := rng.random(counts.sum()))
        for arm, value in zip(arms.repeat(counts), values, strict=True):
            lists[arm].append(value)
    assert streams.values.tolist() == [value for row in lists for value in row]
    assert streams.block(np.array([4, 1]), 3, 9).tolist() == [lists[4][3:9], lists[1][3:9]]
    read = streams.read(np.array([0, 4]), np.array([2, 5]), np.array([3, 1]))
    assert read.tolist() == lists[0][2:5] + lists[4][5:6]


def test_a_second_reading_shares_the_values_but_cannot_look_ahead():
    source, arms = Streams(2), np.arange(2)
    again = Rereading(source)
    source.extend(arms, np.array([3, 3]), np.arange(6.0))
    again.extend(arms, np.array([2, 2]), np.array([0.0, 1, 3, 4]))
    assert again.block(arms, 0, 2).tolist() == [[0, 1], [3, 4]]
    assert np.shares_memory(again.values, source.values)
    with pytest.raises(ValueError, match="not been measured"):
        again.block(arms, 0, 3)
