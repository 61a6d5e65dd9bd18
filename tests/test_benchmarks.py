"""The benchmarks of the default algorithm run, in their quick mode."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("name", "expected"), [("samples", "| 0/1 |"), ("speed", "| yes |")])
def test_the_quick_mode_prints_its_tables(name, expected, tmp_path):
    command = [sys.executable, "-m", f"benchmarks.{name}", "--quick", "--results", tmp_path]
    finished = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert expected in finished.stdout, finished.stderr
    assert finished.returncode == 0, finished.stderr
