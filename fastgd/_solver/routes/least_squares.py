"""Least squares from one pass. The cost is a quadratic, so its Gram matrix gives its value and gradient anywhere."""

import copy
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastgd._base.arithmetic import EPSILON, inverse_or_zero
from fastgd._base.errors import TOO_LARGE
from fastgd._base.forks import cached_property
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, folds
from fastgd._data.dataset import add_parts
from fastgd._data.passes import centred_gram
from fastgd._data.targets import cross_products, name_target, offset_moments
from fastgd._penalties import Penalty
from fastgd._solver.hessians.dense import DenseHessian, RoundingScales
from fastgd._solver.kernels.tolerances import RESOLUTION, allowed_gap
from fastgd._solver.objective import Objective, Point
from fastgd._solver.proof.duality_gap import Certificate
from fastgd._solver.routes.base import Optima, Sharing
from fastgd._solver.routes.newton import Newton
from fastgd._solver.search.loop import Search

_COST_ACCURACY = 1e-11  # asked of a cost that comes from the Gram matrix: a tenth of the default `tol`


class Expansion:
    """The losses around a θ with no coefficients, from the Gram matrix of [1, X, the residuals there]."""

    def __init__(self, objective: Objective, intercept: float, gram: Array, offset_squares: float) -> None:
        self.origin = np.zeros(objective.size)
        self.origin[0] = intercept
        self.losses, self.gradient = gram[-1, -1] / 2, -gram[-1, :-1] * objective.free
        scales = RoundingScales(offset_squares=offset_squares)
        self.hessian = DenseHessian(objective, objective.data, self.origin, 0.0, 1.0, scales, gram[:-1, :-1].copy())
        self.hessian.is_from_rows = True  # it is no approximation here, but what defines the cost
        self.norms = np.sqrt(self.hessian.diagonal)

    @classmethod
    def of(cls, objective: Objective) -> "Expansion":
        intercept = objective.baseline()[0]
        return cls(objective, intercept, *centred_gram(objective.data, intercept))

    def retargeted(self, intercept: Array, products: Array, squares: Array) -> "Expansion":
        """The same Hessian with another y, or a stack of them, from its residuals r: rᵀW[1, X] and rᵀWr."""
        other = copy.copy(self)
        other.origin = np.zeros_like(products)
        other.origin[..., 0] = intercept
        other.losses, other.gradient = squares / 2, -products * self.hessian.objective.free
        return other

    def gradient_at(self, theta: Array) -> Array:
        return self.gradient + (theta - self.origin) @ self.hessian.matrix

    def at(self, theta: Array) -> tuple[Array, Array]:
        """The losses and their gradient, for one θ or for each of a stack."""
        gradient = self.gradient_at(theta)
        return np.maximum(self.losses + np.vecdot(theta - self.origin, self.gradient + gradient) / 2, 0.0), gradient

    def cancellation(self, theta: Array) -> Array:
        """The norm of the terms that cancel in the residuals. The rounding of `at` is in proportion to it."""
        return np.sqrt(2 * self.losses) + abs(theta - self.origin) @ self.norms

    def is_accurate(self, theta: Array, cost: Array | float) -> Array:
        return 4 * EPSILON * np.square(self.cancellation(theta)) <= _COST_ACCURACY * cost

    @cached_property
    def inverse_eigenvalue_bound(self) -> float:
        """On unit-norm columns, the trace of the inverse, which is at least 1 over the least eigenvalue."""
        scale = inverse_or_zero(self.norms)
        scaled = self.hessian.matrix * scale * scale[:, None]
        np.fill_diagonal(scaled, 1 - 16 * EPSILON * len(scaled))  # as much as errors of 16ε could move an eigenvalue
        factor, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
        return math.inf if failed else float(np.square(lapack.dtrtri(factor, overwrite_c=True)[0]).sum())

    def gap(self, theta: Array, least_subgradient: Array) -> Array:
        """By strong convexity, with the Gram matrix's own rounding allowed for."""
        scaled = abs(least_subgradient) * inverse_or_zero(self.norms) + RESOLUTION * self.cancellation(theta)[..., None]
        gap = self.inverse_eigenvalue_bound * np.square(scaled).sum(axis=-1) / 2
        return np.where((least_subgradient[..., self.norms == 0] == 0).all(axis=-1), gap, np.inf)

    def minimise(self, penalties: Sequence[Penalty], start: Array, tol: float | None) -> Optima:
        """Step to the optimum under each penalty in turn, for each target. Without a `tol`, nothing is proven."""
        path, residual_norms = [np.atleast_2d(start)], np.sqrt(2 * np.atleast_1d(self.losses))
        for penalty in penalties:
            steps = map(self.hessian.solver(penalty).step, path[-1], self.gradient_at(path[-1]), residual_norms)
            path.append(penalty.feasible(path[-1] + list(steps)))
        thetas, penalty = np.array(path), Penalty.stack(penalties)
        (losses, gradients), ends = self.at(thetas), thetas[1:]
        costs, gaps = losses[1:] + penalty.value(ends), np.full(ends.shape[:2], np.inf)
        if tol is not None and (is_accurate := self.is_accurate(ends, costs)).any():
            gaps = self.gap(ends, gradients[1:] + penalty.nearest_subgradient(ends, -gradients[1:]))
            gaps[~(is_accurate & (gaps <= allowed_gap(tol, costs, 0.0)))] = np.inf
        starting_costs = losses[:-1] + penalty.value(thetas[:-1])
        return Optima(ends.reshape(costs.size, -1), np.c_[starting_costs.ravel(), costs.ravel()], gaps.ravel())


class Gram(Newton):
    """Where the Gram matrix cannot prove its answer, or every digit is wanted, Newton steps on X refine it."""

    expansion: Any = None

    def run(self, search: Search) -> str:
        objective = search.objective
        self.expansion = self.expansion or Expansion.of(objective)
        self.hessian = self.expansion.hessian
        if not search.has_started:
            search.accept(self._point(objective, objective.baseline()))
        if not search.request:
            tol = None if search.polish else search.tol
            [theta], _, [gap] = self.expansion.minimise([objective.penalty], search.point.theta, tol)
            if gap < math.inf:
                search.accept(self._point(objective, theta))
                search.certificate = Certificate(gap, self.hessian, np.zeros_like(theta))
                return "callback" if search.request == "callback" else "optimal"
            search.accept(objective.at(theta))
        return super().run(search)

    def _point(self, objective: Objective, theta: Array) -> Point:
        return objective.point(theta, *self.expansion.at(theta))

    def solve_penalties(self, objective: Objective, penalties: Iterable[Penalty], tol: float) -> Optima:
        self.expansion = self.expansion or Expansion.of(objective)
        return self.expansion.minimise(list(penalties), objective.baseline(), tol)

    def share_targets(self, data: Dataset, first: Objective) -> Sharing:
        return _SharedGram(data, first)

    def share_folds(self, objective: Objective, tests: Sequence[Array]) -> "FoldGrams":
        grams = FoldGrams(objective, tests)
        self.expansion = Expansion(objective, grams.intercept, *grams.total())
        return grams


class _SharedGram(Sharing):
    """One Gram matrix, and one factorisation of it, for every target."""

    shares_passes = True

    def __init__(self, data: Dataset, first: Objective) -> None:
        moments: Any = data.reduce(offset_moments) if data.has_offset else np.zeros((2, data.n_targets))
        offset_sums, self._offset_squares = moments
        intercepts = (data.targets.mean - offset_sums / data.targets.total_weight) * first.fit_intercept
        products, squares = data.reduce(cross_products, intercepts)
        if not np.isfinite(squares).all():
            raise ValueError(TOO_LARGE.replace("X", name_target(data, int(np.isfinite(squares).argmin()))))
        self._penalty, self._terms = first.penalty, (intercepts, products, squares)
        self._expansion = Expansion.of(first)

    def optima(self, tol: float, starts: Array | None) -> Optima | None:
        if starts is not None:
            return None
        self._expansion = self._expansion.retargeted(*self._terms)
        return self._expansion.minimise([self._penalty], self._penalty.feasible(self._expansion.origin), tol)

    def equip(self, route: Gram, k: int, objective: Objective) -> None:
        # Each is made from the last, to inherit its eigenvalue bound.
        route.expansion = self._expansion = self._expansion.retargeted(*(each[k] for each in self._terms))
        route.expansion.hessian.scales = RoundingScales(offset_squares=self._offset_squares[k])


class FoldGrams:
    """The Gram matrix of each fold's test rows, from one pass in all. A fold trains on the sum of the others'."""

    def __init__(self, objective: Objective, tests: Sequence[Array]) -> None:
        data, self.objective, self.intercept = objective.data, objective, objective.baseline()[0]
        data.counter.passes += 1
        is_all_read = data.reduce(_has_weight_throughout, combine=min)
        self.grams = [centred_gram(folds.counted(data, test), self.intercept, is_all_read) for test in tests]
        nothing = np.zeros_like(self.grams[0][0]), 0.0
        self._before = list(itertools.accumulate(self.grams, add_parts, initial=nothing))
        self._after = list(itertools.accumulate(self.grams[::-1], add_parts, initial=nothing))[::-1]

    def total(self, without: int | None = None) -> tuple[Array, float]:
        """From running sums both ways. Subtracting a fold would leave rounding in a column that it alone has."""
        return self._before[-1] if without is None else add_parts(self._before[without], self._after[without + 1])

    def equip(self, route: Gram, k: int, objective: Objective) -> None:
        route.expansion = Expansion(objective, self.intercept, *self.total(without=k))

    def mean_losses(self, k: int, thetas: Array) -> Array | None:
        """On fold k's test rows, if its Gram matrix gives them to eight digits."""
        expansion, weight = Expansion(self.objective, self.intercept, *self.grams[k]), self.grams[k][0][0, 0]
        losses = expansion.at(thetas)[0]
        return losses / weight if weight > 0 and expansion.is_accurate(thetas, 1e3 * losses).all() else None


def _has_weight_throughout(rows: Rows) -> bool:
    return bool(rows.weights_or_ones().all())
