"""The LP against an independent one, FTPL against the LP and the MIP, and the MIP's own cuts."""

import numpy as np
import pytest
from scipy.optimize import linprog

import cpe_opt as cpe
from cpe_opt import Verdict
from cpe_solvers.arrays import OPEN
from cpe_solvers.cutting import exchange_cuts
from cpe_solvers.feasibility import RegionFeasibility
from cpe_solvers.oracle import Oracle
from tests.solvers.cases import HULLS, assignment, family, random_case


def room_in_hull(case, arm, leader):
    """The most room that a mixture of the arm's challengers can have in every constraint."""
    sets = case.face()
    challengers = sets[sets[:, arm] != leader[arm]]
    if not len(challengers):
        return -np.inf
    room = (
        challengers @ case.centre
        - (sets @ case.centre)[:, None]
        + (sets[:, None] != challengers) @ case.radius
    )
    count = len(challengers)
    game = linprog(
        [0] * count + [-1],
        np.column_stack([-room, np.ones(len(sets))]),
        np.full(len(sets), case.slack),
        [[1] * count + [0]],
        [1],
        [(0, None)] * count + [(None, None)],
    )
    return -game.fun


@pytest.mark.parametrize("name", HULLS)
@pytest.mark.parametrize(("solver", "cases"), [("lp", 8), ("lp-cbc", 2)])
def test_the_lp_is_the_relaxation_to_the_hull(solver, cases, name):
    for seed in range(cases):
        case = random_case(family(name), 2 * seed + 1)
        decision = case.decide(solver)
        for arm in np.flatnonzero(case.fixed == OPEN):
            expected = Verdict.NO if room_in_hull(case, arm, decision.leader) < -1e-6 else Verdict.YES
            assert decision.verdicts[arm] == expected, (seed, arm)


def test_ftpl_finds_nearly_every_no_of_the_lp_and_no_other():
    sets, oracle = assignment(6), Oracle(assignment(6))
    lp_nos = ftpl_nos = beyond_screen = asked = 0
    for seed in range(1, 60, 2):
        case = random_case(sets, seed)
        by_ftpl = cpe.FTPL().decide(oracle, case.query()).verdicts == Verdict.NO
        by_lp, by_screen = (case.decide(name).verdicts == Verdict.NO for name in ("lp", "screen"))
        assert (by_lp | ~by_ftpl).all()
        is_open = case.fixed == OPEN
        asked += is_open.sum()
        lp_nos += (by_lp & is_open).sum()
        ftpl_nos += (by_ftpl & is_open).sum()
        beyond_screen += (by_ftpl & ~by_screen).sum()
    assert ftpl_nos >= 0.95 * lp_nos
    assert beyond_screen > 10
    assert oracle.stats.oracle_calls < 50 * asked


@pytest.mark.parametrize("name", ["assignment", "biclique", "knapsack"])
def test_an_approximate_no_implies_the_mips(name):
    for seed in range(100, 106):
        case = random_case(family(name), seed)
        exact = case.decide("cpsat").verdicts
        for solver in ("ftpl", "lp"):
            assert (exact[case.decide(solver).verdicts == Verdict.NO] == Verdict.NO).all()


@pytest.mark.parametrize("name", HULLS)
def test_exchange_cuts_remove_no_member(name):
    groups = 0
    for seed in range(10):
        case = random_case(family(name), seed)
        problem, members = RegionFeasibility(Oracle(case.sets), case.query()), case.members()
        for chosen in case.face():
            for group in exchange_cuts(problem, case.sets.linear().rows, chosen):
                assert (members != chosen)[:, group].any(axis=1).all()
                groups += 1
    assert groups > 10
