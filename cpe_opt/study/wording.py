"""A result in plain sentences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cpe_opt.noise import Bounded, Noise, Normal, SubGaussian

if TYPE_CHECKING:
    from cpe_opt.study.result import Result

_ARMS_SHOWN = 20
_LONGEST_NAME = 80
_STOPS = {
    None: "the study is still running",
    "budget": "the budget is spent",
    "max_cost": "the cost limit is reached",
    "exhausted": "there is nothing left to measure",
    "only_set": "only one set is feasible",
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


def listing(arms: Sequence[Any]) -> str:
    more = f" and {len(arms) - _ARMS_SHOWN:,} more" if len(arms) > _ARMS_SHOWN else ""
    return ", ".join(map(name, arms[:_ARMS_SHOWN])) + more if arms else "the empty set"


def verdict(result: Result) -> str:
    delta, loss = result.settings.delta, result.max_loss
    if delta is None or loss is None:
        opening = f"Best guess, with no guarantee: {_STOPS[result.stop_reason]}."
        return f"{opening} {result.message}".strip()
    # More digits for a smaller delta, so that the chance is never rounded to 100%.
    chance = (
        f"with probability at least {100 * (1 - delta):.15g}%"
        if delta > 1e-12
        else f"except with probability {delta:g}"
    )
    claim = "no set is better" if loss == 0 else f"no set is better by more than {_rounded_up(loss):g}"
    if result.certified:
        return f"Certified: {chance}, {claim}."
    bound = f"{chance.capitalize()}, {claim}." if math.isfinite(loss) else "Nothing bounds the loss yet."
    return f"Not certified: {_STOPS[result.stop_reason]}. {bound} {result.message}".strip()


def assumptions(result: Result) -> tuple[str, ...]:
    settings, said = result.settings, []
    if settings.items is not None:
        said.append("The verdict is about these items, each scored once, and not about new items.")
    else:
        said.append("Measurements are independent, and no arm's mean drifts over time.")
    if settings.delta is not None and settings.noise is not None:
        said.append(_noise_assumption(settings.noise))
    if result.history_size and settings.items is None:
        said.append("The history is in the order in which it was measured, and was not selected by value.")
    if result.substituted:
        said.append(
            f"The number given for failures stands in for {counted(result.substituted, 'failed trial')}."
        )
    if result.failures > result.substituted:
        repeated = result.failures - result.substituted
        said.append(f"Failures ({repeated:,} so far) are unrelated to the values that they would have had.")
    return tuple(said)


def effort(result: Result) -> str:
    extras = [
        f", {counted(result.history_size, 'earlier observation')}" if result.history_size else "",
        f", cost {result.cost:,.10g}" if result.settings.price is not None else "",
        f", {counted(result.pending, 'trial')} pending" if result.pending else "",
    ]
    return f"{result.samples:,} in {counted(result.rounds, 'round')}" + "".join(extras)


def summary(result: Result) -> list[tuple[str, str]]:
    """The lines under the verdict, each with its heading."""
    lines = [("Best set" if result.certified else "Best so far", listing(result.best))]
    if result.undecided and not result.certified and result.settings.delta is not None:
        lines.append(("Undecided", listing(result.undecided)))
    return [*lines, ("Samples", effort(result)), ("Assumes", " ".join(result.assumptions))]


def _noise_assumption(noise: Noise) -> str:
    match noise:
        case Bounded(low=int() | float() as low, high=int() | float() as high):
            return f"Every value lies between {low:.15g} and {high:.15g}."
        case Bounded():
            return "Every value lies within its arm's stated bounds."
        case SubGaussian(sigma=int() | float() as sigma):
            return f"The noise has tails no heavier than a Gaussian's with standard deviation {sigma:g}."
        case SubGaussian():
            return "The noise has tails no heavier than a Gaussian's with its arm's stated sigma."
        case Normal():
            return "The noise is Gaussian."
        case _:
            return "Values far outside those seen are too rare to matter."


def _rounded_up(bound: float) -> float:
    """To three digits; rounding down would claim too much."""
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2) if math.isfinite(bound) else 0
    return math.ceil(bound / unit - 1e-9) * unit if unit else bound
