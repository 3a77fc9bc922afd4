"""The slopes' covariance under absorbed factors. It is that of the columns less their projections on the levels."""

from dataclasses import replace

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._inference import statistics
from fastgd._inference.covariance import Covariance, flat_loss_caveat, from_information, make_positive
from fastgd._inference.information import Information, expected
from fastgd._inference.request import CovarianceRequest
from fastgd._inference.statistics import Misfit
from fastgd._matrices.panel import Panel
from fastgd._solver.hessians.absorbed import AbsorbedHessian, on_columns
from fastgd._solver.hessians.dense import LEAST_DAMPING
from fastgd._solver.objective import Objective, Point
from fastgd._solver.proof import separation
from fastgd._solver.subproblem.dependence import Dependence

_TRIAL_ROWS = 4096  # in which a factor that is not nested usually shows it


def estimate_slopes(
    objective: Objective, point: Point, request: CovarianceRequest, last: AbsorbedHessian, dependence: Dependence,
    separated_to: float | None, places: Array,
) -> Covariance:  # fmt: skip
    """At these places, among which 0 is an absent θ₀. `separated_to` is the fit's `tol`, if the data are separable."""
    rows, theta = objective.data, point.theta
    assert isinstance(rows, Rows)
    assert isinstance(rows.matrix, Panel)
    slopes = int(np.count_nonzero(~dependence.is_redundant))
    rank = slopes + _count_effects(rows.matrix, request.clusterings)
    scored = replace(rows, offset=passes.scores(rows, theta[None])[0])
    misfit = Misfit.at(scored.without_features(), np.zeros((1, 2)))
    if separated_to is not None:
        scored.weights = separation.unvanished(objective, point, separated_to).weights  # type: ignore[attr-defined]
    is_current = last.is_exact_at(point) and last.damping <= LEAST_DAMPING and separated_to is None
    if not (is_current and rows.family.is_canonical):
        origin = np.zeros_like(theta)
        last = AbsorbedHessian.measure(replace(objective, data=expected(scored, origin[None])), origin, 0.0, last)
    last.project(np.zeros(last.projections.shape[1]), None, 0.0, 0.0)

    within, in_the_limit = last.within
    information = Information(within)
    information.undetermined[1:] |= dependence.is_undetermined | in_the_limit.is_undetermined
    columns = on_columns(scored, last.columns)
    matrix, freedom, _ = from_information(columns, within.theta, request, information, rank, misfit.pearson, places)
    make_positive(matrix, request, None)
    values = statistics.of_fit(rows, True, request.counts_copies, rank, misfit)  # the effects hold a constant
    # Each effect, nested or not, draws one row to where the loss is curved.
    caveat = flat_loss_caveat(objective, theta, slopes + _count_effects(rows.matrix, ()))
    return Covariance(matrix, freedom, request.kind, values, caveat=caveat)


def _count_effects(panel: Panel, clusterings: Array | tuple[()]) -> int:
    """As fixest does by default: the constant, and all but one level of each factor that no clustering nests."""
    factors = zip(panel.codes, panel.sweeps.levels.sizes, strict=True)
    return 1 + sum(size - 1 for codes, size in factors if not any(_is_nested(codes, each) for each in clusterings))


def _is_nested(codes: Array, clusters: Array) -> bool:
    """Whether all the rows of each level are in one cluster."""
    cluster_of = np.empty(int(codes.max()) + 1, clusters.dtype)
    for rows in (slice(_TRIAL_ROWS), slice(None)):
        levels = codes[rows].astype(np.intp)  # once, and not in each use
        cluster_of[levels] = clusters[rows]
        if not np.array_equal(cluster_of.take(levels), clusters[rows]):
            return False
    return True
