"""The Hessian of the losses, measured on some rows at some θ."""

import abc
import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.errors import TOO_LARGE
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._penalties import Penalty
from fastgd._solver.kernels import tolerances
from fastgd._solver.objective import Objective, Point
from fastgd._solver.subproblem import direct_solver
from fastgd._solver.subproblem.base import Solver

# Gives every row with a slope some curvature, without which its slope could not shift. It moves a step by about `tol`.
LEAST_DAMPING = 1e-10
_OUTLIERS_SHARE = 100  # the most by which outliers may loosen the tolerance. Ordinary heavy tails stay below it.
_SCALE_ROWS = 1024  # enough to estimate the capped losses well within that factor


class RoundingScales(NamedTuple):
    """Sums over the rows that say how fine a gap can be resolved."""

    negative_losses: float = 0.0  # Σ w·max(−loss, 0)
    offset_squares: float = 0.0  # Σ w·curvature·offset²
    winsorised_losses: float = math.inf  # about Σ w·|loss|, with far outliers capped


@dataclass(eq=False)
class Hessian(abc.ABC):
    """It records its rows and θ, because the duality gap shifts the slopes of those rows."""

    objective: Objective  # its penalty's strength is ignored
    rows: Dataset
    theta: Array
    damping: float
    share: float  # of all the rows
    scales: RoundingScales

    is_from_rows = False  # whether its products and its diagonal are the rows' own, so that a proof need not check them
    is_reusable = True  # whether a solve with it costs so little that it is worth keeping as θ moves
    is_rough = False  # whether it was summed in float32, so that a proof may have to refine its step

    def __post_init__(self) -> None:
        self.checked_diagonal: Array | None = None
        self.wasted_steps = 0  # along a path, beyond those that a fresh one would have taken
        self._solver: Solver | None = None
        self._solved_for: Penalty | None = None
        self._last_squared: tuple[Array | None, Any] = None, 0.0

    @property
    @abc.abstractmethod
    def diagonal(self) -> Array: ...

    @abc.abstractmethod
    def _new_solver(self, penalty: Penalty) -> Solver:
        """It refers to this weakly, since a cycle would keep X alive after the fit."""

    def quadratic_form(self, step: Array) -> float | None:
        """stepᵀ·H·step, if that takes no pass."""
        return None

    @classmethod
    @abc.abstractmethod
    def measure(cls, objective: Objective, theta: Array, damping: float = LEAST_DAMPING) -> "Hessian": ...

    def solver(self, penalty: Penalty) -> Solver:
        if self._solver is None or self._solved_for is not penalty:
            self._solver, self._solved_for = self._new_solver(penalty), penalty
        return self._solver

    def is_exact_at(self, point: Point) -> bool:
        return self.share == 1 and (self.rows.family.is_quadratic or self.theta is point.theta)

    def magnitude(self, point: Point) -> float:
        """What a gap is measured against: the cost, with a user's negative losses counted as positive.

        An outlier on a linear tail adds a constant to the cost, which must not loosen the tolerance without limit.
        """
        cost = abs(point.cost + 2 * self.scales.negative_losses)
        return min(cost, _OUTLIERS_SHARE * self.scales.winsorised_losses + point.penalty)

    @property
    def squares(self) -> Array:
        """The diagonal, as far as the rows have confirmed it."""
        return self.diagonal if self.checked_diagonal is None else self.checked_diagonal

    def check_diagonal(self) -> None:
        if self.checked_diagonal is None and not self.is_from_rows:
            self.confirm_diagonal(self.rows.reduce(summed_diagonal, self.objective.by_output(self.theta), self.damping))

    def confirm_diagonal(self, squares: Array) -> None:
        """As far as the rows' own `summed_diagonal` allows."""
        self.checked_diagonal = np.fmin(self.objective.by_output(abs(self.diagonal)), squares).ravel()
        self._last_squared = None, 0.0

    def rounding(self, point: Point) -> float:
        """The gap that comes of rounding the scores, and unless the loss is quadratic the hypothesis too."""
        if point.theta is not self._last_squared[0]:  # each step asks several times
            self._last_squared = point.theta, (point.theta * self.squares) @ point.theta
        squares = self._last_squared[1] + self.scales.offset_squares + self.rows.family.saturates * self.squares[0]
        return float(tolerances.score_rounding(squares))

    def residual_norm(self, point: Point) -> float:
        return tolerances.residual_norm(self.magnitude(point), self.rounding(point))

    def allowed_gap(self, point: Point, tol: float) -> float:
        return tolerances.allowed_gap(tol, self.magnitude(point), self.rounding(point))


@dataclass(eq=False)
class DenseHessian(Hessian):
    store: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self._root: Array | None = None
        if not np.isfinite(self.diagonal).all():
            raise ValueError(TOO_LARGE)
        matrix, objective = self.matrix, self.objective
        outputs, shared = objective.data.outputs, np.flatnonzero(objective.gauge)
        # A shift common to all classes has no gradient, so giving it curvature only makes the matrix regular.
        self._gauge = objective.by_output(self.diagonal).mean(axis=0) * objective.gauge / outputs
        if len(shared):
            blocks = matrix.reshape(outputs, -1, outputs, len(self._gauge))
            blocks[:, shared, :, shared] += self._gauge[shared, None, None]
        if not objective.fit_intercept:
            matrix[~objective.free] = matrix[:, ~objective.free] = 0.0

    @classmethod
    def measure(
        cls, objective: Objective, theta: Array, damping: float = LEAST_DAMPING, rows: Any = None, share: float = 1.0
    ) -> "DenseHessian":
        rows = rows or objective.data
        matrix, scales = rows.reduce(_hessian, objective.by_output(theta), damping)
        return cls(objective, rows, theta, damping, share, RoundingScales(*scales), np.ascontiguousarray(matrix))

    @classmethod
    def estimate(cls, objective: Objective, theta: Array, rows: Dataset, share: float) -> "DenseHessian":
        """From a sample. It is summed in float32 where that is quicker, and its conditioning allows."""
        if rows.has_rough_gram:
            hessian = cls.measure(objective, theta, rows=rows.map(Rows.rough), share=share)
            if least_pivot(hessian.matrix) >= tolerances.LEAST_SINGLE_PIVOT:
                hessian.rows, hessian.is_rough = rows, True
                return hessian
        return cls.measure(objective, theta, rows=rows, share=share)

    @property
    def matrix(self) -> Array:
        return self.store[: len(self.theta), : len(self.theta)]

    @property
    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def _new_solver(self, penalty: Penalty) -> Solver:
        return direct_solver(weakref.proxy(self), penalty, self._solver)

    def quadratic_form(self, step: Array) -> float:
        return float(step @ self.matrix @ step if self._root is None else np.square(self._root @ step).sum())

    def input_rounding(self) -> Array:
        """Each value was rounded to the spacing of floats around its column's centre."""
        spacing = np.concatenate([[0.0], np.spacing(abs(self.objective.centre))])
        return (spacing * np.sqrt(self.objective.by_output(self.diagonal)[:, :1] / 12)).ravel() * (self.diagonal > 0)

    def root(self, ridge: Array) -> Array:
        if self._root is None:
            objective = self.objective
            root = self.rows.reduce(_root, objective.by_output(self.theta), self.damping, combine=passes.stacked_root)
            if self._gauge.any():
                root = passes.stacked_root(root, np.tile(np.diag(np.sqrt(self._gauge)), objective.data.outputs))
            self._root = root * objective.free
        return passes.stacked_root(self._root, np.diag(np.sqrt(ridge))) if ridge.any() else self._root

    def extended(self, objective: Objective) -> "DenseHessian":
        """Take in the features that `with_more_columns` has added to this objective, which has one output."""
        known, size = len(self.theta), objective.size
        self.objective, self.rows = objective, objective.data
        self.theta = np.concatenate([self.theta, np.zeros(size - known)])
        self._root = self.checked_diagonal = None
        if len(self.store) < size:
            earlier, self.store = self.store[:known, :known], np.empty((size + size // 2,) * 2)
            self.store[:known, :known] = earlier
        border = self.rows.reduce(_border, self.theta[None], self.damping, known - 1) * objective.free
        if not np.isfinite(border).all():
            raise ValueError(TOO_LARGE)
        self.store[known:size, :size], self.store[:size, known:size] = border, border.T
        return self


def least_pivot(matrix: Array) -> float:
    """Of its Cholesky factorisation, on a unit diagonal. Columns of zeros are left out."""
    scale = inverse_or_zero(np.sqrt(matrix.diagonal()))
    scaled = (matrix * scale * scale[:, None]).astype(np.float32)
    np.fill_diagonal(scaled, 1.0)
    factor, failed = lapack.spotrf(scaled.T, lower=True, clean=False, overwrite_a=True)
    return 0.0 if failed else float(factor.diagonal().min()) ** 2


def scores_at(rows: Rows, params: Array) -> Array:
    """Zeros, if the curvature does not depend on them."""
    return np.zeros((1, rows.shape[0])) if rows.family.is_quadratic else passes.live_scores(rows, params)[0]


def rounding_scales(rows: Rows, z: Array) -> tuple[float, float, float]:
    family, negative, offset_squares, winsorised = rows.family, 0.0, 0.0, math.inf
    if rows.offset is not None:
        curvature = family.curvature(z, rows.y, 0.0)  # damping would give a far offset a weight that it does not have
        offset_squares = rows.weighted(np.where(curvature > 0, curvature * np.square(rows.offset), 0.0)).sum()
    if not family.is_trusted:
        negative = rows.weighted(np.maximum(-family.tabulate(z[0], rows.y)[0], 0.0)).sum()
    if family.has_linear_tails or (rows.offset is not None and family.saturates and not family.is_coupled):
        live, weights = rows.live_rows(), rows.weights_or_ones()
        few = live[:: len(live) // _SCALE_ROWS + 1]
        losses, slopes, curvatures = abs(family.tabulate(z[0, few], rows.y[few]))
        typical = np.sort(losses)[len(few) // 2 :][:1] + np.square(slopes)
        capped = np.where(curvatures > 0, losses, np.minimum(losses, tolerances.FAR_OUTLIER * typical))
        winsorised = capped @ weights[few] * weights.sum() / (weights[few].sum() or 1.0)
    return negative, offset_squares, winsorised


@np.errstate(all="ignore")
def weighted_by_curvature(rows: Rows, params: Array, damping: float) -> Rows:
    return curvature_weighted(rows, scores_at(rows, params), damping)


def curvature_weighted(rows: Rows, z: Array, damping: float) -> Rows:
    """With one output, the rows whose Gram matrix is the Hessian at these scores."""
    return replace(rows, weights=rows.weighted(rows.family.curvature(z, rows.y, damping).sum(axis=0)))


def summed_diagonal(rows: Rows, params: Array, damping: float) -> Any:
    """The Hessian's diagonal, summed over the outputs."""
    return sum(passes.squares(weighted_by_curvature(slab, params, damping)) for slab in rows.live_slabs(len(params)))


def _terms(rows: Rows, z: Array, damping: float) -> Iterator[tuple[Array, Rows]]:
    """The Hessian is a sum of Kronecker products, of v·vᵀ and the Gram matrix of reweighted rows."""
    for direction, curvature in rows.family.hessian_terms(z, rows.y, damping):
        yield direction, replace(rows, weights=rows.weighted(curvature))


@np.errstate(all="ignore")
def _hessian(rows: Rows, params: Array, damping: float) -> tuple[Array, tuple[float, ...]]:
    z = scores_at(rows, params)
    blocks = np.zeros(params.shape * 2)
    for direction, term in _terms(rows, z, damping):
        gram, used = passes.gram(term)[:-1, :-1], np.flatnonzero(direction)
        for first in used:
            for second in used:
                blocks[first, :, second] += direction[first] * direction[second] * gram
    return blocks.reshape(params.size, -1), rounding_scales(rows, z)


@np.errstate(all="ignore")
def _root(rows: Rows, params: Array, damping: float) -> Array:
    root = np.zeros((params.size,) * 2, order="F")
    for direction, term in _terms(rows, scores_at(rows, params), damping):
        part = passes.gram_root(term)
        root = part if len(params) == 1 else passes.stacked_root(root, np.kron(direction, part))
    return root


@np.errstate(all="ignore")
def _border(rows: Rows, params: Array, damping: float, first: int) -> Array:
    """The Hessian's rows for the features from `first` on."""
    return rows.matrix.border(weighted_by_curvature(rows, params, damping).weights_or_ones(), first)
