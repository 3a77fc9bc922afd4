"""The largest eigenvalue of a matrix that can only be multiplied by."""

from collections.abc import Callable

import numpy as np

from fastgd._base.types import Array

_MAX_PRODUCTS = 30
_MIN_PRODUCTS = 6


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
