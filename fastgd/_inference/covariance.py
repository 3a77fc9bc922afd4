"""The model's covariance φ·H⁻¹, and the sandwich of Huber (1967) and White (1980)."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._inference import gradients
from fastgd._inference.information import Information, fewest_curved_rows
from fastgd._inference.request import CovarianceRequest
from fastgd._jit.blas import blas_threads
from fastgd._solver.objective import Objective
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.proof import separation


class Covariance(NamedTuple):
    """Of one model, or stacked."""

    matrix: Array  # of the flat θ, as users see it
    degrees_of_freedom: Any  # of its tests: infinite for the normal
    kind: str
    caveat: str | None = None  # what to warn of

    @property
    def fields(self) -> dict[str, Any]:
        """As a `Result` holds it."""
        freedom = np.array(self.degrees_of_freedom)
        return dict(covariance=self.matrix, _degrees_of_freedom=freedom, _covariance_kind=self.kind)


class _Meat(NamedTuple):
    """The covariance of the whitened θ."""

    matrix: Array | float  # a number stands for that multiple of the identity
    degrees_of_freedom: float


def estimate(
    data: Dataset, spec: Specification, request: CovarianceRequest, theta: Array, status: str, tol: float
) -> Covariance:
    """At the public θ where a fit to `tol` has ended with this status."""
    with blas_threads(1), np.errstate(all="ignore"):
        return _estimate(Problem(data, spec), request, theta, status == "separated", tol)


def _estimate(problem: Problem, request: CovarianceRequest, theta: Array, is_separated: bool, tol: float) -> Covariance:
    objective = problem.objective(problem.penalty(0.0, 0.0))
    theta = problem.centred(theta).ravel()
    if is_separated:
        # In the limit, the terms that vanish say nothing, and each direction in which θ diverges is in the null space.
        rank = Information(objective, np.zeros_like(theta)).rank
        objective = replace(objective, data=separation.unvanished(objective, objective.at(theta), tol))
    information = Information(objective, theta)
    rows = problem.data.targets.total_weight if request.counts_copies else float(problem.data.targets.rows)
    middle = _meat(objective, request, theta, information, rows, rank if is_separated else information.rank)

    # Uncentring the factor, and not the product, keeps the variance of a far intercept from cancelling.
    factor = np.reshape([objective.uncentred(row) for row in information.whitening], (-1, objective.size))
    covariance = factor.T @ np.dot(middle.matrix, factor)
    covariance = (covariance + covariance.T) / 2
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0.0))

    # Where each entry of the public θ lies in the objective's, or −1 for one that was left out of the fit.
    places = problem.laid_out(objective.by_output(np.arange(1.0, objective.size + 1))).ravel().astype(np.intp) - 1
    covariance, unknown = covariance[np.ix_(places, places)], (places < 0) | information.undetermined[places]
    covariance[unknown | unknown[:, None] | np.isnan(covariance)] = np.nan  # all with one sign, as JSON restores them
    caveat = _caveat(objective, theta, information.rank)
    if not is_separated and (constants := problem.constant_columns(information.is_empty)):
        caveat = (
            f"the intercept's standard error is NaN, because it cannot be told from the constant {constants}: "
            "drop that, or pass fit_intercept=False"
        )
    return Covariance(covariance, middle.degrees_of_freedom, request.kind, caveat)


def _meat(
    objective: Objective, request: CovarianceRequest, theta: Array, information: Information, rows: float, rank: int
) -> _Meat:
    data, params, whitening = objective.data, objective.by_output(theta), information.whitening
    residual = rows - rank if rows > rank else math.nan  # no residual degrees of freedom
    if request.clusters is not None:
        meat, clusters = gradients.by_whitened_cluster(data, params, request.clusters, whitening)
        spare = clusters - 1.0 if clusters > 1 else math.nan
        return _Meat(meat * (clusters / spare * (rows - 1) / residual), spare)

    degrees_of_freedom = residual if data.family.has_dispersion else math.inf
    if not request.is_robust:
        dispersion = data.reduce(gradients.pearson, params) / residual if data.family.has_dispersion else 1.0
        return _Meat(dispersion, degrees_of_freedom)
    if information.is_well_conditioned:
        meat = whitening @ data.reduce(gradients.by_row, params, request.counts_copies) @ whitening.T
    else:
        meat = data.reduce(gradients.by_whitened_row, params, request.counts_copies, whitening)
    return _Meat(meat * (rows / residual), degrees_of_freedom)


def _caveat(objective: Objective, theta: Array, rank: int) -> str | None:
    data = objective.data
    if data.family.has_linear_tails:
        total, squares = data.reduce(_curvature_moments, objective.by_output(theta))
        if (curved := total**2 / (squares or 1.0)) < fewest_curved_rows(rank, data.targets.rows):
            return (
                f"the standard errors may be far too small, because the loss is curved at only {curved:.0f} rows: "
                "raise Huber's delta to the size of an ordinary error, or use the bootstrap"
            )
    return None


def _curvature_moments(rows: Rows, params: Array) -> tuple[float, float]:
    curvatures = rows.family.curvature(passes.live_scores(rows, params)[0], rows.y, 0.0)[0, rows.live_rows()]
    return curvatures.sum(), curvatures @ curvatures
