"""Recorded values, as history and in replays."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import cpe_opt as cpe
from tests.cli.conftest import CERTIFY

COUNTED = "arm,value,count\na,0,10\na,0.5,30\na,0.7,0\na,1,60\nb,0,40\nb,1,61\nb,0.1,0\n"
SCORES = "item,a,b,note\n" + "".join(f"q{i},{i % 2},{int(i % 10 > 0)},x\n" for i in range(60))


def values_of(cli, arm, name="s.db", column="value"):
    return [float(row[column]) for row in cli("export", name).rows if row["arm"] == arm]


def test_history_keeps_its_order_and_names_what_it_leaves_out(cli):
    outcome = cli.best_of("ab", "--history", cli.write("h.csv", "arm;value\na;0,9\nold;1\nb;0\na;0,1\n"))
    assert "3 earlier observations" in outcome.out
    assert "left out 'old'" in outcome.err
    assert values_of(cli, "a") == [0.9, 0.1]


def test_values_that_overtook_a_pending_trial_are_not_history(cli):
    cli.best_of("ab", "--min-round", 6)
    sheet = cli("ask", "s.db").rows
    late = next(row for row in sheet if row["arm"] == "a")
    cli("tell", "s.db", cli.write_rows("t.csv", [row | {"value": 1} for row in sheet if row is not late]))
    cli("export", "s.db", "-o", "e.csv")
    assert "early value" in cli.best_of("ab", "--history", "e.csv", name="next.db").err
    assert (values_of(cli, "a", "next.db"), values_of(cli, "b", "next.db")) == ([], [1, 1, 1])


def test_counted_history_is_shuffled(cli):
    cli.best_of("ab", "--history", cli.write("h.csv", COUNTED))
    values = values_of(cli, "a")
    assert Counter(values) == {0: 10, 0.5: 30, 1: 60}
    assert values != sorted(values)


@pytest.mark.parametrize("content", ['arm,value,count\na,1,"1,200"\n', "arm;value;count\na;1,0;1.200\n"])
def test_a_count_is_whole_so_its_separator_marks_thousands(cli, content):
    assert cli.best_of("ab", "--history", cli.write("h.csv", content)).out.count("1,200 earlier") == 1


def test_a_dropped_arm_may_resemble_one_that_stays(cli):
    history = cli.write("h.csv", "arm,value\nC,1\nC++,0\n11:1,0\n")
    assert "left out 'C++', '11:1'" in cli.best_of(["C", "1:11"], "--history", history).err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("arm,value\nb,1\n7,1", "row 3: there is no arm '7'; if it means '007'"),
        ("arm,value\nb,1\nB.,1", "row 3: there is no arm 'B.'; if it means 'b'"),
        ("arm,value\nb,1\nb,1.5", "row 3: arm 'b': the value 1.5 is outside the bounds 0 to 1"),
        ("arm,value,count\nb,1,2.5", "row 2: the count 2.5 is not a whole number"),
        ("arm,item,score\nb,q,1", "no column 'value'"),
        ("arm,value\nx,1", "none of the study's arms"),
        ("item,b,b\nq,1,0", "2 columns called 'b'"),
        ("arm,value\n" + "b,1\n" * 20 + "b,0\n" * 20, "row 2: the values of arm 'b' are sorted"),
        ("arm,value\n" + "".join(f"b,0.{i}\n007,0.{i}\n" for i in range(8)), "are sorted"),
    ],
)
def test_doubtful_history_is_refused(cli, content, message):
    arms, history = cli.write("arms.csv", "arm\n007\nb\n"), cli.write("h.csv", content)
    assert message in cli.refuses("init", "s.db", "--arms", arms, "--top", 1, *CERTIFY, "--history", history)


@pytest.mark.parametrize("per_arm", [2, 3, 10])
def test_unsorted_history_raises_no_alarm(tmp_path, per_arm):
    arms, rng = [f"a{i}" for i in range(3000)], np.random.default_rng(per_arm)
    path = tmp_path / "h.csv"
    path.write_text("arm,value\n" + "".join(f"{arm},{rng.integers(3)}\n" for arm in arms * per_arm))
    study = cpe.Study(cpe.TopK(arms, 1), goal="max", budget=0, algorithm="uniform", history=path)
    assert study.result().history_size == len(arms) * per_arm


def test_replay_draws_in_proportion_and_independently(cli):
    cli.best_of("ab", "--budget", 8000, "--min-round", 4000, "--tolerance", 0, "--bounds", -99, 99)
    outcome = cli("replay", "s.db", cli.write("o.csv", COUNTED), code=3)
    assert "drawn with replacement from the 201 in o.csv" in outcome.out
    values, chances = values_of(cli, "a", column="replayed"), {0: 0.1, 0.5: 0.3, 1: 0.6}
    pairs = Counter(zip(values[::2], values[1::2], strict=False))
    expected = {(x, y): pairs.total() * chances[x] * chances[y] for x in chances for y in chances}
    assert pairs.keys() == expected.keys()
    assert chisquare([pairs[pair] for pair in expected], list(expected.values())).pvalue > 1e-3


def test_a_resumed_replay_draws_the_same_values(cli):
    cli.write("o.csv", COUNTED)
    cli.best_of("ab", name="whole.db")
    assert cli.json("replay", "whole.db", "o.csv")["best"] == ["a"]
    cli.best_of("ab", "--budget", 20)
    assert cli.json("replay", "s.db", "o.csv", code=3)["samples"] <= 20
    cli("update", "s.db", "--budget", "inf")
    assert cli.json("replay", "s.db", "o.csv")["certified"]
    pairs = list(zip(*(values_of(cli, "a", name, "replayed") for name in ("s.db", "whole.db")), strict=False))
    assert len(pairs) > 20
    assert all(resumed == unbroken for resumed, unbroken in pairs)


def test_replay_needs_every_arm(cli):
    cli.best_of("abc")
    assert "no values for arm 'c'" in cli.refuses("replay", "s.db", cli.write("o.csv", COUNTED))


def test_replay_looks_items_up(cli):
    cli.best_of("ab", "--items", cli.write("scores.csv", SCORES))
    gap = cli.write("gap.csv", SCORES.replace("q7,1,", "q7,,"))
    assert "no value for arm 'a' on item 'q7'" in cli("replay", "s.db", gap, code=1).err
    assert cli.json("replay", "s.db", "scores.csv")["best"] == ["b"]
    rows = [row for row in cli("export", "s.db").rows if row["arm"] == "a"]
    assert len({row["item"] for row in rows}) == len(rows) > 0
    assert all(float(row["replayed"]) == int(row["item"][1:]) % 2 for row in rows)


def test_a_full_table_of_scores_is_arms_items_and_history_at_once(cli):
    scores = cli.write("scores.csv", SCORES.replace(",note", "").replace(",x", ""))
    cli("init", "s.db", "--arms", scores, "--items", scores, "--history", scores, "--top", 1, *CERTIFY)
    status = cli.json("status", "s.db")
    assert (status["best"], status["certified"], status["samples"]) == (["b"], True, 0)


def test_each_arm_may_have_its_own_items(cli):
    long = cli.write("long.csv", "arm,item,value\na,p,0.2\na,q,0.4\nb,r,0.9\n")
    cli.best_of("ab", "--items", long)
    assert cli.json("replay", "s.db", long)["best"] == ["b"]
    assert {row["arm"] + row["item"] for row in cli("export", "s.db").rows} <= {"ap", "aq", "br"}
