"""Least squares from one pass. The cost is a quadratic, so its Gram matrix gives its value and gradient anywhere."""

import copy
import math
from collections.abc import Iterable

import numpy as np
from scipy.linalg import lapack

from fastgd._base.arithmetic import EPSILON, inverse_or_zero
from fastgd._base.forks import cached_property
from fastgd._base.types import Array
from fastgd._data.passes import centred_gram
from fastgd._penalties import Penalty
from fastgd._solver.hessians.dense import DenseHessian, RoundingScales
from fastgd._solver.objective import Objective, Point
from fastgd._solver.proof.duality_gap import Certificate, allowance
from fastgd._solver.routes.base import Optima, Route
from fastgd._solver.routes.newton import Newton
from fastgd._solver.search.loop import Search
from fastgd._solver.subproblem.base import RESOLUTION

_COST_ACCURACY = 1e-11


class Expansion:
    """The losses around a θ with no coefficients, from the Gram matrix of [1, X, the residuals there]."""

    def __init__(self, objective: Objective, level: float, gram: Array, offset_squares: float) -> None:
        self.origin = np.zeros(objective.size)
        self.origin[0] = level
        self.losses, self.gradient = gram[-1, -1] / 2, -gram[-1, :-1] * objective.free
        sizes = RoundingScales(offset_squares=offset_squares)
        self.hessian = DenseHessian(objective, objective.data, self.origin, 0.0, 1.0, sizes, gram[:-1, :-1].copy())
        self.norms = np.sqrt(self.hessian.diagonal)

    @classmethod
    def of(cls, objective: Objective) -> "Expansion":
        level = objective.baseline()[0]
        return cls(objective, level, *centred_gram(objective.data, level))

    def of_another(self, level: Array, products: Array, squares: Array) -> "Expansion":
        """For another y, or for a stack of them, from the residuals' products with [1, X] and with themselves. The
        Hessian is shared."""
        other = copy.copy(self)
        other.origin = np.zeros_like(products)
        other.origin[..., 0] = level
        other.losses, other.gradient = squares / 2, -products * self.hessian.objective.free
        return other

    def at(self, theta: Array) -> tuple[Array, Array]:
        """The losses and their gradient, for one θ or for each of a stack."""
        move = theta - self.origin
        gradient = self.gradient + move @ self.hessian.matrix
        return np.maximum(self.losses + (move * (self.gradient + gradient)).sum(axis=-1) / 2, 0.0), gradient

    def terms(self, theta: Array) -> Array:
        """The length of what cancels in the residuals, to which the rounding of `at` is in proportion."""
        return np.sqrt(2 * self.losses) + abs(theta - self.origin) @ self.norms

    @cached_property
    def inverse_eigenvalue_bound(self) -> float:
        """At least the inverse of the least eigenvalue, on columns of unit length: the trace of the inverse."""
        scale = inverse_or_zero(self.norms)
        scaled = self.hessian.matrix * scale * scale[:, None]
        np.fill_diagonal(scaled, 1 - 16 * EPSILON * len(scaled))  # less than any rounding could have made it
        factor, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
        return math.inf if failed else float(np.square(lapack.dtrtri(factor, overwrite_c=True)[0]).sum())

    def gap(self, theta: Array, least_subgradient: Array) -> Array:
        """By strong convexity, with the Gram matrix's own rounding allowed for."""
        breach = abs(least_subgradient) * inverse_or_zero(self.norms) + RESOLUTION * self.terms(theta)[..., None]
        gap = self.inverse_eigenvalue_bound * np.square(breach).sum(axis=-1) / 2
        return np.where((least_subgradient[..., self.norms == 0] == 0).all(axis=-1), gap, np.inf)

    def resolves(self, theta: Array, cost: Array | float) -> Array:
        """Whether the cost keeps its digits."""
        return 4 * EPSILON * np.square(self.terms(theta)) <= _COST_ACCURACY * cost

    def optima(self, penalty: Penalty, starts: Array, thetas: Array, values: Array, tol: float) -> Optima:
        """Judge a stack of steps. `values` are the penalty's, in a row for the starts and a row for the ends."""
        losses, gradients = self.at(thetas)
        costs = losses + values[1]
        gaps = self.gap(thetas, gradients + penalty.nearest_subgradient(thetas, -gradients))
        return Optima(
            thetas, self.at(starts)[0] + values[0], costs, (gaps <= tol * costs) & self.resolves(thetas, costs)
        )


class Gram(Route):
    """Where the Gram matrix cannot vouch for its answer, or every digit is wanted, passes over X refine it."""

    def __init__(self, expansion: Expansion | None = None) -> None:
        self.expansion = expansion

    def run(self, search: Search) -> str:
        objective = search.objective
        if self.expansion is None:
            self.expansion = Expansion.of(objective)
        expansion, hessian = self.expansion, self.expansion.hessian
        if not search.has_started:
            search.accept(self._point(objective, objective.baseline()))
        if search.request:
            return Newton(hessian).run(search)

        start = search.point
        step = hessian.solver(objective.penalty).step(start.theta, start.gradient, hessian.residual_norm(start))
        point = self._point(objective, objective.penalty.feasible(start.theta + step))
        if not search.polish and expansion.resolves(point.theta, point.cost):
            breach = point.gradient + objective.penalty.nearest_subgradient(point.theta, -point.gradient)
            gap = float(expansion.gap(point.theta, breach))
            if gap <= allowance(hessian, point, search.tol):
                search.accept(point)
                search.certificate = Certificate(gap, hessian, np.zeros_like(step))
                return "callback" if search.request == "callback" else "optimal"
        search.accept(objective.at(point.theta))
        return Newton(hessian).run(search)

    def run_all(self, objective: Objective, penalties: Iterable[Penalty], tol: float) -> Optima:
        self.expansion = expansion = self.expansion or Expansion.of(objective)
        penalties = list(penalties)
        hessian, residual_norm = expansion.hessian, math.sqrt(2 * expansion.losses)
        thetas, values = np.empty((len(penalties) + 1, objective.size)), np.empty((2, len(penalties)))
        thetas[0] = theta = objective.baseline()
        for k, penalty in enumerate(penalties):
            gradient = expansion.gradient + (theta - expansion.origin) @ hessian.matrix
            thetas[k + 1] = theta = penalty.feasible(
                theta + hessian.solver(penalty).step(theta, gradient, residual_norm)
            )
            values[:, k] = penalty.value(thetas[k]), penalty.value(theta)
        return expansion.optima(Penalty.stack(penalties), thetas[:-1], thetas[1:], values, tol)

    def _point(self, objective: Objective, theta: Array) -> Point:
        assert self.expansion is not None
        losses, gradient = self.expansion.at(theta)
        return objective.point(theta, float(losses), gradient)
