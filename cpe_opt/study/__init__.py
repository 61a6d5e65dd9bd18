"""Studies: ask and tell, storage, and the loop that calls the user's function."""

from cpe_opt.study.explore import explore, explore_async
from cpe_opt.study.facts import Recording
from cpe_opt.study.results.result import Result, RunError
from cpe_opt.study.rounds import TracePoint
from cpe_opt.study.settings import Settings
from cpe_opt.study.study import Study
from cpe_opt.study.trial import Trial
from cpe_opt.study.values import RefusedValueError, TrialError

__all__ = [
    "Recording",
    "RefusedValueError",
    "Result",
    "RunError",
    "Settings",
    "Study",
    "TracePoint",
    "Trial",
    "TrialError",
    "explore",
    "explore_async",
]
