"""The figures show the result's own numbers, in the right places."""

import io
from itertools import combinations, product

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import cpe_opt as cpe
from cpe_opt.report.layout import place_nodes
from tests.report.runs import AWKWARD, MINUTES, ROADS, assignment, run, unstarted


def draw(plot, *arguments, **options):
    figure = plot(*arguments, figure=Figure(layout="constrained"), **options)
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return figure


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def marks(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


@pytest.mark.parametrize(("goal", "order"), [("max", "bdca"), ("min", "acdb")])
def test_arms_come_best_first_with_their_estimates_samples_and_states(goal, order):
    result = run(cpe.TopK(list("abcd"), 1), [1, 4, 2, 3], sigma=0.3, goal=goal)
    table = result.to_dataframe().set_index("arm").loc[list(order)]
    estimates, samples = draw(cpe.report.plot_arms, result).axes

    assert labels(estimates.yaxis) == list(order)
    assert estimates.yaxis_inverted()
    points = [[estimate, row] for row, estimate in enumerate(table["estimate"], 1)]
    assert marks(estimates)["chosen, settled"] == points[:1]
    assert sorted(marks(estimates)["ruled out"]) == sorted(points[1:])
    bars = sorted(samples.patches, key=lambda bar: bar.get_y())
    assert [bar.get_width() for bar in bars] == list(table["samples"])


def test_states_differ_in_more_than_colour():
    result = run(cpe.TopK(list("abcd"), 2), [9, 5, 5, 0], budget=200)
    lines = draw(cpe.report.plot_arms, result).axes[0].lines
    assert len({(line.get_marker(), line.get_markerfacecolor() == "white") for line in lines}) == 4


def test_without_delta_no_arm_is_called_settled_or_ruled_out():
    result = run(cpe.TopK(range(4), 1), delta=None, budget=100, algorithm="csar")
    assert set(marks(draw(cpe.report.plot_arms, result).axes[0])) == {"chosen", "not chosen"}


def test_arms_of_a_group_stay_together():
    result = run(cpe.PerGroup({"g": ["a", "b"], "h": ["c", "d"]}), [1, 3, 4, 2])
    assert labels(draw(cpe.report.plot_arms, result).axes[0].yaxis) == list("bacd")


@pytest.mark.parametrize("count", [56, 5000])
def test_among_many_arms_the_chosen_and_their_closest_rivals_have_names(count):
    means = np.random.default_rng(0).permutation(count)
    result = run(cpe.TopK(range(count), 3), means, budget=10 * count)
    named, _, overview, _ = draw(cpe.report.plot_arms, result).axes
    assert labels(named.yaxis) == [str(arm) for arm in np.argsort(-means)[:20]]
    assert sum(map(len, marks(overview).values())) == count


@pytest.mark.parametrize("goal", ["max", "min"])
def test_rivals_reach_from_their_estimates_to_their_bounds_beside_the_tolerance(goal):
    means = np.array([5, 5, 5, 1]) * (1 if goal == "max" else -1)
    result = run(cpe.TopK(list("abcd"), 1), means, sigma=1, goal=goal, tolerance=0.1, budget=150)
    rivals, [axes] = result.rivals(), draw(cpe.report.plot_rivals, result).axes
    assert labels(axes.yaxis) == list(rivals["arm"]) and marks(axes)["tolerance 0.1"][0][0] == 0.1
    running = rivals[rivals["status"] == "in the running"]
    lines = [[[-gap, row], [bound, row]] for row, gap, bound in running[["gap", "max_loss"]].itertuples()]
    assert lines and [line.tolist() for line in axes.collections[-1].get_segments()] == lines


def test_known_amounts_show_as_a_threshold_or_beside_the_estimates():
    above = run(cpe.Subset(list("abc")).plus(-1.5))
    assert marks(draw(cpe.report.plot_arms, above).axes[0])["threshold 1.5"][0][0] == 1.5
    assert set(labels(draw(cpe.report.plot_rivals, above).axes[0].yaxis)) == {"with a", "with b", "without c"}

    axes = draw(cpe.report.plot_arms, run(cpe.TopK(list("abc"), 1).plus({"a": 5}))).axes[0]
    assert labels(axes.yaxis) == list("acb")
    assert marks(axes)["plus its known amount"][0] == pytest.approx([5, 1], abs=0.2)


def test_progress_follows_the_trace():
    result = run(cpe.TopK(range(4), 2), [0, 1, 1, 2], sigma=0.5, tolerance=0.3)
    losses, open_arms = draw(cpe.report.plot_progress, result).axes
    bounds = [[point.samples, point.max_loss] for point in result.trace if 0 < point.max_loss < np.inf]
    assert len(bounds) > 2
    assert losses.lines[0].get_xydata().tolist()[: len(bounds)] == bounds
    assert open_arms.lines[0].get_ydata().tolist() == [4, *(point.open_arms for point in result.trace)]


def test_a_loss_bound_of_zero_stays_in_view():
    result = run(cpe.TopK(range(3), 1), sigma=0.5)
    axes = draw(cpe.report.plot_progress, result).axes[0]
    assert result.max_loss == 0
    assert axes.lines[0].get_ydata()[-1] == axes.get_ylim()[0]
    assert [text.get_text() for text in axes.texts] == ["0"]


@pytest.mark.parametrize(
    "sets",
    [
        assignment(),
        assignment().limit(dict.fromkeys(product("ab", "xyz"), 1), at_most=2),
        cpe.Assignment({left + right: (left, right) for left, right in product("ab", "xyz")}),
        cpe.PerGroup({group: list(product(group, "xyz")) for group in "ab"}),
    ],
    ids=["assignment", "limited", "labelled", "per-group"],
)
def test_a_grid_marks_the_chosen_cells_and_writes_each_count(sets):
    result = run(sets, [0, 5, 1, 2, 0, 7])
    axes = draw(cpe.report.plot_structure, result, "samples").axes[0]
    assert (labels(axes.yaxis), labels(axes.xaxis)) == (list("ab"), list("xyz"))
    assert np.round(marks(axes)["chosen, settled"]).tolist() == [[1, 0], [2, 1]]
    cells = sorted(axes.texts, key=lambda text: text.get_position()[::-1])
    assert [int(text.get_text()) for text in cells] == list(result.to_dataframe()["samples"])


@pytest.mark.parametrize(("goal", "darkest"), [("max", 5), ("min", 0)])
def test_the_best_estimate_is_darkest(goal, darkest):
    result = run(cpe.Biclique(list("ab"), list("xyz"), (1, 2)), goal=goal)
    image = draw(cpe.report.plot_structure, result).axes[0].images[0].get_array()
    assert image.sum(axis=2).argmin() == darkest


def test_a_graph_puts_the_chosen_edges_between_their_nodes_and_parts_parallel_ones():
    places = {"s": (0, 0), "a": (1, 1), "b": (2, 1), "t": (3, 0), "x": (0, 2), "y": (1, 2)}
    result = run(cpe.Path(ROADS, "s", "t"), MINUTES, goal="min")
    axes = draw(cpe.report.plot_structure, result, positions=places).axes[0]
    *others, casing, chosen = (lines for lines in axes.collections if isinstance(lines, LineCollection))

    ends = [[tuple(curve[0]), tuple(curve[-1])] for curve in casing.get_segments()]
    assert ends == [[places[node] for node in ROADS[road]] for road in ("last", "first", "middle")]
    curves = [curve for lines in (*others, chosen) for curve in lines.get_segments()]
    assert len({tuple(curve.mean(axis=0).round(6)) for curve in curves}) == len(ROADS)
    assert {text.get_text(): text.get_position() for text in axes.texts} == places


@pytest.mark.parametrize("side", [5, 30])
def test_the_layout_unfolds_a_lattice_from_left_to_right(side):
    node = np.arange(side * side).reshape(side, side)
    ends = np.vstack([np.column_stack([n[:-1].ravel(), n[1:].ravel()]) for n in (node, node.T)])
    points = place_nodes(ends, np.zeros(len(ends), bool), (0, node.size - 1))
    true = np.indices(node.shape).reshape(2, -1).T
    a, b = np.random.default_rng(0).integers(node.size, size=(2, 500))
    assert np.corrcoef(np.hypot(*(points[a] - points[b]).T), np.hypot(*(true[a] - true[b]).T))[0, 1] > 0.95
    assert (points[:, 0].argmin(), points[:, 0].argmax()) == (0, node.size - 1)


def test_a_tree_in_a_complete_graph_does_not_cross_itself():
    ends = np.array(list(combinations(range(12), 2)))
    sets = cpe.SpanningTree(ends.tolist())
    tree = sets.maximize(np.random.default_rng(0).random(len(ends)), np.full(len(ends), -1, np.int8))
    angle = np.arctan2(*place_nodes(ends, tree, None).T)
    chords = np.sort(angle[ends[tree]], axis=1)
    assert not any(a < c < b < d for (a, b), (c, d) in product(chords, chords))


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    "sets", [assignment(AWKWARD[:2], AWKWARD), cpe.SpanningTree(list(combinations(AWKWARD, 2)))], ids=repr
)
def test_names_are_not_read_as_mathematics(sets):
    for plot in (cpe.report.plot_arms, cpe.report.plot_structure):
        figure = draw(plot, unstarted(sets))  # parsing the first name would raise
        assert any(AWKWARD[0] in text.get_text() for text in figure.findobj(mpl.text.Text))


def test_the_default_figure_belongs_to_pyplot_and_settings_are_left_alone():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    before = dict(mpl.rcParams)
    figure = cpe.report.plot_arms(unstarted(assignment()))
    assert figure is pyplot.gcf()
    assert dict(mpl.rcParams) == before
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("sets", "options", "cause"),
    [
        (cpe.TopK(range(3), 1), {}, "neither a grid nor a graph"),
        (assignment(), {"shade": "cost"}, "shade must be"),
        (assignment(), {"positions": {}}, "path or a tree"),
        (cpe.Path(ROADS, "s", "t"), {"positions": {"b": (0, 0)}}, "node 't'"),
        (cpe.Path(ROADS, "s", "t"), {"positions": {"b": (0, np.nan)}}, "node 'b'"),
    ],
)
def test_bad_requests_name_their_cause(sets, options, cause):
    with pytest.raises(cpe.Error, match=cause):
        cpe.report.plot_structure(unstarted(sets), **options)
