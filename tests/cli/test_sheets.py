import io
from pathlib import Path

import openpyxl
import pytest

import cpe_opt as cpe
from tests.cli.conftest import CERTIFY

AWKWARD = [
    "007",
    "NA",
    "Zoë",
    "=SUM(A1)",
    "'=SUM(A1)",
    "-O2",
    "@x",
    "-5",
    'a,"b";c',
    "[red]x[/]",
    "two\nlines",
]


def filled(rows, value=0.5):
    return [row | {"value": value} for row in rows]


def told(name="s.db"):
    with cpe.Study.open(name) as study:
        return study.observations()


def test_sheets_lead_to_a_certificate(cli):
    cli.best_of("abc")
    while rows := cli("ask", "s.db").rows:
        assert list(rows[0]) == ["id", "arm", "value"]
        cli(
            "tell", "s.db", cli.write_rows("f.csv", [row | {"value": int(row["arm"] == "b")} for row in rows])
        )
    status = cli.json("status", "s.db")
    assert (status["best"], status["certified"], status["done"]) == (["b"], True, True)


def test_awkward_names_stay_text_and_come_back(cli):
    cli.best_of(AWKWARD)
    rows = cli("ask", "s.db").rows
    guarded = {"'=SUM(A1)", "''=SUM(A1)", "'-O2", "'@x"}
    assert {row["arm"] for row in rows} == set(AWKWARD) - {"=SUM(A1)", "-O2", "@x"} | guarded
    cli("tell", "s.db", cli.write_rows("f.csv", [row | {"value": i / 1000} for i, row in enumerate(rows)]))
    assert set(told()["arm"]) == set(AWKWARD)

    cli("export", "s.db", "-o", "seen.csv")
    cli.best_of(AWKWARD, "--history", "seen.csv", name="next.db")
    first, second = (sorted(told(name)[["arm", "value"]].to_numpy().tolist()) for name in ("s.db", "next.db"))
    assert first == second


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("007", "7"),
        ("1.50", "1,5"),
        ("1e-3", "1.00E-03"),
        ("123456789012345", "1.23457E+14"),
        ("true", "TRUE"),
        ("1-2", "02-Jan"),
        ("MARCH1", "1-Mar"),
        ("=SUM(A1)", "=SUM(A1)"),
        ("Zoë", "Zoe\u0308"),
    ],
)
def test_a_name_that_a_spreadsheet_rewrote_is_recognised(cli, name, saved):
    cli.best_of([name, "other"])
    row = next(row for row in cli("ask", "s.db").rows if row["arm"] != "other")
    cli("tell", "s.db", cli.write_rows("f.csv", [row | {"arm": saved, "value": 1}]))
    assert told()["arm"].tolist() == [name]


@pytest.mark.parametrize("saved", ["7", "8", "b"])
def test_another_name_is_not(cli, saved):
    cli.best_of(["007", "7", "b"])
    row = next(row for row in cli("ask", "s.db").rows if row["arm"] == "007")
    line = cli.refuses("tell", "s.db", cli.write_rows("f.csv", [row | {"arm": saved, "value": 1}]))
    assert f"row 2: id {row['id']} is for arm '007', not '{saved}'" in line


def test_a_twin_studys_sheet_is_refused(cli):
    cli.best_of("ab")
    cli.best_of("ab", name="twin.db")
    ours, theirs = (cli("ask", name).rows for name in ("s.db", "twin.db"))
    assert [row["arm"] for row in ours] == [row["arm"] for row in theirs]
    assert "another study" in cli.refuses("tell", "s.db", cli.write_rows("f.csv", filled(theirs)))
    assert told().empty


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"value": "n/a"}, "not a number"),
        ({"id": "1E+11"}, "not an id"),
    ],
)
def test_one_bad_row_keeps_all_out(cli, change, message):
    cli.best_of("abc")
    rows = filled(cli("ask", "s.db", "-n", 3).rows)
    line = cli.refuses("tell", "s.db", cli.write_rows("f.csv", [*rows[:2], rows[2] | change]))
    assert "f.csv, row 4" in line
    assert message in line
    assert told().empty


def test_blanks_stay_pending_and_repeats_are_harmless(cli):
    cli.best_of("abcd")
    rows = cli("ask", "s.db", "-n", 4).rows
    cli.write_rows("f.csv", filled(rows[:3]) + rows[3:])
    assert "Took 3 new values, 1 blank." in cli("tell", "s.db", "f.csv").out
    again = cli.json("tell", "s.db", "f.csv")
    assert (again["new"], again["known"], again["samples"], again["pending"]) == (0, 3, 3, 1)
    assert cli("ask", "s.db", "--pending").rows == rows[3:]

    changed = cli.refuses("tell", "s.db", cli.write_rows("f.csv", filled(rows, 0.25)))
    assert "row 2" in changed
    assert "already has the value 0.5" in changed
    twice = cli.write_rows("f.csv", filled(rows[3:]) + filled(rows[3:], 1))
    assert "row 3: row 2 has this id with another value" in cli.refuses("tell", "s.db", twice)


def test_a_sheet_may_come_from_a_pipe(cli, monkeypatch):
    cli.best_of("ab")
    (row,) = cli("ask", "s.db", "-n", 1).rows
    sheet = f"My results\r\nID;Arm;Value\r\n{row['id']},0;{row['arm']};0,25\r\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(sheet.encode())))
    cli("tell", "s.db", "-")
    assert told()["value"].tolist() == [0.25]


def test_items_are_named_and_checked(cli):
    cli.best_of("ab", "--items", cli.write("items.csv", "item\nq1\nq2\nq3\n"))
    (row,) = cli("ask", "s.db", "-n", 1).rows
    assert list(row) == ["id", "arm", "item", "value"]
    wrong = cli.write_rows("f.csv", filled([row | {"item": "q9"}]))
    assert f"is for item '{row['item']}', not 'q9'" in cli.refuses("tell", "s.db", wrong)
    cli("tell", "s.db", cli.write_rows("f.csv", filled([row])))
    assert told()["item"].tolist() == [row["item"]]


def test_ask_never_overwrites_a_sheet_and_hands_out_nothing_if_it_cannot_write(cli):
    cli.best_of(["Zoë", "b"])
    assert "No such file" in cli.refuses("ask", "s.db", "-o", "nowhere/f.csv")
    assert cli.json("status", "s.db")["pending"] == 0
    cli("ask", "s.db", "-o", "f.csv")
    assert Path("f.csv").read_bytes().startswith(b"\xef\xbb\xbfid,arm,value\n")
    assert "already exists" in cli.refuses("ask", "s.db", "-o", "f.csv")


def test_a_failure_stops_the_study_until_it_is_updated(cli):
    cli.best_of("ab")
    first, second = cli("ask", "s.db", "-n", 2).rows
    assert "another study" in cli.refuses("fail", "s.db", first["id"], int(second["id"]) ^ 1)
    assert cli.json("status", "s.db")["failures"] == 0
    stopped = cli.json("fail", "s.db", first["id"], "--reason", "dropped the flask")
    assert stopped["stop_reason"] == "failure"
    assert "dropped the flask" in stopped["message"]
    assert cli.json("update", "s.db", "--on-failure", 0)["stop_reason"] is None
    assert "not pending" in cli.refuses("fail", "s.db", first["id"])
    assert told()["value"].tolist() == [0]


def test_a_study_made_in_python_takes_sheets(cli):
    cpe.Study(cpe.TopK([("a", 1), 2], 1), goal="max", budget=9, storage="s.db").close()
    rows = cli("ask", "s.db", "-n", 2).rows
    assert {row["arm"] for row in rows} == {"a:1", "2"}
    assert cli.json("tell", "s.db", cli.write_rows("f.csv", filled(rows)))["new"] == 2
    cpe.Study(cpe.TopK([1, 2], 1), goal="max", budget=9, batched=True, storage="b.db").close()
    assert "batched" in cli.refuses("ask", "b.db")


def test_a_workbook_keeps_names_as_text_and_comes_back(cli):
    names = [*AWKWARD, "7", "1-2", "#N/A", "True"]
    cli.best_of(names)
    cli("ask", "s.db", "-o", "f.xlsx")
    book = openpyxl.load_workbook("f.xlsx")
    _, *rows = book.active
    assert {(arm.value, arm.data_type) for _, arm, _ in rows} == {(name, "s") for name in names}
    for _, arm, value in rows:
        value.value = names.index(arm.value) / 100
    book.save("f.xlsx")
    assert cli.json("tell", "s.db", "f.xlsx")["new"] == len(rows)
    assert all(names.index(arm) / 100 == value for arm, value in told()[["arm", "value"]].to_numpy())


def test_a_csv_that_is_called_xlsx_is_told(cli):
    """As `ask -o` of version 0.1 wrote it."""
    cli.best_of("ab")
    rows = filled(cli("ask", "s.db").rows, "TRUE")
    assert cli.json("tell", "s.db", cli.write_rows("f.xlsx", rows))["new"] == len(rows)
    assert set(told()["value"]) == {1}


def test_quoted_names_keep_their_spaces_and_are_told_apart(cli):
    cli("init", "s.db", "--arms", cli.write("a.csv", 'arm\n"Reply: "\nReply:\n'), "--top", 1, *CERTIFY)
    sheet = cli("ask", "s.db").out
    swapped = cli.write("f.csv", sheet.replace('"Reply: "', "Reply:").replace('""', "1"))
    assert "is for arm 'Reply: ', not 'Reply:'" in cli.refuses("tell", "s.db", swapped)
    cli("tell", "s.db", cli.write("f.csv", sheet.replace('""', "1")))
    assert set(told()["arm"]) == {"Reply: ", "Reply:"}


@pytest.mark.parametrize(
    "remedy", ["tell s.db mended.csv --correct", "update s.db --bounds 0 top", "update s.db --empirical"]
)
def test_a_value_out_of_bounds_is_kept_and_is_no_dead_end(cli, remedy):
    cli("init", "s.db", "--arms", cli.write("a.csv", "arm,top\na,9\nb,8\n"), "--top", 1, *CERTIFY)
    first, second = filled(cli("ask", "s.db", "-n", 2).rows)
    line = cli.refuses("tell", "s.db", cli.write_rows("f.csv", [first, second | {"value": 5}]))
    assert "f.csv, row 3" in line and "outside the bounds" in line
    assert cli.json("status", "s.db")["stop_reason"] == "halted"
    cli.write_rows("mended.csv", [first, second])
    assert cli.json(*remedy.split())["stop_reason"] is None
    assert told()["value"].tolist() == [0.5, 0.5 if "--correct" in remedy else 5]


def test_status_says_what_a_study_waits_for(cli):
    cli.best_of("ab")
    idle = cli("status", "s.db").out
    cli("ask", "s.db", "-n", 2)
    waiting = cli("status", "s.db").out.splitlines()[0]
    assert "running" not in idle + waiting and "wait" in idle and "2 " in waiting
