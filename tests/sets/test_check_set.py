"""`check_set` must catch each kind of fault, and listing must work for any oracle."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import cpe_opt as cpe
from cpe_opt.sets.search import constraints, counts
from cpe_opt.testing import FaultySet, check_set
from cpe_solvers.arrays import OPEN, OUT, on_face, whole_face
from cpe_solvers.family import Optimum
from tests.sets.structured_cases import AtMostTwo, subsets


def at_most(size):
    return constraints.binary(constraints.sums(np.zeros(5, int), np.arange(5), 5, 0, [size]))


def doubled_loss(self, weights, fixed):
    margins = AtMostTwo.margins(self, weights, fixed)
    return margins and replace(margins, loss=2 * margins.loss)


FAULTS = {
    "ignoring a fixed arm": {"maximize": lambda self, w, fixed: AtMostTwo.maximize(self, w, whole_face(5))},
    "is better by": {"maximize": lambda self, w, fixed: AtMostTwo.maximize(self, np.abs(w), fixed)},
    "a 0 or 1 for each arm": {"maximize": lambda self, w, fixed: [0, 3]},
    "search claims": {"search": lambda self, w, fixed: Optimum(self.maximize(-w, fixed))},
    "a loss of": {"margins": doubled_loss},
    "each of the 16 sets once": {"list_sets": lambda self, fixed, limit: np.eye(5, dtype=bool)},
    "not every set has 2 arms": {"common_size": lambda self: 2},
    "not a matroid": {"is_matroid": True},
    "log_set_counts allows 9 sets": {"log_set_counts": lambda self, _: counts.log_of([0, 5, 9, 9, 9])},
    "log_neighbour_counts allows 0": {"log_neighbour_counts": lambda self, _: counts.log_of([0, 5])},
    "linear description excludes": {"linear": lambda self: at_most(1)},
    "not a feasible set": {"linear": lambda self: at_most(3)},
    "LP beats every set": {"linear": lambda self: replace(at_most(2.5), is_hull=True)},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(FaultySet, match=message):
        check_set(type("Faulty", (AtMostTwo,), FAULTS[message])())


def test_a_sound_set_passes_without_its_family():
    check_set(type("Described", (AtMostTwo,), {"linear": lambda self: replace(at_most(2), is_hull=True)})())


def test_an_oracle_may_add_up_the_fixed_arms_too():
    def by_totals(self, weights, fixed):
        sets = np.array([s for s in product([False, True], repeat=5) if sum(s) <= 2])
        sets = sets[on_face(sets, fixed)]
        return sets[(sets @ weights).argmax()] if len(sets) else None

    check_set(type("Plain", (AtMostTwo,), {"maximize": by_totals})())


def forcing(bonus):
    """A user's oracle for the best three arms, which forces fixed arms with a bonus."""

    def maximize(self, weights, fixed):
        forced = weights + np.choose(fixed + 1, [0, -bonus(weights), bonus(weights)])
        chosen = np.isin(np.arange(7), np.argsort(-forced)[:3])
        return chosen if on_face(chosen, fixed) else None

    return type("Forcing", (cpe.DecisionSet,), {"arms": range(7), "maximize": maximize})()


@pytest.mark.parametrize("bonus", [lambda w: np.inf, lambda w: 2 * np.abs(w).sum() + 1])
def test_an_oracle_may_force_fixed_arms_with_a_bonus(bonus):
    check_set(forcing(bonus), subsets(range(7), 3))


def test_a_fault_names_the_weights_that_caused_it():
    def by_totals(self, weights, fixed):
        sets = AtMostTwo().list_sets(fixed, 99)
        return Optimum(sets[(sets @ weights).argmax()]) if len(sets) else None

    with pytest.raises(FaultySet, match="1e18 on the fixed arms"):
        check_set(type("Plain", (AtMostTwo,), {"search": by_totals, "list_sets": AtMostTwo().list_sets})())
    with pytest.raises(FaultySet, match="bonus that forces a fixed arm must grow"):
        check_set(forcing(lambda w: 1e6))


def test_the_expected_family_reveals_missing_sets():
    with pytest.raises(FaultySet):
        check_set(cpe.TopK(range(4), 2), subsets(range(4), 2) + subsets(range(4), 3))


class Hasty(AtMostTwo):
    """Its search stops at the first set that it sees."""

    calls = 0

    def search(self, weights, fixed):
        self.calls += 1
        first = self.maximize(np.zeros(5), fixed)
        return None if first is None else Optimum(first, excess=float(np.abs(weights[fixed == OPEN]).sum()))


def test_listing_is_complete_with_an_inexact_search():
    assert len(np.unique(Hasty().list_sets(whole_face(5), 16), axis=0)) == 16


@pytest.mark.parametrize("limit", [5, 16])
def test_listing_again_needs_no_oracle_call(limit):
    sets = Hasty()
    first, calls = sets.list_sets(whole_face(5), limit), sets.calls
    assert np.array_equal(sets.list_sets(whole_face(5), limit), first)
    assert sets.calls == calls


def test_a_listing_serves_its_smaller_faces_only():
    sets, fixed = Hasty(), whole_face(5)
    fixed[0] = OUT
    assert len(sets.list_sets(fixed, 99)) == 11
    calls, fixed[1] = sets.calls, OUT
    assert (len(sets.list_sets(fixed, 99)), sets.calls) == (7, calls)
    assert len(sets.list_sets(whole_face(5), 99)) == 16
