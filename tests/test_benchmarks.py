"""The benchmarks of the default algorithm run in their quick mode, and their peers keep their promises."""

import runpy
import sys

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import problems
from benchmarks.peers import independent, paired

DELTA = 0.2


def run_script(name, folder, monkeypatch, *options):
    monkeypatch.setattr(sys, "argv", [name, "--quick", "--results", str(folder), *options])
    runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)


@pytest.mark.parametrize(
    ("name", "part", "expected"),
    [
        ("samples", "fixed", "| two-arms |"),
        ("samples", "fresh", "| **all** | 0/"),
        ("samples", "structured", "| 0/2 |"),
        ("samples", "rounds", "| matching-10 |"),
        ("pairing", "paired", "| maintenance |"),
        ("pairing", "pool", "| best-of-2 |"),
        ("pairing", "empirical", "| exponential |"),
        ("programs", "oracle", "| assignment-10 |"),
        ("programs", "nodes", "| projects-80 |"),
        ("speed", "sample_time", "| maintenance |"),
        ("speed", "time", "| matching-10 |"),
        ("speed", "scale", "| yes |"),
    ],
)
def test_the_quick_mode_prints_its_tables(name, part, expected, tmp_path, monkeypatch, capsys):
    run_script(name, tmp_path, monkeypatch, "--part", part)
    assert expected in capsys.readouterr().out


def assert_rarely_wrong(wrong):
    assert np.sum(wrong) <= binom.ppf(0.999, len(wrong), DELTA)


LAWS = {
    "gaussian": lambda gaps: independent.Gaussian(np.array(gaps)),
    "coins": lambda gaps: problems.binomial([0, 1], 0.3 + np.array(gaps)),
}


@pytest.mark.parametrize("peer", [independent.lucb, independent.race])
@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("gaps", "k"), [([0, 0.101], 1), ([0, 0, 0, 0.101, 0.3], 2)])
def test_an_independent_peer_is_right_when_rivals_are_just_outside_the_tolerance(peer, law, gaps, k):
    _, chosen = peer(LAWS[law](gaps), k, 0.1, DELTA, 0.3, 300, seed=0)
    assert_rarely_wrong(chosen.min(axis=1) != len(gaps) - k)


@pytest.mark.parametrize("law", LAWS)
def test_the_mixtures_lower_bound_holds_at_all_times_and_is_not_idle(law):
    law, rng, runs = LAWS[law]([0.0]), np.random.default_rng(0), 1000
    mixture = independent.Mixture(0.5, law.largest_stake)
    bets, missed = 0, np.zeros(runs, bool)
    for step in range(1, 100):
        counts = np.full(runs, 4)
        bets += law.draw(rng, np.zeros(runs, int), counts, np.full(runs, 0.4), mixture.stakes)[2]
        missed |= mixture.lower_bound(bets, step * counts, DELTA) > law.means[0]
    assert_rarely_wrong(missed)
    assert missed.mean() > DELTA / 3


def test_the_race_takes_about_what_a_likelihood_ratio_test_that_knows_the_gap_takes():
    samples, _ = independent.race(independent.Gaussian(np.array([0.2, 0])), 1, 0, 0.05, 0.1, 500, seed=0)
    wald = 2 * np.log(1 / 0.05) / (0.2**2 / 4)
    assert wald < samples.mean() < 1.4 * wald


def correlated(gaps, rows=4000):
    rng = np.random.default_rng(0)
    values = rng.normal(0, 0.1, (rows, len(gaps))) + rng.normal(0, 0.05, (rows, 1))
    return 0.5 + values - values.mean(axis=0) + gaps


@pytest.mark.parametrize(
    "peer",
    [
        lambda table, rng: paired.kim_nelson(table, 0.02, DELTA, 10, rng),
        lambda table, rng: paired.betting_race(table, 1, 0.02, DELTA, 1.0, rng),
    ],
)
def test_a_paired_peer_is_right_when_rivals_are_just_outside_the_tolerance(peer):
    table, rng = correlated([0, 0, 0.0201]), np.random.default_rng(0)
    assert_rarely_wrong([list(peer(table, rng)[1]) != [2] for _ in range(100)])


def test_the_betting_race_finds_the_best_of_a_pool_in_a_near_tie():
    table, rng = correlated([0, 1e-6, 0.2, -0.2], rows=200), np.random.default_rng(0)
    runs = [paired.betting_race(table, 2, 0, DELTA, 1.0, rng, pool=True) for _ in range(60)]
    assert_rarely_wrong([set(chosen) != {1, 2} for _, chosen in runs])
    assert max(samples for samples, _ in runs) < table.size
