"""Measuring the Hessian on some rows."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd._data import Dataset, Rows
from fastgd._data.arrays import in_cache
from fastgd._data.rows import stack_triangle
from fastgd._errors import TOO_LARGE
from fastgd._kernels.jit import Array
from fastgd._losses import SOFTMAX, SQUARED
from fastgd._solvers.optimum.metrics import EPSILON, DenseMetric, DiagonalMetric, Metric
from fastgd._solvers.optimum.objective import Objective, Point


@dataclass(frozen=True, eq=False)
class Curvature:
    """A Hessian, and where it came from."""

    metric: Metric
    rows: Dataset
    theta: Array
    share: float = 1.0  # of all the rows
    width: float = 0.0  # over which each row's curvature was averaged
    negative_losses: float = 0.0  # Σ w·max(−loss, 0)
    offset_squares: float = 0.0  # Σ w·curvature·offset²

    def magnitude(self, point: Point) -> float:
        """What a gap is measured against: the cost, with a user's negative losses counted as positive."""
        return abs(point.cost + 2 * self.negative_losses)

    def rounding(self, point: Point) -> float:
        """The gap that comes of rounding the scores, and for most losses the hypothesis too."""
        squares = np.square(point.theta * np.sqrt(self.metric.diagonal)).sum() + self.offset_squares
        if self.rows.family.saturates:
            squares += self.metric.diagonal[0]
        return float((2 * EPSILON) ** 2 * squares)

    def is_current(self, point: Point) -> bool:
        return self.rows.family is SQUARED or self.theta is point.theta

    def spans(self, objective: Objective, point: Point) -> bool:
        """Whether a step in this metric can act on the whole gradient."""
        if objective.l1:  # flat directions are no obstacle, because the penalty ends them
            return not self.metric.misses_a_column(
                objective.least_gradient(point.theta, point.gradient) * (point.gradient != 0)
            )
        return self.metric.spans(point.gradient, np.sqrt(2 * self.magnitude(point) + self.rounding(point)))


def measure(
    objective: Objective, rows: Dataset, theta: Array, *, dense: bool, share: float = 1.0, width: float = 0.0
) -> Curvature:
    table = objective.table(theta)
    sums, *extras = rows.reduce(_sum_curvature, table, width, _hessian if dense else _moments)
    if not np.isfinite(sums).all():
        raise ValueError(TOO_LARGE)
    metric = dense_metric(objective, sums, rows, table, width) if dense else _diagonal_metric(objective, sums)
    return Curvature(metric, rows, theta, share, width, *extras)


def _scores(rows: Rows, table: Array) -> Array | None:
    """The scores, unless the curvature is the same without them."""
    return None if rows.family is SQUARED else rows.live_scores(table)[0]


def _curvature_weighted(rows: Rows, z: Array | None, width: float) -> list[Rows]:
    """For each output, the rows with their weights multiplied by their curvature."""
    if z is None:
        return [rows]
    curvatures = in_cache(functools.partial(rows.family.curvature, width=width), z, rows.y)
    return [rows.replace(weights=rows.weighted(curvature)) for curvature in curvatures]


@np.errstate(all="ignore")
def _sum_curvature(rows: Rows, table: Array, width: float, summarise: Any) -> tuple[Array, float, float]:
    z = _scores(rows, table)
    outputs = _curvature_weighted(rows, z, width)
    negative = (
        0.0 if z is None or rows.family.non_negative else rows.weighted(rows.family.negative_part(z, rows.y)).sum()
    )
    offsets = () if rows.offset is None else zip(outputs, rows.offset, strict=True)
    return summarise(rows, outputs, z, width), negative, sum(part.weighted(offset**2).sum() for part, offset in offsets)


def _moments(rows: Rows, outputs: list[Rows], z: Array, width: float) -> Array:
    return np.array([part.moments() for part in outputs])


def _hessian(rows: Rows, outputs: list[Rows], z: Array, width: float) -> Array:
    if rows.family is not SOFTMAX:
        return outputs[0].gram()[:-1, :-1]
    # diag(p) − p·pᵀ is the sum, over pairs of classes, of pₖ·pₗ·(eₖ − eₗ)(eₖ − eₗ)ᵀ. Nothing in that cancels.
    p, size = SOFTMAX.smoothed_probabilities(z, width), rows.shape[1] + 1
    blocks = np.zeros((len(p), size, len(p), size))
    for first, second in itertools.combinations(range(len(p)), 2):
        gram = rows.replace(weights=rows.weighted(p[first] * p[second])).gram()[:-1, :-1]
        blocks[first, :, first] += gram
        blocks[second, :, second] += gram
        blocks[first, :, second] = blocks[second, :, first] = -gram
    return blocks.reshape(len(p) * size, -1)


@np.errstate(all="ignore")
def _triangle(rows: Rows, table: Array, width: float) -> Array:
    return _curvature_weighted(rows, _scores(rows, table), width)[0].triangle()[:-1, :-1]


def dense_metric(objective: Objective, matrix: Array, rows: Dataset, table: Array, width: float) -> DenseMetric:
    """Complete the rows' Hessian, in place, with the penalty."""
    outputs, size = table.shape
    squares = objective.table(matrix.diagonal().copy())
    matrix[np.diag_indices_from(matrix)] += objective.l2 * objective.penalised
    if outputs > 1:
        # What all classes share has no gradient, so any curvature will do for it, and some keeps the matrix regular.
        blocks, shared = matrix.reshape(outputs, size, outputs, size), np.arange(1 if objective.l1 else size)
        blocks[:, shared, :, shared] += squares.mean(axis=0)[shared, None, None] / outputs
    matrix[~objective.free] = matrix[:, ~objective.free] = 0.0

    def triangle() -> Array:
        factor = rows.reduce(_triangle, table, width, combine=stack_triangle) * objective.free
        return stack_triangle(factor, np.diag(np.sqrt(objective.l2) * objective.penalised)) if objective.l2 else factor

    means = (np.r_[0.0, objective.centre] * np.sqrt(squares[:, :1])).ravel()
    noise = np.divide(abs(means), np.sqrt(matrix.diagonal()), out=np.zeros_like(means), where=squares.ravel() > 0)
    return DenseMetric(matrix, EPSILON * noise, triangle if outputs == 1 else None)


def _diagonal_metric(objective: Objective, moments: Array) -> DiagonalMetric:
    sums, squares = moments[:, 0], moments[:, 1]
    means = np.divide(sums, sums[:, :1], out=np.zeros_like(sums), where=(sums[:, :1] > 0) & objective.fit_intercept)
    means[:, 0] = 0.0
    diagonal = np.maximum(squares - means * sums, 1e-12 * squares).ravel() + objective.l2 * objective.penalised
    return DiagonalMetric(means, objective.table(diagonal * objective.free))
