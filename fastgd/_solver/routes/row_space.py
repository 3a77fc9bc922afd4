"""More features than rows, under a ridge or no penalty: the optimum lies in the span of the rows, so solve there.

With each feature scaled so that the ridge is even, any F with F·Fᵀ = X·Xᵀ is a set of features with the same optimal
cost. A Cholesky factor of X·Xᵀ is the quickest, but has lost half its digits, so its answer is checked against X. One
from a QR factorisation of Xᵀ is exact but for rounding.
"""

import abc
import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from fastgd._base.arithmetic import EPSILON, inverse_or_zero
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._data.in_memory import ABSENT
from fastgd._matrices.base import Matrix
from fastgd._matrices.dense import Dense
from fastgd._matrices.kernels.moments import variance
from fastgd._penalties import Penalty, Ridge
from fastgd._solver import cost_model
from fastgd._solver.hessians.implicit import ImplicitHessian
from fastgd._solver.kernels.state import ITERATIONS, MAX_ITERATIONS, OPTIMAL, STATUS
from fastgd._solver.kernels.tolerances import RESOLUTION, allowed_gap
from fastgd._solver.objective import Objective, Point
from fastgd._solver.problem import Specification
from fastgd._solver.routes.base import Batch, Chooser, Job, Optima, Route, Sharing
from fastgd._solver.routes.row_spectrum import RowSpectrum, row_kernel
from fastgd._solver.search.loop import Search

_WORTH_A_SPECTRUM = 8  # penalties: an eigendecomposition costs about as much as so many reduced problems
_INNER_SHARE = 0.25  # of `tol`, for the reduced problem. The check on X doubles its gap, and needs the other half.


class _Basis(abc.ABC):
    """The reduced problem. Its features are the unpenalised columns, if only some are so, and then F."""

    features: Array  # F, of the live rows, and centred on their mean if there is an intercept
    pivots: Array  # the rows on which F is lower triangular

    def __init__(self, objective: Objective, rows: Rows) -> None:
        self.rows, self.live, self.fit_intercept = rows, rows.live_rows(), objective.fit_intercept
        ridge = objective.by_output(objective.penalty.ridge)[0, 1:]
        self.unpenalised = np.flatnonzero((ridge == 0) & ridge.any())
        self.scale = inverse_or_zero(np.sqrt(ridge / ridge.max() if ridge.any() else self._sums_of_squares()))
        self._factorise()
        features = self.features if self.features.size else np.zeros((len(self.live), 1))
        if len(self.unpenalised):
            features = np.hstack([rows.with_columns(self.unpenalised).matrix.dense_rows(self.live), features])
        self.set_targets(objective, Dense(np.ascontiguousarray(features)))

    def set_targets(self, objective: Objective, matrix: Matrix) -> None:
        """Pose the reduced problem for this objective's y."""
        assert isinstance(objective.data, Rows)
        self.rows = objective.data
        self.data = replace(self.rows.take(self.live, matrix), centre=ABSENT)
        self.route: Route | None = None

    def _sums_of_squares(self) -> Array:
        """Without a penalty, the optimum chosen is the shortest on standardised features."""
        sums, squares = passes.moments(self.rows)
        return np.maximum(sums[0] * variance(sums[0], sums * self.fit_intercept, squares), EPSILON * squares)[1:]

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
        ridge[:, 1 + len(self.unpenalised) :] = objective.penalty.ridge.max()
        return Objective(self.data, np.zeros(self.data.shape[1]), self.fit_intercept, Ridge(ridge.ravel()))

    def expand(self, theta: Array) -> Array:
        params, first = theta.reshape(self.data.outputs, -1), 1 + len(self.unpenalised)
        whole = self._coefficients(params[:, first:]) if self.features.size else self.rows.zero_theta()
        whole[:, 0] += params[:, 0]
        whole[:, self.unpenalised + 1] = params[:, 1:first]
        return whole.ravel()

    def project(self, params: Array) -> Array:
        """The reduced θ with the same scores."""
        rest, reduced = params.copy(), self.data.zero_theta()
        rest[:, self.unpenalised + 1] = 0.0
        z = passes.scores(self.rows, rest, moves=1)[0][:, self.live]
        reduced[:, 0] = z.mean(axis=1) * self.fit_intercept
        reduced[:, 1 : 1 + len(self.unpenalised)] = params[:, self.unpenalised + 1]
        if self.features.size:
            levels = (z - reduced[:, :1])[:, self.pivots].T
            reduced[:, 1 + len(self.unpenalised) :] = lapack.dtrtrs(self.features[self.pivots], levels, lower=True)[0].T
        return reduced.ravel()

    def _combine_rows(self, values: Array) -> Array:
        """Σ valuesᵢ·xᵢ over the live rows, centred like F."""
        every = np.zeros((len(values), self.rows.shape[0]))
        every[:, self.live] = values - values.mean(axis=1, keepdims=True) * self.fit_intercept
        return passes.transposed(self.rows, every)[:, 1:]


class _CholeskyBasis(_Basis):
    def _factorise(self) -> None:
        kernel, self.shift = row_kernel(self.rows, self.live, self.scale)
        # A pivot below 8ε of the largest entry is the rounding of the centring.
        resolution, self.means = 8 * EPSILON * kernel.diagonal().max(), kernel.mean(axis=0) * self.fit_intercept
        self.means -= self.means.mean()
        kernel -= self.means[:, None] + kernel.mean(axis=0) * self.fit_intercept
        factor, pivots, rank, _ = lapack.dpstrf(kernel.T, tol=resolution, lower=True, overwrite_a=True)
        rank = min(rank, len(kernel) - self.fit_intercept)
        self.features, self.pivots = np.tril(factor[:, :rank])[np.argsort(pivots)], pivots[:rank] - 1

    def _coefficients(self, amounts: Array) -> Array:
        dual = np.zeros((len(amounts), len(self.live)))
        dual[:, self.pivots] = lapack.dtrtrs(self.features[self.pivots], amounts.T, lower=True, trans=1)[0].T
        coef = self._combine_rows(dual) * self.scale**2
        return np.column_stack([coef @ self.shift - dual @ self.means, coef])

    def dual_error(self, reduced: Objective, theta: Array) -> float:
        data, params = self.data, reduced.by_output(theta)
        z = params[:, :1] + params[:, 1:] @ data.matrix.operand.T + (0.0 if data.offset is None else data.offset)
        slopes = data.weighted(data.family.slopes(z, data.y))
        true, seen = np.square(self._combine_rows(slopes) * self.scale).sum(), np.square(slopes @ self.features).sum()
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
    def __init__(self, choose: Chooser) -> None:
        self.choose = choose
        self.basis: _Basis | None = None
        self.fallback: Route | None = None

    def solve_penalties(self, objective: Objective, penalties: Iterable[Penalty], tol: float) -> Optima | None:
        rows = objective.data
        if not (isinstance(rows, Rows) and rows.family.is_quadratic and objective.penalty.ridge[1:].all()):
            return None
        if (
            len(penalties := list(penalties)) < _WORTH_A_SPECTRUM
            and not cost_model.of_factor(rows.shape[0]) < cost_model.SMALL
        ):
            return None
        self.spectrum = RowSpectrum(objective, rows, penalties)
        return self.spectrum.optima(tol)

    def share_targets(self, data: Dataset, first: Objective) -> Sharing:
        return _SharedBasis()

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
        self.fallback = self.fallback or self.choose(Job.within(objective, "in place"))
        return self.fallback.run(search)

    def _solve(self, search: Search, basis: _Basis) -> str | None:
        """The status, if it holds on X too. The reduced problem's iterations count as the search's own."""
        objective, reduced, tol = search.objective, basis.reduced(search.objective), _INNER_SHARE * search.tol

        def observe(cost: float, theta: Callable[[], Array]) -> str | None:
            return search.observe(cost, lambda: basis.expand(theta()))

        start = basis.project(objective.by_output(search.point.theta)) if search.has_started else None
        route = basis.route = basis.route or self.choose(Job.within(reduced, "in place", allows_compiled=True))
        spec = Specification(reduced.fit_intercept, reduced.by_output(reduced.penalty.ridge)[0, 1:])
        first = reduced.baseline() if start is None else start
        batch = Batch.of(basis.data, spec, 0.0, 1.0, tol, MAX_ITERATIONS, first)
        small = None if search.request else next(iter(route.solve_batch(batch)), None)
        if small and small.whole(STATUS)[0, 0] == OPTIMAL:
            theta, costs = small.theta[0, 0].ravel(), small.costs[0, 0] * basis.data.targets.total_weight
            if not search.has_started and (request := observe(costs[0], reduced.baseline)):
                search.resume(objective.at(objective.baseline()), request)
                return request
            cost = costs[small.whole(ITERATIONS)[0, 0]]
            search.resume(objective.at(basis.expand(theta)), observe(cost, lambda: theta))  # as one iteration
            if search.request == "callback":
                return search.request
            return _verify_on_original(search, cost, tol * cost + basis.dual_error(reduced, theta), 0.0)
        inner = Search(reduced, tol, observe, polish=search.polish)
        if start is not None:
            inner.resume(reduced.at(start), search.request)
        status = route.run(inner)
        search.resume(objective.at(basis.expand(inner.point.theta)), inner.request)
        if status == "separated" and inner.certificate.direction is not None:
            search.certificate = inner.certificate._replace(direction=basis.expand(inner.certificate.direction))
        if status != "optimal":
            return None if status == "stalled" else status
        gap = inner.certificate.gap + basis.dual_error(reduced, inner.point.theta)
        return _verify_on_original(search, inner.point.cost, gap, inner.certificate.hessian.rounding(inner.point))


class _SharedBasis(Sharing):
    last: RowSpace | None = None

    def equip(self, route: RowSpace, k: int, objective: Objective) -> None:
        if self.last and self.last.basis:
            route.basis = copy.copy(self.last.basis)
            route.basis.set_targets(objective, self.last.basis.data.matrix)
        self.last = route


def _verify_on_original(search: Search, reduced_cost: float, gap: float, rounding: float) -> str | None:
    """The status "optimal", if the reduced gap is still small enough once the cost on X is allowed for."""
    objective, point = search.objective, search.point
    # The factor of 2 covers the difference between the reduced problem's slopes and its dual point.
    gap = 2 * (gap + max(point.cost - reduced_cost, 0.0) - rounding)
    # The inner search's tolerance has the same floor as this one's, not a share of it.
    excess = gap - allowed_gap(_INNER_SHARE * search.tol, abs(point.cost), 0.0) / _INNER_SHARE
    return "optimal" if excess <= 0 or excess <= 2 * _cost_rounding(objective, point) else None


def _cost_rounding(objective: Objective, point: Point) -> float:
    """The scores' rounding is a gap in itself, and also changes the cost to first order, with random signs."""
    rounding = ImplicitHessian.measure(objective, point.theta).rounding(point)
    return rounding + math.sqrt(abs(point.losses) * rounding / objective.data.shape[0])
