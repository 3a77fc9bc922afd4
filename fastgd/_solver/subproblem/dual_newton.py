"""The proximal Newton step for more features than rows, when every feature is under a ridge besides L1 or bounds.

Thousands of coefficients can then be active, and an active set would take them in one at a time. But the model's dual
has only a variable for each row, and is a piecewise quadratic with a continuous gradient, so Newton's method ends on it
in a few steps (Li, Sun and Toh, 2018).
"""

import numpy as np
from scipy.linalg import blas, lapack

from fastgd._base.types import Array
from fastgd._penalties import Penalty
from fastgd._solver.subproblem.base import DualPoint, Solver

_MAX_STEPS = 100
_BISECTIONS = 12  # of a step's length, each of which takes no pass over X


class DualNewton(Solver):
    def __init__(self, columns: Array, means: Array, weight: float, penalty: Penalty) -> None:
        """The Hessian is columns·columnsᵀ + weight·means·meansᵀ, where `means` starts with the intercept's 1 or 0."""
        self.columns, self.means, self.weight, self.penalty = columns, means, weight or np.inf, penalty
        self.ridge = np.r_[1.0, penalty.ridge[1:]]  # the intercept's column is 0, so any will do
        self._solved: tuple[Array | None, Array] = None, means

    def _point(self, theta: Array, slope: Array) -> Array:
        """The minimum of the penalty plus a linear term, whose sum with the ridge's has this slope at θ."""
        return self.penalty.proximal(theta - slope / self.ridge, self.ridge)

    def _factorise(self, point: Array) -> bool:
        """For the coefficients that are free at this point. False if they are the same as before."""
        face = np.equal(*self.penalty.derivatives(point))
        if self.face is not None and np.array_equal(face, self.face):
            return False
        scaled = self.columns[face] / np.sqrt(self.ridge[face, None])
        self.face, self._factor = face, lapack.dpotrf(blas.dsyrk(1.0, scaled.T) + np.eye(scaled.shape[1]))[0]
        return True

    def step(self, theta: Array, gradient: Array, residual_norm: float) -> Array:
        if gradient is self._solved[0]:
            return self._solved[1].copy()
        # The intercept is profiled out. The dual variable is the rows' move, which is 0 at the optimum.
        slope, dual = gradient - gradient[0] * self.means + self.penalty.ridge * theta, np.zeros(self.columns.shape[1])
        point, length = self._point(theta, slope), 0.0
        for _ in range(_MAX_STEPS):
            if not self._factorise(point) and length == 1:
                break
            move = lapack.dpotrs(self._factor, (point - theta) @ self.columns - dual)[0]
            change = self.columns @ move
            length = self._length(theta, slope, change, dual, move)
            dual, slope = dual + length * move, slope + length * change
            point = self._point(theta, slope)
        step = point - theta
        step[0] = -gradient[0] / self.weight - self.means[1:] @ step[1:]
        self._solved = gradient, step
        return step.copy()

    def _length(self, theta: Array, slope: Array, change: Array, dual: Array, move: Array) -> float:
        """1, unless the dual cost rises well before that. Then about where it turns."""

        def rate(length: float) -> float:
            return (dual + length * move) @ move - (self._point(theta, slope + length * change) - theta) @ change

        low, high = 0.0, 1.0
        if rate(1.0) <= -1e-3 * rate(0.0):
            return 1.0
        while rate(high / 4) > 0 and high > 1e-15:
            high /= 4
        for _ in range(_BISECTIONS):
            low, high = (low, middle) if rate(middle := (low + high) / 2) > 0 else (middle, high)
        return high

    def solve(self, vector: Array) -> Array:
        """By Woodbury's identity."""
        result = (vector - vector[0] * self.means) * self.face / self.ridge
        result -= self.columns @ lapack.dpotrs(self._factor, result @ self.columns)[0] * self.face / self.ridge
        result[0] = vector[0] / self.weight - self.means[1:] @ result[1:]
        return result

    def dual_point(self, theta: Array, gradient: Array, residual_norm: float, enough: float) -> DualPoint:
        step = self.step(theta, gradient, residual_norm)
        level = self.means @ step * self.weight if self.weight < np.inf else 0.0
        return DualPoint(step, -(gradient + self.columns @ (step @ self.columns) + level * self.means))
