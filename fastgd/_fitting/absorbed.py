"""`fit` with absorbed factors: an ordinary problem, with an unpenalised column for each level."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.columns import Absorbed, absorbed_name
from fastgd._base.errors import TOO_LARGE
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, absorbed, load
from fastgd._data.in_memory import as_matrix
from fastgd._data.targets import totals
from fastgd._fitting.model import Model
from fastgd._fitting.run import Outcome, PathSolver, StopRules
from fastgd._inference.absorbed import estimate_slopes
from fastgd._inference.request import CovarianceRequest
from fastgd._jit.blas import blas_threads
from fastgd._matrices.dense import Dense
from fastgd._matrices.panel import Panel, Sweeps, squares_of
from fastgd._penalties import Penalty
from fastgd._solver.objective import Objective
from fastgd._solver.problem import Problem, Specification, name_columns
from fastgd._solver.routes.base import Job
from fastgd._solver.routes.choose import choose
from fastgd._solver.search.loop import Search
from fastgd._solver.subproblem.dependence import clear_redundant, rounding_of
from fastgd._solver.subproblem.effects import TO_ROUNDING, Projector

_PILOT_ROWS = 63  # for a centre
_LEAST_NORM = 1e-140  # the share of it that counts as explained still has a square
_NEGLIGIBLE = 1e-6  # of a separating direction's largest move


@dataclass
class Absorption(Model):
    """The user's data, parted into absorbed factors and the other columns."""

    data: Rows  # the other columns, in the user's order of rows
    factors: Absorbed
    selection: absorbed.Selection

    @classmethod
    def of(cls, absorb: Any, counts_copies: bool, X: Any, *rest: Any) -> Self:
        """The rest are as for `load`."""
        factors = absorbed.read_option(absorb)
        others, labelled = absorbed.split(X, factors)
        data = load(others, *rest, many=True)
        assert isinstance(data, Rows)
        if data.family.is_coupled or data.n_targets > 1:
            raise ValueError("absorb takes one score for each row, so not softmax or many targets: fit one at a time")
        data.refuse_non_finite()
        selection = absorbed.select(data, labelled, counts_copies)
        if selection.dropped and data.categories:  # which lose the levels that only those rows had
            data = replace(data, matrix=as_matrix(others, _kept_weights(data, selection.order))[0])
        return cls(data, factors, selection)

    def solve(
        self, spec: Specification, rules: StopRules, l1: float, l2: float, init: Array | None,
        request: CovarianceRequest | None,
    ) -> Outcome:  # fmt: skip
        with blas_threads(1), np.errstate(all="ignore"):
            problem, solver, search, outcome = self._search(spec, rules, l1, l2, init)
            if request:
                if request.clusters is not None:
                    clusters = absorbed.gathered(request.clusters, self.selection.order, np.intp, self.data.n_threads)
                    request = request._replace(clusters=clusters)
                tol, places = rules.tol if outcome.status == "separated" else None, problem.slopes.places()[1:]
                fitted = search.objective, search.point, request, solver.route.hessian, problem.dependence
                outcome = outcome._replace(covariance=estimate_slopes(*fitted, tol, places))
        by_factor = self.selection.by_factor(problem.effects(search.point.theta))
        effects = dict(zip(map(absorbed_name, self.factors), by_factor, strict=True))
        return outcome._replace(
            absorption=dict(effects=effects, dropped=self.selection.dropped, _absorbed=self.factors)
        )

    def solve_for_scores(
        self, spec: Specification, rules: StopRules, l1: float, l2: float, init: Array | None
    ) -> tuple[Outcome, Dataset, Array]:
        with blas_threads(1), np.errstate(all="ignore"):
            *_, search, outcome = self._search(spec, rules, l1, l2, init)
        return outcome, search.objective.data, search.point.theta[None]

    def _search(
        self, spec: Specification, rules: StopRules, l1: float, l2: float, init: Array | None
    ) -> tuple["_AbsorbedProblem", PathSolver, Search, Outcome]:
        problem = _AbsorbedProblem(self.data, spec, self.selection)
        penalty = problem.penalty(l1, l2)
        solver = PathSolver(problem, rules, choose(Job(problem.view, "fit", penalty.is_smooth, False)))
        outcome = solver.solve(penalty, self.data.zero_theta() if init is None else init)
        assert solver.search is not None
        return problem, solver, solver.search, outcome


def _sorted_without_features(data: Rows, order: Array) -> Rows:
    def gather(values: Array) -> Array:
        return absorbed.gathered(np.atleast_2d(values), order, float, data.n_threads).reshape(*values.shape[:-1], -1)

    by_row = {name: gather(values) for name, values in data.by_row().items()}
    rows = data.with_matrix(Dense(np.zeros((len(order), 1))), **by_row)
    rows.targets = totals(rows)
    return rows


def _kept_weights(data: Rows, order: Array) -> Array:
    weights = np.zeros(data.shape[0])
    weights[order] = 1.0 if data.weights is None else data.weights[order]
    return weights


class _AbsorbedProblem(Problem):
    """The solver's columns are the user's less their projections on the levels, and then the levels.

    That only changes the variables, since each effect takes up its share of those projections. But it leaves the
    slopes' problem well conditioned, and shows at once which columns the effects explain.

    Attributes:
        slopes: the problem of the other columns alone, which knows their references, penalties and bounds.
        start: effects that fit a rough guess of each score.
    """

    def __init__(self, data: Rows, spec: Specification, selection: absorbed.Selection) -> None:
        self.data, self.spec, self.levels = data, spec._replace(fit_intercept=False), selection.levels
        rows, order = _sorted_without_features(data, selection.order), selection.order
        data.targets = rows.targets
        counted = replace(data, weights=_kept_weights(data, order)) if selection.dropped and spec.standardize else data
        self.slopes = Problem(counted, spec._replace(fit_intercept=True))

        matrix = cast(Rows, self.slopes.reduced).matrix
        table = matrix.operand if isinstance(matrix, Dense) else matrix.dense_rows(np.arange(data.shape[0]))
        self.centre = matrix.typical_row(order[:: len(order) // _PILOT_ROWS + 1], None).astype(float)
        values = absorbed.gathered(table.T, order, float, data.n_threads, spare=1)
        values[:-1] -= self.centre[:, None]
        values[-1], weighted = _working_problem(rows)
        self.view = self.reduced = rows.with_matrix(self._project(values, weighted), names=None)

    def _project(self, values: Array, weighted: Rows) -> Panel:
        """In place. The last row of `values` is the scores to start from, and the others are the columns."""
        sweeps, groups = Sweeps(self.levels, weighted.weights_or_ones(), weighted.n_threads), self.levels.sizes[0]
        self.totals, weight = sweeps.totals, sweeps.totals[:groups].sum()
        values[-1] -= (level := values[-1] @ sweeps.weights / weight)
        norms = np.sqrt(squares_of(values, weighted.weights))
        if not np.isfinite(norms[:-1]).all():
            raise ValueError(TOO_LARGE)
        if any(values[j] @ (sweeps.weights * np.sign(values[j])) for j in np.flatnonzero(norms[:-1] < _LEAST_NORM)):
            raise ValueError("X is too small: the squares of a column's values underflow, so rescale it")
        effects, _ = Projector(sweeps).project(values, TO_ROUNDING * norms, out=values)
        effects[-1, :groups] += level
        self.numbers, self.projections, self.start = values[:-1], effects[:-1], effects[-1]

        rounding, penalty = (
            rounding_of(norms[:-1], self.centre, weight),
            self.slopes.penalty(0.0, self.spec.is_penalised),
        )
        self.dependence = clear_redundant(weighted, self.numbers, rounding, penalty)
        return Panel(self.numbers, sweeps, rounding * inverse_or_zero(np.sqrt(self.dependence.gram.diagonal())))

    def penalty(self, l1: float, l2: float) -> Penalty:
        """Each effect is as free as an intercept."""
        own = self.slopes.penalty(l1, l2)
        return own.take(np.r_[np.arange(len(own.ridge)), np.zeros(len(self.start), np.intp)])

    def objective(self, penalty: Penalty) -> Objective:
        return Objective(self.view, np.zeros(self.view.shape[1]), False, penalty)

    def public(self, objective: Objective, theta: Array) -> Array:
        return self.slopes.laid_out(theta[None, : len(self.numbers) + 1])[1:]

    def private(self, objective: Objective, params: Array) -> Array:
        columns = self.slopes.columns
        slopes = params[0, 1:] if columns is None else self.slopes.references.rebased(params)[0, columns + 1]
        return objective.penalty.feasible(np.r_[0.0, np.where(self.dependence.is_redundant, 0.0, slopes), self.start])

    def effects(self, theta: Array) -> Array:
        """For the user's own columns. The largest factor holds the constant, and each other has a mean of 0."""
        slopes, groups = theta[1 : len(self.numbers) + 1], self.levels.sizes[0]
        effects = theta[len(slopes) + 1 :] - slopes @ self.projections
        effects[:groups] -= slopes @ self.centre
        for span in self.levels.spans:
            mean = np.average(effects[groups:][span], weights=self.totals[groups:][span])
            effects[groups:][span] -= mean
            effects[:groups] += mean
        return effects

    def separating_columns(self, direction: Array) -> str:
        moves = abs(direction[: len(self.numbers) + 1]) * np.r_[0.0, abs(self.numbers).max(axis=1)]
        if moves.max() <= _NEGLIGIBLE * abs(direction[len(moves) :]).max():
            return "the absorbed effects"
        return f"{name_columns(self.data, self.slopes.laid_out(moves[None])[1:])} with the absorbed effects"


def _working_problem(rows: Rows) -> tuple[Array, Rows]:
    """The scores to fit, and the rows with their weights, for a first step of Fisher's scoring.

    It starts halfway from the mean to y, where each link is finite. Under least squares it is the problem itself.
    """
    family, offset = rows.family, 0.0 if rows.offset is None else rows.offset[0]
    if family.is_quadratic:
        return rows.y if rows.offset is None else rows.y - offset, rows
    guess = family.link((rows.y + rows.targets.mean[0]) / 2)
    if not family.has_variance:
        return guess - offset, rows
    _, slopes, curvatures = family.tabulate(guess, rows.y)
    curvatures = curvatures if family.is_canonical else family.information(guess)
    return guess - offset - slopes / curvatures, replace(rows, weights=rows.weighted(curvatures))
