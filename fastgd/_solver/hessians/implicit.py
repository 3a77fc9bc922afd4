"""A Hessian too large to form. It is applied by a pass, and approximated by a `Preconditioner`."""

import functools
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.errors import TOO_LARGE
from fastgd._base.forks import cached_property
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._data.dataset import add_parts
from fastgd._penalties import Penalty
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import (
    LEAST_DAMPING,
    Hessian,
    RoundingScales,
    rounding_scales,
    scores_at,
    weighted_by_curvature,
)
from fastgd._solver.objective import Objective
from fastgd._solver.subproblem.base import Solver
from fastgd._solver.subproblem.conjugate_gradients import ConjugateGradients
from fastgd._solver.subproblem.dual_newton import DualNewton
from fastgd._solver.subproblem.preconditioners import Diagonal, FactorBlocks, Kronecker, Preconditioner


@dataclass(eq=False)
class ImplicitHessian(Hessian):
    is_from_rows, is_single = True, False  # the second says that the Gram matrix is in float32

    coupling: Array  # its block for the intercepts, which also says how the outputs go together
    # Of the rows weighted by their curvature:
    sums: Array  # a row for each output, or else one for all
    moments: Array  # a Gram matrix, or else its diagonal

    @classmethod
    def measure(cls, objective: Objective, theta: Array, damping: float = LEAST_DAMPING) -> "ImplicitHessian":
        whole = objective.penalty.is_smooth and cost_model.affords_kronecker(objective.data)
        coupling, sums, moments, scales = objective.data.reduce(_summary, objective.by_output(theta), damping, whole)
        if not np.isfinite(moments).all():
            raise ValueError(TOO_LARGE)
        return cls(objective, objective.data, theta, damping, 1.0, RoundingScales(*scales), coupling, sums, moments)

    @classmethod
    def estimate(
        cls, objective: Objective, theta: Array, damping: float, rows: Dataset, share: float
    ) -> "ImplicitHessian":
        """From a sample, with its Gram matrix in float32. Every feature must be under a ridge."""
        coupling, sums, gram, scales = rows.reduce(_summary, objective.by_output(theta), damping, True, True)
        if not np.isfinite(gram).all():
            raise ValueError(TOO_LARGE)
        hessian = cls(objective, rows, theta, damping, share, RoundingScales(*scales), coupling, sums, gram)
        hessian.is_single, hessian.is_from_rows = True, False
        return hessian

    @cached_property
    def classes(self) -> Array:
        """The coupling with a trace of 1, and made regular along what all classes share."""
        outputs, trace = len(self.coupling), np.trace(self.coupling)
        return self.coupling / (trace or 1.0) + self.rows.family.is_coupled / outputs**2

    @cached_property
    def diagonal(self) -> Array:
        moments = self.moments.diagonal() if self.moments.ndim == 2 else self.moments
        return np.outer(self.classes.diagonal(), moments).ravel() * self.objective.free

    @cached_property
    def _curved(self) -> Dataset:
        """With one output, the rows whose Gram matrix is the Hessian."""
        return self.rows.map(weighted_by_curvature, self.theta[None], self.damping)

    def multiply(self, vector: Array) -> Array:
        if self.rows.outputs == 1:
            product = self._curved.reduce(passes.gram_product, vector) if vector[1:].any() else vector[0] * self.sums[0]
            return product * self.objective.free
        stack = map(self.objective.by_output, (self.theta, vector))
        return self.rows.reduce(_product, *stack, self.damping).ravel() * self.objective.free

    def intercept_step(self, gradient: Array) -> Array:
        params, scale = self.rows.zero_theta(), inverse_or_zero(np.trace(self.coupling)[None])
        params[:, 0] = -np.linalg.lstsq(self.classes, self.objective.by_output(gradient)[:, 0] * scale)[0]
        return params.ravel()

    def _new_solver(self, penalty: Penalty) -> Solver:
        return ConjugateGradients(weakref.proxy(self), penalty, self._preconditioner(penalty))

    def _preconditioner(self, penalty: Penalty) -> Preconditioner:
        factor_of, fit_intercept = self.rows.factor_of, self.objective.fit_intercept
        if self.moments.ndim == 2:
            return Kronecker(self.classes, self.sums, self.moments, penalty, fit_intercept, self.is_single)
        if factor_of is not None and penalty.is_smooth and fit_intercept:
            return FactorBlocks(self.classes, self.sums[0], self.moments, penalty, factor_of)
        return Diagonal(self.classes, self.sums[0], self.moments, penalty, fit_intercept)


class RowsHessian(ImplicitHessian):
    """Of dense rows in memory, which are few enough to solve with exactly."""

    def _new_solver(self, penalty: Penalty) -> Solver:
        rows: Any = self._curved
        live, weight = rows.live_rows(), float(self.sums[0, 0]) * self.objective.fit_intercept
        means, columns = self.sums[0] * inverse_or_zero(np.array([weight])), np.zeros((rows.shape[1] + 1, len(live)))
        columns[1:] = (rows.matrix.dense_rows(live) - (rows.unpadded_centre() + means[1:])).T
        return DualNewton(columns * np.sqrt(rows.weights_or_ones()[live]), means, weight, penalty)


@np.errstate(all="ignore")
def _summary(rows: Rows, params: Array, damping: float, whole: bool, is_rough: bool = False) -> tuple[Any, ...]:
    traces = []

    def summary(slab: Rows) -> tuple[Any, ...]:
        z = scores_at(slab, params)
        curvatures, coupling = slab.family.coupling(z, slab.y, damping, slab.weights_or_ones())
        traces.append(slab.weighted(curvatures.sum(axis=0)))
        sums = passes.transposed(slab, slab.weighted(curvatures) if whole else traces[-1][None])
        return coupling, sums, rounding_scales(slab, z)

    coupling, sums, scales = functools.reduce(add_parts, map(summary, rows.slabs(len(params))))
    curved = replace(rows, weights=np.concatenate(traces), is_rough=is_rough)
    return coupling, sums, passes.gram(curved)[:-1, :-1] if whole else passes.squares(curved), scales


@np.errstate(all="ignore")
def _product(rows: Rows, then: Array, vector: Array, damping: float) -> Array:
    def product(slab: Rows) -> Array:
        z, move = passes.live_scores(slab, then, vector, moves=1)
        return passes.transposed(slab, slab.weighted(slab.family.hessian_product(z, slab.y, damping, move)))

    return functools.reduce(add_parts, map(product, rows.slabs(len(then))))
