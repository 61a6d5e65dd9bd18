"""Combinatorial pure exploration: certify the best set from few noisy measurements."""

from cpe_opt import report, testing, theory
from cpe_opt.noise import Bounded, Empirical, Normal, SubGaussian
from cpe_opt.queries import compare, disagreement
from cpe_opt.sets import (
    Assignment,
    Biclique,
    BinaryProgram,
    DecisionSet,
    Explicit,
    Matroid,
    OneBlock,
    OracleSet,
    Path,
    PerGroup,
    SpanningTree,
    Subset,
    TopK,
)
from cpe_opt.study import Result, RunError, Study, Trial, explore, explore_async
from cpe_opt.study.analyze import analyze
from cpe_opt.tables.log import read_log
from cpe_solvers.auto import Enumerate
from cpe_solvers.backends import Backend, Solution, Status
from cpe_solvers.backends.cpsat import CpSat
from cpe_solvers.backends.glop import Glop
from cpe_solvers.backends.pulp import Pulp
from cpe_solvers.cutting import Exact, Relaxed
from cpe_solvers.errors import Error
from cpe_solvers.ftpl import FTPL
from cpe_solvers.solver import Solver, Verdict

__all__ = [
    "FTPL",
    "Assignment",
    "Backend",
    "Biclique",
    "BinaryProgram",
    "Bounded",
    "CpSat",
    "DecisionSet",
    "Empirical",
    "Enumerate",
    "Error",
    "Exact",
    "Explicit",
    "Glop",
    "Matroid",
    "Normal",
    "OneBlock",
    "OracleSet",
    "Path",
    "PerGroup",
    "Pulp",
    "Relaxed",
    "Result",
    "RunError",
    "Solution",
    "Solver",
    "SpanningTree",
    "Status",
    "Study",
    "SubGaussian",
    "Subset",
    "TopK",
    "Trial",
    "Verdict",
    "analyze",
    "compare",
    "disagreement",
    "explore",
    "explore_async",
    "read_log",
    "report",
    "testing",
    "theory",
]
