"""Preconditioners for a large Hessian: diagonal, block Jacobi, and a Kronecker product of classes and features."""

import abc
import math

import numpy as np
from scipy.linalg import blas, lapack

from fastgd._base.arithmetic import inverse_or_zero, slices
from fastgd._base.types import Array
from fastgd._penalties import Penalty

_BAND = 16.0  # eigenvalues within this ratio share a factorisation
_ROWS_AT_A_TIME = 32  # of a Gram matrix, which then stay in cache
_ROUNDING, _SINGLE_ROUNDING = 1e-11, 1e-5  # a hundred times the errors of a Gram matrix in each precision


class Preconditioner(abc.ABC):
    means: Array  # of the features, weighted by curvature; 0 for the intercept, and throughout without one

    @abc.abstractmethod
    def solve(self, vector: Array, face: Array | None) -> Array: ...

    def solve_with_form(self, vector: Array, other: Array) -> tuple[Array, float]:
        return self.solve(vector, None), float(other @ self.solve(other, None))

    def step(self, theta: Array, gradient: Array) -> tuple[Array, Array | None]:
        """The step to the minimum of its model, and the coefficients that this leaves free."""
        return -self.solve(gradient, None), None

    def profile_intercepts(self, gradient: Array) -> Array:
        """The gradient after a Newton step in the intercepts alone."""
        params = gradient.reshape(-1, self.means.shape[-1])
        params = params - self.means * params[:, :1]
        params[:, 0] = 0.0
        return params.ravel()


def _means(sums: Array, fit_intercept: bool) -> Array:
    means = sums / sums[0] if fit_intercept and sums[0] > 0 else np.zeros_like(sums)
    means[0] = 0.0
    return means


class Diagonal(Preconditioner):
    """Diagonal once each feature is centred on its mean, so that the penalty's proximal step applies."""

    def __init__(self, classes: Array, sums: Array, squares: Array, penalty: Penalty, fit_intercept: bool) -> None:
        self.penalty, self.means = penalty, _means(sums, fit_intercept)
        spreads = np.maximum(squares - self.means * sums, 1e-12 * squares)
        spreads[0] *= fit_intercept
        self.curvature = np.outer(classes.diagonal(), spreads).ravel() + penalty.ridge
        self.inverse = inverse_or_zero(self.curvature)

    def _centred_solve(self, vector: Array) -> Array:
        params = vector.reshape(-1, len(self.means))
        return (params - self.means * params[:, :1]).ravel() * self.inverse

    def _uncentred(self, step: Array) -> Array:
        params = step.reshape(-1, len(self.means))
        params[:, 0] -= params @ self.means
        return step

    def solve(self, vector: Array, face: Array | None) -> Array:
        step = self._centred_solve(vector)
        return self._uncentred(step if face is None else step * face)

    def step(self, theta: Array, gradient: Array) -> tuple[Array, Array | None]:
        if self.penalty.is_smooth:
            return super().step(theta, gradient)
        plain = -self._centred_solve(gradient)
        target = self.penalty.proximal(theta + plain, self.curvature)
        left, right = self.penalty.derivatives(target)
        # Where the penalty is smooth, the step is formed without the rounding of θ.
        smooth = plain - (left - self.penalty.ridge * target) * self.inverse
        return self._uncentred(np.where((left == right) & (self.inverse > 0), smooth, target - theta)), left == right


class Kronecker(Preconditioner):
    """classes ⊗ gram + ridge, once each class's features are centred on its own mean. The penalty is smooth.

    A class's curvature lies mostly on its own rows, so a common centre would leave a stiff direction for each class.
    Along an eigenvector of `classes` the product is eigenvalue·gram + ridge, and near eigenvalues share a factor.
    """

    def __init__(
        self, classes: Array, sums: Array, gram: Array, penalty: Penalty, fit_intercept: bool, is_rough: bool
    ) -> None:
        self.means = np.array([_means(row, fit_intercept) for row in sums])
        between = self.means * np.sqrt(sums[:, :1])
        couplings, self.classes = np.linalg.eigh(classes)
        couplings = np.maximum(couplings, 1e-15)
        bands = np.log(couplings / couplings[-1]) // -math.log(_BAND)
        self.bands = []
        for members in (bands == band for band in np.unique(bands)):
            typical, ridge = np.exp(np.log(couplings[members]).mean()), penalty.ridge[: len(gram)]
            scale = inverse_or_zero(np.sqrt(typical * gram.diagonal() + ridge))
            scale[0] *= fit_intercept
            diagonal = np.where(scale > 0, ridge * scale**2, 1.0)
            factor = _within_factor(gram, between, math.sqrt(typical) * scale, diagonal, is_rough)
            # The geometric mean of the scalings for a dominant ridge and a dominant Gram matrix.
            gains = (typical / couplings[members])[:, None] ** 0.25 * scale
            self.bands.append((members, gains, factor))

    def _whitened(self, *vectors: Array) -> Array:
        """The first half of `solve`, whose second half is its transpose."""
        params = _balanced(np.reshape(vectors, (-1, *self.means.shape)))
        rotated = self.classes.T @ (params - self.means * params[..., :1])
        for members, gains, factor in self.bands:
            rotated[:, members] = _substitute(factor, rotated[:, members] * gains, is_transposed=False)
        return rotated

    def _unwhitened(self, rotated: Array) -> Array:
        for members, gains, factor in self.bands:
            rotated[members] = _substitute(factor, rotated[members], is_transposed=True) * gains
        step = self.classes @ rotated
        step[:, 0] -= np.vecdot(step, self.means)
        return _balanced(step).ravel()

    def solve(self, vector: Array, face: Array | None) -> Array:
        return self._unwhitened(self._whitened(vector)[0])

    def solve_with_form(self, vector: Array, other: Array) -> tuple[Array, float]:
        """Reading a factor takes most of the time, so the two share that."""
        first, second = self._whitened(vector, other)
        return self._unwhitened(first), float(np.square(second).sum())


def _within_factor(gram: Array, between: Array, scale: Array, diagonal: Array, is_single: bool) -> Array:
    """The lower Cholesky factor of gram − betweenᵀ·between, scaled to at most 1, with the intercept set apart and this
    diagonal added. As little more is added as lets that succeed.

    It is formed in one array, since fresh pages would cost more than the arithmetic.
    """
    dtype, shift = (np.float32, _SINGLE_ROUNDING) if is_single else (np.float64, _ROUNDING)
    update, factorise = (blas.ssyrk, lapack.spotrf) if is_single else (blas.dsyrk, lapack.dpotrf)
    matrix = np.empty(gram.shape, dtype)
    while shift < len(gram):
        for rows in slices(len(gram), _ROWS_AT_A_TIME):
            matrix[rows] = gram[rows] * scale * scale[rows, None]
        within = update(-1.0, (between * scale).T, 1.0, matrix.T, lower=True, overwrite_c=True)
        within[1:, 0] = 0.0
        np.fill_diagonal(within, within.diagonal() + (diagonal + shift))
        factor, failed = factorise(within, lower=True, clean=False, overwrite_a=True)
        if not failed:
            return factor
        shift *= 100
    return np.eye(len(gram))


def _substitute(factor: Array, rows: Array, is_transposed: bool) -> Array:
    """Solve with a lower triangle for each row. They are scaled to a size that float32 is sure to hold."""
    size, solve = abs(rows).max() or 1.0, blas.strsm if factor.dtype == np.float32 else blas.dtrsm
    columns = solve(1.0, factor, (rows / size).reshape(-1, len(factor)).T, lower=True, trans_a=is_transposed)
    return np.multiply(columns.T.reshape(rows.shape), size, dtype=float)


def _balanced(params: Array) -> Array:
    """Without what all the classes share, which changes no probability."""
    return params - params.mean(axis=-2, keepdims=True)


class FactorBlocks(Diagonal):
    """Once centred, a factor's block is diag(d) − d·dᵀ/Σw, which Sherman and Morrison's formula inverts.

    A diagonal cannot see that raising every level only repeats the intercept, so it converges slowly in that direction.
    The penalty is smooth, and there is an intercept.
    """

    def __init__(self, classes: Array, sums: Array, squares: Array, penalty: Penalty, factor_of: Array) -> None:
        super().__init__(classes, sums, squares, penalty, fit_intercept=True)
        sums = np.outer(classes.diagonal(), sums)
        ridge, inverse = penalty.ridge.reshape(sums.shape), self.inverse.reshape(sums.shape)
        self.blocks = []
        for factor in range(factor_of.max() + 1):
            entries = np.flatnonzero(factor_of == factor) + 1
            d, total = sums[:, entries], sums[:, 0]
            inverse[:, entries] = inverse_or_zero(d + ridge[:, entries])
            shares = d * inverse[:, entries]
            # Σw − d·shares, without cancellation: the rows that have no level, and the ridge's part.
            slack = total - d.sum(axis=1) + (shares * ridge[:, entries]).sum(axis=1)
            self.blocks.append((entries, shares, inverse_or_zero(slack * (slack > 1e-10 * total))))

    def _centred_solve(self, vector: Array) -> Array:
        params = vector.reshape(-1, len(self.means))
        centred = params - self.means * params[:, :1]
        step = centred * self.inverse.reshape(params.shape)
        for entries, shares, gain in self.blocks:
            step[:, entries] += shares * (gain * (shares * centred[:, entries]).sum(axis=1))[:, None]
        return step.ravel()
