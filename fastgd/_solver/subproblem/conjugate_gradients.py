"""The solver for a Hessian that can only be applied. Steps use the preconditioner, and the proof uses products."""

from typing import Protocol

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.types import Array
from fastgd._penalties import Penalty
from fastgd._solver.kernels.tolerances import RESOLUTION
from fastgd._solver.objective import Objective
from fastgd._solver.subproblem.base import DualPoint, FailedProof, Solver
from fastgd._solver.subproblem.preconditioners import Preconditioner

_MAX_PRODUCTS = 1000  # as many passes as `fit` has iterations by default
_GAP_RATIO = 3  # of the proven gap to the model's gain: the rows' bound is 2.25 times the true ½·dᵀHd


class Operator(Protocol):
    """The Hessian of the losses."""

    objective: Objective
    is_from_rows: bool

    @property
    def diagonal(self) -> Array: ...

    def multiply(self, vector: Array) -> Array: ...

    def intercept_step(self, gradient: Array) -> Array:
        """Newton's step if only the intercepts may move."""


class ConjugateGradients(Solver):
    is_coordinatewise = True

    def __init__(self, hessian: Operator, penalty: Penalty, preconditioner: Preconditioner) -> None:
        self.hessian, self.penalty, self.preconditioner = hessian, penalty, preconditioner
        self.norms = np.sqrt(hessian.diagonal + penalty.ridge)

    def step(self, theta: Array, gradient: Array, residual_norm: float) -> Array:
        step, self.face = self.preconditioner.step(theta, gradient + self.penalty.ridge * theta)
        return step

    def solve(self, vector: Array) -> Array:
        return self.preconditioner.solve(vector, self.face)

    def solve_with_form(self, vector: Array, other: Array) -> tuple[Array, float]:
        return self.preconditioner.solve_with_form(vector, other)

    def dual_point(self, theta: Array, gradient: Array, residual_norm: float, enough: float) -> DualPoint | FailedProof:
        """Under L2 a residual r costs r²/(2·ridge) of gap. Without L2 it must be within rounding."""
        objective, penalty = self.hessian.objective, self.penalty
        rounding, (left, right) = RESOLUTION * residual_norm * self.norms, penalty.derivatives(theta)
        strict = (penalty.ridge == 0) & objective.free
        if objective.by_output(strict & (left == right))[:, 1:].any():
            tolerance = np.where(strict, rounding / 2, np.inf)
            step, point, gain = self._minimise_model(theta, gradient, tolerance, enough / _GAP_RATIO)
            if gain * _GAP_RATIO > enough:
                return FailedProof(gain * _GAP_RATIO, point)
        else:
            step, dual = self.hessian.intercept_step(gradient), -self.preconditioner.profile_intercepts(gradient)
            if (estimate := penalty.gap(theta, dual, rounding)) > enough:
                return FailedProof(estimate)
            if not self.hessian.is_from_rows:  # the proof will measure the dual point for itself
                return DualPoint(step, dual)
        return DualPoint(step, -(gradient + self.hessian.multiply(step)) if step.any() else -gradient)

    def _minimise_model(
        self, theta: Array, gradient: Array, tolerance: Array, most: float
    ) -> tuple[Array, Array, float]:
        """The step, where it ends, and what it gains. It stops at the tolerance, or once the gain is over `most`.

        This is conjugate gradients on the coefficients that are free, restarted when those change: one is
        held when it meets a kink or a bound, and others are released once they dominate the gradient (Dostál, 1997).
        """
        penalty, scale = self.penalty, inverse_or_zero(self.norms)
        step, point, dual, gain = np.zeros_like(theta), theta, -gradient, 0.0
        direction, earlier = np.zeros_like(theta), np.inf
        for _ in range(_MAX_PRODUCTS):
            left, right = penalty.derivatives(point)
            residual, face = dual - np.clip(dual, left, right), left == right
            if gain > most or (abs(residual) <= tolerance).all():
                break
            free, held = residual * scale * face, residual * scale * ~face
            if held @ held > free @ free:
                direction, earlier = held * scale, np.inf
            else:
                smoothed = self.preconditioner.solve(residual * face, None if face.all() else face)
                size = float(residual @ smoothed)
                direction, earlier = smoothed + size / earlier * direction, size
            product, slope = self.hessian.multiply(direction), residual @ direction
            if not (slope > 0 and (curvature := direction @ (product + penalty.ridge * direction)) > 0):
                break
            move = slope / curvature * direction
            allowed = penalty.truncated(point, move, move * (point == 0))
            shares = np.divide(allowed, move, out=np.ones_like(move), where=allowed != move)
            share = shares.min()
            move, earlier = np.where(shares == share, allowed, share * move), earlier if share == 1 else np.inf
            step, point = step + move, penalty.feasible(point + move)
            dual = dual - share * slope / curvature * product
            gain += share * (1 - share / 2) * slope**2 / curvature
        return step, point, float(gain)
