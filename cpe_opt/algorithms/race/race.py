"""The race: measure where the sets that may still be best disagree, and bet against each of them."""

from __future__ import annotations

from cpe_opt.algorithms.base import Algorithm, Task
from cpe_opt.algorithms.race.empirical import EmpiricalRace
from cpe_opt.algorithms.race.independent import IndependentRace
from cpe_opt.algorithms.race.paired import FIRST_LISTED, PairedRace, listed_sets, swap_groups
from cpe_opt.sets.base import DecisionSet
from cpe_solvers.arrays import whole_face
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
        if noise.empirical:
            return EmpiricalRace(task, noise)
        return PairedRace(task, noise) if task.paired else IndependentRace(task, noise)

    @classmethod
    def pairs_by_default(cls, sets: DecisionSet) -> bool:
        """Only where each set or swap has its own duels. Pruning can cost more than pairing saves."""
        return (
            swap_groups(sets) is not None
            or listed_sets(sets, whole_face(len(sets.arms)), FIRST_LISTED) is not None
        )
