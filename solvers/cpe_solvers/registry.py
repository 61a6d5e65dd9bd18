"""The disagreement tests by name."""

from __future__ import annotations

from collections.abc import Callable

from cpe_solvers.auto import Auto, Enumerate, Screen
from cpe_solvers.backends.cpsat import CpSat
from cpe_solvers.backends.glop import Glop
from cpe_solvers.backends.pulp import Pulp
from cpe_solvers.cutting import Exact, Relaxed
from cpe_solvers.errors import Error
from cpe_solvers.ftpl import FTPL
from cpe_solvers.solver import Solver

_SOLVERS: dict[str, Callable[[], Solver]] = {
    "auto": Auto,
    "cpsat": lambda: Exact(CpSat()),
    "cbc": lambda: Exact(Pulp()),
    "lp": lambda: Relaxed(Glop()),
    "lp-cbc": lambda: Relaxed(Pulp()),
    "ftpl": FTPL,
    "screen": Screen,
    "enumerate": Enumerate,
}
SOLVER_NAMES = tuple(_SOLVERS)


def resolve_solver(solver: str | Solver) -> Solver:
    """The test of this name. A `Solver` stands for itself."""
    if isinstance(solver, Solver):
        return solver
    if solver not in SOLVER_NAMES:
        raise Error(f"solver must be a Solver or one of {', '.join(SOLVER_NAMES)}, not {solver!r}")
    return _SOLVERS[solver]()
