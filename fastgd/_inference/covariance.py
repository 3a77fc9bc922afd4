"""The model's covariance φ·H⁻¹, and the sandwich of Huber (1967) and White (1980)."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._inference import gradients
from fastgd._inference.blocks import BlockInformation, Stage
from fastgd._inference.information import Information, fewest_curved_rows
from fastgd._inference.request import CovarianceRequest
from fastgd._jit.blas import blas_threads
from fastgd._solver.kernels.tolerances import RESOLUTION
from fastgd._solver.objective import Objective
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.proof import separation


class Covariance(NamedTuple):
    """Of one model, or stacked."""

    matrix: Array  # of the flat θ
    degrees_of_freedom: Any  # of its tests: infinite for the normal
    kind: str
    caveat: str | None = None  # what to warn of

    @property
    def fields(self) -> dict[str, Any]:
        """As a `Result` holds it."""
        freedom = np.array(self.degrees_of_freedom)
        return dict(covariance=self.matrix, _degrees_of_freedom=freedom, _covariance_kind=self.kind)

    def at(self, places: Array) -> Self:
        """Of these entries. A place of −1 is for a coefficient that was left out of the fit."""
        return self._replace(matrix=_blanked(self.matrix[np.ix_(places, places)], places < 0))


def estimate(
    data: Dataset, spec: Specification, request: CovarianceRequest, theta: Array, status: str, tol: float,
    stage: Stage = lambda _, steps: steps,
) -> Covariance:  # fmt: skip
    """At the public θ where a fit to `tol` has ended with this status. `stage` shows the progress of long work."""
    with blas_threads(1), np.errstate(all="ignore"):
        problem = Problem(data, spec)
        objective, theta = problem.objective(problem.penalty(0.0, 0.0)), problem.centred(theta).ravel()
        rank = _information(objective, np.zeros_like(theta)).rank if status == "separated" else None
        if rank is not None:
            # In the limit, the terms that vanish say nothing, and each way that θ diverges is in the null space.
            objective = replace(objective, data=separation.unvanished(objective, objective.at(theta), tol))
        information, places = _information(objective, theta), problem.places()
        if isinstance(information, BlockInformation):
            matrix, freedom = information.covariance(request, rank or information.rank, places, stage)
            caveat = flat_loss_caveat(objective, theta, information.rank)
            # Python hears Ctrl-C while it waits for a thread, but not during a long LAPACK call of its own.
            finishing = (aside := ThreadPoolExecutor(1)).submit(_finished, matrix, freedom, request, caveat)
            aside.shutdown(wait=False)
            found = finishing.result()
        else:
            found = from_information(objective, theta, request, information, rank or information.rank).at(places)
        if rank is None and (constants := problem.constant_columns(information.is_empty)):
            return found._replace(
                caveat=f"the intercept's standard error is NaN, because it cannot be told from the constant "
                f"{constants}: drop that, or pass fit_intercept=False"
            )
    return found


def _information(objective: Objective, theta: Array) -> Information | BlockInformation:
    return BlockInformation.of(objective, theta) or Information.at(objective, theta)


def from_information(
    objective: Objective, theta: Array, request: CovarianceRequest, information: Information, rank: int
) -> Covariance:
    """Of the objective's uncentred θ. `rank` parameters count against the degrees of freedom."""
    data, params, whitening = objective.data, objective.by_output(theta), information.whitening
    meat: Array = np.eye(len(whitening))
    clusters = []
    if request.clusters is not None:
        found = [gradients.by_whitened_cluster(data, params, each, whitening) for each in request.clusters]
        meat, clusters = np.tensordot(request.signs, [each for each, _ in found], 1), [count for _, count in found]
    elif request.is_robust and information.is_well_conditioned:
        meat = whitening @ data.reduce(gradients.by_row, params, request.counts_copies) @ whitening.T
    elif request.is_robust:
        meat = data.reduce(gradients.by_whitened_row, params, request.counts_copies, whitening)
    multiple, freedom = request.correction(data, params, rank, clusters)

    # Uncentring the factor, and not the product, keeps the variance of a far intercept from cancelling.
    factor = np.reshape([objective.uncentred(row) for row in whitening], (-1, objective.size))
    matrix = factor.T @ (meat @ factor if request.is_robust else factor) * multiple
    matrix = _blanked((matrix + matrix.T) / 2, information.undetermined)
    return _finished(matrix, freedom, request, flat_loss_caveat(objective, theta, information.rank))


def _blanked(matrix: Array, is_unknown: Array) -> Array:
    """All the NaN have one sign, as JSON restores them."""
    matrix[is_unknown | is_unknown[:, None] | np.isnan(matrix)] = np.nan
    return matrix


def _finished(matrix: Array, freedom: float, request: CovarianceRequest, caveat: str | None) -> Covariance:
    if len(request.clusterings) > 1:
        _drop_negative_part(matrix)
    np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0.0))
    return Covariance(matrix, freedom, request.kind, caveat)


@np.errstate(all="ignore")
def _drop_negative_part(matrix: Array) -> None:
    """A difference of sandwiches may have negative eigenvalues (Cameron, Gelbach and Miller, 2011).

    How many it has is found on a unit diagonal, or a small variance would be lost in the rounding of a large one.
    """
    known = np.ix_(*[np.flatnonzero(np.isfinite(matrix.diagonal()))] * 2)
    part = matrix[known]
    scale = inverse_or_zero(np.sqrt(abs(part.diagonal())))
    if np.linalg.eigvalsh(part * scale * scale[:, None]).min(initial=0.0) < -RESOLUTION * len(part):
        order = np.argsort(-abs(part.diagonal()))  # LAPACK resolves a graded matrix best with its largest entries first
        values, vectors = np.linalg.eigh(part[np.ix_(order, order)])
        roots = (vectors * np.sqrt(np.maximum(values, 0.0)))[np.argsort(order)]
        matrix[known] = roots @ roots.T


def flat_loss_caveat(objective: Objective, theta: Array, rank: int) -> str | None:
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
