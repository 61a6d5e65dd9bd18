"""Studies: ask and tell, storage, and the loop that calls the user's function."""

from cpe_opt.study.errors import RefusedValueError, RunError, TrialError
from cpe_opt.study.explore import explore, explore_async
from cpe_opt.study.facts import Recording
from cpe_opt.study.result import Result
from cpe_opt.study.settings import Settings
from cpe_opt.study.snapshot import TracePoint
from cpe_opt.study.study import Study
from cpe_opt.study.trial import Trial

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
