"""The race: measure where the sets that may still be best disagree, and bet against each of them."""

from __future__ import annotations

from cpe_opt.algorithms.base import Algorithm, Task
from cpe_opt.algorithms.race.independent import IndependentRace
from cpe_solvers.errors import Error


class Race(Algorithm):
    """One method, with the wealths that suit the task's values. docs/method.md has its proof."""

    tests_disagreement = True

    @classmethod
    def for_task(cls, task: Task) -> Algorithm:
        noise = task.noise
        if noise is None:
            raise Error("a certificate needs a noise model: give noise=Bounded(low, high) or Empirical()")
        if task.pool_sizes is not None and noise.values is None and not noise.empirical:
            raise Error(
                "a certificate about these items needs the values' range: give noise=Bounded(low, high) or "
                "Empirical(), or population=True if the items are a sample of something larger"
            )
        if task.paired or noise.empirical:
            raise Error("the race cannot serve paired values or Empirical() yet")
        return IndependentRace(task, noise)
