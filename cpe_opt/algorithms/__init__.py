"""The algorithms, by the names that users give."""

from cpe_opt.algorithms.base import Algorithm

ALGORITHMS: dict[str, type[Algorithm]] = {}
