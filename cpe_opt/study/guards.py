"""Checks that the values do not plainly contradict what a certificate assumes.

They prove nothing, and certificates do not rest on them. Each compares a statistic with a tail bound that
holds on honest values, so a false alarm is rare. docs/certificates.md lists them.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cpe_opt.algorithms.base import Algorithm
from cpe_opt.evidence.tally import Tally
from cpe_opt.noise import ArmNoise
from cpe_solvers.arrays import Integers, Mask, Vector, joined_ranges, lead, whole_face

# A guard objects to what honest values would show less often than once in e**_ALARM looks.
_ALARM = math.log(1e5)
_SIGMA_SLACK = 1.1  # a sigma that is only this much too small is not plainly wrong
_SIGMA_VALUES = 8  # enough to notice a sigma that is ten times too small
_SHAPE_VALUES, _FEW_LEVELS = 24, 5  # so many values on so few levels are no Gaussian's
_MOST_VALUES = 2**15  # longer runs are thinned, but in the search for a shift
_SHIFT_ERRORS = 2.0  # the standard errors by which a shift that would matter must be ruled out
_SHIFT_VALUES = 8  # the least that one look for a shift asks for
_RESTATE = "with update(noise=...) or `cpe-opt update`; all values are kept"


@dataclass(frozen=True)
class Sample:
    """All values before each arm's first gap, as the algorithm sees them, arm after arm."""

    arms: Sequence[Hashable]
    counts: Integers
    values: Vector
    earlier: Integers  # how many of each arm's first values are history; 0 where history is only a cache
    noise: ArmNoise
    paired: bool
    replayed: bool

    @cached_property
    def spaced(self) -> Sample:
        """Enough evenly spaced values of each arm to show their spread and shape."""
        strides = np.maximum(self.counts // max(_MOST_VALUES // len(self.counts), 4 * _SHAPE_VALUES), 1)
        counts = self.counts // strides
        places = self.starts.repeat(counts) + joined_ranges(0 * counts, counts) * strides.repeat(counts)
        return replace(self, counts=counts, values=self.values[places], earlier=-(-self.earlier // strides))

    @cached_property
    def starts(self) -> Integers:
        return np.asarray(self.counts.cumsum() - self.counts)

    @cached_property
    def owners(self) -> Integers:
        return np.arange(len(self.counts)).repeat(self.counts)

    @cached_property
    def ranks(self) -> Integers:
        return np.arange(len(self.values)) - self.starts.repeat(self.counts)

    @cached_property
    def tally(self) -> Tally:
        tally, seen = Tally(len(self.counts)), np.flatnonzero(self.counts)
        tally.add(seen, self.counts[seen], self.values)
        return tally

    @cached_property
    def deviations(self) -> Vector:
        return self.values - self.tally.means.repeat(self.counts)

    @cached_property
    def first_levels(self) -> Integers:
        """How many distinct values each arm begins with."""
        first = self.ranks < _SHAPE_VALUES
        _, owners = _levels(self.owners[first], self.values[first])
        return np.bincount(owners, minlength=len(self.counts))

    @property
    def seems_discrete(self) -> Mask:
        return (self.first_levels < self.counts) & (self.first_levels <= _FEW_LEVELS)

    @property
    def states_sigma(self) -> bool:
        return self.noise.sigma is not None and self.noise.values is None

    @property
    def states_gaussian(self) -> bool:
        return self.noise.sigma is None and not self.noise.empirical

    def sums(self, terms: Vector) -> Vector:
        return np.bincount(self.owners, terms, len(self.counts)).astype(float)

    def culprit(self, each: Vector, together: float) -> int | None:
        """The arm whose surprise is too great, alone or with the others'. Paired arms may be copies."""
        worst = int(each.argmax())
        surprise = max(each[worst] - math.log(len(each)), 0.0 if self.paired else together)
        return worst if surprise > _ALARM else None


def doubt(sample: Sample, spare: Integers | float) -> str | None:
    """Why these values must not be certified, and how to go on. Each arm has `spare` more to give."""
    if not len(sample.values):
        return None
    spaced = sample.spaced
    return _shifted(sample) or _too_noisy(spaced) or _not_gaussian(spaced, spare) or _repeated(sample)


def values_wanted(sample: Sample, algorithm: Algorithm, read: Integers) -> Integers:
    """How many more values of each arm the guards must see before they let the algorithm's finding pass."""
    wanted = _to_rule_out_a_shift(sample, algorithm, read)
    if sample.states_sigma and sample.noise.sigma is not None and sample.noise.sigma.any():
        arm = np.where(sample.noise.sigma > 0, sample.counts, -1).argmax()
        wanted[arm] = max(wanted[arm], _SIGMA_VALUES - sample.counts[arm])
    if sample.states_gaussian:
        wanted = np.maximum(wanted, sample.spaced.seems_discrete * (_SHAPE_VALUES - sample.counts))
    return wanted


def _too_noisy(sample: Sample) -> str | None:
    """Sums of squares of sub-Gaussian values obey the Chernoff bound of a chi-square."""
    if not sample.states_sigma or (sigma := sample.noise.sigma) is None:
        return None
    squares, freedom = sample.tally.squares, np.maximum(sample.counts - 1, 0) * (sigma > 0)
    rounding = sample.counts * (1e-12 * sample.tally.means) ** 2
    scaled = np.divide(squares, (_SIGMA_SLACK * sigma) ** 2, out=np.zeros(len(sigma)), where=sigma > 0)
    each = np.where((sigma == 0) & (squares > rounding), np.inf, _chi_square_surprise(scaled, freedom))
    arm = sample.culprit(each, float(_chi_square_surprise(scaled.sum(), freedom.sum())))
    if arm is None:
        return None
    spread = math.sqrt(squares[arm] / (sample.counts[arm] - 1))
    is_mixed = 0 < sample.earlier[arm] < sample.counts[arm]
    advice = "Unless they have shifted from its history, state" if is_mixed else "State"
    return (
        f"The values of arm {sample.arms[arm]!r} have a standard deviation of {spread:.3g}, "
        f"too much for the stated sigma of {sigma[arm]:g}. {advice} the noise anew {_RESTATE}."
    )


def _not_gaussian(sample: Sample, spare: Integers | float) -> str | None:
    if not sample.states_gaussian:
        return None
    enough = sample.counts >= _SHAPE_VALUES
    spreads = np.sqrt(sample.tally.squares / np.maximum(sample.counts, 1)).repeat(sample.counts)
    scores = np.divide(sample.deviations, spreads, out=np.zeros(len(spreads)), where=spreads > 0)
    n = np.maximum(sample.counts, 1)
    skew = np.abs(sample.sums(scores * scores * scores)) / n
    if (discrete := sample.seems_discrete & (enough | (spare == 0))).any():
        arm = int(discrete.argmax())
        levels = sample.first_levels[arm]
        fault = f"{min(n[arm], _SHAPE_VALUES)} of its values take only {levels} distinct ones"
        if sample.replayed:
            return (
                f"The recording has too few distinct values of arm {sample.arms[arm]!r} to stand for "
                f"Gaussian noise: the replay draws the same {levels} again and again. "
                f"Record more, or state a range {_RESTATE}."
            )
    # A Gaussian sample's skewness has a standard error of about √(6/n).
    elif (skewed := enough & (skew > 1 + 5 * np.sqrt(6 / n))).any():
        arm = int(skewed.argmax())
        fault = f"its values are grossly skewed (skewness {skew[arm]:.1f})"
    else:
        return None
    return (
        f"Arm {sample.arms[arm]!r} is plainly not Gaussian: {fault}. "
        f"State Bounded(low, high) or Empirical() instead, {_RESTATE}."
    )


def _repeated(sample: Sample) -> str | None:
    """Values may recur, as when they come from a table. But in a random order, their successors seldom do."""
    kept = _thinned(sample.values)
    if np.diff(np.sort(sample.values[kept])).all():
        return None
    owners, size = sample.starts.searchsorted(kept, side="right") - 1, len(sample.counts)
    levels, level_owners = _levels(owners, sample.values[kept])
    copies = np.bincount(levels)
    # A frequent value, such as a cap, would drown the others.
    copies *= copies <= np.maximum(2, np.bincount(owners, minlength=size)[level_owners] / 4)
    if copies.max(initial=0) < 2:
        return None
    kept, owners, levels = (each[copies[levels] > 0] for each in (kept, owners, levels))
    steps = np.flatnonzero(owners[1:] == owners[:-1])
    repeats = np.delete(
        steps, np.unique(levels[steps] * len(copies) + levels[steps + 1], return_index=True)[1]
    )
    again = np.bincount(owners[repeats], minlength=size)
    n, twins, triplets = (
        np.bincount(level_owners, ways, size)
        for ways in (copies, copies * (copies - 1.0), copies * (copies - 1.0) * (copies - 2))
    )
    by_chance = (twins**2 / 2 + triplets) / np.maximum(n * (n - 1), 1)
    arm = sample.culprit(
        _poisson_surprise(again, by_chance), float(_poisson_surprise(again.sum(), by_chance.sum()))
    )
    if arm is None:
        return None
    sound = kept[repeats[owners[repeats] == arm][0]] - sample.starts[arm]
    return (
        f"After about {sound:,} values of arm {sample.arms[arm]!r}, a stretch of them repeats exactly, as "
        "when a script that seeds its own generator is run again. Draw from trial.rng or trial.seed, and "
        "start a new study; the observations from before the repeat can be its history."
    )


@dataclass(frozen=True)
class _Shifts:
    """For each arm, the mean of its fresh values less that of its history, as `totals / weights`."""

    totals: Vector
    weights: Vector  # 0 for an arm that lacks either
    variances: Vector  # of one value

    @classmethod
    def of(cls, sample: Sample) -> _Shifts:
        n, fresh = np.maximum(sample.counts, 1), sample.ranks >= sample.earlier.repeat(sample.counts)
        weights = sample.earlier * (sample.counts - sample.earlier) / n
        return cls(sample.sums(sample.deviations * fresh) * (weights > 0), weights, sample.tally.squares / n)


def _shifted(sample: Sample) -> str | None:
    """Bennett's bound, on the smaller part as drawn without replacement from all of an arm's values."""
    smaller = np.minimum(sample.earlier, sample.counts - sample.earlier)
    if not smaller.any():
        return None
    shifts, reach = _Shifts.of(sample), np.zeros(len(smaller))
    seen = sample.counts > 0
    reach[seen] = np.maximum.reduceat(np.abs(sample.deviations), sample.starts[seen])
    variances, reach = smaller * shifts.variances, reach * (smaller > 0)
    arm = sample.culprit(
        _bennett_surprise(shifts.totals, variances, reach),
        float(_bennett_surprise(shifts.totals.sum(), variances.sum(), reach.max())),
    )
    if arm is None:
        return None
    return (
        f"The fresh values of arm {sample.arms[arm]!r} have shifted from its history, by about "
        f"{abs(shifts.totals[arm] / shifts.weights[arm]):.3g}, so old and new values cannot be compared. "
        "Start a new study without the old ones; the observations that have an id can be its history."
    )


def _to_rule_out_a_shift(sample: Sample, algorithm: Algorithm, read: Integers) -> Integers:
    """Fresh values of the arms that would overturn the answer, if history were as far off as it may be."""
    wanted = np.zeros(len(read), np.int64)
    old_share = np.minimum(sample.earlier, read) / np.maximum(read, 1)
    if algorithm.finding is None or not old_share.any() or (read <= sample.earlier).all():
        return wanted
    shifts = _Shifts.of(sample)
    weight, shift, error = shifts.weights.sum(), 0.0, float(np.ptp(sample.values))
    if weight >= _SHIFT_VALUES / 2:
        shift = shifts.totals.sum() / weight
        error = _SHIFT_ERRORS * math.sqrt(shifts.weights @ shifts.variances) / weight
    # Past a few times the length of its history, an arm's fresh values can tell no more about it.
    informative = sample.counts < 5 * sample.earlier
    # The shift that shows counts twice: it need only eat up the evidence, which is less than the whole lead.
    for amount in (2 * shift - error, 2 * shift + error):
        deciding = (
            old_share * informative * _overturning(algorithm, algorithm.finding.best, amount * old_share)
        )
        if deciding.any():
            arms = np.flatnonzero(deciding >= deciding.max() / 2)
            wanted[arms] = math.ceil(max(_SHIFT_VALUES, weight / 2) / len(arms))
    return wanted


def _overturning(algorithm: Algorithm, chosen: Mask, changes: Vector) -> Mask:
    """Where `chosen` differs from a set that these changes to the means would put clearly ahead of it."""
    sets, means = algorithm.task.sets, algorithm.estimates()
    rival = sets.search(means + changes, whole_face(len(means)))
    if rival is not None:
        before = lead(means, rival.chosen, chosen) + sets.known(rival.chosen) - sets.known(chosen)
        if before + lead(changes, rival.chosen, chosen) > max(before, algorithm.task.tolerance):
            return np.asarray(rival.chosen != chosen)
    return np.zeros(len(means), bool)


def _thinned(values: Vector) -> Integers:
    """The places of some of the values, chosen by a hash so that copies stay or go together."""
    if len(values) <= _MOST_VALUES:
        return np.arange(len(values))
    hashes = values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.flatnonzero(hashes < np.uint64(2**64 * _MOST_VALUES // len(values)))[: 2 * _MOST_VALUES]


def _levels(owners: Integers, values: Vector) -> tuple[Integers, Integers]:
    """Numbers each arm's distinct values. Returns each value's number, and each number's arm."""
    distinct, ranks = np.unique(values, return_inverse=True)
    keys, levels = np.unique(owners * len(distinct) + ranks, return_inverse=True)
    return levels, keys // max(len(distinct), 1)


# Each of these is minus the log of a Chernoff bound.


def _chi_square_surprise(total: Vector | float, freedom: Integers | int) -> Vector:
    ratio = np.clip(total / np.maximum(freedom, 1), 1, 1e300)
    return np.asarray(freedom / 2 * (ratio - 1 - np.log(ratio)))


def _poisson_surprise(count: Vector | Integers | float, mean: Vector | float) -> Vector:
    ratio = np.maximum(count / np.maximum(mean, 1e-100), 1)
    return np.asarray(mean * (ratio * np.log(ratio) - ratio + 1))


def _bennett_surprise(total: Vector | float, variance: Vector | float, reach: Vector | float) -> Vector:
    unit = np.where(np.asarray(reach) > 0, reach, 1.0)
    mean = variance / unit**2
    return _poisson_surprise(mean + np.abs(total) / unit, mean)
