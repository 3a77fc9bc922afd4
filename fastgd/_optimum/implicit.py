"""A Hessian too large to form. It is applied by a pass, and approximated by a `Preconditioner`."""

import functools
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgd._data import Dataset, Rows, passes
from fastgd._data.dataset import add_parts
from fastgd._errors import TOO_LARGE
from fastgd._kernels.forks import cached_property
from fastgd._optimum import prices
from fastgd._optimum.factor_blocks import FactorBlocks
from fastgd._optimum.hessian import LEAST_DAMPING, Hessian, Sizes, scores_at, sizes_of, weighted_by_curvature
from fastgd._optimum.objective import Objective
from fastgd._optimum.penalties import Penalty
from fastgd._optimum.preconditioner import Diagonal, Kronecker, Preconditioner
from fastgd._optimum.solver import RESOLUTION, DualPoint, Solver, inverse_or_zero
from fastgd._types import Array

_MAX_PRODUCTS = 1000


@dataclass(eq=False)
class ImplicitHessian(Hessian):
    coupling: Array  # its block for the intercepts, which also says how the outputs go together
    moments: Array  # of the rows weighted by their curvature: a Gram matrix, or else its first row and its diagonal

    @classmethod
    def measure(cls, objective: Objective, theta: Array, damping: float = LEAST_DAMPING) -> "ImplicitHessian":
        whole = objective.penalty.is_smooth and prices.affords_kronecker(objective.data)
        coupling, moments, sizes = objective.data.reduce(_summary, objective.table(theta), damping, whole)
        if not np.isfinite(moments).all():
            raise ValueError(TOO_LARGE)
        return cls(objective, objective.data, theta, damping, 1.0, Sizes(*sizes), coupling, moments)

    def remeasured(self, objective: Objective, theta: Array) -> "ImplicitHessian":
        return self.measure(objective, theta, self.damping)

    @cached_property
    def classes(self) -> Array:
        """The coupling with a trace of 1, and made regular along what all classes share."""
        outputs, trace = len(self.coupling), np.trace(self.coupling)
        return self.coupling / (trace or 1.0) + self.rows.family.is_coupled / outputs**2

    @cached_property
    def diagonal(self) -> Array:
        squares = self.moments.diagonal() if self.moments.ndim == 2 else self.moments[len(self.moments) // 2 :]
        return np.outer(self.classes.diagonal(), squares).ravel() * self.objective.free

    def known_form(self, step: Array) -> None:
        return None

    @cached_property
    def _curved(self) -> Dataset:
        """With one output, the rows whose Gram matrix is the Hessian."""
        return self.rows.map(weighted_by_curvature, self.theta[None], self.damping)

    def multiply(self, vector: Array) -> Array:
        if self.rows.outputs == 1:
            return self._curved.reduce(passes.gram_product, vector) * self.objective.free
        tables = map(self.objective.table, (self.theta, vector))
        return self.rows.reduce(_product, *tables, self.damping).ravel() * self.objective.free

    def _new_solver(self, penalty: Penalty) -> Solver:
        factor_of, fit_intercept = self.rows.factor_of, self.objective.fit_intercept
        if factor_of is not None and self.moments.ndim == 1 and penalty.is_smooth and fit_intercept:
            return _ConjugateGradients(
                weakref.proxy(self), penalty, FactorBlocks(self.classes, self.moments, penalty, factor_of)
            )
        kind = Kronecker if self.moments.ndim == 2 else Diagonal
        return _ConjugateGradients(
            weakref.proxy(self), penalty, kind(self.classes, self.moments, penalty, fit_intercept)
        )


class _ConjugateGradients(Solver):
    """Steps come from the preconditioner. Only the dual point needs the Hessian itself."""

    is_separable = True

    def __init__(self, hessian: ImplicitHessian, penalty: Penalty, preconditioner: Preconditioner) -> None:
        self.hessian, self.penalty, self.preconditioner = hessian, penalty, preconditioner
        self.lengths = np.sqrt(hessian.diagonal + penalty.ridge)

    def step(self, theta: Array, gradient: Array, slope_length: float) -> Array:
        step, self.face = self.preconditioner.step(theta, gradient + self.penalty.ridge * theta)
        return step

    def solve(self, vector: Array) -> Array:
        return self.preconditioner.solve(vector, self.face)

    def dual_point(self, theta: Array, gradient: Array, slope_length: float, enough: float) -> DualPoint:
        """A ridge turns what is left of a gradient into a gap. Without one, nothing but rounding may be left."""
        objective, penalty = self.hessian.objective, self.penalty
        rounding, (left, right) = RESOLUTION * slope_length * self.lengths, penalty.derivatives(theta)
        strict = (penalty.ridge == 0) & (left == right) & objective.free
        if objective.table(strict)[:, 1:].any():
            step = self._newton_step(np.where(left == right, gradient + left, 0.0), left == right, strict, rounding / 2)
        else:
            table, levelled = np.zeros_like(objective.table(theta)), self.preconditioner.levelled(gradient)
            if penalty.gap(theta, -levelled, rounding) > 2 * enough:
                return DualPoint(table.ravel(), -levelled, rounding)
            scale = inverse_or_zero(np.trace(self.hessian.coupling)[None])
            table[:, 0] = -np.linalg.lstsq(self.hessian.classes, objective.table(gradient)[:, 0] * scale)[0]
            step = table.ravel()
        return DualPoint(step, -(gradient + self.hessian.multiply(step)) if step.any() else -gradient, rounding)

    def _newton_step(self, gradient: Array, face: Array, strict: Array, tolerance: Array) -> Array:
        """Hestenes and Stiefel's method, until the strict entries of the residual are within the tolerance."""
        step, residual, direction, earlier = np.zeros_like(gradient), -gradient, np.zeros_like(gradient), 1.0
        for _ in range(_MAX_PRODUCTS):
            if (abs(residual) <= tolerance)[strict].all():
                break
            smoothed = self.preconditioner.solve(residual, None if face.all() else face)
            size = residual @ smoothed
            direction, earlier = smoothed + size / earlier * direction, float(size)
            product = (self.hessian.multiply(direction) + self.penalty.ridge * direction) * face
            if not (curvature := direction @ product) > 0:
                break
            step, residual = step + size / curvature * direction, residual - size / curvature * product
        return step


@np.errstate(all="ignore")
def _summary(rows: Rows, table: Array, damping: float, whole: bool) -> tuple[Array, Array, Any]:
    coupling, sizes, traces = np.zeros((len(table),) * 2), (0.0, 0.0), []
    for slab in rows.slabs(len(table)):
        z = scores_at(slab, table)
        coupling += slab.family.coupling(z, slab.y, damping, slab.each_weight())
        sizes = add_parts(sizes, sizes_of(slab, z, damping))
        traces.append(slab.family.curvature(z, slab.y, damping).sum(axis=0))
    curved = replace(rows, weights=rows.weighted(np.concatenate(traces)))
    return coupling, passes.gram(curved)[:-1, :-1] if whole else np.concatenate(passes.moments(curved)), sizes


@np.errstate(all="ignore")
def _product(rows: Rows, then: Array, vector: Array, damping: float) -> Array:
    def product(slab: Rows) -> Array:
        z, move = passes.live_scores(slab, then, vector, moves=1)
        return passes.transposed(slab, slab.weighted(slab.family.hessian_product(z, slab.y, damping, move)))

    return functools.reduce(add_parts, map(product, rows.slabs(len(then))))
