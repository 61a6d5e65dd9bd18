"""Looking at a study, and the program as a whole."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

MEASURING = ["ask", "tell", "fail", "run", "replay"]
COMMANDS = ["demo", "analyze", "init", *MEASURING, "status", "plan", "update", "report", "export"]


@pytest.fixture
def halfway(cli):
    cli.best_of(["=a", "b"], "--budget", 30)
    cli("replay", "s.db", cli.write("o.csv", "arm,value\n=a,0.4\n=a,0.9\nb,0.2\nb,0.8\n"), code=3)


@pytest.mark.parametrize("solver", ["auto", "cpsat"])
def test_the_demo_is_right_and_beats_even_sampling(cli, solver):
    result = cli.json("demo", "--solver", solver)
    assert result["certified"]
    assert result["true_loss"] <= result["max_loss"] <= result["tolerance"]
    assert result["samples"] < result["uniform_samples"]


def test_the_demo_explains_itself_in_plain_text(cli):
    outcome = cli("demo")
    assert "Certified" in outcome.out
    assert outcome.err == ""
    assert "\x1b" not in outcome.out


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_place_in_the_manual(cli, command):
    assert f"Usage: cpe-opt {command}" in cli(command, "--help").out
    assert f"  {command} " in cli().out
    assert f"cpe-opt {command}" in (Path(__file__).parents[2] / "docs/command-line.md").read_text("utf-8")


def test_plan_asks_more_for_less_tolerance(cli, halfway):
    rows = cli.json("plan", "s.db", "--tolerance", 0.02, "--tolerance", 0.2)
    more = {row["tolerance"]: row["more_samples"] for row in rows}
    assert more[0.02] > more[0.2]
    assert "tolerance" in cli("plan", "s.db").out.lower()


def test_export_gives_each_arms_estimate(cli, halfway):
    seen = [float(row["replayed"]) for row in cli("export", "s.db").rows if row["arm"] == "'=a"]
    first = cli("export", "s.db", "--estimates").rows[0]
    assert (first["arm"], int(first["samples"])) == ("'=a", len(seen))
    assert float(first["estimate"]) == pytest.approx(sum(seen) / len(seen))


def test_report_writes_html(cli, halfway):
    cli("report", "s.db", "-o", "r.html")
    assert "Not certified" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize("command", ["export", "report"])
def test_output_never_clobbers_a_study(cli, command):
    cli.best_of("ab")
    cli.best_of("ab", name="other.db")
    Path("link.csv").symlink_to("s.db")
    for target in ("s.db", "link.csv", "other.db", "s.db-wal", "s.db-running"):
        assert "holds a study" in cli.refuses(command, "s.db", "-o", target)
    assert cli("status", "s.db") == cli("status", "other.db")


def test_a_missing_or_foreign_study_is_refused_untouched(cli):
    assert "none.db" in cli.refuses("status", "none.db")
    assert "arms.csv" in cli.refuses("ask", cli.write("arms.csv", "arm\na\n"))
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"arms.csv": "arm\na\n"}


def test_names_are_never_escapes_or_markup(cli):
    cli.best_of(["\x1b[2J[bold]a", "b"], "--budget", 8)
    sheet = cli("ask", "s.db")
    rows = [row | {"value": int(row["arm"] != "b")} for row in sheet.rows]
    shown = cli("tell", "s.db", cli.write_rows("f.csv", rows)).out
    assert "\\x1b[2J[bold]a" in sheet.out
    assert "[2J[bold]a" in shown
    assert "\x1b" not in shown + sheet.out + cli("export", "s.db").out + cli("status", "s.db", "--json").out


def test_a_closed_pipe_ends_quietly(cli):
    cli.best_of("ab")
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run(
        [sys.executable, "-m", "cpe_opt", "ask", "s.db"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")
    assert cli("ask", "s.db", "--pending").rows


@pytest.mark.parametrize("solver", ["auto", "cpsat"])
def test_importing_status_and_help_load_no_heavy_library(cli, solver):
    cli.best_of("ab", "--budget", 30, "--solver", solver)
    cli("replay", "s.db", cli.write("o.csv", "arm,value\na,0.4\na,0.9\nb,0.2\nb,0.8\n"), code=3)
    code = "import sys, cpe_opt.cli as c; c.main(['status', 's.db']); c.main(['--help']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "Not certified" in output
    assert not {"ortools", "pulp", "matplotlib", "pandas", "scipy"} & set(output.splitlines()[-1].split())


@pytest.mark.parametrize("command", ["export", "report"])
def test_output_replaces_no_data(cli, command):
    cli.best_of("ab")
    cli.write_rows("sheet.csv", [row | {"value": 1} for row in cli("ask", "s.db").rows])
    cli("ask", "s.db", "--pending", "-o", "sheet.xlsx")
    for target in map(Path, ("sheet.csv", "sheet.xlsx", "arms.csv")):
        before = target.read_bytes()
        assert "may hold measurements" in cli.refuses(command, "s.db", "-o", target)
        assert target.read_bytes() == before


@pytest.mark.parametrize("name", ["e.csv", "e.xlsx"])
def test_an_export_appears_whole_or_not_at_all(cli, name):
    resource = pytest.importorskip("resource")
    history = "".join(f"a,{n * 37 % 1009 / 1009}\n" for n in range(9000))
    cli.best_of("ab", "--history", cli.write("h.csv", "arm,value\n" + history))
    cli("export", "s.db", "--estimates", "-o", name)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))  # as if the disk were full
    try:
        refusals = [cli.refuses("export", "s.db", "-o", target) for target in (name, f"new-{name}")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all("cannot write" in line for line in refusals)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    cli("export", "s.db", "-o", name)
    assert Path(name).stat().st_size > 50_000
