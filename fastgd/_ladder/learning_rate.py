"""Feature scaling, and the automatic learning rate with the Lanczos eigenvalue estimate that it needs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgd._base.errors import TOO_LARGE
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._matrices.kernels.moments import variance


class Scaling(NamedTuple):
    """The scaled features are ([1, X] − mean)·inverse_scale. Both are laid out like a row of θ."""

    mean: Array
    inverse_scale: Array

    @classmethod
    def identity(cls, n: int) -> "Scaling":
        return cls(np.zeros(n + 1), np.ones(n + 1))


class Design(NamedTuple):
    """A = [1, X − centre], through the operations that scaling and the rate need. Either function may read X."""

    centre: Array
    moments: Callable[[], tuple[Array, Array]]  # the weighted sums of A's columns, and of their squares
    multiply: Callable[[Array], Array]  # by AᵀWA

    @classmethod
    def of(cls, data: Dataset) -> "Design":
        centre = data.typical_row()
        centred = data.map(Rows.centred_on, centre)
        return cls(centre, lambda: centred.reduce(passes.moments), lambda v: centred.reduce(passes.gram_product, v))

    @classmethod
    def from_gram(cls, centre: Array, gram: Array) -> "Design":
        return cls(centre, lambda: (gram[0], gram.diagonal()), lambda v: np.einsum("jk,k", gram, v))


def standardise(design: Design, l2: float, fit_intercept: bool) -> Scaling:
    sums, squares = design.moments()
    if not np.isfinite(squares).all():
        raise ValueError(TOO_LARGE)
    weight = sums[0]
    mean = np.r_[0.0, design.centre + sums[1:] / weight]
    constant = squares == 0  # exactly so, because the centre is one of the column's values
    spread = np.sqrt(variance(weight, sums, squares) + (0.0 if fit_intercept else np.square(mean)) + l2 / weight)
    inverse_scale = np.divide(1.0, spread, out=np.ones_like(spread), where=~constant & (spread > 0))
    if fit_intercept and l2 == 0:
        inverse_scale[constant] = 0.0  # its slope is zero: keep rounding from moving it
    inverse_scale[0] = 1.0
    return Scaling(mean if fit_intercept else np.zeros_like(mean), inverse_scale)


def automatic_rate(
    data: Dataset, design: Design, scaling: Scaling, l2: float, fit_intercept: bool, batch: int
) -> float:
    """1/L, where L bounds the curvature of J on the scaled features, or that of a typical mini-batch.

    A loss of unbounded curvature uses its curvature at the mean of y, and relies on backtracking.
    """
    m, weight = data.shape[0], data.targets.total_weight
    curvature = data.family.typical_curvature(data.targets.mean)
    factors = np.r_[float(fit_intercept), scaling.inverse_scale[1:]]
    shift = np.r_[0.0, design.centre] - scaling.mean
    ridge = l2 / weight * np.r_[0.0, np.square(factors[1:])]

    def multiply(scaled: Array) -> Array:
        theta = scaled * factors
        theta[0] += np.einsum("i,i", shift, theta)
        product = design.multiply(theta)
        return curvature / weight * (product + shift * product[0]) * factors + ridge * scaled

    bound = largest_eigenvalue(multiply, len(factors))
    if batch < m:
        assert isinstance(data, Rows)
        # The expected smoothness of batches drawn without replacement (Gower and others, 2019).
        one_row = curvature * m / weight * _largest_row(data, scaling.mean[1:], factors) + ridge.max()
        bound = (m * (batch - 1) * bound + (m - batch) * one_row) / (batch * (m - 1))
    if not math.isfinite(bound):
        raise ValueError(TOO_LARGE)
    return 1 / bound if bound > 0 else 1.0


def _largest_row(rows: Rows, mean: Array, factors: Array) -> float:
    """The largest weighted squared length of a scaled row."""
    squares = np.square(factors)
    rows.counter.passes += 1
    with np.errstate(over="ignore"):
        return float(rows.weighted(squares[0] + rows.matrix.row_squares(mean, squares[1:])).max())


_MAX_PRODUCTS = 30  # limit on Lanczos iterations, each one matrix-vector product
_MIN_PRODUCTS = 6  # iterations before a stagnant estimate counts as converged


def largest_eigenvalue(multiply: Callable[[Array], Array], size: int) -> float:
    """Lanczos iteration on a symmetric positive semi-definite matrix, from a fixed random start, to about 1%."""
    vector = np.random.default_rng(0).standard_normal(size)
    vector, previous = vector / np.linalg.norm(vector), np.zeros(size)
    tridiagonal = np.zeros((_MAX_PRODUCTS + 1,) * 2)
    estimate = coupling = 0.0
    for count in range(1, min(size, _MAX_PRODUCTS) + 1):
        product = multiply(vector) - coupling * previous
        tridiagonal[count - 1, count - 1] = diagonal = np.einsum("i,i", vector, product)
        product -= diagonal * vector
        tridiagonal[count, count - 1] = coupling = float(np.sqrt(np.square(product).sum()))
        if not np.isfinite(coupling):
            return np.inf
        earlier, estimate = estimate, float(np.linalg.eigvalsh(tridiagonal[:count, :count])[-1])
        if coupling <= 1e-10 * estimate or (count >= _MIN_PRODUCTS and estimate <= 1.002 * earlier):
            break
        vector, previous = product / coupling, vector
    return estimate
