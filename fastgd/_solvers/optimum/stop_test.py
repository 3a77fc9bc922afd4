"""Whether a point is optimal: an upper bound on how far its cost lies above the least.

The bound is a duality gap. Let d be the Newton step for a Hessian H made from some rows, so that g + Hd = 0. Shift the
slope of each of those rows by its term of Hd, and the gradient is exactly zero: the point is optimal for a problem
whose losses are tilted a little. How much the tilts can matter is a sum over those rows alone (`Family.dual_gap`). So a
small sample can vouch for all the data, and a sample that misses something just fails to.
"""

import math
from dataclasses import replace

import numpy as np

from fastgd._data import Rows
from fastgd._data.arrays import in_cache
from fastgd._kernels.jit import Array
from fastgd._losses import SOFTMAX, SQUARED
from fastgd._solvers.optimum.curvature import Curvature, measure
from fastgd._solvers.optimum.metrics import EPSILON, GRADIENT_ROUNDING, DenseMetric, DiagonalMetric
from fastgd._solvers.optimum.model import Model
from fastgd._solvers.optimum.objective import Objective, Point

# A diagonal proves nothing about correlated features, so without an L2 penalty it assumes this condition number.
_ASSUMED_CONDITION = 1e12
_IMPOSSIBLE_SCORE = -1e300


def allowance(curvature: Curvature, point: Point, tol: float) -> float:
    """The largest gap that counts as optimal."""
    return max(tol, 8 * EPSILON) * curvature.magnitude(point) + curvature.rounding(point)


def gap_bound(objective: Objective, curvature: Curvature, point: Point, tol: float) -> float:
    """Infinite if this curvature can prove nothing here."""
    metric = curvature.metric
    if curvature.width or not curvature.spans(objective, point):
        return math.inf
    if isinstance(metric, DiagonalMetric):
        return _diagonal_bound(objective, curvature, metric, point, allowance(curvature, point, tol))

    step = Model(objective, metric).step(point)
    product = metric.multiply(step)
    if objective.data.family is SQUARED and curvature.share == 1:
        bound = float(step @ product) / 2
    else:
        tables = map(objective.table, (curvature.theta, point.theta, step))
        bound = (
            curvature.rows.reduce(_dual_gap, *tables) + objective.l2 / 2 * np.square(step * objective.penalised).sum()
        )
    if objective.l1:
        after, gradient = point.theta + step, point.gradient + product
        unmet = objective.least_gradient(after, gradient)
        residual_length = (
            math.sqrt(2 * curvature.magnitude(point)) + math.sqrt(curvature.rounding(point)) / GRADIENT_ROUNDING
        )
        if abs(unmet * metric.inverse_scale).max() > GRADIENT_ROUNDING * residual_length:
            return math.inf
        changed = objective.penalised & (np.sign(after) != np.sign(point.theta))
        bound += (objective.l1 * abs(point.theta) + (gradient - unmet) * point.theta)[changed].sum()
    return math.inf if math.isnan(bound) else float(bound)


@np.errstate(all="ignore")
def _dual_gap(rows: Rows, then: Array, now: Array, step: Array) -> float:
    def gaps(scores: Array, y: Array, inflation: Array) -> Array:
        return rows.family.dual_gap(scores[0], scores[1], inflation * scores[2], y) / inflation

    inflation = np.broadcast_to(rows.inflation, rows.y.shape)
    return float(rows.weighted(in_cache(gaps, rows.live_scores(then, now, step, moves=1), rows.y, inflation)).sum())


def _diagonal_bound(
    objective: Objective, curvature: Curvature, metric: DiagonalMetric, point: Point, enough: float
) -> float:
    gradient = metric.centred_gradient(objective.least_gradient(point.theta, point.gradient))
    scaled = np.square(gradient * metric.inverse_scale)
    # An L2 penalty is curvature that every direction is sure to have.
    proven = math.inf
    if objective.l2:
        proven = float(np.where(objective.penalised, np.square(gradient) / objective.l2, scaled).sum())
    assumed = _ASSUMED_CONDITION * max(float(scaled.sum()) - curvature.rounding(point), 0.0)
    if proven > enough >= assumed and not curvature.is_current(point):
        return math.inf
    return min(proven, assumed)


def status_without_saturated_rows(objective: Objective, curvature: Curvature, point: Point, tol: float) -> str | None:
    """Try the bound again without the rows that are already fitted all but perfectly.

    Their scores would move far for no real gain, which spoils the bound. Dropping them can only lower the least cost.
    If that leaves a direction with no curvature, they alone held it, and are separable.
    """
    metric, enough = curvature.metric, allowance(curvature, point, max(tol, 1e-13))
    if not objective.data.family.saturates or not isinstance(metric, DenseMetric):
        return None
    negligible = enough / objective.data.outputs / 4
    rest = replace(objective, data=objective.data.map(_drop_saturated, objective.table(point.theta), negligible))
    rest_point = rest.at(point.theta)
    dropped = point.cost - rest_point.cost
    if not dropped < enough:
        return None
    rest_curvature = measure(rest, rest.data, point.theta, dense=True)
    if dropped + gap_bound(rest, rest_curvature, rest_point, tol) > enough:
        return None
    assert isinstance(rest_curvature.metric, DenseMetric)
    unpenalised = not (objective.l1 or objective.l2)
    return "separated" if unpenalised and rest_curvature.metric.rank < metric.rank else "optimal"


@np.errstate(all="ignore")
def _drop_saturated(rows: Rows, table: Array, negligible: float) -> Rows:
    saturated = rows.weighted(rows.family.saturation(rows.scores(table)[0], rows.y)) <= negligible
    if rows.family is SOFTMAX:  # a row can rule out one class and still doubt the others
        offset = np.where(
            saturated & (rows.weighted(1.0) > 0), _IMPOSSIBLE_SCORE, 0.0 if rows.offset is None else rows.offset
        )
        return rows.replace(offset=offset, has_offset=True)
    return rows.replace(weights=rows.weighted(np.where(saturated[0], 0.0, 1.0)))


def separates(objective: Objective, point: Point) -> bool:
    """Whether the unpenalised part of θ classifies every row correctly, so that a multiple of it does better."""
    data = objective.data
    # Until the cost is below that of one typical misclassified row, it is not worth a pass to find out.
    if not data.family.saturates or point.cost > math.log(2) * data.targets.total_weight / data.shape[0]:
        return False
    direction = point.theta * ~objective.penalised if objective.l1 or objective.l2 else point.theta
    return bool(data.reduce(_misclassified, objective.table(direction)) == 0)


def _misclassified(rows: Rows, table: Array) -> int:
    return int(np.count_nonzero(rows.weighted(~rows.family.gains_without_end(rows.scores(table, moves=1)[0], rows.y))))
