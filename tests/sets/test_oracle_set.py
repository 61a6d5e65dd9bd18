import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.sets import recognition
from cpe_solvers.arrays import whole_face
from tests.sets import brute_force as brute


def hidden(sets):
    return cpe.OracleSet(sets.arms, lambda weights: sets.maximize(weights, whole_face(len(weights))))


@pytest.mark.parametrize("calls", [1, 8])
def test_random_families(calls, replace):
    replace(recognition, CALLS_PER_ARM=calls)
    rng = np.random.default_rng(calls)
    for trial in range(30):
        rows = (
            rng.random((12, 9)) < 0.25 if trial % 2 else np.eye(3)[rng.integers(3, size=(9, 3))].reshape(9, 9)
        )
        matrix = np.unique(rows > 0, axis=0)
        sets = cpe.OracleSet(range(9), lambda weights, matrix=matrix: matrix[np.argmax(matrix @ weights)])
        brute.unlisted(sets)
        for _ in range(3):
            face = brute.random_face(rng, matrix)
            brute.check_oracle(sets, matrix, brute.random_weights(rng, 9), face, tight=True)
            if len(members := brute.on_face(matrix, face)):
                brute.check_counts(sets.log_set_counts(face), members)


@pytest.mark.parametrize(
    "built_in",
    [
        cpe.TopK(range(30), 7),
        cpe.PerGroup({g: range(g, 40, 5) for g in range(5)}),
        cpe.Assignment(np.ndindex(7, 7)),
        cpe.Assignment(np.ndindex(5, 8)),
    ],
    ids=repr,
)
def test_a_built_in_family_behind_an_oracle_gets_the_same_counts(built_in):
    face = whole_face(len(built_in.arms))
    assert hidden(built_in).log_set_counts(face) == pytest.approx(built_in.log_set_counts(face))


def test_the_excess_covers_what_the_forcing_weights_blur():
    matrix = np.array([[1, 1, 1, 0, 0], [1, 1, 0, 1, 0], [0, 0, 0, 0, 1]])
    sets = cpe.OracleSet(range(5), lambda weights: matrix[np.argmax(matrix @ weights)])
    found = sets.search(np.array([0, 0, 0, 1e-17, 1]), np.array([1, 1, -1, -1, -1], np.int8))
    assert found.chosen[2]  # the oracle could not see the difference
    assert 1e-17 <= found.excess < 1e-12


def test_an_inexact_oracle_is_caught():
    with pytest.raises(cpe.Error, match="not exact"):
        cpe.OracleSet(range(5), lambda weights: np.arange(5) == weights.argmin())


@pytest.mark.parametrize(
    "answer", [None, [0, 1], [0, 2, 1], [0.5, 0, 1], ["a", "b", "c"], [np.nan, 0, 1], {0, 1}]
)
def test_a_malformed_answer_is_refused(answer):
    with pytest.raises(cpe.Error, match="a 0 or 1 for each of the 3 arms"):
        cpe.OracleSet(["a", "b", "c"], lambda _: answer)
