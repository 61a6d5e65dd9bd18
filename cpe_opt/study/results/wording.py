"""A result in plain sentences."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cpe_opt.noise import Bounded, Noise, Normal, Range, SubGaussian
from cpe_opt.study.results.answer import Account, Answer, Status, range_as_measured
from cpe_solvers.arrays import OPEN, Integers, Mask, Vector

_ARMS_SHOWN = 20
_RIVALS_SHOWN = 5
_LONGEST_NAME = 80
_MANY_TIES = 2
_STOPS = {
    "budget": "the budget is spent",
    "max_cost": "the cost limit is reached",
    "exhausted": "there is nothing left to measure",
    "only_set": "only one set is feasible",
    "unproven": "the program is too hard to prove",
    "failure": "a measurement failed",
    "halted": "the study was halted",
    "timeout": "the time ran out",
    "interrupted": "the run was interrupted",
    "callback": "the callback stopped the run",
}


def name(arm: Any) -> str:
    """An arm's label on one short line; it may be a whole prompt."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(arm)[: _LONGEST_NAME + 1])
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def verdict(account: Account, answer: Answer) -> str:
    said = ["Replay." * account.replayed, _claim(account, answer), *_caveats(account, answer)]
    return " ".join(filter(None, [*said, account.message]))


def _claim(account: Account, answer: Answer) -> str:
    delta, loss = account.settings.delta, answer.max_loss
    if delta is None or loss is None:
        return f"Best guess, with no guarantee: {_why_not_further(account, answer)}."
    # More digits for a smaller delta, so that the chance is never rounded to 100%.
    chance = (
        f"with probability at least {100 * (1 - delta):.15g}%"
        if delta > 1e-12
        else f"except with probability {delta:g}"
    )
    claim = "no set is better" if loss <= 0 else f"no set is better by more than {rounded_up(loss):g}"
    if account.certified:
        return f"Certified: {chance}, {claim}."
    bound = f"{chance.capitalize()}, {claim}." if math.isfinite(loss) else "Nothing bounds the loss yet."
    return f"Not certified: {_why_not_further(account, answer)}. {bound}"


def _why_not_further(account: Account, answer: Answer) -> str:
    reason = account.stop_reason
    if answer.only_log and account.settings.noise is None:
        return "nothing is stated about the noise"
    if answer.only_log and reason in (None, "exhausted") and not account.checks:
        return "the log is too short"
    if reason == "exhausted" and account.settings.items is not None:
        return "the items ran out"
    if reason is not None:
        return _STOPS[reason]
    if account.checks:
        return f"the study waits for {counted(account.checks, 'more value')}, to check its assumptions"
    if account.pending:
        return f"the study waits for the values of {counted(account.pending, 'pending trial')}"
    return "the study waits for more trials to be asked for and measured"


def _caveats(account: Account, answer: Answer) -> Iterator[str]:
    """What no reader of the verdict alone should miss."""
    yield origin(account) or ""
    if answer.working_range is not None and answer.max_loss is not None and math.isfinite(answer.max_loss):
        yield _learnt_range(account, answer, answer.working_range)
        yield _rare_values(account, answer, answer.max_loss)
        yield _dismissed_early(answer)
    if _never_varied(answer):
        yield "No arm ever varied: if the values come from a cache, they are copies, and prove nothing."
    if account.restated:
        yield "The noise was stated anew after values were seen."
    counts = {
        "failed trial": account.failures,
        "abandoned trial": account.abandoned,
        "corrected trial": account.corrected,
        "missing cell": account.missing,
        "skipped item": account.skipped,
    }
    if events := [counted(number, noun) for noun, number in counts.items() if number]:
        yield f"This is with {', '.join(events[:-1])}{' and ' * (len(events) > 1)}{events[-1]}."


def origin(account: Account) -> str | None:
    if (recording := account.recording) is None:
        return None
    if account.settings.items is not None:
        return f"Each value was looked up in {recording.name}, and none was used twice."
    return (
        f"Values were drawn with replacement from the {recording.size:,} in {recording.name}, "
        "so the verdict is about that file's means, and no evidence about new measurements."
    )


def _never_varied(answer: Answer) -> bool:
    """Among the arms that were measured again, and are not stated to be exact."""
    tally, noise = answer.estimates.everything, answer.estimates.noise
    noisy = True if noise is None or noise.sigma is None else noise.sigma > 0
    return bool(((tally.counts > 2) & noisy).any() and not tally.squares.any())


def _learnt_range(account: Account, answer: Answer, working: Range) -> str:
    lows, highs = range_as_measured(account, working)
    low, high = float(lows[0]), float(highs[0])
    digits = 3 + int(math.log10(max(abs(high) / (high - low or math.inf), 1)))
    text = f"This rests on a learnt range: that values stay between {low:.{digits}g} and {high:.{digits}g}"
    if np.ptp(lows) or np.ptp(highs):
        text += f" for arm {name(account.sets.arms[0])}, and likewise for the others"
    if answer.working_spread is not None:
        unit = "item" if _has_items(account, answer) else "seed"
        text += f", and that close rivals differ by at most {answer.working_spread:.3g} on any one {unit}"
    return text + "."


def _rare_values(account: Account, answer: Answer, max_loss: float) -> str:
    """A value that comes once in n trials is easily missed in n, and moves a mean by its distance/n."""
    counts, sizes = answer.estimates.everything.counts, answer.estimates.pool_sizes
    rarity = np.maximum(counts if sizes is None else sizes, 1)
    distances = (answer.rivals().gaps + max_loss) * rarity
    distances[~(distances > 0) | (counts == sizes)] = np.inf
    ways = []
    for arms, side in ((answer.chosen, -account.settings.sign), (~answer.chosen, account.settings.sign)):
        arm = int(np.where(arms, distances, np.inf).argmin())
        if arms[arm] and np.isfinite(distances[arm]):
            ways.append(
                f"one value in {rarity[arm]:,} of arm {name(account.sets.arms[arm])} lay about "
                f"{_roughly(distances[arm])} {'above' if side > 0 else 'below'} its mean"
            )
    return f"It would be overturned if {', or '.join(ways)}." if ways else ""


def _dismissed_early(answer: Answer) -> str:
    """Only the chosen arms are sure to have many values."""
    counts, sizes = answer.estimates.everything.counts, answer.estimates.pool_sizes
    few = counts[~answer.chosen & (counts > 0) & (counts != sizes)]
    if not len(few) or few.min() >= counts[answer.chosen].max(initial=0):
        return ""
    return (
        f"An arm that is not chosen has as few as {counted(int(few.min()), 'value')}, "
        "so a rare good value of it can have been missed."
    )


def assumptions(account: Account, answer: Answer) -> tuple[str, ...]:
    settings, said = account.settings, list(_sampling(account, answer))
    if settings.delta is not None and settings.noise is not None:
        said.append(_noise_assumption(settings.noise, answer.paired))
    if account.sets.amounts is not None or account.sets.has_known:
        said.append("The known terms are exact. They count in totals and gaps, but not in an arm's estimate.")
    if answer.has_log:
        said.append("Neither the log's length nor the choice of its arms depended on its values.")
    elif account.history_size and settings.items is None:
        said.append("The history is in the order in which it was measured, and was not selected by value.")
    if account.missing:
        said.append("A missing cell counts as the worst case for each comparison, and not in the estimates.")
    if account.skipped:
        said.append("The items that were skipped for a missing cell are missing at random.")
    if account.substituted:
        said.append(
            f"The number given for failures stands in for {counted(account.substituted, 'failed trial')}."
        )
    if (repeated := account.failures - account.substituted) > 0:
        said.append(f"Failures ({repeated:,} so far) are unrelated to the values that they would have had.")
    if account.abandoned or account.reissued:
        said.append("Whether a trial was abandoned or handed out again did not depend on its value.")
    if account.corrected:
        said.append("Corrections mend mistakes in recording, and are not new measurements.")
    return tuple(said)


def _sampling(account: Account, answer: Answer) -> Iterator[str]:
    has_items = _has_items(account, answer)
    if answer.estimates.pool_sizes is not None:
        yield "The verdict is about these items, each scored once, and not about new items."
    elif has_items:
        yield "The items are independent draws from a population, and the verdict is about that population."
    elif answer.has_log:
        yield "The values are independent draws, in any order, and no arm's mean drifts over time."
    elif answer.paired:
        yield "Measurements on different seeds are independent, and no arm's mean drifts over time."
    else:
        yield "Measurements are independent, and no arm's mean drifts over time."
    if answer.paired:
        unit = "item" if has_items else "seed"
        yield f"Arms are compared on the same {unit}s, and may depend on each other in any way within one."


def _has_items(account: Account, answer: Answer) -> bool:
    return account.settings.items is not None or (answer.has_log and answer.paired)


def _noise_assumption(noise: Noise, paired: bool) -> str:
    match noise:
        case Bounded(low=int() | float() as low, high=int() | float() as high):
            return f"Every value lies between {low:.15g} and {high:.15g}."
        case Bounded():
            return "Every value lies within its arm's stated bounds."
        case SubGaussian(sigma=int(0) | float(0)):
            return "Every value is exact."
        case SubGaussian(sigma=int() | float() as sigma):
            return f"The noise has tails no heavier than a Gaussian's with standard deviation {sigma:g}."
        case SubGaussian():
            return "The noise has tails no heavier than a Gaussian's with its arm's stated sigma."
        case Normal():
            return "The noise is jointly Gaussian." if paired else "The noise is Gaussian."
        case _:
            return "Values far outside those seen are too rare to matter."


def summary(account: Account, answer: Answer, advice: str, with_rivals: bool) -> list[tuple[str, str]]:
    """The lines under the verdict, each with its heading."""
    doubtful = answer.max_loss is not None and not account.certified and (answer.face == OPEN).any()
    lines = {
        "Best set" if account.certified else "Best so far": _listing(account, answer.chosen),
        "Safer": safer_set(account, answer),
        "Undecided": _listing(account, answer.face == OPEN, answer.rivals().gaps) if doubtful else "",
        "Closest rivals": _closest_rivals(account, answer) if with_rivals else "",
        "Ties": ties(int(answer.rivals().tied.sum()), account.settings.tolerance),
        "To decide": advice,
        "Samples": effort(account, answer.only_log),
        "Assumes": " ".join(assumptions(account, answer)),
    }
    return [(heading, text) for heading, text in lines.items() if text]


def _listing(account: Account, members: Mask, gaps: Vector | None = None) -> str:
    """In arm order. Of too many, the first, or those with the smallest gaps."""
    arms = np.flatnonzero(members)
    shown = (
        arms[:_ARMS_SHOWN] if gaps is None else np.sort(arms[gaps[arms].argsort(kind="stable")[:_ARMS_SHOWN]])
    )
    more = f" and {len(arms) - _ARMS_SHOWN:,} more" if len(arms) > _ARMS_SHOWN else ""
    return ", ".join(name(account.sets.arms[arm]) for arm in shown) + more or "the empty set"


def safer_set(account: Account, answer: Answer) -> str:
    if (safer := answer.safer) is None or safer.max_loss is None:
        return ""
    return f"{_listing(account, safer.best)}, which no set beats by more than {rounded_up(safer.max_loss):g}"


def _closest_rivals(account: Account, answer: Answer) -> str:
    """A line each. Rivals of which nothing is known yet are left to the list of undecided arms."""
    rivals, lines = answer.rivals(), []
    known = rivals.closest[~np.isnan(rivals.gaps[rivals.closest])]
    for arm in known[:_RIVALS_SHOWN].tolist():
        gap, bound, status = rivals.gaps[arm], rivals.bounds[arm], Status(rivals.status[arm])
        text = "level" if gap == 0 else f"{abs(gap):.3g} {'behind' if gap > 0 else 'ahead'}"
        if 0 < bound < np.inf:
            text += f"; if best, at most {rounded_up(bound):g} ahead"
        if answer.max_loss is not None:
            text += f" ({status!s})"
        lines.append(f"{rival_prefix(account, answer.chosen[arm])}{name(account.sets.arms[arm])}: {text}")
    if lines and len(rest := np.setdiff1d(rivals.closest, known[:_RIVALS_SHOWN])):
        statuses = "" if answer.max_loss is None else f" ({by_status(rivals.status[rest])})"
        lines.append(f"and {len(rest):,} more{statuses}")
    return "".join(f"\n  {line}" for line in lines)


def rival_prefix(account: Account, drops: bool) -> str:
    """What goes before an arm's name to name its rival. Where sets are single arms, the arm is the rival."""
    return "without " if drops else "" if account.sets.common_size() == 1 else "with "


def by_status(statuses: Integers) -> str:
    counts = np.bincount(statuses, minlength=len(Status))
    if counts.max() == len(statuses):
        return "all " * (len(statuses) > 1) + str(Status(statuses[0]))
    return ", ".join(f"{counts[status]:,} {status!s}" for status in Status if counts[status])


def ties(count: int, tolerance: float) -> str:
    if count < _MANY_TIES:
        return ""
    level = "within the tolerance of" if tolerance else "level with"
    return f"By the estimates, {count:,} rivals are {level} this answer: others may do as well."


def more_needed(account: Account, answer: Answer, middle: float, low: float, high: float) -> str:
    unit = "seeds" if answer.paired else "samples of each arm in doubt"
    unit = "items" if _has_items(account, answer) else unit
    if math.isinf(middle):
        return (
            f"The leaders are too close to say how many more {unit} it would take; a larger tolerance helps."
        )
    likely = f"{_roughly(low)} to {_roughly(high)}" if math.isfinite(high) else f"{_roughly(low)} or more"
    spread = f" (likely {likely})" if _roughly(low) != _roughly(high) else ""
    hint = " A tolerance above 0 would take fewer." * (not account.settings.tolerance)
    return f"About {_roughly(middle)} more {unit} would decide it{spread}.{hint}"


def effort(account: Account, only_log: bool) -> str:
    if only_log:
        return f"{counted(account.history_size, 'value')} from the log"
    extras = [
        f", {counted(account.history_size, 'earlier observation')}" if account.history_size else "",
        f", cost {account.cost:,.10g}" if account.settings.price is not None else "",
        f", {counted(account.pending, 'trial')} pending" if account.pending else "",
    ]
    return f"{account.samples:,} in {counted(len(account.trace), 'round')}" + "".join(extras)


def rounded_up(bound: float) -> float:
    """To three digits; rounding down would claim too much."""
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2) if 0 < bound < math.inf else 0
    return math.ceil(bound / unit - 1e-9) * unit if unit else bound


def _roughly(estimate: float) -> str:
    return f"{float(f'{estimate:.2g}'):,.15g}"
