"""More features than rows, under a ridge or no penalty: the optimum lies in the span of the rows, so solve there.

With each feature scaled so that the ridge is even, any F with F·Fᵀ = X·Xᵀ is a set of features with the same optimal
cost. A Cholesky factor of X·Xᵀ is the quickest, but has lost half its digits, so its answer is checked against X. One
from a QR factorisation of Xᵀ is exact but for rounding.
"""

import abc
import copy
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from fastgd._base.arithmetic import EPSILON, inverse_or_zero
from fastgd._base.errors import TOO_LARGE
from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._data.in_memory import ABSENT
from fastgd._matrices.base import Matrix
from fastgd._matrices.dense import Dense
from fastgd._penalties import Ridge
from fastgd._solver import cost_model
from fastgd._solver.hessians.implicit import ImplicitHessian
from fastgd._solver.objective import Objective, Point
from fastgd._solver.routes import compiled
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.in_place import in_place
from fastgd._solver.search.loop import Search
from fastgd._solver.subproblem.base import RESOLUTION


class _Basis(abc.ABC):
    """The reduced problem. Its features are the columns that the ridge spares, if it spares only some, and then F."""

    features: Array  # F, of the live rows, and centred on their mean if there is an intercept
    pivots: Array  # the rows on which F is lower triangular

    def __init__(self, objective: Objective, rows: Rows) -> None:
        self.rows, self.live, self.fit_intercept = rows, rows.live_rows(), objective.fit_intercept
        ridge = objective.by_output(objective.penalty.ridge)[0, 1:]
        self.spared = np.flatnonzero((ridge == 0) & ridge.any())
        self.scale = inverse_or_zero(np.sqrt(ridge / ridge.max() if ridge.any() else self._spreads()))
        self._factorise()
        spared = rows.with_columns(self.spared).matrix.dense_rows(self.live) if len(self.spared) else None
        features = self.features if self.features.size else np.zeros((len(self.live), 1))
        matrix = Dense(np.ascontiguousarray(features if spared is None else np.hstack([spared, features])))
        self.set_targets(objective, matrix)

    def set_targets(self, objective: Objective, matrix: Matrix) -> None:
        """Pose the reduced problem for this objective's y."""
        assert isinstance(objective.data, Rows)
        self.rows = objective.data
        self.data = replace(self.rows.take(self.live, matrix), centre=ABSENT)
        self.route: Route | None = None

    def _spreads(self) -> Array:
        """Without a penalty, the optimum chosen is the shortest on standardised features."""
        sums, squares = passes.moments(self.rows)
        return np.maximum(squares - self.fit_intercept * np.square(sums) / sums[0], EPSILON * squares)[1:]

    @abc.abstractmethod
    def _factorise(self) -> None: ...

    @abc.abstractmethod
    def _coefficients(self, amounts: Array) -> Array:
        """The rows of θ that give the scores amounts @ Fᵀ, with intercepts that make up for the centring."""

    @abc.abstractmethod
    def dual_error(self, reduced: Objective, theta: Array) -> float:
        """How far the reduced problem's dual value, at this θ's slopes, can lie from the true one."""

    def reduced(self, objective: Objective) -> Objective:
        ridge = self.data.zero_theta()
        ridge[:, 1 + len(self.spared) :] = objective.penalty.ridge.max()
        return Objective(self.data, np.zeros(self.data.shape[1]), self.fit_intercept, Ridge(ridge.ravel()))

    def expand(self, theta: Array) -> Array:
        params, first = theta.reshape(self.data.outputs, -1), 1 + len(self.spared)
        whole = self._coefficients(params[:, first:]) if self.features.size else self.rows.zero_theta()
        whole[:, 0] += params[:, 0]
        whole[:, self.spared + 1] = params[:, 1:first]
        return whole.ravel()

    def project(self, params: Array) -> Array:
        """The reduced θ with the same scores."""
        rest, reduced = params.copy(), self.data.zero_theta()
        rest[:, self.spared + 1] = 0.0
        z = passes.scores(self.rows, rest, moves=1)[0][:, self.live]
        reduced[:, 0] = z.mean(axis=1) * self.fit_intercept
        reduced[:, 1 : 1 + len(self.spared)] = params[:, self.spared + 1]
        if self.features.size:
            levels = (z - reduced[:, :1])[:, self.pivots].T
            reduced[:, 1 + len(self.spared) :] = lapack.dtrtrs(self.features[self.pivots], levels, lower=True)[0].T
        return reduced.ravel()

    def _spread(self, values: Array) -> Array:
        """Σ valuesᵢ·xᵢ over the live rows, centred like F."""
        every = np.zeros((len(values), self.rows.shape[0]))
        every[:, self.live] = values - values.mean(axis=1, keepdims=True) * self.fit_intercept
        return passes.transposed(self.rows, every)[:, 1:]


class _CholeskyBasis(_Basis):
    def _factorise(self) -> None:
        # The kernel is centred below, so X need not be copied to centre it unless that would cancel digits.
        centre, first = self.rows.unpadded_centre(), self.rows.matrix.dense_rows(self.live[[0, -1]])
        is_shifted = np.square(centre * self.scale).sum() > np.square((first - centre) * self.scale).sum()
        self.shift = np.zeros_like(centre) if is_shifted else centre
        kernel = passes.row_gram(self.rows, self.live, self.scale, centre - self.shift)
        if not np.isfinite(kernel).all():
            raise ValueError(TOO_LARGE)
        resolution, self.means = 8 * EPSILON * kernel.diagonal().max(), kernel.mean(axis=0) * self.fit_intercept
        self.means -= self.means.mean()
        kernel -= self.means[:, None] + kernel.mean(axis=0) * self.fit_intercept
        factor, pivots, rank, _ = lapack.dpstrf(kernel.T, tol=resolution, lower=True, overwrite_a=True)
        rank = min(rank, len(kernel) - self.fit_intercept)
        self.features, self.pivots = np.tril(factor[:, :rank])[np.argsort(pivots)], pivots[:rank] - 1

    def _coefficients(self, amounts: Array) -> Array:
        dual = np.zeros((len(amounts), len(self.live)))
        dual[:, self.pivots] = lapack.dtrtrs(self.features[self.pivots], amounts.T, lower=True, trans=1)[0].T
        coef = self._spread(dual) * self.scale**2
        return np.column_stack([coef @ self.shift - dual @ self.means, coef])

    def dual_error(self, reduced: Objective, theta: Array) -> float:
        data, params = self.data, reduced.by_output(theta)
        z = params[:, :1] + params[:, 1:] @ data.matrix.operand.T + (0.0 if data.offset is None else data.offset)
        slopes = data.weighted(data.family.slopes(z, data.y))
        true, seen = (np.square(dual).sum() for dual in (self._spread(slopes) * self.scale, slopes @ self.features))
        return float(abs(true - seen) + 4 * EPSILON * true) / (2 * reduced.penalty.ridge.max())


class _QRBasis(_Basis):
    def _factorise(self) -> None:
        self.rows.counter.passes += 1
        X = self.rows.check_finite(self.rows.matrix.dense_rows(self.live) - self.rows.unpadded_centre())
        self.means = X.mean(axis=0) * self.fit_intercept
        X = (X - self.means) * self.scale
        # With the longest features first and the rows pivoted, each feature keeps its own digits (Cox and Higham).
        order = np.argsort(-abs(X).max(axis=0))
        Q, R, pivots = scipy.linalg.qr(X[:, order].T, overwrite_a=True, mode="economic", pivoting=True)
        resolution = RESOLUTION * np.linalg.norm(Q * np.linalg.norm(X, axis=0)[order, None], axis=0)
        resolved = np.r_[abs(R.diagonal()) > resolution, False]
        rank = min(int(resolved.argmin()), len(X) - self.fit_intercept)
        self.features, self.pivots = R[:rank].T[np.argsort(pivots)], pivots[:rank]
        self.directions = Q[np.argsort(order), :rank] * self.scale[:, None]

    def _coefficients(self, amounts: Array) -> Array:
        coef = amounts @ self.directions.T
        return np.column_stack([-coef @ self.means, coef])

    def dual_error(self, reduced: Objective, theta: Array) -> float:
        return 0.0


class RowSpace(Route):
    def __init__(self) -> None:
        self.basis: _Basis | None = None
        self.fallback: Route | None = None

    def for_another(self, objective: Objective) -> "RowSpace":
        """For another y, on the same basis."""
        other = RowSpace()
        if self.basis is not None:
            other.basis = copy.copy(self.basis)
            other.basis.set_targets(objective, self.basis.data.matrix)
        return other

    def run(self, search: Search) -> str:
        objective, rows = search.objective, search.objective.data
        assert isinstance(rows, Rows)
        if cost_model.of_pass(rows) < cost_model.BRIEF_PASS:
            rows.n_threads = 1
        if self.basis is None and objective.penalty.ridge.any():
            self.basis = _CholeskyBasis(objective, rows)
        if isinstance(self.basis, _CholeskyBasis) and not self.fallback and (status := self._solve(search, self.basis)):
            return status
        if self.fallback is None and cost_model.fits(math.isqrt(math.prod(rows.shape)), rows):
            self.basis = self.basis if isinstance(self.basis, _QRBasis) else _QRBasis(objective, rows)
            if status := self._solve(search, self.basis):
                return status
        self.fallback = self.fallback or in_place(objective)
        return self.fallback.run(search)

    def _solve(self, search: Search, basis: _Basis) -> str | None:
        """The status, if X bears it out. The reduced problem's iterations count as the search's own."""
        objective, reduced = search.objective, basis.reduced(search.objective)

        def observe(cost: float, theta: Callable[[], Array]) -> str | None:
            return search.observe(cost, lambda: basis.expand(theta()))

        start = basis.project(objective.by_output(search.point.theta)) if search.has_started else None
        if not search.request and (solution := compiled.solve_objective(reduced, start, search.tol / 4)):
            theta, first_cost, cost = solution
            if search.has_started or not (request := observe(first_cost, reduced.baseline)):
                search.resume(objective.at(basis.expand(theta)), observe(cost, lambda: theta))  # as one iteration
                if search.request == "callback":
                    return search.request
                gap = search.tol / 4 * cost + basis.dual_error(reduced, theta)
                return "optimal" if verify_on_original(search, cost, gap, 0.0) else None
            search.resume(objective.at(objective.baseline()), request)
            return request

        inner = Search(reduced, search.tol / 4, observe, polish=search.polish)
        if start is not None:
            inner.resume(reduced.at(start), search.request)
        basis.route = basis.route or in_place(reduced)
        status = basis.route.run(inner)
        search.resume(objective.at(basis.expand(inner.point.theta)), inner.request)
        if status == "separated" and inner.certificate.direction is not None:
            direction = basis.expand(inner.certificate.direction)
            search.certificate = inner.certificate._replace(direction=direction)
        if status != "optimal":
            return None if status == "stalled" else status
        gap = inner.certificate.gap + basis.dual_error(reduced, inner.point.theta)
        return (
            status
            if verify_on_original(search, inner.point.cost, gap, inner.certificate.hessian.rounding(inner.point))
            else None
        )


def verify_on_original(search: Search, reduced_cost: float, gap: float, rounding: float) -> bool:
    """The factor of 2 covers the difference between the reduced problem's slopes and its dual point."""
    objective, point = search.objective, search.point
    excess = 2 * (gap + max(point.cost - reduced_cost, 0.0) - rounding) - max(search.tol, 32 * EPSILON) * abs(
        point.cost
    )
    return excess <= 0 or excess <= 2 * _cost_rounding(objective, point)


def _cost_rounding(objective: Objective, point: Point) -> float:
    """The scores' rounding is a gap in itself, and blurs the cost, since the slopes are not 0."""
    rounding = ImplicitHessian.measure(objective, point.theta).rounding(point)
    return rounding + math.sqrt(abs(point.losses) * rounding / objective.data.shape[0])
