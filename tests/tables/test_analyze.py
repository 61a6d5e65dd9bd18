"""A verdict from a log."""

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe

SCORES = {"goal": "max", "noise": cpe.Bounded(0, 1)}


def passes(rates, items, seed=0):
    """A wide table in which hard items are hard for all."""
    rng = np.random.default_rng(seed)
    hardness = np.where(
        rng.random((len(rates), items)) < 0.7, rng.random(items), rng.random((len(rates), items))
    )
    return pd.DataFrame(
        dict(zip(rates, hardness < np.c_[list(rates.values())], strict=True)), dtype=float
    ).rename_axis("item")


def long(wide):
    return wide.reset_index().melt("item", var_name="arm")


CLEAR = passes({"a": 0.5, "b": 0.8, "c": 0.3}, 300)
CLOSE = passes({"a": 0.7, "b": 0.75, "c": 0.1}, 100)


def test_a_clear_log_is_certified_with_nothing_measured():
    result = cpe.analyze(CLEAR, **SCORES)
    assert (result.best, result.certified, result.samples, result.history_size) == (("b",), True, 0, 900)
    assert result.settings.delta == 0.05 and result.more_items is None
    assert result.to_dataframe()["estimate"].tolist() == pytest.approx(CLEAR.mean().tolist())
    assert cpe.analyze(CLEAR, cpe.TopK(list("abc"), 2), **SCORES).best == ("a", "b")
    assert cpe.analyze(CLEAR, goal="min").best == ("c",)


def test_a_short_log_says_who_is_left_and_how_much_more_to_run():
    result = cpe.analyze(CLOSE, **SCORES, tolerance=0.01)
    assert not result.certified and 0.01 < result.max_loss < 0.5
    assert {*result.best, *result.contenders} == {"a", "b"}
    assert 50 < result.more_items < 50_000 and "more items" in str(result)


@pytest.mark.parametrize("columns", [["arm", "item", "value"], ["arm", "value"]])
def test_the_order_of_rows_changes_nothing(columns):
    log = long(CLOSE)[columns]
    results = [
        cpe.analyze(rows, cpe.TopK(list("abc"), 1), **SCORES)
        for rows in (log, log.sort_values("value"), log.sample(frac=1, random_state=0))
    ]
    assert results[0].trace == results[1].trace == results[2].trace
    assert results[0].settings.paired == ("item" in columns)


@pytest.mark.parametrize("flaw", ["sorted", "repeated", "failures missing", "opposed"])
def test_a_flawed_log_rarely_certifies_the_wrong_arm(flaw):
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(25):
        wide = pd.DataFrame(rng.random((150, 2)) < (0.5, 0.51), columns=list("ab"), dtype=float)
        if flaw == "sorted":
            wide = wide.sort_values(["a", "b"], ascending=[False, True], ignore_index=True)
        if flaw == "opposed":
            wide["a"] = 1 - wide["b"]
        log = long(wide.rename_axis("item"))
        if flaw == "repeated":
            log = pd.concat([log] * 30)
        if flaw == "failures missing":
            log = log[(log["arm"] == "b") | (log["value"] == 1)]
        result = cpe.analyze(log, **SCORES)
        wrong += result.certified and result.best == ("a",)
    assert wrong <= 3


def test_missing_values_count_as_the_worst_case_unless_skipped():
    gappy = CLEAR.assign(a=CLEAR["a"].where(CLEAR.index < 100))
    worst, skipped = (cpe.analyze(gappy, **SCORES, missing=rule) for rule in ("worst", "skip"))
    assert (worst.certified, worst.missing) == (False, 200)
    assert (skipped.best, skipped.certified, skipped.skipped) == (("b",), True, 200)
    assert cpe.analyze(long(gappy).dropna(), **SCORES).trace == worst.trace
    with pytest.raises(cpe.Error, match=r"lacks 200 value.*arm 'a'.*missing at random"):
        cpe.analyze(gappy, goal="max", noise=cpe.Empirical())


def test_arms_on_items_of_their_own_are_unpaired():
    log = long(CLEAR).assign(item=range(900))
    for table in (log, log.pivot(index="item", columns="arm", values="value")):
        result = cpe.analyze(table, **SCORES)
        assert (result.best, result.certified, result.missing, result.settings.paired) == (
            ("b",),
            True,
            0,
            False,
        )


@pytest.mark.parametrize("items", [None, range(5000)])
def test_it_goes_on_with_only_what_is_still_needed(tmp_path, items):
    cpe.analyze(CLOSE, **SCORES, tolerance=0.02, items=items, storage=tmp_path / "s.db").study.close()
    asked = []

    def measure(trial):
        asked.append((trial.arm, trial.item))
        luck = trial.rng.random() if items is None else np.random.default_rng(trial.item).random()
        return luck < {"a": 0.7, "b": 0.8, "c": 0.1}[trial.arm]

    with cpe.Study.open(tmp_path / "s.db") as study:
        while trials := study.ask():
            study.tell_many({trial.id: measure(trial) for trial in trials})
        result = study.result()
    assert (result.best, result.certified) == (("b",), True)
    assert {arm for arm, _ in asked} == {"a", "b"}
    assert items is None or min(item for _, item in asked) >= 100


def test_other_columns_are_not_taken_for_items_and_unpaired_overrules_a_likeness():
    rng, log = np.random.default_rng(0), long(CLEAR).rename(columns={"item": "run"})
    assert not cpe.analyze(log, **SCORES, paired=False).paired
    others = {"run": range(900), "tokens": rng.poisson(200, 900), "seconds": rng.random(900), "tag": "x"}
    assert cpe.analyze(log.assign(**others), **SCORES).best == ("b",)


def test_a_verdict_about_the_logs_own_items_is_exact():
    result = cpe.analyze(CLOSE, **SCORES, population=False)
    assert (result.best, result.certified) == ((CLOSE.mean().idxmax(),), True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise": cpe.Bounded(0, 0.5)}, r"row \d+: arm 'a': the value 1.* is outside"),
        ({"paired": False}, "same items"),
        ({"data": long(CLEAR).rename(columns={"item": "id"})}, "'id' looks like items.* --item id"),
        ({"data": pd.concat([long(CLEAR)[40:]] * 5).rename(columns={"item": "id"})}, "looks like items"),
        ({"data": CLEAR[["a"]]}, "only the arm 'a'"),
        ({"items": range(100_000), "population": False}, "random order of them all"),
        ({"missing": "zero"}, "missing must be"),
        ({"history": {}}, "the log is the history"),
        ({"sets": cpe.TopK(["x", "y"], 1)}, "none of the study's arms"),
        ({"sets": ["a", "b"]}, "sets must be a decision set"),
        ({"goal": None}, "goal is required"),
        ({"data": "nowhere.csv"}, "nowhere.csv: No such file"),
        ({"data": CLEAR[:0]}, "no rows below its header"),
        ({"data": [1, 2]}, "must be a DataFrame or the path"),
    ],
)
def test_a_mistake_gets_its_cause(change, message):
    with pytest.raises(cpe.Error, match=message):
        cpe.analyze(**{"data": CLEAR} | SCORES | change)
