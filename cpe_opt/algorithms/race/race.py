"""The race: sample the open arms, bet on the differences between sets, and settle arms for good."""

from __future__ import annotations

from contextlib import suppress
from itertools import compress

import numpy as np

from cpe_opt.algorithms import needs
from cpe_opt.algorithms.base import Algorithm, Finding, Plan, Task
from cpe_opt.algorithms.race import bets, referee
from cpe_opt.algorithms.race.allocation import Allocation
from cpe_opt.algorithms.race.bounded import BoundedEvidence
from cpe_opt.algorithms.race.claims import Claim, pool
from cpe_opt.algorithms.race.evidence import Evidence
from cpe_opt.algorithms.race.forecast import Forecast
from cpe_opt.algorithms.race.gaussian import NormalEvidence, SubGaussianEvidence
from cpe_opt.algorithms.race.outlook import Outlook
from cpe_opt.algorithms.race.staking import Staking
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.region import Region
from cpe_solvers.rounding import relative_error
from cpe_solvers.solver import Decision, Query


class Race(Algorithm):
    tests_disagreement = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.delta = needs.delta(task, "race")
        self.evidence = self._choose_evidence()
        self.book = bets.Book(len(task.sets.arms))
        self._load = np.ones(len(task.sets.arms))
        self._last_outlook: tuple[int, Outlook] | None = None
        self._worth = 0.0

    def plan(self) -> Plan | None:
        task, outlook = self.task, self._outlook(self.fixed)
        drawn = ~self._exhausted()[outlook.arms]
        if not drawn.any():
            return None
        load = self._load[outlook.arms]
        if self.round == 0 and self.evidence.warm_up:
            notes = {"stakes": np.zeros(0), "kept": np.zeros(0, dtype=bool), "load": load}
            return Plan(outlook.arms, np.full(len(load), self.evidence.warm_up), notes)
        forecast = Forecast(outlook, self.evidence, task.pool_sizes)
        allocation = Allocation(task, outlook, forecast, load, self.tally.counts, self.round)
        load, counts = allocation.load, allocation.counts
        staking = Staking(task, self.oracle, outlook, forecast, load, counts)
        kept = staking.still_useful(self.book.live)
        live = list(compress(self.book.live, kept))
        opened = staking.new_bets(self.book.past, live, self.delta * (1 - self.evidence.delta_share))
        notes = {"stakes": staking.stakes(live + opened), "kept": kept, "load": load[drawn]}
        return Plan(outlook.arms[drawn], counts[drawn], {**notes, **bets.to_notes(opened)})

    def absorb(self, plan: Plan, values: Vector) -> None:
        stakes = plan.notes["stakes"]
        self._load[plan.arms] = plan.notes["load"]
        self.book.keep(plan.notes["kept"])
        self.book.open(bets.from_notes(plan.notes))
        self.book.add_stakes(stakes)
        self.book.add_scores(plan.arms, *self.evidence.score(plan.arms, plan.counts, values, stakes))
        if self.task.pool_sizes is not None and (known := np.flatnonzero(self._exhausted())).size:
            self.book.add_scores(known, stakes[:, None] * self.tally.means[known], 0.0)
        self._worth = len(values) / len(plan.arms)
        super().absorb(plan, values)

    def judge(self) -> Finding:
        outlook = self._outlook(self.fixed)
        if objection := self.evidence.objection(outlook.arms):
            arm, reason = objection
            advice = f"arm {self.task.sets.arms[arm]!r} is plainly not Gaussian: {reason}"
            return Finding(outlook.leader, outlook.fixed, np.inf, f"{advice}. Use Bounded(low, high).")
        claims = self.claims(outlook.fixed)
        outlook = self._outlook(referee.settle(claims, outlook, self.oracle, self._test))
        if self._all_known(outlook.arms):
            return self._exact_finding(outlook)
        fixed = outlook.fixed
        best, max_loss = referee.best_answer(claims, outlook.leader, fixed, self.oracle, self.task.tolerance)
        earlier = self.finding
        if (
            earlier
            and earlier.max_loss
            and earlier.max_loss < max_loss
            and referee.on_face(earlier.best, fixed)
        ):
            best, max_loss = earlier.best, earlier.max_loss
        # A quick oracle is not enough once its own doubt is much of the bound.
        notes = {"thorough": np.ones(1, dtype=bool)} if outlook.excess > max_loss / 4 else {}
        return Finding(best, fixed, max_loss, notes=notes)

    def adopt(self, finding: Finding) -> None:
        super().adopt(finding)
        if "thorough" in finding.notes:
            self.oracle.family, self._last_outlook = self.task.sets.thorough(), None

    def loss_bound(self, chosen: Mask) -> float:
        if self.finding is None or self.finding.halt:
            return np.inf
        regions = [claim.region for claim in self.claims(self.fixed) if claim.covers(chosen)]
        bounds = [referee.loss_bound(region, chosen, self.fixed, self.oracle)[0] for region in regions]
        if self.finding.max_loss is not None and (chosen == self.finding.best).all():
            bounds.append(self.finding.max_loss)
        return min(bounds, default=np.inf)

    def claims(self, fixed: Face) -> list[Claim]:
        """All that the certificate rests on: with chance 1 − delta, each holds the best set for ever."""
        claims, rounding = [], relative_error(self.round)
        if certain := self.evidence.certain_means():
            centre, radius = (certain.low + certain.high) / 2, (certain.high - certain.low) / 2
            claims.append(Claim(Region(centre, radius + rounding * (np.abs(centre) + radius))))
        scale = self.evidence.penalty_scale(np.flatnonzero(fixed == OPEN))
        if np.isfinite(scale).all():
            claims += self.book.claims(fixed == OPEN, scale, rounding)
        outlook = self._outlook(fixed)
        backers = [claim for claim in claims if claim.favourite is not None and claim.covers(outlook.leader)]
        if len(backers) > 1 and len(outlook.arms):
            gains = (
                np.array([outlook.challenger_gains(claim.region) for claim in backers]) - self.task.tolerance
            )
            claims.append(pool(backers, gains[:, gains.min(axis=0).argmax()]))
        return claims

    def _choose_evidence(self) -> Evidence:
        noise, pool_sizes = self.task.noise, self.task.pool_sizes
        if noise is None:
            raise Error(
                "a certificate needs a noise model: give noise=Bounded(low, high), SubGaussian or Normal"
            )
        if noise.values is not None:
            return BoundedEvidence(self.tally, noise.values, pool_sizes)
        if pool_sizes is not None:
            raise Error("a certificate about items needs the values' range: give noise=Bounded(low, high)")
        if noise.sigma is None:
            return NormalEvidence(self.tally, self.delta)
        return SubGaussianEvidence(self.tally, noise.sigma)

    def _outlook(self, fixed: Face) -> Outlook:
        """The outlook on a face; the last one serves if nothing has changed."""
        if self._last_outlook:
            at_round, outlook = self._last_outlook
            if at_round == self.round and (outlook.fixed == fixed).all():
                return outlook
        outlook = Outlook(self.oracle, self.tally.means, fixed)
        if (outlook.fixed != fixed).any():
            # Taken again on the face that it leaves, as a resumed run would take it.
            return self._outlook(outlook.fixed)
        self._last_outlook = self.round, outlook
        return outlook

    def _exhausted(self) -> Mask:
        if self.task.pool_sizes is None:
            return np.zeros(len(self.fixed), dtype=bool)
        return self.tally.counts >= self.task.pool_sizes

    def _all_known(self, arms: Integers) -> bool:
        certain = self.evidence.certain_means()
        return not len(arms) or (
            certain is not None and np.array_equal(certain.low[arms], certain.high[arms])
        )

    def _exact_finding(self, outlook: Outlook) -> Finding:
        """Every open arm's mean is known, so only the oracle is left to ask."""
        best, excess = outlook.leader, outlook.excess if len(outlook.arms) else 0.0
        if excess > 0:
            with suppress(Error):  # out of the exact oracle's reach, the quick one's bound stands
                found = self.task.sets.maximize(outlook.widen(outlook.means), outlook.fixed)
                best, excess = np.asarray(found, dtype=bool), 0.0
        return Finding(best, outlook.fixed if excess else best.astype(np.int8), excess)

    def _test(self, region: Region, fixed: Face) -> Decision:
        return self._decide(Query(region, fixed, self._worth))
