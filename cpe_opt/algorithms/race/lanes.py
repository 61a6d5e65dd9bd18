"""Whom paired sets duel, what they stake, and how far a round goes. It only steers.

A stored study is replayed with the stakes of this file, so changing them needs a new file format.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpe_opt.algorithms.allowance import Allowance
from cpe_opt.algorithms.base import Task
from cpe_opt.algorithms.race.allocation import paced_growth
from cpe_opt.evidence.duels import Contrast, Streams
from cpe_solvers.arrays import Integers, Mask, Vector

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


class Leads(NamedTuple):
    """The leader's mean lead over some sets, on the replicates that they share, and its standard error."""

    gaps: Vector
    errors: Vector

    @classmethod
    def over(cls, leader: Mask, others: Sequence[Mask], streams: Streams, means: Vector) -> Leads:
        contrast = Contrast.of_sets(leader, np.array(others, dtype=bool).reshape(-1, len(leader)))
        if not len(contrast.arms) or (seen := int(streams.lengths[contrast.arms].min())) < 2:
            return cls(np.zeros(len(others)), np.full(len(others), np.inf))
        values = streams.block(contrast.arms, 0, seen)
        leads = contrast.lead(np.where(np.isnan(values), means[contrast.arms, None], values))
        return cls(leads.mean(axis=1), (leads.std(axis=1) + np.abs(leads).max() / seen) / math.sqrt(seen))

    def part(self, places: slice) -> Leads:
        return Leads(self.gaps[places], self.errors[places])


def line_up(
    leader: Mask, seated: Sequence[Mask], rivals: Sequence[Mask], leads: Leads, tolerance: float, duel: bool
) -> Mask:
    """The opponent for each lane. `leads` is over the seated opponents that may stay, and then the rivals.

    An opponent keeps its lane, and so its bonus, unless it is clearly behind. In a `duel` of two sets, both
    play, since each then has all lanes against the other.
    """
    own, close = leads.part(slice(LANES)), leads.part(slice(LANES, None))
    stays = own.gaps <= KEEP_ERRORS * own.errors + KEEP_TOLERANCE * tolerance
    lanes = [each if stay else leader for each, stay in zip(seated, stays, strict=True)]
    plausible = duel | (close.gaps <= LANE_ERRORS * close.errors + LANE_TOLERANCE * tolerance)
    for wanted in [leader, *(rival for rival, ok in zip(rivals, plausible, strict=True) if ok)][:LANES]:
        keys = [lane.tobytes() for lane in lanes]
        if wanted.tobytes() in keys:
            continue
        # A lane that has just come free goes first, and then one whose opponent has another.
        spare = sorted(
            (place for place, key in enumerate(keys) if keys.count(key) > 1), key=stays.__getitem__
        )
        if not spare and wanted is leader and own.gaps.max() > LANE_TOLERANCE * tolerance:
            spare = [int(own.gaps.argmax())]
        if spare:
            lanes[spare[0]] = wanted
    return np.array(lanes)


def last_replicate(task: Task, arms: Integers, start: int) -> float:
    """Where the arms' log or their items end."""
    if task.logged is not None and start < task.logged[arms].min():
        return int(task.logged[arms].min())
    return math.inf if task.supply is None else int(task.supply[arms].min())


def round_end(task: Task, lengths: Integers, arms: Integers, leads: Leads, half_way: float, done: int) -> int:
    """The replicate up to which a round measures these arms. `half_way` is a share of the rivals."""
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
    return int(min(end, last_replicate(task, arms, start)))
