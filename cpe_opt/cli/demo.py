"""`cpe-opt demo`: a small simulated problem, solved and then checked against the truth."""

from itertools import permutations
from math import factorial
from typing import Any

from cpe_opt.cli.options import JSON, SOLVER, option
from cpe_opt.cli.output import aligned, exit_for, say, show_result
from cpe_opt.noise import SubGaussian
from cpe_opt.sets import Assignment
from cpe_opt.study import Result, Trial, explore
from cpe_solvers.registry import resolve_solver

_ROUTES = ("Airport", "Centre", "Harbour", "Hills", "Suburbs")
# Each courier's true mean time on each route, which the study never sees.
_MINUTES = {
    "Ada": (41, 28, 37, 52, 44),
    "Ben": (38, 27, 39, 55, 47),
    "Cleo": (47, 33, 32, 50, 45),
    "Dev": (44, 35, 41, 46, 38),
    "Eli": (49, 31, 40, 45, 42),
}
_SPREAD, _DELTA, _TOLERANCE = 5.0, 0.05, 1.0
_TRIPS = {f"{courier} on {route}": (courier, route) for courier in _MINUTES for route in _ROUTES}


def demo(
    solver: str | None = SOLVER,
    seed: int = option("S", "Another seed gives other traffic.", default=0),
    as_json: bool = JSON,
) -> None:
    """Solve a simulated problem: which courier should take which route?"""
    test = resolve_solver(solver or "auto")
    if not as_json:
        say(
            f"{len(_MINUTES)} couriers must cover {len(_ROUTES)} routes, one each. Which of the "
            f"{factorial(len(_ROUTES))} rosters is fastest in total?\n"
            f"Nobody knows the mean times, and traffic moves each trip by about {_SPREAD:g} minutes.\n"
            f"Timing simulated trips, until {1 - _DELTA:.0%} sure of being "
            f"within {_TOLERANCE:g} minute of the best...\n"
        )
    result = _solve(seed, solver=test)
    if result.certified:
        even = _solve(seed, algorithm="uniform", progress=False)
        fastest = min(sum(map(_true_minutes, _MINUTES, routes)) for routes in permutations(_ROUTES))
        chosen = sum(_true_minutes(*_TRIPS[trip]) for trip in result.best)
        show_result(result, as_json, true_loss=chosen - fastest, uniform_samples=even.samples)
        if not as_json:
            say(f"\n{_trip_table(result)}\n")
            say(f"The simulator's own check: this roster takes {chosen} minutes, and the best {fastest}.")
            say(
                f"That took {result.samples:,} trips. The `uniform` algorithm, which times all pairs "
                f"equally often, was run too and took {even.samples:,}."
            )
            say("For a problem of your own, start with `cpe-opt init --help`.")
    exit_for(result)


def _true_minutes(courier: str, route: str) -> int:
    return _MINUTES[courier][_ROUTES.index(route)]


def _solve(seed: int, **settings: Any) -> Result:
    def time_trips(trial: Trial) -> Any:
        return trial.rng.normal(_true_minutes(*_TRIPS[trial.arm]), _SPREAD, trial.n)

    return explore(
        Assignment(_TRIPS),
        time_trips,
        goal="min",
        noise=SubGaussian(_SPREAD),
        delta=_DELTA,
        tolerance=_TOLERANCE,
        batched=True,
        seed=seed,
        **settings,
    )


def _trip_table(result: Result) -> str:
    samples = result.to_dataframe().set_index("arm")["samples"]
    cells = {
        _TRIPS[trip]: f"[{samples[trip]}]" if trip in result.best else f"{samples[trip]} " for trip in _TRIPS
    }
    rows = [
        ["", *_ROUTES],
        *([courier, *(cells[courier, route] for route in _ROUTES)] for courier in _MINUTES),
    ]
    return f"Trips timed, most of them where the choice was close ([ ] is the roster):\n{aligned(rows)}"
