"""The solver benchmark in its quick mode, and the harness under it."""

import time

import pandas as pd
import pytest

from benchmarks import compare_solvers
from benchmarks.harness import Benchmark, command_line, markdown_table


def test_the_quick_benchmark_finds_no_wrong_answer(tmp_path):
    tables = compare_solvers.main(["--quick", "--results", str(tmp_path)])
    assert tables["replays"]["wrong NO"].to_dict() == dict.fromkeys(compare_solvers.SOLVERS, 0)
    assert not tables["runs"]["wrong"].any()
    assert not tables["cold"]["verdicts that differ"].any()
    assert (tmp_path / "compare_solvers.quick.csv").stat().st_size > 0


def test_samples_cover_the_same_problems_for_every_solver():
    rows = [
        {"family": family, "solver": solver, "samples": 200 if (family, solver) == ("hard", "lp") else 100}
        for family in ("easy", "hard")
        for solver in compare_solvers.SOLVERS
    ]
    runs = pd.DataFrame(rows).assign(method="race", seed=0, seconds=1.0, timed_out=False, wrong=False)
    assert compare_solvers.run_table(runs).loc["lp", "race: samples"] == pytest.approx(2**0.5)
    runs.loc[(runs["family"] == "hard") & (runs["solver"] == "cbc"), "samples"] = None
    assert (compare_solvers.run_table(runs)["race: samples"] == 1).all()


def benchmark(folder, *arguments):
    return Benchmark("trial", command_line(None).parse_args(["--results", str(folder), *arguments]))


def test_saved_rows_are_resumed_even_after_a_crash_in_mid_line(tmp_path):
    first = benchmark(tmp_path)
    saved = first.run({"size": 1}, lambda: {"value": 7})
    first.path.write_text(first.path.read_text() + '{"key": {"si')
    assert benchmark(tmp_path).run({"size": 1}, pytest.fail) == saved
    assert benchmark(tmp_path, "--fresh").run({"size": 1}, lambda: {"value": 8})["value"] == 8


def test_a_time_out_is_charged_its_limit(tmp_path):
    assert benchmark(tmp_path).run({}, lambda: time.sleep(60), limit=0.01) == {
        "seconds": 0.01,
        "timed_out": True,
    }


def test_a_table_replaces_only_its_section(tmp_path):
    (page := tmp_path / "page.md").write_text("before\n<!-- t -->\nold\n<!-- /t -->\nafter")
    benchmark(tmp_path).publish(page, "t", markdown_table(pd.DataFrame({"a": ["x|y"], "b": [1234.5678]})))
    table = "| a | b |\n| --- | ---: |\n| x\\|y | 1,235 |"
    assert page.read_text() == f"before\n<!-- t -->\n{table}\n<!-- /t -->\nafter"
