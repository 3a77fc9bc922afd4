"""A wide path under L1: the compiled solver takes several penalties on a few columns, and one pass checks the rest.

The narrow problem's dual point is the rows' slopes s plus a shift. If no curvature exceeds L, a gap of G leaves
Σ w·shift² ≤ 2·L·G, so the shift moves column j's gradient by at most ‖xⱼ‖·√(2·L·G). If every column left out meets its
KKT condition by that margin, the point is a dual one of the whole problem, with the same gap. This is the Gap Safe
sphere of Fercoq, Gramfort and Salmon (2015), used as a proof.
"""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from fastgd._base.types import Array
from fastgd._data import passes
from fastgd._fitting.run import Outcome, PathSolver
from fastgd._solver.kernels import state
from fastgd._solver.routes.base import Batch, Job, Solutions
from fastgd._solver.routes.choose import choose

_SPAN, _MOST_PENALTIES = 0.7, 16  # a stretch of the path ends at this share of its first λ, or after so many
_NEAR = 0.15  # a column is taken if its gradient is within this share of its λ
_FIRST_COLUMNS = 32  # after which the set at most doubles in a round
_LOOSEST = 1e-10  # a looser `tol` would widen the margin, and so cost more in columns than it saves in steps


def solve_first(solver: PathSolver, strengths: Array, l1_ratio: float) -> Iterator[Outcome]:
    """As many of these falling, positive penalties as the compiled solver has room for and proves."""
    if not (l1_ratio and len(strengths) and solver.route.screens_paths and solver.rules.allows_direct_step):
        return
    path = _ScreenedPath(solver, l1_ratio, float(strengths[0]))
    while len(strengths):
        stretch = strengths[:_MOST_PENALTIES]
        if (outcomes := path.advance(stretch[stretch >= _SPAN * stretch[0]])) is None:
            return
        yield from outcomes
        strengths = strengths[len(outcomes) :]


class _ScreenedPath:
    def __init__(self, solver: PathSolver, l1_ratio: float, strength: float) -> None:
        problem = solver.problem
        self.solver, self.problem, self.l1_ratio = solver, problem, l1_ratio
        self.rows = cast(Any, problem.view)
        self.objective = problem.objective(problem.penalty(strength * l1_ratio, strength * (1 - l1_ratio)))
        point = solver.search.point if solver.search else self.objective.at(self.objective.baseline())
        self.theta = point.theta
        self.reach = np.sqrt(2 * self.rows.family.curvature_bound * passes.squares(self.rows))  # the margin over √G
        self.violation = self.objective.penalty.kkt_violation(point.theta, -point.gradient)
        self.is_needed = self.objective.unpenalised.copy()  # with those that this stretch has been found to need

    def advance(self, strengths: Array) -> list[Outcome] | None:
        """Those before the first that needs another column. None if the general solver must go on from here."""
        columns = self._columns()
        narrow, entries = self.rows.with_columns(columns), self.objective.entries(columns)
        if (records := self._solve(narrow, columns, self.theta[entries], strengths)) is None:
            return None
        thetas = np.zeros((len(records.theta[0]), len(self.theta)))
        thetas[:, entries] = records.theta[0, :, 0]
        slopes = [narrow.family.slopes(z, narrow.y)[0] for z in passes.scores(narrow, *records.theta[0])]
        duals = -passes.transposed(self.rows, narrow.weighted(np.array(slopes)))

        penalties = self.problem.penalties(strengths[: len(thetas)], self.l1_ratio)
        left, right = penalties.derivatives(thetas)
        margins = np.sqrt(records.records[0, :, state.ALLOWED_GAP, None]) * self.reach
        is_unsafe = ~(np.minimum(duals - left, right - duals) >= margins)
        is_unsafe[:, 0] = is_unsafe[:, entries] = False
        proven = int(np.r_[is_unsafe.any(axis=1), True].argmax())

        last = min(proven, len(thetas) - 1)
        self.theta, self.violation = thetas[last], penalties.kkt_violation(thetas, duals)[last:].max(axis=0)
        # The unsafe ones come first, so each round makes progress.
        self.violation = np.where(is_unsafe.any(axis=0), np.fmax(self.violation, 0.0) + 1, self.violation)
        self.is_needed = self.objective.unpenalised.copy()
        self.is_needed[entries] |= proven == 0  # columns leave only after progress, so they cannot cycle
        return [self._outcome(records, k, thetas[k]) for k in range(proven)]

    def _columns(self) -> Array:
        is_needed = (self.is_needed | (self.theta != 0))[1:]
        violation = np.where(is_needed, np.inf, self.violation[1:])
        needed, near = int(is_needed.sum()), int((violation > -_NEAR).sum())
        count = max(min(near, needed + max(needed, _FIRST_COLUMNS)), 1)
        return np.sort(np.argpartition(-violation, count - 1)[:count])

    def _solve(self, narrow: Any, columns: Array, start: Array, strengths: Array) -> Solutions | None:
        """The records of the first penalties that it proves, if there are any."""
        problem, rules, ratio = self.problem, self.solver.rules, self.l1_ratio
        route = choose(Job(narrow, "screened", is_smooth=False, has_ridge=False, allows_compiled=True))
        spec = problem.spec.of_columns(columns if problem.columns is None else problem.columns[columns])
        batch = Batch.of(narrow, spec, 0.0, 0.0, min(rules.tol, _LOOSEST), rules.max_iter, start)
        batch = batch._replace(
            penalties=strengths[:, None] * (ratio, 1 - ratio), polishes=False, marks_open=self.solver.marks_open
        )
        if (found := next(iter(route.solve_batch(batch)), None)) is None:
            return None
        count = np.count_nonzero(np.isin(found.whole(state.STATUS), (state.OPTIMAL, state.OPEN)))
        return found._replace(records=found.records[:, :count]) if count else None

    def _outcome(self, found: Solutions, k: int, theta: Array) -> Outcome:
        status, iterations = (found.whole(field)[0, k] for field in (state.STATUS, state.ITERATIONS))
        theta, costs = self.problem.public(self.objective, theta), found.costs[0, k, : iterations + 1].copy()
        return Outcome(theta, costs, state.STATUSES[status], self.solver.new_passes())
