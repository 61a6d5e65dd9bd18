"""The HTML report."""

import pickle
import subprocess
import sys
from html.parser import HTMLParser
from itertools import combinations

import numpy as np
import pytest

import cpe_opt as cpe
from tests.report.runs import AWKWARD, MINUTES, ROADS, after_one_value_each, assignment, run, unstarted


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts, self.rows = [], [], [], []
        self.size, self._in_table = path.stat().st_size, False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag == "tbody":  # the rivals' table comes before that of the arms
            self._in_table, self.rivals, self.rows = True, self.rows, []
        if tag == "tr" and self._in_table:
            self.rows.append([])
        if tag == "td":
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self._in_table &= tag != "tbody"

    def handle_data(self, text):
        self.texts.append(text)
        if self._in_table:
            self.rows[-1][-1] += text.strip("\n")

    def says(self, words):
        return any(words in text for text in self.texts)


@pytest.fixture
def report(tmp_path):
    return lambda source, **options: Page(cpe.report.write_html(source, tmp_path / "report.html", **options))


def test_the_page_has_the_verdict_the_assumptions_and_every_arm(report):
    result = run(assignment(), [3, 1, 9, 1, 4, 9], goal="min")
    page = report(result)
    assert all(map(page.says, [result.verdict, *result.assumptions, "lowest total"]))
    assert page.tags.count("svg") == 5

    rows = {row[0]: row[1:] for row in page.rows}
    assert set(list(rows)[:2]) == {"a · y", "b · x"}
    for arm in result.to_dataframe().itertuples():
        state, estimate, samples, _ = rows.pop(" · ".join(arm.arm))
        assert state[1:] == ("chosen, settled" if arm.in_best else "ruled out")
        assert float(estimate) == pytest.approx(arm.estimate, abs=0.006)
        assert int(samples) == arm.samples
    assert not rows


def test_the_page_tabulates_the_rivals_and_counts_known_amounts(report):
    result = run(cpe.Subset(list("abc")).plus(-1), [0, 1, 3], sigma=0.3, budget=300)
    page, closest = report(result), result.rivals().iloc[0]
    name, status, gap, bound = page.rivals[0]
    assert (name[-2:], status) == (" b", "in the running")
    assert float(gap.replace("−", "-")) == pytest.approx(closest["gap"], rel=0.01)
    assert closest["max_loss"] <= float(bound[1:]) <= 1.01 * closest["max_loss"]
    assert page.says("with the known amounts") and {row[-1] for row in page.rows} == {"−1"}


def test_a_path_is_listed_from_its_source_with_what_it_takes_of_a_limit(report):
    sets = cpe.Path(ROADS, "s", "t").limit(dict.fromkeys(ROADS, 2), at_most=7)
    page = report(run(sets, MINUTES, goal="min"))
    assert [text for text in page.texts if text in ROADS][:3] == ["first", "middle", "last"]
    assert page.says("6 of at most 7")
    assert page.tags.count("svg") == 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "sets",
    [
        cpe.TopK(AWKWARD, 6),
        assignment(AWKWARD[:3], AWKWARD[:4]),
        cpe.Path(list(combinations(AWKWARD[:4], 2)), AWKWARD[1], AWKWARD[3]),
    ],
    ids=["top-k", "assignment", "path"],
)
def test_users_text_stays_text_and_nothing_is_fetched(report, sets):
    page = report(run(sets), title="</title><script>")
    assert not {"script", "img", "iframe", "a"} & set(page.tags)
    assert not [name for name, _ in page.attributes if name.startswith("on")]
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert all(map(page.says, ["</title><script>", *AWKWARD[:4]]))
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(set(ids)) == len(ids)
    assert {link[1:] for link in links if link.startswith("#")} <= set(ids)


def test_a_failure_message_stays_text(report):
    def measure(trial):
        raise ValueError("<script>")

    page = report(cpe.explore(cpe.TopK(range(3), 1), measure, goal="max", budget=50))
    assert page.says("<script>")
    assert "script" not in page.tags


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sets", [assignment(), cpe.SpanningTree([(0, 1)]), cpe.TopK(range(99), 1)], ids=repr)
def test_no_data(report, sets):
    page = report(unstarted(sets))
    assert page.says("No measurements yet")
    assert {row[2] for row in page.rows} == {""}


@pytest.mark.filterwarnings("error")
def test_infinite_bounds_and_no_spread(report):
    study = unstarted(assignment())
    for trial in study.ask():
        study.tell(trial.id, 0.0)
    page = report(study)
    assert study.result().trace[-1].max_loss == np.inf
    assert page.says("No bound yet")
    assert {row[4] for row in page.rows} == {"−∞ to ∞"}


def test_without_delta_nothing_looks_proven(report):
    page = report(run(assignment(), delta=None, noise=None, budget=60))
    assert not any(map(page.says, ["Certified", "settled", "ruled out", "Interval"]))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-9), (1e9, 1), (0, 1e20)])
def test_estimates_stay_distinct_in_any_unit(report, offset, unit):
    means = offset + unit * np.array([1.5, 2.25, 3.75])
    rows = report(run(cpe.TopK(range(3), 1), means, sigma=unit / 1000)).rows
    shown = sorted(float(row[2].replace(",", "").replace("−", "-")) for row in rows)
    assert np.abs(shown - means).max() < 0.01 * unit


@pytest.mark.parametrize(
    "make",
    [
        lambda: after_one_value_each(assignment(range(70), range(72))),
        lambda: after_one_value_each(
            cpe.SpanningTree([(i, i + step) for i in range(2600) for step in (1, 50)])
        ),
        lambda: unstarted(cpe.PerGroup({group: [(group, 0), (group, 1)] for group in range(50_000)})),
    ],
    ids=["grid", "graph", "100,000"],
)
def test_large_studies_give_small_pages(report, make):
    page = report(make())
    assert page.size < 3e6
    assert len(page.rows) == 5_000
    assert page.says("The first 5,000 of")


def test_a_study_its_result_and_a_pickled_result_give_the_same_page(tmp_path):
    result = run(cpe.TopK(range(3), 1))
    sources = result, result.study, pickle.loads(pickle.dumps(result))
    assert len({cpe.report.write_html(source, tmp_path / "a.html").read_bytes() for source in sources}) == 1


def test_a_study_file_is_never_replaced(tmp_path):
    path = tmp_path / "study.db"
    result = run(cpe.TopK(range(3), 1), storage=path)
    with pytest.raises(cpe.Error, match="holds a study"):
        cpe.report.write_html(result, path)
    with cpe.Study.open(path) as study:
        assert study.result().best == result.best
    result.study.close()


def test_bad_arguments_name_their_cause(tmp_path):
    with pytest.raises(cpe.Error, match="not a str"):
        cpe.report.write_html("study.db", tmp_path / "a.html")
    with pytest.raises(cpe.Error, match=r"cannot write .*missing"):
        cpe.report.write_html(unstarted(cpe.TopK(range(3), 1)), tmp_path / "missing" / "a.html")


def test_matplotlib_is_loaded_late_and_its_absence_says_what_to_install():
    code = """
import sys, cpe_opt as cpe
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
cpe.report.plot_arms(cpe.Study(cpe.TopK(range(3), 1), goal="max", budget=9))
"""
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "Error: pictures need matplotlib: install the plot extra" in error
