"""Wald's tests and intervals. They take Student's t or F, or with infinite degrees of freedom the normal or χ²."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array

_SINGULAR = 1e-13  # an eigenvalue of a correlation matrix that is within its rounding, for each of its rows


class WaldTest(NamedTuple):
    """With many targets, `statistic` and `p_value` are arrays."""

    statistic: Any
    df: int
    p_value: Any


WaldTest.__module__, WaldTest.__qualname__ = "fastgd", "_WaldTest"


def quantiles(freedom: Array, level: float) -> Array:
    """The half-width of an interval, in standard errors."""
    from scipy import special

    tail = (1 - level) / 2
    return -np.where(np.isinf(freedom), special.ndtri(tail), special.stdtrit(freedom, tail))


@np.errstate(all="ignore")
def of_each(estimates: Array, errors: Array, freedom: Array, level: float) -> dict[str, Array]:
    from scipy import special

    statistic, half_width = estimates / errors, errors * quantiles(freedom, level)
    p_value = 2 * np.where(np.isinf(freedom), special.ndtr(-abs(statistic)), special.stdtr(freedom, -abs(statistic)))
    return dict(statistic=statistic, p_value=p_value, lower=estimates - half_width, upper=estimates + half_width)


@np.errstate(all="ignore")
def of_all(estimates: Array, covariance: Array, freedom: Array) -> WaldTest:
    """For one model or a stack. It is NaN where the covariance is singular, or has a NaN itself."""
    from scipy import special

    df, errors = estimates.shape[-1], np.sqrt(covariance.diagonal(0, -2, -1))
    correlation = covariance / errors[..., None] / errors[..., None, :]
    is_known = np.isfinite(correlation).all(axis=(-2, -1), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(is_known, correlation, 0.0))
    squares = (np.square(np.einsum("...j,...jk", estimates / errors, vectors)) / values).sum(axis=-1)
    squares = np.where(values[..., 0] > _SINGULAR * df, squares, np.nan)
    statistic = np.where(np.isinf(freedom), squares, squares / df)
    p_value = np.where(np.isinf(freedom), special.chdtrc(df, statistic), special.fdtrc(df, freedom, statistic))
    return WaldTest(statistic, df, p_value) if statistic.ndim else WaldTest(float(statistic), df, float(p_value))
