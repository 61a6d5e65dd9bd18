"""What holds for each of the paper's algorithms and the baselines."""

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_solvers.oracle import Stats
from tests.algorithms.loop import WITH_BUDGET, WITH_DELTA, finish, gaussian, rounds, start
from tests.theory.families import SMALL, all_sets, grid, random_means

each_family = pytest.mark.parametrize("sets", [make() for make in SMALL.values()], ids=SMALL)
MODES = [(name, {"delta": 0.05}) for name in WITH_DELTA] + [(name, {"budget": 400}) for name in WITH_BUDGET]


def on_face(listed, fixed):
    return listed[((listed == fixed) | (fixed < 0)).all(axis=1)]


@each_family
@pytest.mark.parametrize("name", WITH_DELTA)
def test_every_loss_bound_holds_until_certified(name, sets):
    means, listed = random_means(sets, 1), all_sets(sets)
    sigma = np.linspace(0.02, 0.15, len(means))
    algorithm = start(name, sets, cpe.SubGaussian(sigma, (0, 1)), delta=0.01, tolerance=0.1)
    assert algorithm.loss_bound(listed[0]) == np.inf
    top = (listed @ means).max()
    for _, _, finding in rounds(algorithm, gaussian(means, sigma, 0)):
        remaining = on_face(listed, finding.fixed)
        assert (remaining == finding.best).all(axis=1).any()
        assert (remaining @ means).max() == pytest.approx(top)
        assert top - finding.best @ means <= finding.max_loss + 1e-12
        other = remaining[algorithm.round % len(remaining)]
        assert top - other @ means <= algorithm.loss_bound(other) + 1e-12
    assert algorithm.finding.max_loss <= 0.1


@each_family
@pytest.mark.parametrize("name", WITH_BUDGET)
def test_a_budget_is_kept_and_the_answer_is_feasible(name, sets):
    means, listed = random_means(sets, 2), all_sets(sets)
    for budget, sigma in [(len(means) + 1, 3), (3 * len(means) + 2, 3), (997, 3), (997, 1e-3)]:
        algorithm = start(name, sets, budget=budget)
        for _, _, finding in rounds(algorithm, gaussian(means, sigma, budget)):
            assert (on_face(listed, finding.fixed) == finding.best).all(axis=1).any()
            assert finding.max_loss is None
        assert algorithm.tally.counts.sum() <= budget
    assert algorithm.finding.best @ means == pytest.approx((listed @ means).max())


@pytest.mark.parametrize(("name", "settings"), MODES)
def test_stored_rounds_rebuild_the_state_without_an_oracle(name, settings):
    first, second = (start(name, grid(3, 3), **settings) for _ in range(2))
    for plan, values, finding in rounds(first, gaussian(np.eye(3).ravel() * 2 - 1, 1, 0)):
        for _ in range(2):
            again = second.plan()
            assert (again.arms.tolist(), again.counts.tolist()) == (plan.arms.tolist(), plan.counts.tolist())
        second.oracle.stats = Stats()
        second.absorb(plan, values)
        second.adopt(finding)
        assert second.oracle.stats == Stats()


@pytest.mark.parametrize(("name", "settings"), MODES)
@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-9), (1e9, 1000)])
def test_units_do_not_matter(name, settings, offset, unit):
    def run(offset, unit):
        noise = cpe.SubGaussian(unit * 0.3, (offset - unit, offset + unit))
        algorithm = start(name, cpe.TopK(range(6), 2), noise, **settings)
        draw = gaussian(offset + unit * np.linspace(1, -1, 6), unit * 0.3, 0)
        return finish(algorithm, draw).best.tolist(), algorithm.tally.counts.tolist()

    assert run(offset, unit) == run(0, 1)


@pytest.mark.parametrize(("name", "settings"), MODES)
def test_through_explore_when_minimising(name, settings):
    result = cpe.explore(
        grid(3, 3),
        lambda trial: trial.rng.normal(0.8 * (trial.arm[0] != trial.arm[1]), 0.2),
        goal="min",
        noise=cpe.SubGaussian(0.2, means_within=(0, 1)),
        algorithm=name,
        seed=0,
        progress=False,
        **{"budget": 10_000} | settings,
    )
    assert sorted(result.best) == [(0, 0), (1, 1), (2, 2)]
    assert result.certified == ("delta" in settings)


@pytest.mark.parametrize("name", WITH_DELTA)
def test_min_round(name):
    algorithm = start(name, cpe.TopK(range(5), 2), delta=0.05, min_round=64)
    sizes = [plan.counts.sum() for plan, _, _ in rounds(algorithm, gaussian([1, 1, 0, 0, -1], 1, 0))]
    assert min(sizes) >= 64


@pytest.mark.parametrize(
    ("names", "settings", "cause"),
    [
        (["disagreement", "refined", "clucb"], {"budget": 99}, "needs delta"),
        (["accept-reject", "csar", "challenger"], {"budget": 99, "delta": 0.1}, "takes no delta"),
        (WITH_DELTA, {"delta": 0.1, "noise": cpe.Normal()}, "noise of known size"),
        (["disagreement"], {"delta": 0.1, "noise": cpe.SubGaussian(1)}, "means' range"),
        (["accept-reject"], {"budget": 99, "noise": cpe.SubGaussian(1)}, "means' range"),
        (WITH_DELTA, {"delta": 0.1, "pool_sizes": np.full(20, 9)}, "with items"),
        (WITH_BUDGET[:3], {"budget": 99, "pool_sizes": np.full(20, 9)}, "with items"),
        (WITH_DELTA, {"delta": 0.1, "rounds": 5}, "with rounds"),
        (WITH_DELTA, {"delta": 0.1, "supply": np.full(20, 9)}, "with items"),
        (WITH_DELTA, {"delta": 0.1, "paired": True}, "with paired values; use .race"),
        (["accept-reject", "csar"], {"budget": 99, "paired": True}, "with paired values; use .challenger"),
        (WITH_DELTA, {"delta": 0.1, "noise": cpe.Empirical()}, "noise of known size"),
        (["challenger"], {"max_cost": 9, "price": np.zeros(20)}, "needs an end"),
        (WITH_BUDGET[:3], {"budget": 19}, "budget of at least 2[01]"),
        (WITH_BUDGET[:3], {"max_cost": 99, "price": np.ones(20)}, "needs a budget"),
        (["challenger"], {}, "needs an end"),
        (["refined"], {"delta": 0.1}, "lists every set"),
        (["accept-reject", "csar"], {"budget": 10**6, "sets": cpe.TopK(range(20_001), 1)}, "at most 20,000"),
    ],
)
def test_refusals_name_the_cause(names, settings, cause):
    for name in names:
        with pytest.raises(cpe.Error, match=cause):
            start(name, **{"sets": cpe.TopK(range(20), 10)} | settings)
