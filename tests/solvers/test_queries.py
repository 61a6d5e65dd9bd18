"""`cpe.disagreement` and `cpe.compare` as users call them."""

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from cpe_opt import Verdict
from cpe_solvers.solver import Decision
from tests.solvers.cases import assignment

SETS = cpe.TopK(list("abcd"), 2)
CENTRE = [3, 2, 1.5, 0]


def test_the_answer_is_in_arm_labels():
    answer = cpe.disagreement(SETS, CENTRE, 0.3, solver="cpsat")
    assert answer == {"a": Verdict.NO, "b": Verdict.YES, "c": Verdict.YES, "d": Verdict.NO}
    assert (answer.leader, answer.witnesses) == (("a", "b"), (("a", "c"),))
    assert answer.stats.solver_calls > 0


def test_mappings_and_arrays_mean_the_same_and_fixed_arms_need_no_numbers():
    by_label = cpe.disagreement(SETS, {"b": 2, "c": 1.5, "d": 0}, 0.8, fixed={"a": False})
    by_index = cpe.disagreement(SETS, [np.nan, 2, 1.5, 0], [np.inf, 0.8, 0.8, 0.8], fixed=[0, -1, -1, -1])
    assert by_label == by_index == {"a": Verdict.NO, "b": Verdict.NO, "c": Verdict.YES, "d": Verdict.YES}


def test_a_series_is_read_by_label():
    given = {"centre": dict(zip("dcba", CENTRE, strict=True)), "radius": {"d": 0, "a": 2, "b": 0, "c": 0}}
    given["fixed"] = {"c": True}
    answer = cpe.disagreement(SETS, **{name: pd.Series(numbers) for name, numbers in given.items()})
    assert answer == cpe.disagreement(SETS, **given)
    assert answer.leader == ("c", "d")


def test_slack_widens_the_version_space():
    assert cpe.disagreement(SETS, CENTRE, 0, slack=0.4)["c"] is Verdict.NO
    assert cpe.disagreement(SETS, CENTRE, 0, slack=0.5)["c"] is Verdict.YES


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sets": ["a", "b"]}, "decision set"),
        ({"centre": [1, 2]}, "each of the 4 arms"),
        ({"centre": [1, np.nan, 0, 0]}, "centre.*'b'"),
        ({"centre": ["x", 1, 2, 3]}, "centre must hold numbers"),
        ({"centre": {"a": 1, "z": 2}}, "'z'"),
        ({"centre": pd.Series(range(5), index=list("abcda"))}, "more than one entry for 'a'"),
        ({"radius": -1}, "radius"),
        ({"radius": np.inf}, "radius"),
        ({"radius": None}, "radius"),
        ({"slack": -0.1}, "slack"),
        ({"slack": np.nan}, "slack"),
        ({"fixed": {"z": True}}, "'z'"),
        ({"fixed": {"a": "yes"}}, "fixed must hold numbers"),
        ({"fixed": [2, 0, 0, 0]}, "only 1"),
        ({"fixed": dict.fromkeys("abc", True)}, "no feasible set"),
        ({"solver": "gurobi"}, "cpsat"),
        ({"solver": cpe.Enumerate(limit=5)}, "too many"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(cpe.Error, match=cause):
        cpe.disagreement(**{"sets": SETS, "centre": CENTRE, "radius": 0.1} | change)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: cpe.Exact(cpe.Glop()), "no MIPs"),
        (lambda: cpe.Relaxed(cpe.CpSat()), "no LPs"),
        (lambda: cpe.Exact("cpsat"), "must be a Backend"),
        (lambda: cpe.Exact(cpe.CpSat(), work=-1), "work"),
        (lambda: cpe.FTPL(steps="many"), "steps"),
        (lambda: cpe.Exact(cpe.Pulp("cbc")).check(SETS), "PuLP solver"),
        (
            lambda: cpe.Exact(cpe.CpSat()).check(cpe.OracleSet(list("ab"), lambda w: np.eye(2)[w.argmax()])),
            "linear",
        ),
        (lambda: cpe.FTPL().check(cpe.TopK(range(20_001), 1)), "at most 20,000 arms"),
    ],
)
def test_a_solver_that_cannot_work_is_refused(build, cause):
    with pytest.raises(cpe.Error, match=cause):
        build()


class AlwaysNo(cpe.Solver):
    def decide(self, oracle, query):
        leader = oracle.search(query.region.centre, query.fixed).chosen
        return Decision(leader, np.zeros(len(leader), np.int8))

    def decide_space(self, oracle, space):
        return Decision(space.leader, np.zeros(len(space.leader), np.int8))


def test_compare_replays_a_run_and_flags_only_the_unsound_solver():
    result = cpe.explore(
        assignment(4),
        lambda trial: trial.rng.normal(trial.arm[0] == trial.arm[1], 1, trial.n),
        goal="max",
        noise=cpe.SubGaussian(1),
        delta=0.05,
        tolerance=0.01,
        batched=True,
        seed=0,
        progress=False,
        record=True,
    )
    table = cpe.compare(result.queries, ["enumerate", "lp", "screen", AlwaysNo()])
    assert (table["queries"] == len(result.queries)).all()
    assert table[["yes", "no", "unknown"]].sum(axis=1).nunique() == 1
    assert table["wrong_no"].tolist() == [0, 0, 0, table.loc["enumerate", "yes"]]
    assert table.loc["enumerate", "yes"] > 0
    assert table["missed"][:3].tolist() == (table.loc["enumerate", "no"] - table["no"][:3]).tolist()
    with pytest.raises(cpe.Error, match="at least one"):
        cpe.compare(result.queries, [])


@pytest.mark.parametrize("queries", [None, [], [1]])
def test_compare_says_how_to_record(queries):
    with pytest.raises(cpe.Error, match="record=True"):
        cpe.compare(queries, ["screen"])
