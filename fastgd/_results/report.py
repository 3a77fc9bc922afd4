"""From a `Result`'s fields to what its intervals and tests need."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastgd._base.columns import reference_mask, spans
from fastgd._base.types import Array
from fastgd._checks import options
from fastgd._inference.score_variance import ScoreVariance, Supplement
from fastgd._results import wald
from fastgd._results.intervals import Intervals
from fastgd._solver.kernels.tolerances import LEAST_EIGENVALUE

if TYPE_CHECKING:
    from fastgd._results.result import Result


def _covariance(result: Result, method: str) -> tuple[Array, Array]:
    """With its degrees of freedom."""
    if result.covariance is None or result._degrees_of_freedom is None:
        raise ValueError(f"{method} needs a covariance: fit again with covariance='model' or 'robust'")
    return result.covariance, result._degrees_of_freedom


def _references(result: Result) -> Array:
    return reference_mask(result.feature_names, result.categories, result.theta, result.std_error)


def intervals(result: Result, level: float, kind: str) -> Intervals:
    covariance, freedom = _covariance(result, "predict_interval")
    if result.loss == "softmax":
        raise ValueError("predict_interval does not take softmax, whose probabilities each depend on every score")
    if result.effects is not None:
        raise ValueError(
            "predict_interval does not work with absorb, whose effects have no errors: make them categories"
        )
    noise = np.zeros(freedom.size)
    if options.choice("kind", kind, ("mean", "observation")) == "observation":
        if result.loss != "squared":
            raise ValueError("kind='observation' is for least squares alone: use kind='mean'")
        if result.statistics is None:
            raise ValueError("kind='observation' needs the dispersion, which this older result lacks: fit again")
        noise += result.statistics["dispersion"]

    return Intervals(_variances(result, covariance), noise, wald.quantiles(freedom.ravel(), level))


def _variances(result: Result, covariance: Array) -> list[ScoreVariance]:
    """For each target."""
    stack = covariance.reshape(-1, *covariance.shape[-2:])
    supplements = result._supplements or [_from_covariance(each, _references(result)) for each in stack]
    return [
        ScoreVariance(matrix, Supplement(*supplement), result.fit_intercept)
        for matrix, supplement in zip(stack, supplements, strict=True)
    ]


def _from_covariance(covariance: Array, is_reference: Array) -> Supplement:
    """A result from before format 5 has nothing else, and that is not enough where its terms cancel."""
    known = np.flatnonzero(covariance.diagonal() > 0)
    errors = np.sqrt(covariance.diagonal()[known])
    correlations = covariance[np.ix_(known, known)] / errors / errors[:, None]
    if np.linalg.eigvalsh(correlations).min(initial=1) < LEAST_EIGENVALUE:
        raise ValueError("this older result's covariance is too nearly singular to give intervals: fit again")
    return Supplement.of_regular(covariance, np.zeros(len(covariance)), None, is_reference)


def wald_test(result: Result, names: Sequence[Hashable]) -> wald.WaldTest:
    covariance, freedom = _covariance(result, "wald_test")
    if not names:
        raise TypeError("wald_test needs the name of at least one coefficient")
    entries = np.unique([entry for name in names for entry in _entries(result, name)]).astype(np.intp)
    if not len(entries := entries[~_references(result)[entries]]):
        raise ValueError(f"{names!r:.200} has only a reference level, whose coefficient is 0 by definition")
    theta = result.theta
    if result.loss == "softmax":  # the last class's follow from the others, since they sum to 0
        theta, entries = theta.ravel(), np.arange(theta.size).reshape(theta.shape)[:-1, entries].ravel()
    estimates, block = theta[..., entries], covariance[..., entries[:, None], entries]
    has_supplement = result.theta.ndim == 1 and result._supplements and result.status != "separated"
    if has_supplement and np.isnan(block).any() and entries[0] >= result.fit_intercept:
        # As beside an empty cell of an interaction, test what a comparison of the nested models would.
        [variance] = _variances(result, covariance)
        basis, part = variance.estimable(entries - result.fit_intercept)
        estimates, block = (basis @ estimates, part) if len(basis) else (estimates, block)
    if result._covariance_kind == "clustered":  # G clusters' sums have a rank of G − 1, whatever rounding adds
        block = np.where(freedom[..., None, None] < estimates.shape[-1], np.nan, block)
    return wald.of_all(estimates, block, freedom)


def _entries(result: Result, name: Hashable) -> list[int]:
    """Of a row of θ."""
    if not isinstance(name, Hashable):
        raise TypeError(f"wald_test takes each name as an argument of its own: write wald_test(*{name!r:.80})")
    found: Sequence[int] | None = spans(result.feature_names, result.categories).get(name)
    if found is None and name in (coef_names := result.coef_names):
        found = [coef_names.index(name)]
    if found is None and result.fit_intercept and name in ("intercept", "Intercept"):
        found = [-1]
    if found is None and result._formula:
        found = result._formula.coefficients_of(name)
    if found is None:
        known = list(result._formula.terms if result._formula else result.feature_names or result.coef_names)
        fault = "is absorbed, so has no errors" if name in (result.effects or ()) else "is not in the model"
        raise ValueError(f"{name!r} {fault}: wald_test takes {known!s:.300}, or a name in coef_names")
    return [j + result.fit_intercept for j in found]
