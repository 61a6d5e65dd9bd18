"""Every decision set against its family, enumerated from the definition."""

import pickle
from itertools import compress

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.sets import rebuild
from cpe_opt.testing import check_counts, check_margins, check_set
from cpe_opt.testing.faces import known_faces
from cpe_solvers.arrays import whole_face
from tests.sets import searched_cases, structured_cases
from tests.sets.brute_force import unlisted

CASES = structured_cases.CASES | searched_cases.CASES


def as_if_large(name):
    """The case unlisted. A graph also gains forced edges, until it takes the methods meant for large ones."""
    sets, family = CASES[name]()
    if isinstance(sets, cpe.SpanningTree):
        forced = {f"bridge {i}": (-i, -i - 1) for i in range(400)}
        sets = cpe.SpanningTree(sets.edges | forced)
    elif isinstance(sets, cpe.Assignment):
        forced = {f"pair {i}": (-1 - i // sets.capacity, -1 - i) for i in range(180 * sets.capacity)}
        sets = cpe.Assignment(sets.edges | forced, sets.capacity)
    else:
        forced = {}
    return unlisted(sets), [members.union(forced) for members in family]


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_enumeration(name):
    check_set(*CASES[name](), faces=6)


@pytest.mark.parametrize("name", CASES)
def test_methods_for_large_families_agree_with_enumeration(name):
    rng = np.random.default_rng(1)
    for face in known_faces(*as_if_large(name), 8, rng):
        check_counts(face, rng)
        for weights in face.weights(rng).values():
            check_margins(face, weights)


@pytest.mark.parametrize("name", structured_cases.CASES)
@pytest.mark.parametrize("large", [False, True])
def test_margins_describe_the_true_challengers(name, large):
    sets, family = as_if_large(name) if large else CASES[name]()
    rng = np.random.default_rng(2)
    for face in known_faces(sets, family, 6, rng):
        for weights in rng.normal(size=len(sets.arms)), rng.integers(3, size=len(sets.arms)) / 10:
            if (margins := sets.margins(weights, face.fixed)) is None:
                continue
            drops = weights @ margins.chosen - face.sets @ weights
            true = np.where(face.sets != margins.chosen, drops[:, None], np.inf).min(axis=0)
            np.testing.assert_allclose(margins.loss, true, atol=1e-9)
            owners, others = margins.differences()
            assert set(owners) == set(np.flatnonzero(np.isfinite(true)))
            for arm in set(owners):
                challenger = margins.chosen.copy()
                np.logical_not.at(challenger, others[owners == arm])
                assert challenger[arm] != margins.chosen[arm]
                assert drops[face.row_of(challenger, "differences")] == pytest.approx(true[arm], abs=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_recipe_rebuilds_the_same_set(name):
    sets, family = CASES[name]()
    if (recipe := sets.recipe()) is None:
        assert name.startswith(("matroid", "users-own")) or "oracle" in name
        return
    again = rebuild(pickle.loads(pickle.dumps(recipe)))
    assert list(again.arms) == list(sets.arms)
    assert repr(again) == repr(sets)
    listed = again.list_sets(whole_face(len(sets.arms)), len(family))
    assert {frozenset(compress(again.arms, chosen)) for chosen in listed} == set(family)
