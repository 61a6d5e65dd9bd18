"""On exact ties every set is best, so a fixed one may be excluded in at most a share delta of runs."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.stats import binom

import cpe_opt as cpe
from tests.race.driver import rounds, start

DELTA, RUNS = 0.01, 200
ALLOWED = binom.ppf(0.999, RUNS, DELTA)
GRID = cpe.Assignment(list(product(range(3), range(3))))
MATCHINGS = np.array(
    [[order[row] == column for row, column in GRID.arms] for order in permutations(range(3))]
)
SPREADS = np.linspace(0.5, 2, 9)


def pools(rng):
    items = rng.permuted(np.tile(np.linspace(0, 1, 400) ** 2, (9, 1)), axis=1)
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
    "normal": (cpe.Normal(), lambda rng: lambda arms, _: rng.normal(0, SPREADS[arms]), 30_000, {}),
    "pools": (cpe.Bounded(0, 1), pools, 3000, {"pool_sizes": np.full(9, 400)}),
}


def excludes(claim, best, shrink):
    rivals = MATCHINGS if claim.favourite is None else claim.favourite[None]
    region = claim.region
    leads = (1.0 * rivals - best) @ region.centre
    return (leads > shrink * ((rivals != best) @ region.radius + region.slack) + 1e-12).any()


@pytest.mark.parametrize("model", MODELS)
def test_a_best_set_stays_in_every_region_and_would_not_with_radii_30_percent_smaller(model):
    noise, source, samples, settings = MODELS[model]
    lost = lost_if_smaller = 0
    for seed in range(RUNS):
        best = MATCHINGS[seed % len(MATCHINGS)]
        race = start(GRID, noise, DELTA, min_round=samples // 25, **settings)
        excluded = excluded_if_smaller = False
        face = race.fixed
        for _, _, finding in rounds(race, source(np.random.default_rng(seed)), samples):
            claims = race.claims(face) if (face < 0).all() else []
            face = finding.fixed
            excluded |= (face == ~best).any() or any(excludes(claim, best, 1.0) for claim in claims)
            excluded_if_smaller |= any(excludes(claim, best, 0.7) for claim in claims)
        lost += excluded
        lost_if_smaller += excluded_if_smaller
    assert lost <= ALLOWED < lost_if_smaller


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
    race = start(cpe.TopK("abc", 1), cpe.SubGaussian(1))
    rng = np.random.default_rng(0)
    # Batch means as close as this keep changing the leader and never end the run.
    for _ in rounds(race, lambda arms, _: rng.normal(0, 0.01, len(arms)), 10**7):
        assert sum(terms.delta for terms in race.book.past) < 0.05
    assert sum(terms.favourite is not None for terms in race.book.past) > 5
