"""Studies: ask and tell, storage, and the loop that calls the user's function."""

from cpe_opt.study.explore import explore
from cpe_opt.study.result import Result
from cpe_opt.study.rounds import TracePoint
from cpe_opt.study.settings import Settings
from cpe_opt.study.study import Study
from cpe_opt.study.trial import Trial

__all__ = ["Result", "Settings", "Study", "TracePoint", "Trial", "explore"]
