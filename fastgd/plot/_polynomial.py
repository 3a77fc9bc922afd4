"""Detects whether all columns of X are polynomials in one of them, so that the fit can be drawn as a curve."""

import numpy as np
from numpy.polynomial import chebyshev

from fastgd._base.types import Array

_MAX_DEGREE = 32  # the highest power that is recognised
_TOLERANCE = 1e-5  # relative: allows for float32 rounding, amplified by such a power


def polynomial_curve(features: Array, count: int) -> tuple[int, Array] | None:
    """The column of which all are polynomials, if there is one, and `count` rows for even steps along its range."""
    if features.shape[1] == 1:
        return 0, np.linspace(features.min(axis=0), features.max(axis=0), count)
    if features.shape[1] > _MAX_DEGREE + 1:
        return None
    for extend in (_as_powers, _as_polynomials):
        for base, x in enumerate(features.T):
            grid = np.linspace(x.min(), x.max(), count)
            # Through three points or fewer, anything is a polynomial.
            if len(np.unique(x)) > 3 and (rows := extend(features, x, grid)) is not None:
                return base, rows
    return None


@np.errstate(over="ignore", invalid="ignore")
def _as_powers(features: Array, x: Array, grid: Array) -> Array | None:
    """Match plain powers of x. This works with few points, as in an overfitted curve."""
    powers = np.vander(x, _MAX_DEGREE + 1, increasing=True).T
    matches = np.array([(abs(powers - column) <= _TOLERANCE * abs(column).max()).all(axis=1) for column in features.T])
    return grid[:, None] ** matches.argmax(axis=1) if matches.any(axis=1).all() else None


def _as_polynomials(features: Array, x: Array, grid: Array) -> Array | None:
    """Match standardised powers or an orthogonal basis. One residual degree of freedom rules out interpolation."""
    degree = min(features.shape[1], len(np.unique(x)) - 2)
    known, wanted = (chebyshev.chebvander(np.interp(at, grid[[0, -1]], (-1, 1)), degree) for at in (x, grid))
    centre = features.mean(axis=0)
    weights = np.linalg.lstsq(known, features - centre)[0]
    exact = abs(known @ weights - (features - centre)) <= _TOLERANCE * np.ptp(features, axis=0) + 1e-12 * abs(centre)
    return wanted @ weights + centre if exact.all() else None
