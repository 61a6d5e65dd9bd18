"""Short versions of the stress scripts."""

import sys

import pytest

if sys.platform == "win32":
    pytest.skip("needs POSIX signals and limits", allow_module_level=True)

from benchmarks import stress_disk, stress_kill


def test_kills_lose_nothing_and_count_nothing_twice(tmp_path):
    report = stress_kill.stress(tmp_path, kills=8, seed=1)
    assert stress_kill.passed(report), report


@pytest.mark.parametrize(
    ("obstacle", "cause"), [(stress_disk.full_disk, "disk is full"), (stress_disk.read_only, "read-only")]
)
def test_a_file_that_cannot_be_written_says_so_and_loses_nothing(obstacle, cause, tmp_path):
    tmp_path.chmod(0o755)
    report = stress_disk.stress_in_child(obstacle, tmp_path)
    assert all(report.values()) and cause in report["error"], report
