"""Whom paired sets duel, what they stake, and how far a round goes. It only steers.

A stored study is replayed with the stakes of this file, so changing them needs a new file format.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.allocation import paced_growth
from cpe_opt.evidence.duels import Contrast
from cpe_opt.evidence.paired import Listed
from cpe_opt.evidence.replicates import Streams
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector, on_face

LANES = 5
# Stakes are this share of Kelly's, for a lead this many standard errors less than its estimate.
KELLY, LEAD_DOUBT = 0.9, 0.6
OPTIMISM = 0.15  # what a lead of 0 is taken for: half the root of this, in standard errors
BOLDNESS = 1.2  # in standard errors
# A set takes a lane, and keeps it, while it trails the leader by less than so many errors and tolerances.
LANE_ERRORS, LANE_TOLERANCE = 0.6, 0.2
KEEP_ERRORS, KEEP_TOLERANCE = 0.5, 0.25
# The answer that pauses others stays until another is ahead of it by this share of the tolerance.
LOYALTY = 0.4
# A round adds this share to the replicates: little once a third of the rivals are half-way to their end.
SLOW_STEP, FAST_STEP, CATCHING_UP = 0.04, 0.12, 0.2


def kelly_stakes(leads: Vector, squared_errors: Vector, variances: Vector) -> Vector:
    """About the stake that grows fastest, at the lead that is to be expected if it is positive."""
    leads = leads - LEAD_DOUBT * np.sqrt(squared_errors)
    gaps = (leads + np.sqrt(leads * leads + OPTIMISM * squared_errors)) / 2
    stakes: Vector = KELLY * gaps / np.maximum(variances + gaps * gaps, 1e-300)
    return stakes


def bold_stakes(leads: Vector, squared_errors: Vector, variances: Vector) -> Vector:
    """For a duel with a tiny share of delta, which has too far to go to wait until its lead is clear."""
    return kelly_stakes(leads + BOLDNESS * np.sqrt(squared_errors), squared_errors, variances)


class Field(NamedTuple):
    """The sets that a round is about: all of the face or, once that is listed, the `active` ones."""

    face: Face
    leader: Mask
    rivals: Sequence[Mask]  # the closest; until the face is listed, they need not be feasible
    half_way: float = 1.0  # the share of all rivals that are half-way to their end
    listed: Listed | None = None
    active: Integers = np.zeros(0, np.int64)

    @classmethod
    def of_listed(
        cls, listed: Listed, active: Integers, face: Face, half_way: float, means: Vector, lengths: Integers
    ) -> Field:
        """A set that is still catching up neither leads nor is a close rival, unless all are."""
        current = active[listed.least(lengths, active) == lengths.max()]
        current = current if len(current) else active
        best = np.argsort(-listed.totals(means, current), kind="stable")[: 2 * LANES]
        leader, *rivals = listed.masks(current[best])
        return cls(face, leader, rivals, half_way, listed, active)

    def holds(self, chosen: Mask) -> bool:
        listed = self.listed
        return bool(on_face(chosen, self.face)) and (listed is None or listed.number(chosen) in self.active)

    def arms(self, opponents: Mask) -> Mask:
        """Those that the duels of these sets with these opponents read."""
        in_use = self.listed is None or (self.listed.uses(self.active) > 0) | opponents.any(axis=0)
        return np.asarray((self.face == OPEN) & in_use)


class Leads(NamedTuple):
    """The leader's mean lead over some sets, on the replicates that they share, and its standard error."""

    gaps: Vector
    errors: Vector

    @classmethod
    def over(cls, leader: Mask, others: Mask, streams: Streams, means: Vector) -> Leads:
        contrast = Contrast.of_sets(leader, others)
        if not len(contrast.arms) or (seen := int(streams.lengths[contrast.arms].min())) < 2:
            return cls(np.zeros(len(others)), np.full(len(others), np.inf))
        values = streams.block(contrast.arms, 0, seen)
        np.copyto(values, means[contrast.arms, None], where=np.isnan(values))
        leads = contrast.lead(values)
        return cls(leads.mean(axis=1), (leads.std(axis=1) + np.abs(leads).max() / seen) / math.sqrt(seen))


def line_up(
    field: Field, before: Mask | None, streams: Streams, means: Vector, tolerance: float
) -> tuple[Mask, Leads]:
    """The opponent for each lane, given those of the last round; and the leads over the field's rivals.

    An opponent keeps its lane, and so its bonus, unless it is clearly behind.
    """
    leader = field.leader
    seated = (
        [leader] * LANES if before is None else [each if field.holds(each) else leader for each in before]
    )
    gaps, errors = Leads.over(leader, np.array([*seated, *field.rivals]), streams, means)
    own, close = Leads(gaps[:LANES], errors[:LANES]), Leads(gaps[LANES:], errors[LANES:])
    stays = own.gaps <= KEEP_ERRORS * own.errors + KEEP_TOLERANCE * tolerance
    lanes = [each if stay else leader for each, stay in zip(seated, stays, strict=True)]
    # Of the last two sets both play, since each then has all lanes against the other.
    plausible = (len(field.active) == 2) | (
        close.gaps <= LANE_ERRORS * close.errors + LANE_TOLERANCE * tolerance
    )
    for wanted in [leader, *compress(field.rivals, plausible & (field.listed is not None))][:LANES]:
        keys = [lane.tobytes() for lane in lanes]
        if wanted.tobytes() in keys:
            continue
        # A lane that has just come free goes first, and then one whose opponent has another.
        spare = [place for place, key in enumerate(keys) if keys.count(key) > 1]
        if spare:
            lanes[min(spare, key=stays.__getitem__)] = wanted
        elif wanted is leader and own.gaps.max() > LANE_TOLERANCE * tolerance:
            lanes[own.gaps.argmax()] = leader
    return np.array(lanes), close


def last_replicate(task: Task, arms: Integers, start: int) -> float:
    """Where the arms' log or their items end."""
    if task.logged is not None and start < task.logged[arms].min():
        return int(task.logged[arms].min())
    return math.inf if task.supply is None else int(task.supply[arms].min())


def round_end(task: Task, lengths: Integers, arms: Integers, leads: Leads, half_way: float, done: int) -> int:
    """The replicate up to which a round measures these arms, if the items last."""
    start, ahead = int(lengths[arms].min()), int(lengths.max())
    room = Allowance.left_by(task, lengths).replicates(arms)
    growth = FAST_STEP + (SLOW_STEP - FAST_STEP) * min(3 * half_way, 1)
    if task.rounds is not None:
        known = np.isfinite(leads.errors) & (leads.errors > 0)
        gaps, errors = (leads.gaps[known].clip(0), leads.errors[known]) if known.any() else (None, None)
        growth = paced_growth(task, gaps, errors, done, room / max(start, 1)) or growth
    step = max(round(growth * max(start, 1)), -(-task.min_round // len(arms)), 1)
    end = start + (int(room) if 1 <= room < step else step)
    if start < ahead and task.rounds is None:  # a paused arm catches up before the others go on
        end = min(max(end, round(start * (1 + CATCHING_UP))), ahead)
    return end
