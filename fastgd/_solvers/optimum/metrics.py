"""Approximations to the Hessian, and how to solve with each."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from fastgd._kernels.jit import Array

EPSILON = float(np.finfo(np.float64).eps)
# Past this, the rounding in a Gram matrix reaches its small eigenvalues.
_MAX_CHOLESKY_CONDITION = 1e10
# A gradient this small, on unit-length columns and beside the residuals' length, is rounding.
GRADIENT_ROUNDING = 1e-12


def _inverse_root(diagonal: Array) -> Array:
    return np.divide(1.0, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0)


class DenseMetric:
    """A whole Hessian. Directions in which it has no curvature are left alone, as by a pseudo-inverse.

    Args:
        matrix: the Hessian.
        noise: for each parameter, the rounding error of its feature, relative to that feature's spread.
        triangle: if given, computes from the rows an R with RᵀR = `matrix`, for when the matrix has lost too much.
    """

    def __init__(self, matrix: Array, noise: Array, triangle: Callable[[], Array] | None) -> None:
        self.matrix, self._noise, self._triangle = matrix, noise, triangle
        self.diagonal = matrix.diagonal()
        self.inverse_scale = _inverse_root(self.diagonal)

    def multiply(self, vector: Array) -> Array:
        return self.matrix @ vector

    def solve(self, gradient: Array) -> Array:
        scaled = gradient * self.inverse_scale
        if self._cholesky is not None:
            return lapack.dpotrs(self._cholesky, scaled)[0] * self.inverse_scale
        whitening = self._spectrum[0]
        return (whitening @ scaled) @ whitening * self.inverse_scale

    def misses_a_column(self, gradient: Array) -> bool:
        return bool(gradient[self.diagonal == 0].any())

    def spans(self, gradient: Array, residual_length: float) -> bool:
        """Whether the cost is level along every direction that has no curvature here."""
        if self.misses_a_column(gradient):
            return False
        if self._cholesky is not None:
            return True
        _, flat, cutoffs = self._spectrum
        return bool(
            (abs(flat @ (gradient * self.inverse_scale)) <= (GRADIENT_ROUNDING + 4 * cutoffs) * residual_length).all()
        )

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.diagonal)) if self._cholesky is not None else len(self._spectrum[0])

    def _unit_diagonal(self) -> Array:
        scaled = self.matrix * self.inverse_scale
        scaled *= self.inverse_scale[:, None]
        return scaled.T  # in LAPACK's order

    @cached_property
    def _cholesky(self) -> Any:
        scaled = self._unit_diagonal()
        np.fill_diagonal(scaled, 1.0)
        norm = scipy.linalg.norm(scaled, 1, check_finite=False)
        factor, failed = lapack.dpotrf(scaled, clean=False, overwrite_a=True)
        least = max(1 / _MAX_CHOLESKY_CONDITION, 100 * self._noise.max() ** 2)
        return factor if not failed and lapack.dpocon(factor, norm)[0] > least else None

    @cached_property
    def _spectrum(self) -> tuple[Array, Array, Array]:
        """As rows: the curved directions, each over its singular value; the flat ones; and what made those flat."""
        if self._triangle is not None:
            _, values, directions = np.linalg.svd(self._triangle() * self.inverse_scale)
            resolution = 16 * EPSILON * values[0]
        else:
            squares, columns = np.linalg.eigh(self._unit_diagonal())
            values, directions = np.sqrt(np.maximum(squares, 0.0)), columns.T
            resolution = np.sqrt(64 * EPSILON) * values[-1]
        # What is no larger than the rounding of X itself could only be fitted with useless, enormous coefficients.
        cutoffs = np.linalg.norm(directions * self._noise, axis=1)
        curved = values > resolution + cutoffs
        whitening, flat = directions[curved] / values[curved, None], directions[~curved]
        if self._triangle is not None and len(flat):
            whitening = self._least_spread(whitening, flat)
        return whitening, flat, cutoffs[~curved]

    def _least_spread(self, directions: Array, flat: Array) -> Array:
        """Of all steps with the same effect, prefer the shortest on standardised features, whatever their centre."""
        with_intercept = self.matrix[0] * self.inverse_scale * self.inverse_scale[0]
        spread = np.sqrt(np.maximum(1 - np.square(with_intercept), 0.0))
        return directions - np.linalg.lstsq((flat * spread).T, (directions * spread).T)[0].T @ flat


class DiagonalMetric:
    """A Hessian that is diagonal once each feature is centred on its mean. Both are tables shaped like θ's."""

    def __init__(self, means: Array, diagonal: Array) -> None:
        self.means = means  # 0 for the intercept
        self.diagonal = diagonal.ravel()
        self.inverse_scale = _inverse_root(self.diagonal)

    def centred_gradient(self, gradient: Array) -> Array:
        table = gradient.reshape(self.means.shape)
        return (table - self.means * table[:, :1]).ravel()

    def _shifted(self, vector: Array, sign: float) -> Array:
        table = vector.reshape(self.means.shape).copy()
        table[:, 0] += sign * np.einsum("kj,kj->k", self.means, table)
        return table.ravel()

    def multiply(self, vector: Array) -> Array:
        table = (self.diagonal * self._shifted(vector, 1.0)).reshape(self.means.shape)
        return (table + self.means * table[:, :1]).ravel()

    def solve(self, gradient: Array) -> Array:
        return self._shifted(self.centred_gradient(gradient) * self.inverse_scale * self.inverse_scale, -1.0)

    def misses_a_column(self, gradient: Array) -> bool:
        return bool(gradient[self.diagonal == 0].any())

    def spans(self, gradient: Array, residual_length: float) -> bool:
        return not self.misses_a_column(gradient)


Metric = DenseMetric | DiagonalMetric
