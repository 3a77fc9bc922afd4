"""A Hessian in blocks, for a factor with many levels.

No row has two levels of one factor, so the factor's own block D is diagonal. With B for its products with the other
columns, and A for theirs, Newton's step needs only the Schur complement A − BᵀD⁻¹B, which is as small as A.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.errors import TOO_LARGE
from fastgd._base.forks import cached_property
from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._penalties import Penalty
from fastgd._solver.hessians.dense import (
    LEAST_DAMPING,
    Hessian,
    RoundingScales,
    curvature_weighted,
    rounding_scales,
    scores_at,
)
from fastgd._solver.kernels.tolerances import LEAST_EIGENVALUE, RESOLUTION
from fastgd._solver.objective import Objective
from fastgd._solver.subproblem.base import DualPoint, Solver

LEAST_PIVOT = 10 * RESOLUTION  # on unit-norm columns, a smaller one could be the rounding of the subtraction
_CLEAR_PIVOT = 100 * LEAST_EIGENVALUE  # for a regular Hessian, since a pivot overstates the least eigenvalue


@dataclass(eq=False)
class BlockHessian(Hessian):
    """For one output and a smooth penalty."""

    is_level: Array  # of the largest factor, for each entry of θ
    levels: Array  # D
    border: Array  # B
    corner: Array  # A

    @classmethod
    def measure(cls, objective: Objective, theta: Array, damping: float = LEAST_DAMPING) -> "BlockHessian":
        data = objective.data
        corner, border, scales = data.reduce(_blocks, objective.by_output(theta), damping)
        if not np.isfinite(corner.diagonal()).all():
            raise ValueError(TOO_LARGE)
        levels = border[:, 0].copy()
        if not objective.fit_intercept:
            corner[0] = corner[:, 0] = border[:, 0] = 0.0
        is_level = np.r_[False, data.factor_of == 0]
        return cls(objective, data, theta, damping, 1.0, RoundingScales(*scales), is_level, levels, border, corner)

    def joined(self, for_levels: Array, for_others: Array) -> Array:
        vector = np.empty(len(self.is_level))
        vector[self.is_level], vector[~self.is_level] = for_levels, for_others
        return vector

    @cached_property
    def diagonal(self) -> Array:
        return self.joined(self.levels, self.corner.diagonal())

    def multiply(self, vector: Array) -> Array:
        own, other = vector[self.is_level], vector[~self.is_level]
        return self.joined(self.levels * own + self.border @ other, own @ self.border + self.corner @ other)

    def quadratic_form(self, step: Array) -> float:
        return float(step @ self.multiply(step))

    def _new_solver(self, penalty: Penalty) -> Solver:
        return _Complement(weakref.proxy(self), penalty.ridge)


class _Complement(Solver):
    """Pivoted Cholesky, which leaves out dependent columns, such as a nested factor's."""

    def __init__(self, hessian: BlockHessian, ridge: Array) -> None:
        self.hessian, self.ridge, self.norms = hessian, ridge, np.sqrt(hessian.diagonal + ridge)
        self.inverse = inverse_or_zero(hessian.levels + ridge[hessian.is_level])
        self.scale = inverse_or_zero(self.norms[~hessian.is_level])
        whitened = hessian.border * np.sqrt(self.inverse)[:, None]
        complement = hessian.corner + np.diag(ridge[~hessian.is_level]) - whitened.T @ whitened
        complement *= self.scale * self.scale[:, None]
        root, order, rank, _ = lapack.dpstrf(complement, tol=LEAST_PIVOT)
        rank *= complement.max() > LEAST_PIVOT  # LAPACK does not test the first
        self.root, self.pivots = np.asfortranarray(root[:rank, :rank]), order[:rank] - 1
        clear = np.count_nonzero(self.root.diagonal() > _CLEAR_PIVOT**0.5) + np.count_nonzero(self.inverse)
        self.is_regular = bool(clear == np.count_nonzero(hessian.objective.free))

    def solve(self, vector: Array) -> Array:
        hessian = self.hessian
        own, other = vector[hessian.is_level] * self.inverse, np.zeros(len(self.scale))
        if len(self.pivots):
            reduced = (vector[~hessian.is_level] - own @ hessian.border) * self.scale
            other[self.pivots] = lapack.dpotrs(self.root, reduced[self.pivots])[0] * self.scale[self.pivots]
        return hessian.joined(own - hessian.border @ other * self.inverse, other)

    def step(self, theta: Array, gradient: Array, residual_norm: float) -> Array:
        return -self.solve(gradient + self.ridge * theta)

    def dual_point(self, theta: Array, gradient: Array, residual_norm: float, enough: float) -> DualPoint:
        """From the blocks themselves, so that whatever the factorisation left out counts against the gap."""
        step = self.step(theta, gradient, residual_norm)
        return DualPoint(step, -(gradient + self.hessian.multiply(step)))


@np.errstate(all="ignore")
def _blocks(rows: Rows, params: Array, damping: float) -> tuple[Array, Array, Any]:
    z = scores_at(rows, params)
    return *passes.split_gram(curvature_weighted(rows, z, damping)), rounding_scales(rows, z)
