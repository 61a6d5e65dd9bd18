"""The race, the default for a stated confidence. docs/method.md has its proof."""

from cpe_opt.algorithms.race.race import Race

__all__ = ["Race"]
