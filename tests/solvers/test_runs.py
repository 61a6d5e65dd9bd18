"""Whole races on the named solvers."""

from functools import cache
from itertools import product

import numpy as np
import pulp
import pytest

import cpe_opt as cpe
from cpe_solvers.oracle import Oracle
from cpe_solvers.registry import SOLVER_NAMES, resolve_solver
from tests.solvers.cases import assignment


def race(sets, means, solver, goal="max"):
    """Each arm has a stream of its own, so that all solvers see the same values."""
    streams = {arm: np.random.default_rng(index) for index, arm in enumerate(sets.arms)}
    return cpe.explore(
        sets,
        lambda trial: streams[trial.arm].normal(means(trial.arm), 0.5, trial.n),
        goal=goal,
        noise=cpe.SubGaussian(0.5),
        delta=0.05,
        tolerance=0.01,
        batched=True,
        seed=0,
        progress=False,
        record=True,
        solver=solver,
    )


@cache
def on_the_diagonal(side, solver):
    return race(assignment(side), lambda cell: 0.5 * (cell[0] == cell[1]), solver)


@pytest.mark.parametrize(("side", "solver"), [*product([4], SOLVER_NAMES), (10, "cpsat"), (10, "lp")])
def test_a_named_solver_decides_and_costs_no_more_samples(side, solver):
    result = on_the_diagonal(side, solver)
    assert result.certified
    assert set(result.best) == {(i, i) for i in range(side)}
    assert result.samples <= 1.15 * on_the_diagonal(side, "auto").samples
    assert (result.solver_calls > 0) == (solver in ("cpsat", "cbc", "lp", "lp-cbc"))


def test_on_a_large_face_only_a_few_arms_go_to_the_back_end():
    recorded = on_the_diagonal(10, "auto").queries
    large = [
        item
        for item in recorded
        if (item.put_to(resolve_solver("auto"), Oracle(item.sets)).verdicts > 0).sum() > 64
    ]
    table = cpe.compare(large, ["auto", "lp"])
    assert table.loc["lp", "no"] >= table.loc["auto", "no"] > 0
    assert 0 < table.loc["lp", "yes"] < table.loc["lp", "unknown"]


def test_a_race_outlives_a_back_end_that_fails():
    class Broken(cpe.Backend):
        def solve(self, model):
            raise RuntimeError("out of licences")

    with pytest.warns(UserWarning, match="out of licences"):
        result = on_the_diagonal(4, cpe.Exact(Broken()))
    assert result.certified
    assert result.samples == on_the_diagonal(4, "auto").samples


OPENING = [1.5, 0.2, 0.3]
SERVING = np.array([[0.1, 0.2, 0.9], [0.8, 0.9, 0.1], [0.9, 0.4, 0.9]])


def facilities(overtime):
    """Known costs of opening, and with `overtime` a continuous one for the first site's load over 0.5."""
    model = pulp.LpProblem("sites", pulp.LpMinimize)
    opened = [model.add_variable(f"open{site}", 0, 1, "Integer") for site in range(3)]
    serves = {
        cell: model.add_variable("serve{}{}".format(*cell), 0, 1, "Integer") for cell in np.ndindex(3, 3)
    }
    for client in range(3):
        model += pulp.lpSum(serves[site, client] for site in range(3)) == 1
    for (site, _), variable in serves.items():
        model += variable <= opened[site]
    cost = pulp.lpDot(OPENING, opened)
    if overtime:
        extra = model.add_variable("extra", 0, 9)
        model += extra >= 0.7 * pulp.lpSum(serves[0, client] for client in range(3)) - 0.5
        cost += overtime * extra
    model += cost
    return cpe.BinaryProgram.from_pulp(model, serves)


@pytest.mark.parametrize(
    ("solver", "overtime"), [("cpsat", 0), ("lp", 0), ("cbc", 1), ("lp", 1), ("ftpl", 1)]
)
def test_known_terms_count_in_a_run_and_in_its_replay(solver, overtime):
    def cost(sites):
        extra = overtime * max(0.7 * sites.count(0) - 0.5, 0)
        return SERVING[sites, range(3)].sum() + sum(OPENING[site] for site in set(sites)) + extra

    best = min(product(range(3), repeat=3), key=cost)
    result = race(facilities(overtime), SERVING.__getitem__, solver, goal="min")
    assert result.certified
    assert set(result.best) == set(zip(best, range(3), strict=True))
    assert best != tuple(SERVING.argmin(axis=0))
    table = cpe.compare(result.queries[::3], [solver, "auto"])
    assert not table["wrong_no"].any()


def test_what_cannot_hold_known_terms_says_so():
    with pytest.raises(cpe.Error, match="continuous"):
        race(facilities(1), SERVING.__getitem__, "cpsat", goal="min")
    with pytest.raises(cpe.Error, match="known terms"):
        cpe.disagreement(facilities(0), SERVING.ravel(), 0.1)


def test_known_amounts_move_a_regions_centre():
    assert cpe.disagreement(cpe.TopK(["a", "b"], 1).plus({"b": 2}), [1, 0], 0.1).leader == ("b",)
