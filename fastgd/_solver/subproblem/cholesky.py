"""Newton's step under a smooth penalty, by the cheapest factorisation that resolves the gradient.

That is Cholesky's if the Hessian is well conditioned. Otherwise it is an eigendecomposition, provided that the gradient
is orthogonal to the numerical null space, and failing that an SVD of the rows' QR factor.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastgd._base.arithmetic import EPSILON, inverse_or_zero
from fastgd._base.types import Array
from fastgd._solver.kernels.tolerances import LEAST_EIGENVALUE, RESOLUTION
from fastgd._solver.subproblem.base import DualPoint, Quadratic, Solver

# X's own rounding gives a null direction a singular value near the norm of that rounding. Up to 1.25 times that norm,
# which allows for chance, it is nothing else. Up to 4 times, fitting it would take huge coefficients for no real gain.
_ONLY_ROUNDING, _WORTH_FITTING = 1.25, 4.0


class _Spectrum(NamedTuple):
    """On unit-norm columns, with directions as rows."""

    whitening: Array  # the range's directions, each over its singular value
    null_space: Array
    rounding: float  # the gradient's allowed part in the null space, relative to the residual norm
    eigenvector_error: float | None  # and relative to its own norm. None after the SVD, which is final.


class Cholesky(Solver):
    """Directions without curvature are left alone, as by a pseudo-inverse."""

    def __init__(self, hessian: Quadratic, ridge: Array) -> None:
        self.hessian, self.ridge = hessian, ridge
        self.norms = np.sqrt(hessian.diagonal + ridge)
        self.scale = inverse_or_zero(self.norms)
        self._input_rounding = hessian.input_rounding() * self.scale
        self._least_eigenvalue = max(LEAST_EIGENVALUE, 1000 * self._input_rounding.max() ** 2)
        scaled = self._unit_diagonal()
        norm = abs(scaled).sum(axis=0).max()
        self._cholesky, failed = lapack.dpotrf(scaled, clean=False, overwrite_a=True)
        regular = not failed and lapack.dpocon(self._cholesky, norm)[0] > self._least_eigenvalue
        self._spectrum = None if regular else self._from_matrix()
        self.is_regular = bool(regular and self.norms[1:].all())

    def solve(self, vector: Array) -> Array:
        scaled = vector * self.scale
        if self._spectrum is None:
            return lapack.dpotrs(self._cholesky, scaled)[0] * self.scale
        return (self._spectrum.whitening @ scaled) @ self._spectrum.whitening * self.scale

    def step(self, theta: Array, gradient: Array, residual_norm: float) -> Array:
        gradient = gradient + self.ridge * theta
        if self._spectrum is not None and self._spectrum.eigenvector_error is not None:
            # An eighth of what the proof allows, which leaves room for the rounding of later steps.
            scaled = gradient * self.scale
            allowed = RESOLUTION / 8 * residual_norm + self._spectrum.eigenvector_error * np.linalg.norm(scaled)
            if np.linalg.norm(self._spectrum.null_space @ scaled) > allowed:
                self.use_svd()
        return -self.solve(gradient)

    def dual_point(self, theta: Array, gradient: Array, residual_norm: float, enough: float) -> DualPoint:
        step = self.step(theta, gradient, residual_norm)
        gradient = gradient + self.ridge * theta
        residual, rounding = np.where(self.norms > 0, 0.0, gradient), RESOLUTION
        if self._spectrum is not None:
            _, null_space, rounding, _ = self._spectrum
            residual += (null_space @ (gradient * self.scale)) @ null_space * self.norms
        return DualPoint(step, self.ridge * (theta + step) - residual, rounding)

    def use_svd(self) -> None:
        """Factorise the rows instead of a singular matrix, which avoids squaring the condition number."""
        if self._spectrum is None or self._spectrum.eigenvector_error is None:
            return
        root = np.vstack([self.hessian.root(self.ridge) * self.scale, np.eye(len(self.scale))[self.norms == 0]])
        _, values, directions = np.linalg.svd(root, full_matrices=False)
        noise, resolution = np.linalg.norm(directions * self._input_rounding, axis=1), RESOLUTION * values[0]
        is_null = values <= resolution + _WORTH_FITTING * noise
        explained = is_null & (values <= resolution + _ONLY_ROUNDING * noise)
        rounding = resolution + (values[explained].max(initial=0.0) if (explained == is_null).all() else 0.0)
        self._spectrum = self._split(values, directions, is_null, rounding, None)

    def null_space(self) -> Array:
        """As rows, in the units of θ: the directions along which no row's score moves."""
        self.use_svd()
        units = np.eye(len(self.scale))[self.norms == 0]
        return units if self._spectrum is None else np.vstack([units, self._spectrum.null_space * self.scale])

    def whitening(self) -> Array:
        """A W for which WᵀW is what `solve` applies."""
        if self._spectrum is not None:
            return self._spectrum.whitening * self.scale
        return np.triu(lapack.dtrtri(self._cholesky)[0]).T * self.scale

    def _unit_diagonal(self) -> Array:
        scaled = self.hessian.matrix * self.scale
        scaled *= self.scale[:, None]
        np.fill_diagonal(scaled, 1.0)
        return scaled.T  # in LAPACK's order

    def _from_matrix(self) -> _Spectrum:
        squares, columns = np.linalg.eigh(self._unit_diagonal())
        is_null = squares <= min(self._least_eigenvalue, 0.5) * squares[-1]
        eigenvector_error = 16 * EPSILON * squares[-1] / squares[~is_null][0]
        return self._split(np.sqrt(abs(squares)), columns.T, is_null, RESOLUTION, eigenvector_error)

    def _split(
        self, values: Array, directions: Array, is_null: Array, rounding: float, eigenvector_error: float | None
    ) -> _Spectrum:
        whitening, null = directions[~is_null] / values[~is_null, None], directions[is_null]
        if len(null) and len(whitening):
            # Of all steps with the same effect, prefer the shortest on standardised features, whatever their centre.
            with_intercept = self.hessian.matrix[0] * self.scale * self.scale[0]
            spread = np.sqrt(np.maximum(1 - np.square(with_intercept), 1e-6))
            whitening -= np.linalg.solve((null * spread**2) @ null.T, (null * spread**2) @ whitening.T).T @ null
        return _Spectrum(whitening, null, rounding, eigenvector_error)
