"""Every example runs, and its answer is the one that brute force gives."""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from itertools import combinations, permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def _work_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(script):
    return runpy.run_path(str(script), run_name="__main__")


def subsets(arms):
    return (chosen for size in range(len(arms) + 1) for chosen in combinations(arms, size))


def assert_certifies_the_best(result, feasible, value):
    best = max(feasible, key=lambda chosen: sum(value[arm] for arm in chosen))
    assert result.certified
    assert set(result.best) == set(best)


def test_results():
    log = EXAMPLES / "results.jsonl"
    result = cpe.analyze(log, arm="model", item="id", value="passed", goal="max", noise=cpe.Bounded(0, 1))
    passed = pd.read_json(log, lines=True).groupby("model")["passed"].mean().to_dict()
    assert_certifies_the_best(result, combinations(passed, 1), passed)


def test_common_seeds():
    names = run(EXAMPLES / "common_seeds.py")
    cost, days = names["cost_of_a_day"], range(1000)
    gain = {plan: -sum(cost(plan, np.random.default_rng(day)) for day in days) for plan in names["PLANS"]}
    assert_certifies_the_best(names["result"], combinations(gain, 1), gain)


def test_shared_splits():
    names = run(EXAMPLES / "shared_splits.py")
    total = {model: sum(names["accuracy"](model, seed) for seed in range(60)) for model in names["MODELS"]}
    assert_certifies_the_best(names["result"], combinations(total, 1), total)


def test_model_routing():
    names = run(EXAMPLES / "model_routing.py")
    cost = names["price"].get
    routings = [chosen for chosen in product(*names["options"].values()) if sum(map(cost, chosen)) < 0.0301]
    scores = {arm: right.mean() for arm, right in names["is_right"].items()}
    assert_certifies_the_best(names["result"], routings, scores)
    assert names["result"].verdict in Path("model_routing.html").read_text(encoding="utf-8")


def test_compressors():
    """Timings differ between machines, so only what holds on all of them is checked."""
    names = run(EXAMPLES / "compressors.py")
    result = names["result"]
    assert result.stop_reason in ("certified", "budget")
    assert [kind for kind, _ in result.best] == list(names["FILES"])
    assert sum(names["size"][arm] for arm in result.best) <= names["limit"]
    assert result.to_dataframe()["estimate"].max() > 0


def test_pulp_model():
    names = run(EXAMPLES / "pulp_model.py")

    def is_allowed(chosen):
        return (
            sum(names["WEEKS"][feature] for feature in chosen) <= 15
            and ("filters" not in chosen or "search" in chosen)
            and ("login" in chosen or not {"wishlist", "reviews"} & set(chosen))
            and not {"chat", "popup"} <= set(chosen)
        )

    assert_certifies_the_best(names["result"], filter(is_allowed, subsets(names["GAIN"])), names["GAIN"])


def test_own_set():
    names = run(EXAMPLES / "own_set.py")
    hours = names["GAIN"]
    apart = [chosen for chosen in subsets(hours) if not any(f"{int(h[:-1]) + 1}h" in chosen for h in chosen)]
    assert_certifies_the_best(names["result"], apart, hours)


def test_own_backend():
    names = run(EXAMPLES / "own_backend.py")
    matchings = [list(zip("ABCD", order, strict=True)) for order in permutations("wxyz")]
    assert_certifies_the_best(names["result"], matchings, names["mean"])
    highs, brute_force = (names["comparison"].loc[name] for name in ("highs", "enumerate"))
    assert highs["solver_calls"] > 0
    assert (highs["no"], highs["unknown"], highs["wrong_no"]) == (brute_force["no"], 0, 0)


@pytest.mark.skipif(shutil.which("sh") is None, reason="needs a POSIX shell")
def test_spreadsheet():
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    script = EXAMPLES / "spreadsheet" / "run.sh"
    subprocess.run(["sh", script], env=os.environ | {"PATH": path}, check=True, timeout=300)
    with cpe.Study.open("shop.db") as study:
        result = study.result()
    assert result.certified
    assert set(result.best) == {"flange on Lathe 1", "axle on Lathe 2", "bracket on Mill"}
    assert result.verdict in Path("shop.html").read_text(encoding="utf-8")


def test_every_example_is_listed_and_tested():
    table = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    for example in EXAMPLES.glob("[a-z]*"):
        assert f"[{example.name}" in table
        assert f"test_{example.stem}" in globals()


def test_the_readme_picture(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["readme_picture.py", "--output", "race.png"])
    run(ROOT / "benchmarks" / "readme_picture.py")
    assert 10_000 < Path("race.png").stat().st_size < 100_000
