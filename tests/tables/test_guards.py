"""History and items get the same reading, and the same guards, in Python and on the command line."""

import numpy as np
import pandas as pd
import pytest

import cpe_opt as cpe
from cpe_opt.cli import main
from cpe_opt.tables import guards

SETTINGS = {"goal": "max", "noise": cpe.Bounded(0, 1), "delta": 0.05, "tolerance": 0.01, "seed": 1}
OPTIONS = "--top 1 --maximize --bounds 0 1 --delta 0.05 --tolerance 0.01 --seed 1"
DRAWS = np.random.default_rng(0).random((2, 60))


@pytest.fixture(params=["frame", "command line"])
def start(request, tmp_path, monkeypatch, capsys):
    """Makes a study of the arms a and b from tables, and gives its settings and observations."""
    monkeypatch.chdir(tmp_path)

    def start(paired=None, **tables):
        if request.param == "frame":
            study = cpe.Study(cpe.TopK(["a", "b"], 1), **SETTINGS, **tables, paired=paired)
            return study.settings, study.observations()
        (tmp_path / "s.db").unlink(missing_ok=True)
        (tmp_path / "arms.csv").write_text("arm\na\nb\n")
        words = f"init s.db --arms arms.csv {OPTIONS}".split()
        words += {None: [], True: ["--paired"], False: ["--unpaired"]}[paired]
        for name, frame in tables.items():
            frame.to_csv(f"{name}.csv", index=False)
            words += [f"--{name}", f"{name}.csv"]
        if main(words):
            raise cpe.Error(capsys.readouterr().err)
        with cpe.Study.open("s.db") as study:
            return study.settings, study.observations()

    return start


def long(a, b, *, items=None):
    frame = pd.DataFrame({"arm": ["a"] * len(a) + ["b"] * len(b), "value": [*a, *b]})
    return frame if items is None else frame.assign(item=items)


def streams(seen):
    return [seen.loc[seen["arm"] == arm, "value"].tolist() for arm in "ab"]


@pytest.mark.parametrize("values", [np.sort(DRAWS[0]), np.sort(DRAWS[0])[::-1].round()])
def test_sorted_history_is_refused(start, values):
    with pytest.raises(cpe.Error, match="the values of arm 'b' are sorted"):
        start(history=long(DRAWS[1], values))
    with pytest.raises(cpe.Error, match="the values of arm 'b' are sorted"):
        cpe.Study(cpe.TopK(["a", "b"], 1), **SETTINGS, history={"b": values})


@pytest.mark.parametrize(
    "rows", [[("a", 0.71, 500), ("b", 0.7, 500)], [("a", 0.71, 90), ("a", 0.68, 80), ("b", 0.66, 85)]]
)
def test_summaries_are_refused(start, rows):
    with pytest.raises(cpe.Error, match="summaries"):
        start(history=pd.DataFrame(rows, columns=["arm", "value", "count"]))


@pytest.mark.parametrize(
    "rows",
    [
        [("a", 1, 500), ("b", 0, 20)],
        [("a", 0.25, 30), ("a", 0.9, 50), ("b", 0.5, 40)],
        [("a", 0.71, 1), ("b", 0.33, 2)],
        [(arm, value / 3, 20) for arm in "ab" for value in range(4)],
    ],
)
def test_real_counts_are_not(start, rows):
    _, seen = start(history=pd.DataFrame(rows, columns=["arm", "value", "count"]))
    assert len(seen) == sum(count for *_, count in rows)


def test_an_item_counts_once_with_the_mean_of_its_repeats(start):
    once = long(*DRAWS, items=range(120))
    settings, seen = start(history=pd.concat([once] * 4 + [once.assign(value=0.0)]))
    assert not settings.paired
    assert np.sort(streams(seen)) == pytest.approx(np.sort(DRAWS) * 0.8)


@pytest.mark.parametrize("wide", [False, True])
def test_history_on_the_same_items_is_paired_and_shuffled(start, wide):
    history = long(DRAWS[0], 1 - DRAWS[0], items=[*range(60)] * 2).sort_values("value")
    if wide:
        history = history.pivot(index="item", columns="arm", values="value").sort_values("a").reset_index()
    settings, seen = start(history=history)
    a, b = np.array(streams(seen))
    assert settings.paired and a + b == pytest.approx(np.ones(60))
    assert abs(np.corrcoef(a, range(60))[0, 1]) < 0.4
    with pytest.raises(cpe.Error, match="same items"):
        start(history=history, paired=False)


def test_an_arm_may_have_dropped_out_but_may_not_skip_items(start):
    history = long(DRAWS[0], DRAWS[1, :20], items=[*range(60), *range(20)])
    settings, seen = start(history=history)
    assert settings.paired and streams(seen) == streams(history)
    with pytest.raises(cpe.Error, match="share some items and not others"):
        start(history=history.drop(index=65))


@pytest.mark.parametrize("other", [DRAWS[0] ** 2, 1 - DRAWS[0].round()])
def test_shared_items_show_even_without_their_names(start, other):
    with pytest.raises(cpe.Error, match="depend on each other"):
        start(history=long(DRAWS[0], other))
    assert len(start(history=long(DRAWS[0], other), paired=True)[1]) == 120


def test_a_paired_studys_observations_stay_paired(start):
    old = cpe.explore(
        cpe.TopK(["a", "b"], 1), lambda trial: trial.rng.random(), **SETTINGS, paired=True, budget=40
    )
    settings, seen = start(history=old.study.observations())
    assert settings.paired and streams(seen) == streams(old.study.observations())


def test_a_long_table_as_items(start):
    same = long([1] * 4, [1] * 4, items=list("pqrs") * 2)
    assert list(start(items=same)[0].items) == list("pqrs")
    with pytest.raises(cpe.Error, match="--unpaired"):
        start(items=same[:6])
    assert start(items=same[:6], paired=False)[0].items == {"a": list("pqrs"), "b": list("pq")}


def test_booleans_and_blanks_are_read(start):
    assert streams(start(history=long([True, None, False], [None, 0.5]))[1]) == [[1, 0], [0.5]]


@pytest.mark.parametrize("named", [False, True])
def test_a_blank_keeps_paired_arms_in_step(start, named):
    history = long(DRAWS[0], 1 - DRAWS[0], items=[*range(60)] * 2 if named else None)
    history.loc[[3, 70], "value"] = None
    assert np.sum(streams(start(history=history, paired=True)[1]), axis=0) == pytest.approx(np.ones(58))


LABELS = [3, 10, None, ("x", 1), 2.5, "", "Reply: ", "Reply:", "one\ntwo", "one two", "=1+1", "007", b"raw"]


@pytest.mark.parametrize("route", ["frame", "e.csv", "e.xlsx"])
def test_every_label_makes_the_round_trip(tmp_path, route):
    sets, path = cpe.TopK(LABELS, 1), tmp_path / "s.db"
    settings = {"goal": "max", "budget": 39, "algorithm": "uniform", "seed": 0}
    with cpe.explore(sets, lambda trial: trial.rng.random(), **settings, storage=path).study as old:
        history = first = old.observations()
    if route != "frame":
        history = tmp_path / route
        assert main(["export", str(path), "-o", str(history)]) == 0
    second = cpe.Study(sets, **settings, history=history).observations()
    before, after = (
        {value: arm for arm, value in seen[["arm", "value"]].to_numpy()} for seen in (first, second)
    )
    assert len(before) == 39
    assert [after[value] for value in sorted(after)] == [before[value] for value in sorted(before)]


def test_dictionaries_as_items_make_it_too():
    settings = SETTINGS | {"items": [{"question": n} for n in range(9)]}
    old = cpe.explore(
        cpe.TopK(["a", "b"], 1), lambda trial: trial.item["question"] / 9, **settings, budget=10
    )
    seen = cpe.Study(old.sets, **settings, history=old.study.observations()).observations()
    assert len(seen) == old.samples > 0
    assert seen["value"].tolist() == [item["question"] / 9 for item in seen["item"]]


def test_honest_history_raises_at_most_one_alarm_in_a_thousand():
    rng, alarms = np.random.default_rng(0), 0
    kinds = [
        rng.random,
        lambda n: rng.lognormal(0, 2, n),
        lambda n: rng.random(n) // 0.5,
        lambda n: rng.random(n) // 0.97,
    ]
    for run in range(4000):
        lengths = rng.integers(1, rng.choice([5, 30, 200]), rng.choice([2, 3, 12]))
        history = [kinds[run % 4](length) for length in lengths]
        alarms += guards.fault_in_order(history, range(len(history)), paired=False) is not None
    assert alarms <= 2
