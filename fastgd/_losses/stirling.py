"""What Stirling's formula leaves of log Γ and of its derivative. A likelihood written in these does not cancel."""

import math
from collections.abc import Callable

import numpy as np

from fastgd._base.types import Array

_LARGE = 100.0  # from here the series are good to 1e-17, and the direct formulas lose more than 1e-13


def of_counts(function: Callable[[Array], Array], y: Array) -> Array:
    """function(y) for y ≥ 0. Counts repeat, so a table of them is far quicker."""
    if (largest := y.max(initial=0)) < len(y) and np.array_equal(counts := y.astype(np.intp), y):
        return function(np.arange(largest + 1.0)).take(counts)
    return function(y)


@np.errstate(all="ignore")
def log_factorial_excess(x: Array) -> Array:
    """log x! − (x·log x − x), for x ≥ 0."""
    from scipy.special import gammaln, xlogy

    series = np.log(2 * math.pi * x) / 2 + (1 / 12 - (1 / 360 - 1 / 1260 / (x * x)) / (x * x)) / x
    return np.where(x < _LARGE, gammaln(x + 1) - xlogy(x, x) + x, series)


@np.errstate(all="ignore")
def digamma_deficit(x: Array) -> Array:
    """log x − ψ(x), for x > 0."""
    from scipy.special import digamma

    series = (1 / 2 + (1 / 12 - (1 / 120 - 1 / 252 / (x * x)) / (x * x)) / x) / x
    return np.where(x < _LARGE, np.log(x) - digamma(x), series)
