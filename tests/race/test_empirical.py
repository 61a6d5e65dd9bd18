"""The race with no stated range, on values whose means lie in rare spikes."""

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_solvers.arrays import OPEN
from tests.race.driver import rounds, start

pytestmark = pytest.mark.parametrize("paired", [False, True], ids=["independent", "paired"])


def findings(sets, table, noise, paired, tolerance=0.1):
    supply = np.full(len(table), table.shape[1])
    race = start(sets, noise, paired=paired, tolerance=tolerance, supply=supply, min_round=8 * len(table))
    return race, [finding for *_, finding in rounds(race, lambda *cells: table[cells], np.inf)]


def wrong_runs(sets, levels, spike, noise, paired, runs=8):
    """The last arm has a spike one time in 20, which alone decides whether it is in the best set."""
    wrong = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        table = rng.uniform(-0.2, 0.2, (len(levels), 250)) + np.array(levels)[:, None]
        table[-1] += spike * (rng.random(250) < 0.05)
        last = findings(sets, table, noise, paired)[1][-1]
        wrong += last.max_loss <= 0.1 and last.best[-1] != (spike > 0)
    return wrong


@pytest.mark.parametrize(("levels", "spike"), [([0, 0.8], -32), ([0.8, 0], 32)])
def test_rare_spikes_of_either_sign_are_not_overlooked(levels, spike, paired):
    sets = cpe.TopK(range(2), 1)
    assert wrong_runs(sets, levels, spike, cpe.Empirical(), paired) <= 1
    assert wrong_runs(sets, levels, spike, cpe.Normal(), paired) > 1


@pytest.mark.parametrize(
    ("sets", "levels"),
    [
        (cpe.Subset(range(2)), [-1, -1]),
        (cpe.Path([(0, 1), (1, 2), (0, 2)], 0, 2), [0.4, 0.4, 0]),
        (cpe.TopK(range(5), 1), [0.8, 0.4, 0.4, 0, 0]),
    ],
    ids=["subsets", "paths", "one of five"],
)
def test_an_arm_is_not_dismissed_before_its_spikes_can_show(sets, levels, paired):
    assert wrong_runs(sets, levels, 32, cpe.Empirical(), paired) <= 2


def test_a_value_beyond_the_working_range_reopens_settled_arms(paired):
    table = np.random.default_rng(0).uniform(0, 0.4, (3, 2000)) + np.array([[0.0], [0.995], [1.0]])
    table[2, 500::40] = -60
    race, found = findings(cpe.TopK(range(3), 1), table, cpe.Empirical(), paired, tolerance=0.0)
    is_open = np.array([finding.fixed[0] == OPEN for finding in found])
    assert (is_open[1:] & ~is_open[:-1]).any()
    assert race.working_range().low[2] < -60
    assert race.finding.best.tolist() == [False, True, False]


def test_an_answer_rests_on_at_least_150_values(paired):
    table = np.random.default_rng(0).random((2, 1000)) + np.array([[0.0], [100.0]])
    race, found = findings(cpe.TopK(range(2), 1), table, cpe.Empirical(), paired)
    assert found[-1].max_loss <= 0.1
    assert 150 <= race.tally.counts[1] < 1000


@pytest.mark.parametrize("logged", [[12, 12], [12, 0]])
def test_a_short_log_dismisses_no_arm(logged, paired):
    table = np.random.default_rng(0).random((2, 300)) - 9
    race = start(cpe.Subset(range(2)), cpe.Empirical(), paired=paired, logged=np.array(logged))
    *_, (_, _, last) = rounds(race, lambda *cells: table[cells], np.inf)
    assert last.max_loss == 0
    assert race.tally.counts.min() >= 20


@pytest.mark.parametrize(("one_in", "least", "most"), [(2, 200, 200), (40, 400, 600), (190, 1000, 1000)])
def test_rarer_values_ask_for_up_to_five_times_as_many(one_in, least, most, paired):
    table = 1.0 * (np.arange(1500) % one_in == 0) + np.array([[0.0], [1000.0]])
    race, found = findings(cpe.TopK(range(2), 1), table, cpe.Empirical(), paired)
    assert found[-1].max_loss <= 0.1
    assert least <= race.tally.counts[1] <= most


def test_a_missing_value_asks_for_a_range(paired):
    with pytest.raises(cpe.Error, match="Bounded"):
        findings(cpe.TopK(range(2), 1), np.full((2, 300), np.nan), cpe.Empirical(), paired)
