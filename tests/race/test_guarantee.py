"""On exact ties every set is best, so a fixed one may be excluded in at most a share delta of runs."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.stats import binom

import cpe_opt as cpe
from tests.race.driver import rounds, start

DELTA, RUNS = 0.01, 120
# Averaging over the six matchings leaves so little noise that the promised rate itself can be the line.
ALLOWED = DELTA * RUNS
GRID = cpe.Assignment(list(product(range(3), range(3))))
MATCHINGS = np.array(
    [[order[row] == column for row, column in GRID.arms] for order in permutations(range(3))]
)
SPREADS = np.linspace(0.5, 2, 9)


def pools(rng):
    items = rng.permuted(np.tile(np.arange(1000) % 3 // 2, (9, 1)), axis=1)
    return lambda arms, positions: items[arms, positions]


# The noise model, its source of values, the samples in a run, and other settings.
MODELS = {
    "sub-Gaussian": (
        cpe.SubGaussian(SPREADS),
        lambda rng: lambda arms, _: rng.normal(0, SPREADS[arms]),
        3000,
        {},
    ),
    "bounded": (cpe.Bounded(0, 1), lambda rng: lambda arms, _: 1.0 * (rng.random(len(arms)) < 0.2), 6000, {}),
    "normal": (cpe.Normal(), lambda rng: lambda arms, _: rng.normal(0, SPREADS[arms]), 300_000, {}),
    "pools": (cpe.Bounded(0, 1), pools, 6000, {"pool_sizes": np.full(9, 1000)}),
}


# The proof allows any shares and stakes. The defaults hold back so much of delta that they would hide
# a radius that is too small, so these two risk all of it at once.
BOLD = {
    "counted": {"COUNTED_SHARE": 0.33, "WORTH_BACKING": 2},
    "favourite": {
        "COUNTED_SHARE": 1e-4,
        "CAUTION": 2.5,
        "PAUSE": 2,
        "Staking._favourite_share": lambda staking: 0.99 * (staking._age > 10),
    },
}


def excluded(claim, shrink):
    """Which of the matchings the claim rules out."""
    changes = 1.0 * (MATCHINGS if claim.favourite is None else claim.favourite[None])[:, None] - MATCHINGS
    region = claim.region
    return (changes @ region.centre > shrink * (abs(changes) @ region.radius + region.slack) + 1e-12).any(
        axis=0
    )


def runs_that_lose_a_set(model):
    """With the true radii and with radii 30% smaller, each averaged over the choice of set."""
    noise, source, samples, settings = MODELS[model]
    lost = np.zeros((RUNS, 2, len(MATCHINGS)), dtype=bool)
    for seed in range(RUNS):
        race = start(GRID, noise, DELTA, min_round=samples // 25, **settings)
        for _ in rounds(race, source(np.random.default_rng(seed)), samples):
            lost[seed] |= (race.fixed == ~MATCHINGS).any(axis=1)
            for claim in race.claims(race.fixed) if (race.fixed < 0).all() else []:
                lost[seed] |= [excluded(claim, 1.0), excluded(claim, 0.7)]
    return lost.mean(axis=2).sum(axis=0)


@pytest.mark.parametrize("model", MODELS)
def test_a_best_set_is_rarely_lost(model):
    assert runs_that_lose_a_set(model)[0] <= ALLOWED


@pytest.mark.parametrize("bets", BOLD)
@pytest.mark.parametrize("model", MODELS)
def test_it_is_rarely_lost_with_all_of_delta_at_risk_but_often_with_smaller_radii(model, bets, monkeypatch):
    for name, value in BOLD[bets].items():
        monkeypatch.setattr(f"cpe_opt.algorithms.race.staking.{name}", value)
    lost, lost_with_smaller_radii = runs_that_lose_a_set(model)
    assert lost <= ALLOWED < lost_with_smaller_radii


@pytest.mark.parametrize("tolerance", [0.0, 0.3])
def test_the_loss_bound_holds_at_every_round_for_every_set(tolerance):
    broken = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        means = rng.random(9) / 2
        race = start(GRID, cpe.SubGaussian(1), 0.1, tolerance=tolerance, min_round=100)
        losses, held = (MATCHINGS @ means).max() - MATCHINGS @ means, True
        for _, _, finding in rounds(race, lambda arms, _: rng.normal(means[arms]), 2000):  # noqa: B023
            for chosen, loss in zip(MATCHINGS, losses, strict=True):
                held &= (finding.fixed == ~chosen).any() or loss <= race.loss_bound(chosen)
        broken += not held
    assert broken <= binom.ppf(0.99, 30, 0.1)


def test_the_bets_never_use_up_delta_even_in_an_endless_tie():
    race = start(cpe.TopK(list("abc"), 1), cpe.SubGaussian(1))
    rng = np.random.default_rng(0)
    # Batch means as close as this keep changing the leader and never end the run.
    for _ in rounds(race, lambda arms, _: rng.normal(0, 0.01, len(arms)), 10**7):
        assert sum(terms.delta for terms in race.book.past) < 0.05
    assert sum(terms.favourite is not None for terms in race.book.past) > 5
