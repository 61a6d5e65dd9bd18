"""Combinatorial pure exploration: certify the best set from few noisy measurements."""

from cpe_opt.noise import Bounded, Normal, SubGaussian
from cpe_solvers.errors import Error

__all__ = ["Bounded", "Error", "Normal", "SubGaussian"]
