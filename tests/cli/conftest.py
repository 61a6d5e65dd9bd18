import csv
import io
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from cpe_opt.cli import main

CERTIFY = ("--maximize", "--bounds", 0, 1, "--delta", 0.05, "--tolerance", 0.05, "--seed", 1)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


class Terminal:
    """Runs `cpe-opt` in this process, in an empty folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, code=0):
        outcome = Outcome(main([str(each) for each in arguments]), *self._capsys.readouterr())
        assert outcome.code == code, outcome
        return outcome

    def json(self, command, *arguments, code=0):
        return json.loads(self(command, "--json", *arguments, code=code).out)

    def refuses(self, *arguments, code=1):
        """The one line that explains why."""
        outcome = self(*arguments, code=code)
        assert outcome.out == ""
        (line,) = outcome.err.splitlines()
        assert line.startswith("error: ")
        return line

    def write(self, name, content):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def write_rows(self, name, rows):
        with Path(name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return name

    def best_of(self, arms, *more, name="s.db"):
        """Make a study of values from 0 to 1. Later options override the usual ones."""
        self.write_rows("arms.csv", [{"arm": arm} for arm in arms])
        return self("init", name, "--arms", "arms.csv", "--top", 1, *CERTIFY, *more)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Terminal(capsys)
