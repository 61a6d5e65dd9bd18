"""Brute force needs small families, and those never reach the limits on work. These fixtures lower them."""

import pytest

from cpe_opt.sets.path import bounded, cyclic
from cpe_opt.sets.search import branching, knapsack, lagrangian, program

LITTLE_WORK = {
    program: dict.fromkeys(["FIRST_NODES", "QUICK_NODES", "LEADER_NODES", "SCREENING_NODES", "DIVE"], 1),
    branching: {"PROBING_NODES": 1},
    lagrangian: {"NODES": 1},
    knapsack: {"MOST_CHOICES": 10},
    bounded: {"VISITS": 1, "SEARCH_STEPS": -2},
}
NO_LISTING = {
    program: {"list_solutions": lambda *_: None},
    lagrangian.Priced: {"list_sets": lambda *_: None},
    knapsack: {"WHOLE": 0, "CORES": (2, 5)},
    cyclic: {"SOME_CYCLES": -1},
}


@pytest.fixture
def replace(monkeypatch):
    def replace(owner, **values):
        for name, value in values.items():
            monkeypatch.setattr(owner, name, value)

    return replace


@pytest.fixture
def no_listing(replace):
    """Every search runs as on a face that is too large to list, or to take whole."""
    for owner, values in NO_LISTING.items():
        replace(owner, **values)


@pytest.fixture
def little_work(no_listing, replace):
    """And our own searches stop at once, which leaves wide bounds or the work to a solver."""
    for owner, values in LITTLE_WORK.items():
        replace(owner, **values)


@pytest.fixture(params=["no_listing", "little_work"])
def any_work(request):
    request.getfixturevalue(request.param)
