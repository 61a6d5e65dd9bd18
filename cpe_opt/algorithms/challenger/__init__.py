"""The default for a budget alone: spend it where the leader is most likely to be beaten."""

from cpe_opt.algorithms.challenger.challenger import Challenger

__all__ = ["Challenger"]
