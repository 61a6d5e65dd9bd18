"""The race: measure where the sets that may still be best disagree, and bet against each of them."""

from __future__ import annotations

from cpe_opt.algorithms.base import Algorithm, Task
from cpe_opt.algorithms.race.empirical import EmpiricalRace
from cpe_opt.algorithms.race.independent import IndependentRace
from cpe_opt.algorithms.race.paired import FIRST_LISTED, PairedRace, listed_sets
from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import whole_face
from cpe_solvers.errors import Error

MOST_PAIRED_ARMS = 100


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
        if noise.empirical:
            return EmpiricalRace(task, noise)
        return PairedRace(task, noise) if task.paired else IndependentRace(task, noise)

    @classmethod
    def pairs_by_default(cls, sets: DecisionSet) -> bool:
        """Only where each set has its own duels. Elsewhere pairing can cost more than it saves.

        So it can among many arms, where a search measures the leader on far more items than each rival.
        """
        arms = len(sets.arms)
        return arms <= MOST_PAIRED_ARMS and listed_sets(sets, whole_face(arms), FIRST_LISTED) is not None
