"""Replayed and measured values never mix, and never pass for each other."""

from pathlib import Path

import pytest

from tests.cli.conftest import CERTIFY

RECORDED = "arm,value\na,0.9\na,0.7\nb,0.1\nb,0.4\n"


@pytest.fixture(autouse=True)
def _a_new_study_and_a_recording(cli):
    cli.best_of("ab")
    cli.write("o.csv", RECORDED)


def test_every_later_verdict_names_the_recording(cli):
    assert cli.json("status", "s.db")["replay"] is None
    cli("replay", "s.db", "o.csv")
    Path("s.db").rename("moved.db")
    status = cli.json("status", "moved.db")
    assert (status["certified"], status["best"]) == (True, ["a"])
    cli("report", "moved.db", "-o", "r.html")
    shown = [cli("status", "moved.db").out, cli("update", "moved.db").out, Path("r.html").read_text("utf-8")]
    for text in (status["replay"], status["verdict"], *shown):
        assert "drawn with replacement from the 4 in o.csv" in text


@pytest.mark.parametrize("step", ["ask", "tell", "fail"])
def test_a_study_in_real_use_is_not_replayed(cli, step):
    cli("update", "s.db", "--on-failure", "retry")
    (row,) = cli("ask", "s.db", "-n", 1).rows
    if step == "tell":
        cli("tell", "s.db", cli.write_rows("f.csv", [row | {"value": 1}]))
    if step == "fail":
        cli("fail", "s.db", row["id"])
    before = Path("s.db").read_bytes()
    assert "in real use" in cli.refuses("replay", "s.db", "o.csv")
    assert Path("s.db").read_bytes() == before


@pytest.mark.parametrize("command", ["ask s.db", "tell s.db o.csv", "fail s.db 1", "run s.db echo {arm}"])
def test_a_replayed_study_takes_no_measurements(cli, command):
    cli("replay", "s.db", "o.csv")
    assert "is a replay of o.csv" in cli.refuses(*command.split())


def test_a_replay_goes_on_only_with_the_same_values(cli):
    cli("update", "s.db", "--budget", 6)
    cli("replay", "s.db", "o.csv", code=3)
    cli("update", "s.db", "--budget", "inf")
    assert "other values" in cli.refuses("replay", "s.db", cli.write("o.csv", RECORDED.replace("0.4", "0.5")))
    cli("replay", "s.db", cli.write("same.csv", "value;arm\n0,4;b\n0,7;a\n0,1;b\n0,9;a\n"))


def test_a_refused_recording_leaves_no_mark(cli):
    cli.refuses("replay", "s.db", cli.write("half.csv", "arm,value\na,1\n"))
    assert cli("ask", "s.db").rows


def test_replayed_values_are_not_taken_as_history(cli):
    cli("replay", "s.db", "o.csv")
    cli("export", "s.db", "-o", "e.csv")
    refusal = cli.refuses("init", "new.db", "--arms", "arms.csv", "--top", 1, *CERTIFY, "--history", "e.csv")
    assert "'id', 'arm', 'replayed'" in refusal


def test_repeats_that_a_replay_would_make_are_not_blamed_on_the_values(cli):
    cli("init", "n.db", "--arms", "arms.csv", "--top", 1, "--minimize", "--normal", *CERTIFY[4:])
    assert "A replay draws them again and again" in cli.refuses("replay", "n.db", "o.csv")
    assert cli.json("status", "n.db")["replay"] is None
