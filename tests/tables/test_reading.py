"""Files as people save them give the clean file's result, or an error with the cause and the row."""

import numpy as np
import pytest

from cpe_opt import Error
from cpe_opt.tables.reading import read_table


@pytest.fixture
def read(tmp_path):
    def read(content, decimal=None):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path, ("arm", "value"), decimal=decimal)
        return list(
            zip(table.labels("arm").filled().texts(), table.full_column("value").tolist(), strict=True)
        )

    return read


SAVED = {
    "clean": "arm,value\n007,0.5\nNA,1234.25\nZoë,-3\n",
    "semicolons": "arm;value\n007;0,5\nNA;1234,25\nZoë;-3\n",
    "semicolons and points": "arm;value\n007;0.5\nNA;1234.25\nZoë;-3\n",
    "tabs": "arm\tvalue\n007\t0.5\nNA\t1234.25\nZoë\t-3",
    "mark and CRLF": "\ufeffarm,value\r\n007,0.5\r\nNA,1234.25\r\nZoë,-3\r\n",
    "CR": "arm,value\r007,0.5\rNA,1234.25\rZoë,-3\r",
    "case and spaces": ' ARM , Value\u00a0\n 007 , 0.5\nNA, "1234.25"\nZoë\u00a0,-3 \n',
    "empty rows": "\n\narm,value\n007,0.5\n,\n  \nNA,1234.25\nZoë,-3\n,\n\n",
    "title": "Results, by arm;\nsep=;\n;\narm;value\n007;0,5\nNA;1234,25\nZoë;-3\n",
    "more columns": ',note,value,arm,\n0,"a, b",0.5,007,\n1,,1234.25,NA,seen twice\n2,,-3,Zoë\n',
    "trailing separators": "arm,value\n007,0.5,\nNA,1234.25,\nZoë,-3,\n",
    "joined files": "arm,value\n007,0.5\narm,value\nNA,1234.25\narm,value\nZoë,-3\n",
    "quoted commas": 'arm,value\n007,"0,5"\nNA,"1234,25"\nZoë,-3\n',
    "thousands commas": 'arm,value\n007,.5\nNA,"1,234.25"\nZoë,−3\n',
    "thousands points": "arm;value\n007;0,5\nNA;1.234,25\nZoë;-3\n",
    "thousands spaces": "arm;value\n007;5E-01\nNA;1\u202f234,25\nZoë;-3,00\n",
    "money": 'arm,value\n007,$0.50\nNA,"$1,234.25"\nZoë,$-3\n',
    "code fence": "```csv\narm,value\n007,0.5\nNA,1234.25\nZoë,-3\n```\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_each_way_of_saving_reads_as_the_clean_file(read, form):
    assert read(SAVED[form]) == [("007", 0.5), ("NA", 1234.25), ("Zoë", -3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("arm;value\na;7\nb;1,234", "row 3: '1,234' .* could be 1.234 or 1234; add --decimal"),
        ("arm;value\na;1.234", "row 2: .* could be 1.234 or 1234"),
        ("arm;value\na;0,5\nb;1.234", "row 3: .* could be"),
        ('arm,value\na,0.5\nb,"1,250"', "row 3: .* could be"),
        ('arm,value\na,"0,5"\nb,1.250', "row 3: .* could be"),
        ("arm;value\na;0,5\nb;0.5\nc;1,234", "row 4: .* could be"),
        ("title\n\narm,value\na,0,5", "row 4: 3 cells under 2 column names"),
        ("arm,value,\na,0,5", "row 2: 3 cells"),
        ("arm,value,note\na,0,5,", "row 2: 4 cells"),
        ('arm,value\na,1\n"b,2\nc,3\n', "row 3: check the quotation marks"),
        ("arm,value\na,1\nb,", "row 3: the value is blank"),
        ("arm,value\n,1", "row 2: the arm is blank"),
        ("arm,value\na,1\nTotal,1", "row 3: 'Total' looks like a row of totals"),
        ("arm,value\na,$1\nb,€1", "row 2: .* is not a number"),
        ("arm,value,VALUE\na,1,2", "2 columns called 'value'"),
        ("name,score\na,1", "needs a header row with 'arm,value'; it has 'name', 'score'"),
        ("name;score\na;0,5", "it has 'name', 'score'"),
        ("\n", "is empty"),
        ("arm,value\nZoë,1".encode("cp1252"), "line 2: not UTF-8"),
        ("arm,value\na,1".encode("utf-16"), "line 1: not UTF-8"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(read, content, message):
    with pytest.raises(Error, match=message):
        read(content)


@pytest.mark.parametrize("text", ["NA", "nan", "inf", "1e999", "45%", "1_0", "#DIV/0!", "1.2.3", "1 2", "-"])
def test_only_finite_numbers_are_numbers(read, text):
    with pytest.raises(Error, match=r"row 3: .* in column 'value' is not a number"):
        read(f"arm,value\na,1\nb,{text}\n")


@pytest.mark.parametrize(
    ("content", "decimal", "value"),
    [
        ("arm,value\na,1.234", None, 1.234),
        ("arm;value\na;1,234\nb;0,5", None, 1.234),
        ("arm;value\na;1.234\nb;0.125", None, 1.234),
        ("arm;value\na;1.234\nb;2.500,5", None, 1234),
        ('arm,value\na,"1,234"\nb,"1,000,000"', None, 1234),
        ("arm;value\na;1,234", "comma", 1.234),
        ("arm;value\na;1,234", "point", 1234),
        ("arm,value\na,1.234", "comma", 1234),
    ],
)
def test_evidence_or_an_option_settles_the_decimal_mark(read, content, decimal, value):
    assert read(content, decimal)[0] == ("a", value)


def test_a_stated_mark_is_enforced(read):
    with pytest.raises(Error, match="not a number with a decimal comma"):
        read("arm;value\na;0.5", "comma")


def test_no_common_format_is_ever_misread(read):
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(400):
        places, grouped, european = rng.integers(5), rng.random() < 0.5, rng.random() < 0.5
        values = (rng.normal(size=3) * 10.0 ** rng.integers(-1, 7)).round(places).tolist()
        texts = [f"{value:{',' * grouped}.{places}f}" for value in values]
        if european:
            texts = [text.translate(str.maketrans(",.", ".,")) for text in texts]
        content = "".join(f'a;"{text}"\n' for text in texts)
        try:
            got = read("arm;value\n" + content)
        except Error as error:
            assert "could be" in str(error)
        else:
            assert [value for _, value in got] == values, content
            accepted += 1
    assert accepted > 300
