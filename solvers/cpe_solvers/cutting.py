"""The tests that run on a back end: a MIP and an LP, which gain cutting planes as they are needed."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from time import perf_counter
from traceback import format_exc

import numpy as np

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.backends import Backend, Model, Solution, Status
from cpe_solvers.errors import Error, require_amount
from cpe_solvers.family import Family
from cpe_solvers.feasibility import (
    RESOLUTION,
    Feasibility,
    FeasibilitySolver,
    RegionFeasibility,
    mixture,
    require_modest_size,
)
from cpe_solvers.linear import (
    LinearDescription,
    Rows,
    loose_rows,
    rows_at_least,
    unit_rows,
    whole_rows,
    widened,
)
from cpe_solvers.oracle import Oracle
from cpe_solvers.rounding import relative_error
from cpe_solvers.version_space import Constraint

_WHOLE_TOLERANCE = 1e-4
# With no duals to check, an LP's own optimum must clear zero by this much of the largest weight.
_UNCHECKED_MARGIN = 1e-4


class BackendSolver(FeasibilitySolver):
    """A test that runs on a back end, for at most `work` solves a query."""

    def __init__(self, backend: Backend, work: float) -> None:
        if not isinstance(backend, Backend):
            raise Error(f"backend must be a Backend, such as CpSat(), Glop() or Pulp(), not {backend!r}")
        require_amount("work", work)
        self.backend, self.work = backend, int(work)

    def check(self, family: Family) -> None:
        require_modest_size(family, "a MIP or LP test")
        describe(Oracle(family))
        self.backend.check()


class CuttingModel(ABC):
    """The face's linear description, with one more column, the last, which is maximised."""

    def __init__(self, problem: Feasibility, backend: Backend, solves: int, *, whole: bool) -> None:
        self.problem = problem
        self.description = description = describe(problem.oracle)
        self.arms = slice(len(problem.fixed))
        box = description.box.on(problem.fixed)
        self.model = Model(
            objective=np.append(np.zeros(len(box.low)), 1.0),
            blocks=[],
            low=np.append(box.low, 0.0),
            high=np.append(box.high, 1.0),
            whole=np.append(description.whole, True) & whole,
        )
        self.known = np.zeros(len(self.model.low))
        if problem.oracle.family.has_known:
            self.known[:-1] = description.known
        self.solves_left = solves
        self.backend = backend.session()
        self.cut_of_row: dict[int, Constraint] = {}
        self._cuts_seen: set[bytes] = set()
        self._row_count = 0
        self.add(self._condition(description.rows))
        self._add_cuts(list(problem.first_cuts))

    @abstractmethod
    def _condition(self, rows: Rows) -> Rows:
        """The family's rows as the back end should see them."""

    @abstractmethod
    def _cut_rows(self, coefficients: Vector, at_leader: Vector, slacks: Vector) -> Rows:
        """The cuts `coefficients @ x - at_leader + slacks >= 0`, with the goal's column filled in."""

    def add(self, rows: Rows) -> None:
        self.model.blocks.append(widened(rows, len(self.model.low)))
        self._row_count += len(rows.low)

    def add_recent_cuts(self) -> bool:
        """Add the cuts that points have broken since the last call. Were any of them new?"""
        recent = self.problem.recent_cuts
        if cuts := [cut for key, cut in recent.items() if key not in self._cuts_seen]:
            self._cuts_seen.update(recent)
            self._add_cuts(cuts)
        return bool(cuts)

    def add_lazy_cuts(self, point: Vector) -> bool:
        """Add the family's own rows that a solution breaks. Were there any?"""
        cuts = self.description.lazy_cuts(point[:-1]) if self.description.lazy_cuts else None
        if cuts is None or not len(cuts.low):
            return False
        self.add(self._condition(cuts))
        self.problem.oracle.stats.cuts += len(cuts.low)
        return True

    def solve(self) -> Solution:
        """One solve, if the bound on work allows it. A back end's exception is a failed solve."""
        if self.solves_left <= 0:
            return Solution(Status.STOPPED)
        self.solves_left -= 1
        stats, began = self.problem.oracle.stats, perf_counter()
        try:
            solution = self.backend.solve(self.model)
        except Exception:
            # A warning is shown once for each text, however many queries fail in the same way.
            warnings.warn(f"A solver failed, so it settled no arm.\n{format_exc()}", stacklevel=1)
            solution, self.solves_left = Solution(Status.FAILED), 0
        stats.solver_calls += 1
        stats.solver_seconds += perf_counter() - began
        is_sound = solution.point is None or np.isfinite(solution.point).all()
        return solution if is_sound else Solution(Status.FAILED)

    def _add_cuts(self, cuts: list[Constraint]) -> None:
        problem, weights = self.problem, np.array([cut.weights for cut in cuts])
        coefficients = np.tile(self.known, (len(cuts), 1))
        coefficients[:, self.arms] += weights
        leader_known = problem.oracle.family.known(problem.leader)
        reach = np.abs(coefficients) @ np.maximum(np.abs(self.model.low), np.abs(self.model.high))
        allowance = relative_error(len(self.known)) * (
            reach + np.abs(weights).sum(axis=1) + abs(leader_known)
        )
        at_leader = weights @ problem.leader + leader_known - allowance
        slacks, unit = np.array([cut.slack for cut in cuts]), max(problem.scale, np.abs(self.known).max())
        self.cut_of_row.update(enumerate(cuts, self._row_count))
        self.add(self._cut_rows(coefficients / unit, at_leader / unit, slacks / unit))
        problem.oracle.stats.cuts += len(cuts)


def describe(oracle: Oracle) -> LinearDescription:
    description = oracle.linear
    if description is None or (oracle.family.has_known and description.known is None):
        raise Error(
            f"a MIP or LP test needs a linear description, and this {type(oracle.family).__name__} has none; "
            "use solver='auto' or 'ftpl'"
        )
    return description


class Exact(BackendSolver):
    """YES means a set in the version space. `work` is the most MIP solves for one query.

    Local search finds most witnesses. Then one MIP asks for a set that flips any of the remaining arms.

    >>> import cpe_opt as cpe
    >>> solver = cpe.Exact(cpe.CpSat(effort=0.1), work=50)
    >>> cpe.disagreement(cpe.TopK(["a", "b", "c"], 1), [1.0, 0.9, 0.0], 0.1, solver=solver)["c"].name
    'NO'
    """

    def __init__(self, backend: Backend, work: float = 200) -> None:
        super().__init__(backend, work)
        if not backend.solves_mip:
            raise Error(f"{type(backend).__name__} solves no MIPs; use it with Relaxed")

    def check(self, family: Family) -> None:
        super().check(family)
        if describe(Oracle(family)).continuous and not self.backend.solves_lp:
            raise Error(
                f"{type(self.backend).__name__} takes no continuous variables, and this program has some; "
                "use solver='auto' or 'cbc'"
            )

    def pursue(self, problem: Feasibility) -> None:
        for arm in problem.pending_arms():
            problem.seek_witness(arm)
        reserve = self.work // 10
        if problem.pending.any():
            _Mip(problem, self.backend, self.work - reserve).ask(problem.open)
        # If that was too hard, ask about the easy arms alone rather than answer for none.
        if problem.pending.any() and (easy := problem.pending & problem.screened(*problem.first_cuts)).any():
            _Mip(problem, self.backend, reserve).ask(easy)


class _Mip(CuttingModel):
    """The goal is 1 if the set flips an arm in question, and else 0.

    The leader is a solution with a goal of 0, so "infeasible" is the solver's mistake, and is not believed.
    """

    def __init__(self, problem: Feasibility, backend: Backend, solves: int) -> None:
        super().__init__(problem, backend, solves, whole=True)

    def _condition(self, rows: Rows) -> Rows:
        if self.description.continuous:
            return loose_rows(rows)
        return whole_rows(rows, self.model.low, self.model.high, self.backend.bits)

    def _cut_rows(self, coefficients: Vector, at_leader: Vector, slacks: Vector) -> Rows:
        coefficients[:, -1] = np.minimum(slacks, 0)  # what the leader lacks is owed only at a goal of 1
        return self._condition(rows_at_least(coefficients, at_leader - np.maximum(slacks, 0)))

    def ask(self, arms: Mask) -> None:
        problem, asked = self.problem, 0
        self.add_recent_cuts()
        while remaining := int((arms & problem.pending).sum()):
            if remaining != asked:
                self._require_change(problem.leader, arms & problem.pending)
                asked = remaining
            solution = self.solve()
            point = None if solution.point is None else self._rounded(solution.point)
            if point is None or (point[-1] == 0 and solution.status is not Status.OPTIMAL):
                return
            if point[-1] == 0:
                problem.rule_out(arms)
            elif not (self.add_lazy_cuts(point) or self._examine(point[self.arms] > 0)):
                return

    def _examine(self, candidate: Mask) -> bool:
        """Make the candidate a witness, or cut it off. False if the oracle cannot tell which is right."""
        problem = self.problem
        # Rows were rounded outward, so the candidate may be no set, or break a cut that the model has.
        if (found := problem.oracle.search(np.zeros(len(candidate)), candidate.astype(np.int8))) is not None:
            shortfall = problem.try_witness(candidate)
            if shortfall is None or 0 < shortfall <= found.excess:  # its known term may be that much higher
                return False
            if shortfall > 0 and self.description.is_hull and isinstance(problem, RegionFeasibility):
                for group in exchange_cuts(problem, self.description.rows, candidate):
                    self._require_change(candidate, group)
                    problem.oracle.stats.cuts += 1
            if self.add_recent_cuts() or shortfall == 0:
                return True
        self._require_change(candidate, problem.open)
        return True

    def _require_change(self, chosen: Mask, arms: Mask) -> None:
        """The goal is at most the number of these arms on which the solution differs from `chosen`."""
        row = np.zeros((1, len(self.model.low)))
        row[0, self.arms], row[0, -1] = np.where(chosen, -1.0, 1.0) * arms, -1
        self.add(rows_at_least(row, row[:, self.arms] @ chosen))

    def _rounded(self, point: Vector) -> Vector | None:
        """The point with its whole columns made exactly so. None if it is not a solution of the model."""
        model = self.model
        rounded = np.where(model.whole, np.rint(point), point)
        sound = (
            (np.abs(rounded - point) <= _WHOLE_TOLERANCE)
            & (rounded > model.low - 1)
            & (rounded < model.high + 1)
        )
        return rounded if sound.all() else None


def exchange_cuts(problem: RegionFeasibility, rows: Rows, refuted: Mask) -> Iterator[Mask]:
    """Groups of arms, such that no set of the version space agrees with `refuted` on a whole group.

    The `rows` alone must say what a set is. `refuted` differs from its strongest rival by exchanges that
    share no row, such as alternating cycles. Any set that agrees with it on an exchange, and on each row
    that the exchange pushes towards a limit, can make the same exchange, and gains as much by it.
    """
    weights, touches = problem.region.favouring(refuted), abs(rows.matrix)
    step = problem.search(weights).chosen.astype(np.float64) - refuted
    left = step != 0
    while left.any():
        exchange = np.arange(len(left)) == left.argmax()
        while (linked := left & ~exchange & (touches @ exchange @ touches > 0)).any():
            exchange |= linked
        left &= ~exchange
        if weights @ (step * exchange) > -problem.floor:
            push = rows.matrix @ (step * exchange)
            at_risk = ((push > 0) & (rows.high < np.inf)) | ((push < 0) & (rows.low > -np.inf))
            yield exchange | (at_risk @ touches > 0)


class Relaxed(BackendSolver):
    """YES means a point of the linear description. `work` is the most LP solves for one query."""

    def __init__(self, backend: Backend, work: float = 5_000) -> None:
        super().__init__(backend, work)
        if not backend.solves_lp:
            raise Error(f"{type(backend).__name__} solves no LPs; use it with Exact")

    def pursue(self, problem: Feasibility) -> None:
        for arm in problem.pending_arms():
            problem.seek_witness(arm)
        if problem.pending.any():
            program = _Lp(problem, self.backend, self.work, whole=False)
            for arm in problem.pending_arms():
                program.ask(arm)


class _Lp(CuttingModel):
    """The goal is the least room that the point has in any cut. Below 0 means NO."""

    def _condition(self, rows: Rows) -> Rows:
        return unit_rows(rows)

    def _cut_rows(self, coefficients: Vector, at_leader: Vector, slacks: Vector) -> Rows:
        model, low = self.model, at_leader - slacks
        # Bounds on the goal that no point reaches, so that the cuts carry the whole dual weight.
        reach = np.abs(coefficients) @ np.maximum(np.abs(model.low), np.abs(model.high))
        model.low[-1] = min(model.low[-1], (-reach - low).min() - 1)
        model.high[-1] = max(model.high[-1], (reach - low).min() + 1)
        coefficients[:, -1] = -1
        return rows_at_least(coefficients, low)

    def ask(self, arm: int) -> None:
        model = self.model
        self.add_recent_cuts()
        bounds = model.low[arm], model.high[arm]
        model.low[arm] = model.high[arm] = not self.problem.leader[arm]
        while self.problem.pending[arm] and self._step(arm):
            pass
        model.low[arm], model.high[arm] = bounds

    def _step(self, arm: int) -> bool:
        """Solve once, and answer or cut. Is another solve worth while?"""
        problem, solution = self.problem, self.solve()
        proven = solution.status is Status.OPTIMAL
        if solution.point is None or not (proven or solution.duals is not None):
            return False
        room = solution.point[-1]
        if room < 0 and solution.duals is not None:
            self._check_proof(arm, solution.duals)
        elif room < -_UNCHECKED_MARGIN:
            problem.rule_out(arm)
        if not problem.pending[arm]:
            return False
        if self.add_lazy_cuts(solution.point):
            return True
        point = solution.point[self.arms].clip(0, 1)
        worst = problem.separate(point, float(self.known @ solution.point))
        if worst is not None and worst[0] <= RESOLUTION * problem.scale:
            problem.confirm(np.abs(point - problem.leader) >= 1 - RESOLUTION)
        return self.add_recent_cuts()

    def _check_proof(self, arm: int, duals: Vector) -> None:
        """The duals mix the cuts into one that no challenger should meet. Let the oracle say."""
        shares = np.abs(duals[list(self.cut_of_row)])
        if not 0 < shares.sum() < np.inf:
            return
        cut = mixture(list(self.cut_of_row.values()), shares)
        if self.description.is_hull:  # the oracle's answer for the other arms is then the LP's own
            self.problem.rule_out(self.problem.screened(cut))
        else:
            self.problem.screen_arm(arm, cut, prove=True)
