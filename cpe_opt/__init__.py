"""Combinatorial pure exploration: certify the best set from few noisy measurements."""

from cpe_opt.noise import Bounded, Normal, SubGaussian
from cpe_opt.sets import Assignment, DecisionSet, PerGroup, TopK
from cpe_solvers.errors import Error

__all__ = ["Assignment", "Bounded", "DecisionSet", "Error", "Normal", "PerGroup", "SubGaussian", "TopK"]
