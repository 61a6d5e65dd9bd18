"""The recipes in the manual, run as written on made-up files of each tool's shape."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from cpe_opt.cli import main

ROOT = Path(__file__).parents[2]
PREAMBLE, *SECTIONS = (ROOT / "docs/recipes.md").read_text("utf-8").split("\n## ")
RATES = {"weak": 0.4, "strong": 0.9}


@pytest.fixture(autouse=True)
def _work_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def section(title):
    return next(text for text in SECTIONS if text.startswith(title))


def results(title, **names):
    exec(blocks(PREAMBLE, "python")[0], names)
    for block in blocks(section(title), "python"):
        exec(block, names)
        yield names["result"]


def trials(repeats):
    """Each model on each of 120 items, and whether it passed."""
    rng = np.random.default_rng(0)
    for model, rate in RATES.items():
        for item in range(120):
            for repeat in range(repeats):
                yield model, item, repeat, bool(rng.random() < rate)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_promptfoo(capsys):
    rows = [
        {
            "testIdx": 2 * item + repeat,
            "provider": {"id": "echo", "label": ""},
            "prompt": {"raw": f"{name} {item}", "label": name},
            "vars": {"question": f"What is {item}?"},
            "success": passed,
            "score": int(passed),
        }
        for name, item, repeat, passed in trials(2)
    ]
    write("results.json", json.dumps({"evalId": "e", "results": {"version": 3, "results": rows}}, indent=2))
    [result] = results("promptfoo")
    assert (result.best, result.certified, result.history_size) == (("echo: strong",), True, 240)
    write("results.jsonl", lines(rows))
    assert main(shlex.split(blocks(section("promptfoo"), "sh")[0])[1:]) == 0
    assert "Best set: strong" in capsys.readouterr().out


def test_inspect_ai():
    for name in RATES:
        samples = [
            {"id": item, "epoch": epoch + 1, "scores": {"match": {"value": "IC"[passed], "answer": "x"}}}
            for model, item, epoch, passed in trials(2)
            if model == name
        ]
        samples[0] = {"id": 0, "epoch": 1, "error": {"message": "timed out"}}
        write(f"logs/{name}.json", json.dumps({"eval": {"model": f"mock/{name}"}, "samples": samples}))
    [result] = results("inspect_ai")
    assert (result.best, result.certified, result.missing) == (("mock/strong",), True, 2)


def test_lm_evaluation_harness():
    for name in RATES:
        samples = [
            {
                "doc_id": item,
                "doc": {"question": "?"},
                "filter": rule,
                "exact_match": float(passed != flipped),
            }
            for model, item, _, passed in trials(1)
            for rule, flipped in (("strict-match", False), ("flexible-extract", True))
            if model == name
        ]
        write(f"out/{name}/samples_gsm8k_2025-01-01T00-00-00.000000.jsonl", lines(samples))
    [result] = results("lm-evaluation-harness")
    assert (result.best, result.certified, result.history_size) == (("strong",), True, 240)


def test_hyperfine():
    rng = np.random.default_rng(0)
    commands = [
        {
            "command": command,
            "mean": mean,
            "times": (mean * rng.lognormal(0, 0.05, 300)).tolist(),
            "exit_codes": [0] * 300,
        }
        for command, mean in (("xz f", 0.3), ("gzip f", 0.2), ("bzip2 f", 0.25))
    ]
    write("times.json", json.dumps({"results": commands}))
    [result] = results("hyperfine")
    assert (result.best, result.certified, result.history_size) == (("gzip f",), True, 900)


def test_scikit_learn():
    from sklearn.model_selection import GridSearchCV, ShuffleSplit
    from sklearn.tree import DecisionTreeClassifier

    points = np.random.default_rng(0).normal(size=(600, 2))
    labels = points.prod(axis=1) > 0  # one cut cannot separate these
    splits = ShuffleSplit(60, random_state=0)
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 9]}, cv=splits)
    search.fit(points[:300], labels[:300])
    models = {"stump": DecisionTreeClassifier(max_depth=1).fit(points[:300], labels[:300]), "tree": search}
    held_out = {"X_test": points[300:], "y_test": labels[300:]}
    by_split, by_row = results("scikit-learn", search=search, models=models, **held_out)
    assert (by_split.best, by_split.certified) == (("{'max_depth': 9}",), True)
    assert (by_row.best, by_row.certified) == (("tree",), True)
