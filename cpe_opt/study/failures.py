"""What becomes of trials that give no value.

Slow or extreme trials are the likeliest to fail, so measuring one again can choose values by how they come
out. That happens only where the user has allowed it, and the result counts each time.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cpe_opt.study.facts import Abandoned, Failed
from cpe_opt.study.ledger import VALUE, Ledger
from cpe_solvers.arrays import Integers, Mask

MOST_ATTEMPTS = 10  # at one trial, with on_failure="retry"
_OUTAGE = math.log(1e10)  # the surprise at which a streak of failures is not the arms' doing


@dataclass
class _Streak:
    """The trials that got the number of `on_failure` since the last one that got a value."""

    trials: list[int] = field(default_factory=list)
    rarities: dict[int, float] = field(default_factory=dict)  # −log of each arm's earlier share of failures
    surprise: float = 0.0


class Failures:
    """`policy` is the present `on_failure`, and `earlier` each arm's number of values from history."""

    def __init__(self, ledger: Ledger, policy: str | float, earlier: Integers) -> None:
        self._ledger, self._policy, self._earlier = ledger, policy, earlier
        self.count = self.abandonments = 0
        self.blocking: dict[int, Failed] = {}  # the failed trials that stop the study
        self.substituted: dict[int, Failed] = {}  # the failed trials that got the number of `on_failure`
        self.abandoned: dict[int, str] = {}
        self._stand_ins: Counter[int] = Counter()  # by arm, the values of the substituted trials
        self._confirmed: set[int] = set()  # arms whose stand-ins were taken back, and then asked for again
        self._streak: _Streak | None = None
        self._shortest_outage = min(max(12, 3 * len(earlier)), 200)

    def may_measure(self, trial: int) -> bool:
        """Whether the trial is pending, and its value would not replace an unwelcome outcome."""
        failure = self.blocking.get(trial)
        return trial in self._ledger.pending and (failure is None or failure.kind == "error")

    def fail(self, failure: Failed) -> None:
        ledger, trial = self._ledger, failure.trial
        arm, _, n = ledger.span(trial)
        failed, known = self._stand_ins[arm], ledger.filled[arm] + self._earlier[arm]
        self.count += 1
        if self.blocking and not isinstance(self._policy, str):  # it was still running when an outage showed
            self.blocking[trial] = failure
            return
        self._follow_policy(failure)
        if trial in self.substituted:
            streak = self._streak = self._streak or _Streak()
            streak.trials.append(trial)
            rarity = math.log((max(known, failed) + 2 * n) / (failed + n))
            streak.surprise += streak.rarities.setdefault(arm, rarity)

    def abandon(self, fact: Abandoned) -> None:
        for trial in fact.trials:
            self.abandonments += 1
            if trial in self.abandoned:
                cause = f" ({fact.reason})" if fact.reason else ""
                self.fail(Failed(trial, f"it was abandoned twice{cause}", "lost"))
            self.abandoned[trial] = fact.reason

    def resolve(self, trials: Iterable[int]) -> None:
        """The trials get real values."""
        self._streak = None
        for trial in trials if self.blocking or self.substituted else ():
            self.blocking.pop(trial, None)
            if self.substituted.pop(trial, None):
                arm, _, n = self._ledger.span(trial)
                self._stand_ins[arm] -= n

    def lift(self, policy: str | float | None) -> None:
        """Go on after errors. A new policy applies to the trials that stopped the study."""
        if policy is not None:
            if not isinstance(self._policy, str):
                self._confirmed.update(self._ledger.arm(trial) for trial in self.blocking)
            self._policy = policy
            for failure in list(self.blocking.values()):
                self._follow_policy(failure)
        self.blocking = {trial: each for trial, each in self.blocking.items() if each.kind != "error"}

    def outage(self, chosen: Mask | None) -> Sequence[int]:
        """The stand-ins that must not count: a long streak, or all that is known of a set to be certified."""
        ledger, streak = self._ledger, self._streak
        if streak is not None and len(streak.trials) >= self._shortest_outage:
            # One hard replicate may fail every arm, so count as if the arms failed together.
            surprise = streak.surprise / len(streak.rarities)
            if surprise > _OUTAGE or not self._ever_succeeded():
                return streak.trials
        if chosen is None:
            return ()
        if not self._ever_succeeded():
            return list(self.substituted)
        unseen = {
            arm
            for arm, count in self._stand_ins.items()
            if chosen[arm] and count >= ledger.filled[arm] + self._earlier[arm] and arm not in self._confirmed
        }
        return [trial for trial in self.substituted if ledger.arm(trial) in unseen] if unseen else ()

    def take_back(self, trials: Sequence[int]) -> None:
        """Make substituted trials stop the study instead."""
        failures = {trial: self.substituted[trial] for trial in trials}
        self.resolve(failures)
        self.blocking |= failures
        self._ledger.take_back(failures)

    def advice(self, failure: Failed) -> str:
        """How to go on after this failure, if running again is not all there is to it."""
        restate = "update(on_failure=NUMBER) or `cpe-opt update --on-failure NUMBER`"
        if not isinstance(self._policy, str):
            return (
                f"No certificate rests on failures alone, so {len(self.blocking):,} of them do not count as "
                f"{self._policy:g}. Mend the cause and run again, or confirm their worth with {restate}."
            )
        if failure.kind == "error":
            return ""
        may_retry = failure.kind == "lost" and self._policy == "stop"
        return (
            "Measuring it again would favour quick values. What is it worth? Tell it a value, or give one "
            f"for all such trials with {restate}."
        ) + ' Give "retry" instead if the loss had nothing to do with the value.' * may_retry

    def _ever_succeeded(self) -> bool:
        return bool(self._ledger.samples > self._stand_ins.total() or self._earlier.any())

    def _follow_policy(self, failure: Failed) -> None:
        ledger, policy, trial = self._ledger, self._policy, failure.trial
        (arm, _, n), attempts = ledger.span(trial), ledger.attempts.get(trial, 0) + 1
        self.blocking.pop(trial, None)
        if not isinstance(policy, str):
            self.substituted[trial] = failure
            self._stand_ins[arm] += n
            ledger.record({trial: np.full(n, policy, VALUE).tobytes()})
        elif policy == "retry" and failure.kind != "timeout" and attempts < MOST_ATTEMPTS:
            ledger.replace(trial)
        else:
            self.blocking[trial] = failure
