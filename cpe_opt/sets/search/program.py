"""The oracle of a 0/1 program. A pool, local search and a warm LP steer, and a MIP solver proves."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from cpe_opt.sets.search import rational
from cpe_opt.sets.search.branching import Pool, Relaxed, Search, require_exact
from cpe_opt.sets.search.constraints import DIGITS
from cpe_opt.sets.search.faces import SetTable, per_face
from cpe_opt.sets.search.mip import Rules, solve_mip, solve_sat
from cpe_opt.sets.search.relaxation import Relaxation
from cpe_opt.sets.search.rows import Moves, Propagation, list_solutions
from cpe_solvers.arrays import OPEN, Face, Integers, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Family, Margins, Optimum
from cpe_solvers.linear import (
    Box,
    LinearDescription,
    Rows,
    row_sums,
    rows_at_least,
    stack_rows,
    unit_rows,
    widened,
)
from cpe_solvers.rounding import relative_error

MOST_LISTED = 4_096
# Our own nodes before a solver is asked. For each unit of effort, then: our own nodes where no solver
# serves, HiGHS's nodes times the size of the program, and CP-SAT's deterministic seconds.
FIRST_NODES, OWN_NODES, HIGHS_WORK, SAT_SECONDS = 40, 500, 3e6, 0.5
# The effort of `refute` and `maximize`, and of a solver that looks for one arm's challenger.
PROOF, PROBE = 20, 0.1
# A quick view's nodes: for `search`, for the best set of `margins`, for its challengers and for each of
# those, and for each arm of `screen`.
QUICK_NODES, LEADER_NODES, STEERING_NODES, DIVE, SCREENING_NODES = 4, 12, 120, 16, 64
# While its own nodes leave an excess, a quick view asks a solver once in this many calls of `margins`.
SOLVE_EVERY = 6
YOUNG_ROUNDS = 4
# The most solves for challengers in one call, where our own nodes cannot find sets.
STEERING_SOLVES = 8
# Listing seldom succeeds on a face with more open arms, so a quick view does not try.
MOST_LISTED_ARMS = 48
# HiGHS is believed where a row's coefficients are at most this far apart, and bounds are at most these:
# for whole columns, and for other columns and rows.
_EVEN, _LARGEST_WHOLE, _LARGEST = 1e6, 1e6, 1e10
# With known terms, the share of the objective that a search may leave to the excess.
_DUST = 1e-9
# A point that misses a row is magnified until the miss is this large, but by no more than this many bits.
_VISIBLE, _MOST_ZOOM = 1e-3, 24
_WHOLE_FLOATS = 2.0**53
_SCALING_ROUNDS, _CLIMBING_STEPS, _FEW_ARMS, _EXACT_KEPT = 20, 30, 8, 2_000

Answer = TypeVar("Answer", Optimum, Margins)


@dataclass
class _Memory:
    """What one search leaves to the next."""

    pool: Pool
    relaxation: Relaxation
    moves: dict[bytes, Moves] = field(default_factory=dict)
    solved_exactly: dict[bytes, tuple[float, Vector] | None] = field(default_factory=dict)
    failures: int = 0  # how often in a row our own nodes have failed to close a tree
    effort: int = PROOF  # it falls with each proof that fails, so that a run never hangs
    solved_at: float = -math.inf  # the pool's clock when a solver was last asked
    too_many: float = math.inf  # open arms of the last face whose sets could not be listed

    def note_proof(self, decided: bool) -> None:
        self.effort = PROOF if decided else max(self.effort // 3, 1)


class Program(Family):
    """The solutions of `description` and of any further `rules`. Columns may be unbounded."""

    def __init__(self, description: LinearDescription, arm_count: int, rules: Rules | None = None) -> None:
        given = _tightened(description)
        self.description = description = _in_even_units(given) if given.continuous else given
        self.arms, self.rules, self.has_known = range(arm_count), rules, description.known is not None
        self.rows = unit_rows(description.rows)
        self.whole = description.whole | (not description.continuous)
        self.box = description.box
        is_boxed = bool(np.isfinite([description.low, description.high]).all())
        self.implied = self.box if is_boxed else self._propagation.narrow(self.box)
        # Closed: the rows alone say which points are sets. Plain: those are also whole, in a finite box.
        self.is_closed = description.lazy_cuts is None and rules is None
        self.is_opaque = rules is not None and not rules.redundant  # only CP-SAT knows a set when it sees one
        self.is_plain = self.is_closed and not description.continuous and is_boxed
        self.is_even = _is_even(description)
        self.has_solver = rules is not None or (self.is_closed and (self.is_even or self.is_plain))
        # Beside uneven numbers a solver's tolerance can buy much. Few continuous columns are solved exactly.
        self.is_doubtful = description.continuous and not (self.is_even and _is_even(given))
        self.is_small = description.continuous and rational.is_small(self.rows, ~self.whole)
        self._magnitudes = abs(self.rows.matrix)
        self._inexact = self._magnitudes @ ~self.whole > 0
        self._memory: _Memory | None = None  # without one, no answer depends on earlier ones
        self._quick = False
        self._stated: dict[bytes, float] = {}

    def quick(self) -> Self:
        view = copy.copy(self)
        view._memory, view._quick, view._stated = self._fresh_memory(), True, {}
        return view

    def thorough(self) -> Self:
        view = copy.copy(self)
        view._quick = False
        return view

    def within(self, limit: Rows) -> Program:
        """The same program with further rows on the arms."""
        rows = stack_rows([self.description.rows, widened(limit, len(self.whole))])
        return Program(replace(self.description, rows=rows, is_hull=False), len(self.arms), self.rules)

    def without_known(self) -> Program:
        plain = replace(self.description, known=None)
        return Program(plain, len(self.arms), self.rules) if self.has_known else self

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        search = self._start(weights, fixed)
        if not search.finished and (table := self._table(fixed)):
            return None if (best := table.search(weights)) is None else best.chosen
        search.solve(PROOF)
        return require_exact(search)

    def search(self, weights: Vector, fixed: Face, start: Mask | None = None) -> Optimum | None:
        """`start` is a set of the face that is already known."""
        search = self._start(weights, fixed, start)
        if not search.finished and (table := self._table(fixed)):
            return self._restated(table, table.search(weights))
        if self._quick:
            search.glance(QUICK_NODES)
        else:
            search.solve(1)
        return search.optimum()

    def refute(self, weights: Vector, fixed: Face, floor: float, start: Mask | None = None) -> Optimum | None:
        if table := self._table(fixed):
            return self._restated(table, table.search(weights))
        search = self._start(weights, fixed, start)
        if not search.decides(floor):
            search.solve(search.memory.effort, floor)
            search.memory.note_proof(search.decides(floor))
        return search.optimum()

    def refute_others(self, weights: Vector, fixed: Face, floor: float, leader: Mask) -> Optimum | None:
        if not self.has_solver or self._table(fixed):
            return None
        return self._start(weights, fixed).refute_others(floor, leader)

    def margins(self, weights: Vector, fixed: Face, start: Mask | None = None) -> Margins | None:
        if table := self._table(fixed):
            return self._restated(table, table.margins(weights))
        search = self._start(weights, fixed, start)
        if not self._quick:
            search.solve(1)
            return search.margins()
        if not search.pool.advance(search.weights, fixed):  # the same estimates, on a smaller face
            return search.steer(0, 0)
        search.glance(LEADER_NODES)
        if search.pool.clock >= search.memory.solved_at + SOLVE_EVERY:
            search.solve(1)
        if self.is_opaque:
            return search.steer(STEERING_SOLVES, 1)
        # The pool matures, so later rounds get as little as a quarter of the nodes.
        return search.steer(int(STEERING_NODES / np.clip(search.pool.clock / YOUNG_ROUNDS, 1, 4)), DIVE)

    def screen(self, weights: Vector, fixed: Face, floor: float) -> Margins | None:
        if not self._quick or self._table(fixed):
            return self.margins(weights, fixed)
        return self._start(weights, fixed).screen(floor, SCREENING_NODES)

    def known(self, chosen: Mask) -> float:
        return self.state_known(chosen) if self.has_known else 0.0

    def state_known(self, chosen: Mask, attained: float | None = None, *, is_best: bool = False) -> float:
        """The best known term that is found for a set. Bounds rest on it, so once stated it stays."""
        if (key := np.packbits(chosen).tobytes()) not in self._stated:
            if not is_best:
                search = self._start(np.zeros(len(chosen)), chosen.astype(np.int8))
                search.solve(1)
                if search.best is None and attained is None:
                    search.find_any()
                attained = search.total if attained is None else max(search.total, attained)
            if attained is None or attained == -math.inf:
                raise Error("no values of the other variables were found that make this set feasible")
            self._stated.setdefault(key, attained)
        return self._stated[key]

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        """None if the sets are too many, or not quickly listed."""
        if self.is_plain:
            table = list_solutions(self.description, fixed, limit)
            return table.sets.copy() if table and len(table.sets) <= limit else None
        if self.description.lazy_cuts and self.rules is None:  # the family that gave the cuts lists faster
            return None
        # Each set costs two solves.
        if self._quick and np.count_nonzero(fixed == OPEN) > _FEW_ARMS:
            return None
        return Family.list_sets(self._for_listing, fixed, limit)

    def linear(self) -> LinearDescription | None:
        bounded = (np.abs([self.box.low, self.box.high]) <= _WHOLE_FLOATS).all()
        return self.description if bounded and not self.is_opaque else None

    def common_size(self) -> int | None:
        return self._common_size

    def require_bounded(self) -> None:
        """For a program that has a set: no ray of its rows may gain."""
        if (known := self.description.known) is None:
            return
        rays = np.where(np.isinf(ends := np.array([self.implied.low, self.implied.high])), ends, 0.0)
        if rational.is_small(self.rows, rays[0] < rays[1]):
            sides = (np.where(np.isinf(side), side, 0.0) for side in (self.rows.low, self.rows.high))
            rational.maximize(Rows(self.rows.matrix, *sides), known, Box(*rays))
            return
        search = self._start(np.zeros(len(self.arms)), whole_face(len(self.arms)))
        if search.ceiling == math.inf and search.memory.relaxation.unbounded:
            raise rational.Unbounded

    def admits(self, point: Vector) -> bool:
        if not np.isfinite(point).all():
            return False
        totals, separate = np.asarray(self.rows.matrix @ point), self.description.lazy_cuts
        leeway: Vector | float = 0.0
        if self.description.continuous:
            # A larger share of a big-M term would hide what the row is there to forbid.
            leeway = self._inexact * DIGITS * (self._magnitudes @ np.abs(point) + 1e-3)
        within = (self.rows.low - leeway <= totals) & (totals <= self.rows.high + leeway)
        return bool(within.all()) and (separate is None or separate(point) is None)

    def beside(self, point: Vector) -> Box:
        """The box that leaves only the continuous columns free."""
        return self.box.fix(np.flatnonzero(self.whole), point[self.whole])

    def rules_out(self, point: Vector) -> bool:
        """Whether the rows, one at a time, leave the continuous columns no values beside these whole ones."""
        left = self._propagation.narrow(self.beside(point))
        return bool((left.low > left.high).any())

    def refine(self, point: Vector, objective: Vector) -> tuple[float, Vector] | None:
        """A bound and the best point with these whole columns. None if there is proven to be none.

        Beside a big M, the LP solver's tolerance hides a broken row. So it solves again for the step from
        `point`, magnified, in the continuous columns alone.
        """
        rows, free = self.rows, np.flatnonzero(~self.whole)
        totals = np.asarray(rows.matrix @ point)
        doubt = relative_error(len(point)) * (self._magnitudes @ np.abs(point))
        low, high = rows.low - totals - doubt, rows.high - totals + doubt
        miss = max(float(np.maximum(low, -high).max(initial=0.0)), math.ldexp(_VISIBLE, -_MOST_ZOOM))
        zoom = math.ldexp(1.0, max(math.frexp(_VISIBLE / miss)[1], 0))
        box, implied = (
            Box(*((end - point)[free] * zoom for end in (each.low, each.high)))
            for each in (self.box, self.implied)
        )
        steps = Relaxation(unit_rows(Rows(rows.matrix[:, free], low * zoom, high * zoom)), implied, 0, None)
        if (solved := steps.solve(objective[free], box)) is None:
            return None
        gain, _, step = solved
        if step is None:
            raise Error("the LP solver failed on these constraints; check the sizes of their numbers")
        refined = point.copy()
        refined[free] += step / zoom
        rounding = relative_error(len(point)) * (np.abs(objective[free]) @ np.abs(point[free]))
        return float(objective @ point + gain / zoom + rounding), refined.clip(self.box.low, self.box.high)

    def _start(self, weights: Vector, fixed: Face, start: Mask | None = None) -> _ProgramSearch:
        search = _ProgramSearch(self, weights, fixed, self._memory or self._fresh_memory())
        if start is not None:
            search.complete(np.arange(len(start)), start)
        search.run(1)
        search.climb()
        return search

    def _restated(self, table: SetTable, best: Answer | None) -> Answer | None:
        """A table's answer, measured from the known term that has been stated for its set."""
        if best is None or not self.has_known:
            return best
        listed = float(np.asarray(table.known)[(table.sets == best.chosen).all(axis=1)][0])
        doubt = relative_error(len(self.whole)) * float(np.abs(table.known).max())
        short = max(listed - self.state_known(best.chosen, listed, is_best=True), 0.0) + doubt
        if isinstance(best, Margins):
            return replace(best, excess=short, loss=best.loss - short)
        return replace(best, excess=short)

    def _fresh_memory(self) -> _Memory:
        relaxation = Relaxation(self.rows, self.implied, len(self.arms), self.description.lazy_cuts)
        if len(self.whole) > len(self.arms) and self.is_even and self.is_closed:
            relaxation.cut_conflicts(self.box, self.whole)
        return _Memory(Pool(len(self.arms), len(self.whole)), relaxation)

    @cached_property
    def _propagation(self) -> Propagation:
        return Propagation(self.rows)

    @cached_property
    def _for_listing(self) -> Program:
        return self.without_known().thorough()

    @cached_property
    def _common_size(self) -> int | None:
        program, ones = self.without_known(), np.ones(len(self.arms))
        most, least = (program._start(sign * ones, whole_face(len(ones))).ceiling + 1e-6 for sign in (1, -1))
        return math.floor(most) if np.isfinite(most) and np.floor(most) == -np.floor(least) else None

    @per_face
    def _table(self, fixed: Face) -> SetTable | None:
        memory, open_arms = self._memory, int(np.count_nonzero(fixed == OPEN))
        # A failed listing costs several searches, so a run tries again only when its face has shrunk.
        if not self.is_plain or (memory and open_arms > min(0.8 * memory.too_many, MOST_LISTED_ARMS)):
            return None
        table = list_solutions(self.description, fixed, MOST_LISTED)
        if table is None and memory:
            memory.too_many = open_arms
        return table


class _ProgramSearch(Search):
    def __init__(self, program: Program, weights: Vector, fixed: Face, memory: _Memory) -> None:
        super().__init__(weights, fixed, program.box, memory.pool)
        self._program, self.memory, self._costs = program, memory, program.description.known
        self._objective = np.append(self.weights, np.zeros(len(program.whole) - len(weights)))
        self._exactly = False
        if self._costs is not None:
            self._objective += self._costs
            self._exactly = program.is_doubtful and program.is_small
            costs = float(np.abs(self._costs).sum())
            self.negligible = _DUST * (self.magnitude + (0.0 if self._exactly else costs))
            self.magnitude += costs

    def glance(self, nodes: int) -> None:
        if not self._program.is_opaque:
            self.run(nodes)
            self.climb()

    def solve(self, effort: int, floor: float = -math.inf) -> None:
        program, memory = self._program, self.memory
        if program.has_solver:
            if not program.is_opaque and memory.failures < 3:
                self.run(FIRST_NODES, floor)
                memory.failures = 0 if self.finished or self.ceiling <= floor else memory.failures + 1
            if self.finished or self.ceiling <= floor:
                return
            memory.solved_at = self.pool.clock
            ceiling, is_borne_out = self._ask_solver(self.box, effort, max(self.cutoff(floor), self.total))
            self.ceiling = min(self.ceiling, ceiling)
            self.pool.remember(self.weights, self.fixed, self.ceiling)
            if is_borne_out or program.is_opaque:
                return
        memory.solved_at = self.pool.clock
        self.run(effort * OWN_NODES, floor)

    def refute_others(self, floor: float, leader: Mask) -> Optimum | None:
        """None if no other set is found, or if the solver is no help."""
        if self.optimum() is None:
            return None
        ceiling, is_borne_out = self.ceiling, True
        if self._best_other(leader)[0] <= floor < ceiling:
            is_open = self.fixed == OPEN
            flips = np.where(leader, -1.0, 1.0) * is_open
            differs = widened(rows_at_least(flips[None], np.array([1.0 + flips @ leader])), len(self.box.low))
            ceiling, is_borne_out = self._ask_solver(
                self.box, self.memory.effort, self.cutoff(floor), differs
            )
            self.memory.note_proof(ceiling <= floor or self._best_other(leader)[0] > floor)
        total, other = self._best_other(leader)
        if total == -math.inf or not is_borne_out or ceiling < total - self.negligible:
            return None
        total = float(self.weights @ other) + self._program.known(other)
        return Optimum(other, max(min(ceiling, self.ceiling) - total, 0.0))

    def find_any(self) -> None:
        self.solve(PROOF)

    def stated_known(self) -> float:
        if self._costs is None or self.best is None:
            return 0.0
        return self._program.state_known(
            self.best[: len(self.weights)] > 0.5, self.known, is_best=self.finished
        )

    def climb(self) -> None:
        """Make the best move until none gains."""
        for _ in range(_CLIMBING_STEPS):
            if self.best is None or self.finished:
                return
            gains, partner = self.moves()
            if gains[arm := gains.argmax()] <= self.negligible:
                return
            point, flipped = self.best.copy(), [arm, partner[arm]]
            point[flipped] = 1 - point[flipped]
            if self._accept(point) == -math.inf:
                return

    def moves(self) -> tuple[Vector, Integers]:
        program, known = self._program, self.memory.moves
        if self.best is None or not (program.is_closed and program.is_even):
            return super().moves()
        if (key := self.best.tobytes() + self.fixed.tobytes()) not in known:
            if len(known) > _CLIMBING_STEPS:
                known.clear()
            known[key] = Moves(program.rows, self.best, self.fixed)
        return known[key].best(self.weights)

    def complete(self, columns: Integers, values: Mask | Vector) -> float:
        """The total of the best point found with these values."""
        return (self.relax(self.box.fix(columns, values)) or Relaxed(-math.inf)).found

    def relax(self, box: Box) -> Relaxed | None:
        program, arms = self._program, len(self.weights)
        if (solved := self.memory.relaxation.solve(self._objective, box)) is None:
            return None
        bound, by_column, best = solved
        if program.is_opaque:
            if box is not self.box:
                self._met.clear()
                bound = min(bound, self._ask_solver(box, PROBE, -math.inf)[0])
            found = max((total for _, total in self._met), default=-math.inf)
            return Relaxed(bound, found, (), lambda: by_column[:, :arms])

        point = np.clip(np.zeros(len(box.low)) if best is None else best, box.low, box.high)
        rounded = np.where(program.whole, np.rint(point), point)
        free = program.whole & (box.low < box.high)
        doubt = np.where(free, np.abs(point - rounded), -1)
        column, found = int(np.argmax(doubt)), -math.inf
        if doubt[column] < 1e-6:
            found = self._accept(rounded)
        elif program.is_plain:  # packing rows let a point be rounded down, and covering rows up
            found = max(self._accept(np.floor(point + 1e-6)), self._accept(np.ceil(point - 1e-6) + 0.0))
        if not free.any() and program.is_small and (self._exactly or found == -math.inf):
            if (found := self._accept_exactly(rounded)) == -math.inf:
                return None
            bound = min(bound, found + relative_error(0) * abs(found))
        elif found == -math.inf and not free.any():
            if not program.description.continuous or program.rules_out(rounded):
                return None
            if (refined := program.refine(rounded, self._objective)) is None:
                return None
            bound, found = min(bound, refined[0]), self._offer(refined[1])
        if found > -math.inf and self._costs is None and not free[:arms].any():
            bound = found
        parts = box.split(column, point[column]) if free.any() else ()
        return Relaxed(bound, found, parts, lambda: by_column[:, :arms])

    def _best_other(self, leader: Mask) -> tuple[float, Mask]:
        totals, differs, rival = self.pool.challengers(self.weights, self.fixed, leader)
        return float(totals.max()), leader ^ differs[rival[totals.argmax()]]

    def _accept(self, point: Vector) -> float:
        """Offer a point, whose whole columns are whole, if it is feasible."""
        program = self._program
        if not program.admits(point) or (program.is_doubtful and program.rules_out(point)):
            return -math.inf
        return self._accept_exactly(point) if self._exactly else self._offer(point)

    def _accept_exactly(self, point: Vector) -> float:
        """Offer the best point that has these whole columns, if there is one."""
        program, solved = self._program, self.memory.solved_exactly
        if (key := point[program.whole].tobytes()) not in solved:
            if len(solved) > _EXACT_KEPT:
                solved.clear()
            costs = np.zeros(len(point)) if self._costs is None else self._costs
            solved[key] = rational.maximize(program.description.rows, costs, program.beside(point))
        best = solved[key]
        return -math.inf if best is None else self.offer(best[1], best[0])

    def _offer(self, point: Vector) -> float:
        return self.offer(point, 0.0 if self._costs is None else float(self._costs @ point))

    def _ask_solver(self, box: Box, effort: float, cutoff: float, *more: Rows) -> tuple[float, bool]:
        """A ceiling, and whether all the points that came with it were feasible."""
        program, hint = self._program, self.best
        if program.rules is None and program.is_even:
            rows = stack_rows([self.memory.relaxation.rows, *more])
            nodes = math.ceil(effort * HIGHS_WORK / (program.rows.matrix.nnz + 1000))
            solved = solve_mip(rows, self._objective, box, program.whole, cutoff, hint, nodes)
        else:
            rows, seconds = stack_rows([program.description.rows, *more]), effort * SAT_SECONDS
            solved = solve_sat(rows, program.rules, self._objective, box, cutoff, hint, seconds)
        is_borne_out, whole = True, np.flatnonzero(program.whole)
        for given in solved.points:
            point = np.where(program.whole, np.rint(given), given).clip(box.low, box.high) + 0.0
            total = self._accept(point)
            if total == -math.inf and program.description.continuous:
                total = self.complete(whole, point[whole])
            is_borne_out &= total > -math.inf
        # A ceiling below a point that we have checked is no proof.
        if box is self.box and not more and solved.ceiling < self.total - self.negligible:
            return math.inf, False
        return solved.ceiling, is_borne_out and solved.ceiling < math.inf


def _is_even(description: LinearDescription) -> bool:
    rows, whole = unit_rows(description.rows), description.whole | (not description.continuous)
    sizes, ends = np.abs(rows.matrix.data), np.abs([description.low, description.high])
    ends, sides = (np.where(np.isinf(part), 0, part) for part in (ends, np.abs([rows.low, rows.high])))
    modest = (ends <= np.where(whole, _LARGEST_WHOLE, _LARGEST)).all() and (sides <= _LARGEST).all()
    return bool(modest and sizes[sizes > 0].min(initial=1) >= 1 / _EVEN)


def _tightened(description: LinearDescription) -> LinearDescription:
    """Huge bounds, which models use for "no bound", give way to those that the rows imply."""
    ends = np.array([description.low, description.high])
    if not (huge := np.isfinite(ends) & (np.abs(ends) > _LARGEST_WHOLE)).any():
        return description
    implied = Propagation(description.rows).narrow(Box(*np.where(huge, [[-np.inf], [np.inf]], ends)))
    low, high = np.where(huge, np.clip([np.floor(implied.low), np.ceil(implied.high)], *ends), ends)
    return replace(description, low=low, high=np.maximum(low, high))


def _in_even_units(description: LinearDescription) -> LinearDescription:
    """Each continuous column in the power of two that evens out its rows, for the LP solver's tolerances."""
    rows, width = description.rows, len(description.low)
    matrix, lengths = rows.matrix.copy(), np.diff(rows.matrix.indptr)
    bits, column = np.frexp(matrix.data)[1], matrix.indices
    entries, shift = np.bincount(column, minlength=width).clip(1), np.zeros(width)
    for _ in range(_SCALING_ROUNDS):
        usual = np.repeat(row_sums(rows, bits + shift[column]) / lengths.clip(1), lengths)
        shift = np.where(description.whole, 0.0, np.bincount(column, usual - bits, width) / entries)
    unit = np.ldexp(1.0, shift.round().astype(int))
    matrix.data *= unit[column]
    low, high = description.low / unit, description.high / unit
    known = None if description.known is None else description.known * unit
    return replace(description, rows=replace(rows, matrix=matrix), low=low, high=high, known=known)
