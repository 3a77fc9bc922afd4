"""The model's covariance φ·H⁻¹, and the sandwich of Huber (1967) and White (1980)."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._inference import gradients, statistics
from fastgd._inference.blocks import BlockInformation, Stage
from fastgd._inference.information import Information, fewest_curved_rows
from fastgd._inference.request import CovarianceRequest
from fastgd._inference.score_variance import Supplement
from fastgd._inference.statistics import Misfit
from fastgd._jit.blas import blas_threads
from fastgd._solver.kernels.tolerances import RESOLUTION
from fastgd._solver.objective import Objective
from fastgd._solver.problem import Problem
from fastgd._solver.proof import separation

_CONSTANT = (
    "the intercept's standard error is NaN, because it cannot be told from the constant {}: drop that, or pass "
    "fit_intercept=False"
)


class Covariance(NamedTuple):
    """Of one model, or stacked, with all else that asking for it brings."""

    matrix: Array  # of the flat θ
    degrees_of_freedom: Any  # of its tests: infinite for the normal
    kind: str
    statistics: Any = None  # along the last axis, as `_base.statistics` lists them
    supplements: tuple[Supplement, ...] = ()  # one for each model, if it gives intervals
    caveat: str | None = None  # what to warn of

    @property
    def fields(self) -> dict[str, Any]:
        """As a `Result` holds it."""
        return dict(
            covariance=self.matrix,
            _degrees_of_freedom=np.array(self.degrees_of_freedom),
            _covariance_kind=self.kind,
            _statistics=self.statistics,
            _supplements=tuple(map(tuple, self.supplements)),
        )


def estimate(
    problem: Problem, request: CovarianceRequest, theta: Array, status: str, tol: float,
    stage: Stage = lambda _, steps: steps,
) -> Covariance:  # fmt: skip
    """At the public θ where a fit to `tol` has ended with this status. `stage` shows the progress of long work."""
    with blas_threads(1), np.errstate(all="ignore"):
        objective, theta = problem.objective(problem.penalty(0.0, 0.0)), problem.centred(theta).ravel()
        misfit, places = Misfit.at(objective.data, objective.by_output(theta)), problem.places()
        rank = _information(objective, np.zeros_like(theta)).rank if status == "separated" else None
        if rank is not None:
            # In the limit, the terms that vanish say nothing, and each way that θ diverges is in the null space.
            objective = replace(objective, data=separation.unvanished(objective, objective.at(theta), tol))
        information = _information(objective, theta)
        constants = rank is None and problem.constant_columns(information.norms == 0)
        rank = rank or information.rank
        if isinstance(information, BlockInformation):
            found = information.covariance(request, rank, misfit.pearson, places, stage)
        else:
            found = from_information(objective, theta, request, information, rank, misfit.pearson, places)
        (matrix, freedom, rows_at), supplement = found, None
        if objective.data.outputs == 1:
            shape = information.norms, information.undetermined, information.null_space
            supplement = Supplement.of(objective.centre, *shape, rows_at).at(places, problem.is_reference())
        make_positive(matrix, request, supplement if problem.spec.fit_intercept else None)
        values = statistics.of_fit(problem.data, problem.spec.fit_intercept, request.counts_copies, rank, misfit)
        caveat = _CONSTANT.format(constants) if constants else flat_loss_caveat(objective, theta, information.rank)
    return Covariance(matrix, freedom, request.kind, values, (supplement,) if supplement else (), caveat)


def _information(objective: Objective, theta: Array) -> Information | BlockInformation:
    return BlockInformation.of(objective, theta) or Information.at(objective, theta)


def from_information(
    objective: Objective, theta: Array, request: CovarianceRequest, information: Information, rank: int,
    pearson: float, places: Array,
) -> tuple[Array, float, Callable[[Array], Array]]:  # fmt: skip
    """The covariance of the uncentred θ at these places, its degrees of freedom, and a way to rows of the centred θ's.

    `rank` parameters count against the degrees of freedom. A place of −1 is for a coefficient left out of the fit.
    """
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
    multiple, freedom = request.correction(data, pearson, rank, clusters)

    # Uncentring the factor, and not the product, keeps the variance of a far intercept from cancelling.
    factor = np.reshape([objective.uncentred(row) for row in whitening], (-1, objective.size))[:, places]
    matrix = factor.T @ (meat @ factor if request.is_robust else factor) * multiple
    matrix, is_unknown = (matrix + matrix.T) / 2, information.undetermined[places] | (places < 0)
    matrix[is_unknown | is_unknown[:, None] | np.isnan(matrix)] = np.nan  # with one sign, as JSON restores them
    return matrix, freedom, lambda entries: whitening[:, entries].T @ meat @ whitening * multiple


def make_positive(matrix: Array, request: CovarianceRequest, supplement: Supplement | None) -> None:
    """In place, and with it the row of the centred intercept, if there is a supplement that has one."""
    if len(request.clusterings) > 1:
        # Python hears Ctrl-C while it waits for a thread, but not during a long LAPACK call of its own.
        dropping = (aside := ThreadPoolExecutor(1)).submit(_drop_negative_part, matrix)
        aside.shutdown(wait=False)
        added = dropping.result()
        if supplement and supplement.scale[0] < np.inf:
            added[0] += supplement.centre @ added
            supplement.rows[0] += added @ added[0]
    np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0.0))


@np.errstate(all="ignore")
def _drop_negative_part(matrix: Array) -> Array:
    """A difference of sandwiches may have negative eigenvalues (Cameron, Gelbach and Miller, 2011).

    How many it has is found on a unit diagonal, or a small variance would be lost in the rounding of a large one.
    Returns a B for which B·Bᵀ is what has been added.
    """
    known = np.flatnonzero(np.isfinite(matrix.diagonal()))
    known = known[np.argsort(-abs(matrix.diagonal()[known]))]  # LAPACK resolves a graded matrix best in this order
    part = matrix[np.ix_(known, known)]
    scale = inverse_or_zero(np.sqrt(abs(part.diagonal())))
    if np.linalg.eigvalsh(part * scale * scale[:, None]).min(initial=0.0) >= -RESOLUTION * len(part):
        return np.empty((len(matrix), 0))
    values, vectors = np.linalg.eigh(part)
    roots, added = vectors * np.sqrt(np.maximum(values, 0.0)), np.zeros((len(matrix), np.count_nonzero(values < 0)))
    matrix[np.ix_(known, known)], added[known] = roots @ roots.T, vectors[:, values < 0] * np.sqrt(-values[values < 0])
    return added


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
