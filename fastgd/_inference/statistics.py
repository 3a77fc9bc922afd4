"""The statistics of a whole fit: its deviance beside the null model's, its dispersion and its likelihood.

A log-likelihood is that of a perfect fit, which needs no X, less the deviance over twice the dispersion.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._base.statistics import KEYS
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._losses import Family
from fastgd._solver.kernels.tolerances import RESOLUTION
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes.base import Job
from fastgd._solver.routes.choose import choose
from fastgd._solver.search.loop import Search

NULL_TOL, NULL_ITERATIONS = 1e-13, 200


class Misfit(NamedTuple):
    """Sums over the rows of one fit, or of each of a stack."""

    deviance: Any
    pearson: Any  # χ², which is needed only to estimate a dispersion

    @classmethod
    def at(cls, data: Dataset, params: Array) -> Self:
        return cls(*data.reduce(_misfit, params))


@np.errstate(all="ignore")
def _misfit(rows: Rows, params: Array) -> tuple[float, float]:
    if not (family := rows.family).has_dispersion or family.is_quadratic:
        return (_deviance(rows, params),) * 2
    [z] = passes.live_scores(rows, params)
    terms = 2 * family.losses(z, rows.y), np.square(family.pearson_residuals(z, rows.y)[0])
    return rows.weighted(terms[0]).sum(), rows.weighted(terms[1]).sum()


@np.errstate(all="ignore")
def _deviance(rows: Rows, params: Array) -> float:
    least = np.sum(rows.weighted(rows.family.least_losses(rows.y)))
    return np.maximum(2 * (passes.evaluate(rows, params)[0] - least), 0.0)


def of_fit(data: Dataset, fit_intercept: bool, counts_copies: bool, rank: int, misfit: Misfit) -> Array:
    null, (weight, rows, mean) = data.without_features(), data.targets
    params = _null_model(null) if fit_intercept else null.zero_theta()
    null_deviance = null.reduce(_deviance, params)
    null_deviance *= not is_perfect(data.family, null_deviance, params[0, 0], mean[0], weight, fit_intercept)
    saturated = functools.partial(null.reduce, _saturated, counts_copies)
    return table(data.family, weight if counts_copies else rows, rank, misfit, null_deviance, saturated)


def null_needs_search(data: Dataset) -> bool:
    """Otherwise the null model's intercept is the link of y's mean."""
    return data.family.is_trusted and (data.has_offset or not data.family.has_variance)


def _null_model(null: Dataset) -> Array:
    if not null_needs_search(null):
        return np.pad(null.family.link(null.targets.mean)[:, None], ((0, 0), (0, 1)))
    problem = Problem(null, Specification(fit_intercept=True, is_penalised=False))
    objective = problem.objective(problem.penalty(0.0, 0.0))
    search = Search.limited(objective, NULL_TOL, NULL_ITERATIONS)
    choose(Job.within(objective, "in place")).run(search)
    return objective.by_output(search.point.theta)


def is_perfect(family: Family, deviance: Any, intercept: Any, mean: Any, weight: Any, fit_intercept: bool) -> Any:
    """Whether the null model leaves only rounding, or would leave nothing if its intercept could be infinite."""
    if family.is_coupled or not family.is_trusted:
        return np.False_
    z, y = np.atleast_1d(intercept, mean)
    rounding = RESOLUTION * family.tabulate(z, y)[2] * (family.saturates + z * z) + family.least_losses(y)
    return (deviance <= RESOLUTION * weight * rounding) | (fit_intercept & (family.recession(y) != 0))


@np.errstate(all="ignore")
def _saturated(rows: Rows, counts_copies: bool, scale: float) -> float:
    y, weights = (rows.y, 1.0) if rows.weights is None else (rows.y[(live := rows.live_rows())], rows.weights[live])
    return saturated_terms(rows.family, y, weights, counts_copies, scale).sum()


def saturated_terms(family: Family, y: Array, weights: Any, counts_copies: bool, scale: Any) -> Array:
    """What each row adds to the log-likelihood of a perfect fit with this dispersion."""
    copies, precision = (weights, 1.0) if counts_copies else (1.0, weights)
    return np.broadcast_to(copies * family.saturated_likelihood(y, np.divide(precision, scale)), y.shape)


@np.errstate(all="ignore")
def table(
    family: Family, count: Any, rank: Any, misfit: Misfit, null_deviance: Any, saturated: Callable[[Any], Any]
) -> Array:
    """`saturated` takes a dispersion, and sums the `saturated_terms`."""
    deviance, residual = np.float64(misfit.deviance), np.subtract(count, rank, dtype=float)
    dispersion: Any = 1.0 if family.has_variance else np.nan
    if family.has_dispersion:
        dispersion = np.where(residual > 0, misfit.pearson / residual, np.nan)
    # As in statsmodels, least squares takes the variance that maximises its likelihood.
    scale = deviance / count if family.is_quadratic else dispersion
    likelihood = np.where(scale == 0, np.inf, saturated(scale) - deviance / (2 * scale))
    explained = np.where(null_deviance > 0, 1 - deviance / null_deviance, np.nan)
    criteria = (penalty * rank - 2 * likelihood for penalty in (2, np.log(count)))
    columns = count, rank, residual, deviance, null_deviance, explained, dispersion, likelihood, *criteria
    values = np.stack(np.broadcast_arrays(*columns), axis=-1)
    return np.where(np.isnan(values), np.nan, values)  # with one sign, as JSON restores them


def with_one_more_parameter(values: Array) -> Array:
    """For a dispersion that was estimated, which only the information criteria count."""
    charges = dict(aic=2.0, bic=np.log(values[KEYS.index("rows")]))
    return values + [charges.get(key, 0.0) for key in KEYS]
