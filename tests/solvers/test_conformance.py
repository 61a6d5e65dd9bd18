"""Every solver against the definition, on every kind of family."""

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt import Verdict
from cpe_solvers import feasibility
from cpe_solvers.arrays import OPEN, whole_face
from cpe_solvers.registry import SOLVER_NAMES, resolve_solver
from cpe_solvers.rounding import rounding_allowance
from tests.solvers.cases import FAMILIES, Case, Sloppy, assignment, family, random_case

EXACT = {"cpsat", "cbc", "enumerate", "auto"}
UNITS = [{"unit": 1.0}, {"unit": 1e-9}, {"unit": 1e9}, {"unit": 0.1}, {"unit": 100.1, "offset": 1e9}]
# Solvers in a child process are slow, so they see fewer cases.
CASE_COUNTS = dict.fromkeys(SOLVER_NAMES, 30) | {"cpsat": 10, "cbc": 5, "lp-cbc": 3, "ftpl": 10, "lp": 15}


def units_for(sets, seed):
    units = UNITS[seed % len(UNITS)]
    return units if sets.common_size() else {"unit": units["unit"]}  # an offset favours larger sets


def wrong_nos(case, decision):
    return (decision.verdicts == Verdict.NO) & case.in_disagreement(decision.leader)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("solver", SOLVER_NAMES)
def test_verdicts_agree_with_the_definition(solver, name):
    for seed in range(CASE_COUNTS[solver]):
        case = random_case(family(name), seed)
        decision = case.decide(solver, **units_for(case.sets, seed))
        members = case.members().tolist()
        assert not wrong_nos(case, decision).any(), seed
        assert (decision.verdicts[case.fixed != OPEN] == Verdict.NO).all()
        assert all(chosen.tolist() in members for chosen in (decision.leader, *decision.witnesses)), seed
        if solver in EXACT:
            assert decision.verdicts.tolist() == case.in_disagreement(decision.leader).tolist(), seed


def test_that_check_fails_if_ties_get_no_allowance(monkeypatch):
    monkeypatch.setattr(feasibility, "EPSILON", 0.0)
    monkeypatch.setattr(feasibility, "relative_error", lambda terms: 0.0)
    cases = [random_case(family("assignment"), seed) for seed in range(0, 60, 2)]
    assert any(wrong_nos(case, case.decide("screen", **UNITS[-1])).any() for case in cases)


@pytest.mark.parametrize("solver", [name for name in SOLVER_NAMES if "cbc" not in name])
def test_an_inexact_oracle_causes_no_wrong_no(solver):
    nos = 0
    for seed in range(12):
        case = random_case(family("wide assignment"), seed)
        sloppy = Case(Sloppy(case.sets), case.centre, case.radius, case.slack, case.fixed)
        decision = sloppy.decide(solver)
        assert not wrong_nos(case, decision).any(), seed
        assert all(witness.tolist() in case.members().tolist() for witness in decision.witnesses)
        nos += (decision.verdicts[case.fixed == OPEN] == Verdict.NO).sum()
    assert nos > 0


@pytest.mark.parametrize("solver", SOLVER_NAMES)
def test_an_answer_does_not_depend_on_earlier_queries(solver):
    used, sets = resolve_solver(solver), assignment(4)
    for seed in (1, 3):
        random_case(sets, seed).decide(used)
    after, fresh = random_case(sets, 5).decide(used), random_case(assignment(4), 5).decide(solver)
    assert after.verdicts.tolist() == fresh.verdicts.tolist()


@pytest.mark.parametrize("solver", SOLVER_NAMES)
def test_a_huge_fixed_arm_hides_no_gap(solver):
    sets = cpe.TopK(list("abcd"), 2)
    answer = cpe.disagreement(sets, [1e30, 1, 0.9, 0], 0.1, fixed={"a": True}, solver=solver)
    assert answer["d"] is Verdict.NO
    assert answer["c"] is not Verdict.NO


def test_a_large_offset_hides_no_gap_among_many_arms():
    centre = 1e9 + np.arange(100_000.0)
    answer = cpe.disagreement(cpe.TopK(range(100_000), 100), centre, 0.5)
    assert [arm for arm, verdict in answer.items() if verdict is not Verdict.NO] == [99_899, 99_900]


def test_the_allowance_covers_a_long_running_sum():
    weights = np.full(10_000, 0.1)
    lost = abs(weights.cumsum()[-1] - 1000)
    assert 1e-14 * 1000 < lost < rounding_allowance(weights, whole_face(len(weights)))
