"""The algorithms, by the names that users give."""

from cpe_opt.algorithms.base import Algorithm
from cpe_opt.algorithms.challenger import Challenger
from cpe_opt.algorithms.clucb import CLUCB
from cpe_opt.algorithms.uniform import Uniform

ALGORITHMS: dict[str, type[Algorithm]] = {
    "challenger": Challenger,
    "uniform": Uniform,
    "clucb": CLUCB,
}
