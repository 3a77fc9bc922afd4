"""The minimum of a quadratic model plus the L1 penalty. This never reads X.

Accelerated proximal gradient steps (Beck and Teboulle's FISTA) find which coefficients are zero. With a dense metric, a
linear solve on the others then finishes exactly, however ill-conditioned they are.
"""

import numpy as np
from scipy.linalg import lapack

from fastgd._kernels.jit import Array
from fastgd._solvers.optimum.metrics import DenseMetric, Metric
from fastgd._solvers.optimum.objective import Objective, Point

_STEPS_A_ROUND, _MAX_ROUNDS, _DIAGONAL_ROUNDS = 20, 100, 2
_MAX_SOLVES_A_ROUND = 30


def proximal_step(
    objective: Objective, point: Point, metric: Metric, stiffness: float, vectors: Array, signs: Array
) -> Array:
    """The step for the Hessian stiffness·metric + Σ signₖ·vₖ·vₖᵀ. Where it makes a zero, θ + step is exactly 0."""
    quadratic = _Quadratic(objective, point, metric, stiffness, vectors, signs)
    step = np.where(metric.diagonal == 0, -point.theta * objective.penalised * (point.gradient == 0), 0.0)
    if not isinstance(metric, DenseMetric):
        return quadratic.descend(step, _DIAGONAL_ROUNDS * _STEPS_A_ROUND)

    matrix = stiffness * metric.matrix + (vectors.T * signs) @ vectors
    scaled = matrix * metric.inverse_scale * metric.inverse_scale[:, None]
    for _ in range(_MAX_ROUNDS):
        step, solved = quadratic.solve_on_support(quadratic.descend(step, _STEPS_A_ROUND), scaled)
        at_zero = (point.theta + step == 0) & (metric.diagonal > 0)
        if solved and (abs(point.gradient + matrix @ step) <= quadratic.limits * (1 + 1e-12))[at_zero].all():
            break
    return step


class _Quadratic:
    def __init__(
        self, objective: Objective, point: Point, metric: Metric, stiffness: float, vectors: Array, signs: Array
    ) -> None:
        self.objective, self.point, self.metric = objective, point, metric
        self.stiffness, self.vectors, self.signs = stiffness, vectors, signs
        self.limits = objective.l1 * objective.penalised
        self.rates = np.square(metric.inverse_scale) / stiffness

    def multiply(self, step: Array) -> Array:
        return self.stiffness * self.metric.multiply(step) + (self.signs * (self.vectors @ step)) @ self.vectors

    def value(self, step: Array, product: Array) -> float:
        return float(step @ product) / 2 - self.objective.promise(self.point, step)

    def descend(self, step: Array, count: int) -> Array:
        """FISTA, which halves its rates when they prove too long, and drops its momentum when that points uphill."""
        theta, gradient = self.point.theta, self.point.gradient
        product = self.multiply(step)
        ahead, ahead_product, streak = step, product, 0
        while count > 0:
            plain = ahead - self.rates * (gradient + ahead_product)
            pull = self.rates * self.limits
            trial = np.where(abs(theta + plain) < pull, -theta, plain - pull * np.sign(theta + plain))
            move = trial - ahead
            bend = self.multiply(move)
            pressure = np.divide(move, self.rates, out=np.zeros_like(move), where=self.rates > 0)
            if move @ bend > 1.01 * (move @ pressure):
                self.rates = self.rates / 2
                continue
            trial_product = ahead_product + bend
            streak = 0 if pressure @ (trial - step) < 0 else streak + 1
            momentum = streak / (streak + 3)
            ahead, ahead_product = (
                trial + momentum * (trial - step),
                trial_product + momentum * (trial_product - product),
            )
            step, product, count = trial, trial_product, count - 1
        return step

    def solve_on_support(self, step: Array, scaled_matrix: Array) -> tuple[Array, bool]:
        """Minimise over the non-zeros, keeping their signs, and drop any that reach zero. Says if that finished."""
        theta, scale = self.point.theta, self.metric.inverse_scale
        for _ in range(_MAX_SOLVES_A_ROUND):
            now, product = theta + step, self.multiply(step)
            support = np.flatnonzero(((now != 0) | (self.limits == 0)) & (scale > 0))
            if len(support) == 0:
                return step, True
            # The ridge makes a flat direction a very long step, which the first zero on its way then ends.
            system = scaled_matrix[np.ix_(support, support)]
            system[np.diag_indices_from(system)] *= 1 + 1e-13 * np.sqrt(len(support))
            slope = (self.point.gradient + product + self.limits * np.sign(now)) * scale
            _, solution, failed = lapack.dposv(system.T, -slope[support], overwrite_a=True)
            if failed:
                return step, False
            move = np.zeros_like(step)
            move[support] = solution * scale[support]
            crossing = (now * (now + move) < 0) & (self.limits > 0)
            if not crossing.any():
                return step + move, True
            reach = np.divide(-now, move, out=np.full_like(now, np.inf), where=crossing)
            to_first_zero = np.where(reach == reach.min(), -theta, step + reach.min() * move)
            all_at_once = np.where(crossing, -theta, step + move)
            step = min(all_at_once, to_first_zero, key=lambda choice: self.value(choice, self.multiply(choice)))
        return step, False
