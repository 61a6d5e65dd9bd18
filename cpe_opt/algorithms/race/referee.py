"""Draws the race's conclusions from its regions: which arms are settled, and how much an answer can lose."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cpe_opt.algorithms.race.outlook import Outlook
from cpe_solvers.arrays import OPEN, Face, Mask, Vector
from cpe_solvers.oracle import Oracle
from cpe_solvers.region import Region
from cpe_solvers.rounding import rounding_allowance
from cpe_solvers.screen import best_gains
from cpe_solvers.solver import Decision, Verdict

# The most regions to consult in a round, for settling and for the loss bound each.
CONSULTED = 3


@dataclass(frozen=True, slots=True)
class Claim:
    """A region that holds the best set. With a favourite, only that set's constraint is known to hold."""

    region: Region
    favourite: Mask | None = None


def on_face(chosen: Mask, fixed: Face) -> bool:
    return bool(((fixed == OPEN) | (fixed == chosen)).all())


def settle(
    claims: list[Claim], outlook: Outlook, oracle: Oracle, decide: Callable[[Region, Face], Decision]
) -> Face:
    """The face that is left after consulting the most promising regions, one after another."""
    fixed = outlook.fixed.copy()
    usable = [c for c in claims if c.favourite is None or np.array_equal(c.favourite, outlook.leader)]
    if not usable:
        return fixed
    # A test can hardly settle an arm whose challenger at the plain estimates still looks plausible.
    hopeful = np.array([_challenger_gains(claim.region, outlook) < 0 for claim in usable])
    for _ in range(CONSULTED):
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


def least_loss(
    claims: list[Claim], leader: Mask, fixed: Face, oracle: Oracle, *, only_leader: bool = False
) -> tuple[Mask, float]:
    """The leader or favourite with the lowest bound on its loss, and that bound."""
    best, least = leader, np.inf
    pairs = [(claim.region, leader if claim.favourite is None else claim.favourite) for claim in claims]
    pairs = [
        (region, chosen)
        for region, chosen in pairs
        if chosen is leader or (np.array_equal(chosen, leader) if only_leader else on_face(chosen, fixed))
    ]
    if not pairs:
        return best, least
    corners = np.array([region.against(chosen) for region, chosen in pairs]) * (fixed == OPEN)
    answers = np.array([chosen for _, chosen in pairs])
    slacks = np.array([region.slack for region, _ in pairs])
    # Each rival found shows how low the other regions' bounds can be at best, which spares most of them.
    hopes = np.full(len(pairs), -np.inf)
    pick = len(pairs) // 2
    for _ in range(CONSULTED):
        bound, rival = _loss_bound(pairs[pick][0], answers[pick], fixed, oracle)
        if bound < least:
            best, least = answers[pick], bound
        changes = rival.astype(float) - answers
        hopes = np.maximum(hopes, (corners * changes).sum(axis=1) + slacks)
        hopes[pick] = np.inf
        if hopes[pick := int(hopes.argmin())] >= least:
            break
    return best, least


def _challenger_gains(region: Region, outlook: Outlook) -> Vector:
    centre, radius = region.centre[outlook.arms], region.radius[outlook.arms]
    return (
        outlook.over_challengers(np.where(outlook.leading, radius - centre, radius + centre)) + region.slack
    )


def _corner(region: Region, chosen: Mask, fixed: Face, oracle: Oracle) -> tuple[Vector, float]:
    """The weights worst for `chosen`, and what to add to a gain on it at those weights."""
    is_open, size = fixed == OPEN, oracle.family.common_size()
    weights = region.against(chosen)
    # Where all sets have one size a shift changes no gain, and spares an offset's rounding.
    shift = 0.0 if size is None else region.centre[is_open.argmax()]
    weights = np.where(is_open, weights - shift, 0.0)
    return weights, region.slack + rounding_allowance(weights, fixed, size)


def _arm_gains(region: Region, chosen: Mask, fixed: Face, oracle: Oracle) -> Vector:
    """For each arm, the most by which the best set can beat `chosen` if the two differ on that arm."""
    weights, allowance = _corner(region, chosen, fixed, oracle)
    margins = oracle.margins(weights, fixed)
    return (
        np.full(len(fixed), np.inf) if margins is None else best_gains(margins, weights, chosen) + allowance
    )


def _loss_bound(region: Region, chosen: Mask, fixed: Face, oracle: Oracle) -> tuple[float, Mask]:
    """The most by which the best set can beat `chosen`, and the rival that accounts for it."""
    weights, allowance = _corner(region, chosen, fixed, oracle)
    found = oracle.search(weights, fixed)
    if found is None:
        return np.inf, chosen
    rival = found.chosen
    if region.slack > 0 and np.array_equal(rival, chosen):
        # A set loses nothing to itself, so the slack need only be paid on top of a real rival's gain.
        return float(_arm_gains(region, chosen, fixed, oracle).max(initial=0.0)), rival
    gain = weights[rival & ~chosen].sum() - weights[chosen & ~rival].sum()
    return max(float(gain) + found.excess + allowance, 0.0), rival
