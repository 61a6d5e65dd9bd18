"""Draws the race's conclusions from its wealths: which arms are settled, and how much an answer can lose."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Algorithm, Finding, Task
from cpe_opt.algorithms.race.views import Rival, View
from cpe_opt.evidence.wealth import Bound
from cpe_solvers.arrays import IN, OPEN, Face, Mask, Vector, on_face
from cpe_solvers.errors import Error
from cpe_solvers.rounding import relative_error
from cpe_solvers.solver import Verdict
from cpe_solvers.version_space import Constraint, VersionSpace, arm_gains, best_rival

VARIANCE_SHARE = 0.2  # of delta, for the bounds on unknown variances
# The most rivals to fit one loss bound to.
REFITS = 3
# After a proof that was too hard for the oracle, the samples double before the next. So many end the run.
MOST_FAILED_PROOFS = 3


class Loss(NamedTuple):
    proven: float
    bound: Bound | None = None
    found: float = np.inf  # to the strongest rival that was found, which a hard oracle's proof may exceed
    too_hard: bool = False  # no rival was found that stands in the way, but none was ruled out either


class Referee(Algorithm):
    """What the race does alike on independent and on paired values."""

    tests_disagreement = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.delta = needs.delta(task, "race")
        self._worth = 0.0  # about how many samples an open arm costs in a round
        self._failed_proofs, self._next_proof = 0, 0

    @abstractmethod
    def _views_from(self, chosen: Mask) -> Sequence[View]:
        """The present wealths, seen from any set of the face."""

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        if "too_hard" in finding.notes:
            self._failed_proofs += 1
            self._next_proof = 2 * int(self.tally.counts.sum())

    def loss_bound(self, chosen: Mask) -> float:
        return np.inf if self.finding is None else self._least(chosen, self._losses(chosen))

    def arm_bounds(self, chosen: Mask) -> Vector | None:
        if self.finding is None:
            return None
        losses = self._losses(chosen)
        bounds = np.where(self.fixed == OPEN, self._least(chosen, losses), -np.inf)
        for bound in (loss.bound for loss in losses if loss.bound):
            gains = arm_gains(self.oracle, bound.constraint, chosen, self.fixed)
            bounds = np.minimum(bounds, bound.loss(gains))
        return bounds

    def _least(self, chosen: Mask, losses: list[Loss]) -> float:
        bounds, finding = [loss.proven for loss in losses], self.finding
        if finding and finding.max_loss is not None and (chosen == finding.best).all():
            bounds.append(finding.max_loss)
        return min(bounds, default=np.inf)

    @property
    def _gave_up(self) -> bool:
        return self._failed_proofs >= MOST_FAILED_PROOFS

    def _settle(self, constraints: Sequence[Constraint], leader: Mask, fixed: Face) -> Face:
        """The disagreement test. It returns the very same face if it settles nothing."""
        task, is_open = self.task, fixed == OPEN
        if not (constraints and is_open.any()):
            return fixed
        if task.solver is None:
            raise TypeError("the race needs a solver")
        space = VersionSpace(leader, fixed, tuple(constraints), self._worth)
        if task.queries is not None:
            task.queries.append(space)
        settled = (task.solver.decide_space(self.oracle, space).verdicts == Verdict.NO) & is_open
        return np.where(settled, leader, fixed).astype(np.int8) if settled.any() else fixed

    def _best_answer(self, views: Sequence[View], leader: Mask, fixed: Face) -> tuple[Finding, float]:
        """The most promising view's answer and bound, or those of any other that may end the run.

        With it comes the loss to the strongest rival that was found.
        """
        tolerance, may_prove = self.task.tolerance, self.tally.counts.sum() >= self._next_proof
        ranked = [
            (view, *view.hardest(tolerance))
            for view in views
            if view.answer is leader or on_face(view.answer, fixed)
        ]
        best, least, found, too_hard = leader, np.inf, np.inf, False
        for place, (view, rivals, hope) in enumerate(sorted(ranked, key=lambda each: each[2])):
            if least <= tolerance or hope >= least or (place and hope > tolerance):
                break
            loss = self._loss(view, rivals, fixed, prove=may_prove and not too_hard)
            too_hard |= loss.too_hard
            if loss.proven < least:
                best, least, found = view.answer, loss.proven, loss.found
        notes = {"too_hard": np.ones(1, dtype=bool)} if too_hard and least > tolerance else {}
        return Finding(best, fixed, least, notes=notes), found

    @staticmethod
    def _or_better(finding: Finding, other: Finding | None) -> Finding:
        """The finding, with the other's answer if that has a lower bound and is still on the face."""
        if not (finding.fixed == OPEN).any():
            return replace(finding, best=finding.fixed == IN, max_loss=0.0)
        if other is None or other.max_loss is None or finding.max_loss is None:
            return finding
        if other.max_loss < finding.max_loss and on_face(other.best, finding.fixed):
            return replace(finding, best=other.best, max_loss=other.max_loss)
        return finding

    def _exact_finding(self, means: Vector, fixed: Face) -> Finding:
        """Every open arm's mean is known, so only the oracle is left to ask."""
        found = self.task.sets.thorough().search(np.where(fixed == OPEN, means, 0.0), fixed)
        if found is None:
            raise Error("the decision set has no feasible set")
        size = float(np.abs(means[fixed == OPEN]).sum()) + abs(self.task.sets.known(found.chosen))
        if (fixed == OPEN).any() and found.excess > 4 * relative_error(len(means)) * size:
            return Finding(found.chosen, fixed, found.excess)
        return Finding(found.chosen, found.chosen.astype(np.int8), 0.0)

    def _losses(self, chosen: Mask) -> list[Loss]:
        views = self._views_from(chosen) if (self.fixed == OPEN).any() else []
        return [
            self._loss(view, view.hardest(self.task.tolerance)[0], self.fixed, prove=False) for view in views
        ]

    def _loss(self, view: View, rivals: list[Rival], fixed: Face, prove: bool) -> Loss:
        """The most that the view's answer can lose. With `prove`, a hard oracle may work in earnest."""
        oracle, tolerance, least = self.oracle, self.task.tolerance, Loss(np.inf)
        for _ in range(REFITS):
            if (bound := view.bound(rivals)) is None or (least.bound and bound is least.bound):
                break
            level = tolerance * bound.scale
            rival = best_rival(oracle, bound.constraint, view.answer, fixed, level=level)
            if proving := prove and rival.gain <= level < rival.bound:
                rival = best_rival(oracle, bound.constraint, view.answer, fixed, level=level, prove=True)
            if (proven := max(float(bound.loss(rival.bound)), 0.0)) <= least.proven:
                least = Loss(proven, bound, max(float(bound.loss(rival.gain)), 0.0))
            if proving and rival.gain <= level < rival.bound:
                return least._replace(too_hard=True)
            close = tolerance < bound.loss(rival.gain) <= 2 * tolerance
            if not close or any((rival.chosen == each.chosen).all() for each in rivals):
                break
            rivals = [*rivals, Rival(rival.chosen, oracle.family.known(rival.chosen))]
        return least


def single_steps(constraint: Constraint, leader: Mask, fixed: Face, step: int) -> Constraint:
    """The same gains for the sets that differ from the leader on `step` arms, and a loss for all further off.

    In a matroid a step is a swap, and among all subsets it is one arm. Each arm on which a best set differs
    from the leader is then part of a step from the leader that loses nothing.
    """
    weights = constraint.weights[fixed == OPEN]
    penalty = float(np.ptp(weights) if step == 2 else 2 * np.abs(weights).max()) + 2 * abs(constraint.slack)
    rounding = relative_error(0) * (penalty + float(np.abs(weights).max()))
    return Constraint(
        constraint.weights + np.where(leader, penalty, -penalty),
        constraint.slack + step * (penalty + rounding),
    )
