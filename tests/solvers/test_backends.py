"""Each back end's translation, and the ways in which solvers are known to mislead."""

import itertools
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import psutil
import pulp
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array, random_array

import cpe_opt as cpe
from cpe_opt import Verdict
from cpe_solvers.backends import Model, Solution, Status
from cpe_solvers.backends import pulp as pulp_backend
from cpe_solvers.linear import Rows, whole_rows
from cpe_solvers.stopping import Stopped, watched
from tests.solvers.cases import assignment, family, random_case

TRANSLATIONS = [(cpe.CpSat, True), (cpe.Pulp, True), (cpe.Pulp, False), (cpe.Glop, False)]


def rows(matrix, low, high):
    return Rows(csr_array(np.array(matrix, dtype=float)), np.array(low, float), np.array(high, float))


def random_model(seed, whole, columns=8):
    """Rows of every kind, an empty one among them, and a last column that is in none."""
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-5, 6, (5, columns)).astype(float)
    matrix[4], matrix[:, -1] = 0, 0
    met = matrix @ rng.integers(0, 2, columns)
    block = rows(matrix, met - [0, 2, np.inf, 1, 1], met + np.array([0, 3, 1, np.inf, 1]))
    objective = np.append(rng.integers(-9, 10, columns - 1), 0.0)
    return Model(objective, [block], np.zeros(columns), np.full(columns, 2.0), np.full(columns, whole))


def optimum(model):
    constraints = [LinearConstraint(block.matrix, block.low, block.high) for block in model.blocks]
    bounds = Bounds(model.low, model.high)
    return -milp(-model.objective, constraints=constraints, integrality=model.whole, bounds=bounds).fun


@pytest.mark.parametrize(("backend", "whole"), TRANSLATIONS)
def test_a_back_end_finds_the_optimum_and_reports_infeasibility(backend, whole):
    for seed in range(4):
        model = random_model(seed, whole)
        solution = backend().solve(model)
        assert solution.status is Status.OPTIMAL
        assert model.objective @ solution.point == pytest.approx(optimum(model), abs=1e-5)
    model.blocks.append(rows([np.ones(8)], [17], [np.inf]))
    assert backend().solve(model).status is Status.INFEASIBLE


def test_a_warm_glop_session_follows_changes_to_the_model():
    model, session = random_model(0, whole=False), cpe.Glop().session()
    first = session.solve(model)
    model.high[0], model.objective[1] = 1, 7
    model.blocks.append(rows([np.ones(8)], [-np.inf], [6]))
    assert model.objective @ session.solve(model).point == pytest.approx(optimum(model))
    assert first.point.any()


def hard_model():
    """A market split, which takes a great many nodes."""
    matrix = np.random.default_rng(0).integers(0, 100, (4, 40))
    halves = matrix.sum(axis=1) // 2
    return Model(np.ones(40), [rows(matrix, halves, halves)], np.zeros(40), np.ones(40), np.ones(40, bool))


def cbc(**options):
    return cpe.Pulp(pulp.COIN_CMD(path=cpe.Pulp().solver.path, msg=False, **options))


@pytest.mark.parametrize(
    "backend", [lambda: cpe.CpSat(effort=1e-4), lambda: cbc(maxNodes=1), lambda: cbc(timeLimit=0.002)]
)
def test_a_limit_is_neither_optimal_nor_infeasible(backend):
    assert backend().solve(hard_model()).status is Status.STOPPED


def test_a_stop_with_a_solution_is_not_optimal():
    model = hard_model()
    model.blocks[0].low[:] = -np.inf
    model.objective = np.asarray(model.blocks[0].matrix.sum(axis=0))
    assert cbc(maxNodes=1).solve(model).status is Status.STOPPED


class Broken(cpe.Backend):
    def __init__(self, answer):
        self.answer = answer

    def solve(self, model):
        return self.answer(model)


def crash(model):
    raise RuntimeError("out of licences")


FAULTS = {
    "an exception": crash,
    "a false infeasible": lambda model: Solution(Status.INFEASIBLE),
    "a stop with values left behind": lambda model: Solution(Status.STOPPED, model.low.copy()),
    "a fractional optimum": lambda model: Solution(Status.OPTIMAL, np.full(len(model.low), 0.3)),
    "values that are no numbers": lambda model: Solution(Status.OPTIMAL, np.full(len(model.low), np.nan)),
}
CRIPPLED = {
    **{
        f"{test.__name__}: {name}": test(Broken(fault))
        for test in (cpe.Exact, cpe.Relaxed)
        for name, fault in FAULTS.items()
    },
    "no MIP solves": cpe.Exact(cpe.CpSat(), work=0),
    "no LP solves": cpe.Relaxed(cpe.Glop(), work=0),
    "no CP-SAT time": cpe.Exact(cpe.CpSat(effort=0)),
    "no GLOP iterations": cpe.Relaxed(cpe.Glop(iterations=0)),
    "no FTPL steps": cpe.FTPL(steps=0),
}


@pytest.mark.filterwarnings("ignore:A solver failed")
@pytest.mark.parametrize("name", CRIPPLED)
def test_a_time_out_or_a_failure_is_unknown(name):
    sets, centre = assignment(5), np.eye(5).ravel()
    assert set(cpe.disagreement(sets, centre, 0.1, solver="enumerate").values()) == {Verdict.NO}
    assert set(cpe.disagreement(sets, centre, 0.1, solver=CRIPPLED[name]).values()) == {Verdict.UNKNOWN}


def test_an_exception_in_a_back_end_is_shown():
    with pytest.warns(UserWarning, match="out of licences"):
        random_case(assignment(4), 1).decide(cpe.Exact(Broken(crash)))


def test_a_gap_that_could_hide_a_set_is_not_optimal():
    assert cbc(gapAbs=1).solve(random_model(0, whole=True)).status is Status.STOPPED


def test_an_lp_that_lies_about_its_optimum_is_caught():
    def lie(model):
        solution = cpe.Glop().solve(model)
        return (
            solution
            if solution.point is None
            else replace(solution, point=np.append(solution.point[:-1], -1))
        )

    for seed in range(10):
        case = random_case(family("assignment"), seed)
        decision = case.decide(cpe.Relaxed(Broken(lie)))
        assert not (case.in_disagreement(decision.leader) & (decision.verdicts == Verdict.NO)).any()


def test_an_lp_with_no_duals_still_decides():
    no_duals = cpe.Relaxed(Broken(lambda model: replace(cpe.Glop().solve(model), duals=None)))
    case = random_case(family("assignment"), 1)
    assert case.decide(no_duals).verdicts.tolist() == case.decide("lp").verdicts.tolist()


def test_coarse_rounding_costs_solves_but_changes_no_verdict():
    class Coarse(cpe.CpSat):
        bits = 3

    for seed in range(4):
        case = random_case(family("knapsack"), seed)
        decision = case.decide(cpe.Exact(Coarse()))
        assert decision.verdicts.tolist() == case.in_disagreement(decision.leader).tolist()


@pytest.mark.parametrize("unit", ["1e-12", "0.1", "1", "1e18"])
@pytest.mark.parametrize("bits", [4, 30])
def test_whole_rows_keep_every_point_that_meets_the_row_in_decimal(unit, bits):
    rng = np.random.default_rng(0)
    points = np.array(list(itertools.product([-1, 0, 1, 2], repeat=4)))
    for _ in range(20):
        steps = rng.integers(-30, 30, 4)
        total = steps @ rng.choice(points)
        *row, side = (float(int(number) * Fraction(unit)) for number in (*steps, total))
        made = whole_rows(rows([row], [side], [side]), np.full(4, -1.0), np.full(4, 2.0), bits)
        activity = points @ made.matrix.toarray()[0]
        admitted, meets = (made.low <= activity) & (activity <= made.high), points @ steps == total
        assert (made.matrix.data % 1 == 0).all()
        assert np.abs(made.matrix.data).max() <= 2**bits
        assert admitted[meets].all()
        assert bits < 30 or not admitted[~meets].any()


def test_cbc_runs_without_preprocessing_and_with_a_space_in_the_temporary_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "a b").mkdir()
    monkeypatch.chdir(tmp_path)
    for name in ("TMPDIR", "TMP"):
        monkeypatch.setenv(name, str(folder))
    backend = cpe.Pulp()
    assert "preprocess off" in backend.solver.options
    assert backend.solve(random_model(0, whole=True)).status is Status.OPTIMAL


def test_a_missing_cbc_says_what_to_install(monkeypatch):
    monkeypatch.setattr(pulp_backend, "find_spec", lambda name: None)
    monkeypatch.setattr(pulp.COIN_CMD, "available", lambda solver: False)
    with pytest.raises(cpe.Error, match=r"cbc extra"):
        cpe.disagreement(assignment(2), [1, 0, 0, 1], 0.1, solver="cbc")


def test_ortools_loads_only_when_named_and_leaves_ctrl_c_working():
    script = """
import signal, sys, cpe_opt as cpe
signal.signal(signal.SIGINT, signal.default_int_handler)
query = cpe.Assignment([(0, 0), (0, 1), (1, 0), (1, 1)]), [1, 0, 0, 1], 0.1
cpe.disagreement(*query)
assert not {"ortools", "pulp"} & set(sys.modules)
assert cpe.disagreement(*query, solver="cpsat").stats.solver_calls
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "interrupted\n"), done.stderr


def test_a_mip_that_is_too_hard_still_answers_for_the_easy_arms():
    calls = itertools.count()
    first_stops = Broken(lambda model: cpe.CpSat().solve(model) if next(calls) else Solution(Status.STOPPED))
    case = random_case(assignment(5), 1)
    nos = [case.decide(solver).verdicts == Verdict.NO for solver in (cpe.Exact(first_stops), "screen")]
    assert nos[0].tolist() == nos[1].tolist()
    assert nos[0][case.fixed == -1].any()


@pytest.mark.parametrize("solver", ["cpsat", "lp"])
def test_ortools_that_cannot_load_is_refused_before_any_work(solver, monkeypatch):
    for module in ("sat.python.cp_model", "linear_solver.pywraplp"):
        monkeypatch.setitem(sys.modules, f"ortools.{module}", None)
    with pytest.raises(cpe.Error, match="highspy"):
        cpe.disagreement(assignment(2), [1, 0, 0, 1], 0.1, solver=solver)


def hard_lp(size=2000):
    matrix = csr_array(random_array((size, size), density=0.02, random_state=0))
    block = Rows(matrix, np.full(size, -np.inf), np.ones(size))
    return Model(np.ones(size), [block], np.zeros(size), np.ones(size), np.zeros(size, bool))


@pytest.mark.parametrize(
    ("backend", "model"),
    [(lambda: cpe.CpSat(effort=1e6), hard_model), (cbc, hard_model), (cpe.Glop, hard_lp)],
)
def test_a_watcher_stops_a_solve_that_is_under_way(backend, model, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("TMP", str(tmp_path))
    calls, children = itertools.count(), psutil.Process().children()

    def watcher():
        if next(calls) == 4:
            raise Stopped

    with watched(watcher), pytest.raises(Stopped):
        backend().solve(model())
    assert psutil.Process().children() == children
    assert not list(tmp_path.iterdir())


class GivesUp(pulp.LpSolver):
    """Stops at the first solution, which PuLP's wrappers of several solvers call optimal."""

    def available(self):
        return True

    def actualSolve(self, problem):
        problem.assignVarsVals({variable.name: variable.lowBound for variable in problem.variables()})
        problem.assignStatus(1)
        return 1


@pytest.mark.skipif(hasattr(pulp, "LpSolveStatus"), reason="the stand-in speaks PuLP 3")
@pytest.mark.parametrize("test", [cpe.Exact, cpe.Relaxed])
@pytest.mark.parametrize("name", ["GUROBI_CMD", "SCIP_CMD", "GLPK_CMD", "a solver of the user's own"])
def test_an_optimum_that_pulp_cannot_vouch_for_is_unknown(test, name):
    solver = GivesUp()
    solver.name = name
    with pytest.warns(UserWarning, match="proved an optimum"):
        answer = cpe.disagreement(assignment(3), np.eye(3).ravel(), 0.1, solver=test(cpe.Pulp(solver)))
    assert set(answer.values()) == {Verdict.UNKNOWN}


def test_highs_through_pulp_decides_in_one_process_with_ortools():
    case = random_case(family("assignment"), 1)
    by_highs = case.decide(cpe.Exact(cpe.Pulp(pulp.HiGHS(msg=False)))).verdicts
    assert by_highs.tolist() == case.decide("cpsat").verdicts.tolist()
    assert (by_highs[case.fixed == -1] == Verdict.NO).any()
