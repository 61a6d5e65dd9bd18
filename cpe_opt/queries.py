"""Ask a disagreement test directly, and replay a run's queries on several tests."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cpe_opt.noise import by_label, is_labelled
from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import IN, OPEN, OUT, Face, Mask, Vector, whole_face
from cpe_solvers.errors import Error, require_amount
from cpe_solvers.feasibility import Feasibility, RegionFeasibility, SpaceFeasibility
from cpe_solvers.oracle import Oracle, Stats
from cpe_solvers.registry import resolve_solver
from cpe_solvers.solver import Decision, Query, Solver, Verdict
from cpe_solvers.version_space import Region, VersionSpace

if TYPE_CHECKING:
    import pandas as pd

# Totals of numbers up to this size cannot overflow.
_LARGEST = 1e290


@dataclass(frozen=True, slots=True)
class RecordedQuery:
    """A query that a run asked, with the family that it was about."""

    sets: DecisionSet
    query: Query | VersionSpace

    def put_to(self, solver: Solver, oracle: Oracle) -> Decision:
        if isinstance(self.query, Query):
            return solver.decide(oracle, self.query)
        return solver.decide_space(oracle, self.query)


@dataclass(frozen=True, eq=False)
class Disagreement(Mapping[Hashable, Verdict]):
    """Each arm's verdict. `witnesses` are sets verified to be in the version space."""

    verdicts: Mapping[Hashable, Verdict]
    leader: tuple[Hashable, ...]
    witnesses: tuple[tuple[Hashable, ...], ...]
    stats: Stats

    def __getitem__(self, arm: Hashable) -> Verdict:
        return self.verdicts[arm]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.verdicts)

    def __len__(self) -> int:
        return len(self.verdicts)


def disagreement(
    sets: DecisionSet,
    centre: ArrayLike | Mapping[Any, float],
    radius: ArrayLike | Mapping[Any, float],
    slack: float = 0.0,
    fixed: ArrayLike | Mapping[Any, bool] | None = None,
    solver: str | Solver = "auto",
) -> Disagreement:
    """For each arm, whether some set of the region's version space differs from the leader on it.

    `centre` and `radius` are in arm order, or map each arm to a number; `radius` may be one number.
    A pandas Series is read as a mapping.
    `fixed` maps arms to True (in) or False (out), or is an array of 1 (in), 0 (out) and -1 (open).
    Only NO is a promise. Fixed arms are NO.

    >>> import cpe_opt as cpe
    >>> answer = cpe.disagreement(cpe.TopK(["a", "b", "c"], 1), centre=[1.0, 0.9, 0.0], radius=0.1)
    >>> answer.leader, answer["b"].name, answer["c"].name
    (('a',), 'YES', 'NO')
    """
    if not isinstance(sets, DecisionSet):
        raise Error(f"sets must be a decision set, such as TopK(arms, k), not {type(sets).__name__}")
    if sets.has_known:
        raise Error("a region cannot hold a program's known terms; record a run and use compare instead")
    face = _face(sets, fixed)
    if isinstance(radius, int | float | np.number):
        radius = np.full(len(face), radius)
    require_amount("slack", slack)
    region = Region(
        _numbers(sets, face, "centre", centre, -_LARGEST) + (0 if sets.amounts is None else sets.amounts),
        _numbers(sets, face, "radius", radius, 0),
        float(slack),
    )
    test, oracle = resolve_solver(solver), Oracle(sets)
    test.check(sets)
    decision = test.decide(oracle, Query(region, face, worth=np.inf))

    def labels(chosen: Mask) -> tuple[Hashable, ...]:
        return tuple(sets.arms[arm] for arm in np.flatnonzero(chosen).tolist())

    verdicts = dict(zip(sets.arms, map(Verdict, decision.verdicts.tolist()), strict=True))
    return Disagreement(
        verdicts, labels(decision.leader), tuple(map(labels, decision.witnesses)), oracle.stats
    )


def compare(
    queries: Iterable[RecordedQuery], solvers: Iterable[str | Solver] | Mapping[str, str | Solver]
) -> pd.DataFrame:
    """Replay a run's queries on each solver, and return a row of totals for each.

    `yes`, `no` and `unknown` count open arms. `missed` counts those that the solver keeps and another
    rules out. `wrong_no` counts each NO that a verified set contradicts: anything but 0 is a fault.

    >>> import cpe_opt as cpe
    >>> result = cpe.explore(
    ...     cpe.TopK([0, 1, 2, 3], 2), lambda trial: trial.rng.normal(trial.arm),
    ...     goal="max", noise=cpe.SubGaussian(1), delta=0.05, tolerance=0.01, seed=0, record=True,
    ... )
    >>> cpe.compare(result.queries, ["enumerate", "ftpl"])["wrong_no"].tolist()
    [0, 0]
    """
    import pandas as pd

    recorded = list(queries) if isinstance(queries, Iterable) else []
    if not recorded or not all(isinstance(item, RecordedQuery) for item in recorded):
        raise Error(
            "queries must be the `queries` of a run made with record=True, and there must be some. "
            "A paired run on a family small enough to list asks none unless it names a solver"
        )
    tests = _named(solvers)
    for sets in {id(item.sets): item.sets for item in recorded}.values():
        for test in tests.values():
            test.check(sets)

    rows = []
    for item in recorded:
        decisions, work = {}, {}
        for name, test in tests.items():
            oracle, began = Oracle(item.sets), perf_counter()
            decisions[name] = item.put_to(test, oracle)
            work[name] = {"seconds": perf_counter() - began, **_counts(oracle.stats)}
        for name, tally in _cross_check(item, decisions).items():
            rows.append({"solver": name, "queries": 1, **work[name], **tally})
    return pd.DataFrame(rows).groupby("solver", sort=False).sum()


def _cross_check(item: RecordedQuery, decisions: Mapping[str, Decision]) -> dict[str, dict[str, int]]:
    """Count each solver's verdicts on one query, and hold its NOs against every solver's verified sets."""
    is_open = item.query.fixed == OPEN
    oracle, query = Oracle(item.sets), item.query
    problem: Feasibility = (
        RegionFeasibility(oracle, query) if isinstance(query, Query) else SpaceFeasibility(oracle, query)
    )
    claimed = {s.tobytes(): s for d in decisions.values() for s in (d.leader, *d.witnesses)}
    members = [
        chosen
        for chosen in claimed.values()
        if (chosen == item.query.fixed)[~is_open].all()
        and item.sets.search(np.zeros(len(chosen)), chosen.astype(np.int8)) is not None
        and problem.try_witness(chosen) == 0
    ]
    known = np.array(members + problem.witnesses, dtype=bool).reshape(-1, len(is_open))

    said_no = {name: is_open & (d.verdicts == Verdict.NO) for name, d in decisions.items()}
    wrong = {name: said_no[name] & (known != d.leader).any(axis=0) for name, d in decisions.items()}
    ruled_out = np.any([said_no[name] & ~wrong[name] for name in decisions], axis=0)
    return {
        name: {
            "yes": int((decision.verdicts == Verdict.YES).sum()),
            "no": int(said_no[name].sum()),
            "unknown": int((decision.verdicts == Verdict.UNKNOWN).sum()),
            "missed": int((ruled_out & ~said_no[name]).sum()),
            "wrong_no": int(wrong[name].sum()),
        }
        for name, decision in decisions.items()
    }


def _counts(stats: Stats) -> dict[str, int]:
    return {"oracle_calls": stats.oracle_calls, "solver_calls": stats.solver_calls, "cuts": stats.cuts}


def _named(solvers: Iterable[str | Solver] | Mapping[str, str | Solver]) -> dict[str, Solver]:
    if isinstance(solvers, Mapping):
        tests = {name: resolve_solver(solver) for name, solver in solvers.items()}
    else:
        tests = {}
        for solver in (
            solvers if isinstance(solvers, Iterable) and not isinstance(solvers, str) else [solvers]
        ):
            name = solver if isinstance(solver, str) else type(solver).__name__
            tests[f"{name} #{len(tests) + 1}" if name in tests else name] = resolve_solver(solver)
    if not tests:
        raise Error("solvers must name at least one solver")
    return tests


def _face(sets: DecisionSet, fixed: ArrayLike | Mapping[Any, bool] | None) -> Face:
    if fixed is None:
        return whole_face(len(sets.arms))
    face = _array(sets, "fixed", fixed, OPEN)
    if not np.isin(face, (OPEN, OUT, IN)).all():
        raise Error("fixed must hold only 1 or True (in), 0 or False (out) and -1 (open)")
    return face.astype(np.int8)


def _numbers(
    sets: DecisionSet, face: Face, name: str, given: ArrayLike | Mapping[Any, float], least: float
) -> Vector:
    """One number for each open arm, and 0 for each fixed one, which needs none."""
    values = np.where(face == OPEN, _array(sets, name, given, np.nan), 0.0)
    if len(bad := np.flatnonzero(~((values >= least) & (values <= _LARGEST)))):
        raise Error(
            f"{name} needs a number from {least:g} to {_LARGEST:g} for arm {sets.arms[bad[0]]!r}, "
            f"not {values[bad[0]]}"
        )
    return values


def _array(sets: DecisionSet, name: str, given: Any, default: float) -> Vector:
    """In arm order, with `default` for the arms that a mapping leaves out."""
    if is_labelled(given):
        entries = by_label(given, name)
        given = [entries.pop(arm, default) for arm in sets.arms]
        if entries:
            raise Error(f"{name} names {next(iter(entries))!r}, which is not an arm")
    try:
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise Error(f"{name} must hold numbers: {error}") from error
    if values.shape != (len(sets.arms),):
        raise Error(
            f"{name} must have one entry for each of the {len(sets.arms)} arms, not shape {values.shape}"
        )
    return values
