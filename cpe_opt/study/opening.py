"""Starting a study, or taking up a stored one."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import Any

from cpe_opt.sets.base import DecisionSet
from cpe_opt.study.journal import Journal
from cpe_opt.study.problem import Problem
from cpe_opt.study.settings import Settings
from cpe_opt.study.state import State
from cpe_solvers.errors import Error


def start(sets: DecisionSet, given: Mapping[str, Any], history: Any, storage: Any, record: bool) -> Journal:
    if storage is not None:
        raise Error("storage is not available yet")
    problem = Problem(sets, Settings(**{"goal": None, "seed": secrets.randbits(48), **given}), history)
    state = State(problem, problem.only_set(), record)
    if state.rounds.task.solver is not None:
        state.rounds.task.solver.check(sets)
    return Journal(state)


def open_stored(path: Any, sets: DecisionSet | None) -> Journal:
    raise Error("storage is not available yet")
