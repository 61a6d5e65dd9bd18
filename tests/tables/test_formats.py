"""Every format and shape of a table gives the same values."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cpe_opt as cpe

LONG = pd.DataFrame(
    {"model": ["007", "=b", "007", "=b"], "id": [1, 1, 2, 2], "ok": [True, False, True, None]}
)
NAMES = {"arm": "model", "item": "id", "value": "ok"}
EXPECTED = {("007", "1", 1), ("=b", "1", 0), ("007", "2", 1)}


def cells(log):
    """What a study takes from the log, as a cache of scores."""
    settings = {"goal": "max", "budget": 0, "paired": False, "items": log, "history": log}
    seen = cpe.Study(cpe.TopK(log.arms, 1), **settings).observations()
    return set(zip(seen["arm"], map(str, seen["item"]), seen["value"], strict=True))


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(path)
    return path


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: workbook(
        path, [["Title"], [], list(frame), *frame.to_numpy(object).tolist()]
    ),
}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("wide", [False, True])
def test_each_format_reads_long_and_wide(tmp_path, suffix, wide):
    frame = LONG.pivot(index="id", columns="model", values="ok").reset_index() if wide else LONG
    names = {"item": "id"} if wide else NAMES
    WRITERS[suffix](frame, path := tmp_path / f"t.{suffix}")
    assert cells(cpe.read_log(path, **names)) == cells(cpe.read_log(frame, **names)) == EXPECTED
    with pytest.raises(cpe.Error, match=r"it has .*'id'"):
        cpe.read_log(path, arm="name", value="score")


@pytest.mark.parametrize("form", ["frame", "parquet", "small", "large", "large and irregular"])
def test_a_dotted_name_reaches_into_records(tmp_path, form):
    padding = "x" * 2000 * form.startswith("large")
    records = [
        {
            "run": {"day": f"2024-01-0{n % 2 + 1}"},
            "id": n // 2,
            "m": {"acc.v1": {"ok": n % 3 == 0}},
            "p": padding,
        }
        for n in range(3000)
    ]
    data = pd.DataFrame(records)
    if form == "parquet":
        data.to_parquet(data := tmp_path / "t.parquet")
    elif form != "frame":
        records[-1]["p"] = [] if "irregular" in form else ""
        (data := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    log = cpe.read_log(data, arm="run.day", item="id", value="m.acc.v1.ok")
    assert cells(log) == {(f"2024-01-0{n % 2 + 1}", str(n // 2), n % 3 == 0) for n in range(3000)}
    with pytest.raises(cpe.Error, match=r"no column 'run.night'; it has 'run.day', 'id', 'm.acc.v1.ok'"):
        cpe.read_log(data, arm="run.night")


def test_grades_become_numbers():
    frame = pd.DataFrame({"arm": "a", "item": range(6), "value": ["C", " i", "0.25", None, "NA", 3]})
    log = cpe.read_log(frame, values={"C": 1, "I": 0, None: -1, "NA": None, 3: 0.5})
    assert {item: value for _, item, value in cells(log)} == {"0": 1, "1": 0, "2": 0.25, "3": -1, "5": 0.5}
    with pytest.raises(cpe.Error, match=r"row 1: 'i' in column 'value' is not a number; --values"):
        cells(cpe.read_log(frame, values={"C": 1}))


def test_quoted_text_is_kept_as_written(tmp_path):
    arms = ["Reply: ", "Reply:", " Reply:", "one two", "one\ntwo", 'say "hi" ']
    quoted = "".join('"{}",1,0\n'.format(arm.replace('"', '""')) for arm in arms)
    (path := tmp_path / "t.csv").write_text(f"arm,item,value\n{quoted} plain ,1,0\n")
    assert cpe.read_log(path).arms == [*arms, "plain"]


def test_numbers_keep_every_digit(tmp_path):
    values = np.random.default_rng(0).lognormal(0, 20, 200)
    frame = pd.DataFrame({"arm": "a", "item": range(200), "value": values})
    for name, options in {"point.csv": {}, "comma.csv": {"sep": ";", "decimal": ","}}.items():
        frame.to_csv(tmp_path / name, **options)
        assert cells(cpe.read_log(tmp_path / name)) == cells(cpe.read_log(frame))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"arm": "a", "value": 1}\n\n{"arm": "a", "val', "line 3: Unterminated string"),
        ("t.jsonl", '{"arm": "a", "value": 1}\n7', "row 2: 7 is not a record"),
        ("t.jsonl", '{"arm": "a", "item": 1, "value": [1]}', r"row 1: '\[1\]' in column 'value' is not a"),
        ("t.jsonl", '{"arm": "a", "item": 1, "value": Infinity}', "is not a number"),
        ("t.jsonl", "", "is empty"),
        ("t.xlsx", "PK\x03\x04", "cannot be read as an xlsx workbook"),
        ("t.parquet", "PAR1\x15", "cannot be read as Parquet"),
        ("t.csv", "item,model,score\n1,a,0", "each column but 'item' is taken for an arm: 'model', 'score'"),
        ("t.csv", "arm,item,value\n" + "big,1,0\n" * 3 + "Big,2,0", "row 5: 'Big' is nearly 'big'"),
    ],
)
def test_a_broken_file_gets_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(cpe.Error, match=message):
        cells(cpe.read_log(tmp_path / name))


def test_a_workbook_hides_no_error_and_no_second_table(tmp_path):
    rows = [["arm", "item", "value"], ["a", 1, "#DIV/0!"]]
    with pytest.raises(cpe.Error, match="row 2: '#DIV/0!'"):
        cells(cpe.read_log(workbook(tmp_path / "t.xlsx", [["notes"]], rows)))
    with pytest.raises(cpe.Error, match="several sheets"):
        cpe.read_log(workbook(tmp_path / "t.xlsx", rows, rows))
