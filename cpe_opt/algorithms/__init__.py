"""The algorithms, by the names that users give."""

from cpe_opt.algorithms.accept_reject import AcceptReject
from cpe_opt.algorithms.base import Algorithm
from cpe_opt.algorithms.challenger import Challenger
from cpe_opt.algorithms.clucb import CLUCB
from cpe_opt.algorithms.csar import CSAR
from cpe_opt.algorithms.disagreement import Disagreement
from cpe_opt.algorithms.race import Race
from cpe_opt.algorithms.refined import Refined
from cpe_opt.algorithms.uniform import Uniform

ALGORITHMS: dict[str, type[Algorithm]] = {
    "race": Race,  # type: ignore[type-abstract]  # it only builds its forms, through `for_task`
    "challenger": Challenger,
    "uniform": Uniform,
    "disagreement": Disagreement,
    "refined": Refined,
    "accept-reject": AcceptReject,
    "csar": CSAR,
    "clucb": CLUCB,
}
