"""The race's version space against brute force."""

import numpy as np
import pytest

from cpe_solvers.arrays import whole_face
from cpe_solvers.oracle import Oracle
from cpe_solvers.quadratic import dominating_diagonal
from cpe_solvers.version_space import arm_gains, best_rival
from tests.solvers.cases import FAMILIES, Known, Sloppy, assignment, family, random_space, rivals_and_gains


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("name", ["top-k", "assignment", "path", "listed"])
def test_gains_are_those_of_brute_force(name, known):
    for seed in range(12):
        sets = Known(family(name), seed) if known else family(name)
        space = random_space(sets, seed)
        question = Oracle(sets), space.constraints[0], space.leader, space.fixed
        rivals, (gains, *_) = rivals_and_gains(sets, space)
        by_arm = np.where(rivals != space.leader, gains[:, None], -np.inf).max(axis=0, initial=-np.inf)
        assert (arm_gains(*question) >= by_arm).all()
        assert arm_gains(*question) == pytest.approx(by_arm, abs=1e-6)
        rival, most = best_rival(*question), by_arm.max()
        assert (rival.gain, rival.bound) == pytest.approx((most, most), abs=1e-6)
        if len(rivals):
            assert gains[(rivals == rival.chosen).all(axis=1)] == [most]
            assert most <= best_rival(*question, level=most + 0.5, prove=True).bound <= most + 0.5
            assert best_rival(*question, level=most - 0.5, prove=True).gain > most - 0.5


@pytest.mark.parametrize("name", FAMILIES)
def test_bounds_hold_with_a_factor_or_an_inexact_oracle(name):
    for seed in range(8):
        sets = Sloppy(family(name)) if seed % 4 < 2 else family(name)
        space = random_space(sets, seed, paired=seed > 1)
        question = Oracle(sets), space.constraints[0], space.leader, space.fixed
        rivals, (gains, *_) = rivals_and_gains(sets, space)
        assert ((arm_gains(*question) >= gains[:, None]) | (rivals == space.leader)).all()
        assert (best_rival(*question).bound >= gains).all()
        assert (best_rival(*question, level=0, prove=True).bound >= gains).all()


def test_effects_of_rows_and_columns_cancel_in_an_assignment():
    rows, columns = np.random.default_rng(0).normal(size=(2, 30, 5))
    factor = (rows[:, :, None] + columns[:, None, :]).reshape(30, 25)
    assert dominating_diagonal(Oracle(assignment(5)), factor, whole_face(25)).max() < 1e-9
