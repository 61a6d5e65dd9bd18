"""The race's version space against brute force."""

import numpy as np
import pytest

from cpe_opt import Verdict
from cpe_solvers.oracle import Oracle
from cpe_solvers.registry import SOLVER_NAMES, resolve_solver
from cpe_solvers.version_space import arm_gains, best_rival
from tests.solvers.cases import FAMILIES, Known, Sloppy, assignment, family, random_space, rivals_and_gains

KNOWN = ["top-k", "assignment", "path", "listed"]


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("name", KNOWN)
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
def test_bounds_hold_with_an_inexact_oracle(name):
    for seed in range(8):
        sets = Sloppy(family(name))
        space = random_space(sets, seed)
        question = Oracle(sets), space.constraints[0], space.leader, space.fixed
        rivals, (gains, *_) = rivals_and_gains(sets, space)
        assert ((arm_gains(*question) >= gains[:, None]) | (rivals == space.leader)).all()
        assert (best_rival(*question).bound >= gains).all()
        assert (best_rival(*question, level=0, prove=True).bound >= gains).all()


def in_disagreement(sets, space):
    rivals, gains = rivals_and_gains(sets, space)
    return (rivals[(gains >= 0).all(axis=0)] != space.leader).any(axis=0)


def nos(solver, sets, space):
    return resolve_solver(solver).decide_space(Oracle(sets), space).verdicts == Verdict.NO


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("solver", SOLVER_NAMES)
def test_verdicts_agree_with_brute_force(solver, name):
    for seed in range(2 if "cbc" in solver else 8):
        sets = Known(family(name), seed) if seed % 4 == 0 and name in KNOWN else family(name)
        space = random_space(sets, seed)
        decision = resolve_solver(solver).decide_space(Oracle(sets), space)
        no, truth = decision.verdicts == Verdict.NO, in_disagreement(sets, space)
        assert not (no & truth).any(), seed
        assert no[nos("auto", sets, space)].all(), seed
        if solver in ("cpsat", "cbc", "enumerate"):
            assert decision.verdicts.tolist() == truth.tolist(), seed


def test_each_test_settles_arms_that_the_weaker_ones_cannot():
    settled = dict.fromkeys(["auto", "ftpl", "lp", "cpsat"], 0)
    for seed in range(1, 20, 2):
        space = random_space(assignment(5), seed)
        for solver in settled:
            settled[solver] += nos(solver, assignment(5), space).sum()
    assert settled["auto"] < settled["ftpl"] <= settled["lp"] < settled["cpsat"]
