"""Draws the race's conclusions from its regions: which arms are settled, and how much an answer can lose."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cpe_opt.algorithms.race.claims import Claim
from cpe_opt.algorithms.race.outlook import Outlook
from cpe_solvers.arrays import OPEN, Face, Mask, Vector, lead
from cpe_solvers.oracle import Oracle
from cpe_solvers.region import Region
from cpe_solvers.rounding import rounding_allowance
from cpe_solvers.screen import best_gains
from cpe_solvers.solver import Decision, Verdict

# The most regions to consult in a round for settling.
CONSULTED = 3


def on_face(chosen: Mask, fixed: Face) -> bool:
    return not (fixed == ~chosen).any()


def settle(
    claims: list[Claim], outlook: Outlook, oracle: Oracle, decide: Callable[[Region, Face], Decision]
) -> Face:
    """The face that is left after consulting the most promising regions, one after another."""
    fixed = outlook.fixed.copy()
    usable = [claim for claim in claims if claim.covers(outlook.leader)]
    # A test can hardly settle an arm whose challenger at the plain estimates still looks plausible.
    hopeful = np.array([outlook.challenger_gains(claim.region) < 0 for claim in usable])
    for _ in range(CONSULTED if hopeful.any() else 0):
        prospects = (hopeful & (fixed[outlook.arms] == OPEN)).sum(axis=1)
        if prospects[pick := int(prospects.argmax())] == 0:
            break
        hopeful[pick] = False
        claim = usable[pick]
        if claim.favourite is None:
            decision = decide(claim.region, fixed.copy())
            settled = (decision.verdicts == Verdict.NO) & (fixed == OPEN)
            fixed[settled] = decision.leader[settled]
        elif on_face(claim.favourite, fixed):
            settled = (_arm_gains(claim.region, claim.favourite, fixed, oracle) < 0) & (fixed == OPEN)
            fixed[settled] = claim.favourite[settled]
    return fixed


def best_answer(
    claims: list[Claim], leader: Mask, fixed: Face, oracle: Oracle, tolerance: float
) -> tuple[Mask, float]:
    """The leader or favourite with about the lowest bound on its loss, and that bound."""
    usable = [claim for claim in claims if claim.favourite is None or on_face(claim.favourite, fixed)]
    best, least = leader, np.inf
    if not usable:
        return best, least
    answers = [leader if claim.favourite is None else claim.favourite for claim in usable]
    corners = np.array([c.region.against(answer) for c, answer in zip(usable, answers, strict=True)])
    slacks = np.array([claim.region.slack for claim in usable])
    # A rival's gain shows how low a region's bound can be at best, so most regions need no oracle call.
    starts = (corners * answers).sum(axis=1) - slacks
    hopes = np.full(len(usable), -np.inf)
    pick = len(usable) - 1
    for _ in usable:
        bound, rival = loss_bound(usable[pick].region, answers[pick], fixed, oracle)
        if bound < least:
            best, least = answers[pick], bound
        hopes = np.maximum(hopes, corners @ rival - starts)
        hopes[pick] = np.inf
        if least <= tolerance or hopes[pick := int(hopes.argmin())] > max(tolerance, least * 0.7):
            break
    return best, least


def loss_bound(region: Region, chosen: Mask, fixed: Face, oracle: Oracle) -> tuple[float, Mask]:
    """The most by which the best set can beat `chosen`, and the rival that accounts for it."""
    weights, allowance = _corner(region, chosen, fixed, oracle)
    found = oracle.search(weights, fixed)
    if found is None:
        return np.inf, chosen
    rival = found.chosen
    if region.slack > 0 and (rival == chosen).all():
        # A set loses nothing to itself, so the slack need only be paid on top of a real rival's gain.
        return float(_arm_gains(region, chosen, fixed, oracle).max(initial=0.0)), rival
    return max(lead(weights, rival, chosen) + found.excess + allowance, 0.0), rival


def _arm_gains(region: Region, chosen: Mask, fixed: Face, oracle: Oracle) -> Vector:
    """For each arm, the most by which the best set can beat `chosen` if the two differ on that arm."""
    weights, allowance = _corner(region, chosen, fixed, oracle)
    margins = oracle.margins(weights, fixed)
    return (
        np.full(len(fixed), np.inf) if margins is None else best_gains(margins, weights, chosen) + allowance
    )


def _corner(region: Region, chosen: Mask, fixed: Face, oracle: Oracle) -> tuple[Vector, float]:
    """The weights worst for `chosen`, and what to add to a gain on it at those weights."""
    is_open, size = fixed == OPEN, oracle.family.common_size()
    weights = region.against(chosen)
    # Where all sets have one size a shift changes no gain, and spares an offset's rounding.
    shift = 0.0 if size is None else weights[is_open.argmax()]
    weights = np.where(is_open, weights - shift, 0.0)
    return weights, region.slack + rounding_allowance(weights, fixed, size)
