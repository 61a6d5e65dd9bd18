"""The solver benchmark in its quick mode, and the harness under it."""

import time

import pandas as pd
import pytest

from benchmarks import compare_solvers, solver_report
from benchmarks.harness import Benchmark, command_line, markdown_table


def test_the_quick_benchmark_finds_no_wrong_answer(tmp_path):
    bench = compare_solvers.main(["--quick", "--results", str(tmp_path)])
    table = solver_report.replay_table(
        bench.frame(part="replay"), solver_report.arm_verdicts(bench), ["solver"]
    )
    assert table["wrong NO"].to_dict() == dict.fromkeys(compare_solvers.SOLVERS, 0)
    assert not bench.frame(part="run")["wrong"].dropna().any()
    assert not solver_report.cold_table(bench.frame(part="cold"))["verdicts that differ"].any()
    assert (tmp_path / "solvers.png").stat().st_size > 0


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
