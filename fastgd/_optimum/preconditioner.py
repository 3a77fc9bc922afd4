"""Cheap stand-ins for a large Hessian: the Kronecker product of how classes couple and of how features do."""

import abc

import numpy as np
import scipy.linalg

from fastgd._optimum.penalties import Penalty
from fastgd._optimum.solver import inverse_or_zero
from fastgd._types import Array


class Preconditioner(abc.ABC):
    means: Array  # of the features, weighted by curvature; 0 for the intercept, and throughout without one

    @abc.abstractmethod
    def solve(self, vector: Array, face: Array | None) -> Array: ...

    def step(self, theta: Array, gradient: Array) -> tuple[Array, Array | None]:
        """The step to the minimum of its model, and the coefficients that this leaves free."""
        return -self.solve(gradient, None), None

    def levelled(self, gradient: Array) -> Array:
        """About what the gradient becomes if the intercepts alone are fitted."""
        table = gradient.reshape(-1, len(self.means))
        table = table - self.means * table[:, :1]
        table[:, 0] = 0.0
        return table.ravel()


def _means(sums: Array, fit_intercept: bool) -> Array:
    means = sums * (inverse_or_zero(sums[:1]) * fit_intercept)
    means[0] = 0.0
    return means


class Diagonal(Preconditioner):
    """Diagonal once each feature is centred on its mean, so that the penalty's proximal step applies."""

    def __init__(self, classes: Array, moments: Array, penalty: Penalty, fit_intercept: bool) -> None:
        sums, squares = moments.reshape(2, -1)
        self.penalty, self.means = penalty, _means(sums, fit_intercept)
        spreads = np.maximum(squares - self.means * sums, 1e-12 * squares)
        spreads[0] *= fit_intercept
        self.curvature = np.outer(classes.diagonal(), spreads).ravel() + penalty.ridge
        self.inverse = inverse_or_zero(self.curvature)

    def _centred_solve(self, vector: Array) -> Array:
        table = vector.reshape(-1, len(self.means))
        return (table - self.means * table[:, :1]).ravel() * self.inverse

    def _uncentred(self, step: Array) -> Array:
        table = step.reshape(-1, len(self.means))
        table[:, 0] -= table @ self.means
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
    """classes ⊗ gram + ridge, which is diagonal in the eigenvectors of the two. The penalty is smooth."""

    def __init__(self, classes: Array, gram: Array, penalty: Penalty, fit_intercept: bool) -> None:
        outputs, ridge = len(classes), penalty.ridge[: len(gram)]
        self.means = _means(gram[0], fit_intercept)
        scale = inverse_or_zero(np.sqrt(gram.diagonal() + outputs * ridge))
        scale[0] *= fit_intercept
        scaled = gram * scale * scale[:, None]
        # The gram and the ridge are diagonal together in the eigenvectors of the one against their sum.
        together = scaled.copy()
        np.fill_diagonal(together, 1 + 1e-12)
        curvatures, features = scipy.linalg.eigh(
            scaled, together, overwrite_a=True, overwrite_b=True, check_finite=False
        )
        couplings, self.classes = np.linalg.eigh(classes)
        self.features = features * scale[:, None]
        self.inverse = 1 / np.maximum(couplings[:, None] * curvatures + (1 - curvatures) / outputs, 1e-15)

    def solve(self, vector: Array, face: Array | None) -> Array:
        rotated = self.classes.T @ vector.reshape(len(self.classes), -1) @ self.features
        return (self.classes @ (rotated * self.inverse) @ self.features.T).ravel()
