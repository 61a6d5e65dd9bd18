import io
import json
from pathlib import Path

import numpy as np
import pytest

SCORES = ("--maximize", "--bounds", 0, 1)
NAMES = ("--arm", "run.model", "--item", "doc_id", "--value", "metrics.grade", "--values", "C=1,I=0")
RATES = {"a": 0.95, "b": 0.5, "c": 0.15, "d": 0.75}


def log(items):
    luck = np.random.default_rng(0).random(items).tolist()
    records = (
        {
            "run": {"model": arm},
            "group": "xy"[arm > "b"],
            "bonus": 0.6 if arm == "d" else None,
            "doc_id": item,
            "metrics": {"grade": "IC"[luck[item] < rate]},
        }
        for arm, rate in RATES.items()
        for item in range(items)
    )
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("options", "best"),
    [
        ("", "a"),
        ("--top 2", "ad"),
        ("--per-group", "ad"),
        ("--subset --plus -0.33", "abd"),
        ("--plus bonus", "d"),
    ],
)
def test_each_question_gets_its_answer(cli, options, best):
    result = cli.json("analyze", cli.write("r.jsonl", log(500)), *NAMES, *SCORES, *options.split())
    assert (result["best"], result["certified"], result["more_items"]) == (list(best), True, None)
    assert [path.name for path in Path().iterdir()] == ["r.jsonl"]


def test_a_short_log_is_saved_and_goes_on_by_sheet(cli):
    short = ("analyze", cli.write("r.jsonl", log(10)), *NAMES, *SCORES, "--tolerance", 0.01)
    assert cli.json(*short, code=3)["more_items"] > 0
    assert "more items" in cli(*short, "--save", "s.db", code=3).out
    assert "already exists" in cli.refuses(*short, "--save", "s.db")
    while rows := cli("ask", "s.db").rows:
        assert list(rows[0]) == ["id", "arm", "seed", "value"]
        for row in rows:
            row["value"] = np.random.default_rng(int(row["seed"])).random() < RATES[row["arm"]]
        cli("tell", "s.db", cli.write_rows("f.csv", rows))
    status = cli.json("status", "s.db")
    assert (status["best"], status["certified"]) == (["a"], True)


def test_a_tie_has_no_end_in_sight(cli):
    tie = cli.write("t.csv", "item,a,b\n" + "".join(f"{n},{n % 2},{1 - n % 2}\n" for n in range(400)))
    result = cli.json("analyze", tie, *SCORES, code=3)
    assert result["more_items"] is None or result["more_items"] > 1000


def test_it_goes_on_with_the_items_that_the_log_lacks(cli):
    items = cli.write("items.csv", "item\n" + "".join(f"{n}\n" for n in range(200)))
    cli("analyze", cli.write("r.jsonl", log(12)), *NAMES, *SCORES, "--items", items, "--save", "s.db", code=3)
    assert min(int(row["item"]) for row in cli("ask", "s.db").rows) >= 12


def test_a_log_may_come_from_a_pipe_and_needs_no_noise_for_a_guess(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(log(50).encode())))
    outcome = cli("analyze", "-", *NAMES, "--minimize")
    assert "no guarantee" in outcome.out and ": c" in outcome.out and "--bounds" in outcome.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (NAMES[2:], "no column 'arm'; it has 'run.model', 'group', 'bonus', 'doc_id', 'metrics.grade'"),
        (NAMES[:6], "row 1: 'C' in column 'metrics.grade' is not a number; --values"),
    ],
)
def test_a_mistake_gets_one_line(cli, options, message):
    assert message in cli.refuses("analyze", cli.write("r.jsonl", log(5)), *options, *SCORES)


def test_a_long_table_serves_as_arms_history_and_recording(cli):
    file = cli.write("r.jsonl", log(40))
    settings = ("--arms", file, *NAMES, "--per-group", *SCORES, "--delta", 0.05, "--tolerance", 0.05)
    assert cli.json("init", "s.db", *settings, "--history", file)["history_size"] == 160
    cli("init", "paired.db", *settings, "--paired", "--seed", 0)
    assert cli.json("replay", "paired.db", file, *NAMES)["best"] == ["a", "d"]
    drawn = {
        (row["arm"], row["replicate"]): float(row["replayed"]) for row in cli("export", "paired.db").rows
    }
    assert all(drawn.get(("a", replicate), 1) >= value for (_, replicate), value in drawn.items())
