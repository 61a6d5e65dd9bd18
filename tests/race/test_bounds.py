"""Every bound of every round against brute force, with a delta so small that none may fail."""

from itertools import combinations, product

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_solvers.arrays import OPEN, on_face, whole_face
from cpe_solvers.family import Optimum
from cpe_solvers.registry import resolve_solver
from tests.race.driver import rounds, start

DELTA = 1e-6


class Hasty(cpe.DecisionSet):
    """Two of five arms. It lists no sets, and until pressed gives the second best, with its excess."""

    arms = range(5)
    rows = np.array([np.isin(range(5), pair) for pair in combinations(range(5), 2)])

    def maximize(self, weights, fixed):
        return next(iter(self._ranked(weights, fixed)), None)

    def search(self, weights, fixed):
        if not len(ranked := self._ranked(weights, fixed)[:2]):
            return None
        return Optimum(ranked[-1], max(weights @ (1.0 * ranked[0] - ranked[-1]), 0.0))

    def refute(self, weights, fixed, floor):
        return None if (best := self.maximize(weights, fixed)) is None else Optimum(best)

    def list_sets(self, fixed, limit):
        return None

    def _ranked(self, weights, fixed):
        rows = self.rows[on_face(self.rows, fixed)]
        return rows[np.argsort(-(rows @ np.where(fixed == OPEN, weights, 0)))]


def licensed():
    """One or two of four arms. The first two need a licence, which costs 0.4."""
    rows = [({0: 1, 1: 1, "licence": -2}, None, 0), (dict.fromkeys(range(4), 1), 1, 2)]
    return cpe.BinaryProgram(range(4), rows, {"licence": (0, 1, True)}, known={"licence": -0.4}, goal="max")


FAMILIES = {
    "one of five": lambda: cpe.TopK(range(5), 1),
    "a crowd": lambda: cpe.TopK(range(24), 1),
    "a search": lambda: cpe.TopK(range(60), 1),
    "a search for the worst": lambda: cpe.TopK(range(60), 59),
    "too many to list": lambda: cpe.TopK(range(16), 7),
    "subsets": lambda: cpe.Subset(range(3)),
    "a grid": lambda: cpe.Assignment(list(np.ndindex(3, 3))),
    "paths": lambda: cpe.Path(list(combinations(range(4), 2)), 0, 3),
    "a tree with a bridge": lambda: cpe.SpanningTree([*combinations(range(4), 2), (3, 4)]),
    "a hasty oracle": Hasty,
    "known terms": lambda: licensed().for_goal(1),
}
MODELS = ["bounded", "pool", "sub-Gaussian", "normal"]


class Problem:
    """A table of values, the race on it, and each set's true loss. The values are `unit × (offset + x)`."""

    def __init__(self, family, model, paired, seed=0, unit=1.0, offset=0.0, constant=(), **settings):
        sets, rng = FAMILIES[family](), np.random.default_rng(seed)
        count, length = len(sets.arms), 150 if "pool" in model else 1500
        means, varies = rng.uniform(0.1, 0.9, count), ~np.isin(range(count), constant)
        luck = rng.random((1 if paired else count, length))
        if model in ("sub-Gaussian", "normal"):
            table = means[:, None] + 0.3 * rng.choice([-1, 1], (count, 1)) * rng.normal(size=luck.shape)
        else:
            table = 1.0 * (luck < means[:, None])
        table = np.where(varies[:, None], table, means[:, None])
        ends = cpe.Bounded(*(unit * (offset + np.where(varies, end, means)) for end in (0, 1)))
        noises = {"bounded": ends, "pool": ends, "sub-Gaussian": cpe.SubGaussian(0.3 * unit * varies)}
        noise = (noises | {"normal": cpe.Normal()}).get(model, cpe.Empirical())
        if "pool" in model:
            means, settings["pool_sizes"] = table.mean(axis=1), np.full(count, length)
        settings = {"supply": np.full(count, length), "paired": paired, "min_round": 12 * count} | settings
        self.start = lambda: start(sets, noise, DELTA, **settings)
        self.race, self.table = self.start(), unit * (offset + table)
        self._rows = [iter(row) for row in self.table]  # the race's tally does not count missing cells

        self.sets = Hasty.rows if family == "a hasty oracle" else sets.list_sets(whole_face(count), 20_000)
        worth = self.sets @ means + offset * (self.sets.sum(axis=1) - self.sets[0].sum())
        worth -= 0.4 * self.sets[:, :2].any(axis=1) * sets.has_known
        self.losses = unit * (worth.max() - worth - 1e-12 - 1e-14 * abs(offset))

    def rounds(self):
        return rounds(self.race, lambda arms, _: np.array([next(self._rows[arm]) for arm in arms]), np.inf)

    def check_every_round(self):
        """Runs to the end, and says whether that is a certificate."""
        race, sets, losses, rng = self.race, self.sets, self.losses, np.random.default_rng(0)
        for *_, finding in self.rounds():
            face = on_face(sets, finding.fixed)
            assert losses[face].min() <= 0
            assert losses[face & (sets == finding.best).all(axis=1)].item() <= finding.max_loss
            other = rng.choice(np.flatnonzero(face))
            assert losses[other] <= race.loss_bound(sets[other])
            if (losses <= 0).sum() == 1 and (bounds := race.arm_bounds(sets[other])) is not None:
                assert (losses[other] <= bounds[sets[other] != sets[losses.argmin()]]).all()
            assert race.round < 1000
        return race.finding.max_loss <= race.task.tolerance


both_ways = pytest.mark.parametrize("paired", [False, True], ids=["independent", "paired"])


@both_ways
@pytest.mark.parametrize(
    ("family", "model"), [case for case in product(FAMILIES, MODELS) if "search" not in case[0]]
)
def test_every_loss_is_within_its_bound(family, model, paired):
    problem = Problem(family, model, paired, MODELS.index(model), tolerance=0.2)
    assert problem.check_every_round() or problem.race.finding.max_loss < 1


def test_that_check_fails_if_the_noise_is_understated():
    problem = Problem("a grid", "sub-Gaussian", paired=False)
    problem.table += np.random.default_rng(0).normal(0, 30, problem.table.shape)
    with pytest.raises(AssertionError):
        problem.check_every_round()


@both_ways
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("unit", "offset"), [(1e-60, 0), (1e60, 0), (1, 1e9)])
def test_units_and_offsets_break_no_bound(unit, offset, model, paired):
    assert Problem("a grid", model, paired, 1, unit, offset, tolerance=0.2 * unit).check_every_round()


@both_ways
@pytest.mark.parametrize("model", MODELS[:3])
@pytest.mark.parametrize("family", ["subsets", "one of five"])
def test_constant_arms_break_no_bound(family, model, paired):
    assert Problem(family, model, paired, constant=[0, 2], tolerance=0.1).check_every_round()


@pytest.mark.parametrize(
    ("family", "model"), [*product(["a search"], MODELS), *product(["a search for the worst"], MODELS[::2])]
)
def test_promotions_break_no_bound(family, model):
    problem = Problem(family, model, paired=False, tolerance=0.25, min_round=1)
    assert any(
        "promoted" in plan.notes
        for plan, *_ in Problem(family, model, False, tolerance=0.25, min_round=1).rounds()
    )
    assert problem.check_every_round()


def test_a_search_with_a_constant_arm_ends_in_tiny_units():
    problem = Problem("a search", "sub-Gaussian", False, unit=1e-15, constant=[0], tolerance=0.25e-15)
    assert problem.check_every_round()


@pytest.mark.parametrize("model", MODELS[:2])
@pytest.mark.parametrize("family", ["one of five", "too many to list", "paths", "a hasty oracle"])
def test_cells_that_are_missing_where_it_misleads_most_break_no_bound(family, model):
    problem = Problem(family, model, paired=True, min_round=400)
    best = problem.sets[problem.losses.argmin()]
    problem.table[problem.table == best[:, None]] = np.nan
    assert not problem.check_every_round()


@both_ways
@pytest.mark.parametrize("family", ["a crowd", "a grid"])
def test_paused_arms_catch_up_when_the_tolerance_is_lowered(family, paired):
    problem = Problem(family, "pool", paired, tolerance=0.3)
    assert problem.check_every_round()
    problem.race.task.tolerance = 0.001
    assert problem.check_every_round()


@pytest.mark.parametrize(
    ("family", "model", "paired"),
    [
        *product(["a crowd", "too many to list", "a hasty oracle"], ["pool", "normal"], [True]),
        *product(["one of five", "paths"], ["empirical"], [False, True]),
        ("known terms", "bounded", True),
        ("a search", "bounded", False),
    ],
)
def test_stored_plans_and_findings_rebuild_the_same_run_without_the_oracle(family, model, paired):
    problem = Problem(family, model, paired, tolerance=0.1)
    if model == "empirical":
        problem.table[:, 210] = np.linspace(-1, 2, len(problem.table))  # revokes the working range
    facts = list(problem.rounds())
    for cut in np.linspace(1, len(facts) - 1, 4, dtype=int):
        replayed = problem.start()
        for plan, values, finding in facts[:cut]:
            replayed.absorb(plan, values)
            replayed.adopt(finding)
        assert replayed.oracle.stats.oracle_calls == 0
        plan, values, finding = facts[cut]
        again = replayed.plan()
        np.testing.assert_equal((again.arms, again.counts, again.notes), (plan.arms, plan.counts, plan.notes))
        replayed.absorb(plan, values)
        again = replayed.judge()
        np.testing.assert_equal((again.best, again.fixed), (finding.best, finding.fixed))
        assert again.max_loss == pytest.approx(finding.max_loss)


@pytest.mark.parametrize("model", MODELS[:2])
def test_a_constant_arm_may_have_missing_cells(model):
    problem = Problem("one of five", model, paired=True, constant=[4], tolerance=0.01)
    problem.table[4, 0] = np.nan
    assert problem.sets[problem.losses.argmin(), 4]
    assert problem.check_every_round()


@pytest.mark.parametrize("family", ["a tree with a bridge", "a grid"])
def test_a_named_solver_breaks_no_bound_of_a_paired_run(family):
    problem = Problem(family, "bounded", paired=True, tolerance=0.2)
    problem.race.task.solver = resolve_solver("screen")
    assert problem.check_every_round()


@pytest.mark.parametrize("family", ["too many to list", "a hasty oracle"])
def test_a_pruned_run_goes_on_to_ever_lower_tolerances(family):
    for seed in range(3):
        problem = Problem(family, "pool", True, seed)
        for tolerance in 1.0, 0.5, 0.25, 0.1, 0.05, 0.001:
            problem.race.task.tolerance = tolerance
            assert problem.check_every_round() or family == "a hasty oracle"


@both_ways
@pytest.mark.parametrize("family", ["one of five", "too many to list", "paths"])
def test_the_bounds_hold_at_the_end_of_a_log(family, paired):
    problem = Problem(family, "bounded", paired)
    problem.race.task.logged = problem.race.task.supply = np.full(len(problem.table), 60)
    problem.check_every_round()
    assert problem.race.finding.max_loss < problem.sets.sum(axis=1).max()


@pytest.mark.parametrize("sets", [licensed(), cpe.OracleSet(range(4), lambda w: w.argsort().argsort() > 1)])
def test_an_oracle_s_rounding_does_not_keep_an_exact_answer_from_its_certificate(sets):
    table = np.random.default_rng(0).random((4, 6))
    settings = {
        "goal": "max",
        "noise": cpe.Bounded(0, 1),
        "delta": 0.05,
        "items": range(6),
        "progress": False,
    }
    for seed in range(12):
        assert cpe.explore(sets, lambda trial: table[trial.arm, trial.item], seed=seed, **settings).certified
